// Where the tiles of a streaming loop group read, so that each tile can fetch for the next one.
#pragma once

#include <vector>

#include "few.hpp"
#include "kernels/kernels.hpp"

namespace primitives {

struct Tile;

class Footprints {
 public:
  // The run reads `nbytes` from `offset` on, in each of the tile's rows and under these loops.
  void add(Index run, Index buffer, Index offset, Index nbytes, std::span<const Index> strides,
           std::span<const Loop> inner);
  // For a tile's lines, while so many bytes stream. It lists as many spans as there is `room` for.
  Lookahead lookahead(const Tile& tile, Index streamed, std::span<Lookahead::Span> room) const;

 private:
  struct Footprint {
    Index run, buffer, origin, first, end;
    Few<Index> strides;
    // Shortest stride first. A size of 0 stands for the tile's rows.
    Few<Loop, 5> loops;
  };

  std::vector<Footprint> all_;
};

}  // namespace primitives
