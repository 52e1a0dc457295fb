// What Python cannot do, or only slowly: DLPack's capsules, and arrays at given addresses.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <cstdint>
#include <memory>

#include "dlpack.hpp"

namespace nb = nanobind;

namespace {

using namespace dlpack;
using Indices = std::vector<std::int64_t>;

template <class Managed>
void release(void* pointer) noexcept {
  const nb::error_scope pending;  // A deleter may run Python while an exception is on its way.
  auto* managed = static_cast<Managed*>(pointer);
  if (managed->deleter) managed->deleter(managed);
}

nb::object to_tuple(const std::int64_t* values, int n) {
  nb::object tuple = nb::steal(PyTuple_New(n));
  if (!tuple) throw nb::python_error();
  for (int i = 0; i < n; ++i) PyTuple_SET_ITEM(tuple.ptr(), i, nb::int_(values[i]).release().ptr());
  return tuple;
}

template <class Managed>
nb::tuple open(PyObject* capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kFresh));
  const nb::capsule owner(managed, release<Managed>);
  PyCapsule_SetName(capsule, Managed::kUsed);
  std::uint64_t flags = 0;
  if constexpr (std::is_same_v<Managed, Versioned>) {
    if (managed->major != kMajor) throw nb::buffer_error("it is not of DLPack's major version 1");
    flags = managed->flags;
  }
  const Tensor& t = managed->tensor;
  if (t.rank < 0 || (t.rank && !t.dims)) throw nb::buffer_error("it has no dims");
  return nb::make_tuple(owner, t.data ? t.data + t.byte_offset : 0,
                        nb::make_tuple(t.device_kind, t.device_index),
                        nb::make_tuple(t.code, t.bits, t.lanes), to_tuple(t.dims, t.rank),
                        t.strides ? to_tuple(t.strides, t.rank) : nb::none(), flags);
}

nb::tuple open_capsule(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), Versioned::kFresh)) return open<Versioned>(capsule.ptr());
  if (PyCapsule_IsValid(capsule.ptr(), Legacy::kFresh)) return open<Legacy>(capsule.ptr());
  throw nb::buffer_error("it is no DLPack capsule, or one that has been used");
}

// What a consumer holds. It may let go on any thread, and after the interpreter has ended.
template <class Managed>
struct Loan {
  Managed managed{};
  Indices dims, strides;
  nb::object owner;

  static void end(Managed* managed) {
    if (!Py_IsInitialized()) return;
    const PyGILState_STATE state = PyGILState_Ensure();
    delete static_cast<Loan*>(managed->context);
    PyGILState_Release(state);
  }

  static void end_unless_taken(PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, Managed::kFresh))
      release<Managed>(PyCapsule_GetPointer(capsule, Managed::kFresh));
  }
};

template <class Managed>
nb::object lend(Managed header, nb::object owner, Indices dims, Indices strides) {
  auto loan = std::make_unique<Loan<Managed>>(
      Loan<Managed>{header, std::move(dims), std::move(strides), std::move(owner)});
  Managed& managed = loan->managed;
  managed.tensor.dims = loan->dims.data();
  managed.tensor.strides = loan->strides.data();
  managed.context = loan.get();
  managed.deleter = Loan<Managed>::end;
  PyObject* capsule = PyCapsule_New(&managed, Managed::kFresh, Loan<Managed>::end_unless_taken);
  if (!capsule) throw nb::python_error();
  loan.release();
  return nb::steal(capsule);
}

// A legacy capsule is one without flags.
nb::object make_capsule(nb::object owner, std::uintptr_t address, std::tuple<int, int> device,
                        std::tuple<std::uint8_t, std::uint8_t, std::uint16_t> type, Indices dims,
                        Indices strides, std::optional<std::uint64_t> flags) {
  if (dims.size() != strides.size()) throw nb::value_error("each dim needs a stride");
  const auto [kind, index] = device;
  const auto [code, bits, lanes] = type;
  const Tensor tensor{address, kind, index, int(dims.size()), code, bits, lanes, {}, {}, 0};
  if (!flags) return lend(Legacy{tensor, {}, {}}, owner, dims, strides);
  return lend(Versioned{kMajor, kMinor, {}, {}, *flags, tensor}, owner, dims, strides);
}

std::uintptr_t address_of(nb::handle array) {
  if (!PyArray_Check(array.ptr())) throw nb::type_error("only a NumPy array has an address");
  return std::uintptr_t(PyArray_DATA(reinterpret_cast<PyArrayObject*>(array.ptr())));
}

nb::object wrap(std::uintptr_t address, PyArray_Descr* dtype, int rank, const npy_intp* dims,
                const npy_intp* strides, nb::object owner, bool readonly) {
  Py_INCREF(dtype);
  // Given a null address, NumPy would allocate.
  void* data = reinterpret_cast<void*>(address + !address);
  nb::object array = nb::steal(PyArray_NewFromDescr(&PyArray_Type, dtype, rank, dims, strides, data,
                                                    readonly ? 0 : NPY_ARRAY_WRITEABLE, nullptr));
  if (!array || PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()),
                                      owner.release().ptr()) < 0)
    throw nb::python_error();
  return array;
}

PyArray_Descr* byte_type() {
  static PyArray_Descr* const byte = PyArray_DescrFromType(NPY_UINT8);
  return byte;
}

nb::object array_at(std::uintptr_t address, const std::vector<npy_intp>& dims,
                    const std::vector<npy_intp>& strides, nb::handle owner, bool readonly) {
  if (dims.size() != strides.size()) throw nb::value_error("each dim needs a stride");
  return wrap(address, byte_type(), dims.size(), dims.data(), strides.data(), nb::make_tuple(owner),
              readonly);
}

// Bytes from NumPy, which asks for huge pages, from the first multiple of `alignment` on.
nb::object allocate(npy_intp nbytes, npy_intp alignment, bool zeroed) {
  npy_intp room;
  if (nbytes < 0 || alignment < 1 || __builtin_add_overflow(nbytes, alignment, &room))
    throw std::bad_alloc();
  const auto make = zeroed ? PyArray_Zeros : PyArray_Empty;
  Py_INCREF(byte_type());
  nb::object raw = nb::steal(make(1, &room, byte_type(), 0));
  if (!raw) throw nb::python_error();
  const std::uintptr_t address = address_of(raw);
  return wrap(address + -address % alignment, byte_type(), 1, &nbytes, nullptr, raw, false);
}

// An array's strides in elements and the bytes that it spans, or None if they need a closer look.
nb::object measure(nb::tuple dims, nb::tuple steps, std::int64_t itemsize) {
  constexpr std::int64_t kPlenty = std::int64_t(1) << 56;
  const std::size_t rank = dims.size();
  std::int64_t strides[NPY_MAXDIMS], first = 0, end = itemsize, size = 1;
  if (rank != steps.size() || rank > NPY_MAXDIMS || itemsize < 1) return nb::none();
  for (std::size_t d = 0; d < rank; ++d) {
    std::int64_t n, step, span;
    if (!nb::try_cast(dims[d], n) || !nb::try_cast(steps[d], step) || n < 1 || step % itemsize ||
        __builtin_mul_overflow(n, step, &span) || span <= -kPlenty || span >= kPlenty ||
        __builtin_mul_overflow(size, n, &size) || size >= kPlenty)
      return nb::none();
    strides[d] = step / itemsize, (step < 0 ? first : end) += span - step;
  }
  return nb::make_tuple(to_tuple(strides, rank), size, nb::make_tuple(first, end));
}

// The bytes `first` to `end` of a plain array, kept in place. None unless arrays alone lend them.
nb::object span_of(nb::handle x, npy_intp first, npy_intp end) {
  PyObject* lender = x.ptr();
  const auto array = [](PyObject* object) { return reinterpret_cast<PyArrayObject*>(object); };
  if (!PyArray_CheckExact(lender)) return nb::none();
  while (!PyArray_CHKFLAGS(array(lender), NPY_ARRAY_OWNDATA))
    if (!(lender = PyArray_BASE(array(lender))) || !PyArray_Check(lender)) return nb::none();
  // NumPy will not resize an array that is weakly referenced.
  const nb::object pins = nb::make_tuple(x, nb::handle(lender), nb::weakref(nb::handle(lender)));
  const npy_intp nbytes = end - first;
  return wrap(std::uintptr_t(PyArray_DATA(array(x.ptr()))) + first, byte_type(), 1, &nbytes,
              nullptr, pins, !PyArray_ISWRITEABLE(array(x.ptr())));
}

// None for all but a host tensor whose class has the table, and whose type is among `dtypes`.
nb::object host_array(nb::handle x, nb::dict dtypes) {
  Tensor t;
  if (!describe(x.ptr(), t)) return nb::none();
  PyObject* dtype = PyDict_GetItem(dtypes.ptr(), nb::make_tuple(t.code, t.bits, t.lanes).ptr());
  if (t.rank > NPY_MAXDIMS || !dtype || !PyArray_DescrCheck(dtype)) return nb::none();
  npy_intp dims[NPY_MAXDIMS], strides[NPY_MAXDIMS];
  for (int d = 0; d < t.rank; ++d)
    dims[d] = t.dims[d], strides[d] = std::uint64_t(t.strides[d]) * (t.bits / 8);
  return wrap(t.data + t.byte_offset, reinterpret_cast<PyArray_Descr*>(dtype), t.rank, dims,
              strides, nb::make_tuple(x), false);
}

}  // namespace

NB_MODULE(_exchange, m) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::set_leak_warnings(false);
  const nb::arg any;

  m.attr("VERSION") = nb::make_tuple(kMajor, kMinor);
  m.def("open_capsule", open_capsule, nb::arg().none());
  m.def("make_capsule", make_capsule, any, any, any, any, any, any, nb::arg().none());
  m.def("address_of", address_of);
  m.def("array_at", array_at, any, any, any, nb::arg().none(), any);
  m.def("allocate", allocate);
  m.def("measure", measure);
  m.def("span_of", span_of);
  m.def("host_array", host_array);
}
