// Square tiles and strips of them, transposed in registers: first whole 16-byte lanes change
// places, and then the elements within each lane.
#pragma once

#include "detour.hpp"
#include "lanes.hpp"

namespace primitives {
namespace {

INLINE Index offset(const Rows& rows, Index k) {
  return rows.stride ? k * rows.stride : rows.offsets[k];
}

// Tiles cover `first` to `end`. They start at `phase` and at whole tiles from there, but for the
// first and the last, which move inward and overlap their neighbours.
struct Grid {
  Index first, end, phase;

  // Calls `visit(at, count)` for each stretch of tiles of `n` that lie edge to edge.
  template <class Visit>
  INLINE void stretches(Index n, Visit visit) const {
    if (first == end) return;
    const Index start = phase + n <= end ? phase : end, count = (end - start) / n;
    if (start > first) visit(first, 1);
    if (count) visit(start, count);
    if ((count ? start + count * n : first + n) < end) visit(end - n, 1);
  }
};

// Interleaves the low or the high halves of each lane of two vectors of N elements.
template <int N, int PerLane, int Half>
struct Zip {
  static constexpr int at(int k) {
    return k / PerLane * PerLane + Half * PerLane / 2 + k % PerLane / 2 + k % 2 * N;
  }
};

// The even or the odd lanes of two vectors of 8-byte elements.
template <int Odd>
struct Lanes {
  static constexpr int at(int k) { return k / 2 * 4 + 2 * Odd + k % 2; }
};

template <class Pick, int E, int W>
INLINE Vec<Byte, W> shuffle_as(Vec<Byte, W> a, Vec<Byte, W> b) {
  using V = Vec<Unsigned<E>, W>;
  return Vec<Byte, W>(shuffle<Pick>(V(a), V(b), std::make_index_sequence<W / E>()));
}

template <int W>
INLINE void transpose_lanes(Vec<Byte, W> (&v)[W / 16]) {
  constexpr int n = W / 16;
  UNROLL for (int round = 1; round < n; round *= 2) {
    Vec<Byte, W> next[n];
    UNROLL for (int k = 0; k < n / 2; ++k) {
      next[k] = shuffle_as<Lanes<0>, 8, W>(v[2 * k], v[2 * k + 1]);
      next[k + n / 2] = shuffle_as<Lanes<1>, 8, W>(v[2 * k], v[2 * k + 1]);
    }
    UNROLL for (int k = 0; k < n; ++k) v[k] = next[k];
  }
}

// With fewer than a lane's worth of vectors, a lane gets several columns, one behind the other.
template <int E, int W, int n>
INLINE void transpose_within_lanes(Vec<Byte, W> (&v)[n]) {
  if constexpr (n > 1) {
    UNROLL for (int round = 1; round < n; round *= 2) {
      Vec<Byte, W> next[n];
      UNROLL for (int k = 0; k < n / 2; ++k) {
        next[2 * k] = shuffle_as<Zip<W / E, kLane / E, 0>, E, W>(v[k], v[k + n / 2]);
        next[2 * k + 1] = shuffle_as<Zip<W / E, kLane / E, 1>, E, W>(v[k], v[k + n / 2]);
      }
      UNROLL for (int k = 0; k < n; ++k) v[k] = next[k];
    }
  }
}

// W / E vectors come from `get(i)`, and as many go to `put(j, vector)`.
template <int E, int W, class Get, class Put>
INLINE void transpose_vectors(Get get, Put put) {
  constexpr int lanes = W / 16, per_lane = 16 / E;
  Vec<Byte, W> columns[lanes][per_lane];
  UNROLL for (int r = 0; r < per_lane; ++r) {
    Vec<Byte, W> v[lanes];
    UNROLL for (int l = 0; l < lanes; ++l) v[l] = get(l * per_lane + r);
    transpose_lanes<W>(v);
    UNROLL for (int l = 0; l < lanes; ++l) columns[l][r] = v[l];
  }
  UNROLL for (int l = 0; l < lanes; ++l) {
    transpose_within_lanes<E, W>(columns[l]);
    UNROLL for (int r = 0; r < per_lane; ++r) put(l * per_lane + r, columns[l][r]);
  }
}

// A tile of many rows, which would outnumber the registers and evict each other. So it goes through
// a buffer. On the way in, a few rows at a time become columns of 8 bytes. On the way out, lanes
// change places as they are loaded, and two rows of the result are written whole.
template <int E, int W, bool Fetches>
INLINE void transpose_buffered(const Byte* src, const Index* src_rows, Byte* dst,
                               const Index* dst_rows) {
  constexpr int n = 8 / E, bands = W / 8;
  alignas(kLine) Byte buffer[bands][n][W];
  UNROLL for (int band = 0; band < bands; ++band, src_rows += n) {
    UNROLL for (int at = 0; at < W; at += kVector) {
      Vec<Byte> v[n];
      UNROLL for (int r = 0; r < n; ++r) v[r] =
          in_register(load<Vec<Byte>>(src + src_rows[r] + at));
      transpose_within_lanes<E, kVector>(v);
      UNROLL for (int r = 0; r < n; ++r) store(buffer[band][r] + at, v[r]);
    }
  }
#pragma GCC unroll 1
  for (int column = 0; column < W; column += kLane)
    UNROLL for (int r = 0; r < n; ++r, dst_rows += 2) {
      Vec<Byte> v[W / kVector][2];
      UNROLL for (int p = 0; p < W / kVector; ++p) {
        UNROLL for (int k = 0; k < 2; ++k) v[p][k] = load_lanes(
            [&](int lane) LAMBDA { return buffer[p * kVector / 8 + 2 * lane + k][r] + column; });
        transpose_within_lanes<8, kVector>(v[p]);
      }
      UNROLL for (int k = 0; k < 2; ++k) {
        Byte* const row = dst + dst_rows[k];
        if (Fetches) prefetch<1>(row, kNextLine);
        UNROLL for (int p = 0; p < W / kVector; ++p) store(row + p * kVector, v[p][k]);
      }
    }
}

// W / E rows of W bytes on either side, in as many vector tiles as that takes.
template <int E, int W, bool Fetches>
INLINE void transpose_tile(const Byte* src, const Index* src_rows, Byte* dst,
                           const Index* dst_rows) {
  if constexpr (kVector < kLine && W / E > 16)
    return transpose_buffered<E, W, Fetches>(src, src_rows, dst, dst_rows);
  constexpr int width = min(W, kVector), n = width / E;
  using V = Vec<Byte, width>;
#pragma GCC unroll 1
  for (int j = 0; j < W / E; j += n)
#pragma GCC unroll 1
    for (int i = 0; i < W / E; i += n)
      transpose_vectors<E, width>(
          [&](int r) LAMBDA { return load<V>(src + j * E + src_rows[i + r]); },
          [&](int r, V v)
              LAMBDA { store_ahead(dst + i * E + dst_rows[j + r], v, Fetches && !i, kNextLine); });
}

// One side's place in a strip of tiles, and its steps from one tile to the next.
struct Cursor {
  const Index* rows;
  Index step, rows_step;
};

// From row `at` on. A strip either `crosses` this side's rows, or runs along them.
template <int E, int W>
INLINE Cursor cursor(const Rows& rows, Index at, bool crosses) {
  constexpr Index n = W / E;
  const Index* table = rows.offsets + (rows.stride ? 0 : at);
  return crosses ? Cursor{table, n * rows.stride, rows.stride ? 0 : n} : Cursor{table, W, 0};
}

template <int E, int W, bool Fetches = false>
NOINLINE void transpose_strip(const Byte* src, Byte* dst, Cursor in, Cursor out, Index count) {
  if constexpr (!Fetches && kVector > kLane) {
    if (fetches_output()) return transpose_strip<E, W, true>(src, dst, in, out, count);
  }
  for (; count--;
       src += in.step, dst += out.step, in.rows += in.rows_step, out.rows += out.rows_step)
    transpose_tile<E, W, Fetches>(src, in.rows, dst, out.rows);
}

// The same, where each row of a tile is a line of the destination. Lines stream one after another.
template <int E>
NOINLINE void stream_strip(const Byte* src, Byte* dst, Cursor in, Cursor out, Index count) {
  constexpr int n = kLine / E;
  alignas(kLine) Byte lines[n * kLine];
  Index starts[n];
  for (int r = 0; r < n; ++r) starts[r] = r * kLine;
  for (; count--;
       src += in.step, dst += out.step, in.rows += in.rows_step, out.rows += out.rows_step) {
    transpose_tile<E, kLine, false>(src, in.rows, lines, starts);
    for (int r = 0; r < n; ++r) stream_line(dst + out.rows[r], lines + starts[r]);
  }
}

}  // namespace
}  // namespace primitives
