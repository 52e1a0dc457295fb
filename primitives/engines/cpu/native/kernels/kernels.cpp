// Built once for each instruction set, with ISA defined as its name.
#include "convert.hpp"
#include "copy.hpp"
#include "runs.hpp"
#include "transpose.hpp"
#include "weave.hpp"

#define DEFINE_KERNELS(isa) DEFINE_NAMED_KERNELS(isa)
#define DEFINE_NAMED_KERNELS(name)                        \
  const Kernels name##_kernels = {.isa = #name,           \
                                  .runs = copy_runs,      \
                                  .tile = copy_tile,      \
                                  .copy = copy,           \
                                  .stream = stream,       \
                                  .fence = fence,         \
                                  .transpose = transpose, \
                                  .convert = convert,     \
                                  .deal = kDeal,          \
                                  .shuffler = kShuffler};

namespace primitives {
DEFINE_KERNELS(ISA)
}
