// A compiled plan: loop groups, and how far they reach into each buffer.
#pragma once

#include <array>
#include <string>

#include "loop_group.hpp"
#include "pool.hpp"

namespace primitives {

// The offsets in the scratchpad of iptrs, optrs, nelems, istrides and ostrides, or -1 for a table
// that has no slot there.
using Slots = std::array<Index, 5>;

// The arguments of one execution: each buffer's element at index zero.
struct Buffers {
  const Byte* const* srcs;
  Byte* const* dsts;
  Byte* scratchpad;  // aligned, or null for the library's own
  const double* quant_params;
  Index quant_columns;
};

class Program {
 public:
  Program(Index n_srcs, Index n_dsts, Index scratchpad_bytes, std::string constants);

  Program(Program&&) = default;

  void add(LoopGroup group, const Slots& slots);

  // Everything, on as many threads as pay. The buffers must hold the reaches.
  void run(const Buffers& buffers) const;
  // One of `parts` equal shares, on this thread.
  void run_part(const Buffers& buffers, Index part, Index parts) const;

  Index cost() const { return starts_.back(); }

  std::vector<Reach> src_reaches, dst_reaches;
  Reach quant_params;

 private:
  class Execution;

  std::vector<LoopGroup> groups_;
  std::vector<Slots> slots_;
  std::vector<Index> starts_{0};  // of each loop group within the cost
  std::vector<Index> units_;
  Index scratchpad_bytes_, booked_ = 0, unbooked_pointers_ = 0;
  std::string constants_;
  Equip equip_ = nullptr;
};

// An array that is on the stack unless it is long.
template <class T, std::size_t Short>
class Scratch {
 public:
  explicit Scratch(std::size_t n)
      : heap_(n > Short ? new T[n] : nullptr), data_(heap_ ? heap_.get() : stack_) {}
  T* data() const { return data_; }
  T& operator[](std::size_t i) const { return data_[i]; }

 private:
  T stack_[Short];
  std::unique_ptr<T[]> heap_;
  T* const data_;
};

}  // namespace primitives
