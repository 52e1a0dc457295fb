// The caller works too, and every thread claims chunks, so a worker that comes late costs nothing.
#include "pool.hpp"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

namespace primitives {
namespace {

using Clock = std::chrono::steady_clock;

// The bytes that pay for one more thread if it is spinning, and if it must be woken.
constexpr Index kSpinningShare = 96 << 10, kSleepingShare = 1 << 20;
constexpr Index kLeastChunk = 128 << 10, kLargestChunk = 1 << 20;
constexpr auto kSpin = std::chrono::microseconds(60);

std::atomic<int> thread_limit{1};
std::atomic<PrimitivesParallelFor> foreign_parallel_for{nullptr};
thread_local PrimitivesParallelFor parallel_for_of_thread = nullptr;
std::atomic<Index> woken{0}, keeping_awake{0};

int current_core() {
#if defined(__linux__)
  return sched_getcpu();
#else
  return -1;
#endif
}

// Spins until `ready`, or until it is time to sleep instead. That is at once if the thread that is
// awaited needs this very core, as happens when other processes keep the rest busy.
template <class Ready>
bool spin_until(Ready ready, const std::atomic<int>& awaited_core) {
  for (const auto deadline = Clock::now() + kSpin; Clock::now() < deadline || keeping_awake;) {
    if (awaited_core >= 0 && awaited_core == current_core()) return ready();
    for (int i = 0; i < 16; ++i) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
  }
  return false;
}

// One thread waits here for a condition that another makes true.
class Bed {
 public:
  template <class Ready>
  void wait(Ready ready, const std::atomic<int>& awaited_core) {
    // After a wake-up whose job is gone already, the next job is probably near.
    while (!spin_until(ready, awaited_core)) {
      std::unique_lock lock(mutex_);
      asleep_ = true;
      if (!ready()) bell_.wait(lock);
      asleep_ = false;
    }
  }

  bool wake() {
    if (!asleep_ || !asleep_.exchange(false)) return false;
    std::unique_lock(mutex_).unlock();
    bell_.notify_one();
    return true;
  }

 private:
  std::atomic<bool> asleep_{false};
  std::mutex mutex_;
  std::condition_variable bell_;
};

struct Task {
  Work work;
  const void* context;
  Equip equip;
  Finish finish;

  void run_alone(Index cost) const {
    work(context, 0, cost);
    if (finish) finish(context);
  }
};

// Each thread starts on a range of its own, which its cache may still hold from the last call,
// and then helps with the others' ranges.
class Job {
 public:
  Job(Index cost, int threads, const Task& task) : threads_(threads), task_(task) {
    for (int t = 0; t < threads; ++t) {
      ranges_[t].next.store(cost / threads * t, std::memory_order_relaxed);
      ranges_[t].end = t + 1 < threads ? cost / threads * (t + 1) : cost;
    }
  }

  static void join(void* self, std::int64_t thread) {
    Job& job = *static_cast<Job*>(self);
    if (!job.task_.equip || job.task_.equip()) job.work_from(thread);
  }

  void work_from(Index thread) {
    for (int k = 0; k < threads_; ++k) drain(ranges_[(thread + k) % threads_]);
    if (task_.finish) task_.finish(task_.context);
  }

 private:
  struct alignas(2 * kLine) Range {
    union {
      std::atomic<Index> next;  // In a union, so that unused ranges cost no initialisation.
    };
    Index end;
    Range() {}
  };

  // Chunks shrink towards the end, so that the threads finish together. But a small one is done
  // sooner by its owner than its lines could cross to another core.
  void drain(Range& range) {
    for (Index begin = range.next.load(); begin < range.end;) {
      const Index half = (range.end - begin) / 2;
      const Index end = half < kLeastChunk ? range.end : begin + std::min(half, kLargestChunk);
      if (range.next.compare_exchange_weak(begin, end)) {
        task_.work(task_.context, begin, end);
        begin = range.next.load();
      }
    }
  }

  const int threads_;
  const Task task_;
  Range ranges_[kMaxThreads];
};

class Pool {
 public:
  // One job at a time. Whoever finds the pool taken works alone, as the cores are busy anyway.
  bool try_run(Index cost, const Task& task) {
    if (taken_.exchange(true, std::memory_order_acquire)) return false;
    const Index share = Clock::now() - last_end_ < kSpin ? kSpinningShare : kSleepingShare;
    const int threads = hire(int(std::clamp<Index>(cost / share, 1, thread_limit)));
    if (threads > 1) {
      Job job(cost, threads, task);
      run(job, threads);
    } else {
      task.run_alone(cost);
    }
    last_end_ = Clock::now();
    taken_.store(false, std::memory_order_release);
    return true;
  }

 private:
  enum State { idle, offered, working };
  struct alignas(2 * kLine) Worker {
    std::atomic<State> state{idle};
    std::atomic<int> core{-1};
    Job* job = nullptr;
    Bed bed;
  };

  void run(Job& job, int threads) {
    workers_[0].core.store(current_core(), std::memory_order_relaxed);
    for (int t = threads; --t;) workers_[t].job = &job, workers_[t].state = offered;
    wake_children(0);
    job.work_from(0);
    for (int t = 1; t < threads; ++t) {
      std::atomic<State>& state = workers_[t].state;
      State expected = offered;
      if (!state.compare_exchange_strong(expected, idle) && expected == working)
        workers_[0].bed.wait([&] { return state == idle; }, workers_[t].core);
    }
  }

  // A wake-up is a system call, so they spread down a tree.
  void wake_children(int parent) {
    for (int t = 2 * parent + 1; t <= 2 * parent + 2 && t < kMaxThreads; ++t)
      if (workers_[t].state == offered && workers_[t].bed.wake()) ++woken;
  }

  void serve(int t) {
    Worker& self = workers_[t];
    for (;;) {
      self.bed.wait([&] { return self.state == offered; }, workers_[0].core);
      self.core.store(current_core(), std::memory_order_relaxed);
      State expected = offered;
      if (!self.state.compare_exchange_strong(expected, working)) continue;
      wake_children(t);
      Job::join(self.job, t);
      self.state = idle;
      workers_[0].bed.wake();
    }
  }

  // Starts workers as jobs first need them, and returns how many threads there are to use.
  int hire(int wanted) {
    if (wanted <= hired_) return wanted;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);  // Signals are for the interpreter's threads.
    try {
      for (; hired_ < wanted; ++hired_) std::thread(&Pool::serve, this, hired_).detach();
    } catch (const std::exception&) {
      // At the limit on threads or on memory, those that exist do the work.
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return hired_;
  }

  std::atomic<bool> taken_{false};
  Clock::time_point last_end_;
  int hired_ = 1;
  Worker workers_[kMaxThreads];  // The first stands for the caller.
};

// Never destroyed, so nothing waits at exit. A forked child has no workers, and starts afresh.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { new (pool) Pool, keeping_awake = 0; });
  return new Pool;
}();

}  // namespace

void set_parallel_for(PrimitivesParallelFor parallel_for) { foreign_parallel_for = parallel_for; }

PrimitivesParallelFor set_parallel_for_of_thread(PrimitivesParallelFor parallel_for) {
  return std::exchange(parallel_for_of_thread, parallel_for);
}

KeepAwake::KeepAwake() { ++keeping_awake; }
KeepAwake::~KeepAwake() { --keeping_awake; }

Index wakeups() { return woken; }

void share(Index cost, Work work, const void* context, Equip equip, Finish finish) {
  const Task task{work, context, equip, finish};
  if (cost < 2 * kSpinningShare || thread_limit == 1) return task.run_alone(cost);
  PrimitivesParallelFor parallel_for = parallel_for_of_thread;
  if (parallel_for || (parallel_for = foreign_parallel_for)) {
    const int threads = int(std::min<Index>(cost / kSpinningShare, thread_limit));
    Job job(cost, threads, task);
    parallel_for(threads, Job::join, &job);
    job.work_from(0);  // Finds nothing left, unless the parallel-for or its threads failed.
  } else if (!pool->try_run(cost, task)) {
    task.run_alone(cost);
  }
}

}  // namespace primitives

int tensor_primitives_get_num_threads() { return primitives::thread_limit; }

void tensor_primitives_set_num_threads(int n) {
  primitives::thread_limit = std::clamp(n, 1, primitives::kMaxThreads);
}
