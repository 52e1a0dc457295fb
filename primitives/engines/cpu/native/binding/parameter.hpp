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
  bool locate(PyObject* given, bool checked, Index* values, Location& location) const;
  // Whether the rest are what their formulas give, and a destination does not overlap itself.
  bool agrees(const Index* values) const;

 private:
  struct Dim {
    Number size, stride;  // in elements
    Index most, block;

    Index steps(Index n) const { return block == 1 ? n : (n + block - 1) / block; }
  };

  bool match(const Argument& argument, bool checked, Index* layout) const;
  Reach span(const Index* layout) const;

  nb::object dtype_, blocks_, half_;
  mutable nb::object matched_;  // the `_structure` of the last Memory that did. The GIL guards it.
  std::vector<Dim> dims_;
  Index itemsize_, tile_, first_slot_;
  int units_ = 0;  // the dims whose size is always 1
  bool written_, empty_ = false;
  Reach span_;
};

}  // namespace primitives
