// Works out the shuffle tables of a weave's mirror.
#include <algorithm>

#include "stages.hpp"

namespace primitives {
namespace {

class DealStage : public Stage {
 public:
  DealStage(Sweep& sweep, const std::vector<Run>& runs)
      : first_(sweep.ends.size()), count_(runs.size()) {
    const Run& head = runs[0];
    for (const Run& run : runs) {
      sweep.add_run(run, run.nbytes);
      require(run.src == head.src && run.src_strides == head.src_strides &&
                  run.src_offset == head.src_offset + span_ && run.nbytes <= kLine - span_ &&
                  sweep.ostrides.back() == run.nbytes,
              "a deal is malformed");
      span_ += run.nbytes;
    }
    const Index stride = sweep.istrides.back();
    period_ = stride < span_ ? 1 : (kLine - span_) / stride + 1;
    for (const Run& run : runs) {
      for (Index k = 0; k < kLine; ++k) {
        const Index row = std::min(k / run.nbytes, period_ - 1);
        picks_.push_back(Byte(row * stride + run.src_offset - head.src_offset + k % run.nbytes));
      }
    }
  }

  void run(const Tile& tile) const override {
    Deal deal{tile.src(first_),
              tile.src_stride(first_),
              span_,
              tile.rows,
              period_,
              {},
              tile.tables.nelems + first_,
              picks_.data(),
              count_};
    for (int k = 0; k < count_; ++k) deal.dsts[k] = tile.dst(first_ + k);
    tile.sweep.kernels.deal(deal);
  }

 private:
  const Index first_;
  const int count_;
  Index span_ = 0, period_;
  std::vector<Byte> picks_;
};

}  // namespace

void add_deal(Sweep& sweep, const std::vector<Run>& runs) {
  require(sweep.kernels.deal && sweep.tile > 0 && runs.size() >= 2 && runs.size() <= kMaxWindows,
          "a deal is malformed");
  sweep.add_stage(std::make_unique<DealStage>(sweep, runs));
}

}  // namespace primitives
