// Built once for each instruction set, with ISA defined as its name.
#include "compute.hpp"
#include "copy.hpp"
#include "packing.hpp"
#include "ranges.hpp"
#include "runs.hpp"
#include "scaled.hpp"
#include "stream.hpp"
#include "transpose.hpp"
#include "weave.hpp"

#define DEFINE_KERNELS(isa) DEFINE_NAMED_KERNELS(isa)
#define DEFINE_NAMED_KERNELS(name)                                                        \
  const Kernels name##_kernels = {#name,   copy_runs,   copy_tile,   copy,   copy_places, \
                                  stream,  stream_held, release_all, fence,  transpose,   \
                                  convert, compute,     kShuffler,   kLowBit};

namespace primitives {
constexpr LowBitKernels kLowBit{unpack, pack_row, fields,     fold_halves,
                                range,  scale,    scaled_row, scaled};
DEFINE_KERNELS(ISA)
}  // namespace primitives
