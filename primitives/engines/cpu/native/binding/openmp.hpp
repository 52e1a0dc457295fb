// Lends jobs to the OpenMP runtime that a framework has loaded, without linking against it.
#pragma once

#include <nanobind/nanobind.h>

namespace primitives {

void bind_openmp(nanobind::module_& m);

}  // namespace primitives
