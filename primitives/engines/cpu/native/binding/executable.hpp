// A program with its descriptors: the one place where Python's objects become pointers.
#pragma once

#include <optional>

#include "numpy.hpp"
#include "runtime/program.hpp"

namespace primitives {

// What an argument must look like.
class Parameter {
 public:
  Parameter(nb::handle desc, Reach reach, bool written);

  // Finds the element at index zero, if the argument holds the reach. It must also match the
  // descriptor, unless Python has seen to that.
  bool locate(PyObject* argument, bool checked, Byte*& origin) const;

  const Reach reach;

 private:
  bool locate_array(PyArrayObject* array, Byte*& origin) const;
  bool locate_memory(PyObject* memory, bool checked, Byte*& origin) const;

  struct Dim {
    Index size, stride;
  };
  nb::object desc_, dtype_;
  std::vector<Dim> dims_;  // without those of size 1
  bool written_, plain_, empty_ = false;
};

class Executable {
 public:
  Executable(Program program, nb::tuple srcs, nb::tuple dsts, Index scratchpad_bytes,
             Index scratchpad_alignment);

  // Runs, unless anything about the arguments needs a closer look. Python then takes that look.
  bool try_run(nb::handle srcs, nb::handle dsts, nb::handle scratchpad,
               nb::handle quant_params) const;

  // Runs on memories that Python has checked: everything, or with `parts` just one of them.
  void run(nb::handle srcs, nb::handle dsts, nb::handle scratchpad, nb::handle quant_params,
           Index part, Index parts) const;

 private:
  bool launch(nb::handle srcs, nb::handle dsts, nb::handle scratchpad, nb::handle quant_params,
              bool checked, Index part, Index parts) const;
  bool are_apart(Byte* const* origins, Reach scratchpad) const;

  Program program_;
  std::vector<Parameter> parameters_;  // the sources, then the destinations
  std::size_t n_srcs_;
  Index scratchpad_bytes_, scratchpad_alignment_;
};

// Lets go of the GIL for a job, unless that is over before another thread could have taken it.
class WithoutGil {
 public:
  explicit WithoutGil(Index nbytes) {
    if (nbytes < 64 << 10) return;
    if (prelude && !prelude.is_none()) prelude();
    released_.emplace();
  }

  // Python's last word on the number of threads, or None. No reference to it is ever released.
  static inline nb::handle prelude;

 private:
  std::optional<nb::gil_scoped_release> released_;
};

}  // namespace primitives
