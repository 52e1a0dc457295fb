#include "openmp.hpp"

#include <pthread.h>

#include <atomic>
#include <cstdint>

#include "runtime/pool.hpp"

namespace nb = nanobind;

namespace primitives {
namespace {

// `GOMP_parallel`, which GNU's, LLVM's and Intel's runtimes all export.
using Parallel = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

struct Team {
  Parallel parallel = nullptr;
  int threads = 1;
  bool started = false;
  bool orphaned = false;
};

// OpenMP keeps a team for each thread that starts regions.
thread_local Team team;

struct Region {
  const std::int64_t n;
  const PrimitivesTask task;
  void* const context;
  const pthread_t caller = pthread_self();
  std::atomic<std::int64_t> next{1};

  // The caller takes the first task, as it takes the first part of the framework's own loops:
  // its cache may hold that part still.
  static void join(void* self) {
    Region& region = *static_cast<Region*>(self);
    const bool first = pthread_equal(region.caller, pthread_self());
    for (std::int64_t i = first ? 0 : region.next++; i < region.n; i = region.next++)
      region.task(region.context, i);
  }
};

void parallel_for(std::int64_t n, PrimitivesTask task, void* context) {
  Region region{n, task, context};
  if (team.threads < 2 || team.orphaned) return Region::join(&region);
  team.started = true;
  // The whole team even for fewer tasks, since GNU's runtime ends the threads that a region omits.
  team.parallel(Region::join, &region, team.threads, 0);
}

// While it lives, the jobs of its thread go to that thread's team.
class Loan {
 public:
  Loan() : before_(set_parallel_for_of_thread(parallel_for)) {}
  ~Loan() { set_parallel_for_of_thread(before_); }

 private:
  const PrimitivesParallelFor before_;
};

}  // namespace

void bind_openmp(nb::module_& m) {
  // In a forked child, GNU's runtime would wait for ever for the parent's threads.
  pthread_atfork(nullptr, nullptr, [] { team.orphaned = team.started; });

  m.def("call_on_openmp", [](std::uintptr_t parallel, int threads, nb::handle work, nb::args args) {
    if (!parallel) throw nb::value_error("the address of GOMP_parallel is null");
    team.parallel = reinterpret_cast<Parallel>(parallel);
    team.threads = threads;
    const Loan loan;
    return work(*args);
  });
}

}  // namespace primitives
