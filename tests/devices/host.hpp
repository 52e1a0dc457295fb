// Lets the kernel's CUDA branch run on the host, one thread after another. It is built with
// -fsanitize=alignment, and stops where a GPU would fault.

#include <algorithm>
#include <bit>
#include <cmath>
#include <csetjmp>

using std::fabs, std::fmax, std::fmin, std::min, std::rint;

#define __device__
#define __forceinline__ inline
#define __cvta_global_to_generic
#define __uint_as_float std::bit_cast<float, unsigned>
#define __float_as_uint std::bit_cast<unsigned, float>
#define __longlong_as_double std::bit_cast<double, long long>
#define __double_as_longlong std::bit_cast<long long, double>
#define __clz std::countl_zero<unsigned>

template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T x, y;
};
using uint2 = Pair<unsigned>;
using float2 = Pair<float>;
using double2 = Pair<double>;
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

static thread_local struct {
  unsigned x;
} threadIdx, blockIdx;
thread_local std::jmp_buf fault;

static unsigned __umulhi(unsigned long long a, unsigned b) { return a * b >> 32; }
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) { std::longjmp(fault, 1); }

// A barrier is the end of a loop over the threads, which run last to first to upset any that
// would count on their order. The stage is followed by a guard that must stay as it is.
#define DEFINE_LAUNCH()                                                                            \
  extern "C" const char* launch(const u32* table, u32 blocks) {                                    \
    constexpr u32 kWords = STAGE_BYTES / 4, kAll = 8 * kWords, kPoison = 0xdeadbeef;               \
    static thread_local u32 shared[kAll];                                                          \
    if (setjmp(fault)) return "a misaligned access";                                               \
    std::fill_n(shared, kAll, kPoison);                                                            \
    for (blockIdx.x = blocks; blockIdx.x--; std::fill_n(shared, kWords, kPoison)) {                \
      for (const bool drains : {false, true}) {                                                    \
        for (threadIdx.x = THREADS; threadIdx.x--;) run_phase(table, shared, drains);              \
      }                                                                                            \
    }                                                                                              \
    return std::count(shared, shared + kAll, kPoison) < kAll ? "a write past the stage" : nullptr; \
  }
