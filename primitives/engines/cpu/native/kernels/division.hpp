// Division by a number that many elements share, to the bit, at a third of the cost.
#pragma once

#include "codecs.hpp"

namespace primitives {
namespace {

#if defined(__FMA__)
// From 2^-50 to 2^50. Between two such numbers nothing below underflows or overflows.
constexpr std::uint32_t kLeastModerate = 77u << 23, kModerates = 100u << 23;

INLINE bool has_reciprocal(float divisor) {
  return load<std::uint32_t>(&divisor) - kLeastModerate < kModerates;
}

// The exact remainder corrects the product to the quotient's own rounding, if x is moderate or 0.
INLINE Floats corrected(Floats x, Floats near, float divisor) {
  return X86(fnmadd_ps)(X86(fmsub_ps)(near, splat(divisor), x), splat(1 / divisor), near);
}

// For any x, if the result is to become a code: its last bit may be off where it is huge or tiny.
INLINE Floats quotient(Floats x, float divisor) {
  const Floats near = x * (1 / divisor), exact = corrected(x, near, divisor);
  return exact == exact ? exact : near;
}

// Divides the leading vectors whose elements are all moderate or zero, and returns how many it did.
NOINLINE Index divide_moderate(const Byte* src, Byte* dst, Index count, float divisor) {
  Index i = 0;
  for (; has_reciprocal(divisor) && i + kFloats <= count; i += kFloats) {
    const Floats x = load<Floats>(src + 4 * i);
    const Bits magnitude = Bits(x) & 0x7fffffff, above = magnitude - kLeastModerate;
#if defined(__AVX512VBMI__)
    const __mmask16 nonzero = _mm512_test_epi32_mask(__m512i(magnitude), __m512i(magnitude));
    if (_mm512_mask_cmpge_epu32_mask(nonzero, __m512i(above), _mm512_set1_epi32(kModerates))) break;
#else
    if (_mm256_movemask_epi8(__m256i((magnitude != 0) & (above >= kModerates)))) break;
#endif
    store(dst + 4 * i, corrected(x, x * (1 / divisor), divisor));
  }
  return i;
}
#else
INLINE bool has_reciprocal(float) { return false; }
INLINE Floats quotient(Floats x, float divisor) { return x / divisor; }
INLINE Index divide_moderate(const Byte*, Byte*, Index, float) { return 0; }
#endif

}  // namespace
}  // namespace primitives
