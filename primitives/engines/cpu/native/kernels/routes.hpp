// Kernels for contiguous rows, and the route through them from one type to another.
//
// Most pairs meet in the working type, f32 or f64, so kernels grow with the number of types
// and not with its square. Hot pairs have a kernel of their own.
#pragma once

#include "codecs.hpp"
#include "copy.hpp"

namespace primitives {
namespace {

// How the terms of (x - src_zero) * scale + dst_zero vary along a row.
enum class Terms { none, scale_only, uniform, varying };

// Arrays of the working type, and the step in them from one row to the next. Terms that vary
// have no `src_zero` where there are no zero points.
struct Affine {
  const void *src_zero, *scale, *dst_zero;
  Index row_step;
};

// Rows have kShortestRow elements or more.
using RowKernel = void (*)(const Block&, const Affine&);
constexpr Index kShortestRow = 16;

template <class Work, class Value, Terms terms>
struct Formula {
  const Work *src_zero, *scale, *dst_zero;
  Value fixed[3] = {};

  Formula() = default;
  INLINE Formula(const Affine& a, Index row = 0)
      : src_zero(static_cast<const Work*>(a.src_zero) + (a.src_zero ? row * a.row_step : 0)),
        scale(static_cast<const Work*>(a.scale) + row * a.row_step),
        dst_zero(static_cast<const Work*>(a.dst_zero) + row * a.row_step) {
    if constexpr (terms == Terms::scale_only || terms == Terms::uniform) {
      fixed[0] = *src_zero - Value{}, fixed[1] = *scale - Value{}, fixed[2] = *dst_zero - Value{};
    }
  }
  INLINE Value operator()(Value x, Index i) const {
    if constexpr (terms == Terms::none) return x;
    if constexpr (terms == Terms::scale_only) return x * fixed[1];
    if constexpr (terms == Terms::uniform) return (x - fixed[0]) * fixed[1] + fixed[2];
    if (!src_zero) return x * load<Value>(scale + i);
    return (x - load<Value>(src_zero + i)) * load<Value>(scale + i) + load<Value>(dst_zero + i);
  }
};

template <Terms terms, class Convert>
INLINE void each_row_and_formula(const Block& block, const Affine affine, Convert convert_row) {
  Index row = 0;
  each_row(block, [&](Byte* dst, const Byte* src) LAMBDA {
    convert_row(dst, src, Formula<float, Floats, terms>(affine, row++));
  });
}

// Calls `step` at indices that cover `n` elements, `Width` at a time. Steps may overlap: at the
// end, and in a long row so that all but the first start on a line of `wide`, if that is given.
template <Index Width, Index Size, Index Out, class Step>
INLINE void cover(Index n, const Byte* wide, const Byte* dst, Step step) {
  const Index head = wide && n >= 8 * Width ? bytes_to_line(wide) / Size % Width : 0;
  const bool fetches = fetches_output();
  // The head is a loop of one step. So the strides are plain, and it needs no copy of `step`.
  for (Index first = 0, end = head ? 1 : n - Width;; first = head, end = n - Width) {
#pragma GCC unroll 1
    for (Index i = first; i < end; i += Width) {
      UNROLL for (Index at = 0; fetches && at < Width * Out; at += kLine)
          prefetch<1>(dst, i * Out + at + kFurther);
      step(i);
    }
    if (first == head) break;
  }
  step(n - Width);
}

template <class From, class To, Terms terms>
void f32_kernel(const Block& block, const Affine& affine) {
  constexpr Index in = sizeof(typename From::Stored), out = sizeof(typename To::Stored);
  constexpr Index wide = in > out ? in : out;
  const Index n = block.n;
  each_row_and_formula<terms>(block, affine, [&](Byte* dst, auto src, auto formula) LAMBDA {
    const auto value = [&](Index i) LAMBDA { return formula(From::decode(src + i * in), i); };
    const auto encode = [&](Index i) LAMBDA { To::encode(dst + i * out, value(i)); };
    // Terms that vary are read in whole lines as they lie.
    const Byte* const aligned = terms == Terms::varying ? nullptr : in > out ? src : dst;
#ifdef X86
    if constexpr (requires { To::word(Floats{}); }) {
      constexpr int vectors = 4 / out;
      if (n >= vectors * kFloats)
        return cover<vectors * kFloats, wide, out>(n, aligned, dst, [&](Index i) LAMBDA {
          Floats values[vectors];
          UNROLL for (int v = 0; v < vectors; ++v) values[v] = value(i + v * kFloats);
          store(dst + i * out, encode_all<To>(values));
        });
#pragma GCC unroll 1
      for (Index i = 0; i < n; i += kFloats) encode(min(i, n - kFloats));
      return;
    }
#endif
    // The loop's own work would weigh on a single narrow vector.
    constexpr Index width = terms == Terms::varying ? kFloats : min(2 * kFloats, kShortestRow);
    cover<width, wide, out>(n, aligned, dst, [&](Index i) LAMBDA {
      UNROLL for (Index k = 0; k < width; k += kFloats) encode(i + k);
    });
  });
}

// An f64 on its way to a small float. Rounding to odd first makes the two roundings act as one.
struct OddFloat {
  std::uint32_t bits;
};

template <class To, class From>
INLINE To cast(From x) {
  if constexpr (std::is_same_v<To, OddFloat>) {
    const float nearest = x;
    const std::uint32_t away = __builtin_fabs(nearest) > __builtin_fabs(x);
    return {(load<std::uint32_t>(&nearest) - away) | (nearest != x)};
  } else if constexpr (std::is_floating_point_v<To>) {
    return To(x);
  } else if constexpr (std::is_floating_point_v<From>) {
    constexpr double lowest = Integer<To>::lowest, limit = double(Integer<To>::highest) + 1;
    const double whole = __builtin_nearbyint(x == x ? x : 0.0);
    const double within = whole > lowest ? (whole < limit ? whole : 0.0) : lowest;
    return whole >= limit ? Integer<To>::highest : To(within);
  } else {
    constexpr bool is_signed = std::is_signed_v<From> && std::is_signed_v<To>;
    constexpr From lowest = !is_signed                  ? 0
                            : sizeof(To) < sizeof(From) ? From(Integer<To>::lowest)
                                                        : Integer<From>::lowest;
    constexpr From highest =
        std::uint64_t(Integer<To>::highest) < std::uint64_t(Integer<From>::highest)
            ? From(Integer<To>::highest)
            : Integer<From>::highest;
    return To(x < lowest ? lowest : x > highest ? highest : x);
  }
}

// Plain loops, which the compiler turns into vectors well enough.
template <class From, class To, Terms terms = Terms::none>
void scalar_kernel(const Block& given, const Affine& affine) {
  const Block block = given;
  for (Index row = 0; row < block.rows; ++row) {
    const Formula<double, double, terms> formula(affine, row);
    const Byte* __restrict src = block.src + row * block.src_stride;
    Byte* __restrict dst = block.dst + row * block.dst_stride;
    for (Index i = 0; i < block.n; ++i) {
      To x = cast<To>(load<From>(src + i * sizeof(From)));
      if constexpr (terms != Terms::none) x = formula(x, i);
      store(dst + i * sizeof(To), x);
    }
  }
}

#ifdef X86
// Packing saturates, which the compiler does not find by itself.
template <class To>
void pack_kernel(const Block& block, const Affine& affine) {
  constexpr int vectors = 4 / sizeof(To);
  if (block.n < vectors * kFloats) return scalar_kernel<std::int32_t, To>(block, affine);
  each_row(block, [&, n = block.n](Byte* dst, const Byte* src) LAMBDA {
    cover<vectors * kFloats, 4, sizeof(To)>(n, src, dst, [&](Index i) LAMBDA {
      Ints words[vectors];
      UNROLL for (int v = 0; v < vectors; ++v) words[v] = load<Ints>(src + 4 * i + v * kVector);
      store(dst + i * sizeof(To), pack<To>(words));
    });
  });
}
#endif

struct F64 {
  using Stored = double;
};

template <class Codec, class... Among>
constexpr bool is_one_of = (std::is_same_v<Codec, Among> || ...);
template <class Codec>
constexpr bool is_integer = std::is_same_v<Codec, Integer<typename Codec::Stored>>;
template <class Codec>
constexpr bool is_small_float = is_one_of<Codec, F16, BF16, F8E4M3, F8E5M2>;
// The types of inference, between which tensors go all the time.
template <class Codec>
constexpr bool is_hot =
    is_one_of<Codec, F16, BF16, Integer<std::int32_t>, Integer<std::int8_t>, Integer<std::uint8_t>>;

struct Route {
  RowKernel kernels[3] = {};
  Index itemsizes[3] = {};  // of each kernel's result
  int length = 0;

  constexpr void add(RowKernel kernel, Index itemsize) {
    kernels[length] = kernel, itemsizes[length++] = itemsize;
  }
};

template <class From, class To, Terms terms>
constexpr Route route() {
  using In = typename From::Stored;
  using Out = typename To::Stored;
  Route route;
  if constexpr (terms == Terms::none && is_integer<From> && is_integer<To>) {
    route.add(scalar_kernel<In, Out>, sizeof(Out));
#ifdef X86
    if constexpr (std::is_same_v<In, std::int32_t> && sizeof(Out) < 4)
      route.kernels[0] = pack_kernel<Out>;
#endif
  } else if constexpr (sizeof(In) == 8 || sizeof(Out) == 8) {
    if constexpr (is_small_float<From>) {
      route.add(f32_kernel<From, F32, Terms::none>, 4);
      route.add(scalar_kernel<float, double, terms>, 8);
    } else if constexpr (!is_one_of<From, F64> || is_one_of<To, F64> || terms != Terms::none) {
      route.add(scalar_kernel<In, double, terms>, 8);
    }
    if constexpr (is_small_float<To>) {
      route.add(scalar_kernel<double, OddFloat>, 4);
      route.add(f32_kernel<F32, To, Terms::none>, sizeof(Out));
    } else if constexpr (!is_one_of<To, F64>) {
      route.add(scalar_kernel<double, Out>, sizeof(Out));
    }
  } else if constexpr (is_one_of<F32, From, To> || (is_hot<From> && is_hot<To>) ||
                       (is_one_of<F8E4M3, From, To> &&
                        (is_one_of<From, F16, BF16> || is_one_of<To, F16, BF16>))) {
    route.add(f32_kernel<From, To, terms>, sizeof(Out));
  } else {
    route.add(f32_kernel<From, F32, terms>, 4);
    route.add(f32_kernel<F32, To, Terms::none>, sizeof(Out));
  }
  return route;
}

// A constant, since a table that is filled on first use has a lock, which a fork could inherit.
template <class... Codec>
struct Routes {
  static_assert(sizeof...(Codec) == kTypes);
  Route between[kTypes][kTypes][4];  // by Terms

  template <class From, class To>
  static constexpr void fill(Route (&by_terms)[4]) {
    by_terms[0] = route<From, To, Terms(0)>(), by_terms[1] = route<From, To, Terms(1)>();
    by_terms[2] = route<From, To, Terms(2)>(), by_terms[3] = route<From, To, Terms(3)>();
  }
  template <class From>
  static constexpr void fill_all(Route (*to)[4]) {
    (fill<From, Codec>(*to++), ...);
  }
  constexpr Routes() {
    int from = 0;
    (fill_all<Codec>(between[from++]), ...);
  }
};

// In the order of `Type`.
constexpr Routes<F64, F32, F16, BF16, F8E4M3, F8E5M2, Integer<std::int64_t>, Integer<std::int32_t>,
                 Integer<std::int16_t>, Integer<std::int8_t>, Integer<std::uint64_t>,
                 Integer<std::uint32_t>, Integer<std::uint16_t>, Integer<std::uint8_t>>
    kRoutes;

}  // namespace
}  // namespace primitives
