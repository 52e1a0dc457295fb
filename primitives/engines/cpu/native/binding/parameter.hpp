// What an argument must look like.
#pragma once

#include "argument.hpp"
#include "recipe.hpp"

namespace primitives {

// Where an argument lies: its element at index zero, and the bytes that it holds from there.
struct Location {
  Byte* origin;
  Reach bytes;
};

class Parameter {
 public:
  // A call's slots from `first_slot` on take the argument's sizes, and then its strides.
  Parameter(nb::handle desc, bool written, Index first_slot, nb::handle slot_of);

  Index slots() const { return 2 * dims_.size(); }
  Index last_slot_read() const;

  // The argument must match the descriptor's fixed numbers, unless Python has seen to that.
  // `values` is null in a plan that has no others.
  bool locate(PyObject* given, bool checked, Index* values, Location& location) const {
    if (values || !is_exact_array(given)) return locate_any(given, checked, values, location);
    location = {static_cast<Byte*>(PyArray_DATA(reinterpret_cast<PyArrayObject*>(given))), span_};
    return true;
  }
  // Whether the rest are what their formulas give, and a destination does not overlap itself.
  bool agrees(const Index* values) const;

 private:
  struct Dim {
    Number size, stride;  // in elements
    Index most, block;

    Index steps(Index n) const { return block == 1 ? n : (n + block - 1) / block; }
  };

  // The usual argument, for which the general match would take as long as moving a kilobyte.
  bool is_exact_array(PyObject* given) const {
    if (!PyArray_CheckExact(given)) return false;
    auto* array = reinterpret_cast<PyArrayObject*>(given);
    const std::size_t rank = PyArray_NDIM(array);
    if (!rank || 2 * rank != exact_.size() || (written_ && !PyArray_ISWRITEABLE(array)) ||
        reinterpret_cast<PyObject*>(PyArray_DESCR(array)) != dtype_.ptr())
      return false;
    for (std::size_t d = 0; d < rank; ++d)
      if (PyArray_DIM(array, d) != exact_[2 * d] || PyArray_STRIDE(array, d) != exact_[2 * d + 1])
        return false;
    return true;
  }

  bool locate_any(PyObject* given, bool checked, Index* values, Location& location) const;
  bool match(const Argument& argument, bool checked, Index* layout) const;
  Reach span(const Index* layout) const;

  nb::object dtype_, blocks_, half_;
  mutable nb::object matched_;  // the `_structure` of the last Memory that did. The GIL guards it.
  std::vector<Dim> dims_;
  Few<Index> exact_;  // each size and its stride in bytes, if an array can have this layout
  Index itemsize_, tile_, first_slot_;
  int units_ = 0;  // the dims whose size is always 1
  bool written_, empty_ = false;
  Reach span_;
};

}  // namespace primitives
