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

// n <= 2N.
template <int N = kVector / 2>
INLINE void copy_short(Byte* dst, const Byte* src, Index n) {
  if (n >= N) return move_ends<N>(dst, src, n);
  if constexpr (N > 1) copy_short<N / 2>(dst, src, n);
}

INLINE void copy_run(Byte* dst, const Byte* src, Index n) {
  if (n < kLine) return copy_short<kLine / 2>(dst, src, n);
  n < kLongRun ? move_lines(dst, src, n) : copy_long(dst, src, n);
}

// The first `n` bytes of a vector.
template <class V>
INLINE void store_first(Byte* dst, V value, Index n) {
#if defined(__AVX512VBMI__)
  _mm512_mask_storeu_epi8(dst, _bzhi_u64(~0ull, n), __m512i(value));
#else
  Byte bytes[kVector];
  store(bytes, value);
  copy_short(dst, bytes, n);
#endif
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
      : filled_(within_line(dst)), line_(dst - filled_), mine_(~0ull << filled_) {}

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

// For a move that takes no longer than the loop around it would.
template <class Move>
INLINE void each_short_row(Block b, Move move_row) {
#pragma GCC unroll 4
  for (; b.rows > 0; --b.rows, b.src += b.src_stride, b.dst += b.dst_stride) move_row(b.dst, b.src);
}

INLINE void join_rows(const Block block) {
  LineWriter<false> writer(block.dst, block.n);
  for (Index row = 0; row < block.rows; ++row)
    writer.append(block.src + row * block.src_stride, block.n);
  writer.flush();
}

// Calls `walk` with the move for runs of `n` bytes, so that the length is looked at only once.
template <int N = kLine, class Walk>
INLINE void with_move(Index n, Walk walk) {
  if (n == N) {
    walk([](Byte* dst, const Byte* src) LAMBDA { move<N>(dst, src); });
  } else if constexpr (N > 1) {
    if (n < N) return with_move<N / 2>(n, walk);
    walk([n](Byte* dst, const Byte* src) LAMBDA { move_ends<N>(dst, src, n); });
  }
}

// The single move that holds a run of up to 32 bytes.
constexpr Index widened(Index n) { return n <= 4 ? 4 : n <= 8 ? 8 : n <= 16 ? 16 : 32; }

// One wider move does where what it spills will be overwritten: by the next row, or by the caller,
// who has yet to write `spare` bytes behind each. The last row has none behind it to read from.
INLINE Block spill_rows(const Block b, Index spare) {
  const Index wide = widened(b.n);
  const bool is_covered = b.dst_stride == b.n || wide <= b.n + spare;
  if (b.n > 32 || b.n < 3 || b.n == wide || !is_covered || b.src_stride < b.n || b.rows < 8)
    return b;
  const Index rows = b.rows - 1;
  with_move<32>(wide, [&](auto move) LAMBDA {
    each_short_row({b.src, b.dst, wide, rows, b.src_stride, b.dst_stride}, move);
  });
  return {b.src + rows * b.src_stride, b.dst + rows * b.dst_stride, b.n, 1, 0, 0};
}

struct Evens {
  static constexpr int at(int k) { return 2 * k; }
};

// Every second element, side by side. The last row stays, since its gap may not be there to read.
template <int E = 8>
INLINE Block pack_evens(const Block b) {
  constexpr Index n = kVector / E;
  if constexpr (E > 1) {
    if (b.n < E) return pack_evens<E / 2>(b);
  }
  if (b.n != E || b.rows <= n) return b;
  using V = Vec<Unsigned<E>>;
  const auto pack = [&](Index row) LAMBDA {
    const Byte* src = b.src + 2 * E * row;
    store(b.dst + E * row,
          shuffle<Evens>(load<V>(src), load<V>(src + kVector), std::make_index_sequence<n>()));
  };
  const Index rows = b.rows - 1;
  for (Index row = 0; row < rows - n; row += n) pack(row);
  pack(rows - n);
  return {b.src + 2 * E * rows, b.dst + E * rows, E, 1, 0, 0};
}

INLINE void copy_rows(const Block block, Index spare = 0) {
  const Index n = block.n;
  if (n <= 2 * kLine) {
    const bool evens =
        n <= 8 && !(n & (n - 1)) && block.src_stride == 2 * n && block.dst_stride == n;
    const Block rest = evens ? pack_evens(block) : spill_rows(block, spare);
    // A shorter run has too little to do for a prefetch of its own.
    const Index ahead = 16 * block.dst_stride + n - 1;
    const bool fetches = fetches_output();
    return with_move(n, [&](auto move) LAMBDA {
      if (n < 16) return each_short_row(rest, move);
      if (!fetches) return each_row(rest, move);
      each_row(rest,
               [=](Byte* dst, const Byte* src) LAMBDA { prefetch<1>(dst, ahead), move(dst, src); });
    });
  }
  if (block.dst_stride == n && n < 4 * kLongRun) return join_rows(block);
  each_row(block, [n](Byte* dst, const Byte* src) { copy_run(dst, src, n); });
}

NOINLINE void copy(const Block& block) { copy_rows(block); }

void copy_places(const Block& block, const Place* places, Index count, bool spills) {
  const Index n = block.n;
  if (spills && n < 32)
    return with_move<32>(widened(n), [&](auto move) LAMBDA {
      each_row(block, [=](Byte* dst, const Byte* src) LAMBDA {
#pragma GCC unroll 4
        for (Index k = 0; k < count - 1; ++k, dst += n) move(dst, src + places[k].src);
        copy_short<16>(dst, src + places[count - 1].src, n);
      });
    });
  const auto walk = [&](auto move) LAMBDA {
    each_row(block, [=](Byte* dst, const Byte* src) LAMBDA {
#pragma GCC unroll 2
      for (Index k = 0; k < count; ++k) move(dst + places[k].dst, src + places[k].src);
    });
  };
  if (n <= 2 * kLine) return with_move(n, walk);
  // Places that come from indices may be anywhere, so the start of each run is fetched ahead.
  const Index ahead = 1 + 48 * kLine / n, fetched = min(n, 8 * kLine);
  const auto each_place = [=](const Byte* src, auto move) LAMBDA {
    for (Index k = -ahead; k < count; ++k) {
      for (Index at = 0; at <= fetched && k + ahead < count; at += kLine)
        prefetch(src, places[k + ahead].src + at);
      if (k >= 0) move(places[k].dst, src + places[k].src);
    }
  };
  bool adjoin = count && n < 4 * kLongRun;
  for (Index k = 1; k < count; ++k) adjoin &= places[k].dst == places[0].dst + k * n;
  each_row(block, [=](Byte* dst, const Byte* src) LAMBDA {
    if (!adjoin)
      return each_place(src,
                        [=](Index at, const Byte* from) LAMBDA { copy_run(dst + at, from, n); });
    LineWriter<false> writer(dst + places[0].dst, n);
    each_place(src, [&](Index, const Byte* from) LAMBDA { writer.append(from, n); });
    writer.flush();
  });
}

}  // namespace
}  // namespace primitives
