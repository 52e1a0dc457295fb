#include "executable.hpp"

#include <algorithm>
#include <optional>

namespace primitives {
namespace {

// Null, and no error, if there is no such attribute.
nb::object attribute(PyObject* object, PyObject* name) {
  PyObject* found = PyObject_GetAttr(object, name);
  if (!found) PyErr_Clear();
  return nb::steal(found);
}

Reach absolute(const Byte* origin, Reach reach) {
  return {Index(origin) + reach.first, Index(origin) + reach.end};
}

bool meet(Reach a, Reach b) { return std::max(a.first, b.first) < std::min(a.end, b.end); }

// What `Memory._argument` holds.
struct MemoryView {
  nb::object fields;
  PyObject* desc;
  Byte* origin;
  Reach bytes;  // from the origin

  static std::optional<MemoryView> of(PyObject* memory, bool written) {
    static PyObject* const name = PyUnicode_InternFromString("_argument");
    nb::object fields = attribute(memory, name);
    if (!fields || !PyTuple_Check(fields.ptr()) || PyTuple_GET_SIZE(fields.ptr()) != 4) return {};
    PyObject* const* items = PySequence_Fast_ITEMS(fields.ptr());
    if (items[3] != Py_None) checked(PyObject_CallNoArgs(items[3]));
    PyArrayObject* buffer = as_array(items[1]);
    Index offset;
    if (!buffer || !PyArray_IS_C_CONTIGUOUS(buffer) || (written && !PyArray_ISWRITEABLE(buffer)) ||
        !nb::try_cast(nb::handle(items[2]), offset, false) || offset < 0)
      return {};
    const Index nbytes =
        PyArray_NDIM(buffer) == 1 ? PyArray_DIM(buffer, 0) * PyArray_ITEMSIZE(buffer) : 0;
    Byte* origin = reinterpret_cast<Byte*>(std::uintptr_t(PyArray_DATA(buffer)) + offset);
    return MemoryView{std::move(fields), items[0], origin, {-offset, nbytes - offset}};
  }
};

// The bytes of a scratchpad that is plainly contiguous.
std::optional<Reach> scratchpad_bytes(PyObject* given, bool checked) {
  if (PyArrayObject* array = as_array(given)) {
    if (!PyArray_IS_C_CONTIGUOUS(array) || !PyArray_ISWRITEABLE(array) ||
        PyArray_TYPE(array) > NPY_CDOUBLE)
      return {};
    return absolute(static_cast<Byte*>(PyArray_DATA(array)), {0, PyArray_NBYTES(array)});
  }
  const auto view = MemoryView::of(given, true);
  if (!view) return {};
  Index end = view->bytes.end;
  if (!checked) {
    static PyObject* const name = PyUnicode_InternFromString("_contiguous_bytes");
    const nb::object contiguous = attribute(view->desc, name);
    if (!contiguous || !nb::try_cast(contiguous, end) || end > view->bytes.end) return {};
  }
  return absolute(view->origin, {0, end});
}

// Two calls at once in one scratchpad would read each other's pointers, so the second call uses
// the library's own instead. The GIL guards the list.
class Lease {
 public:
  explicit Lease(Reach bytes) : bytes_(bytes) {
    granted_ = !bytes.empty() && std::none_of(held_.begin(), held_.end(),
                                              [&](Reach other) { return meet(bytes, other); });
    if (granted_) held_.push_back(bytes);
  }
  ~Lease() {
    if (granted_) std::erase_if(held_, [&](Reach other) { return other.first == bytes_.first; });
  }
  explicit operator bool() const { return granted_; }

 private:
  static inline std::vector<Reach>& held_ = *new std::vector<Reach>;
  const Reach bytes_;
  bool granted_;
};

// The arguments, kept alive while the GIL is released, whatever happens to the caller's lists.
class Held {
 public:
  explicit Held(std::size_t n) : objects_(n) {}
  ~Held() {
    for (std::size_t i = 0; i < count_; ++i) Py_DECREF(objects_[i]);
  }

  bool take(PyObject* given, std::size_t n) {
    const bool many = PyList_Check(given) || PyTuple_Check(given);
    if (n != (many ? std::size_t(PySequence_Fast_GET_SIZE(given)) : 1)) return false;
    PyObject* const* items = many ? PySequence_Fast_ITEMS(given) : &given;
    for (std::size_t i = 0; i < n; ++i) objects_[count_++] = Py_NewRef(items[i]);
    return true;
  }
  PyObject* operator[](std::size_t i) const { return objects_[i]; }

 private:
  Scratch<PyObject*, 64> objects_;
  std::size_t count_ = 0;
};

}  // namespace

Parameter::Parameter(nb::handle desc, Reach reach, bool written)
    : reach(reach), desc_(nb::borrow(desc)), written_(written) {
  static PyObject* const structure_name = PyUnicode_InternFromString("_structure");
  static PyObject* const numpy_name = PyUnicode_InternFromString("numpy");
  const auto structure = nb::cast<nb::tuple>(nb::getattr(desc, structure_name));
  require(structure.size() == 4, "a descriptor is malformed");
  const auto sizes = nb::cast<nb::tuple>(structure[0]), strides = nb::cast<nb::tuple>(structure[2]);
  dtype_ = nb::getattr(structure[1], numpy_name);
  require(PyArray_DescrCheck(dtype_.ptr()) && sizes.size() == strides.size(),
          "a descriptor is malformed");
  plain_ = nb::cast<nb::tuple>(structure[3]).size() == 0;

  const Index itemsize = PyDataType_ELSIZE(reinterpret_cast<PyArray_Descr*>(dtype_.ptr()));
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    const Index size = nb::cast<Index>(sizes[d]);
    if (size != 1)
      dims_.push_back({size, bounded(__int128(nb::cast<Index>(strides[d])) * itemsize)});
    empty_ |= size == 0;
  }
  // An array that matches spans just this, so its reach needs no check when it comes.
  if (!plain_) return;
  Reach span{0, empty_ ? 0 : itemsize};
  for (const Dim& dim : dims_)
    if (!empty_) span.repeat(dim.size, dim.stride);
  require(reach.within(span), "the plan reaches outside one of its tensors");
}

bool Parameter::locate(PyObject* argument, bool checked, Byte*& origin) const {
  // A subclass may mean more than its bytes, as a masked array does.
  if (PyArrayObject* array = as_array(argument))
    return PyArray_CheckExact(argument) && locate_array(array, origin);
  return locate_memory(argument, checked, origin);
}

bool Parameter::locate_array(PyArrayObject* array, Byte*& origin) const {
  auto* dtype = reinterpret_cast<PyArray_Descr*>(dtype_.ptr());
  if (!plain_ || (written_ && !PyArray_ISWRITEABLE(array))) return false;
  if (PyArray_DESCR(array) != dtype && (PyArray_DESCR(array)->kind != dtype->kind ||
                                        !PyArray_EquivTypes(PyArray_DESCR(array), dtype)))
    return false;
  const npy_intp *sizes = PyArray_DIMS(array), *strides = PyArray_STRIDES(array);
  auto dim = dims_.begin();
  for (int d = 0, rank = PyArray_NDIM(array); d < rank; ++d) {
    if (sizes[d] == 1) continue;
    if (dim == dims_.end() || sizes[d] != dim->size || (strides[d] != dim->stride && !empty_))
      return false;
    ++dim;
  }
  origin = static_cast<Byte*>(PyArray_DATA(array));
  return dim == dims_.end();
}

bool Parameter::locate_memory(PyObject* memory, bool checked, Byte*& origin) const {
  const auto view = MemoryView::of(memory, written_);
  if (!view || !reach.within(view->bytes)) return false;
  origin = view->origin;
  if (checked || view->desc == desc_.ptr()) return true;
  static PyObject* const name = PyUnicode_InternFromString("_signature");
  const nb::object got = attribute(view->desc, name), expected = attribute(desc_.ptr(), name);
  return got && expected && got.equal(expected);
}

Executable::Executable(Program program, nb::tuple srcs, nb::tuple dsts, Index scratchpad_bytes,
                       Index scratchpad_alignment)
    : program_(std::move(program)),
      n_srcs_(srcs.size()),
      scratchpad_bytes_(scratchpad_bytes),
      scratchpad_alignment_(scratchpad_alignment) {
  parameters_.reserve(srcs.size() + dsts.size());
  for (std::size_t i = 0; i < srcs.size(); ++i)
    parameters_.emplace_back(srcs[i], program_.src_reaches[i], false);
  for (std::size_t i = 0; i < dsts.size(); ++i)
    parameters_.emplace_back(dsts[i], program_.dst_reaches[i], true);
}

bool Executable::try_run(nb::handle srcs, nb::handle dsts, nb::handle scratchpad,
                         nb::handle quant_params) const {
  return launch(srcs, dsts, scratchpad, quant_params, false, 0, 0);
}

void Executable::run(nb::handle srcs, nb::handle dsts, nb::handle scratchpad,
                     nb::handle quant_params, Index part, Index parts) const {
  require(launch(srcs, dsts, scratchpad, quant_params, true, part, parts),
          "a buffer does not hold what the plan reaches, or is read-only");
}

bool Executable::launch(nb::handle srcs, nb::handle dsts, nb::handle scratchpad,
                        nb::handle quant_params, bool checked, Index part, Index parts) const {
  const std::size_t n = parameters_.size();
  Held held(n);
  if (!held.take(srcs.ptr(), n_srcs_) || !held.take(dsts.ptr(), n - n_srcs_)) return false;
  Scratch<Byte*, 64> origins(n);
  for (std::size_t i = 0; i < n; ++i)
    if (!parameters_[i].locate(held[i], checked, origins[i])) return false;

  Reach scratch;
  if (!scratchpad.is_none() && (scratchpad_bytes_ || !checked)) {
    const auto bytes = scratchpad_bytes(scratchpad.ptr(), checked);
    if (!bytes || bytes->end - bytes->first < scratchpad_bytes_) return false;
    scratch = {bytes->first, bytes->first + scratchpad_bytes_};
  }
  if (!checked && !are_apart(origins.data(), scratch)) return false;

  Buffers buffers{origins.data(), origins.data() + n_srcs_, nullptr, nullptr, 0};
  if (!program_.quant_params.empty()) {
    PyArrayObject* array = as_array(quant_params.ptr());
    require(array && PyArray_TYPE(array) == NPY_DOUBLE && PyArray_ISCARRAY_RO(array) &&
                PyArray_NDIM(array) == 2 && PyArray_DIM(array, 0) == 2 &&
                program_.quant_params.within({0, PyArray_DIM(array, 1)}),
            "the plan reads scales that the operation lacks");
    buffers.quant_params = static_cast<const double*>(PyArray_DATA(array));
    buffers.quant_columns = PyArray_DIM(array, 1);
  }
  const Lease lease(scratch);
  if (lease)
    buffers.scratchpad =
        reinterpret_cast<Byte*>(scratch.first + (-scratch.first & (scratchpad_alignment_ - 1)));

  const WithoutGil unlocked(program_.cost());
  parts ? program_.run_part(buffers, part, parts) : program_.run(buffers);
  return true;
}

// By their outer bounds only: tensors that interleave are left to Python.
bool Executable::are_apart(Byte* const* origins, Reach scratchpad) const {
  Scratch<Reach, 8> storage(parameters_.size() - n_srcs_ + 1);
  Reach *const written = storage.data(), *end = written;
  if (!scratchpad.empty()) *end++ = scratchpad;
  for (std::size_t i = n_srcs_; i < parameters_.size(); ++i)
    if (!parameters_[i].reach.empty()) *end++ = absolute(origins[i], parameters_[i].reach);
  if (end - written > 1) {
    std::sort(written, end, [](Reach a, Reach b) { return a.first < b.first; });
    if (std::adjacent_find(written, end, meet) != end) return false;
  }
  if (end == written) return true;
  const Reach all{written->first, end[-1].end};
  for (std::size_t i = 0; i < n_srcs_; ++i) {
    const Reach read = absolute(origins[i], parameters_[i].reach);
    if (!meet(all, read)) continue;
    const Reach* next =
        std::partition_point(written, end, [&](Reach w) { return w.end <= read.first; });
    if (next != end && meet(*next, read)) return false;
  }
  return true;
}

}  // namespace primitives
