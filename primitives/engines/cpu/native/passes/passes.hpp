// The passes of a loop group. Each adds its runs, checks what its kernel assumes, and feeds it
// tiles.
#pragma once

#include "runtime/loop_group.hpp"

namespace primitives {

using Runs = std::span<const Run>;

constexpr Loop kOnce{1, 0, 0, 0, 0};

// A run's loops within a tile, outermost first. The one at `rows_at` stands for the tile's rows.
struct InnerTile {
  Loops loops;
  std::size_t rows_at;

  void check(const LoopGroup& group) const;
  // The fewest loops, but two at least, for a tile of so many rows around `innermost`.
  Loops merged(Index rows, Loop innermost) const;
};

// Where a quantizing run finds its scales: its first columns, and their steps in the shared loops.
struct ScaleWalk {
  Index src, dst;
  Indices src_steps, dst_steps;
  Few<Term, 2> terms;  // in a computation
};

// Copies `row_block` rows of each run in turn.
void add_runs(LoopGroup& group, Runs runs, Index row_block);

// Up to `listed` runs of the innermost loops are listed in a table, and so copied in one call.
void add_copy(LoopGroup& group, const Run& run, const InnerTile& inner, Index listed,
              bool streaming);

// `scales` is null in a plain cast.
void add_convert(LoopGroup& group, const Run& run, const InnerTile& inner, Type from, Type to,
                 const ScaleWalk* scales);

// The last `across` loops are contiguous in the destination, and the `along` before them in the
// source.
void add_transpose(LoopGroup& group, const Run& run, const InnerTile& inner, std::size_t along,
                   std::size_t across, Method method);

// Runs of up to a line that lie side by side in one buffer: the destination, if it `gathers`. Their
// columns of `itemsize` bytes may be staged from `start` on, each with two lines to spare.
void add_columns(LoopGroup& group, Runs runs, bool gathers, Method method, Index itemsize,
                 Index start);

// The latest tables of weaves, which take longer to work out than all the rest of a program.
struct WeaveTables;
using WeaveMemo = std::vector<std::shared_ptr<const WeaveTables>>;

// Rows of the destination: runs that lie side by side, or one run and its last `depth` loops. A
// vector takes up to `period` rows, where they adjoin. It adds nothing, and returns false, if a
// vector would take more than kMaxWindows loads.
bool add_weave(LoopGroup& group, Runs runs, InnerTile inner, std::size_t depth, Index period,
               WeaveMemo& memo);

}  // namespace primitives
