// NumPy's C API, shared by the files of the binding. It reads an array in a few nanoseconds.
#pragma once

#include <nanobind/nanobind.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL tensor_primitives_numpy
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

namespace nb = nanobind;

namespace primitives {

inline PyArrayObject* as_array(PyObject* object) {
  return PyArray_Check(object) ? reinterpret_cast<PyArrayObject*>(object) : nullptr;
}

// Takes the new reference that a C function returned, or throws the error that it set.
inline nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

// For a bare C function, which nanobind does not guard.
template <class Call>
PyObject* with_python_errors(const Call& call) noexcept try {
  return call();
} catch (nb::python_error& error) {
  return error.restore(), nullptr;
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
} catch (const std::out_of_range& error) {
  return PyErr_Format(PyExc_IndexError, "%s", error.what());
} catch (const std::exception& error) {
  return PyErr_Format(PyExc_ValueError, "%s", error.what());
}

}  // namespace primitives
