// A stand-in for libcuda.so.1, with two devices. It refuses what NVIDIA's documentation forbids of
// contexts, handles, captures and launches, and runs the kernel's host build from FOLDER.
//
// All work is done within the call that enqueues it, so this proves nothing about order or speed.

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

extern "C" {
long stand_in_calls = 0;
}

namespace {

// The values of CUresult.
constexpr int kInvalidValue = 1, kOutOfMemory = 2, kNoDevice = 100, kInvalidDevice = 101,
              kInvalidImage = 200, kInvalidContext = 201, kInvalidHandle = 400, kIllegalState = 401,
              kNotFound = 500, kNotReady = 600, kLaunchFailed = 719, kCaptureUnsupported = 900,
              kCaptureInvalidated = 901, kCaptureIsolation = 905, kCapturedEvent = 907;
constexpr int kRelaxed = 2, kMostParameterBytes = 32764;

#define REQUIRE(condition, status) \
  if (!(condition)) return status
#define TRY(call) \
  if (const int status = call) return status

using Clock = std::chrono::steady_clock;
using Work = std::function<int()>;
using Text = const char*;

struct Context;
thread_local std::vector<Context*> current;
thread_local int capture_mode = 0;
std::mutex& mutex = *new std::mutex;

// The waiting kernel holds no work back here. Only the events behind it stay unready.
struct Gate {
  const volatile int* open = nullptr;
  Clock::time_point limit;
  bool is_shut() const { return open && !*open && Clock::now() < limit; }
};

auto& live = *new std::set<const void*>;

struct Handle {
  Context* context = current.empty() ? nullptr : current.back();
  Handle() { live.insert(this); }
  ~Handle() { live.erase(this); }
};
struct Graph : Handle {
  std::vector<Work> nodes;
  bool is_valid = true;
};
struct Stream : Handle {
  Graph* capture = nullptr;
  Gate gate;
};
struct Event : Handle {
  bool is_captured = false;
  Gate gate;
  Clock::time_point time;
};
struct Module : Handle {
  std::string image;
};
struct Function : Handle {
  int table_bytes = 0;  // The waiting kernel has no table.
};
struct Context {
  Stream legacy;
  Context() { legacy.context = this; }
}* const contexts = new Context[2];

auto& allocations = *new std::map<char*, std::size_t, std::greater<>>;
auto& captures = *new std::set<Graph*>;

int setting(Text name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

int in_context() { return current.empty() ? kInvalidContext : 0; }

int check(const Handle* handle) {
  TRY(in_context());
  return live.contains(handle) && handle->context == current.back() ? 0 : kInvalidHandle;
}

int resolve(Stream*& stream) {
  TRY(in_context());
  if (std::uintptr_t(stream) <= 1) stream = &current.back()->legacy;
  return check(stream);
}

// A call that may synchronize ruins every capture, unless its thread is in the relaxed mode.
int unsafe_call() {
  TRY(in_context());
  if (capture_mode == kRelaxed || captures.empty()) return 0;
  for (Graph* graph : captures) graph->is_valid = false;
  return kCaptureUnsupported;
}

int enqueue(Stream* stream, auto work) {
  TRY(resolve(stream));
  if (!stream->capture) return work();
  stream->capture->nodes.push_back(work);
  return 0;
}

// Bytes that start in an allocation must end in it.
bool fits(char* start, std::size_t nbytes) {
  const auto found = allocations.lower_bound(start);
  if (found == allocations.end()) return true;
  const char* end = found->first + found->second;
  return start >= end || start + nbytes <= end;
}

int allocate(char** out, std::size_t nbytes) {
  TRY(unsafe_call());
  REQUIRE(nbytes, kInvalidValue);
  REQUIRE(!posix_memalign(reinterpret_cast<void**>(out), 256, nbytes), kOutOfMemory);
  memset(*out, 0xcd, std::min<std::size_t>(nbytes, 1 << 20));
  return allocations[*out] = nbytes, 0;
}

int deallocate(char* start) {
  TRY(unsafe_call());
  REQUIRE(allocations.erase(start), kInvalidValue);
  return free(start), 0;
}

template <class T>
int create(T** out, unsigned) {
  TRY(in_context());
  return *out = new T, 0;
}

template <class T>
int destroy(T* handle) {
  TRY(check(handle));
  return delete handle, 0;
}

int query(Event* event) {
  TRY(check(event));
  TRY(unsafe_call());
  REQUIRE(!event->is_captured, kCapturedEvent);
  return event->gate.is_shut() ? kNotReady : 0;
}

int pass(Gate gate) {
  mutex.unlock();
  while (gate.is_shut()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return mutex.lock(), 0;
}

int synchronize_event(Event* event) {
  const int status = query(event);
  return status == kNotReady ? pass(event->gate) : status;
}

int synchronize_stream(Stream* stream) {
  TRY(resolve(stream));
  TRY(unsafe_call());
  return stream->capture ? kCaptureUnsupported : pass(stream->gate);
}

int record(Event* event, Stream* stream) {
  TRY(check(event));
  TRY(resolve(stream));
  event->is_captured = stream->capture, event->gate = stream->gate, event->time = Clock::now();
  return 0;
}

int wait_for(Stream* stream, Event* event, unsigned) {
  TRY(check(event));
  TRY(resolve(stream));
  REQUIRE(event->is_captured == bool(stream->capture), kCaptureIsolation);
  if (event->gate.is_shut()) stream->gate = event->gate;
  return 0;
}

int load(Module** out, const Elf64_Ehdr* elf) {
  TRY(unsafe_call());
  REQUIRE(!memcmp(elf, ELFMAG, SELFMAG) && elf->e_machine == EM_CUDA, kInvalidImage);
  return (*out = new Module)->image.assign(reinterpret_cast<Text>(elf), elf->e_shoff), 0;
}

int get_function(Function** out, Module* module, Text name) {
  TRY(check(module));
  REQUIRE(module->image.find(".text." + std::string(name) + '\0') != std::string::npos, kNotFound);
  return sscanf(name, "run%d", &(*out = new Function)->table_bytes), 0;
}

// The table's second word tells whether it is indexed.
int run(const unsigned* table, unsigned blocks) {
  static const bool runs_kernels = setting("STAND_IN_KERNELS", 1);
  if (!runs_kernels) return 0;
  void* build = dlopen(table[1] ? FOLDER "/indexed.so" : FOLDER "/plain.so", RTLD_NOW);
  const auto kernel = reinterpret_cast<Text (*)(const unsigned*, unsigned)>(dlsym(build, "launch"));
  return kernel(table, blocks) ? kLaunchFailed : 0;
}

int launch(Function* function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
           unsigned block_y, unsigned block_z, unsigned shared, Stream* stream, void** parameters,
           void** extra) {
  TRY(check(function));
  TRY(resolve(stream));
  REQUIRE(blocks && blocks < 1u << 31 && grid_y * grid_z * block_y * block_z == 1, kInvalidValue);
  REQUIRE(parameters && !extra && !shared, kInvalidValue);
  if (!function->table_bytes) {
    const std::chrono::nanoseconds limit(*static_cast<long*>(parameters[1]));
    return stream->gate = {*static_cast<int**>(parameters[0]), Clock::now() + limit}, 0;
  }
  REQUIRE(threads == THREADS && function->table_bytes <= kMostParameterBytes, kInvalidValue);
  const auto* words = static_cast<const unsigned*>(parameters[0]);
  const std::vector table(words, words + function->table_bytes / 4);
  return enqueue(stream, [=] { return run(table.data(), blocks); });
}

int begin_capture(Stream* stream, int) {
  TRY(resolve(stream));
  REQUIRE(stream != &current.back()->legacy, kCaptureUnsupported);
  REQUIRE(!stream->capture, kIllegalState);
  return captures.insert(stream->capture = new Graph), 0;
}

int end_capture(Stream* stream, Graph** out) {
  TRY(resolve(stream));
  REQUIRE(captures.erase(*out = stream->capture), kIllegalState);
  return stream->capture = nullptr, (*out)->is_valid ? 0 : kCaptureInvalidated;
}

int replay(Graph* graph, Stream* stream) {
  TRY(check(graph));
  for (const Work& node : graph->nodes) TRY(enqueue(stream, node));
  return 0;
}

int initialize(unsigned) {
  const Text visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible && !*visible ? kNoDevice : 0;
}
int get_version(int* out) { return *out = setting("STAND_IN_VERSION", 99000), 0; }
int count_devices(int* out) { return *out = 2, 0; }
int get_device(int* out, int ordinal) { return *out = ordinal, ordinal < 2 ? 0 : kInvalidDevice; }
int get_name(char* out, int room, int) { return strncpy(out, "A stand-in, no GPU", room), 0; }
int get_attribute(int* out, int attribute, int) {
  constexpr int kMajor = 75, kMinor = 76;
  const int architecture = setting("STAND_IN_ARCHITECTURE", 90);
  REQUIRE(attribute == kMajor || attribute == kMinor, kInvalidValue);
  return *out = attribute == kMajor ? architecture / 10 : architecture % 10, 0;
}

int retain(Context** out, int device) { return *out = contexts + device, 0; }
int get_current(Context** out) { return *out = current.empty() ? nullptr : current.back(), 0; }
int push(Context* context) {
  REQUIRE(context == contexts || context == contexts + 1, kInvalidContext);
  return current.push_back(context), 0;
}
int pop(Context** out) {
  TRY(in_context());
  return get_current(out), current.pop_back(), 0;
}
int exchange_mode(int* mode) { return std::swap(*mode, capture_mode), 0; }

int get_context(Stream* stream, Context** out) {
  if (!live.contains(stream)) TRY(resolve(stream));
  return *out = stream->context, 0;
}
int is_capturing(Stream* stream, int* out) {
  TRY(resolve(stream));
  return *out = stream->capture ? 2 - stream->capture->is_valid : 0, 0;
}
int elapsed(float* out, Event* start, Event* end) {
  TRY(query(start));
  TRY(query(end));
  return *out = std::chrono::duration<float, std::milli>(end->time - start->time).count(), 0;
}
int instantiate(Graph** out, Graph* graph, unsigned long) { return *out = graph, check(graph); }

int allocate_pinned(char** out, std::size_t nbytes, unsigned) { return allocate(out, nbytes); }
int fill(char* dst, unsigned char byte, std::size_t nbytes, Stream* stream) {
  REQUIRE(fits(dst, nbytes), kInvalidValue);
  return enqueue(stream, [=] { return memset(dst, byte, nbytes), 0; });
}
int copy(char* dst, char* src, std::size_t nbytes, Stream* stream) {
  REQUIRE(fits(dst, nbytes) && fits(src, nbytes), kInvalidValue);
  return enqueue(stream, [=] { return memmove(dst, src, nbytes), 0; });
}

template <auto function, class... Arguments>
void* counted(int (*)(Arguments...)) {
  return reinterpret_cast<void*>(+[](Arguments... arguments) {
    const std::lock_guard lock(mutex);
    return ++stand_in_calls, function(arguments...);
  });
}
#define AS(name, function) {#name, counted<function>(function)}

const std::map<std::string, void*> kFunctions = {
    AS(cuInit, initialize),
    AS(cuDriverGetVersion, get_version),
    AS(cuDeviceGetCount, count_devices),
    AS(cuDeviceGet, get_device),
    AS(cuDeviceGetName, get_name),
    AS(cuDeviceGetAttribute, get_attribute),
    AS(cuDevicePrimaryCtxRetain, retain),
    AS(cuCtxGetCurrent, get_current),
    AS(cuCtxPushCurrent, push),
    AS(cuCtxPopCurrent, pop),
    AS(cuThreadExchangeStreamCaptureMode, exchange_mode),
    AS(cuStreamCreate, create<Stream>),
    AS(cuStreamDestroy, destroy<Stream>),
    AS(cuStreamGetCtx, get_context),
    AS(cuStreamIsCapturing, is_capturing),
    AS(cuStreamSynchronize, synchronize_stream),
    AS(cuStreamWaitEvent, wait_for),
    AS(cuStreamBeginCapture, begin_capture),
    AS(cuStreamEndCapture, end_capture),
    AS(cuGraphInstantiateWithFlags, instantiate),
    AS(cuGraphLaunch, replay),
    AS(cuEventCreate, create<Event>),
    AS(cuEventDestroy, destroy<Event>),
    AS(cuEventRecord, record),
    AS(cuEventQuery, query),
    AS(cuEventSynchronize, synchronize_event),
    AS(cuEventElapsedTime, elapsed),
    AS(cuMemAlloc, allocate),
    AS(cuMemHostAlloc, allocate_pinned),
    AS(cuMemFree, deallocate),
    AS(cuMemsetD8Async, fill),
    AS(cuMemcpyAsync, copy),
    AS(cuModuleLoadData, load),
    AS(cuModuleGetFunction, get_function),
    AS(cuLaunchKernel, launch),
};

}  // namespace

extern "C" int cuGetProcAddress_v2(Text name, void** out, int, std::uint64_t, int* missing) {
  const auto found = kFunctions.find(name);
  *out = found == kFunctions.end() ? nullptr : found->second;
  if (missing) *missing = !*out;
  return 0;
}
