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

#if defined(__AVX512VBMI__)
constexpr Bits kWordNumbers = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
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

#if defined(__AVX512VBMI__)
INLINE bool has_nan(Floats a, Floats b) { return _mm512_cmpunord_ps_mask(a, b); }
#elif defined(__AVX2__)
INLINE bool has_nan(Floats a, Floats b) {
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_UNORD_Q));
}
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

template <int Vectors>
struct Apart {
  static constexpr int at(int k) { return k % (kVector / 16) * Vectors + k / (kVector / 16); }
};

#ifdef X86
// The words of 4 / sizeof(T) vectors, saturated to T. Each lane of 16 bytes packs by itself.
template <class T>
INLINE Vec<Byte> pack_within_lanes(const Ints (&words)[4 / sizeof(T)]) {
  using V = Vec<long long>;
  V packed;
  if constexpr (sizeof(T) == 2) {
    packed = std::is_signed_v<T> ? X86(packs_epi32)(V(words[0]), V(words[1]))
                                 : X86(packus_epi32)(V(words[0]), V(words[1]));
  } else {
    const V low = X86(packs_epi32)(V(words[0]), V(words[1])),
            high = X86(packs_epi32)(V(words[2]), V(words[3]));
    packed = std::is_signed_v<T> ? X86(packs_epi16)(low, high) : X86(packus_epi16)(low, high);
  }
  return Vec<Byte>(packed);
}

// The same, with the vectors one behind the other.
template <class T>
INLINE Vec<Byte> pack(const Ints (&words)[4 / sizeof(T)]) {
  const auto parts = Vec<Unsigned<4 * sizeof(T)>>(pack_within_lanes<T>(words));
  return Vec<Byte>(
      shuffle<Apart<4 / sizeof(T)>>(parts, parts, std::make_index_sequence<kFloats / sizeof(T)>()));
}
#endif

// A codec's `encode` stores one vector of f32. Narrow ones may also have `word`, whose results
// `pack` can take, so that a whole vector is stored at a time.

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

#ifdef X86
  // NaN passes this minimum. It, and whatever is too low, converts to the lowest word.
  static INLINE Ints word(Floats x)
    requires(sizeof(T) < 4)
  {
    const Ints whole = Ints(X86(cvtps_epi32)(X86(min_ps)(splat(highest), x)));
    return lowest == 0 ? whole : x == x ? whole : Ints{};
  }

  // Packing saturates by itself. Only NaN and huge values need more care, and they all become the
  // lowest word, which one test finds.
  static INLINE Vec<Byte> encode_all(const Floats (&x)[4])
    requires(sizeof(T) == 1)
  {
    using V = Vec<long long>;
    Ints words[4];
    UNROLL for (int v = 0; v < 4; ++v) words[v] = Ints(X86(cvtps_epi32)(x[v]));
    const V least = X86(min_epi16)(X86(packs_epi32)(V(words[0]), V(words[1])),
                                   X86(packs_epi32)(V(words[2]), V(words[3])));
#if defined(__AVX512VBMI__)
    const bool extreme = _mm512_cmpeq_epi16_mask(least, _mm512_set1_epi16(-32768));
#else
    const bool extreme = X86(movemask_epi8)(X86(cmpeq_epi16)(least, X86(set1_epi16)(-32768)));
#endif
    if (__builtin_expect(extreme, false)) UNROLL for (int v = 0; v < 4; ++v) words[v] = word(x[v]);
    return pack<T>(words);
  }
#endif

  static INLINE void encode(Byte* dst, Floats x) {
#ifdef X86
    if constexpr (std::is_same_v<T, std::int32_t>) {
      const Ints whole = x == x ? Ints(X86(cvtps_epi32)(x)) : Ints{};
      return store(dst, x >= 0x1p31f ? highest + Ints{} : whole);
    }
#endif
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
  static INLINE Floats decode(const Byte* src) {
#if defined(__AVX512VBMI__)
    const Bits picks = kWordNumbers * 0x02020000 + (1 << 24);
    const __m512i halves = _mm512_castsi256_si512(load<__m256i>(src));
    return Floats(_mm512_maskz_permutexvar_epi8(0xcccccccccccccccc, __m512i(picks), halves));
#else
    return Floats(Bits(widen<Stored>(src)) << 16);
#endif
  }
  // By hand, because x86's own instruction flushes subnormals.
  static INLINE Ints word(Floats x) {
    const Bits bits = Bits(x), rounded = bits + 0x7fff + (bits >> 16 & 1);
    return Ints(x == x ? rounded >> 16 : 0x7fc0 + Bits{});
  }
  static INLINE void encode(Byte* dst, Floats x) { narrow<2>(dst, Bits(word(x))); }

#if defined(__AVX512VBMI__)
  template <int Odd>
  struct Halves {
    static constexpr int at(int k) { return 2 * k + Odd; }
  };
  // Rounds after packing, at half the cost.
  static INLINE Vec<Byte> encode_all(const Floats (&x)[2]) {
    if (__builtin_expect(has_nan(x[0], x[1]), 0)) return pack<Stored>({word(x[0]), word(x[1])});
    using V = Vec<Stored>;
    const V low = shuffle<Halves<0>>(V(x[0]), V(x[1]), std::make_index_sequence<32>());
    const V high = shuffle<Halves<1>>(V(x[0]), V(x[1]), std::make_index_sequence<32>());
    return Vec<Byte>((low | (high & 1)) > 0x8000 ? high + 1 : high);
  }
#elif defined(__AVX2__)
  // The same, with the two vectors' halves in turns until the end.
  static INLINE Vec<Byte> encode_all(const Floats (&x)[2]) {
    if (__builtin_expect(has_nan(x[0], x[1]), 0)) return pack<Stored>({word(x[0]), word(x[1])});
    const __m256i one = _mm256_set1_epi16(1),
                  sort = _mm256_broadcastsi128_si256(
                      _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    const __m256i a = _mm256_shuffle_epi8(__m256i(x[0]), sort),
                  b = _mm256_shuffle_epi8(__m256i(x[1]), sort);
    const __m256i low = _mm256_unpacklo_epi64(a, b), high = _mm256_unpackhi_epi64(a, b);
    const __m256i up = _mm256_srli_epi16(_mm256_subs_epu16(low | (high & one), one), 15);
    return Vec<Byte>(_mm256_permute4x64_epi64(_mm256_add_epi16(high, up), 0b11'01'10'00));
  }
#endif
};

// Encodes a float of E exponent and M mantissa bits, and saturates at the code `Largest`. NaN
// becomes all ones, but for its sign if it `Keeps` that, and in 4 bits zero.
template <int E, int M, int Largest, bool Keeps = false>
struct Saturating {
  using Stored = std::conditional_t<(E + M > 7), std::int16_t, std::int8_t>;
  static constexpr int shift = 23 - M, rebias = (128 - (1 << (E - 1))) << 23;

  static INLINE Ints word(Floats x) {
    const Ints largest = (Largest << shift) + rebias + Ints{}, least = rebias + (1 << 23) + Ints{};
    Ints magnitude = Ints(x) & 0x7fffffff;
    magnitude = magnitude < largest ? magnitude : largest;
    Ints binade = magnitude & 0x7f800000;
    binade = binade > least ? binade : least;
    // In this sum the last bit is worth one step of the binade, so the addition does the rounding.
    const Ints unit = binade + (shift << 23);
    const Ints steps = Ints(Floats(magnitude) + Floats(unit)) - unit;
    const Ints code = steps + ((binade - least) >> shift);
    if constexpr (E + M < 7) return (code | Ints(Bits(x) >> 31 << (E + M))) & (x == x);
    constexpr int sign = -(1 << (E + M));
    return code | (Ints(x) >> (31 - E - M) & sign) | ((x != x) & (Keeps ? ~sign : -1));
  }
  static INLINE void encode(Byte* dst, Floats x) { narrow<sizeof(Stored)>(dst, Bits(word(x))); }

#if defined(__AVX2__)
  // The signs are those of the floats' own bits, once packed.
  static INLINE Vec<Byte> encode_all(const Floats (&x)[4])
    requires(E < 5)
  {
    if (__builtin_expect(has_nan(x[0], x[1]) || has_nan(x[2], x[3]), 0))
      return pack<Stored>({word(x[0]), word(x[1]), word(x[2]), word(x[3])});
    const auto signs =
        Bits(pack_within_lanes<Stored>({Ints(x[0]), Ints(x[1]), Ints(x[2]), Ints(x[3])}));
    const Bits codes = magnitudes(x) | (signs >> (7 - E - M) & 0x01010101u << (E + M));
    return Vec<Byte>(shuffle<Apart<4>>(codes, codes, std::make_index_sequence<kFloats>()));
  }

  // The codes without their signs, packed within lanes. No float may be NaN.
  static INLINE Bits magnitudes(const Floats (&x)[4]) {
    constexpr int least = (rebias >> 23) + 1;
    const auto largest = Floats((Largest << shift) + rebias + Ints{});
    Ints sums[4];
#if defined(__AVX512VBMI__)
    // The addends come from a table, and bring the rest of the code in their low bits.
    const Ints binades = (Ints(kWordNumbers) - least) & 15;
    const auto units = __m512i((binades + least + shift) << 23 | binades << M);
    UNROLL for (int v = 0; v < 4; ++v) {
      const Floats magnitude = _mm512_range_ps(x[v], largest, 0b10'10);
      const __m512i exponent =
          _mm512_max_epi32(__m512i(Bits(magnitude) >> 23), _mm512_set1_epi32(least));
      sums[v] = Ints(magnitude + Floats(_mm512_permutexvar_epi32(exponent, units))) & 0x7f;
    }
    return Bits(pack_within_lanes<Stored>(sums));
#else
    // A sum has its exponent in one half and the steps in the other, and one instruction adds
    // those.
    const auto weights = _mm256_set1_epi32(1 << 16 | 128 >> M);
    UNROLL for (int v = 0; v < 4; ++v) {
      const Floats magnitude = _mm256_min_ps(Floats(Ints(x[v]) & 0x7fffffff), largest);
      const auto binade = Ints(
          _mm256_max_epi32(__m256i(Ints(magnitude) & 0x7f800000), _mm256_set1_epi32(least << 23)));
      sums[v] =
          Ints(_mm256_madd_epi16(__m256i(magnitude + Floats(binade + (shift << 23))), weights));
    }
    const auto codes = [&](int v) LAMBDA {
      const auto both = Vec<std::int16_t>(pack_within_lanes<std::int16_t>({sums[v], sums[v + 1]}));
      return __m256i((both >> (7 - M)) - std::int16_t((least + shift) << M));
    };
    return Bits(_mm256_packs_epi16(codes(0), codes(2)));
#endif
  }
#endif
};

// Such a float, which does not saturate: `Overflow` is its infinity, or else its only NaN.
template <int E, int M, int Overflow>
struct SmallFloat : Saturating<E, M, Overflow, true> {
  static constexpr int shift = 23 - M, rebias = (128 - (1 << (E - 1))) << 23;
  static constexpr int least_normal = rebias + (1 << 23);

  static INLINE Floats decode(const Byte* src) {
#if defined(__AVX2__)
    // A byte is an f16 with a shorter mantissa, and perhaps with a shorter exponent.
    using Half = Vec<std::int16_t, kVector / 2>;
#if defined(__AVX512VBMI__)
    Half h = Half(_mm256_slli_epi16(_mm256_cvtepi8_epi16(load<__m128i>(src)), 10 - M));
#else
    Half h = Half(_mm_slli_epi16(_mm_cvtepi8_epi16(__m128i{load<long long>(src)}), 10 - M));
#endif
    if constexpr (E == 4)
      h &= std::int16_t(~0x4000), h |= (h + 0x80) & 0x4000;  // Only NaN carries.
    const Floats x = X86(cvtph_ps)(Vec<long long, kVector / 2>(h));
    return E == 4 ? x * 256 : x;
#endif
    const Ints code = widen<Unsigned<(1 + E + M) / 8>>(src),
               magnitude = code & ((1 << (E + M)) - 1);
    const Ints normal = (magnitude << shift) + rebias;
    const Ints subnormal = Ints(Floats(normal + (1 << 23)) - Floats(least_normal + Ints{}));
    Ints bits = magnitude < (1 << M) ? subnormal : normal;
    bits = magnitude >= Overflow ? bits | 0x7f800000 : bits;
    return Floats(Bits(bits) | Bits(code) >> (E + M) << 31);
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
using F16 = SmallFloat<5, 10, 0x7c00>;
#endif

#ifdef X86
template <class Codec, int N>
INLINE Vec<Byte> encode_all(const Floats (&values)[N]) {
  if constexpr (requires { Codec::encode_all(values); }) {
    return Codec::encode_all(values);
  } else {
    Ints words[N];
    UNROLL for (int v = 0; v < N; ++v) words[v] = Codec::word(values[v]);
    return pack<typename Codec::Stored>(words);
  }
}
#endif

using F8E4M3 = SmallFloat<4, 3, 0x7f>;
using F8E5M2 = SmallFloat<5, 2, 0x7c>;
using E2M1 = Saturating<2, 1, 7>;

// Four vectors, in as few stores as can be.
template <class Codec>
INLINE void encode_four(Byte* dst, const Floats (&x)[4]) {
  constexpr int size = sizeof(typename Codec::Stored);
#ifdef X86
  if constexpr (size == 1) return store(dst, encode_all<Codec>(x));
  if constexpr (size == 2) {
    store(dst, encode_all<Codec>({x[0], x[1]}));
    return store(dst + kVector, encode_all<Codec>({x[2], x[3]}));
  }
#endif
  UNROLL for (int v = 0; v < 4; ++v) Codec::encode(dst + v * size * kFloats, x[v]);
}

}  // namespace
}  // namespace primitives
