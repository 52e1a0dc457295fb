// An engine written in C, which runs a graph on a thread of its own. It knows nothing of Python:
// all that it has is the function and the context from `bound.c_call()`.
#include <pthread.h>
#include <stddef.h>

typedef int (*Call)(void* context, void* const* buffers);

struct Job {
  Call call;
  void* context;
  int times, status;
};

static void* work(void* argument) {
  struct Job* job = argument;
  for (int i = 0; i < job->times && !job->status; ++i) job->status = job->call(job->context, NULL);
  return NULL;
}

// Returns the first status that is not 0, or -1 if there is no thread to be had.
int run_on_a_thread(Call call, void* context, int times) {
  struct Job job = {call, context, times, 0};
  pthread_t thread;
  if (pthread_create(&thread, NULL, work, &job)) return -1;
  pthread_join(thread, NULL);
  return job.status;
}
