// What the kernels over groups have in common.
#pragma once

#include "codecs.hpp"

namespace primitives {
namespace {

// The same groups in as few and as long rows as can be, for elements of these sizes.
INLINE Groups flattened(Groups x, Index src_size, Index dst_size) {
  const auto continues = [&](const Loop& loop) {
    return loop.src == x.count * x.width * src_size && loop.dst == x.count * x.width * dst_size;
  };
  if (x.count == 1 && continues(x.rows)) x.width *= x.rows.size, x.rows.size = 1;
  if (x.rows.size == 1 && continues(x.bands)) x.count *= x.bands.size, x.bands.size = 1;
  return x;
}

}  // namespace
}  // namespace primitives
