// The threads that share a large job.
#pragma once

#include <cstdint>

#include "kernels/kernels.hpp"

extern "C" {
// Calls task(context, i) for i from 0 to n - 1, on any threads, and returns when all have returned.
using PrimitivesTask = void (*)(void* context, std::int64_t i);
using PrimitivesParallelFor = void (*)(std::int64_t n, PrimitivesTask task, void* context);

// threadpoolctl calls these two.
__attribute__((visibility("default"))) int tensor_primitives_get_num_threads();
__attribute__((visibility("default"))) void tensor_primitives_set_num_threads(int n);
}

namespace primitives {

constexpr int kMaxThreads = 256;

// Null brings back the library's own pool.
void set_parallel_for(PrimitivesParallelFor parallel_for);

// The same for jobs that the calling thread starts, ahead of the above. Returns the last one set.
PrimitivesParallelFor set_parallel_for_of_thread(PrimitivesParallelFor parallel_for);

// Work cannot fail, since other threads are in the middle of it.
using Work = void (*)(const void* context, Index begin, Index end) noexcept;
// Gives this thread what the work needs, if it can.
using Equip = bool (*)() noexcept;
// Follows a thread's last range, for work that leaves something to the next one.
using Finish = void (*)(const void* context) noexcept;

// Calls work(context, begin, end) on ranges that cover 0 to `cost`, which counts bytes moved. The
// caller must be equipped already. Another thread that cannot be leaves its share to the rest.
void share(Index cost, Work work, const void* context, Equip equip = nullptr,
           Finish finish = nullptr);

// While one lives, workers that have been woken spin between jobs, and do not go back to sleep.
class KeepAwake {
 public:
  KeepAwake();
  ~KeepAwake();
};

// How often a sleeping worker has been woken.
Index wakeups();

}  // namespace primitives
