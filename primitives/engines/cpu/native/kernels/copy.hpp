// Copies of contiguous runs. A ragged end is one more move that overlaps its neighbour, so no
// byte outside a run is ever touched.
#pragma once

#include "simd.hpp"

namespace primitives {
namespace {

// From here on it pays to align the stores, and to bypass the cache if the job asks for that.
constexpr Index kLongRun = 512;

// Half a line at a time, since a store that is not aligned then splits less often.
template <int N, int Widest = 32>
INLINE void move(Byte* dst, const Byte* src) {
  constexpr int width = min(N, min(Widest, kVector));
  UNROLL for (int at = 0; at < N; at += width) store(dst + at, load<Vec<Byte, width>>(src + at));
}

// N < n <= 2N.
template <int N>
INLINE void move_ends(Byte* dst, const Byte* src, Index n) {
  move<N>(dst, src);
  move<N>(dst + n - N, src + n - N);
}

INLINE void move_lines(Byte* dst, const Byte* src, Index n) {
  for (Index at = 0; at < n - kLine; at += kLine) move<kLine>(dst + at, src + at);
  move<kLine>(dst + n - kLine, src + n - kLine);
}

void copy_long(Byte* dst, const Byte* src, Index n) {
  move<kLine>(dst, src);
  Index at = kLine - (kLine - bytes_to_line(dst)) % kLine;
  for (; at + 4 * kLine < n; at += 4 * kLine) move<4 * kLine, kLine>(dst + at, src + at);
  move_lines(dst + at, src + at, n - at);
}

INLINE void copy_run(Byte* dst, const Byte* src, Index n) {
  if (n >= kLine) {
    n < kLongRun ? move_lines(dst, src, n) : copy_long(dst, src, n);
  } else if (n >= 16) {
    n >= 32 ? move_ends<32>(dst, src, n) : move_ends<16>(dst, src, n);
  } else if (n >= 4) {
    n >= 8 ? move_ends<8>(dst, src, n) : move_ends<4>(dst, src, n);
  } else if (n >= 2) {
    move_ends<2>(dst, src, n);
  } else if (n) {
    *dst = *src;
  }
}

INLINE void stream_line(Byte* dst, const Byte* src) {
  UNROLL for (int k = 0; k < kLine; k += kVector)
      store_streaming(dst + k, load<Vec<Byte>>(src + k));
}

// Only whole lines stream: a line that takes both kinds of store goes to memory twice.
void stream_run(Byte* dst, const Byte* src, Index n) {
  Index at = min(bytes_to_line(dst), n);
  copy_run(dst, src, at);
  for (; at + kLine <= n; at += kLine) stream_line(dst + at, src + at);
  copy_run(dst + at, src + at, n - at);
}

template <bool Streaming>
INLINE void copy_apart(Byte* dst, const Byte* src, Index n) {
  Streaming&& n >= kLongRun ? stream_run(dst, src, n) : copy_run(dst, src, n);
}

#if defined(__AVX512VBMI__)

// Writes runs one behind the other, each line once and whole. Masked loads splice the seams, and
// they touch no byte outside their masks.
template <bool Streaming>
class LineWriter {
 public:
  INLINE LineWriter(Byte* dst, Index)
      : filled_(reinterpret_cast<std::uintptr_t>(dst) % kLine),
        line_(dst - filled_),
        mine_(~0ull << filled_) {}

  INLINE void append(const Byte* src, Index n) {
    const __mmask64 vacant = ~0ull << filled_;
    src -= filled_;
    filled_ += n;
    if (filled_ < kLine) {
      held_ = _mm512_mask_loadu_epi8(held_, vacant & below(filled_), src);
      return;
    }
    held_ = _mm512_mask_loadu_epi8(held_, vacant, src);
    if (__builtin_expect(~mine_ != 0, false)) {
      _mm512_mask_storeu_epi8(line_, mine_, held_);
      line_ += kLine, mine_ = ~0ull;
    } else {
      put(held_);
    }
    for (src += kLine; (filled_ -= kLine) >= kLine; src += kLine) put(load<__m512i>(src));
    held_ = _mm512_maskz_loadu_epi8(below(filled_), src);
  }

  INLINE void flush() { _mm512_mask_storeu_epi8(line_, mine_ & below(filled_), held_); }

 private:
  static INLINE __mmask64 below(Index n) { return _bzhi_u64(~0ull, n); }

  INLINE void put(__m512i line) {
    Streaming ? store_streaming(line_, Vec<Byte>(line)) : store(line_, line);
    line_ += kLine;
  }

  Index filled_;
  Byte* line_;
  std::uint64_t mine_;
  __m512i held_{};
};

#else

// With no masks, seams can stream only at whole lanes of 16 bytes. `lengths` has the bits of all
// the runs' lengths.
template <bool Streaming>
class LineWriter {
 public:
  INLINE LineWriter(Byte* dst, Index lengths)
      : dst_(dst), by_lanes_((reinterpret_cast<std::uintptr_t>(dst) | lengths) % 16 == 0) {}
  INLINE void append(const Byte* src, Index n) {
    if (Streaming && by_lanes_) {
      for (Index at = 0; at < n; at += 16)
        store_streaming(dst_ + at, load<Vec<Byte, 16>>(src + at));
    } else {
      copy_apart<Streaming>(dst_, src, n);
    }
    dst_ += n;
  }
  INLINE void flush() {}

 private:
  Byte* dst_;
  const bool by_lanes_;
};

#endif

template <class Move>
INLINE void each_row(const Block block, Move move_row) {
  const Byte* src = block.src;
  Byte* dst = block.dst;
  for (Index row = 0; row < block.rows; ++row, src += block.src_stride, dst += block.dst_stride)
    move_row(dst, src);
}

template <bool Streaming>
INLINE void join_rows(const Block block) {
  LineWriter<Streaming> writer(block.dst, block.n);
  for (Index row = 0; row < block.rows; ++row)
    writer.append(block.src + row * block.src_stride, block.n);
  writer.flush();
}

// The length is looked at once, and not for each row.
template <int N>
INLINE void copy_short_rows(const Block block) {
  const Index n = block.n;
  if (n == N) {
    each_row(block, [](Byte* dst, const Byte* src) { move<N>(dst, src); });
  } else if constexpr (N > 1) {
    if (n < N) return copy_short_rows<N / 2>(block);
    each_row(block, [n](Byte* dst, const Byte* src) { move_ends<N>(dst, src, n); });
  }
}

INLINE void copy_rows(const Block block) {
  const Index n = block.n;
  if (n <= 2 * kLine) return copy_short_rows<kLine>(block);
  if (block.dst_stride == n && n < 4 * kLongRun) return join_rows<false>(block);
  each_row(block, [n](Byte* dst, const Byte* src) { copy_run(dst, src, n); });
}

void copy(const Block& block) { copy_rows(block); }

void stream(const Block& block) {
  if (block.dst_stride == block.n && block.rows > 1) return join_rows<true>(block);
  each_row(block, [n = block.n](Byte* dst, const Byte* src) { stream_run(dst, src, n); });
}

}  // namespace
}  // namespace primitives
