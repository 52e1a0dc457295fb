// Vectors of the widest size that this build has, over the compiler's own vector types.
//
// Everything in the kernels has internal linkage, and they call nothing inline from the standard
// library: the linker could otherwise hand one instruction set's code to another.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "kernels.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// With a sanitizer's checks in every copy, the unrolled kernels would take minutes to build.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define INLINE inline
#define LAMBDA
#define UNROLL
#else
#define INLINE inline __attribute__((always_inline))
#define LAMBDA __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 64")
#endif
// For a hot loop, whose values would otherwise have to share the registers with its caller's.
#define NOINLINE __attribute__((noinline))

namespace primitives {
namespace {

#if defined(__AVX512VBMI__)
constexpr int kVector = 64;
#elif defined(__AVX2__)
constexpr int kVector = 32;
#else
constexpr int kVector = 16;
#endif

template <class T, int Bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Bytes)));
};
template <class T, int Bytes = kVector>
using Vec = typename VectorOf<T, Bytes>::type;

template <int Bytes>
using Unsigned = std::conditional_t<
    Bytes == 1, std::uint8_t,
    std::conditional_t<Bytes == 2, std::uint16_t,
                       std::conditional_t<Bytes == 4, std::uint32_t, std::uint64_t>>>;

template <class T>
INLINE T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
INLINE void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// For a loaded vector that is used twice. GCC would rather copy it to the stack, and read it there.
template <class V>
INLINE V in_register(V value) {
#if defined(__AVX2__)
  asm("" : "+v"(value));
#endif
  return value;
}

// `to` is aligned to the vector.
template <class V>
INLINE void store_streaming(Byte* to, V value) {
#if defined(__AVX512VBMI__)
  _mm512_stream_si512(reinterpret_cast<__m512i*>(to), __m512i(value));
#elif defined(__x86_64__)
  if constexpr (sizeof value == 32) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to), __m256i(value));
  } else {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to), __m128i(value));
  }
#else
  store(to, value);  // Arm cores notice a stream of whole lines by themselves.
#endif
}

void fence() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

// Into the cache of that level. The address need not be valid.
template <int Level = 2>
INLINE void prefetch(const Byte* base, Index offset) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(base) + offset;
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 4 - Level);
}

// Stores that miss L1 wait in turn, and one that straddles two lines several times as long. So
// kernels fetch what they will write: the next line of each of many rows, or further along one.
constexpr Index kNextLine = 2 * kLine - 1, kFurther = 8 * kLine;

// Vectors of 16 bytes take so long over a line that this would only add to their work. So it would
// on AMD's cores, except in a fold's long rows. Ask before a loop: any store might change the
// answer.
INLINE bool fetches_output() {
#if defined(__AVX2__)
  return !__builtin_cpu_is("amd");
#else
  return false;
#endif
}

template <class V>
INLINE void store_ahead(Byte* to, V value, bool fetches, Index ahead) {
  if (fetches) prefetch<1>(to, ahead);
  store(to, value);
}

INLINE Index within_line(const Byte* address) {
  return reinterpret_cast<std::uintptr_t>(address) % kLine;
}

INLINE Index bytes_to_line(const Byte* address) {
  return -reinterpret_cast<std::uintptr_t>(address) % kLine;
}

constexpr Index min(Index a, Index b) { return a < b ? a : b; }

// Element k of the result is element `Pick::at(k)` of `a` followed by `b`.
template <class Pick, class V, std::size_t... K>
INLINE V shuffle(V a, V b, std::index_sequence<K...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pick::at(K)...);
#else
  return __builtin_shuffle(a, b, V{Pick::at(K)...});
#endif
}

}  // namespace
}  // namespace primitives
