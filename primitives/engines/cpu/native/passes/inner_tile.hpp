// What the passes that walk an inner tile have in common.
#pragma once

#include "passes.hpp"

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

// A pass that moves one run through the loops of an inner tile.
class InnerTilePass : public Pass {
 protected:
  InnerTilePass(LoopGroup& group, const Run& run, InnerTile inner, Index src_bytes)
      : inner_(std::move(inner)) {
    require(group.tile > 0, "a pass needs tiles");
    require(inner_.rows_at < inner_.loops.size() && inner_.loops.size() < kMaxLoops - 2,
            "an inner tile is malformed");
    Loop& rows = inner_.loops[inner_.rows_at];
    rows.size = 1;
    run_ = group.add_run(run, src_bytes, inner_.loops);
    rows.src = group.istrides.back(), rows.dst = group.ostrides.back();
  }

  // Merges the loops around `innermost`, for a whole tile and for the last one.
  void merge(const LoopGroup& group, Loop innermost) {
    whole_ = merged(group.tile, innermost);
    last_ = merged((group.counts.back() - 1) % group.tile + 1, innermost);
  }

  // Two at least, outermost first.
  const std::vector<Loop>& loops(const Tile& tile) const {
    return tile.rows == tile.group.tile ? whole_ : last_;
  }

  InnerTile inner_;
  Index run_;

 private:
  std::vector<Loop> merged(Index rows, Loop innermost) const {
    std::vector<Loop> found{innermost};
    for (std::size_t k = inner_.loops.size(); k--;) {
      Loop loop = inner_.loops[k], &inner = found.back();
      if (k == inner_.rows_at) loop.size = rows;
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
