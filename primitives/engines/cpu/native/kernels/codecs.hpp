// Each type of up to 32 bits, loaded as a vector of f32 and stored from one.
#pragma once

#include <limits>

#include "simd.hpp"

namespace primitives {
namespace {

constexpr int kFloats = kVector / 4;
using Floats = Vec<float>;
using Ints = Vec<std::int32_t>;
using Bits = Vec<std::uint32_t>;

// One intrinsic at this build's width.
#if defined(__AVX512VBMI__)
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define X86(name) _mm256_##name
#elif defined(__SSE4_1__)
#define X86(name) _mm_##name
#endif

INLINE Floats splat(float value) { return value - Floats{}; }

// Both give `bound` for NaN.
#ifdef X86
INLINE Floats at_least(Floats x, float bound) { return X86(max_ps)(x, splat(bound)); }
INLINE Floats at_most(Floats x, float bound) { return X86(min_ps)(x, splat(bound)); }
#else
INLINE Floats at_least(Floats x, float bound) { return x > bound ? x : splat(bound); }
INLINE Floats at_most(Floats x, float bound) { return x < bound ? x : splat(bound); }
#endif

// Compilers widen and narrow x86 vectors poorly when left to themselves.
template <class T>
INLINE Ints widen(const Byte* src) {
#ifdef X86
  using Half =
      std::conditional_t<kVector == 64 && sizeof(T) == 2, Vec<long long, 32>, Vec<long long, 16>>;
  Half packed{};
  if constexpr (sizeof(T) * kFloats >= 16) {
    packed = load<Half>(src);
  } else {
    packed[0] = load<Unsigned<sizeof(T) * kFloats>>(src);
  }
  if constexpr (std::is_same_v<T, std::int8_t>) return Ints(X86(cvtepi8_epi32)(packed));
  if constexpr (std::is_same_v<T, std::uint8_t>) return Ints(X86(cvtepu8_epi32)(packed));
  if constexpr (std::is_same_v<T, std::int16_t>) return Ints(X86(cvtepi16_epi32)(packed));
  if constexpr (std::is_same_v<T, std::uint16_t>) return Ints(X86(cvtepu16_epi32)(packed));
#else
  return __builtin_convertvector(load<Vec<T, sizeof(T) * kFloats>>(src), Ints);
#endif
}

// The low `Size` bytes of each word in a 16-byte lane, at that lane's start.
template <int Size>
struct LowBytes {
  static constexpr int at(int k) { return k / 16 * 16 + k % (4 * Size) / Size * 4 + k % Size; }
};

template <int Size>
INLINE void narrow(Byte* dst, Bits x) {
#if defined(__AVX512VBMI__)
  if constexpr (Size == 1) store(dst, _mm512_cvtepi32_epi8(__m512i(x)));
  if constexpr (Size == 2) store(dst, _mm512_cvtepi32_epi16(__m512i(x)));
#else
  const auto bytes = Vec<Byte>(x);
  auto packed = Bits(shuffle<LowBytes<Size>>(bytes, bytes, std::make_index_sequence<kVector>()));
#if defined(__AVX2__)
  const __m256i join = Size == 1 ? _mm256_setr_epi32(0, 4, 0, 0, 0, 0, 0, 0)
                                 : _mm256_setr_epi32(0, 1, 4, 5, 0, 0, 0, 0);
  packed = Bits(_mm256_permutevar8x32_epi32(__m256i(packed), join));
#endif
  std::memcpy(dst, &packed, Size * kFloats);
#endif
}

struct F32 {
  using Stored = float;
  static INLINE Floats decode(const Byte* src) { return load<Floats>(src); }
  static INLINE void encode(Byte* dst, Floats x) { store(dst, x); }
};

// Encoding rounds half to even, saturates, and gives 0 for NaN.
template <class T>
struct Integer {
  using Stored = T;
  static constexpr T lowest = std::numeric_limits<T>::min(),
                     highest = std::numeric_limits<T>::max();

  static INLINE Floats decode(const Byte* src) {
    if constexpr (sizeof(T) == 4) {
      return __builtin_convertvector(load<Vec<T>>(src), Floats);
    } else {
      return __builtin_convertvector(widen<T>(src), Floats);
    }
  }

  static INLINE void encode(Byte* dst, Floats x) {
    if constexpr (lowest < 0) x = Floats(Ints(x) & (x == x));
    x = at_least(x, lowest);
    if constexpr (sizeof(T) < 4) {
      // The sum has no bits left for a fraction, and its low ones are the integer's.
      narrow<sizeof(T)>(dst, Bits(at_most(x, highest) + 0x1.8p23f));
    } else {
      const Floats big = Floats((Bits(x) & 0x80000000u) | Bits(splat(0x1p23f)));
      x = Floats(Bits(x) & 0x7fffffffu) < 0x1p23f ? (x + big) - big : x;
      constexpr float limit = highest + 1.0;
      const auto whole = __builtin_convertvector(at_most(x, limit * (1 - 0x1p-24f)), Vec<T>);
      store(dst, x >= limit ? highest - Vec<T>{} : whole);
    }
  }
};

struct BF16 {
  using Stored = std::uint16_t;
  static INLINE Floats decode(const Byte* src) { return Floats(Bits(widen<Stored>(src)) << 16); }
  // By hand, because x86's own instruction flushes subnormals.
  static INLINE void encode(Byte* dst, Floats x) {
    const Bits bits = Bits(x), rounded = bits + 0x7fff + (bits >> 16 & 1);
    narrow<2>(dst, (x == x ? rounded : bits | 0x400000) >> 16);
  }
};

// A float of E exponent and M mantissa bits. Without infinities, only all ones is NaN.
template <int E, int M, bool Infinities>
struct SmallFloat {
  using Stored = Unsigned<(1 + E + M) / 8>;
  static constexpr int shift = 23 - M, rebias = (128 - (1 << (E - 1))) << 23;
  static constexpr int nan = (1 << (E + M)) - 1, overflow = Infinities ? nan >> M << M : nan;
  static constexpr int least_normal = rebias + (1 << 23);

  static INLINE Floats decode(const Byte* src) {
    const Ints code = widen<Stored>(src), magnitude = code & nan;
    const Ints normal = (magnitude << shift) + rebias;
    const Ints subnormal = Ints(Floats(normal + (1 << 23)) - Floats(least_normal + Ints{}));
    Ints bits = magnitude < (1 << M) ? subnormal : normal;
    bits = magnitude >= overflow ? bits | 0x7f800000 : bits;
    return Floats(Bits(bits) | Bits(code) >> (E + M) << 31);
  }

  static INLINE void encode(Byte* dst, Floats x) {
    const Ints magnitude = Ints(x) & 0x7fffffff;
    // In this sum the last bit is worth one subnormal step, so the addition does the rounding.
    const Ints unit = least_normal + (shift << 23) + Ints{};
    const Ints subnormal = Ints(Floats(magnitude) + Floats(unit)) - unit;
    const Ints half = (1 << (shift - 1)) - 1 + (magnitude >> shift & 1);
    Ints code = magnitude < least_normal ? subnormal : (magnitude - rebias + half) >> shift;
    code = code < overflow ? code : overflow + Ints{};
    if constexpr (Infinities) code = x == x ? code : nan + Ints{};
    narrow<sizeof(Stored)>(dst, Bits(code) | Bits(x) >> 31 << (E + M));
  }
};

#if defined(__AVX2__)
struct F16 {
  using Stored = std::uint16_t;
  static INLINE Floats decode(const Byte* src) {
    return X86(cvtph_ps)(load<Vec<long long, kVector / 2>>(src));
  }
  static INLINE void encode(Byte* dst, Floats x) {
    store(dst, X86(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT));
  }
};
#else
using F16 = SmallFloat<5, 10, true>;
#endif

using F8E4M3 = SmallFloat<4, 3, false>;
using F8E5M2 = SmallFloat<5, 2, true>;

}  // namespace
}  // namespace primitives
