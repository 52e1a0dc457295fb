// What the native one-shot functions share.
#pragma once

#include <array>
#include <optional>

#include "concatenate_parts.hpp"
#include "passes/unplanned.hpp"

namespace primitives {

// Roughly the nanoseconds that a plan saves, and the least that is worth asking Python about.
constexpr double kSavedPerNarrowRun = 0.2, kSavedPerElement = 0.2, kSavedPerByte = 0.008,
                 kLeastSaving = 5000;

// The scheduler's: see processor.py.
struct Figures {
  Index few_runs;
  std::array<Index, 64> long_runs;
  Index row_block, streaming;
};

struct Context {
  const Kernels& kernels;
  Figures figures;
  nb::object share_bytes, run_planned, make_contiguous, by_numpy;
};

// Python sets it once, as it is imported.
inline const Context* context = nullptr;

// For arrays of one type. Nothing where NumPy does better. `order` has the dims, outermost first.
std::optional<UnplannedCopy> unplanned_copy(View src, View dst, const int* order);
// What a plan would save over that copy of an array, or over NumPy's.
double saving_over(const std::optional<UnplannedCopy>& copy, PyArrayObject* array);

// Takes arrays, axis, out, dtype, casting and whether to stack. Returns None to decline.
PyObject* join(PyObject* const* args, Py_ssize_t count, PyObject* names);

void bind_oneshot(nb::module_& m);

}  // namespace primitives
