// Bits into bytes and back: two elements in a byte, e8m0, and the fields of GGUF's blocks.
#pragma once

#include "codecs.hpp"
#include "lanes.hpp"

namespace primitives {
namespace {

using Shorts = Vec<std::uint16_t, 2 * kLane>;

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

// Saturates bytes of type T, and stores them as halves.
template <class T>
INLINE void pack_bytes(Byte* origin, Index at, Index step, Index n, const Byte* src) {
  constexpr T lowest = std::is_signed_v<T> ? -8 : 0, largest = lowest + 15;
  const auto half = [&](Index i) LAMBDA {
    const T x = T(src[i]);
    return (x < lowest ? lowest : x > largest ? largest : x) & 15;
  };
  const auto pairs = [&](Index i) LAMBDA {
    auto x = load<Vec<T, kLane>>(src + i);
    x = x > lowest ? x : lowest, x = x < largest ? x : largest;
    const auto both = Vec<std::uint16_t, kLane>(x) & 0x0f0f;
    return OneLane(both | both >> 4);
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
    Byte* dst = origin + ((at + i) >> 1);
    for (; i + 2 * kLane <= n; i += 2 * kLane, dst += kLane)
      store(dst,
            shuffle<LowOfShorts>(pairs(i), pairs(i + kLane), std::make_index_sequence<kLane>()));
    for (; i + 2 <= n; i += 2) *dst++ = half(i) | half(i + 1) << 4;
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

template <int Parts, class T>
INLINE void fields_of(const Fields& fields) {
  const Loop blocks = fields.blocks;
  const std::int16_t bias = fields.bias;
  for (Index s = 0; s < fields.count; ++s) {
    const Segment segment = fields.segments[s];
    const Byte* src = fields.src;
    Byte* dst = fields.dst + s * sizeof(Shorts);
    for (Index b = 0; b < blocks.size; ++b, src += blocks.src, dst += blocks.dst) {
      Shorts numbers{};
      UNROLL for (int k = 0; k < Parts; ++k) {
        const Segment::Part& part = segment.parts[k];
        const OneLane bytes = pick(load<OneLane>(src + part.window), load<OneLane>(part.picks));
        Shorts multipliers;
        std::memcpy(&multipliers, part.multipliers, sizeof multipliers);
        numbers |= __builtin_convertvector(bytes & load<OneLane>(part.masks), Shorts) * multipliers;
      }
      const auto values = (Vec<T, sizeof numbers>(numbers) >> 8) - T(bias);
      std::memcpy(dst, &values, sizeof values);
    }
  }
}

void fields(const Fields& fields) {
  if (fields.parts == 2) return fields_of<2, std::uint16_t>(fields);
  fields.is_signed ? fields_of<1, std::int16_t>(fields) : fields_of<1, std::uint16_t>(fields);
}

}  // namespace
}  // namespace primitives
