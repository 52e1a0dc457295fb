// Programs with their buffers, ready to run in order. Nothing here knows of Python.
#pragma once

#include "program.hpp"

namespace primitives {

// What a call from C returns.
enum Status { kDone, kBuffersRefused, kOutOfMemory, kBadIndex };

class Launch {
 public:
  struct Move {
    std::shared_ptr<const Program> program;
    Few<Byte*, 16> origins;
    const double* quant_params = nullptr;
    Index quant_columns = 0;

    Buffers buffers(Byte* scratchpad = nullptr) const {
      return {origins.data(), scratchpad, quant_params, quant_columns};
    }
  };

  void append(const Move& move) { moves_.push_back(move), cost_ += move.program->cost(); }
  const std::vector<Move>& moves() const { return moves_; }
  Index cost() const { return cost_; }

  // Only a lone move can have a scratchpad.
  void run(Byte* scratchpad) const;

  // The functions that C calls: one for the bound buffers only, and one that takes others too.
  static int call_bound(void* self, void* const* buffers) noexcept;
  static int call(void* self, void* const* buffers) noexcept;

 private:
  std::vector<Move> moves_;
  Index cost_ = 0;
};

}  // namespace primitives
