// Works out the shuffle tables of a weave's mirror.
#include <algorithm>

#include "passes.hpp"

namespace primitives {
namespace {

class DealPass : public Pass {
 public:
  DealPass(LoopGroup& group, const std::vector<Run>& runs)
      : first_(group.ends.size()), count_(runs.size()) {
    const Run& head = runs[0];
    for (const Run& run : runs) {
      group.add_run(run, run.nbytes);
      require(run.src == head.src && run.src_strides == head.src_strides &&
                  run.src_offset == head.src_offset + span_ && run.nbytes <= kLine - span_ &&
                  group.ostrides.back() == run.nbytes,
              "a deal is malformed");
      span_ += run.nbytes;
    }
    const Index stride = group.istrides.back();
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
    tile.group.kernels.deal(deal);
  }

 private:
  const Index first_;
  const int count_;
  Index span_ = 0, period_;
  std::vector<Byte> picks_;
};

}  // namespace

void add_deal(LoopGroup& group, const std::vector<Run>& runs) {
  require(group.kernels.deal && group.tile > 0 && runs.size() >= 2 && runs.size() <= kMaxWindows,
          "a deal is malformed");
  group.add_pass(std::make_unique<DealPass>(group, runs));
}

}  // namespace primitives
