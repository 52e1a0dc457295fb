// Vectors as lanes of 16 bytes, which is as far as a byte shuffle reaches without AVX-512.
#pragma once

#include "simd.hpp"

namespace primitives {
namespace {

constexpr int kLane = 16;
using OneLane = Vec<Byte, kLane>;

// Each byte is the one of its own lane that `picks` names, or zero for kNotMine.
INLINE OneLane pick(OneLane x, OneLane picks) {
#if defined(__SSSE3__)
  return OneLane(_mm_shuffle_epi8(__m128i(x), __m128i(picks)));
#elif defined(__aarch64__)
  return OneLane(vqtbl1q_u8(uint8x16_t(x), uint8x16_t(picks)));
#else
  OneLane picked;
  for (int k = 0; k < kLane; ++k) picked[k] = picks[k] == kNotMine ? 0 : x[picks[k]];
  return picked;
#endif
}

#if defined(__AVX2__)
INLINE Vec<Byte, 32> pick(Vec<Byte, 32> x, Vec<Byte, 32> picks) {
  return Vec<Byte, 32>(_mm256_shuffle_epi8(__m256i(x), __m256i(picks)));
}
#endif

#if defined(__AVX512VBMI__)
INLINE Vec<Byte> pick(Vec<Byte> x, Vec<Byte> picks) {
  return Vec<Byte>(_mm512_shuffle_epi8(__m512i(x), __m512i(picks)));
}
#endif

// Each of one or two lanes from an address of its own, `at(lane)`.
template <int W = kVector, class At>
INLINE Vec<Byte, W> load_lanes(At at) {
#if defined(__AVX2__)
  if constexpr (W > kLane)
    return Vec<Byte, W>(_mm256_set_m128i(load<__m128i>(at(1)), load<__m128i>(at(0))));
  else
#endif
    return load<OneLane>(at(0));
}

INLINE Vec<Byte> load_into_every_lane(const Byte* src) {
#if defined(__AVX512VBMI__)
  return Vec<Byte>(_mm512_broadcast_i32x4(load<__m128i>(src)));
#elif defined(__AVX2__)
  return Vec<Byte>(_mm256_broadcastsi128_si256(load<__m128i>(src)));
#else
  return load<OneLane>(src);
#endif
}

#if !defined(__AVX512VBMI__)

INLINE OneLane lane_of(OneLane x, int) { return x; }

#if defined(__AVX2__)
INLINE OneLane lane_of(Vec<Byte> x, int lane) {
  return OneLane(lane ? _mm256_extracti128_si256(__m256i(x), 1)
                      : _mm256_castsi256_si128(__m256i(x)));
}
#endif

#endif

}  // namespace
}  // namespace primitives
