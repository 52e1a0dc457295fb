// A loop group: outer loops that several runs share, and the kernels that move those runs.
//
// The innermost shared loop counts *rows*. With no passes, the runs are copied end to end. With
// passes, the rows go by tiles, and all passes see one tile before the next begins, so that they
// meet in the cache. They may hand a tile on through the thread's own staging buffer.
#pragma once

#include <memory>
#include <stdexcept>
#include <vector>

#include "few.hpp"
#include "footprints.hpp"
#include "indexing.hpp"
#include "kernels/kernels.hpp"

namespace primitives {

// Buffers that a run may name besides the arguments. The last is an execution's own, and starts
// as zeros: there the threads gather the ranges of groups that are larger than a tile.
constexpr Index kStaging = -1, kConstants = -2, kRanges = -3;
constexpr Index kStagingBytes = 1 << 20;
// The most places that a copy lists, for its inner loops or for a tile of indices.
constexpr Index kMaxListed = 512;

// Gives this thread its staging buffer, for as long as it lives, unless memory has run out.
bool reserve_staging() noexcept;
// They come with it.
HeldLines& held_lines();

inline void require(bool condition, const char* complaint) {
  if (!condition) throw std::invalid_argument(complaint);
}

using Indices = std::span<const Index>;
using Loops = Few<Loop, 5>;

struct Run {
  Index src, dst, src_offset, dst_offset, nbytes;
  Indices src_strides, dst_strides;
};

// The addresses `first` to `end`, relative to some origin.
struct Reach {
  Index first = 0, end = 0;

  bool empty() const { return first == end; }
  bool within(Reach outer) const { return empty() || (outer.first <= first && end <= outer.end); }
  void repeat(Index size, Index stride);
  void include(Reach other);
};

// What one execution knows, and a loop group does not.
struct Call {
  const Byte* const* src_ends;
  const double* quant_params;
  Index quant_columns;
  const Index* indices;
};

class LoopGroup;

// One tile of one loop group.
struct Tile {
  const LoopGroup& group;
  const RunTables& tables;
  const Call& call;
  Byte* staging;
  Index index[kMaxLoops];  // in the shared loops, of the tile's first row
  Index rows;
  Index shifts[4] = {};        // what one index adds, by the walks of an `Indexing`
  Lookahead* ahead = nullptr;  // in a streaming loop group

  // Becomes the next tile, or after the last one the first.
  void advance();

  const Byte* src(Index run) const;
  Byte* dst(Index run) const;
  // The end of the buffer that a run reads. The library's own have room to spare behind any run.
  std::uintptr_t src_end(Index run) const;
  Index src_stride(Index run) const { return tables.istrides[(run + 1) * tables.depth - 1]; }
};

struct Pass {
  virtual ~Pass() = default;
  virtual void run(const Tile& tile) const = 0;
  // For a tile whose rows are indices. By default it runs once for each.
  virtual void run_indexed(Tile& tile) const;
};

class LoopGroup {
 public:
  struct Ends {
    Index src, dst, src_offset, dst_offset;
    Reach src_reach, dst_reach;
  };

  // `tile` is 0 where there will be no passes. `cost` weighs the loop group against the others.
  LoopGroup(const Kernels& kernels, Indices counts, Index tile, Index cost, bool streaming);
  LoopGroup(LoopGroup&&) = default;

  // Adds a run whose element has `src_bytes`, and which these loops repeat within each row. The
  // side that `halves` names counts half bytes.
  Index add_run(const Run& run, Index src_bytes, std::span<const Loop> inner = {},
                Index Loop::* halves = nullptr);
  // Declares bytes of the staging buffer that a pass uses.
  void stage(Reach reach);
  // Has the rows stand for the indices, before any run is added.
  void make_indexed(const Indexing& indexing);
  // A reach, with all that the indices may add to it along one of their walks.
  Reach widened(Reach reach, int walk) const;
  void add_pass(std::unique_ptr<Pass> pass);

  // Bytes where there are no passes, and otherwise tiles.
  Index units() const;
  Index last_tile() const { return (counts.back() - 1) % tile + 1; }
  void run(const RunTables& tables, const Call& call, Index begin, Index end) const;

  const Kernels& kernels;
  Few<Index> counts;
  Index tile, cost;
  bool streaming;
  Index streamed = 0;   // the bytes that stream, for each row
  Index held_rows = 0;  // those of a tile that stream from the staging buffer
  Few<Ends, 3> ends;
  Few<Index> nelems, istrides, ostrides, starts{0};
  Reach quant_params;
  const Indexing* indexing = nullptr;
  bool converts = false, uses_staging = false;

 private:
  std::vector<std::unique_ptr<Pass>> passes_;
  Footprints footprints_;
  Index rows_ = 1, staged_ = 0;
};

inline void Tile::advance() {
  const int last = tables.depth - 1;
  if ((index[last] += group.tile) >= group.counts[last]) {
    index[last] = 0;
    for (int d = last; d-- && ++index[d] == group.counts[d];) index[d] = 0;
  }
  rows = std::min(group.tile, group.counts[last] - index[last]);
}

inline const Byte* Tile::src(Index run) const {
  const LoopGroup::Ends& ends = group.ends[run];
  if (ends.src == kStaging) return staging + ends.src_offset;
  const Byte* at = tables.iptrs[run] + shifts[Indexing::src];
  for (int d = 0; d < tables.depth; ++d) at += index[d] * tables.istrides[run * tables.depth + d];
  return at;
}

inline Byte* Tile::dst(Index run) const {
  const LoopGroup::Ends& ends = group.ends[run];
  if (ends.dst == kStaging) return staging + ends.dst_offset;
  Byte* at = tables.optrs[run] + shifts[Indexing::dst];
  for (int d = 0; d < tables.depth; ++d) at += index[d] * tables.ostrides[run * tables.depth + d];
  return at;
}

inline std::uintptr_t Tile::src_end(Index run) const {
  const Index buffer = group.ends[run].src;
  return buffer < 0 ? INTPTR_MAX : reinterpret_cast<std::uintptr_t>(call.src_ends[buffer]);
}

// Sums and products of untrusted numbers. They stay far enough from 2^63 to be added once more.
inline bool is_bounded(__int128 value) {
  constexpr Index limit = Index(1) << 62;
  return -limit < value && value < limit;
}

inline Index bounded(__int128 value) {
  require(is_bounded(value), "a size or an offset in the plan exceeds 2**62");
  return Index(value);
}

}  // namespace primitives
