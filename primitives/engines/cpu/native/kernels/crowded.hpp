// Transposes whose rows lie about a power of two apart, and so crowd into a few sets of the cache.
//
// Vectors narrower than a line come back to it, and by then such rows have evicted each other. So
// they go through buffers, a few lines of each row at a time.
#pragma once

#include "copy.hpp"
#include "tiles.hpp"

namespace primitives {
namespace {

// Whether half of a tile's rows share one set of L1, and more of them than it has ways.
template <int E>
INLINE bool crowd(const Rows& rows) {
  constexpr Index kWay = 4096, kWays = 8;
  int near = 0;
  for (Index k = 0; k < kLine / E; ++k)
    near += (std::uint64_t(rows.offsets[k] - rows.offsets[0]) + kLine - 1) % kWay < 2 * kLine - 1;
  return near > kWays && 2 * near >= kLine / E;
}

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
NOINLINE void transpose_crowded(const Transposition& t, const Byte* src, Byte* dst, bool src_crowds,
                                bool dst_crowds) {
  constexpr Index n = kLine / E, kAcross = 4, kDown = E == 1 ? 2 : 4, kPitch = 5 * kLine;
  constexpr auto strip = transpose_strip<E, kLine, false, false>;
  alignas(kLine) Byte in[kDown * n * kPitch], out[n * kPitch];
  Index offsets[n];
  for (Index k = 0; k < n; ++k) offsets[k] = k * kPitch;
  const Rows buffered{offsets, n, kPitch, true};

  each_block<E>(src, t.is, t.js.count, kAcross, [&](Index j, Index across) {
    each_block<E>(dst, t.js, t.is.count, kDown, [&](Index i, Index down) {
      for (Index k = 0; src_crowds && k < down * n; ++k)
        move_lines(in + k * kPitch, src + offset(t.is, i + k) + j * E, across * kLine);
      const Byte* from = src_crowds ? in : src + i * t.is.stride + j * E;
      for (Index at = j; at < j + across * n; at += n, from += kLine) {
        strip(from, dst_crowds ? out : dst + at * t.js.stride + i * E,
              cursor<E, kLine>(src_crowds ? buffered : t.is, i, true),
              cursor<E, kLine>(dst_crowds ? buffered : t.js, at, false), down);
        for (Index k = 0; dst_crowds && k < n; ++k)
          move_lines(dst + offset(t.js, at + k) + i * E, out + k * kPitch, down * kLine);
      }
    });
  });
}

}  // namespace
}  // namespace primitives
