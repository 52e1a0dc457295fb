// Copies of contiguous runs. A ragged end is one more move that overlaps its neighbour, so no
// byte outside a run is ever touched.
#pragma once

#include "simd.hpp"

namespace primitives {
namespace {

// From here on it pays to align the stores, and to bypass the cache if the job asks for that.
constexpr Index kLongRun = 512;

template <int N>
INLINE void move(Byte* dst, const Byte* src) {
  constexpr int width = N < kVector ? N : kVector;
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
  for (; at + 4 * kLine < n; at += 4 * kLine) move<4 * kLine>(dst + at, src + at);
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

// Only whole lines stream: a line that takes both kinds of store goes to memory twice.
void stream_run(Byte* dst, const Byte* src, Index n) {
  Index at = min(bytes_to_line(dst), n);
  copy_run(dst, src, at);
  for (; at + kLine <= n; at += kLine) {
    UNROLL for (int k = 0; k < kLine; k += kVector)
        store_streaming(dst + at + k, load<Vec<Byte>>(src + at + k));
  }
  copy_run(dst + at, src + at, n - at);
}

template <class Move>
INLINE void each_row(Block block, Move move_row) {
#pragma GCC unroll 4
  for (Index row = 0; row < block.rows; ++row)
    move_row(block.dst + row * block.dst_stride, block.src + row * block.src_stride);
}

// The length is looked at once, and not for each row.
template <int N>
void copy_short_rows(const Block& block) {
  const Index n = block.n;
  if (n == N) {
    each_row(block, [](Byte* dst, const Byte* src) { move<N>(dst, src); });
  } else if constexpr (N > 1) {
    if (n < N) return copy_short_rows<N / 2>(block);
    each_row(block, [n](Byte* dst, const Byte* src) { move_ends<N>(dst, src, n); });
  }
}

void copy(const Block& block) {
  const Index n = block.n;
  if (n <= 2 * kLine) return copy_short_rows<kLine>(block);
  for (Index row = 0; row < block.rows; ++row)
    copy_run(block.dst + row * block.dst_stride, block.src + row * block.src_stride, n);
}

void stream(const Block& block) {
  for (Index row = 0; row < block.rows; ++row)
    stream_run(block.dst + row * block.dst_stride, block.src + row * block.src_stride, block.n);
}

INLINE Index dot(const Index* index, const Index* strides, int depth) {
  Index offset = 0;
  for (int d = 0; d < depth; ++d) offset += index[d] * strides[d];
  return offset;
}

// The simple concat's kernel. `Depth` is the number of outer loops, or 0 for any.
template <int Depth>
void copy_runs_at(const RunTables t, Index begin, Index end, bool streaming) {
  const int depth = Depth ? Depth : t.depth;
  const Index row_bytes = t.starts[t.runs];
  Index index[Depth ? Depth : kMaxLoops], run = 0, skip = 0;
  for (int d = 0; d < depth; ++d) index[d] = 0;
  if (begin) {
    Index row = begin / row_bytes;
    for (int d = depth; d--; row /= t.counts[d]) index[d] = row % t.counts[d];
    const Index column = begin % row_bytes;
    for (Index above = t.runs; above - run > 1;) {
      const Index middle = (run + above) / 2;
      (t.starts[middle] <= column ? run : above) = middle;
    }
    skip = column - t.starts[run];
  }
  const auto src = [&](Index r) { return t.iptrs[r] + dot(index, t.istrides + r * depth, depth); };
  const auto dst = [&](Index r) { return t.optrs[r] + dot(index, t.ostrides + r * depth, depth); };
  for (Index left = end - begin; left; run = 0) {
    if (!run && !skip && left >= row_bytes && !streaming) {
      for (; run < t.runs; ++run) copy_run(dst(run), src(run), t.nelems[run]);
      left -= row_bytes;
    }
    for (; run < t.runs && left; ++run, skip = 0) {
      const Index n = min(t.nelems[run] - skip, left);
      if (streaming && n >= kLongRun) {
        stream_run(dst(run) + skip, src(run) + skip, n);
      } else {
        copy_run(dst(run) + skip, src(run) + skip, n);
      }
      left -= n;
    }
    for (int d = depth; d-- && ++index[d] == t.counts[d];) index[d] = 0;
  }
}

void copy_runs(const RunTables& tables, Index begin, Index end, bool streaming) {
  (tables.depth == 1 ? copy_runs_at<1> : copy_runs_at<0>)(tables, begin, end, streaming);
}

}  // namespace
}  // namespace primitives
