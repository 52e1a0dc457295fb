#pragma once

#include "numpy.hpp"

namespace primitives {

inline void bind_openmp(nb::module_&) {}

}  // namespace primitives
