// The hot path of the one-shot `concatenate` and `stack`.
#pragma once

#include "numpy.hpp"

namespace primitives {

void bind_concatenate(nb::module_& m);

}  // namespace primitives
