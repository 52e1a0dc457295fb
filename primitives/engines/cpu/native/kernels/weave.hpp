// Runs shorter than a vector, shuffled together so that each store is a whole one.
//
// A `Picker` takes one window's bytes into their places. Its tables stay in registers.
#pragma once

#include "copy.hpp"
#include "lanes.hpp"

namespace primitives {
namespace {

// AVX2's shuffle of words has twice this window, at more than twice the cost.
struct LanePicker {
  Vec<Byte> picks;

  INLINE void prepare(const Byte* table) { picks = load<Vec<Byte>>(table); }
  INLINE Vec<Byte> add(Vec<Byte> sum, const Byte* src) const {
    return sum | pick(load_into_every_lane(src), picks);
  }
};

#if defined(__AVX512VBMI__)

// A narrower load straddles lines less often.
template <int Span>
struct WidePicker {
  __m512i picks;
  __mmask64 mine;

  INLINE void prepare(const Byte* table) {
    picks = load<__m512i>(table);
    mine = ~_mm512_movepi8_mask(picks);
  }
  INLINE Vec<Byte> add(Vec<Byte> sum, const Byte* src) const {
    const __m512i bytes =
        Span == 32 ? _mm512_castsi256_si512(load<__m256i>(src)) : load<__m512i>(src);
    return Vec<Byte>(_mm512_mask_permutexvar_epi8(__m512i(sum), mine, picks, bytes));
  }
};

#endif

template <class Picker, int Windows = 1>
NOINLINE void weave(const Lane& lane) {
  if constexpr (Windows < kMaxWindows) {
    if (lane.windows > Windows) return weave<Picker, Windows + 1>(lane);
  }
  Picker pickers[Windows];
  Index steps[Windows];
  UNROLL for (int w = 0; w < Windows; ++w) {
    pickers[w].prepare(lane.picks + w * kVector);
    steps[w] = lane.src_steps[w];
  }
  const Index dst_step = lane.dst_step, stored = lane.stored;
  const bool fetches = fetches_output();
  const auto walk = [&](auto put) LAMBDA {
    for (Index b = 0; b < lane.batch.size; ++b) {
      const Byte* srcs[Windows];
      UNROLL for (int w = 0; w < Windows; ++w) srcs[w] = lane.srcs[w] + b * lane.batch.src;
      Byte* dst = lane.dst + b * lane.batch.dst;
      for (Index left = lane.repeats; left--; dst += dst_step) {
        Vec<Byte> sum{};
        UNROLL for (int w = 0; w < Windows; ++w) sum = pickers[w].add(sum, srcs[w]),
                                                 srcs[w] += steps[w];
        if (fetches) prefetch<1>(dst, 8 * dst_step);
        put(dst, sum);
      }
    }
  };
  if (stored == kVector) return walk([](Byte* dst, Vec<Byte> sum) LAMBDA { store(dst, sum); });
  walk([stored](Byte* dst, Vec<Byte> sum) LAMBDA { store_first(dst, sum, stored); });
}

#if defined(__AVX512VBMI__)
void weave_bytes(const Lane& lane) {
  (lane.span <= 16   ? weave<LanePicker>
   : lane.span <= 32 ? weave<WidePicker<32>>
                     : weave<WidePicker<64>>)(lane);
}
constexpr Shuffler kShuffler{kVector, 64, weave_bytes};
#else
constexpr Shuffler kShuffler{kVector, kLane, weave<LanePicker>};
#endif

}  // namespace
}  // namespace primitives
