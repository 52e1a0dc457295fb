// Preloaded, it counts the bytes that a process holds from malloc, and so from operator new.
#include <malloc.h>

#include <atomic>
#include <cerrno>

extern "C" {
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
void __libc_free(void*);

using OnAllocation = void(void*, size_t);
using OnRelease = void(void*);
[[gnu::weak]] int __sanitizer_install_malloc_and_free_hooks(OnAllocation*, OnRelease*);
[[gnu::weak]] int __sanitizer_get_ownership(void*);
[[gnu::weak]] size_t __sanitizer_get_allocated_size(void*);
}

namespace {

std::atomic<long> held, peak;

void add(long nbytes) {
  const long now = held += nbytes;
  for (long most = peak; most < now && !peak.compare_exchange_weak(most, now);) {
  }
}

void* counted(void* block) {
  add(malloc_usable_size(block));
  return block;
}

// AddressSanitizer loads first, so its malloc hides the one below. It offers hooks instead.
[[gnu::constructor]] void hook_into_sanitizer() {
  if (!__sanitizer_install_malloc_and_free_hooks) return;
  __sanitizer_install_malloc_and_free_hooks([](void*, size_t nbytes) { add(nbytes); },
                                            [](void* block) {
                                              if (__sanitizer_get_ownership(block))
                                                held -= __sanitizer_get_allocated_size(block);
                                            });
}

}  // namespace

extern "C" {

long held_bytes() { return held; }
long peak_bytes() { return peak; }
long restart_peak() { return peak = held.load(); }

void* malloc(size_t nbytes) { return counted(__libc_malloc(nbytes)); }
void* calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }
void* memalign(size_t align, size_t nbytes) { return counted(__libc_memalign(align, nbytes)); }
void* aligned_alloc(size_t align, size_t nbytes) { return memalign(align, nbytes); }

int posix_memalign(void** block, size_t align, size_t nbytes) {
  return (*block = memalign(align, nbytes)) ? 0 : ENOMEM;
}

void* realloc(void* block, size_t nbytes) {
  const long before = malloc_usable_size(block);
  void* moved = __libc_realloc(block, nbytes);
  if (moved || !nbytes) held -= before;
  return counted(moved);
}

void free(void* block) {
  held -= malloc_usable_size(block);
  __libc_free(block);
}
}
