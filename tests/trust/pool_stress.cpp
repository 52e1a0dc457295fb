// Callers that compete for the pool, for ThreadSanitizer. Cells and sums are plain memory, so a
// chunk that ran twice, ran late or was handed over without order is a race that it reports.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "pool.hpp"

namespace {

using primitives::Index;

constexpr Index kCell = 4096;
constexpr int kCallers = 3, kJobs = 1500;

std::atomic<Index> helped{0};

struct Tally {
  std::thread::id caller = std::this_thread::get_id();
  mutable std::vector<int> cells;

  // Each thread counts a cell only when it comes to its next one, or finishes.
  static inline thread_local Index held = -1;

  static void finish(const void* context) noexcept {
    if (held >= 0) ++static_cast<const Tally*>(context)->cells[held];
    held = -1;
  }

  static void count(const void* context, Index begin, Index end) noexcept {
    const Tally& tally = *static_cast<const Tally*>(context);
    for (Index k = (begin + kCell - 1) / kCell; k * kCell < end; ++k) finish(context), held = k;
    if (tally.caller != std::this_thread::get_id()) helped.fetch_add(1, std::memory_order_relaxed);
    if (begin % 7 == 0) std::this_thread::yield();
  }
};

void on_new_threads(std::int64_t n, PrimitivesTask task, void* context) {
  std::vector<std::thread> threads;
  for (std::int64_t i = 0; i < n; ++i) threads.emplace_back(task, context, i);
  for (std::thread& thread : threads) thread.join();
}

bool sometimes_equip() noexcept {
  thread_local int calls = 0;
  return ++calls % 3;
}

bool never_equip() noexcept { return false; }

void call(int seed, int most_threads) {
  std::minstd_rand random(seed);
  for (int job = 0; job < kJobs; ++job) {
    if (random() % 16 == 0) tensor_primitives_set_num_threads(1 + random() % most_threads);
    // Long enough for the workers to fall asleep.
    if (random() % 8 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 400));
    primitives::set_parallel_for_of_thread(random() % 100 ? nullptr : on_new_threads);
    const primitives::Equip equips[] = {nullptr, nullptr, sometimes_equip, never_equip};
    const Index cells = 1 + random() % (1 << random() % 14);
    const Tally tally{.cells = std::vector<int>(cells)};
    std::optional<primitives::KeepAwake> awake;
    if (random() % 8 == 0) awake.emplace();
    primitives::share(cells * kCell, Tally::count, &tally, equips[random() % 4], Tally::finish);
    if (tally.cells != std::vector<int>(cells, 1)) {
      std::fprintf(stderr, "job %d of caller %d did not do each cell once\n", job, seed);
      std::_Exit(1);
    }
  }
}

}  // namespace

int main() {
  const int most_threads = 4 * std::thread::hardware_concurrency() + 8;
  std::vector<std::thread> callers;
  for (int seed = 1; seed <= kCallers; ++seed) callers.emplace_back(call, seed, most_threads);
  for (std::thread& caller : callers) caller.join();
  call(kCallers + 1, most_threads);
  std::printf("%d jobs, %lld chunks by other threads, %lld wake-ups\n", (kCallers + 1) * kJobs,
              (long long)helped, (long long)primitives::wakeups());
  return helped && primitives::wakeups() ? 0 : 1;
}
