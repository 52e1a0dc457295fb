// Values to codes, and codes to values: a conversion with each group's scale on the way.
#pragma once

#include "division.hpp"
#include "groups.hpp"

namespace primitives {
namespace {

constexpr Index kStep = 4 * kFloats;
// A store that straddles two absent lines stalls, which halves the speed of decoding.
constexpr Index kWrittenAhead = 16 * kLine;

// Q8_0 rounds half away from zero. This addend is the float below one half.
struct Away {
  using Stored = std::int8_t;
  static INLINE Ints word(Floats x) {
    const Floats half = Floats((Bits(x) & 1u << 31) | Bits(splat(0x1.fffffep-2f)));
#ifdef X86
    return Ints(X86(cvttps_epi32)(x + half));  // Packing takes NaN to the lowest code.
#else
    return __builtin_convertvector(at_least(x + half, -128), Ints);
#endif
  }
  static INLINE void encode(Byte* dst, Floats x) { narrow<1>(dst, Bits(word(x))); }
};

// Q4_0 adds its zero point and a half, and truncates.
struct Shifted {
  using Stored = std::uint8_t;
  static INLINE Ints word(Floats x) { return __builtin_convertvector(at_most(x + 8.5f, 15), Ints); }
  static INLINE void encode(Byte* dst, Floats x) { narrow<1>(dst, Bits(word(x))); }
};

// A quotient comes here as `x`.
template <Scaling How>
INLINE Floats apply(Floats x, Floats scale, Floats zero) {
  if constexpr (How == Scaling::multiply) return x * scale;
  if constexpr (How == Scaling::divide) return x;
  if constexpr (How == Scaling::subtract_multiply) return (x - zero) * scale;
  if constexpr (How == Scaling::multiply_add) return x * scale + zero;
  if constexpr (How == Scaling::multiply_subtract) return x * scale - zero;
  // The zero point is added after rounding. What is too large to round so will saturate anyway.
  return (x == x ? x : Floats{}) + 0x1.8p23f - 0x1.8p23f + zero;
}

template <class From, class To, Scaling How, bool Uniform>
NOINLINE void scale_row(const Byte* src, Byte* dst, Index n, const float* scales,
                        const float* zeros, int shift, Index ahead) {
  constexpr Index in = sizeof(typename From::Stored), out = sizeof(typename To::Stored);
  constexpr int kSharing = Uniform ? 16 / kFloats : 1;  // the vectors that are surely of one group
  for (Index i = 0; i < n; i += kStep) {
    UNROLL for (Index k = 0; k < kStep * in; k += kLine) prefetch(src, i * in + k + ahead);
    UNROLL for (Index k = 0; k < kStep * out; k += kLine)
        prefetch<1>(dst, i * out + k + kWrittenAhead);
    const auto entry = [&](const float* entries, int v) LAMBDA {
      const Index at = i + v / kSharing * kSharing * kFloats;
      return Uniform ? splat(entries[at >> shift]) : load<Floats>(entries + at);
    };
    Floats x[4];
    UNROLL for (int v = 0; v < 4; ++v) x[v] = From::decode(src + (i + v * kFloats) * in);
    if constexpr (How == Scaling::divide || How == Scaling::divide_add) {
      const float halves[] = {scales[i >> shift], scales[(i + kStep / 2) >> shift]};
      if (Uniform && (kStep / 2 >> shift) <= 1 && has_reciprocal(halves[0]) &&
          has_reciprocal(halves[1])) {
        UNROLL for (int v = 0; v < 4; ++v) x[v] = quotient(x[v], halves[v / 2]);
      } else {
        UNROLL for (int v = 0; v < 4; ++v) x[v] /= entry(scales, v);
      }
    }
    UNROLL for (int v = 0; v < 4; ++v) x[v] = apply<How>(x[v], entry(scales, v), entry(zeros, v));
    encode_four<To>(dst + i * out, x);
  }
}

template <bool Encodes, class Codec, Scaling How>
constexpr ScaledRow row_for(bool is_bf16, bool uniform) {
  const auto of = [&]<class Wide>() -> ScaledRow {
    using From = std::conditional_t<Encodes, Wide, Codec>;
    using To = std::conditional_t<Encodes, Codec, Wide>;
    return uniform ? scale_row<From, To, How, true> : scale_row<From, To, How, false>;
  };
  return is_bf16 ? of.template operator()<BF16>() : of.template operator()<F32>();
}

ScaledRow scaled_row(bool encodes, Code code, Scaling how, bool is_bf16, bool uniform) {
  using S8 = Integer<std::int8_t>;
  using U8 = Integer<std::uint8_t>;
  using S16 = Integer<std::int16_t>;
  using E4M3 = Saturating<4, 3, 0x7e>;
  using E5M2 = Saturating<5, 2, 0x7b>;
  constexpr bool encode = true, decode = false;
#define ROW(direction, name, Codec, scaling)                                 \
  if (encodes == direction && code == Code::name && how == Scaling::scaling) \
    return row_for<direction, Codec, Scaling::scaling>(is_bf16, uniform);
  ROW(encode, s8, S8, divide)
  ROW(encode, s8, S8, divide_add)
  ROW(encode, u8, U8, divide)
  ROW(encode, u8, U8, divide_add)
  ROW(encode, f32, F32, divide)
  ROW(encode, f32, F32, divide_add)
  ROW(encode, f8_e4m3, E4M3, divide)
  ROW(encode, f8_e4m3, E4M3, multiply)
  ROW(encode, f8_e5m2, E5M2, divide)
  ROW(encode, f4_e2m1, E2M1, divide)
  ROW(encode, f4_e2m1, E2M1, multiply)
  ROW(encode, away, Away, multiply)
  ROW(encode, shifted, Shifted, multiply)
  ROW(decode, s8, S8, multiply)
  ROW(decode, s8, S8, subtract_multiply)
  ROW(decode, u8, U8, multiply)
  ROW(decode, u8, U8, subtract_multiply)
  ROW(decode, f32, F32, multiply)
  ROW(decode, f32, F32, subtract_multiply)
  ROW(decode, s16, S16, multiply)
  ROW(decode, s16, S16, multiply_add)
  ROW(decode, s16, S16, multiply_subtract)
  ROW(decode, f8_e4m3, F8E4M3, multiply)
  ROW(decode, f8_e5m2, F8E5M2, multiply)
#undef ROW
  return nullptr;
}

void scaled(const Groups& groups, Index in, Index out, ScaledRow uniform, ScaledRow varying) {
  const Groups x = flattened(groups, in, out);
  constexpr int kOneGroup = 62;
  // So many groups of each row of a band, from `first` on. A ragged end takes a detour.
  const auto rows = [&](ScaledRow kernel, Index band, Index first, Index count, const float* scales,
                        const float* zeros, int shift) {
    const Index n = count * x.width, whole = n / kStep * kStep;
    for (Index row = 0; row < x.rows.size; ++row) {
      const Byte* src = x.src + band * x.bands.src + row * x.rows.src + first * x.width * in;
      Byte* dst = x.dst + band * x.bands.dst + row * x.rows.dst + first * x.width * out;
      kernel(src, dst, whole, scales, zeros, shift, x.ahead);
      if (whole == n) continue;
      alignas(kLine) Byte read[4 * kStep] = {}, written[4 * kStep];
      std::memcpy(read, src + whole * in, (n - whole) * in);
      kernel(read, written, kStep, scales + (whole >> shift), zeros + (whole >> shift), shift, 0);
      std::memcpy(dst + whole * out, written, (n - whole) * out);
    }
  };
  for (Index band = 0; band < x.bands.size; ++band) {
    const float *scales = x.scales + band * x.count, *zeros = x.zeros + band * x.count;
    if (!(x.width & (x.width - 1)) && (x.width == 1 || x.width >= 16)) {
      const int shift = __builtin_ctzll(x.width);
      rows(shift ? uniform : varying, band, 0, x.count, scales, zeros, shift);
    } else if (x.width >= 64) {
      for (Index k = 0; k < x.count; ++k)
        rows(uniform, band, k, 1, scales + k, zeros + k, kOneGroup);
    } else {
      constexpr Index kChunk = 1024;
      alignas(kLine) float spread[2][kChunk + kStep];
      for (Index first = 0, count; first < x.count; first += count) {
        count = min(kChunk / x.width, x.count - first);
        for (int which = 0; which < 2; ++which) {
          const float* const entries = (which ? zeros : scales) + first;
          for (Index k = 0; k < count; ++k)
            for (Index i = 0; i < x.width; i += kFloats)
              store(spread[which] + k * x.width + i, splat(entries[k]));
          std::memset(spread[which] + count * x.width, 0, kStep * sizeof(float));
        }
        rows(varying, band, first, count, spread[0], spread[1], 0);
      }
    }
  }
}

}  // namespace
}  // namespace primitives
