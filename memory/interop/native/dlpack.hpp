// DLPack's ABI, and its shortest way to a tensor on the host.
#pragma once

#include <Python.h>

#include <cstdint>

namespace dlpack {

struct Tensor {
  std::uintptr_t data;
  std::int32_t device_kind, device_index, rank;
  std::uint8_t code, bits;
  std::uint16_t lanes;
  std::int64_t *dims, *strides;
  std::uint64_t byte_offset;
};

struct Legacy {
  static constexpr const char *kFresh = "dltensor", *kUsed = "used_dltensor";
  Tensor tensor;
  void* context;
  void (*deleter)(Legacy*);
};

struct Versioned {
  static constexpr const char *kFresh = "dltensor_versioned", *kUsed = "used_dltensor_versioned";
  std::uint32_t major, minor;
  void* context;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  Tensor tensor;
};

// The table of C functions that a tensor's class may carry.
struct ExchangeTable {
  std::uint32_t major, minor;
  void *older, *allocate, *lend, *borrow;
  int (*describe)(PyObject*, Tensor*);
};

constexpr std::int32_t kHost = 1;
// 1.1 brought the 8-bit floats.
constexpr std::uint32_t kMajor = 1, kMinor = 1;

// Describes a host tensor whose class has the table. That refuses nothing, not even a tensor that
// PyTorch has yet to negate, or whose gradient it follows.
inline bool describe(PyObject* x, Tensor& tensor) {
  static PyObject* const name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  // Tensors come in one class, nearly always. The GIL guards it, and it is never released.
  static PyObject* known = nullptr;
  static const ExchangeTable* table;
  if (PyObject* type = reinterpret_cast<PyObject*>(Py_TYPE(x)); type != known) {
    PyObject* capsule = PyObject_GetAttr(type, name);
    void* found = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : nullptr;
    Py_XDECREF(capsule);
    if (!found) return PyErr_Clear(), false;
    table = static_cast<ExchangeTable*>(found);
    Py_XSETREF(known, Py_NewRef(type));
  }
  if (table->major != kMajor || !table->describe || table->describe(x, &tensor))
    return PyErr_Clear(), false;
  // Over a storage that has been freed, a view's address is its offset, which is often small.
  return tensor.device_kind == kHost && tensor.data >= 1 << 16 && tensor.strides;
}

}  // namespace dlpack
