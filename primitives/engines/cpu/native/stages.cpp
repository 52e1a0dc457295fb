// The stages that copy and convert.
#include "cell_stage.hpp"

namespace primitives {
namespace {

class CopyStage : public CellStage {
 public:
  CopyStage(Sweep& sweep, const Run& run, Cell cell, bool streaming)
      : CellStage(sweep, run, std::move(cell), run.nbytes),
        kernel_(streaming ? sweep.kernels.stream : sweep.kernels.copy) {
    merge(sweep, {run.nbytes, 1, 1, 0, 0});
  }

  void run(const Tile& tile) const override {
    const std::vector<Loop>& all = loops(tile);
    // A lone byte has given its place to the innermost loop.
    const bool contiguous = all.back().src == 1 && all.back().dst == 1;
    const std::size_t depth = all.size() - 1 - contiguous;
    const Loop& rows = all[depth];
    const Index n = contiguous ? all.back().size : 1;
    each(all.data(), depth, {tile.src(run_), tile.dst(run_), 0, 0},
         [&](const Position& at) { kernel_({at.src, at.dst, n, rows.size, rows.src, rows.dst}); });
  }

 private:
  void (*const kernel_)(const Block&);
};

class ConvertStage : public CellStage {
 public:
  ConvertStage(Sweep& sweep, const Run& run, Cell cell, Type from, Type to, const ScaleWalk* scales)
      : CellStage(sweep, run, std::move(cell), kItemsizes[int(from)]),
        from_(from),
        to_(to),
        scaled_(scales) {
    require(run.nbytes == kItemsizes[int(to)], "a converting run is one element");
    sweep.converts = true;
    if (scales) walk(sweep, *scales);
    merge(sweep, {1, kItemsizes[int(from)], kItemsizes[int(to)], 0, 0});
  }

  void run(const Tile& tile) const override {
    const std::vector<Loop>& all = loops(tile);
    const std::size_t depth = all.size() - 2;
    Index src_scale = scales_.src, dst_scale = scales_.dst;
    for (std::size_t d = 0; d < scales_.src_steps.size(); ++d) {
      src_scale += tile.index[d] * scales_.src_steps[d];
      dst_scale += tile.index[d] * scales_.dst_steps[d];
    }
    const double* operands = tile.call.operands;
    each(all.data(), depth, {tile.src(run_), tile.dst(run_), src_scale, dst_scale},
         [&](const Position& at) {
           tile.sweep.kernels.convert({from_, to_, at.src, at.dst, all[depth], all.back(),
                                       scaled_ ? operands + at.src_scale : nullptr,
                                       scaled_ ? operands + at.dst_scale : nullptr,
                                       tile.call.operand_columns});
         });
  }

 private:
  void walk(Sweep& sweep, const ScaleWalk& scales) {
    scales_ = scales;
    Loop& rows = cell_.loops[cell_.rows_at];
    const auto reach = [&](Index first, const std::vector<Index>& steps, Index Loop::* step) {
      require(steps.size() == sweep.counts.size(), "a run needs one step for each loop");
      Reach columns{bounded(first), bounded(first) + 1};
      for (const Loop& loop : cell_.loops) columns.repeat(loop.size, loop.*step);
      for (std::size_t d = 0; d < steps.size(); ++d) columns.repeat(sweep.counts[d], steps[d]);
      sweep.operands.include(columns);
      rows.*step = steps.back();
    };
    reach(scales_.src, scales_.src_steps, &Loop::src_scale);
    reach(scales_.dst, scales_.dst_steps, &Loop::dst_scale);
  }

  const Type from_, to_;
  const bool scaled_;
  ScaleWalk scales_{};
};

class RunsStage : public Stage {
 public:
  RunsStage(Sweep& sweep, const std::vector<Run>& runs, Index band)
      : first_(sweep.ends.size()), end_(first_ + runs.size()), band_(band) {
    require(sweep.tile > 0 && band > 0 && band <= kStagingBytes && !runs.empty(),
            "a stage needs tiles and runs");
    reads_staging_ = runs[0].src == kStaging, writes_staging_ = runs[0].dst == kStaging;
    for (const Run& run : runs) {
      require((run.src == kStaging) == reads_staging_ && (run.dst == kStaging) == writes_staging_,
              "either all runs of a stage are staged, or none");
      sweep.add_run(run, run.nbytes);
    }
  }

  void run(const Tile& tile) const override {
    static constexpr Index origin[kMaxLoops] = {};
    const RunTile::Side staged{reinterpret_cast<Index>(tile.staging), origin},
        direct{0, tile.index};
    tile.sweep.kernels.tile(tile.tables,
                            {first_, end_, tile.rows, band_, reads_staging_ ? staged : direct,
                             writes_staging_ ? staged : direct});
  }

 private:
  const Index first_, end_, band_;
  bool reads_staging_, writes_staging_;
};

}  // namespace

void add_runs(Sweep& sweep, const std::vector<Run>& runs, Index band) {
  sweep.add_stage(std::make_unique<RunsStage>(sweep, runs, band));
}

void add_copy(Sweep& sweep, const Run& run, Cell cell, bool streaming) {
  require(!streaming || sweep.streaming, "only a streaming sweep streams");
  sweep.add_stage(std::make_unique<CopyStage>(sweep, run, std::move(cell), streaming));
}

void add_convert(Sweep& sweep, const Run& run, Cell cell, Type from, Type to,
                 const ScaleWalk* scales) {
  sweep.add_stage(std::make_unique<ConvertStage>(sweep, run, std::move(cell), from, to, scales));
}

}  // namespace primitives
