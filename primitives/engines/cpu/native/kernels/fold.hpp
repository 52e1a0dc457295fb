// Transposes whose rows are shorter than a vector on one side, such as pixels of a few channels.
//
// Several short rows fold into one vector, and a byte shuffle sorts that by column. Each column's
// elements then move as one wider element, F bytes, through an ordinary tile.
#pragma once

#include "tiles.hpp"

#if defined(__AVX512VBMI__)

namespace primitives {
namespace {

// The shuffle between short rows of `width` bytes, and their columns as elements of F bytes.
template <int F, bool Gathers>
INLINE __m512i fold_order(int itemsize, int width) {
  using Words = Vec<std::uint16_t>;
  constexpr std::uint16_t size = F;
  const std::uint16_t within = itemsize - 1, shift = __builtin_ctz(itemsize), pitch = width;
  Vec<Byte, kLine / 2> halves[2];
  UNROLL for (int half = 0; half < 2; ++half) {
    Words k;
    UNROLL for (int i = 0; i < kLine / 2; ++i) k[i] = half * kLine / 2 + i;
    if constexpr (Gathers) {
      // The row is k / width, exactly.
      const auto twice = __m512i(k + k), factor = _mm512_set1_epi16(0x7fff / width + 1);
      const Words row = Words(_mm512_mulhi_epu16(twice, factor)), byte = k - row * pitch;
      k = (byte >> shift) * size + (row << shift) + (byte & within);
    } else {
      k = (k % size >> shift) * pitch + (k / size << shift) + (k & within);
    }
    halves[half] = __builtin_convertvector(k, Vec<Byte, kLine / 2>);
  }
  return _mm512_inserti64x4(_mm512_castsi256_si512(__m256i(halves[0])), __m256i(halves[1]), 1);
}

// The short rows adjoin, so one access takes many. `Gathers`: they are the destination's.
template <int F, bool Gathers>
void fold_as(const Transposition& given) {
  const Transposition t = given;
  constexpr int vectors = kLine / F;
  const Rows long_rows = Gathers ? t.is : t.js;
  const Index itemsize = t.itemsize, columns = long_rows.count,
              rows = (Gathers ? t.js : t.is).count;
  const int shift = __builtin_ctz(itemsize);
  const Index width = columns * itemsize, folded = F >> shift, height = min(kLine >> shift, rows);
  const __m512i picks = fold_order<F, Gathers>(itemsize, width);
  const bool fetches = fetches_output();
  const auto bytes = [](Index n) { return _bzhi_u64(~0ull, n < 0 ? 0 : n); };
  const __mmask64 long_mask = bytes(height * itemsize);
  std::uint64_t short_masks[vectors];
  for (int v = 0; v < vectors; ++v)
    short_masks[v] = bytes(min(height - v * folded, folded) * width);

  // A masked access that misses the cache stalls those behind it. So tiles are `whole` wherever a
  // load may pass its rows, and later rows overwrite what a store spills.
  const auto tile = [&](auto whole, const Byte* src, Byte* dst, Index row) LAMBDA {
    const auto get = [&](int v) LAMBDA {
      if constexpr (Gathers) {
        const Byte* from = src + long_rows.offsets[min(v, columns - 1)] + row * itemsize;
        return Vec<Byte>(whole ? load<__m512i>(from) : _mm512_maskz_loadu_epi8(long_mask, from));
      }
      const Byte* from = src + (row + v * folded) * width;
      const __m512i x = whole ? load<__m512i>(from) : _mm512_maskz_loadu_epi8(short_masks[v], from);
      return Vec<Byte>(_mm512_permutexvar_epi8(picks, x));
    };
    const auto put = [&](int v, Vec<Byte> value) LAMBDA {
      if constexpr (Gathers) {
        const __m512i x = _mm512_permutexvar_epi8(picks, __m512i(value));
        Byte* to = dst + (row + v * folded) * width;
        whole ? store_ahead(to, x, fetches, kFurther)
              : _mm512_mask_storeu_epi8(to, short_masks[v], x);
      } else if (v < columns) {
        Byte* to = dst + long_rows.offsets[v] + row * itemsize;
        whole ? store_ahead(to, value, true, kNextLine)
              : _mm512_mask_storeu_epi8(to, long_mask, __m512i(value));
      }
    };
    transpose_vectors<F, kLine>(get, put);
  };
  const Index spill = kLine - folded * width;
  for (Index b = 0; b < t.batch.size; ++b) {
    const Byte* const src = t.src + b * t.batch.src;
    Byte* const dst = t.dst + b * t.batch.dst;
    const bool continued =
        Gathers ? b + 1 < t.batch.size && t.batch.dst == rows * width && rows * width >= spill
                : std::uintptr_t(src) + rows * width + spill <= t.src_end;
    const Index room = rows * width - (continued ? 0 : spill);
    // After the first tile the long rows go by whole lines, since they may evict one another.
    const Index head = bytes_to_line((Gathers ? src : dst) + long_rows.offsets[0]) >> shift;
    const Index second = long_rows.in_phase && rows >= 8 * height && head ? head : height;
    for (Index next = 0; next < rows; next += next ? height : second) {
      const Index row = min(next, rows - height);
      if (height * itemsize == kLine && (row + height) * width <= room) {
        tile(std::true_type(), src, dst, row);
      } else {
        tile(std::false_type(), src, dst, row);
      }
    }
  }
}

template <int F = 16>
void fold_widest(const Transposition& t, bool gathers) {
  if constexpr (F > 1) {
    if (F * (gathers ? t.is : t.js).count > kLine) return fold_widest<F / 2>(t, gathers);
  }
  (gathers ? fold_as<F, true> : fold_as<F, false>)(t);
}

// Short rows with gaps between them go by way of a buffer, a part of a matrix or several at a time.
template <bool Gathers>
NOINLINE void fold_by_detour(const Transposition& t) {
  constexpr Index kBytes = 8192;
  const Rows& rows = Gathers ? t.js : t.is;
  const Index width = (Gathers ? t.is : t.js).count * t.itemsize;
  const Index most = kBytes / width & -kLine, items = most < rows.count ? 1 : most / rows.count;
  Detour<kBytes + kLine> buffer(width);
  Transposition part = t;
  part.src_end = Gathers ? 0 : INTPTR_MAX;
  for (Index b = 0; b < t.batch.size; b += items)
    for (Index first = 0; first < rows.count; first += most) {
      const Index n = min(most, rows.count - first), along = first * t.itemsize;
      const Byte* const src = t.src + b * t.batch.src;
      Byte* const dst = t.dst + b * t.batch.dst;
      part.src = Gathers ? src + along : buffer.bytes,
      part.dst = Gathers ? buffer.bytes : dst + along;
      part.batch.size = min(items, t.batch.size - b);
      (Gathers ? part.batch.dst : part.batch.src) = n * width,
                                  (Gathers ? part.js : part.is).count = n;
      if (Gathers) fold_widest(part, true);
      for (Index k = 0; k < part.batch.size; ++k)
        buffer.exchange<!Gathers>(Gathers ? dst + k * t.batch.dst : src + k * t.batch.src, rows,
                                  first, n, width, k * n * width);
      if (!Gathers) fold_widest(part, false);
    }
}

bool fold(const Transposition& t) {
  const bool gathers = t.is.count < t.js.count;
  if ((gathers ? t.js : t.is).stride == min(t.is.count, t.js.count) * t.itemsize) {
    fold_widest(t, gathers);
  } else {
    (gathers ? fold_by_detour<true> : fold_by_detour<false>)(t);
  }
  return true;
}

}  // namespace
}  // namespace primitives

#endif
