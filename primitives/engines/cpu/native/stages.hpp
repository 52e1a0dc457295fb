// The stages of a sweep. Each adds its runs, checks what its kernel assumes, and feeds it tiles.
#pragma once

#include "sweep.hpp"

namespace primitives {

// A run's loops within a tile, outermost first. The one at `rows_at` stands for the tile's rows.
struct Cell {
  std::vector<Loop> loops;
  std::size_t rows_at;
};

// Where a quantizing run finds its scales: its first columns, and their steps in the shared loops.
struct ScaleWalk {
  Index src, dst;
  std::vector<Index> src_steps, dst_steps;
};

// Copies `band` rows of each run in turn.
void add_runs(Sweep& sweep, const std::vector<Run>& runs, Index band);

void add_copy(Sweep& sweep, const Run& run, Cell cell, bool streaming);

// `scales` is null in a plain cast.
void add_convert(Sweep& sweep, const Run& run, Cell cell, Type from, Type to,
                 const ScaleWalk* scales);

// The last `across` loops are contiguous in the destination, and the `along` before them in the
// source.
void add_transpose(Sweep& sweep, const Run& run, Cell cell, std::size_t along, std::size_t across);

// One-element runs that lie side by side in one buffer, and are each dense in another.
void add_columns(Sweep& sweep, const std::vector<Run>& runs, bool gathers);

// Runs that lie side by side in the destination. It adds nothing, and returns false, if a row would
// take more than `budget` loads and stores.
bool add_weave(Sweep& sweep, const std::vector<Run>& runs, double budget);

// Runs that lie side by side within a vector of the source, and are each dense in a destination.
void add_deal(Sweep& sweep, const std::vector<Run>& runs);

}  // namespace primitives
