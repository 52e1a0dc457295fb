// The passes that copy and convert.
#include <utility>

#include "inner_tile.hpp"

namespace primitives {
namespace {

class CopyPass : public InnerTilePass {
 public:
  CopyPass(LoopGroup& group, const Run& run, const InnerTile& inner, Index listed, bool streaming)
      : InnerTilePass(group, run, inner, run.nbytes),
        streaming_(streaming),
        whole_(inner_.merged(group.tile, {run.nbytes, 1, 1, 0, 0}), listed),
        last_(inner_.merged(group.last_tile(), {run.nbytes, 1, 1, 0, 0}), listed) {
    if (!streaming) return;
    Index nbytes = run.nbytes;
    for (const Loop& loop : inner_.loops) nbytes = bounded(__int128(nbytes) * loop.size);
    group.streamed = std::min(group.streamed + nbytes, kStagingBytes), group.uses_staging = true;
    if (run.src != kStaging) return;
    first_slot_ = group.held_rows, slots_ = 1;
    for (const Loop& loop : whole_.loops)
      slots_ = std::min(slots_ * std::min(loop.size, kSlots), kSlots);
    group.held_rows += slots_;
  }

  void run(const Tile& tile) const override {
    const auto& [loops, places, n, spills] = tile.rows == tile.group.tile ? whole_ : last_;
    const Loop& rows = loops.back();
    HeldLines* const held = slots_ ? &held_lines() : nullptr;
    Index slot = first_slot_;
    each(loops.data(), loops.size() - 1, {tile.src(run_), tile.dst(run_), 0, 0},
         [&, n = n, spills = spills, places = &places](const Position& at) {
           const Block block{at.src, at.dst, n, rows.size, rows.src, rows.dst};
           if (held)
             return tile.group.kernels.stream_held(
                 block, *held, std::exchange(slot, slot + rows.size), *tile.ahead);
           if (streaming_) return tile.group.kernels.stream(block, *tile.ahead);
           if (places->size() == 1) return tile.group.kernels.copy(block);
           tile.group.kernels.copy_places(block, places->data(), places->size(), spills);
         });
  }

  // The indices are the places, so that one call takes them all.
  void run_indexed(Tile& tile) const override {
    const auto& [loops, listed, n, spills] = whole_;
    if (listed.size() > 1 || tile.group.streaming) return Pass::run_indexed(tile);
    const auto& walks = tile.group.indexing->walks;
    const Index first = tile.index[tile.tables.depth - 1], *const values = tile.call.indices;
    Place places[kMaxListed];
    const Index end = first + tile.rows;
    Index count = 0;
    if (walks[0].digits.size() + walks[1].digits.size() > 2 || tile.group.indexing->skips ||
        walks[1].by_value || !walks[0].by_value) {
      for (Index place = first; place < end; ++place)
        if (const Index value = values[place]; value != Indexing::kSkipped)
          places[count++] = {walks[0].at(place, value), walks[1].at(place, value)};
    } else {  // A plain gather, whose short rows would feel a branch.
      const Index src = walks[0].digits[0].stride, dst = walks[1].digits[0].stride;
      for (Index place = first; place < end; ++place)
        places[count++] = {values[place] * src, place * dst};
    }
    const Loop& rows = loops.back();
    each(loops.data(), loops.size() - 1, {tile.src(run_), tile.dst(run_), 0, 0},
         [&, n = n](const Position& at) {
           tile.group.kernels.copy_places({at.src, at.dst, n, rows.size, rows.src, rows.dst},
                                          places, count, false);
         });
  }

 private:
  static constexpr Index kSlots = HeldLines::kSlots;

  struct Walk {
    Loops loops;
    Few<Place> places{{0, 0}};
    Index nbytes = 1;
    bool spills;

    Walk(const Loops& merged, Index listed) : loops(merged) {
      // A lone byte has given its place to the innermost loop.
      if (loops.back().src == 1 && loops.back().dst == 1)
        nbytes = loops.back().size, loops.pop_back();
      for (; loops.size() > 1 && loops.back().size <= listed / Index(places.size());
           loops.pop_back()) {
        const auto [size, src, dst, src_scale, dst_scale] = loops.back();
        for (Index k = 0, end = (size - 1) * places.size(); k < end; ++k)
          places.push_back({places[k].src + src, places[k].dst + dst});
      }
      // Each run must adjoin the next in the destination, and lie before the last in the source.
      spills = nbytes > 2;
      for (Index k = 1; k < Index(places.size()); ++k)
        spills &= places[k].dst == k * nbytes && places[k - 1].src + nbytes <= places.back().src;
    }
  };

  const bool streaming_;
  const Walk whole_, last_;
  Index first_slot_ = 0, slots_ = 0;  // of the held lines
};

class ConvertPass : public InnerTilePass {
 public:
  ConvertPass(LoopGroup& group, const Run& run, const InnerTile& inner, Type from, Type to,
              const ScaleWalk* scales)
      : InnerTilePass(group, run, inner, kItemsizes[int(from)]),
        from_(from),
        to_(to),
        scaled_(scales) {
    require(run.nbytes == kItemsizes[int(to)], "a converting run is one element");
    group.converts = true;
    if (scales) walk(group, *scales);
    merge(group, {1, kItemsizes[int(from)], kItemsizes[int(to)], 0, 0});
  }

  void run(const Tile& tile) const override {
    const Loops& all = loops(tile);
    const std::size_t depth = all.size() - 2;
    const bool batches = depth && !all[depth - 1].src_scale && !all[depth - 1].dst_scale;
    Index src_scale = src_scale_ + tile.shifts[Indexing::src_scale],
          dst_scale = dst_scale_ + tile.shifts[Indexing::dst_scale];
    for (std::size_t d = 0; d < src_steps_.size(); ++d) {
      src_scale += tile.index[d] * src_steps_[d];
      dst_scale += tile.index[d] * dst_steps_[d];
    }
    const double* quant_params = tile.call.quant_params;
    each(all.data(), depth - batches, {tile.src(run_), tile.dst(run_), src_scale, dst_scale},
         [&](const Position& at) {
           const Conversion conversion{from_,
                                       to_,
                                       at.src,
                                       at.dst,
                                       batches ? all[depth - 1] : kOnce,
                                       all[depth],
                                       all.back(),
                                       scaled_ ? quant_params + at.src_scale : nullptr,
                                       scaled_ ? quant_params + at.dst_scale : nullptr,
                                       tile.call.quant_columns};
           if (terms_.empty()) return tile.group.kernels.convert(conversion);
           tile.group.kernels.compute(
               {conversion, quant_params, terms_.data(), Index(terms_.size())});
         });
  }

 private:
  void walk(LoopGroup& group, const ScaleWalk& scales) {
    src_scale_ = scales.src, dst_scale_ = scales.dst;
    src_steps_.append(scales.src_steps), dst_steps_.append(scales.dst_steps);
    Loop& rows = inner_.loops[inner_.rows_at];
    const auto reach = [&](Index first, Indices steps, Index Loop::* step) {
      require(steps.size() == group.counts.size(), "a run needs one step for each loop");
      Reach columns{bounded(first), bounded(first) + 1};
      for (const Loop& loop : inner_.loops) columns.repeat(loop.size, loop.*step);
      for (std::size_t d = 0; d < steps.size(); ++d) columns.repeat(group.counts[d], steps[d]);
      columns = group.widened(columns,
                              step == &Loop::src_scale ? Indexing::src_scale : Indexing::dst_scale);
      group.quant_params.include(columns);
      rows.*step = steps.back();
      return columns;
    };
    const Reach cursors[] = {{0, 1},
                             reach(scales.src, scales.src_steps, &Loop::src_scale),
                             reach(scales.dst, scales.dst_steps, &Loop::dst_scale)};
    for (const Term& term : terms_ = scales.terms) {
      require(0 <= term.operation && term.operation <= Term::saturate && 0 <= term.cursor &&
                  term.cursor <= Term::dst_scale,
              "a term is malformed");
      const auto [first, end] = cursors[term.cursor];
      group.quant_params.include(
          {bounded(__int128(first) + term.column), bounded(__int128(end) + term.column)});
    }
  }

  const Type from_, to_;
  const bool scaled_;
  Index src_scale_ = 0, dst_scale_ = 0;
  Few<Index, 4> src_steps_, dst_steps_;
  Few<Term, 2> terms_;
};

class RunsPass : public Pass {
 public:
  RunsPass(LoopGroup& group, Runs runs, Index row_block)
      : first_(group.ends.size()), end_(first_ + runs.size()), row_block_(row_block) {
    reads_staging_ = runs[0].src == kStaging, writes_staging_ = runs[0].dst == kStaging;
    for (const Run& run : runs) group.add_run(run, run.nbytes);
  }

  void run(const Tile& tile) const override {
    static constexpr Index origin[kMaxLoops] = {};
    const RunTile::Side staged{reinterpret_cast<Index>(tile.staging), origin},
        direct{0, tile.index};
    tile.group.kernels.tile(tile.tables,
                            {first_, end_, tile.rows, row_block_, reads_staging_ ? staged : direct,
                             writes_staging_ ? staged : direct});
  }

 private:
  const Index first_, end_, row_block_;
  bool reads_staging_, writes_staging_;
};

}  // namespace

// The runs of a pass all read the staging buffer or none does, and likewise for writing it.
void add_runs(LoopGroup& group, Runs runs, Index row_block) {
  require(group.tile > 0 && row_block > 0 && row_block <= kStagingBytes && !runs.empty(),
          "a pass needs tiles and runs");
  for (int sides = 0; sides < 4; ++sides) {
    Few<Run> alike;
    for (const Run& run : runs)
      if ((run.src == kStaging) + 2 * (run.dst == kStaging) == sides) alike.push_back(run);
    if (!alike.empty()) group.add_pass(std::make_unique<RunsPass>(group, alike, row_block));
  }
}

void add_copy(LoopGroup& group, const Run& run, const InnerTile& inner, Index listed,
              bool streaming) {
  require(listed <= kMaxListed, "a table of places is too long");
  require(!streaming || group.streaming, "only a streaming loop group streams");
  require(!streaming || listed == 1, "a stream has no table of places");
  group.add_pass(std::make_unique<CopyPass>(group, run, inner, listed, streaming));
}

void add_convert(LoopGroup& group, const Run& run, const InnerTile& inner, Type from, Type to,
                 const ScaleWalk* scales) {
  group.add_pass(std::make_unique<ConvertPass>(group, run, inner, from, to, scales));
}

}  // namespace primitives
