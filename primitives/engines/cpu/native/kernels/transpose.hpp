// Transposes in square register tiles: first whole 16-byte lanes change places, and then the
// elements within each lane.
#pragma once

#include "copy.hpp"

namespace primitives {
namespace {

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

// W / E rows of W bytes on either side.
template <int E, int W>
INLINE void transpose_tile(const Byte* src, const Index* src_rows, Byte* dst,
                           const Index* dst_rows) {
  constexpr int lanes = W / 16, per_lane = 16 / E;
  Vec<Byte, W> columns[lanes][per_lane];
  UNROLL for (int r = 0; r < per_lane; ++r) {
    Vec<Byte, W> v[lanes];
    UNROLL for (int l = 0; l < lanes; ++l) v[l] =
        load<Vec<Byte, W>>(src + src_rows[l * per_lane + r]);
    transpose_lanes<W>(v);
    UNROLL for (int l = 0; l < lanes; ++l) columns[l][r] = v[l];
  }
  UNROLL for (int l = 0; l < lanes; ++l) {
    transpose_within_lanes<E, W>(columns[l]);
    UNROLL for (int r = 0; r < per_lane; ++r)
        store(dst + dst_rows[l * per_lane + r], columns[l][r]);
  }
}

// A ragged edge takes one more tile, moved back to overlap its neighbour.
template <int E, int W = kVector>
void transpose_as(const Transposition& given) {
  const Transposition t = given;
  constexpr Index n = W / E;
  if (t.ni >= n && t.nj >= n) {
    for (Index next_j = 0; next_j < t.nj; next_j += n) {
      const Index j = min(next_j, t.nj - n);
      for (Index next_i = 0; next_i < t.ni; next_i += n) {
        const Index i = min(next_i, t.ni - n);
        transpose_tile<E, W>(t.src + j * E, t.src_rows + i, t.dst + i * E, t.dst_rows + j);
      }
    }
  } else if constexpr (W > 16) {
    transpose_as<E, W / 2>(t);
  } else {
    for (Index j = 0; j < t.nj; ++j)
      for (Index i = 0; i < t.ni; ++i)
        move<E>(t.dst + t.dst_rows[j] + i * E, t.src + t.src_rows[i] + j * E);
  }
}

void transpose(const Transposition& t) {
  switch (t.itemsize) {
    case 1:
      return transpose_as<1>(t);
    case 2:
      return transpose_as<2>(t);
    case 4:
      return transpose_as<4>(t);
    case 8:
      return transpose_as<8>(t);
    default:
      return transpose_as<16>(t);
  }
}

}  // namespace
}  // namespace primitives
