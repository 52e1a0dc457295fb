// Conversions from bytes that x86's byte shuffles make faster than any general kernel.
#pragma once

#include "lanes.hpp"
#include "routes.hpp"

namespace primitives {
namespace {

#if defined(__AVX512VBMI__)

// From bytes to bytes there are only 256 answers, and four registers hold them.
struct Answers {
  alignas(kLine) Byte values[256];
  const Route* route;
  std::uint32_t terms[3];

  // A loop group takes turns among few conversions, so each thread remembers its last ones.
  template <class Compute>
  static const Answers& of(const Route& route, const Affine& affine, Compute compute) {
    constexpr int kKept = 8;
    thread_local struct {
      Answers kept[kKept];
      unsigned next;
    } memo;
    const std::uint32_t terms[3] = {load<std::uint32_t>(affine.src_zero),
                                    load<std::uint32_t>(affine.scale),
                                    load<std::uint32_t>(affine.dst_zero)};
    for (const Answers& known : memo.kept)
      if (known.route == &route && known.terms[0] == terms[0] && known.terms[1] == terms[1] &&
          known.terms[2] == terms[2])
        return known;
    Answers& fresh = memo.kept[memo.next++ % kKept];
    fresh.route = &route;
    std::memcpy(fresh.terms, terms, sizeof terms);
    Byte every_byte[256];
    for (int i = 0; i < 256; ++i) every_byte[i] = Byte(i);
    compute(Block{every_byte, fresh.values, 256, 1, 0, 0});
    return fresh;
  }
};

NOINLINE void look_up(const Block& block, const Answers& answers) {
  __m512i table[4];
  UNROLL for (int k = 0; k < 4; ++k) table[k] = load<__m512i>(answers.values + k * kLine);
  const auto answer = [&](__m512i x) LAMBDA {
    return _mm512_mask_blend_epi8(_mm512_movepi8_mask(x),
                                  _mm512_permutex2var_epi8(table[0], x, table[1]),
                                  _mm512_permutex2var_epi8(table[2], x, table[3]));
  };
  const Index n = block.n;
  const auto whole = [&](Byte* dst, const Byte* src) LAMBDA {
    const __m512i x = answer(load<__m512i>(src));
    store(dst, _mm512_castsi512_si256(x));
    store(dst + 32, _mm512_extracti64x4_epi64(x, 1));
  };
  // The rest of a row is one or two halves, the last moved back to overlap its neighbour.
  const __mmask32 present = _bzhi_u32(~0u, min(n, 32));
  const auto half = [&](Byte* dst, const Byte* src) LAMBDA {
    const __m512i x = answer(_mm512_castsi256_si512(_mm256_maskz_loadu_epi8(present, src)));
    _mm256_mask_storeu_epi8(dst, present, _mm512_castsi512_si256(x));
  };
  const Index lines = n - n % kLine, last = n - min(n, 32);
  const auto rows = [&](auto rest) LAMBDA {
    each_row(block, [&](Byte* dst, const Byte* src) LAMBDA {
      for (Index i = 0; i < lines; i += kLine) whole(dst + i, src + i);
      if (rest > 1) half(dst + lines, src + lines);
      if (rest > 0) half(dst + last, src + last);
    });
  };
  n == lines ? rows(0) : n - lines <= 32 ? rows(1) : rows(2);
}

// A vector's worth of pixels of `step` bytes. `channel` gives one byte of each as a word.
struct Pixels {
  static constexpr Index least_step = 2, most_channels = 1;
  __mmask64 span;
  __m512i picks;

  INLINE Pixels(Index step, Index channels)
      : span(_bzhi_u64(~0ull, (kFloats - 1) * step + channels)),
        picks(__m512i(Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * int(step))) {}
  INLINE Vec<Byte> at(const Byte* src) const {
    return Vec<Byte>(_mm512_maskz_loadu_epi8(span, src));
  }
  INLINE Ints channel(Vec<Byte> bytes, int k) const {
    constexpr __mmask64 low_bytes = 0x1111111111111111;
    return Ints(_mm512_maskz_permutexvar_epi8(low_bytes, __m512i(Ints(picks) + k), __m512i(bytes)));
  }
};

#elif defined(__AVX2__)

// From bytes to bytes, with no shuffle that crosses lanes. No result may overflow a word.
template <class From, class To, Terms terms>
void lane_kernel(const Block& block, const Affine& affine) {
  const Formula<float, Floats, terms> formula(affine);
  // A signed byte goes to the top of its word, and comes down with its sign.
  constexpr int shift = std::is_signed_v<From> ? 24 : 0;
  const Bits first = Bits{0, 1, 2, 3, 0, 1, 2, 3} << shift | (0x80808080 & ~(0xffu << shift));
  each_row(block, [&, n = block.n](Byte* dst, const Byte* src) LAMBDA {
    cover<kVector, 1>(n, dst, [&](Index i) LAMBDA {
      const auto bytes = load<Vec<Byte> >(src + i);
      Ints words[4];
      UNROLL for (unsigned v = 0; v < 4; ++v) {
        const Ints x = Ints(pick(bytes, Vec<Byte>(first + (4 * v << shift)))) >> shift;
        words[v] = Ints(_mm256_cvtps_epi32(formula(__builtin_convertvector(x, Floats), i)));
      }
      store(dst + i, pack_within_lanes<To>(words));
    });
  });
}

template <Terms terms>
RowKernel lane_kernel_between(Type from, Type to) {
  using S = std::int8_t;
  using U = std::uint8_t;
  if (from == Type::s8) return to == Type::s8 ? lane_kernel<S, S, terms> : lane_kernel<S, U, terms>;
  return to == Type::s8 ? lane_kernel<U, S, terms> : lane_kernel<U, U, terms>;
}

// The second lane ends at the last byte that is needed, so that nothing behind it is read.
struct Pixels {
  static constexpr Index least_step = 3, most_channels = 4;
  Index second;
  Bits picks;

  INLINE Pixels(Index step, Index channels) : second((kFloats - 1) * step + channels - kLane) {
    const Ints places = Ints{0, 1, 2, 3, 4, 5, 6, 7} * int(step);
    picks = Bits(places - Ints{0, 0, 0, 0, 1, 1, 1, 1} * int(second)) | 0x80808000;
  }
  INLINE Vec<Byte> at(const Byte* src) const {
    return load_lanes([&](int lane) LAMBDA { return src + lane * second; });
  }
  INLINE Ints channel(Vec<Byte> bytes, int k) const {
    return Ints(pick(bytes, Vec<Byte>(picks + k)));
  }
};

#endif

#if defined(__AVX2__)

// Neighbouring channels of u8 pixels, with no transposition before it. They are the block's rows,
// and each has terms of its own.
template <class To, Terms terms, int Channels = Pixels::most_channels>
NOINLINE void channel_kernel(const Block& given, Index step, const Affine& affine) {
  if constexpr (Channels > 1) {
    if (given.rows < Channels) return channel_kernel<To, terms, Channels - 1>(given, step, affine);
  }
  constexpr Index out = sizeof(typename To::Stored);
  const Block block = given;
  const Pixels pixels(step, Channels);
  Formula<float, Floats, terms> formulas[Channels];
  UNROLL for (int k = 0; k < Channels; ++k) formulas[k] = {affine, k};
  cover<kFloats, out>(block.n, block.dst, [&](Index i) LAMBDA {
    const Vec<Byte> bytes = pixels.at(block.src + i * step);
    UNROLL for (int k = 0; k < Channels; ++k) {
      const Floats x = __builtin_convertvector(pixels.channel(bytes, k), Floats);
      To::encode(block.dst + k * block.dst_stride + i * out, formulas[k](x, i));
    }
  });
}

using ChannelKernel = void (*)(const Block&, Index, const Affine&);

template <Terms terms>
ChannelKernel channel_kernel_to(Type type) {
  return type == Type::f32    ? channel_kernel<F32, terms>
         : type == Type::f16  ? channel_kernel<F16, terms>
         : type == Type::bf16 ? channel_kernel<BF16, terms>
                              : nullptr;
}

INLINE bool splits_pixels(const Conversion& c) {
  const Loop& pixels = c.columns;
  return c.from == Type::u8 && Pixels::least_step <= pixels.src && pixels.src <= 4 &&
         pixels.size >= kShortestRow && pixels.dst == kItemsizes[int(c.to)] && !pixels.src_scale &&
         !pixels.dst_scale;
}

#endif

}  // namespace
}  // namespace primitives
