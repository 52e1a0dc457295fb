// What the stages that walk a cell have in common.
#pragma once

#include "stages.hpp"

namespace primitives {

struct Position {
  const Byte* src;
  Byte* dst;
  Index src_scale, dst_scale;
};

// Calls `visit` at each iteration of the first `depth` loops.
template <class Visit>
void each(const Loop* loops, std::size_t depth, const Position& at, const Visit& visit) {
  if (!depth) return visit(at);
  for (Index i = 0; i < loops->size; ++i) {
    const Position next{at.src + i * loops->src, at.dst + i * loops->dst,
                        at.src_scale + i * loops->src_scale, at.dst_scale + i * loops->dst_scale};
    depth == 1 ? visit(next) : each(loops + 1, depth - 1, next, visit);
  }
}

// A stage that moves one run through the loops of a cell.
class CellStage : public Stage {
 protected:
  CellStage(Sweep& sweep, const Run& run, Cell cell, Index src_bytes) : cell_(std::move(cell)) {
    require(sweep.tile > 0, "a stage needs tiles");
    require(cell_.rows_at < cell_.loops.size() && cell_.loops.size() < kMaxLoops - 2,
            "a cell is malformed");
    Loop& rows = cell_.loops[cell_.rows_at];
    rows.size = 1;
    run_ = sweep.add_run(run, src_bytes, cell_.loops);
    rows.src = sweep.istrides.back(), rows.dst = sweep.ostrides.back();
  }

  // Merges the loops around `innermost`, for a whole tile and for the last one.
  void merge(const Sweep& sweep, Loop innermost) {
    whole_ = merged(sweep.tile, innermost);
    last_ = merged((sweep.counts.back() - 1) % sweep.tile + 1, innermost);
  }

  // Two at least, outermost first.
  const std::vector<Loop>& loops(const Tile& tile) const {
    return tile.rows == tile.sweep.tile ? whole_ : last_;
  }

  Cell cell_;
  Index run_;

 private:
  std::vector<Loop> merged(Index rows, Loop innermost) const {
    std::vector<Loop> found{innermost};
    for (std::size_t k = cell_.loops.size(); k--;) {
      Loop loop = cell_.loops[k], &inner = found.back();
      if (k == cell_.rows_at) loop.size = rows;
      const auto continues = [&](Index Loop::* step) {
        return loop.*step == __int128(inner.size) * inner.*step;
      };
      if (loop.size == 1) continue;
      if (continues(&Loop::src) && continues(&Loop::dst) && continues(&Loop::src_scale) &&
          continues(&Loop::dst_scale)) {
        inner.size = bounded(__int128(inner.size) * loop.size);
      } else if (inner.size == 1) {
        inner = loop;
      } else {
        found.push_back(loop);
      }
    }
    if (found.size() == 1) found.push_back({1, 0, 0, 0, 0});
    return {found.rbegin(), found.rend()};
  }

  std::vector<Loop> whole_, last_;
};

}  // namespace primitives
