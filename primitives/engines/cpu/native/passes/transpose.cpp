// The passes that transpose: one run by its inner tile's loops, or many runs as columns.
#include <algorithm>

#include "inner_tile.hpp"

namespace primitives {
namespace {

// The offsets of a side's rows.
class RowTable {
 public:
  // Repeats the rows that it has.
  void repeat(Index size, Index stride) {
    const Index inner = count_;
    require(size <= 2 * kStagingBytes / inner, "a tile has too many rows");
    if (size == 1) return;
    count_ *= size, in_phase_ &= stride % kLine == 0;
    const bool even = stride && (inner == 1 || (stride_ && stride == inner * stride_));
    if (!even) list(inner, 1, stride_);
    stride_ = !even ? 0 : inner == 1 ? stride : stride_;
    even ? list(std::min(count_, kLine), 1, stride_) : list(count_, inner, stride);
  }

  Index count() const { return count_; }

  Rows rows(Index count) const { return {offsets_.data(), count, stride_, in_phase_}; }

 private:
  void list(Index count, Index period, Index stride) {
    const Index listed = offsets_.size();
    if (count <= listed) return;
    offsets_.resize(count);
    // The run's reach has been checked, and holds each of these.
    for (Index k = listed; k < count; ++k) offsets_[k] = offsets_[k - period] + stride;
  }

  Few<Index, kLine> offsets_{0};
  Index count_ = 1, stride_ = 0;
  bool in_phase_ = true;
};

void check_width(const Run& run) {
  require(run.nbytes <= 16 && !(run.nbytes & (run.nbytes - 1)),
          "only elements of 1, 2, 4, 8 or 16 bytes transpose");
}

class TransposePass : public InnerTilePass {
 public:
  TransposePass(LoopGroup& group, const Run& run, const InnerTile& inner, std::size_t along,
                std::size_t across, Method method)
      : InnerTilePass(group, run, inner, run.nbytes), method_(method) {
    check_width(run);
    const std::size_t depth = inner_.loops.size();
    require(along <= depth && across <= depth - along, "an inner tile is malformed");
    Loop& rows = inner_.loops[inner_.rows_at];
    rows.size = group.tile;
    batch_ = depth - along - across;
    list(js_, batch_, batch_ + along, run.nbytes, &Loop::src, &Loop::dst);
    list(is_, batch_ + along, depth, run.nbytes, &Loop::dst, &Loop::src);
  }

  void run(const Tile& tile) const override {
    Loop loops[kMaxLoops];
    std::copy_n(inner_.loops.begin(), batch_, loops);
    loops[inner_.rows_at].size = tile.rows;
    const bool batches = batch_;
    each(loops, batch_ - batches, {tile.src(run_), tile.dst(run_), 0, 0}, [&](const Position& at) {
      tile.group.kernels.transpose({at.src, at.dst, is_.rows(tile), js_.rows(tile),
                                    tile.tables.nelems[run_], method_,
                                    batches ? loops[batch_ - 1] : kOnce, tile.src_end(run_)});
    });
  }

 private:
  struct Side {
    RowTable table;
    Index per_row = 0;  // if the tile's rows are its outermost loop

    Rows rows(const Tile& tile) const {
      return table.rows(per_row ? per_row * tile.rows : table.count());
    }
  };

  // Loops that are `dense` on one side, as rows of the other.
  void list(Side& side, std::size_t first, std::size_t end, Index nbytes, Index Loop::* dense,
            Index Loop::* other) const {
    for (std::size_t k = end; k-- > first;) {
      const Loop& loop = inner_.loops[k];
      require(loop.*dense == side.table.count() * nbytes && !side.per_row,
              "a transpose needs contiguous rows");
      if (k == inner_.rows_at) side.per_row = side.table.count();
      side.table.repeat(loop.size, loop.*other);
    }
  }

  const Method method_;
  std::size_t batch_;
  Side is_, js_;
};

class ColumnsPass : public Pass {
 public:
  static constexpr std::size_t kMaxColumns = 512;

  ColumnsPass(LoopGroup& group, Runs runs, bool gathers, Method method)
      : first_(group.ends.size()), count_(runs.size()), gathers_(gathers), method_(method) {
    const Run& head = runs[0];
    check_width(head);
    Index column = 0;
    for (const Run& run : runs) {
      group.add_run(run, run.nbytes);
      const bool side_by_side =
          gathers ? run.dst == head.dst && std::ranges::equal(run.dst_strides, head.dst_strides) &&
                        run.dst_offset == head.dst_offset + column
                  : run.src == head.src && std::ranges::equal(run.src_strides, head.src_strides) &&
                        run.src_offset == head.src_offset + column;
      const Index own_stride = (gathers ? group.istrides : group.ostrides).back();
      require(side_by_side && run.nbytes == head.nbytes && own_stride == run.nbytes,
              "columns are malformed");
      column += run.nbytes;
    }
    rows_.repeat(group.tile, (gathers ? group.ostrides : group.istrides).back());
  }

  void run(const Tile& tile) const override {
    const auto address = [&](Index run) {
      return reinterpret_cast<std::uintptr_t>(gathers_ ? tile.src(run) : tile.dst(run));
    };
    Index offsets[kMaxColumns], skew = 0;
    const std::uintptr_t origin = address(first_);
    for (Index k = 0; k < count_; ++k) skew |= offsets[k] = address(first_ + k) - origin;
    const Rows columns{offsets, count_, 0, skew % kLine == 0}, rows = rows_.rows(tile.rows);
    tile.group.kernels.transpose({tile.src(first_), tile.dst(first_), gathers_ ? columns : rows,
                                  gathers_ ? rows : columns, tile.tables.nelems[first_], method_,
                                  kOnce, gathers_ ? 0 : tile.src_end(first_)});
  }

 private:
  const Index first_, count_;
  const bool gathers_;
  const Method method_;
  RowTable rows_;
};

}  // namespace

void add_transpose(LoopGroup& group, const Run& run, const InnerTile& inner, std::size_t along,
                   std::size_t across, Method method) {
  group.add_pass(std::make_unique<TransposePass>(group, run, inner, along, across, method));
}

void add_columns(LoopGroup& group, Runs runs, bool gathers, Method method) {
  require(group.tile > 0 && !runs.empty() && runs.size() <= ColumnsPass::kMaxColumns,
          "columns are malformed");
  group.add_pass(std::make_unique<ColumnsPass>(group, runs, gathers, method));
}

}  // namespace primitives
