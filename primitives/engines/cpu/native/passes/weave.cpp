// Works out a weave's shuffle tables, for the vectors that this processor has.
//
// One *period* is as many whole rows as fit a vector, or one longer row cut into vectors. Each
// vector is a lane, whose bytes come from the fewest windows that cover them.
#include <algorithm>
#include <tuple>

#include "passes.hpp"

namespace primitives {
namespace {

constexpr Index kWidestRow = 4096;

class WeavePass : public Pass {
 public:
  WeavePass(const LoopGroup& group, const std::vector<Run>& runs)
      : first_(group.ends.size()), count_(runs.size()), shuffler_(group.kernels.shuffler) {
    for (const Run& run : runs) row_bytes_ += run.nbytes;
  }

  // Whether it can be done in `budget` loads and stores for each row.
  bool prepare(const std::vector<Run>& runs, double budget) {
    const Index width = shuffler_.width;
    if (row_bytes_ < width && runs[0].dst_strides.back() != row_bytes_) return false;
    period_ = std::max<Index>(width / row_bytes_, 1);
    const std::vector<Origin> origins = trace(runs);
    const Index nbytes = origins.size();
    for (Index next = 0; next < nbytes; next += width) {
      const Index at = std::max<Index>(std::min(next, nbytes - width), 0);
      const auto begin = origins.begin() + at;
      if (!add_lane(at, {begin, begin + std::min(width, nbytes)})) return false;
    }
    double cost = 0;
    for (const Placed& lane : lanes_) cost += 1 + lane.windows * (lane.span > 32 ? 2 : 1);
    return cost <= budget * period_;
  }

  void run(const Tile& tile) const override {
    const Index done = weave(tile);
    for (Index run = first_; done < tile.rows && run < first_ + count_; ++run) {
      const Index src_stride = tile.src_stride(run), dst_stride = tile.dst_stride(run);
      tile.group.kernels.copy({tile.src(run) + done * src_stride, tile.dst(run) + done * dst_stride,
                               tile.tables.nelems[run], tile.rows - done, src_stride, dst_stride});
    }
  }

 private:
  // Weaves as many rows as make whole periods and can be read, and returns their number.
  Index weave(const Tile& tile) const {
    // A vector that is not full spills into the next rows, which must be this tile's own.
    const Index spill = period_ * row_bytes_ < shuffler_.width;
    Index repeats = (tile.rows - spill) / period_;
    Byte* const dst = tile.dst(first_);
    const Window* window = windows_.data();
    for (const Placed& placed : lanes_) {
      Lane lane;
      lane.picks = picks_.data() + (window - windows_.data()) * shuffler_.width;
      for (int w = 0; w < placed.windows && repeats; ++w, ++window) {
        const Index run = first_ + window->run, stride = tile.src_stride(run);
        lane.srcs[w] = tile.src(run) + window->offset;
        lane.src_steps[w] = period_ * stride;
        repeats = readable(tile, run, lane.srcs[w], lane.src_steps[w], repeats);
      }
      if (!repeats) break;
      lane.windows = placed.windows, lane.span = placed.span, lane.repeats = repeats;
      lane.dst = dst + placed.offset, lane.dst_step = period_ * tile.dst_stride(first_);
      shuffler_.weave(lane);
    }
    return repeats * period_;
  }

  // A byte at `offset` from a run's source goes to `place` in the period.
  struct Origin {
    Index run, offset, place;
    bool operator<(const Origin& other) const {
      return std::tie(run, offset) < std::tie(other.run, other.offset);
    }
  };
  struct Window {
    Index run, offset;
  };
  struct Placed {
    Index offset;
    int windows;
    Index span;
  };

  // Runs that walk one buffer in step can share windows, so each counts from the first such run.
  std::vector<Origin> trace(const std::vector<Run>& runs) const {
    std::vector<Origin> origins(period_ * row_bytes_);
    std::vector<Index> leaders;
    Index column = 0;
    for (Index r = 0; r < count_; column += runs[r++].nbytes) {
      const Run& run = runs[r];
      const auto in_step = [&](Index l) {
        return runs[l].src == run.src && runs[l].src_strides == run.src_strides;
      };
      const auto found = std::find_if(leaders.begin(), leaders.end(), in_step);
      const Index leader = found != leaders.end() ? *found : leaders.emplace_back(r);
      for (Index row = 0; row < period_; ++row) {
        const Index offset = bounded(__int128(row) * run.src_strides.back() + run.src_offset -
                                     runs[leader].src_offset);
        for (Index b = 0, place = row * row_bytes_ + column; b < run.nbytes; ++b)
          origins[place + b] = {leader, offset + b, place + b};
      }
    }
    return origins;
  }

  bool add_lane(Index at, std::vector<Origin> origins) {
    std::sort(origins.begin(), origins.end());
    Placed lane{at, 0, 0};
    for (const Origin& origin : origins) {
      if (!lane.windows || origin.run != windows_.back().run ||
          origin.offset >= windows_.back().offset + shuffler_.window) {
        if (++lane.windows > kMaxWindows) return false;
        windows_.push_back({origin.run, origin.offset});
        picks_.resize(picks_.size() + shuffler_.width, kNotMine);
      }
      picks_[picks_.size() - shuffler_.width + origin.place - at] =
          origin.offset - windows_.back().offset;
      lane.span = std::max(lane.span, origin.offset - windows_.back().offset + 1);
    }
    lanes_.push_back(lane);
    return true;
  }

  // A window starts at a byte that it needs, but it may end behind the source's last one.
  Index readable(const Tile& tile, Index run, const Byte* src, Index step, Index repeats) const {
    const Index room = tile.src_end(run) - reinterpret_cast<std::uintptr_t>(src) - shuffler_.window;
    if (room < 0) return 0;
    return (repeats - 1) * step <= room ? repeats : room / step + 1;
  }

  const Index first_, count_;
  const Shuffler& shuffler_;
  Index row_bytes_ = 0, period_ = 1;
  std::vector<Placed> lanes_;
  std::vector<Window> windows_;
  std::vector<Byte> picks_;
};

}  // namespace

bool add_weave(LoopGroup& group, const std::vector<Run>& runs, double budget) {
  require(group.tile > 0 && !runs.empty(), "a weave is malformed");
  Index column = 0;
  for (const Run& run : runs) {
    require(run.nbytes > 0 && !run.src_strides.empty() && !run.dst_strides.empty() &&
                run.dst == runs[0].dst && run.dst_strides == runs[0].dst_strides &&
                run.dst_offset == bounded(runs[0].dst_offset) + column,
            "a weave is malformed");
    if (run.nbytes > kWidestRow - column) return false;
    column += run.nbytes;
  }
  auto pass = std::make_unique<WeavePass>(group, runs);
  if (!pass->prepare(runs, budget)) return false;
  for (const Run& run : runs) group.add_run(run, run.nbytes);
  group.add_pass(std::move(pass));
  return true;
}

}  // namespace primitives
