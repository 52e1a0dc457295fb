#include "footprints.hpp"

#include <algorithm>

#include "loop_group.hpp"

namespace primitives {
namespace {

struct Lister {
  Lookahead::Span *next, *end;
  Index rows, lines = 0;

  Index size(const Loop& loop) const { return loop.size ? loop.size : rows; }

  void spans(std::uintptr_t at, Index width, const Loop* first, const Loop* last) {
    const Loop outer = first < last ? last[-1] : Loop{1, 0, 0, 0, 0};
    for (Index i = size(outer); i-- && next < end; at += outer.src) {
      if (last - first > 1) {
        spans(at, width, first, last - 1);
      } else {
        *next++ = {at & -kLine, at + width}, lines += (at % kLine + width + kLine - 1) / kLine;
      }
    }
  }
};

}  // namespace

void Footprints::add(Index run, Index buffer, Index offset, Index nbytes,
                     std::span<const Index> strides, std::span<const Loop> inner) {
  Footprint own{run, buffer, offset, offset, offset + nbytes, Few<Index>(strides), {}};
  if (strides.back()) own.loops.push_back({0, strides.back(), 0, 0, 0});
  for (const Loop& loop : inner)
    if (loop.size > 1 && loop.src) own.loops.push_back(loop);
  std::ranges::sort(own.loops, {}, [](const Loop& loop) { return std::abs(loop.src); });

  // The parts of a split read the same lines.
  const auto alike = [](const Loop& a, const Loop& b) {
    return a.size == b.size && a.src == b.src;
  };
  for (std::size_t k = all_.size(); k && k + 8 > all_.size(); --k) {
    Footprint& known = all_[k - 1];
    if (known.buffer != buffer || !std::ranges::equal(known.strides, strides) ||
        !std::ranges::equal(known.loops, own.loops, alike) || own.first - kLine > known.end ||
        known.first - kLine > own.end)
      continue;
    known.first = std::min(known.first, own.first), known.end = std::max(known.end, own.end);
    return;
  }
  all_.push_back(own);
}

Lookahead Footprints::lookahead(const Tile& tile, Index streamed,
                                std::span<Lookahead::Span> room) const {
  Lister lister{room.data(), room.data() + room.size(), tile.rows};
  for (const Footprint& x : all_) {
    std::uintptr_t at = reinterpret_cast<std::uintptr_t>(tile.src(x.run)) + (x.first - x.origin);
    Index width = x.end - x.first;
    const Loop* loop = x.loops.begin();
    for (; loop != x.loops.end() && std::abs(loop->src) < width + kLine; ++loop) {
      const Index reach = (lister.size(*loop) - 1) * loop->src;
      at += std::min<Index>(reach, 0), width += std::abs(reach);
    }
    lister.spans(at, std::min(width, kStagingBytes), loop, x.loops.end());
  }
  // Where far more is read than written, the passes had better read the rest as they compute.
  const Index pace = lister.lines * Lookahead::kUnit / streamed + 1;
  return {{}, room.data(), lister.next, std::min(pace, 2 * Lookahead::kUnit / kLine), 0};
}

}  // namespace primitives
