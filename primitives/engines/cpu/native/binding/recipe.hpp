// How a program is made: the scheduler's steps, as words. Nothing in them is trusted.
//
// A word may be a *blank*, which a formula fills in from a call's own sizes and strides. Each call
// with other sizes then makes its program anew, and so meets every check again.
#pragma once

#include "numpy.hpp"
#include "passes/passes.hpp"
#include "runtime/program.hpp"

namespace primitives {

// A number in a plan: `value`, or if there is a `slot`, what a call has there.
struct Number {
  Index value, slot = -1;

  // `slot_of` is Python's table of formulas.
  static Number read(nb::handle given, nb::handle slot_of);
};

// Straight-line arithmetic. Each operation writes the next slot, behind those of the arguments.
class Formulas {
 public:
  Formulas(Index arguments, nb::handle operations);

  Index arguments() const { return arguments_; }
  Index slots() const { return arguments_ + operations_.size(); }
  // False if a value would not be `bounded`.
  bool evaluate(Index* values) const;

 private:
  enum Operator { constant, add, multiply, divide, modulo };
  struct Operation {
    Index op, a, b;
  };
  Index arguments_ = 0;
  std::vector<Operation> operations_;
};

class Recipe {
 public:
  enum Step {
    begin,
    runs,
    row_blocks,
    copy,
    convert,
    transpose,
    columns,
    weave,
    indices,
    indexed,
    barrier,
    packing,
    fields,
    fold,
    merge,
    range,
    scaled,
    scale
  };

  Recipe(const Kernels& kernels, Index n_srcs, Index n_dsts, Index scratchpad_bytes,
         std::string constants);
  Recipe(Recipe&&);
  ~Recipe();

  // Records a step, and tries it on the described numbers.
  void add(Step step, nb::handle arguments, nb::handle slot_of);
  // The program for the described numbers, once it is known how many slots a call will fill.
  std::shared_ptr<const Program> finish(Index slots);
  // The program for a call's own. It leaves out whatever is empty. The GIL guards the words.
  std::shared_ptr<const Program> program(const Index* values);

 private:
  class Maker;
  struct Blank {
    std::size_t word;
    Index slot;
  };

  void write(nb::handle given, nb::handle slot_of, int depth);

  const Kernels& kernels_;
  const Index n_srcs_, n_dsts_, scratchpad_bytes_;
  const std::shared_ptr<const std::string> constants_;
  std::vector<Index> words_;
  std::vector<Blank> blanks_;
  std::size_t groups_ = 0;
  WeaveMemo weaves_;
  std::unique_ptr<Maker> described_;
};

}  // namespace primitives
