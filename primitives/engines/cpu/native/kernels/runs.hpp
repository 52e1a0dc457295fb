// The simple concat's kernels, which read its tables: row by row, or run by run within a tile.
#pragma once

#include "copy.hpp"

namespace primitives {
namespace {

// A place in a table's outer loops. `Depth` is their number, or 0 for any.
template <int Depth>
struct Row {
  const RunTables t;
  Index index[Depth ? Depth : kMaxLoops];

  INLINE explicit Row(const RunTables& tables) : t(tables) {}
  INLINE int depth() const { return Depth ? Depth : t.depth; }
  INLINE const Byte* src(Index run) const { return t.iptrs[run] + offset(t.istrides, run); }
  INLINE Byte* dst(Index run) const { return t.optrs[run] + offset(t.ostrides, run); }

  INLINE Index offset(const Index* strides, Index run) const {
    Index sum = 0;
    for (int d = 0; d < depth(); ++d) sum += index[d] * strides[run * depth() + d];
    return sum;
  }
  INLINE void seek(Index row) {
    for (int d = depth(); --d; row /= t.counts[d]) index[d] = row % t.counts[d];
    index[0] = row;
  }
  INLINE void advance() {
    int d = depth() - 1;
    for (; ++index[d] == t.counts[d] && d; --d) index[d] = 0;
  }
};

// The bytes `begin` to `end` of one row.
template <bool Streaming, int Depth>
void copy_within_row(const Row<Depth>& row, Index begin, Index end) {
  const Index* starts = row.t.starts;
  Index run = 0;
  for (Index above = row.t.runs; above - run > 1;) {
    const Index middle = (run + above) / 2;
    (starts[middle] <= begin ? run : above) = middle;
  }
  for (; begin < end; begin = starts[++run]) {
    const Index skip = begin - starts[run], n = min(row.t.nelems[run] - skip, end - begin);
    copy_apart<Streaming>(row.dst(run) + skip, row.src(run) + skip, n);
  }
}

// Whether the runs, of a line or more on average, write one unbroken range.
INLINE bool splices(const RunTables& t) {
  if (t.starts[t.runs] < t.runs * kLine) return false;
  for (Index run = 0; run < t.runs; ++run) {
    if (t.optrs[run] - t.optrs[0] != t.starts[run]) return false;
    for (Index d = t.depth, dense = t.starts[t.runs]; d--; dense *= t.counts[d])
      if (t.counts[d] > 1 && t.ostrides[run * t.depth + d] != dense) return false;
  }
  return true;
}

template <bool Streaming, int Depth>
NOINLINE void copy_rows_of_runs(const RunTables& tables, Index first, Index rows) {
  Row<Depth> row{tables};
  row.seek(first);
  const Index runs = tables.runs, *const nelems = tables.nelems;
  // In L1 a store that straddles lines costs less than the splicing would.
  const bool large = Streaming || tables.starts[runs] >= runs * kLongRun || rows * runs > 256;
  // Masked loads need few streams. Without them, a few rows pay for the look at every run.
  if (large && (runs <= kFewStreams || (kVector < kLine && rows >= 4)) && splices(tables)) {
    Index lengths = 0;
    for (Index run = 0; run < runs; ++run) lengths |= nelems[run];
    LineWriter<Streaming> writer(row.dst(0), lengths);
    for (; rows--; row.advance())
      for (Index run = 0; run < runs; ++run) {
        // The processor does not foresee masked loads, and a short run has little else.
        for (Index at = 0; Streaming && at < min(nelems[run], kLongRun); at += kLine)
          prefetch(row.src(run), at + 4 * kLongRun);
        writer.append(row.src(run), nelems[run]);
      }
    writer.flush();
  } else {
    for (; rows--; row.advance())
      for (Index run = 0; run < runs; ++run)
        copy_apart<Streaming>(row.dst(run), row.src(run), nelems[run]);
  }
}

template <bool Streaming, int Depth>
void copy_runs_as(const RunTables& tables, Index begin, Index end) {
  const Index width = tables.starts[tables.runs];
  if (Depth == 1 && end - begin == width * tables.counts[0])  // A tiny job cannot afford to divide.
    return copy_rows_of_runs<Streaming, Depth>(tables, 0, tables.counts[0]);
  Index first = begin / width;
  const Index last = end / width;
  const auto copy_part = [&](Index index, Index from, Index to) {
    Row<Depth> row{tables};
    row.seek(index);
    copy_within_row<Streaming>(row, from, to);
  };
  if (first == last) return copy_part(first, begin % width, end % width);
  if (begin % width) copy_part(first++, begin % width, width);
  if (first < last) copy_rows_of_runs<Streaming, Depth>(tables, first, last - first);
  if (end % width) copy_part(last, 0, end % width);
}

void copy_runs(const RunTables& tables, Index begin, Index end, bool streaming) {
  if (begin == end) return;
  if (tables.depth == 1) {
    (streaming ? copy_runs_as<true, 1> : copy_runs_as<false, 1>)(tables, begin, end);
  } else {
    (streaming ? copy_runs_as<true, 0> : copy_runs_as<false, 0>)(tables, begin, end);
  }
}

template <int Depth>
void copy_tile_as(const RunTables& tables, const RunTile tile) {
  Row<Depth> in{tables}, out{tables};
  const int depth = in.depth();
  for (int d = 0; d < depth; ++d) in.index[d] = tile.src.index[d], out.index[d] = tile.dst.index[d];
  for (Index row = 0; row < tile.rows; row += tile.row_block) {
    const Index rows = min(tile.row_block, tile.rows - row);
    for (Index run = tile.first; run < tile.end; ++run) {
      const Index last = (run + 1) * depth - 1;
      const Index n = in.t.nelems[run], stride = in.t.ostrides[last];
      const bool is_continued = n < 32 && run + 1 < tile.end &&
                                out.dst(run + 1) == out.dst(run) + n &&
                                in.t.ostrides[last + depth] == stride;
      copy_rows({in.src(run) + tile.src.shift, out.dst(run) + tile.dst.shift, n, rows,
                 in.t.istrides[last], stride},
                is_continued ? in.t.nelems[run + 1] : 0);
    }
    in.index[depth - 1] += rows, out.index[depth - 1] += rows;
  }
}

void copy_tile(const RunTables& tables, const RunTile& tile) {
  (tables.depth == 1 ? copy_tile_as<1> : copy_tile_as<0>)(tables, tile);
}

}  // namespace
}  // namespace primitives
