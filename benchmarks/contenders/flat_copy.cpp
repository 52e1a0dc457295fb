// A contiguous copy under ideal conditions: no call from Python, no validation, and helper threads
// that are already spinning when the work arrives. It shares no code with the library.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <thread>
#include <vector>

#if defined(__SSE2__)
#include <immintrin.h>
#endif
#if defined(__linux__)
#include <pthread.h>
#include <sched.h>
#endif

namespace {

using std::size_t;

constexpr size_t kLine = 64;

#if defined(__AVX512F__)
using Vector = __m512i;
void stream(Vector* to, Vector value) { _mm512_stream_si512(to, value); }
#elif defined(__AVX__)
using Vector = __m256i;
void stream(Vector* to, Vector value) { _mm256_stream_si256(to, value); }
#elif defined(__SSE2__)
using Vector = __m128i;
void stream(Vector* to, Vector value) { _mm_stream_si128(to, value); }
#else
using Vector = long long __attribute__((vector_size(16)));
void stream(Vector* to, Vector value) { *to = value; }
#endif

#if defined(__SSE2__)
void finish_streaming() { _mm_sfence(); }
void relax() { _mm_pause(); }
#else
void finish_streaming() {}
void relax() {}
#endif

size_t bytes_to_next_line(const char* at) { return -reinterpret_cast<std::uintptr_t>(at) % kLine; }

void copy_by_memcpy(char* dst, const char* src, size_t size) { std::memcpy(dst, src, size); }

template <bool kStreaming>
void copy_by_vectors(char* dst, const char* src, size_t size) {
  size_t at = std::min(size, bytes_to_next_line(dst));
  std::memcpy(dst, src, at);
#pragma GCC unroll 4
  for (; at + sizeof(Vector) <= size; at += sizeof(Vector)) {
    Vector value;
    std::memcpy(&value, src + at, sizeof value);
    if constexpr (kStreaming) {
      stream(reinterpret_cast<Vector*>(dst + at), value);
    } else {
      // Volatile, or the compiler would turn the loop back into memcpy.
      *reinterpret_cast<volatile Vector*>(dst + at) = value;
    }
  }
  std::memcpy(dst + at, src + at, size - at);
  if constexpr (kStreaming) finish_streaming();
}

// The loads and stores of an f32 transpose whose rows are not whole lines, with no shuffles.
void copy_as_transpose(char* dst, const char* src, size_t size) {
  constexpr size_t kSide = kLine / 4, kBlock = 8 * kSide;
  const size_t rows = size_t(std::sqrt(size / 4)) / kSide * kSide - 1, columns = size / 4 / rows;
  for (size_t block = 0; block < rows; block += kBlock)
    for (size_t j = 0; j + kSide <= columns; j += kSide)
      for (size_t i = block; i < std::min(block + kBlock, rows); i += kSide) {
        const size_t first = std::min(i, rows - kSide);
        const char* const from = src + 4 * (first * columns + j);
        char* const to = dst + 4 * (j * rows + first);
#pragma GCC unroll 16
        for (size_t k = 0; k < kSide; ++k)
          std::memcpy(to + 4 * k * rows, from + 4 * k * columns, kLine);
      }
}

// Two plain passes, which meet in a buffer that L2 holds.
void copy_by_way_of_buffer(char* dst, const char* src, size_t size) {
  alignas(kLine) char buffer[64 << 10];
  for (size_t at = 0; at < size; at += sizeof buffer) {
    copy_by_vectors<false>(buffer, src + at, std::min(sizeof buffer, size - at));
    copy_by_vectors<false>(dst + at, buffer, std::min(sizeof buffer, size - at));
  }
}

using Method = void (*)(char*, const char*, size_t);
constexpr Method kMethods[] = {copy_by_memcpy, copy_by_vectors<false>, copy_by_vectors<true>,
                               copy_as_transpose, copy_by_way_of_buffer};

// A count that threads spin on, alone in its cache line.
struct alignas(kLine) Counter : std::atomic<size_t> {
  Counter() : atomic(0) {}
  void await(size_t target) const {
    while (load(std::memory_order_acquire) < target) relax();
  }
};

// A new thread may start on its parent's core, where two spinners would trade whole time slices.
void keep_off_this_core([[maybe_unused]] std::thread& thread) {
#if defined(__linux__)
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return;
  CPU_CLR(sched_getcpu(), &cores);
  if (CPU_COUNT(&cores) > 0) pthread_setaffinity_np(thread.native_handle(), sizeof cores, &cores);
#endif
}

template <class Step>
double timed(size_t repetitions, Step step) {
  const auto start = std::chrono::steady_clock::now();
#pragma GCC unroll 16
  for (size_t k = 0; k < repetitions; ++k) step();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

// The seconds that `repetitions` copies take. Each one ends before the next begins.
extern "C" double time_flat_copy(char* dst, const char* src, size_t size, size_t method,
                                 size_t threads, size_t repetitions) {
  const Method copy = kMethods[method];
  // Shares meet at the destination's cache lines, so that no line has two writers.
  const auto share_start = [=](size_t index) {
    const size_t even = size * index / threads;
    return index == 0 ? 0 : std::min(size, even + bytes_to_next_line(dst + even));
  };

  Counter ready, started, finished;
  std::vector<std::thread> helpers;
  for (size_t index = 1; index < threads; ++index) {
    helpers.emplace_back([&, begin = share_start(index), end = share_start(index + 1)] {
      ++ready;
      for (size_t repetition = 1; repetition <= repetitions; ++repetition) {
        started.await(repetition);
        copy(dst + begin, src + begin, end - begin);
        ++finished;
      }
    });
    keep_off_this_core(helpers.back());
  }
  ready.await(threads - 1);

  const size_t own_share = share_start(1);
  const auto start = std::chrono::steady_clock::now();
  for (size_t repetition = 1; repetition <= repetitions; ++repetition) {
    started.store(repetition, std::memory_order_release);
    copy(dst, src, own_share);
    finished.await(repetition * (threads - 1));
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  for (std::thread& helper : helpers) helper.join();
  return elapsed.count();
}

// The seconds that so many shuffles of a vector take, when none has to wait for another.
extern "C" double time_shuffles(size_t repetitions) {
  const Vector x{};
  return timed(repetitions, [&] {
    Vector y;
#if defined(__AVX__)
    asm volatile("vunpcklps %1, %1, %0" : "=v"(y) : "v"(x));
#elif defined(__SSE2__)
    asm volatile("pshufd $1, %1, %0" : "=x"(y) : "x"(x));
#else
    asm volatile("zip1 %0.4s, %1.4s, %1.4s" : "=w"(y) : "w"(x));
#endif
  });
}

// The same for loads and stores of a vector in L1, which come in pairs.
extern "C" double time_accesses(size_t repetitions) {
  alignas(kLine) volatile Vector cells[4] = {};
  return timed(repetitions, [&] { cells[2] = cells[0]; }) / 2;
}
