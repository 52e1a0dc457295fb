// A group's range, and the scale that follows from it.
//
// Magnitudes are compared as integers, among which infinity and NaN are the largest.
#pragma once

#include "groups.hpp"

namespace primitives {
namespace {

constexpr std::int32_t kInfinity = 0x7f800000, kMagnitude = 0x7fffffff;

template <class V>
INLINE V greater(V a, V b) {
  return a > b ? a : b;
}

// The extremes so far, in lanes of the elements' own width.
template <class Wide, bool Both>
struct Running {
  using Stored = Unsigned<sizeof(typename Wide::Stored)>;
  using Above = Vec<std::make_signed_t<Stored>>;
  using Below = Vec<Stored>;
  static constexpr Index size = sizeof(Stored);
  Above above{};
  Below below{};

  // So many elements: a whole vector, or one for each word.
  template <int Count>
  INLINE void add(const Byte* src) {
    Below x;
    if constexpr (Count * size == kVector) x = load<Below>(src);
    if constexpr (Count * size < kVector) x = Below(widen<Stored>(src));
    above = greater(above, Above(Both ? x : x & Stored(Stored(-1) >> 1)));
    if constexpr (Both) below = greater(below, x);
  }

  // Each word's extreme, as the bits of an f32.
  template <class V>
  static INLINE Ints of_words(V x) {
    return size == 4 ? Ints(x) : Ints(Bits(greater(x, V(Bits(x) << 16))) & 0xffff0000);
  }
  static INLINE Ints most_above(Above x) { return of_words(x); }
  static INLINE Ints most_below(Below x) { return greater(of_words(x) ^ ~kMagnitude, Ints{}); }
};

// Takes turns from two vectors, `Run` lanes at a time. The first step is x86's own interleave.
template <int Run, int High>
struct Turns {
  static constexpr int at(int k) {
    if (Run == 1) return k / 4 * 4 + k % 4 / 2 + 2 * High + k % 2 * kFloats;
    return (k & ~Run) + High * Run + (k & Run ? kFloats : 0);
  }
};

// Each word has the largest of one of N vectors' words: all of them, where N is kFloats.
template <int N, class V>
INLINE V largest_of_each(const V* vectors) {
  if constexpr (N == 1) {
    return *vectors;
  } else {
    constexpr auto words = std::make_index_sequence<kFloats>();
    const auto a = Ints(largest_of_each<N / 2>(vectors));
    const auto b = Ints(largest_of_each<N / 2>(vectors + N / 2));
    return greater(V(shuffle<Turns<N / 2, 0>>(a, b, words)),
                   V(shuffle<Turns<N / 2, 1>>(a, b, words)));
  }
}

// Groups of `Step` elements across at least. Those of a single row may have a constant `Width`.
template <class Wide, bool Both, int Step, int Width = 0>
NOINLINE void range_of_wide(const Groups& x) {
  using Extremes = Running<Wide, Both>;
  const Index width = Width ?: x.width, rows = Width ? 1 : x.rows.size, size = Extremes::size;
  const Index count = x.count, row_stride = x.rows.src;
  typename Extremes::Above above[kFloats] = {};
  typename Extremes::Below below[kFloats] = {};
  Index done = 0, held = 0;
  const auto reduce = [&]() LAMBDA {
    store(x.scales + done, Extremes::most_above(largest_of_each<kFloats>(above)));
    if constexpr (Both)
      store(x.zeros + done, Extremes::most_below(largest_of_each<kFloats>(below)));
    done += kFloats, held = 0;
  };
  for (Index band = 0; band < x.bands.size; ++band) {
    const Byte* group = x.src + band * x.bands.src;
    for (Index left = count; left--; group += width * size) {
      Extremes found;
      for (Index row = 0; row < rows; ++row) {
        const Byte* const src = group + row * row_stride;
        _Pragma("GCC unroll 4") for (Index i = 0; i < width - Step; i += Step)
            found.template add<Step>(src + i * size);
        found.template add<Step>(src + (width - Step) * size);
      }
      above[held] = found.above;
      if constexpr (Both) below[held] = found.below;
      if (++held == kFloats) reduce();
    }
  }
  if (held) reduce();
}

// Narrower groups: down the columns, which are then joined.
template <class Wide>
NOINLINE void range_of_narrow(const Groups& x, bool both) {
  using Extremes = Running<Wide, true>;
  const Index n = x.count * x.width, size = Extremes::size;
  for (Index band = 0; band < x.bands.size; ++band) {
    float *const aboves = x.scales + band * x.count, *const belows = x.zeros + band * x.count;
    Index group = 0, place = 0;
    std::int32_t most_above = 0, most_below = 0;
    for (Index i = 0; i < n; i += kFloats) {
      const Index columns = min(kFloats, n - i);
      Extremes found;
      for (Index row = 0; row < x.rows.size; ++row) {
        const Byte* src = x.src + band * x.bands.src + row * x.rows.src + i * size;
        Byte padded[kVector] = {};
        if (columns < kFloats) src = static_cast<Byte*>(std::memcpy(padded, src, columns * size));
        found.template add<kFloats>(src);
      }
      const Ints below = found.most_below(found.below);
      const Ints above = greater(found.most_above(found.above), both ? Ints{} : below);
      if (x.width == 1) store(aboves + i, above), store(belows + i, below);
      for (Index k = 0; x.width > 1 && k < columns; ++k) {
        most_above = greater(most_above, above[k]), most_below = greater(most_below, below[k]);
        if (++place < x.width) continue;
        store(aboves + group, most_above), store(belows + group++, most_below);
        place = most_above = most_below = 0;
      }
    }
  }
}

template <class Wide, bool Both>
void range_of(const Groups& x) {
  if (x.width < kFloats) return range_of_narrow<Wide>(x, Both);
  constexpr int most = kVector / sizeof(typename Wide::Stored);
  if (x.rows.size == 1 && x.width == 16) return range_of_wide<Wide, Both, min(most, 16), 16>(x);
  if (x.rows.size == 1 && x.width == 32) return range_of_wide<Wide, Both, most, 32>(x);
  x.width < most ? range_of_wide<Wide, Both, kFloats>(x) : range_of_wide<Wide, Both, most>(x);
}

// Ties are rare, so the source is searched for the one that comes first. It looks at one row.
template <class T>
void break_ties(const Groups& x) {
  constexpr int shift = 32 - 8 * sizeof(T);
  for (Index band = 0, at = 0; band < x.bands.size; ++band)
    for (Index group = 0; group < x.count; ++group, ++at) {
      const auto above = load<std::uint32_t>(x.scales + at);
      if (__builtin_expect(above != load<std::uint32_t>(x.zeros + at), true)) continue;
      const Byte* const src = x.src + band * x.bands.src + group * x.width * sizeof(T);
      for (Index i = 0; i < x.width; ++i) {
        const std::uint32_t bits = std::uint32_t(load<T>(src + i * sizeof(T))) << shift;
        if ((bits & kMagnitude) != above) continue;
        store((bits == above ? x.zeros : x.scales) + at, -1);
        break;
      }
    }
}

void range(const Groups& groups, Extremes extremes) {
  const Groups x = flattened(groups, groups.is_bf16 ? 2 : 4, 0);
  if (extremes == Extremes::magnitude)
    return x.is_bf16 ? range_of<BF16, false>(x) : range_of<F32, false>(x);
  x.is_bf16 ? range_of<BF16, true>(x) : range_of<F32, true>(x);
  if (extremes == Extremes::first)
    x.is_bf16 ? break_ties<std::uint16_t>(x) : break_ties<std::uint32_t>(x);
}

template <class Codec>
INLINE Floats round_trip(Floats x, float largest) {
  Byte stored[kVector];
  Codec::encode(stored, at_most(x, largest));
  return Codec::decode(stored);
}

// As the type will hold it, but never infinite.
INLINE Floats as_stored(Floats x, Type type) {
  if (type == Type::f16) return round_trip<F16>(x, 65504);
  if (type == Type::bf16) return round_trip<BF16>(x, 0x1.fep127f);
  return type == Type::f8_e4m3 ? round_trip<F8E4M3>(x, 448) : at_most(x, 0x1.fffffep127f);
}

// The reference engine's `codings.py` states these rules.
template <Rule R>
NOINLINE void scale_by(const Scales& given) {
  const Scales x = given;
  const Floats infinity = Floats(kInfinity + Ints{});
  const auto finite = [&](Floats reciprocal) LAMBDA {
    return Floats(Ints(reciprocal) & kMagnitude) == infinity ? Floats{} : reciprocal;
  };
  for (Index i = 0; i < x.count; i += kFloats) {
    const Floats above = load<Floats>(x.scales + i), below = load<Floats>(x.zeros + i);
    const Floats most =
        R == Rule::range || R == Rule::q4_0 ? Floats(greater(Ints(above), Ints(below))) : above;
    const Ints is_finite = Ints(most) < kInfinity;
    Floats scale = most / x.largest;
    if constexpr (R == Rule::largest) scale = as_stored(scale, x.stored);
    if constexpr (R == Rule::range) {
      scale = (above + below) / x.largest;
      scale = scale == infinity ? above / x.largest + below / x.largest : scale;
      scale = as_stored(most == 0 ? splat(1) : scale, x.stored);
      const Floats zero = at_most(below / scale, x.largest) + 0x1.8p23f - 0x1.8p23f;
      store(x.zeros + i, (is_finite & (scale > 0)) ? zero : Floats{});
    }
    if constexpr (R == Rule::floor || R == Rule::ceil) {
      const Ints up = Ints(scale) > 1 << 22 ? Ints(Bits(scale) + 0x7fffff) & kInfinity : Ints{};
      const Ints down =
          (Ints(most) & kInfinity) - (Ints(splat(x.largest)) & kInfinity) + (127 << 23);
      scale = Floats(greater(R == Rule::ceil ? up : down, (1 << 22) + Ints{}));
    }
    if constexpr (R == Rule::nvfp4)
      scale = as_stored(at_least(scale / x.tensor_scale, 0x1p-6f), Type::f8_e4m3);
    if constexpr (R == Rule::q4_0) scale = (Ints(above) < Ints(below) ? -below : above) / -8;
    scale = R == Rule::given ? above : is_finite ? scale : Floats(kMagnitude + Ints{});
    store(x.scales + i, scale);

    if (x.inverts) {
      store(x.factors + i, finite((R == Rule::nvfp4 ? 1 / x.tensor_scale : 1) / scale));
    } else {
      store(x.factors + i, scale == 0 ? infinity : scale);
    }
  }
}

void scale(const Scales& x) {
  static constexpr void (*rules[])(const Scales&) = {
      scale_by<Rule::given>, scale_by<Rule::largest>, scale_by<Rule::range>, scale_by<Rule::floor>,
      scale_by<Rule::ceil>,  scale_by<Rule::nvfp4>,   scale_by<Rule::q8_0>,  scale_by<Rule::q4_0>};
  rules[int(x.rule)](x);
}

}  // namespace
}  // namespace primitives
