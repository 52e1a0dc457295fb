// Runs shorter than a vector, shuffled together so that each store is a whole one.
//
// A `Picker` takes one window's bytes into their places. Its tables stay in registers.
#pragma once

#include <cstddef>

#include "lanes.hpp"

namespace primitives {
namespace {

#if defined(__AVX512VBMI__)

// A narrower load straddles lines less often.
template <int Span>
struct Picker {
  __m512i picks;
  __mmask64 mine;

  INLINE void prepare(const Byte* table) {
    picks = load<__m512i>(table);
    mine = ~_mm512_movepi8_mask(picks);
  }
  INLINE Vec<Byte> add(Vec<Byte> sum, const Byte* src) const {
    __m512i bytes;
    if constexpr (Span == 16) bytes = _mm512_castsi128_si512(load<__m128i>(src));
    if constexpr (Span == 32) bytes = _mm512_castsi256_si512(load<__m256i>(src));
    if constexpr (Span == 64) bytes = load<__m512i>(src);
    return Vec<Byte>(_mm512_mask_permutexvar_epi8(__m512i(sum), mine, picks, bytes));
  }
};

#else

// AVX2's shuffle of words has twice the window, at more than twice the cost.
struct Picker {
  Vec<Byte> picks;

  INLINE void prepare(const Byte* table) { picks = load<Vec<Byte>>(table); }
  INLINE Vec<Byte> add(Vec<Byte> sum, const Byte* src) const {
    return sum | pick(load_into_every_lane(src), picks);
  }
};

#endif

template <class Picker, int Windows = 1>
NOINLINE void weave(const Lane& lane) {
  if constexpr (Windows < kMaxWindows) {
    if (lane.windows > Windows) return weave<Picker, Windows + 1>(lane);
  }
  Picker pickers[Windows];
  const Byte* srcs[Windows];
  Index steps[Windows];
  UNROLL for (int w = 0; w < Windows; ++w) {
    pickers[w].prepare(lane.picks + w * kVector);
    srcs[w] = lane.srcs[w];
    steps[w] = lane.src_steps[w];
  }
  Byte* dst = lane.dst;
  const Index dst_step = lane.dst_step;
  for (Index left = lane.repeats; left--; dst += dst_step) {
    Vec<Byte> sum{};
    UNROLL for (int w = 0; w < Windows; ++w) sum = pickers[w].add(sum, srcs[w]),
                                             srcs[w] += steps[w];
    store(dst, sum);
  }
}

#if defined(__AVX512VBMI__)
void weave_bytes(const Lane& lane) {
  (lane.span <= 16   ? weave<Picker<16>>
   : lane.span <= 32 ? weave<Picker<32>>
                     : weave<Picker<64>>)(lane);
}
constexpr Shuffler kShuffler{kVector, 64, weave_bytes};

// A narrower store straddles lines less often, so `Share` is the least that holds every share.
template <int Share, int Count = 2>
NOINLINE void deal_shares(const Deal& deal) {
  if constexpr (Count < kMaxWindows) {
    if (deal.count > Count) return deal_shares<Share, Count + 1>(deal);
  }
  __m512i picks[Count];
  Byte* dsts[Count];
  Index widths[Count];
  UNROLL for (int k = 0; k < Count; ++k) picks[k] = load<__m512i>(deal.picks + k * kLine),
                                         dsts[k] = deal.dsts[k], widths[k] = deal.widths[k];
  const Byte* const src = deal.src;
  const Index stride = deal.src_stride, rows = deal.rows;
  // Whole periods, and then what is left as one shorter period.
  for (Index row = 0, period = deal.period; row < rows; period = rows - row) {
    const __mmask64 present = _bzhi_u64(~0ull, (period - 1) * stride + deal.span);
    std::uint64_t shares[Count];
    UNROLL for (int k = 0; k < Count; ++k) shares[k] = _bzhi_u64(~0ull, period * widths[k]);
    for (; row + period <= rows; row += period) {
      const __m512i vector = _mm512_maskz_loadu_epi8(present, src + row * stride);
      UNROLL for (int k = 0; k < Count; ++k) {
        const __m512i x = _mm512_permutexvar_epi8(picks[k], vector);
        Byte* dst = dsts[k] + row * widths[k];
        if constexpr (Share == 16) _mm_mask_storeu_epi8(dst, shares[k], _mm512_castsi512_si128(x));
        if constexpr (Share == 32)
          _mm256_mask_storeu_epi8(dst, shares[k], _mm512_castsi512_si256(x));
        if constexpr (Share == 64) _mm512_mask_storeu_epi8(dst, shares[k], x);
      }
    }
  }
}

void deal(const Deal& deal) {
  Index widest = 0;
  for (int k = 0; k < deal.count; ++k) widest = deal.widths[k] > widest ? deal.widths[k] : widest;
  widest *= deal.period;
  (widest <= 16 ? deal_shares<16> : widest <= 32 ? deal_shares<32> : deal_shares<64>)(deal);
}
constexpr auto kDeal = deal;
#else
constexpr std::nullptr_t kDeal = nullptr;
constexpr Shuffler kShuffler{kVector, kLane, weave<Picker>};
#endif

}  // namespace
}  // namespace primitives
