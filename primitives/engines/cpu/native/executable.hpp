// A program with its descriptors: the one place where Python's objects become pointers.
#pragma once

#include <unistd.h>

#include <exception>

#include "numpy.hpp"
#include "program.hpp"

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
  bool try_run(nb::handle srcs, nb::handle dsts, nb::handle scratchpad, nb::handle operands) const;

  // Runs on memories that Python has checked: everything, or with `parts` just one of them.
  void run(nb::handle srcs, nb::handle dsts, nb::handle scratchpad, nb::handle operands, Index part,
           Index parts) const;

 private:
  bool launch(nb::handle srcs, nb::handle dsts, nb::handle scratchpad, nb::handle operands,
              bool checked, Index part, Index parts) const;
  bool are_apart(Byte* const* origins, Reach scratchpad) const;

  Program program_;
  std::vector<Parameter> parameters_;  // the sources, then the destinations
  std::size_t n_srcs_;
  Index scratchpad_bytes_, scratchpad_alignment_;
};

// Below this many bytes a job is over before another thread could have taken the GIL.
constexpr Index kTinyJob = 64 << 10;

// The GIL is not retaken in a destructor: at exit, Python ends a daemon thread that asks for it by
// unwinding its stack, which from a destructor would abort the process.
template <class Work>
void without_gil(const Work& work) {
  std::exception_ptr failure;
  PyThreadState* state = PyEval_SaveThread();
  try {
    work();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    for (;;) pause();  // The frames above would touch Python's objects as they unwound.
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace primitives
