#pragma once

#include "numpy.hpp"

namespace primitives {

inline void bind_concatenate(nb::module_&) {}

}  // namespace primitives
