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

void check_width(Index itemsize) {
  require(0 < itemsize && itemsize <= 16 && !(itemsize & (itemsize - 1)),
          "only elements of 1, 2, 4, 8 or 16 bytes transpose");
}

class TransposePass : public InnerTilePass {
 public:
  TransposePass(LoopGroup& group, const Run& run, const InnerTile& inner, std::size_t along,
                std::size_t across, Method method)
      : InnerTilePass(group, run, inner, run.nbytes),
        method_(method),
        streaming_(group.streaming && run.dst >= 0) {
    check_width(run.nbytes);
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
      tile.group.kernels.transpose(
          {at.src, at.dst, is_.rows(tile), js_.rows(tile), tile.tables.nelems[run_], method_,
           batches ? loops[batch_ - 1] : kOnce, tile.src_end(run_), streaming_});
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
  const bool streaming_;  // in a streaming loop group, unless the scheduler has staged the tile
  std::size_t batch_;
  Side is_, js_;
};

// Runs that lie side by side in one buffer are the columns of one transposition. A run that is not
// one dense column goes by way of the staging buffer, where each of its elements has a plane.
class ColumnsPass : public Pass {
 public:
  ColumnsPass(LoopGroup& group, Runs runs, bool gathers, Method method, Index itemsize, Index start)
      : first_(group.ends.size()),
        gathers_(gathers),
        method_(method),
        itemsize_(itemsize),
        start_(bounded(start)) {
    check_width(itemsize);
    const Run& head = runs[0];
    Index column = 0, staged = 0;
    for (const Run& run : runs) {
      group.add_run(run, run.nbytes);
      const bool side_by_side =
          gathers ? run.dst == head.dst && std::ranges::equal(run.dst_strides, head.dst_strides) &&
                        run.dst_offset == head.dst_offset + column
                  : run.src == head.src && std::ranges::equal(run.src_strides, head.src_strides) &&
                        run.src_offset == head.src_offset + column;
      require(side_by_side && run.nbytes <= kLine && run.nbytes % itemsize == 0,
              "columns are malformed");
      const Index stride = (gathers ? group.istrides : group.ostrides).back();
      Part& part = parts_.emplace_back(Part{run.nbytes / itemsize, stride, -1});
      if (part.columns > 1) part.rows = table_for(group.tile, stride);
      column += run.nbytes, staged += is_direct(part) ? 0 : part.columns;
    }
    rows_.repeat(group.tile, (gathers ? group.ostrides : group.istrides).back());
    if (!staged) return;
    pitch_ = ((group.tile * itemsize + kLine - 1) / kLine | 1) * kLine;  // Odd, to use every set.
    group.stage({start_, start_ + std::min(staged, kMaxColumns) * pitch_});
    plane_rows_.repeat(std::min(staged, kLine), pitch_);
  }

  void run(const Tile& tile) const override {
    for (std::size_t first = 0, end = 0; first < parts_.size(); first = end) {
      // The columns of so many parts as the table holds.
      Index offsets[kMaxColumns], count = 0, skew = 0;
      const Byte* const origin = gathers_ ? tile.src(first_ + first) : tile.dst(first_ + first);
      for (Index plane = 0; end < parts_.size() && count + parts_[end].columns <= kMaxColumns;
           ++end) {
        const Part& part = parts_[end];
        for (Index k = 0; k < part.columns; ++k) {
          const Byte* const column = is_direct(part) ? own(tile, end) : plane_at(tile, plane++);
          skew |= offsets[count++] = std::uintptr_t(column) - std::uintptr_t(origin);
        }
      }
      const Rows columns{offsets, count, 0, skew % kLine == 0}, rows = rows_.rows(tile.rows);
      if (gathers_) exchange_planes(tile, first, end);
      tile.group.kernels.transpose({tile.src(first_ + first), tile.dst(first_ + first),
                                    gathers_ ? columns : rows, gathers_ ? rows : columns, itemsize_,
                                    method_, kOnce, gathers_ ? 0 : tile.src_end(first_)});
      if (!gathers_) exchange_planes(tile, first, end);
    }
  }

 private:
  static constexpr Index kMaxColumns = 512;

  // A run on its own side, and the place of its rows among the `tables_`.
  struct Part {
    Index columns, stride, rows;
  };

  bool is_direct(const Part& part) const { return part.columns == 1 && part.stride == itemsize_; }

  Byte* own(const Tile& tile, Index part) const {
    return gathers_ ? const_cast<Byte*>(tile.src(first_ + part)) : tile.dst(first_ + part);
  }

  Byte* plane_at(const Tile& tile, Index plane) const {
    return tile.staging + start_ + plane * pitch_;
  }

  Index table_for(Index rows, Index stride) {
    for (const Part& known : parts_)
      if (known.rows >= 0 && known.stride == stride) return known.rows;
    tables_.emplace_back().repeat(rows, stride);
    return tables_.size() - 1;
  }

  void exchange_planes(const Tile& tile, std::size_t first, std::size_t end) const {
    const Kernels& kernels = tile.group.kernels;
    const Index size = itemsize_;
    for (Index plane = 0; first < end; ++first) {
      const Part& part = parts_[first];
      if (is_direct(part)) continue;
      Byte *src = own(tile, first), *dst = plane_at(tile, plane);
      if (!gathers_) std::swap(src, dst);
      plane += part.columns;
      if (part.columns == 1) {
        kernels.copy({src, dst, size, tile.rows, gathers_ ? part.stride : size,
                      gathers_ ? size : part.stride});
        continue;
      }
      const Rows rows = tables_[part.rows].rows(tile.rows), planes = plane_rows_.rows(part.columns);
      kernels.transpose({src, dst, gathers_ ? rows : planes, gathers_ ? planes : rows, size,
                         Method::fold, kOnce, gathers_ ? tile.src_end(first_ + first) : 0});
    }
  }

  const Index first_;
  const bool gathers_;
  const Method method_;
  const Index itemsize_, start_;
  Index pitch_ = 0;
  std::vector<Part> parts_;
  std::vector<RowTable> tables_;
  RowTable rows_, plane_rows_;
};

}  // namespace

void add_transpose(LoopGroup& group, const Run& run, const InnerTile& inner, std::size_t along,
                   std::size_t across, Method method) {
  group.add_pass(std::make_unique<TransposePass>(group, run, inner, along, across, method));
}

void add_columns(LoopGroup& group, Runs runs, bool gathers, Method method, Index itemsize,
                 Index start) {
  require(group.tile > 0 && !runs.empty(), "columns are malformed");
  group.add_pass(std::make_unique<ColumnsPass>(group, runs, gathers, method, itemsize, start));
}

}  // namespace primitives
