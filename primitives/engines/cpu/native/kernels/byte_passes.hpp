// Conversions from bytes that AVX-512's byte shuffles make faster than any general pass.
#pragma once

#include "passes.hpp"

#if defined(__AVX512VBMI__)

namespace primitives {
namespace {

// From bytes to bytes there are only 256 answers, and four registers hold them.
struct Answers {
  alignas(kLine) Byte values[256];
  const Route* route;
  std::uint32_t terms[3];

  // A sweep takes turns among few conversions, so each thread remembers its last ones.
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

// One channel of u8 pixels of `step` bytes, with no transposition before it.
template <class To>
void channel_pass(const Block& block, Index step, const Affine& affine) {
  constexpr Index out = sizeof(typename To::Stored);
  const Formula<float, Floats, Terms::uniform> formula(affine);
  const __mmask64 span = _bzhi_u64(~0ull, (kFloats - 1) * step + 1), low_bytes = 0x1111111111111111;
  const auto picks =
      __m512i(Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * int(step));
  each_row(block, [&, n = block.n](Byte* dst, const Byte* src) LAMBDA {
    cover<kFloats, out>(n, dst, [&](Index i) LAMBDA {
      const auto words = Ints(_mm512_maskz_permutexvar_epi8(
          low_bytes, picks, _mm512_maskz_loadu_epi8(span, src + i * step)));
      To::encode(dst + i * out, formula(__builtin_convertvector(words, Floats), i));
    });
  });
}

using ChannelPass = void (*)(const Block&, Index, const Affine&);

ChannelPass channel_pass_for(const Conversion& c) {
  const Loop& pixels = c.columns;
  if (c.from != Type::u8 || pixels.src < 2 || pixels.src > 4 || pixels.size < kShortestRow ||
      pixels.dst != kItemsizes[int(c.to)] || pixels.src_scale || pixels.dst_scale)
    return nullptr;
  return c.to == Type::f32    ? channel_pass<F32>
         : c.to == Type::f16  ? channel_pass<F16>
         : c.to == Type::bf16 ? channel_pass<BF16>
                              : nullptr;
}

}  // namespace
}  // namespace primitives

#endif
