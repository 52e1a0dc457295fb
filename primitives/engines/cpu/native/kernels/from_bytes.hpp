// Conversions from bytes that x86's byte shuffles make faster than any general kernel.
#pragma once

#include <cstdlib>

#include "lanes.hpp"
#include "routes.hpp"

namespace primitives {
namespace {

#if defined(__AVX2__)

// Bytes that lie 3 or 4 apart, forwards or backwards, as a channel of an image does, to f32. A
// vector's bytes hold those of its floats, and the shuffle that widens them picks. Without AVX-512
// those take two loads, which rows that start side by side share, `Together` at a time.
template <class From, Terms terms, int Together = kVector == kLine ? 1 : 4>
NOINLINE void spaced_kernel(const Block& given, Index step, const Affine& affine) {
  const Block block = given;
  if constexpr (Together > 1) {
    if (block.rows != Together || std::abs(block.src_stride) != 1 || std::abs(step) < Together)
      return spaced_kernel<From, terms, Together - 1>(block, step, affine);
  }
  constexpr int shift = std::is_signed_v<From> ? 24 : 0;  // It comes down with its sign.
  // With AVX-512 one masked load has them all, and otherwise a lane from either end does.
  constexpr Index kWindow = kVector == kLine ? kLine : kLane;
  const Index span = (Together - 1) * block.src_stride;
  const Index low = min(span, 0), high = span - low + 1 - kWindow;
  const Index first = step < 0 ? high : low, last = (kFloats - 1) * step + low + high - first;
  Bits picks[Together];
  for (int r = 0; r < Together; ++r)
    for (int k = 0; k < kFloats; ++k) {
      const Index window = kVector == kLine || 2 * k < kFloats ? first : last;
      picks[r][k] = (0x80808000 | (k * step + r * block.src_stride - window)) << shift;
    }
  for (Index row = 0; row < block.rows; row += Together) {
    const Byte* const src = block.src + row * block.src_stride;
    Byte* const dst = block.dst + row * block.dst_stride;
    Formula<float, Floats, terms> formulas[Together];
    UNROLL for (int r = 0; r < Together; ++r) formulas[r] = {affine, row + r};
    cover<kFloats, 4, 4>(block.n, dst, dst, [&](Index i) LAMBDA {
      const Byte* const at = src + i * step;
#if defined(__AVX512VBMI__)
      const __mmask64 present = step < 0 ? ~0ull << (last - first) : ~0ull >> -last;
      const __m512i bytes = _mm512_maskz_loadu_epi8(present, at + first);
      const auto picked = [&](Bits places) LAMBDA {
        return _mm512_maskz_permutexvar_epi8(0x1111111111111111u << shift / 8, __m512i(places),
                                             bytes);
      };
#else
      const Vec<Byte> bytes = load_lanes([&](int k) { return at + (k ? last : first); });
      const auto picked = [&](Bits places) LAMBDA { return pick(bytes, Vec<Byte>(places)); };
#endif
      UNROLL for (int r = 0; r < Together; ++r) {
        const Floats x = __builtin_convertvector(Ints(picked(picks[r])) >> shift, Floats);
        store(dst + r * block.dst_stride + 4 * i, formulas[r](x, 0));
      }
    });
  }
}

template <Terms terms>
void from_spaced(Type from, const Block& block, Index step, const Affine& affine) {
  (from == Type::u8 ? spaced_kernel<std::uint8_t, terms>
                    : spaced_kernel<std::int8_t, terms>)(block, step, affine);
}

#endif

#if defined(__AVX512VBMI__)

// From bytes there are only 256 answers, and four registers hold one byte of each.
struct Answers {
  alignas(kLine) Byte planes[2][256];
  const Route* route;
  std::uint32_t terms[3];

  // A loop group takes turns among few conversions, so each thread remembers its last ones.
  template <class Compute>
  static const Answers& of(const Route& route, Index size, const Affine& affine, Compute compute) {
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
    Byte every_byte[256], values[512];
    for (int i = 0; i < 256; ++i) every_byte[i] = Byte(i);
    compute(Block{every_byte, values, 256, 1, 0, 0});
    for (int i = 0; i < 256; ++i)
      fresh.planes[0][i] = values[size == 1 ? i : 2 * i],
      fresh.planes[1][i] = values[size == 1 ? i : 2 * i + 1];
    return fresh;
  }
};

// Puts the first half of a vector in the low halves of its lanes, where an unpack takes it from.
struct Dealt {
  static constexpr int at(int k) { return k / 2 + k % 2 * 4; }
};

template <int Size>
NOINLINE void look_up(const Block& block, const Answers& answers) {
  __m512i table[Size][4];
  UNROLL for (int k = 0; k < 4 * Size; ++k) table[k / 4][k % 4] =
      load<__m512i>(answers.planes[k / 4] + k % 4 * kLine);
  const auto answer = [&](__m512i x, const __m512i* plane) LAMBDA {
    return _mm512_mask_blend_epi8(_mm512_movepi8_mask(x),
                                  _mm512_permutex2var_epi8(plane[0], x, plane[1]),
                                  _mm512_permutex2var_epi8(plane[2], x, plane[3]));
  };
  const Index n = block.n;
  if (Size == 1 && n < kLongRun) {
    // Half lines, which straddle two lines less often. The last two may overlap their neighbours.
    return each_row(block, [&](Byte* dst, const Byte* src) LAMBDA {
      const auto put = [&](__m512i x, Index low, Index high) LAMBDA {
        x = answer(x, table[0]);
        store(dst + low, _mm512_castsi512_si256(x));
        if (high > low) store(dst + high, _mm512_extracti64x4_epi64(x, 1));
      };
      Index at = 0;
      for (; at + kLine <= n; at += kLine) put(load<__m512i>(src + at), at, at + 32);
      if (at == n) return;
      const Index high = n - 32, low = min(at, high);
      const __m512i head = _mm512_castsi256_si512(load<__m256i>(src + low));
      put(_mm512_inserti64x4(head, load<__m256i>(src + high), 1), low, high);
    });
  }
  each_row(block, [&](Byte* dst, const Byte* src) LAMBDA {
    cover<kLine, Size, Size>(n, dst, dst, [&](Index i) LAMBDA {
      __m512i x = load<__m512i>(src + i);
      if constexpr (Size == 1) return store(dst + i, answer(x, table[0]));
      x = shuffle<Dealt>(x, x, std::make_index_sequence<8>());
      const __m512i low = answer(x, table[0]), high = answer(x, table[Size - 1]);
      store(dst + 2 * i, _mm512_unpacklo_epi8(low, high));
      store(dst + 2 * i + kLine, _mm512_unpackhi_epi8(low, high));
    });
  });
}

template <class Compute>
INLINE bool try_from_bytes(const Conversion& c, const Route& route, Terms, const Block& block,
                           const Affine& affine, Compute compute) {
  const Index size = kItemsizes[int(c.to)];
  if (size > 2 || block.n < 32 * size || block.n * block.rows < 1024) return false;
  (size == 1 ? look_up<1> : look_up<2>)(block, Answers::of(route, size, affine, compute));
  return true;
}

#elif defined(__AVX2__)

// From bytes to bytes, with no shuffle that crosses lanes. No result may overflow a word.
template <class From, class To, Terms terms>
void lane_kernel(const Block& block, const Affine& affine) {
  const Formula<float, Floats, terms> formula(affine);
  // A signed byte goes to the top of its word, and comes down with its sign.
  constexpr int shift = std::is_signed_v<From> ? 24 : 0;
  const Bits first = Bits{0, 1, 2, 3, 0, 1, 2, 3} << shift | (0x80808080 & ~(0xffu << shift));
  each_row(block, [&, n = block.n](Byte* dst, const Byte* src) LAMBDA {
    cover<kVector, 1, 1>(n, dst, dst, [&](Index i) LAMBDA {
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

template <class Compute>
INLINE bool try_from_bytes(const Conversion& c, const Route&, Terms terms, const Block& block,
                           const Affine& affine, Compute) {
  const auto is_byte = [](Type type) { return type == Type::s8 || type == Type::u8; };
  const auto size = [](const void* term) { return __builtin_fabs(load<float>(term)); };
  if (!is_byte(c.from) || !is_byte(c.to) || terms == Terms::none || block.n < kVector ||
      !((255 + size(affine.src_zero)) * size(affine.scale) + size(affine.dst_zero) < 0x1p30))
    return false;
  (terms == Terms::uniform ? lane_kernel_between<Terms::uniform>(c.from, c.to)
                           : lane_kernel_between<Terms::scale_only>(c.from, c.to))(block, affine);
  return true;
}

#else

template <class... Any>
constexpr bool try_from_bytes(const Any&...) {
  return false;
}

#endif

}  // namespace
}  // namespace primitives
