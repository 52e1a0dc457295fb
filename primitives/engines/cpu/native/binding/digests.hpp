// What a one-shot call is known by, so that it finds its plan.
#pragma once

#include "numpy.hpp"

namespace primitives {

void bind_digests(nb::module_& m);

}  // namespace primitives
