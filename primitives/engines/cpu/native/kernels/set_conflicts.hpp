// Transposes whose rows lie about a power of two apart, and so conflict in a few sets of the cache.
//
// Vectors narrower than a line come back to it, and by then such rows have evicted each other. So
// they go through buffers, a few lines of each row at a time.
#pragma once

#include "tiles.hpp"

namespace primitives {
namespace {

// Calls `visit(at, tiles)` for up to `most` tiles at a time, along rows of `size` elements.
template <int E, class Visit>
INLINE void each_block(const Byte* base, const Rows& rows, Index size, Index most, Visit visit) {
  constexpr Index n = kLine / E;
  const Index head = rows.in_phase && size >= 8 * n ? bytes_to_line(base + rows.offsets[0]) / E : 0;
  Grid{0, size, head}.stretches(n, [&](Index at, Index tiles) {
    for (; tiles > 0; tiles -= most, at += most * n) visit(at, min(tiles, most));
  });
}

template <int E>
NOINLINE void transpose_by_detour(const Transposition& t, const Byte* src, Byte* dst) {
  constexpr Index n = kLine / E, kAcross = 4, kDown = E == 1 ? 2 : 4, kPitch = 5 * kLine;
  constexpr auto strip = transpose_strip<E, kLine, false, Stores::near>;
  Detour<kDown * n * kPitch> in(kPitch);
  Detour<n * kPitch> out(kPitch);
  constexpr Rows buffered = pitched<kPitch>(std::make_index_sequence<n>());

  each_block<E>(src, t.is, t.js.count, kAcross, [&](Index j, Index across) {
    each_block<E>(dst, t.js, t.is.count, kDown, [&](Index i, Index down) {
      in.template exchange<true>(src + j * E, t.is, i, down * n, across * kLine);
      for (Index k = 0; k < across; ++k) {
        strip(in.bytes + k * kLine, out.bytes, cursor<E, kLine>(buffered, 0, true),
              cursor<E, kLine>(buffered, 0, false), down);
        out.template exchange<false>(dst + i * E, t.js, j + k * n, n, down * kLine);
      }
    });
  });
}

}  // namespace
}  // namespace primitives
