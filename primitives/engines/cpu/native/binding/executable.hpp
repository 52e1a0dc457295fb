// A program with its descriptors: the one place where Python's objects become pointers.
#pragma once

#include <optional>

#include "parameter.hpp"
#include "runtime/launch.hpp"

namespace primitives {

// A launch that Python holds and calls. It keeps its arguments alive.
struct BoundLaunch {
  Launch launch;
  nb::object held;
  Reach scratchpad{};
  Index alignment = 1;

  // Everything, or with `parts` just one of them.
  void run(Index part, Index parts) const;
};

class Executable {
 public:
  Executable(Recipe recipe, nb::tuple srcs, nb::tuple dsts, Index scratchpad_bytes,
             Index scratchpad_alignment, nb::handle table);

  // Runs, unless anything about the arguments needs a closer look. Python then takes that look.
  bool try_run(nb::handle srcs, nb::handle dsts, nb::handle scratchpad, nb::handle quant_params);

  // For memories that Python has checked.
  BoundLaunch bind(nb::handle srcs, nb::handle dsts, nb::handle scratchpad,
                   nb::handle quant_params);

 private:
  class Held;

  bool prepare(const Held& held, nb::handle scratchpad, nb::handle quant_params, bool checked,
               Launch::Move& move, Reach& scratch);
  std::shared_ptr<const Program> program_for(Index* values, bool checked);

  Recipe recipe_;
  std::vector<Parameter> parameters_;  // the sources, then the destinations
  std::size_t n_srcs_;
  Index scratchpad_bytes_, scratchpad_alignment_;
  std::optional<Formulas> formulas_;
  // With run-time dims, that of the last call, and its sizes and strides. The GIL guards them.
  std::shared_ptr<const Program> program_;
  Few<Index, 1> layouts_;
};

// Lets go of the GIL for a job, unless that is over before another thread could have taken it.
class WithoutGil {
 public:
  explicit WithoutGil(Index nbytes) {
    if (nbytes < 64 << 10) return;
    settle_threads();
    released_.emplace();
  }

  static void settle_threads() {
    if (prelude && !prelude.is_none()) prelude();
  }

  // Python's last word on the number of threads, or None. No reference to it is ever released.
  static inline nb::handle prelude;

 private:
  std::optional<nb::gil_scoped_release> released_;
};

}  // namespace primitives
