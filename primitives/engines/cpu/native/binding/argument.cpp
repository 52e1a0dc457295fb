#include "argument.hpp"

#include <structmember.h>

#include "dlpack.hpp"

namespace primitives {
namespace {

// A Memory keeps all that is read here in one slot, which is as cheap as an array's own fields.
PyTypeObject* memory_type;
Py_ssize_t memory_slot;

bool is_tuple(PyObject* object, Py_ssize_t size) {
  return PyTuple_Check(object) && PyTuple_GET_SIZE(object) == size;
}

bool is_false(PyObject* answer) {
  if (!answer) PyErr_Clear();
  return nb::steal(answer).ptr() == Py_False;
}

// NumPy's type for DLPack's, or null.
PyArray_Descr* numpy_type(const dlpack::Tensor& t) {
  static PyArray_Descr* known[16][17];
  if (t.code >= 16 || t.bits > 128 || t.bits % 8 || t.lanes != 1) return nullptr;
  PyArray_Descr*& dtype = known[t.code][t.bits / 8];
  if (dtype) return dtype;
  nb::object found = nb::module_::import_("memory.interop.dlpack")
                         .attr("_NUMPY")
                         .attr("get")(nb::make_tuple(t.code, t.bits, t.lanes));
  if (!PyArray_DescrCheck(found.ptr())) return nullptr;
  return dtype = reinterpret_cast<PyArray_Descr*>(found.release().ptr());
}

}  // namespace

void Argument::set_up() {
  nb::object type = nb::module_::import_("memory.memory").attr("Memory");
  const nb::object member = type.attr("_argument");
  require(Py_IS_TYPE(member.ptr(), &PyMemberDescr_Type), "a Memory has no slot for its fields");
  memory_slot = reinterpret_cast<PyMemberDescrObject*>(member.ptr())->d_member->offset;
  memory_type = reinterpret_cast<PyTypeObject*>(type.release().ptr());
}

bool Argument::read_other(PyObject* given) {
  if (!PyObject_TypeCheck(given, memory_type)) return !PyArray_Check(given) && read_tensor(given);
  fields_ = nb::borrow(*reinterpret_cast<PyObject**>(reinterpret_cast<char*>(given) + memory_slot));
  return fields_ && is_tuple(fields_.ptr(), 5) && read_memory();
}

// `Memory._argument` has the structure, NumPy's type, the buffer, the origin's offset and a guard.
bool Argument::read_memory() {
  PyObject* const* items = PySequence_Fast_ITEMS(fields_.ptr());
  if (items[4] != Py_None) checked(PyObject_CallNoArgs(items[4]));
  PyArrayObject* buffer = as_array(items[2]);
  Index offset;
  if (!is_tuple(items[0], 5) || !PyArray_DescrCheck(items[1]) || !buffer ||
      !PyArray_IS_C_CONTIGUOUS(buffer) || !nb::try_cast(nb::handle(items[3]), offset, false) ||
      offset < 0)
    return false;
  const Index nbytes =
      PyArray_NDIM(buffer) == 1 ? PyArray_DIM(buffer, 0) * PyArray_ITEMSIZE(buffer) : 0;
  structure = items[0], dtype = reinterpret_cast<PyArray_Descr*>(items[1]);
  origin = reinterpret_cast<Byte*>(std::uintptr_t(PyArray_DATA(buffer)) + offset);
  bytes = {-offset, nbytes - offset}, writable = PyArray_ISWRITEABLE(buffer);
  return true;
}

bool Argument::read_layout() {
  if (!structure) return true;
  PyObject *dims = PyTuple_GET_ITEM(structure, 0), *steps = PyTuple_GET_ITEM(structure, 2);
  if (!PyTuple_Check(dims) || PyTuple_GET_SIZE(dims) > kMaxDims) return false;
  if (!is_tuple(steps, rank = PyTuple_GET_SIZE(dims))) return false;
  sizes = layout_[0], strides = layout_[1];
  for (int d = 0; d < rank; ++d) {
    if (!nb::try_cast(nb::handle(PyTuple_GET_ITEM(dims, d)), layout_[0][d], false) ||
        !nb::try_cast(nb::handle(PyTuple_GET_ITEM(steps, d)), layout_[1][d], false) ||
        __builtin_mul_overflow(layout_[1][d], PyDataType_ELSIZE(dtype), &layout_[1][d]))
      return false;
  }
  return true;
}

PyObject* Argument::blocks() const {
  PyObject* found = structure ? PyTuple_GET_ITEM(structure, 3) : nullptr;
  return found && !is_tuple(found, 0) ? found : nullptr;
}

PyObject* Argument::half() const { return structure ? PyTuple_GET_ITEM(structure, 4) : nullptr; }

bool Argument::read_tensor(PyObject* given) {
  static PyObject* const requires_grad = PyUnicode_InternFromString("requires_grad");
  static PyObject* const is_neg = PyUnicode_InternFromString("is_neg");
  static PyObject* const is_conj = PyUnicode_InternFromString("is_conj");
  dlpack::Tensor t;
  if (!is_false(PyObject_GetAttr(given, requires_grad)) ||
      !is_false(PyObject_CallMethodNoArgs(given, is_neg)) || !dlpack::describe(given, t) ||
      t.rank > kMaxDims)
    return false;
  for (int d = 0; d < t.rank; ++d)
    layout_[0][d] = t.dims[d], layout_[1][d] = std::uint64_t(t.strides[d]) * (t.bits / 8);
  origin = reinterpret_cast<Byte*>(t.data + t.byte_offset);
  rank = t.rank, sizes = layout_[0], strides = layout_[1], writable = true;
  return (dtype = numpy_type(t)) &&
         (dtype->kind != 'c' || is_false(PyObject_CallMethodNoArgs(given, is_conj)));
}

}  // namespace primitives
