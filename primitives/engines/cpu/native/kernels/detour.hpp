// Rows that a kernel cannot take where they lie go by way of a small buffer, `pitch` bytes apart.
#pragma once

#include "copy.hpp"

namespace primitives {
namespace {

template <Index Bytes>
struct Detour {
  alignas(kLine) Byte bytes[Bytes];
  Index pitch;

  INLINE explicit Detour(Index pitch = 0) : pitch(pitch) {}

  // Copies `count` rows of `n` bytes, `stride` apart, into the buffer from `at` on, or out of it.
  template <bool In>
  INLINE void exchange(const Byte* there, Index stride, Index count, Index n, Index at = 0) {
    const Block in{there, bytes + at, n, count, stride, pitch},
        out{bytes + at, const_cast<Byte*>(there), n, count, pitch, stride};
    const Block& b = In ? in : out;
    stride == n&& pitch == n ? copy({b.src, b.dst, n * count, 1, 0, 0}) : copy(b);
  }

  // The same for the short rows of a transposition, from the row `first` on.
  template <bool In>
  INLINE void exchange(const Byte* base, const Rows& rows, Index first, Index count, Index n,
                       Index at = 0) {
    if (rows.stride) return exchange<In>(base + first * rows.stride, rows.stride, count, n, at);
    const Index *const offsets = rows.offsets + first, step = pitch;
    with_move(n, [&](auto move) LAMBDA {
      Byte* here = bytes + at;
      for (Index k = 0; k < count; ++k, here += step)
        In ? move(here, base + offsets[k]) : move(const_cast<Byte*>(base) + offsets[k], here);
    });
  }
};

}  // namespace
}  // namespace primitives
