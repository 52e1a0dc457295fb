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

// The arguments of one execution.
struct Buffers {
  Byte* const* origins;  // the element at index zero of each source, and then of each destination
  Byte* scratchpad;      // aligned, or null for the library's own
  const double* quant_params;
  Index quant_columns;
};

class Program {
 public:
  // `constants` are what fills read. The scratchpad has `scratchpad_bytes` for tables.
  Program(Index n_srcs, Index n_dsts, Index scratchpad_bytes,
          std::shared_ptr<const std::string> constants);

  // A loop group is begun, given its runs, and then either ended or dropped.
  LoopGroup& begin(const Kernels& kernels, Indices counts, Index tile, Index cost, bool streaming);
  void end(const Slots& slots);
  void drop() { groups_.pop_back(); }
  // Gives the program its indexed loop, before any loop group is begun.
  void set_indexing(const Indexing& indexing);
  const Indexing& indexing() const;
  // The loop groups so far finish before any later one starts. A program has at most one barrier.
  void set_barrier() { barrier_ = cost(); }
  void reserve(std::size_t groups) { groups_.reserve(groups); }

  // Everything, on as many threads as pay. The buffers must hold the reaches.
  void run(const Buffers& buffers) const;
  // One of `parts` equal shares, on this thread. With a barrier, the first share is everything.
  void run_part(const Buffers& buffers, Index part, Index parts) const;

  Index cost() const { return starts_.back(); }

  Few<Reach> reaches;  // into the sources, and then the destinations
  const Index n_srcs;
  Reach quant_params;

 private:
  class Execution;

  std::vector<LoopGroup> groups_;
  Few<Slots, 2> slots_;
  Few<Index> starts_{0};  // of each loop group within the cost
  Few<Index> units_;
  Index scratchpad_bytes_, booked_ = 0, unbooked_pointers_ = 0, ranges_bytes_ = 0, barrier_ = 0;
  std::shared_ptr<const std::string> constants_;  // with a line to spare, for a weave's wide loads
  std::unique_ptr<const Indexing> indexing_;
  Equip equip_ = nullptr;
  Finish finish_ = nullptr;
};

}  // namespace primitives
