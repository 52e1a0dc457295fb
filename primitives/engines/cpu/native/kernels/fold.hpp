// Transposes whose rows are shorter than a vector on one side, such as pixels of a few channels.
//
// Several short rows fold into one vector, and a byte shuffle sorts that by column. Each column's
// elements then move as one wider element, F bytes, through an ordinary tile.
#pragma once

#include "tiles.hpp"

#if defined(__AVX512VBMI__)

namespace primitives {
namespace {

// `Gathers`: the short rows are the destination's. `Dense`: they adjoin, so one access takes many.
template <int F, bool Gathers, bool Dense>
void fold_as(const Transposition& given) {
  const Transposition t = given;
  constexpr int vectors = kLine / F;
  const Rows short_rows = Gathers ? t.js : t.is, long_rows = Gathers ? t.is : t.js;
  const Index itemsize = t.itemsize, columns = long_rows.count, rows = short_rows.count;
  const Index width = columns * itemsize, folded = F / itemsize,
              height = min(kLine / itemsize, rows);

  alignas(kLine) Byte order[kLine] = {};
  for (Index row = 0, from = 0; row < folded; ++row)
    for (Index column = 0; column < columns; ++column)
      for (Index b = 0, to = column * F + row * itemsize; b < itemsize; ++b, ++from, ++to)
        order[Gathers ? from : to] = Gathers ? to : from;
  const __m512i picks = load<__m512i>(order);
  const bool fetches = fetches_output();
  const auto bytes = [](Index n) { return _bzhi_u64(~0ull, n < 0 ? 0 : n); };
  const __mmask64 long_mask = bytes(height * itemsize);
  std::uint64_t short_masks[vectors];
  for (int v = 0; v < vectors; ++v)
    short_masks[v] = bytes(min(height - v * folded, folded) * width);

  // Calls `access(offset, mask)` for the short rows of one vector, each in its own place there.
  const auto each_short = [&](const Byte* base, Index row, int v, auto access) LAMBDA {
    if constexpr (Dense) {
      access((row + v * folded) * width, short_masks[v]);
    } else {
      const Index first = row * short_rows.stride, count = min(height - v * folded, folded);
      const Index* offsets = short_rows.offsets + (short_rows.stride ? 0 : row) + v * folded;
      std::uint64_t mask = bytes(width);
#pragma GCC unroll 1
      for (Index k = 0; k < count; ++k, mask <<= width) {
        // The processor does not foresee masked accesses.
        prefetch<1>(base, first + offsets[k] + height * short_rows.stride);
        access(first + offsets[k] - k * width, mask);
      }
    }
  };
  // A masked access that misses the cache stalls those behind it. So tiles are `whole` wherever a
  // load may pass its rows, and later rows overwrite what a store spills.
  const auto tile = [&](auto whole, const Byte* src, Byte* dst, Index row) LAMBDA {
    const auto get = [&](int v) LAMBDA {
      __m512i x{};
      if constexpr (Gathers) {
        const Byte* from = src + long_rows.offsets[min(v, columns - 1)] + row * itemsize;
        return Vec<Byte>(whole ? load<__m512i>(from) : _mm512_maskz_loadu_epi8(long_mask, from));
      }
      each_short(src, row, v, [&](Index at, __mmask64 mask) LAMBDA {
        x = whole ? load<__m512i>(src + at) : _mm512_mask_loadu_epi8(x, mask, src + at);
      });
      return Vec<Byte>(_mm512_permutexvar_epi8(picks, x));
    };
    const auto put = [&](int v, Vec<Byte> value) LAMBDA {
      if constexpr (Gathers) {
        const __m512i x = _mm512_permutexvar_epi8(picks, __m512i(value));
        each_short(dst, row, v, [&](Index at, __mmask64 mask) LAMBDA {
          whole ? store_ahead(dst + at, x, fetches, kFurther)
                : _mm512_mask_storeu_epi8(dst + at, mask, x);
        });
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
    const Index head = bytes_to_line((Gathers ? src : dst) + long_rows.offsets[0]) / itemsize;
    const Index second = long_rows.in_phase && rows >= 8 * height && head ? head : height;
    for (Index next = 0; next < rows; next += next ? height : second) {
      const Index row = min(next, rows - height);
      if constexpr (Dense) {
        if (height * itemsize == kLine && (row + height) * width <= room) {
          tile(std::true_type(), src, dst, row);
          continue;
        }
      }
      tile(std::false_type(), src, dst, row);
    }
  }
}

template <int F = 16>
void fold_widest(const Transposition& t, bool gathers, bool dense) {
  if constexpr (F > 1) {
    if (F * min(t.is.count, t.js.count) > kLine) return fold_widest<F / 2>(t, gathers, dense);
  }
  if (gathers) return (dense ? fold_as<F, true, true> : fold_as<F, true, false>)(t);
  (dense ? fold_as<F, false, true> : fold_as<F, false, false>)(t);
}

bool fold(const Transposition& t) {
  const bool gathers = t.is.count < t.js.count;
  const Rows& short_rows = gathers ? t.js : t.is;
  const Index width = min(t.is.count, t.js.count) * t.itemsize;
  fold_widest(t, gathers, short_rows.stride == width);
  return true;
}

}  // namespace
}  // namespace primitives

#endif
