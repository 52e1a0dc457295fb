// The passes of low-bit types and formats. What one leaves for the next lies in the staging buffer,
// and an *array* is the offset there of an f32 for each group of the tile.
#pragma once

#include "passes.hpp"

namespace primitives {

// Between a narrow type in an argument, and dense wider elements in the staging buffer.
void add_packing(LoopGroup& group, Run run, const InnerTile& inner, Narrow type, bool packs);

// The inner tile's elements are GGUF's blocks, and `run.nbytes` is the size of one.
void add_fields(LoopGroup& group, Run run, const InnerTile& inner, Indices segments, Index parts,
                Index bias, bool is_signed);
void add_fold(LoopGroup& group, Run run, const InnerTile& inner);

// Raises the execution's ranges to those of this tile.
void add_merge(LoopGroup& group, Run run, const InnerTile& inner);

struct GroupedRun {
  Run run;
  Loop bands, rows;
  Index count, width;
  bool is_bf16;
  Index scales, zeros;  // arrays
};

void add_range(LoopGroup& group, GroupedRun grouped, Extremes extremes);
void add_scaled(LoopGroup& group, const GroupedRun& grouped, bool encodes, Code code, Scaling how);

// The last four are arrays, and `tensor_scale` has one entry.
void add_scale(LoopGroup& group, Rule rule, Type stored, bool inverts, Index largest, Index count,
               Index scales, Index zeros, Index factors, Index tensor_scale);

}  // namespace primitives
