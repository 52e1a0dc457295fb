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

template <int E, int W>
INLINE void transpose_within_lanes(Vec<Byte, W> (&v)[16 / E]) {
  constexpr int n = 16 / E;
  if constexpr (n > 1) {
    UNROLL for (int round = 1; round < n; round *= 2) {
      Vec<Byte, W> next[n];
      UNROLL for (int k = 0; k < n / 2; ++k) {
        next[2 * k] = shuffle_as<Zip<W / E, n, 0>, E, W>(v[k], v[k + n / 2]);
        next[2 * k + 1] = shuffle_as<Zip<W / E, n, 1>, E, W>(v[k], v[k + n / 2]);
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

// A tile of many rows. Vectors narrower than a line visit each line more than once, and by then the
// rows may have evicted each other, so the rows are copied first. Lanes then change places as they
// are loaded, which saves registers, and each row of the result is written at once.
template <int E, int W, bool Fetches>
INLINE void transpose_copied(const Byte* src, const Index* src_rows, Byte* dst,
                             const Index* dst_rows) {
  constexpr int parts = W / kVector, rows = W / E, n = kLane / E;
  alignas(kLine) Byte copied[rows][W];
  UNROLL for (int r = 0; r < rows; ++r) move<W>(copied[r], src + src_rows[r]);
#pragma GCC unroll 1
  for (int j = 0; j < rows; j += n) {
    Vec<Byte> v[parts][n];
    UNROLL for (int p = 0; p < parts; ++p) {
      UNROLL for (int r = 0; r < n; ++r) v[p][r] = load_lanes(
          [&](int lane) LAMBDA { return copied[p * kVector / E + lane * n + r] + j * E; });
      transpose_within_lanes<E, kVector>(v[p]);
    }
    UNROLL for (int r = 0; r < n; ++r) {
      Byte* const row = dst + dst_rows[j + r];
      if (Fetches) prefetch<1>(row, kNextLine);
      UNROLL for (int p = 0; p < parts; ++p) store(row + p * kVector, v[p][r]);
    }
  }
}

// W / E rows of W bytes on either side, in as many vector tiles as that takes.
template <int E, int W, bool Fetches>
INLINE void transpose_tile(const Byte* src, const Index* src_rows, Byte* dst,
                           const Index* dst_rows) {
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
       src += in.step, dst += out.step, in.rows += in.rows_step, out.rows += out.rows_step) {
    if constexpr (kVector < kLine && W / E > 16) {
      transpose_copied<E, W, Fetches>(src, in.rows, dst, out.rows);
    } else {
      transpose_tile<E, W, Fetches>(src, in.rows, dst, out.rows);
    }
  }
}

}  // namespace
}  // namespace primitives
