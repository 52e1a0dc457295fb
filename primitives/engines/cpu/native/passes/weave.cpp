// Works out a weave's shuffle tables, for the vectors that this processor has.
//
// A *row* is contiguous bytes of the destination. One *period* is as many rows as fit a vector, or
// one longer row cut into vectors. Each vector is a lane, whose bytes come from the fewest windows
// that cover them.
#include <algorithm>
#include <cstring>
#include <tuple>

#include "inner_tile.hpp"

namespace primitives {

constexpr Index kWidestRow = 4096, kTurn = 8192;
constexpr std::size_t kRemembered = 32;

// A byte at `offset` from a run's source goes to `place` in the period.
struct Origin {
  Index run, offset, place;
  bool operator==(const Origin&) const = default;
  bool operator<(const Origin& other) const {
    return std::tie(run, offset) < std::tie(other.run, other.offset);
  }
};

using Origins = Few<Origin, kLine>;

struct Window {
  Index run, offset, span;
};

struct Placed {
  Index offset, span;
  int windows;
};

// The shuffles for one period. `steps` has each run's source stride from one row to the next.
struct WeaveTables {
  WeaveTables(const Shuffler& shuffler, const Origins& row, Indices steps, Index period)
      : row(row), steps(steps), period(period) {
    std::vector<Origin> origins;
    for (Index k = 0; k < period; ++k)
      for (const auto& [run, offset, place] : row)
        origins.push_back(
            {run, bounded(offset + __int128(k) * steps[run]), place + k * Index(row.size())});
    const Index nbytes = origins.size(), width = shuffler.width;
    for (Index next = 0; next < nbytes && fits; next += width) {
      const Index at = std::max<Index>(std::min(next, nbytes - width), 0);
      add_lane(shuffler, at,
               {origins.begin() + at, origins.begin() + std::min(at + width, nbytes)});
    }
  }

  void add_lane(const Shuffler& shuffler, Index at, std::vector<Origin> origins) {
    std::sort(origins.begin(), origins.end());
    Placed lane{at, 0, 0};
    for (const Origin& origin : origins) {
      if (!lane.windows || origin.run != windows.back().run ||
          origin.offset >= windows.back().offset + shuffler.window) {
        fits &= ++lane.windows <= kMaxWindows;
        windows.push_back({origin.run, origin.offset, 0});
        picks.resize(picks.size() + shuffler.width, kNotMine);
      }
      Window& window = windows.back();
      picks[picks.size() - shuffler.width + origin.place - at] = origin.offset - window.offset;
      window.span = origin.offset - window.offset + 1;
      lane.span = std::max(lane.span, window.span);
    }
    lanes.push_back(lane);
  }

  const Few<Origin, 1> row;
  const Few<Index> steps;
  const Index period;
  bool fits = true;
  std::vector<Placed> lanes;
  std::vector<Window> windows;
  std::vector<Byte> picks;
};

namespace {

std::shared_ptr<const WeaveTables> find_tables(WeaveMemo& memo, const Shuffler& shuffler,
                                               const Origins& row, Indices steps, Index period) {
  for (const auto& known : memo)
    if (known->period == period && std::ranges::equal(known->row, row) &&
        (period == 1 || std::ranges::equal(known->steps, steps)))
      return known;
  if (memo.size() == kRemembered) memo.erase(memo.begin());
  return memo.emplace_back(std::make_shared<WeaveTables>(shuffler, row, steps, period));
}

// One row, repeated by the last of some loops.
class Weaving {
 public:
  Weaving(WeaveMemo& memo, const Shuffler& shuffler, const Origins& row, const Loops& loops,
          Indices steps, Index period)
      : shuffler_(shuffler), loops_(loops), steps_(steps), row_(row.size()) {
    const Loop& rows = loops_.back();
    const Index width = shuffler.width;
    if (rows.dst == row_) period_ = std::clamp<Index>(std::min(period, width / row_), 1, rows.size);
    tables_ = find_tables(memo, shuffler, row, steps, period_);
    // A vector that is not full may spill into the rows that follow, if they are this tile's own.
    const Index nbytes = period_ * row_, spare = rows.dst == row_ ? rows.size * row_ - width : -1;
    whole_ = nbytes >= width ? rows.size / period_ : spare < 0 ? 0 : spare / nbytes + 1;
  }

  bool fits() const { return tables_->fits; }

  void run(const Tile& tile, Index first) const {
    const Byte* const origin = tile.src(first);
    const Index rows = loops_.back().size, done = whole_ * period_, left = rows - done;
    each(loops_.data(), loops_.size() - 2, {origin, tile.dst(first), 0, 0},
         [&](const Position& at) {
           const Sheet sheet{tile, first, at.src - origin, at.dst};
           if (whole_) weave(sheet, 0, whole_, shuffler_.width);
           if (left >= period_) weave(sheet, done, left / period_, period_ * row_);
           // The last period moves back to end with the last row.
           if (left % period_) weave(sheet, rows - period_, 1, period_ * row_);
         });
  }

 private:
  // The two innermost loops, at one place in the others.
  struct Sheet {
    const Tile& tile;
    Index first, shift;
    Byte* dst;
  };

  void weave(const Sheet& sheet, Index row, Index repeats, Index stored) const {
    const Loop& batch = loops_.end()[-2];
    // The lanes of one run read the same lines, so they take turns while those are in L1.
    const bool shares = tables_->lanes.size() > 1 && steps_.size() == 1;
    const Index turn = shares ? std::max<Index>(kTurn / row_, 16) : repeats * batch.size;
    for (Index b = 0, items; b < batch.size; b += items) {
      items = std::clamp<Index>(turn / repeats, 1, batch.size - b);
      const Sheet part{sheet.tile, sheet.first, sheet.shift + b * batch.src,
                       sheet.dst + b * batch.dst};
      for (Index r = 0; r < repeats; r += turn)
        weave_lanes(part, row + r * period_, std::min(turn, repeats - r), stored,
                    {items, batch.src, batch.dst, 0, 0});
    }
  }

  void weave_lanes(const Sheet& sheet, Index row, Index repeats, Index stored,
                   const Loop& batch) const {
    const Loop& rows = loops_.back();
    const Window* windows = tables_->windows.data();
    for (const Placed& placed : tables_->lanes) {
      Lane lane;
      std::uintptr_t ends[kMaxWindows];
      for (int w = 0; w < placed.windows; ++w) {
        const Index run = sheet.first + windows[w].run, step = steps_[windows[w].run];
        lane.srcs[w] = sheet.tile.src(run) + sheet.shift + row * step + windows[w].offset;
        lane.src_steps[w] = period_ * step, ends[w] = sheet.tile.src_end(run);
      }
      lane.picks = tables_->picks.data() + (windows - tables_->windows.data()) * shuffler_.width;
      lane.windows = placed.windows, lane.span = placed.span;
      lane.dst = sheet.dst + row * rows.dst + placed.offset, lane.dst_step = period_ * rows.dst;
      lane.repeats = repeats, lane.stored = stored, lane.batch = batch;
      weave_within(lane, windows, ends);
      windows += placed.windows;
    }
  }

  // A window starts at a byte that it needs, but may end behind the source's last one. So the work
  // is halved until each such window stands still, and then that is read from a copy.
  void weave_within(Lane& lane, const Window* windows, const std::uintptr_t* ends) const {
    const Index across = std::max<Index>((lane.batch.size - 1) * lane.batch.src, 0);
    unsigned unsafe = 0;
    bool moves = false;
    for (int w = 0; w < lane.windows; ++w) {
      const Index along = (lane.repeats - 1) * lane.src_steps[w];
      const Index last = across + std::max<Index>(along, 0) + shuffler_.window;
      if (std::uintptr_t(lane.srcs[w]) + last > ends[w]) unsafe |= 1u << w, moves |= along != 0;
    }
    unsafe ? weave_near_end(lane, windows, ends, unsafe, moves) : shuffler_.weave(lane);
  }

  // These two leave the lane as they found it, since a copy of it would wait for the stores.
  __attribute__((noinline)) void weave_near_end(Lane& lane, const Window* windows,
                                                const std::uintptr_t* ends, unsigned unsafe,
                                                bool moves) const {
    const bool by_batch = lane.batch.size > 1 && lane.batch.src;
    if (!by_batch && !moves) return weave_copies(lane, windows, unsafe);
    Index& size = by_batch ? lane.batch.size : lane.repeats;
    const auto advance = [&](Index n) {
      for (int w = 0; w < lane.windows; ++w)
        lane.srcs[w] += n * (by_batch ? lane.batch.src : lane.src_steps[w]);
      lane.dst += n * (by_batch ? lane.batch.dst : lane.dst_step);
    };
    const Index all = size, half = size /= 2;
    weave_within(lane, windows, ends);
    advance(half), size = all - half;
    weave_within(lane, windows, ends);
    advance(-half), size = all;
  }

  __attribute__((noinline)) void weave_copies(Lane& lane, const Window* windows,
                                              unsigned unsafe) const {
    Byte copies[kMaxWindows][kLine];
    const Byte* own[kMaxWindows];
    for (int w = 0; w < lane.windows; ++w) {
      own[w] = lane.srcs[w];
      if (unsafe >> w & 1)
        std::memcpy(copies[w], own[w], windows[w].span), lane.srcs[w] = copies[w];
    }
    shuffler_.weave(lane);
    for (int w = 0; w < lane.windows; ++w) lane.srcs[w] = own[w];
  }

  const Shuffler& shuffler_;
  const Loops loops_;
  const Few<Index> steps_;
  const Index row_;
  Index period_ = 1, whole_;  // `whole_` periods are stored as whole vectors
  std::shared_ptr<const WeaveTables> tables_;
};

// Each byte of a row. Runs that walk one buffer in step count from the first, and share windows.
Origins trace(Runs runs, std::span<const Loop> row_loops) {
  Origins row;
  Few<Index> leaders;
  for (const Run& run : runs) {
    require(run.nbytes > 0 && run.nbytes <= kWidestRow - Index(row.size()) &&
                !run.src_strides.empty() && !run.dst_strides.empty() && run.dst == runs[0].dst &&
                std::ranges::equal(run.dst_strides, runs[0].dst_strides) &&
                run.dst_offset == bounded(runs[0].dst_offset) + Index(row.size()),
            "a weave is malformed");
    const auto found = std::find_if(leaders.begin(), leaders.end(), [&](Index l) {
      return runs[l].src == run.src && std::ranges::equal(runs[l].src_strides, run.src_strides);
    });
    const Index leader = found != leaders.end() ? *found : &run - &runs[0];
    if (found == leaders.end()) leaders.push_back(leader);
    const Index offset = bounded(__int128(run.src_offset) - runs[leader].src_offset);
    for (Index b = 0; b < run.nbytes; ++b) row.push_back({leader, offset + b, Index(row.size())});
  }
  for (std::size_t k = row_loops.size(); k--;) {
    const auto [size, src, dst, src_scale, dst_scale] = row_loops[k];
    require(dst == Index(row.size()) && size > 0 && size <= kWidestRow / dst,
            "a weave is malformed");
    for (Index at = dst; at < size * dst; ++at)
      row.push_back({0, bounded(__int128(row[at - dst].offset) + src), at});
  }
  return row;
}

class WeavePass : public Pass {
 public:
  WeavePass(Index first, Weaving whole, Weaving last)
      : first_(first), whole_(std::move(whole)), last_(std::move(last)) {}

  void run(const Tile& tile) const override {
    (tile.rows == tile.group.tile ? whole_ : last_).run(tile, first_);
  }

 private:
  const Index first_;
  const Weaving whole_, last_;
};

}  // namespace

bool add_weave(LoopGroup& group, Runs runs, InnerTile inner, std::size_t depth, Index period,
               WeaveMemo& memo) {
  inner.check(group);
  require(!runs.empty() && depth < inner.loops.size() - inner.rows_at &&
              (runs.size() == 1 || inner.loops.size() == 1),
          "a weave is malformed");
  Loops loops = inner.loops;
  loops[inner.rows_at].size = 1;
  const Origins row = trace(runs, {loops.end() - depth, loops.end()});
  inner.loops.resize(loops.size() - depth);
  Loop& rows = inner.loops[inner.rows_at];
  rows.src = bounded(runs[0].src_strides.back()), rows.dst = bounded(runs[0].dst_strides.back());

  const auto weaving = [&](Index count) {
    Loops around = inner.merged(count, kOnce);
    Few<Index> steps{around.back().src};
    for (std::size_t r = 1; r < runs.size(); ++r)
      steps.push_back(count > 1 ? bounded(runs[r].src_strides.back()) : 0);
    return Weaving(memo, group.kernels.shuffler, row, around, steps, period);
  };
  Weaving whole = weaving(group.tile);
  Weaving last = group.last_tile() == group.tile ? whole : weaving(group.last_tile());
  if (!whole.fits() || !last.fits()) return false;
  group.add_pass(std::make_unique<WeavePass>(group.ends.size(), std::move(whole), std::move(last)));
  for (const Run& run : runs) group.add_run(run, run.nbytes, loops);
  return true;
}

}  // namespace primitives
