// The allocation of a one-shot function's result.
#pragma once

#include "kernels/kernels.hpp"
#include "numpy.hpp"

namespace primitives {

struct Result {
  nb::object array;
  bool
      faults;  // whether its pages are new, so that the system zeroes each when it is first written
};

// A new, uninitialised array of `nbytes` that owns its data.
Result new_result(PyArray_Descr* dtype, int rank, const npy_intp* dims, const npy_intp* strides,
                  Index nbytes);

}  // namespace primitives
