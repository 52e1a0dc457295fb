// A tensor as a call brings it: a NumPy array, a Memory or a PyTorch tensor, all on the host.
#pragma once

#include "numpy.hpp"
#include "runtime/loop_group.hpp"

namespace primitives {

constexpr int kMaxDims = 12;

// Null, and no error, if there is no such attribute.
inline nb::object attribute(PyObject* object, PyObject* name) {
  PyObject* found = PyObject_GetAttr(object, name);
  if (!found) PyErr_Clear();
  return nb::steal(found);
}

class Argument {
 public:
  // Once, as the extension is imported.
  static void set_up();

  // False for anything that needs a closer look. This may run Python.
  bool read(PyObject* given) {
    // A subclass may mean more than its bytes, as a masked array does.
    if (!PyArray_CheckExact(given)) return read_other(given);
    auto* array = reinterpret_cast<PyArrayObject*>(given);
    origin = static_cast<Byte*>(PyArray_DATA(array)), dtype = PyArray_DESCR(array);
    rank = PyArray_NDIM(array), sizes = PyArray_DIMS(array), strides = PyArray_STRIDES(array);
    writable = PyArray_ISWRITEABLE(array);
    return true;
  }

  // A Memory's layout is read only if asked for, since its `structure` is usually a known one.
  bool read_layout();
  // A Memory's inner blocks, or null if there are none.
  PyObject* blocks() const;
  // The half of a byte in which a Memory starts, or null for any other tensor.
  PyObject* half() const;

  Byte* origin;
  PyArray_Descr* dtype;
  int rank;
  const npy_intp *sizes, *strides;  // the strides in bytes
  bool writable;

  // Of a Memory only: its descriptor's `_structure`, and its buffer's bytes from the origin.
  PyObject* structure = nullptr;
  Reach bytes;

 private:
  bool read_other(PyObject* given);
  bool read_memory();
  bool read_tensor(PyObject* given);

  nb::object fields_;
  npy_intp layout_[2][kMaxDims];
};

}  // namespace primitives
