// Built once for each instruction set, with ISA defined as its name.
#include "compute.hpp"
#include "copy.hpp"
#include "runs.hpp"
#include "transpose.hpp"
#include "weave.hpp"

#define DEFINE_KERNELS(isa) DEFINE_NAMED_KERNELS(isa)
#define DEFINE_NAMED_KERNELS(name)                                                           \
  const Kernels name##_kernels = {#name, copy_runs, copy_tile, copy,    copy_places, stream, \
                                  fence, transpose, convert,   compute, kShuffler};

namespace primitives {
DEFINE_KERNELS(ISA)
}
