// The passes of a loop group. Each adds its runs, checks what its kernel assumes, and feeds it
// tiles.
#pragma once

#include "runtime/loop_group.hpp"

namespace primitives {

// A run's loops within a tile, outermost first. The one at `rows_at` stands for the tile's rows.
struct InnerTile {
  std::vector<Loop> loops;
  std::size_t rows_at;
};

// Where a quantizing run finds its scales: its first columns, and their steps in the shared loops.
struct ScaleWalk {
  Index src, dst;
  std::vector<Index> src_steps, dst_steps;
};

// Copies `row_block` rows of each run in turn.
void add_runs(LoopGroup& group, const std::vector<Run>& runs, Index row_block);

void add_copy(LoopGroup& group, const Run& run, InnerTile inner, bool streaming);

// `scales` is null in a plain cast.
void add_convert(LoopGroup& group, const Run& run, InnerTile inner, Type from, Type to,
                 const ScaleWalk* scales);

// The last `across` loops are contiguous in the destination, and the `along` before them in the
// source.
void add_transpose(LoopGroup& group, const Run& run, InnerTile inner, std::size_t along,
                   std::size_t across);

// One-element runs that lie side by side in one buffer, and are each dense in another.
void add_columns(LoopGroup& group, const std::vector<Run>& runs, bool gathers);

// Runs that lie side by side in the destination. It adds nothing, and returns false, if a row would
// take more than `budget` loads and stores.
bool add_weave(LoopGroup& group, const std::vector<Run>& runs, double budget);

// Runs that lie side by side within a vector of the source, and are each dense in a destination.
void add_deal(LoopGroup& group, const std::vector<Run>& runs);

}  // namespace primitives
