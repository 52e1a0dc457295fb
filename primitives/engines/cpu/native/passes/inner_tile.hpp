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

inline void InnerTile::check(const LoopGroup& group) const {
  require(group.tile > 0, "a pass needs tiles");
  require(rows_at < loops.size() && loops.size() < kMaxLoops - 3, "an inner tile is malformed");
  for (const Loop& loop : loops) {
    require(bounded(loop.size) > 0, "a loop in the plan has no iterations");
    bounded(__int128(loop.size) * loop.src), bounded(__int128(loop.size) * loop.dst);
  }
}

inline Loops InnerTile::merged(Index rows, Loop innermost) const {
  Loops found{innermost};
  for (std::size_t k = loops.size(); k--;) {
    Loop loop = loops[k], &inner = found.back();
    if (k == rows_at) loop.size = rows;
    const auto continues = [&](Index Loop::* step) {
      return loop.*step == __int128(inner.size) * inner.*step;
    };
    // A broadcast that goes through the staging buffer is written there once.
    if (loop.size == 1 || !(loop.src || loop.dst)) continue;
    if (continues(&Loop::src) && continues(&Loop::dst) && continues(&Loop::src_scale) &&
        continues(&Loop::dst_scale)) {
      inner.size = bounded(__int128(inner.size) * loop.size);
    } else if (inner.size == 1) {
      inner = loop;
    } else {
      found.push_back(loop);
    }
  }
  if (found.size() == 1) found.push_back(kOnce);
  std::reverse(found.begin(), found.end());
  return found;
}

// A pass that moves one run through the loops of an inner tile.
class InnerTilePass : public Pass {
 protected:
  InnerTilePass(LoopGroup& group, const Run& run, const InnerTile& inner, Index src_bytes,
                Index Loop::* halves = nullptr)
      : inner_(inner) {
    inner_.check(group);
    Loop& rows = inner_.loops[inner_.rows_at];
    rows.size = 1;
    run_ = group.add_run(run, src_bytes, inner_.loops, halves);
    rows.src = group.istrides.back(), rows.dst = group.ostrides.back();
  }

  // Merges the loops around `innermost`, for a whole tile and for the last one.
  void merge(const LoopGroup& group, Loop innermost) {
    whole_ = inner_.merged(group.tile, innermost);
    if (group.last_tile() < group.tile) last_ = inner_.merged(group.last_tile(), innermost);
  }

  // Two at least, outermost first.
  const Loops& loops(const Tile& tile) const {
    return tile.rows == tile.group.tile ? whole_ : last_;
  }

  InnerTile inner_;
  Index run_;

 private:
  Loops whole_, last_;
};

}  // namespace primitives
