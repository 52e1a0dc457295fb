// malloc reuses small blocks, but maps a large one anew each time, and its page faults take longer
// than the copy. So the large result that was freed last is kept for the next one of its size.
#include "results.hpp"

#include <sys/mman.h>

#include <bit>
#include <memory>
#include <utility>

namespace primitives {
namespace {

constexpr std::size_t kLeastKept = 32 << 20, kMostKept = 256 << 20, kHugePage = 2 << 20;

// The GIL guards it.
struct Spare {
  void* data;
  std::size_t capacity;
} spare;

bool is_kept(std::size_t nbytes) { return kLeastKept <= nbytes && nbytes <= kMostKept; }

// Eight sizes to an octave, so that a result that grows a little still fits.
std::size_t capacity(std::size_t nbytes) {
  return is_kept(nbytes) ? nbytes + (-nbytes & (std::bit_floor(nbytes) / 8 - 1)) : nbytes;
}

// The allocator that NumPy would have used. It asks for huge pages.
PyDataMemAllocator& usual() {
  return static_cast<PyDataMem_Handler*>(
             PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler"))
      ->allocator;
}

void keep(Spare block) {
  const Spare old = std::exchange(spare, block);
  if (old.data) usual().free(usual().ctx, old.data, old.capacity);
}

void* take(void*, std::size_t nbytes) {
  if (spare.data && spare.capacity == capacity(nbytes)) return std::exchange(spare, {}).data;
  keep({});
  return usual().malloc(usual().ctx, capacity(nbytes));
}

void* resize(void*, void* data, std::size_t nbytes) {
  return usual().realloc(usual().ctx, data, capacity(nbytes));
}

void* take_zeroed(void*, std::size_t count, std::size_t size) {
  return usual().calloc(usual().ctx, capacity(count * size), 1);
}

void give_back(void*, void* data, std::size_t nbytes) {
  if (!is_kept(nbytes)) return usual().free(usual().ctx, data, nbytes);
  // The system may take the pages whenever memory is short. Until then they cost no fault.
  const std::size_t head = -std::uintptr_t(data) % kHugePage;
  madvise(static_cast<Byte*>(data) + head, (capacity(nbytes) - head) & -kHugePage, MADV_FREE);
  keep({data, capacity(nbytes)});
}

PyDataMem_Handler recycler{"tensor_primitives", 1, {nullptr, take, take_zeroed, resize, give_back}};

}  // namespace

Result new_result(PyArray_Descr* dtype, int rank, const npy_intp* dims, const npy_intp* strides,
                  Index nbytes) {
  const auto allocate = [&] {
    Py_INCREF(dtype);
    return checked(
        PyArray_NewFromDescr(&PyArray_Type, dtype, rank, dims, strides, nullptr, 0, nullptr));
  };
  // An allocator that the caller has installed stays in charge.
  if (!is_kept(nbytes) || checked(PyDataMem_GetHandler()).ptr() != PyDataMem_DefaultHandler)
    return {allocate(), std::size_t(nbytes) >= kLeastKept};

  static PyObject* const handler =
      checked(PyCapsule_New(&recycler, "mem_handler", nullptr)).release().ptr();
  const bool faults = spare.capacity != capacity(nbytes);
  checked(PyDataMem_SetHandler(handler));
  const auto restore = [](void*) { Py_XDECREF(PyDataMem_SetHandler(PyDataMem_DefaultHandler)); };
  const std::unique_ptr<void, decltype(restore)> installed(handler);
  return {allocate(), faults};
}

}  // namespace primitives
