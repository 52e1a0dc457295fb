#include "stages.hpp"

#include <algorithm>

namespace primitives {
namespace {

struct Position {
  const Byte* src;
  Byte* dst;
  Index src_scale, dst_scale;
};

// Calls `visit` at each iteration of the first `depth` loops.
template <class Visit>
void each(const Loop* loops, std::size_t depth, Position at, const Visit& visit) {
  if (!depth) return visit(at);
  for (Index i = 0; i < loops->size; ++i) {
    each(loops + 1, depth - 1,
         {at.src + i * loops->src, at.dst + i * loops->dst, at.src_scale + i * loops->src_scale,
          at.dst_scale + i * loops->dst_scale},
         visit);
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

  // The loops of this tile and then `innermost`, merged where they can be. Returns two at least.
  std::size_t merged(const Tile& tile, Loop innermost, Loop* out) const {
    Loop* first = out + kMaxLoops - 1;
    *first = innermost;
    for (std::size_t k = cell_.loops.size(); k--;) {
      Loop loop = cell_.loops[k];
      if (k == cell_.rows_at) loop.size = tile.rows;
      const Index n = first->size;
      if (loop.size == 1) continue;
      if (loop.src == n * first->src && loop.dst == n * first->dst &&
          loop.src_scale == n * first->src_scale && loop.dst_scale == n * first->dst_scale) {
        first->size *= loop.size;
      } else if (n == 1) {
        *first = loop;
      } else {
        *--first = loop;
      }
    }
    if (first == out + kMaxLoops - 1) *--first = {1, 0, 0, 0, 0};
    return first - out;
  }

  Cell cell_;
  Index run_;
};

class CopyStage : public CellStage {
 public:
  CopyStage(Sweep& sweep, const Run& run, Cell cell, bool streaming)
      : CellStage(sweep, run, std::move(cell), run.nbytes),
        kernel_(streaming ? sweep.kernels.stream : sweep.kernels.copy) {}

  void run(const Tile& tile) const override {
    Loop loops[kMaxLoops];
    const std::size_t first = merged(tile, {tile.tables.nelems[run_], 1, 1, 0, 0}, loops);
    const Loop &rows = loops[kMaxLoops - 2], &bytes = loops[kMaxLoops - 1];
    // A lone byte has given its place to the innermost loop.
    const bool contiguous = bytes.src == 1 && bytes.dst == 1;
    const Loop& walked = contiguous ? rows : bytes;
    const Position start{tile.src(run_), tile.dst(run_), 0, 0};
    each(loops + first, kMaxLoops - 1 - contiguous - first, start, [&](const Position& at) {
      kernel_({at.src, at.dst, contiguous ? bytes.size : 1, walked.size, walked.src, walked.dst});
    });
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
    if (!scales) return;
    scales_ = *scales;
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

  void run(const Tile& tile) const override {
    Loop loops[kMaxLoops];
    const Loop element{1, kItemsizes[int(from_)], kItemsizes[int(to_)], 0, 0};
    const std::size_t first = merged(tile, element, loops);
    Position start{tile.src(run_), tile.dst(run_), scales_.src, scales_.dst};
    for (std::size_t d = 0; d < scales_.src_steps.size(); ++d) {
      start.src_scale += tile.index[d] * scales_.src_steps[d];
      start.dst_scale += tile.index[d] * scales_.dst_steps[d];
    }
    const double* operands = tile.call.operands;
    each(loops + first, kMaxLoops - 2 - first, start, [&](const Position& at) {
      tile.sweep.kernels.convert({from_, to_, at.src, at.dst, loops[kMaxLoops - 2],
                                  loops[kMaxLoops - 1], scaled_ ? operands + at.src_scale : nullptr,
                                  scaled_ ? operands + at.dst_scale : nullptr,
                                  tile.call.operand_columns});
    });
  }

 private:
  const Type from_, to_;
  const bool scaled_;
  ScaleWalk scales_{};
};

void require_vector_element(Index nbytes) {
  require(nbytes <= 16 && !(nbytes & (nbytes - 1)),
          "only elements of 1, 2, 4, 8 or 16 bytes transpose");
}

class TransposeStage : public CellStage {
 public:
  TransposeStage(Sweep& sweep, const Run& run, Cell cell, std::size_t along, std::size_t across)
      : CellStage(sweep, run, std::move(cell), run.nbytes) {
    const std::size_t depth = cell_.loops.size();
    require(along <= depth && across <= depth - along, "a cell is malformed");
    require_vector_element(run.nbytes);
    cell_.loops[cell_.rows_at].size = sweep.tile;
    batch_ = depth - along - across;
    dst_rows_ = side(batch_, batch_ + along, run.nbytes, &Loop::src, &Loop::dst);
    src_rows_ = side(batch_ + along, depth, run.nbytes, &Loop::dst, &Loop::src);
  }

  void run(const Tile& tile) const override {
    Loop loops[kMaxLoops];
    std::copy_n(cell_.loops.begin(), batch_, loops);
    loops[cell_.rows_at].size = tile.rows;
    each(loops, batch_, {tile.src(run_), tile.dst(run_), 0, 0}, [&](const Position& at) {
      tile.sweep.kernels.transpose({at.src, src_rows_.offsets.data(), src_rows_.count(tile), at.dst,
                                    dst_rows_.offsets.data(), dst_rows_.count(tile),
                                    tile.tables.nelems[run_]});
    });
  }

 private:
  struct Side {
    std::vector<Index> offsets{0};
    Index per_row = 0;  // if the tile's rows are its outermost loop

    Index count(const Tile& tile) const {
      return per_row ? per_row * tile.rows : Index(offsets.size());
    }
  };

  // Loops that are `dense` on one side, as a table of their offsets on the other.
  Side side(std::size_t first, std::size_t end, Index nbytes, Index Loop::* dense,
            Index Loop::* other) const {
    Side side;
    for (std::size_t k = end; k-- > first;) {
      const Loop& loop = cell_.loops[k];
      const Index inner = side.offsets.size();
      require(loop.*dense == inner * nbytes && !side.per_row, "a transpose needs contiguous rows");
      require(loop.size <= kStagingBytes / inner, "a tile has too many rows");
      if (k == cell_.rows_at) side.per_row = inner;
      for (Index i = inner; i < inner * loop.size; ++i)
        side.offsets.push_back(bounded(__int128(side.offsets[i - inner]) + loop.*other));
    }
    return side;
  }

  std::size_t batch_;
  Side src_rows_, dst_rows_;
};

class ColumnsStage : public Stage {
 public:
  static constexpr std::size_t kMaxColumns = 512;

  ColumnsStage(Sweep& sweep, const std::vector<Run>& runs, bool gathers)
      : first_(sweep.ends.size()), count_(runs.size()), gathers_(gathers) {
    require(sweep.tile > 0 && !runs.empty() && runs.size() <= kMaxColumns, "columns are malformed");
    const Run& head = runs[0];
    require_vector_element(head.nbytes);
    Index column = 0;
    for (const Run& run : runs) {
      sweep.add_run(run, run.nbytes);
      const bool side_by_side = gathers
                                    ? run.dst == head.dst && run.dst_strides == head.dst_strides &&
                                          run.dst_offset == head.dst_offset + column
                                    : run.src == head.src && run.src_strides == head.src_strides &&
                                          run.src_offset == head.src_offset + column;
      const Index own_stride = (gathers ? sweep.istrides : sweep.ostrides).back();
      require(side_by_side && run.nbytes == head.nbytes && own_stride == run.nbytes,
              "columns are malformed");
      column += run.nbytes;
    }
    const Index stride = (gathers ? sweep.ostrides : sweep.istrides).back();
    for (Index row = 0; row < std::min(sweep.tile, sweep.counts.back()); ++row)
      rows_.push_back(row * stride);
  }

  void run(const Tile& tile) const override {
    const Byte* src = tile.src(first_);
    Byte* dst = tile.dst(first_);
    const auto distance = [](const Byte* to, const Byte* from) {
      return Index(std::uintptr_t(to) - std::uintptr_t(from));
    };
    Index columns[kMaxColumns];
    for (Index k = 0; k < count_; ++k)
      columns[k] =
          gathers_ ? distance(tile.src(first_ + k), src) : distance(tile.dst(first_ + k), dst);
    const Index itemsize = tile.tables.nelems[first_];
    tile.sweep.kernels.transpose(
        gathers_ ? Transposition{src, columns, count_, dst, rows_.data(), tile.rows, itemsize}
                 : Transposition{src, rows_.data(), tile.rows, dst, columns, count_, itemsize});
  }

 private:
  const Index first_, count_;
  const bool gathers_;
  std::vector<Index> rows_;
};

}  // namespace

void add_copy(Sweep& sweep, const Run& run, Cell cell, bool streaming) {
  sweep.streaming |= streaming;
  sweep.add_stage(std::make_unique<CopyStage>(sweep, run, std::move(cell), streaming));
}

void add_convert(Sweep& sweep, const Run& run, Cell cell, Type from, Type to,
                 const ScaleWalk* scales) {
  sweep.add_stage(std::make_unique<ConvertStage>(sweep, run, std::move(cell), from, to, scales));
}

void add_transpose(Sweep& sweep, const Run& run, Cell cell, std::size_t along, std::size_t across) {
  sweep.add_stage(std::make_unique<TransposeStage>(sweep, run, std::move(cell), along, across));
}

void add_columns(Sweep& sweep, const std::vector<Run>& runs, bool gathers) {
  sweep.add_stage(std::make_unique<ColumnsStage>(sweep, runs, gathers));
}

}  // namespace primitives
