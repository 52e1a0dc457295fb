// Bits into bytes and back: two elements in a byte, e8m0, and the fields of GGUF's blocks.
#pragma once

#include "codecs.hpp"
#include "lanes.hpp"

namespace primitives {
namespace {

// What each half unpacks to, by the type.
constexpr OneLane kUnpacked[] = {
    {0, 1, 2, 3, 4, 5, 6, 7, 248, 249, 250, 251, 252, 253, 254, 255},
    {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
    {0, 56, 60, 62, 64, 66, 68, 70, 128, 184, 188, 190, 192, 194, 196, 198}};

template <int High>
struct Zipped {
  static constexpr int at(int k) { return High * kLane / 2 + k / 2 + k % 2 * kLane; }
};

struct LowOfShorts {
  static constexpr int at(int k) { return 2 * k; }
};

INLINE std::uint32_t from_e8m0(std::uint32_t code) {
  return code == 255 ? 0x7fffffff : code ? code << 23 : 1 << 22;
}

// To the nearest power of two, and half upwards. Zero and negative numbers have no code but NaN.
INLINE Byte to_e8m0(std::uint32_t bits) {
  if (bits - 1 >= 0x7f400000) return 255;
  return bits < 3 << 21 ? 0 : (bits + (1 << 22)) >> 23;
}

void unpack(const Packing& packing) {
  auto [type, origin, at, step, n, dst] = packing;
  if (type == Narrow::e8m0) {
    for (Index i = 0; i < n; ++i) store(dst + 4 * i, from_e8m0(origin[at + i * step]));
    return;
  }
  const OneLane table = kUnpacked[int(type)];
  const Byte* const values = reinterpret_cast<const Byte*>(&kUnpacked[int(type)]);
  for (constexpr auto lane = std::make_index_sequence<kLane>(); n;) {
    if (step == 1 && !(at & 1))
      for (; n >= 2 * kLane; n -= 2 * kLane, at += 2 * kLane, dst += 2 * kLane) {
        const OneLane pairs = load<OneLane>(origin + (at >> 1));
        const OneLane low = pick(table, pairs & 15), high = pick(table, pairs >> 4);
        store(dst, shuffle<Zipped<0>>(low, high, lane));
        store(dst + kLane, shuffle<Zipped<1>>(low, high, lane));
      }
    for (Index left = step == 1 && at & 1 ? min(n, 1) : n; left--; --n, at += step)
      *dst++ = values[origin[at >> 1] >> (at & 1) * 4 & 15];
  }
}

// Saturates bytes of type T, and stores them as halves: as many as fill vectors of W bytes.
template <class T, int W>
INLINE Index pack_vectors(Byte* dst, const Byte* src, Index n) {
  constexpr T lowest = std::is_signed_v<T> ? -8 : 0, largest = lowest + 15;
  const auto pairs = [&](Index i) LAMBDA {
    auto x = load<Vec<T, W>>(src + i);
    x = x > lowest ? x : lowest, x = x < largest ? x : largest;
    const auto both = Vec<std::uint16_t, W>(x) & 0x0f0f;
    return Vec<Byte, W>(both | both >> 4);
  };
  Index i = 0;
  for (; i + 2 * W <= n; i += 2 * W)
    store(dst + i / 2, shuffle<LowOfShorts>(pairs(i), pairs(i + W), std::make_index_sequence<W>()));
  return i;
}

// The same for any number, and at any place.
template <class T>
INLINE void pack_bytes(Byte* origin, Index at, Index step, Index n, const Byte* src) {
  constexpr T lowest = std::is_signed_v<T> ? -8 : 0, largest = lowest + 15;
  const auto half = [&](Index i) LAMBDA {
    const T x = T(src[i]);
    return (x < lowest ? lowest : x > largest ? largest : x) & 15;
  };
  // The other half may be another thread's.
  const auto alone = [&](Index i) LAMBDA {
    const Index place = at + i * step, shift = (place & 1) * 4;
    Byte* const byte = origin + (place >> 1);
    const Byte change = (__atomic_load_n(byte, __ATOMIC_RELAXED) ^ half(i) << shift) & 15 << shift;
    if (change) __atomic_fetch_xor(byte, change, __ATOMIC_RELAXED);
  };
  Index i = 0;
  if (step == 1) {
    if (at & 1) alone(i++);
    const auto byte = [&]() LAMBDA { return origin + ((at + i) >> 1); };
    i += pack_vectors<T, kVector>(byte(), src + i, n - i);
    i += pack_vectors<T, kLane>(byte(), src + i, n - i);
    for (; i + 2 <= n; i += 2) *byte() = half(i) | half(i + 1) << 4;
  }
  for (; i < n; ++i) alone(i);
}

void pack_row(const Packing& packing) {
  const auto [type, origin, at, step, n, src] = packing;
  if (type == Narrow::s4) return pack_bytes<std::int8_t>(origin, at, step, n, src);
  if (type == Narrow::u4) return pack_bytes<std::uint8_t>(origin, at, step, n, src);
  if (type == Narrow::e8m0) {
    for (Index i = 0; i < n; ++i) origin[at + i * step] = to_e8m0(load<std::uint32_t>(src + 4 * i));
    return;
  }
  constexpr Index kChunk = 256;
  alignas(kLine) Byte codes[kChunk];
  for (Index first = 0; first < n; first += kChunk) {
    const Index count = min(kChunk, n - first);
    for (Index i = 0; i < count; i += kFloats)  // The staging buffer has room to spare.
      E2M1::encode(codes + i, load<Floats>(src + 4 * (first + i)));
    pack_row({Narrow::u4, origin, at + first * step, step, count, codes});
  }
}

void fold_halves(const Byte* src, Byte* dst, Loop blocks) {
  using Pairs = Vec<std::uint16_t, kLane>;
  for (Index b = 0; b < blocks.size; ++b, src += blocks.src, dst += blocks.dst)
    store(dst, load<Pairs>(src) | load<Pairs>(src + kLane) << 4);
}

// Takes N segments of each block at a time.
template <int N, int Parts, class T>
INLINE void fields_of(const Fields& fields) {
  constexpr int W = N * kLane;
  using Shorts = Vec<std::uint16_t, 2 * W>;
  const Loop blocks = fields.blocks;
  const T bias = fields.bias;
  for (Index s = 0; s < fields.count; s += N) {
    struct {
      Index windows[N];
      Vec<Byte, W> picks, masks;
      Shorts multipliers;
    } parts[Parts];
    UNROLL for (int k = 0; k < Parts; ++k) {
      const auto of = [&](int n) LAMBDA { return &fields.segments[s + n].parts[k]; };
      parts[k].picks = load_lanes<W>([&](int n) LAMBDA { return of(n)->picks; });
      parts[k].masks = load_lanes<W>([&](int n) LAMBDA { return of(n)->masks; });
      std::uint16_t multipliers[N][kLane];
      UNROLL for (int n = 0; n < N; ++n) {
        parts[k].windows[n] = of(n)->window;
        std::memcpy(multipliers[n], of(n)->multipliers, sizeof multipliers[n]);
      }
      std::memcpy(&parts[k].multipliers, multipliers, sizeof multipliers);
    }
    const Byte* src = fields.src;
    Byte* dst = fields.dst + s * 2 * kLane;
    for (Index b = 0; b < blocks.size; ++b, src += blocks.src, dst += blocks.dst) {
      Shorts numbers{};
      UNROLL for (const auto& part : parts) {
        const auto bytes = load_lanes<W>([&](int n) LAMBDA { return src + part.windows[n]; });
        const auto bits = pick(bytes, part.picks) & part.masks;
#if defined(__AVX2__)
        if constexpr (N == 1)
          numbers |= Shorts(_mm256_cvtepu8_epi16(__m128i(bits))) * part.multipliers;
#else
        numbers |= __builtin_convertvector(bits, Shorts) * part.multipliers;
#endif
#if defined(__AVX512VBMI__)
        if constexpr (N == 2)
          numbers |= Shorts(_mm512_cvtepu8_epi16(__m256i(bits))) * part.multipliers;
#endif
      }
      const auto values = (Vec<T, 2 * W>(numbers) >> 8) - bias;
      std::memcpy(dst, &values, sizeof values);
    }
  }
}

template <int N>
NOINLINE void fields_by(const Fields& fields) {
  if (fields.parts == 2) return fields_of<N, 2, std::uint16_t>(fields);
  fields.is_signed ? fields_of<N, 1, std::int16_t>(fields) : fields_of<N, 1, std::uint16_t>(fields);
}

void fields(const Fields& fields) {
  constexpr int most = kVector == 64 ? 2 : 1;
  fields.count % most ? fields_by<1>(fields) : fields_by<most>(fields);
}

}  // namespace
}  // namespace primitives
