// One strided copy with no plan: a single kernel under plain loops, on the calling thread.
#pragma once

#include "inner_tile.hpp"

namespace primitives {

class UnplannedCopy {
 public:
  // `loops` are in the destination's order, outermost first.
  UnplannedCopy(std::span<const Loop> loops, Index itemsize) : itemsize_(itemsize), run_(itemsize) {
    for (const Loop& loop : loops) {
      if (loop.size == 1) continue;
      if (loops_.empty() || loops_.back().src != loop.size * loop.src ||
          loops_.back().dst != loop.size * loop.dst) {
        loops_.push_back(loop);
      } else {
        loops_.back() = {loops_.back().size * loop.size, loop.src, loop.dst, 0, 0};
      }
    }
    if (!loops_.empty() && loops_.back().src == run_ && loops_.back().dst == run_)
      run_ *= loops_.back().size, loops_.pop_back();
    if (loops_.empty()) loops_.push_back(kOnce);
    Loop& inner = loops_.back();
    if (loops_.size() < 2) return;
    Loop& next = loops_.end()[-2];
    Loop* const along = std::ranges::find(loops_.begin(), &inner, run_, &Loop::src);
    transposes_ =
        along != &inner && inner.dst == run_ && inner.src && run_ <= 16 && !(run_ & (run_ - 1));
    if (transposes_) {
      std::rotate(along, along + 1, &inner);
    } else if (inner.size < kLongLoop && next.size > inner.size) {
      std::swap(inner, next), swapped_ = true;
    }
  }

  // Whether it does no more than walk a long loop element by element.
  bool is_elementwise() const { return !transposes_ && !swapped_ && run_ == itemsize_; }
  bool transposes() const { return transposes_; }
  Index run() const { return run_; }

  void operator()(const Kernels& kernels, const Byte* src, Byte* dst) const {
    const Loop inner = loops_.back();
    if (!transposes_) {
      return each(loops_.data(), loops_.size() - 1, {src, dst, 0, 0}, [&](const Position& at) {
        kernels.copy({at.src, at.dst, run_, inner.size, inner.src, inner.dst});
      });
    }
    const Loop along = loops_.end()[-2];
    Index offsets[2][kLine];
    for (Index k = 0; k < std::min(inner.size, kLine); ++k) offsets[0][k] = k * inner.src;
    for (Index k = 0; k < std::min(along.size, kLine); ++k) offsets[1][k] = k * along.dst;
    const Rows is{offsets[0], inner.size, inner.src, inner.src % kLine == 0},
        js{offsets[1], along.size, along.dst, along.dst % kLine == 0};
    const std::size_t depth = loops_.size() - 2;
    const Loop batch = depth ? loops_[depth - 1] : kOnce;
    each(loops_.data(), depth - (depth > 0), {src, dst, 0, 0}, [&](const Position& at) {
      kernels.transpose({at.src, at.dst, is, js, run_, Method::along_dst, batch, 0});
    });
  }

 private:
  // A loop of so many steps pays for a kernel's call.
  static constexpr Index kLongLoop = 8;

  Loops loops_;
  Index itemsize_, run_;
  bool transposes_ = false, swapped_ = false;
};

}  // namespace primitives
