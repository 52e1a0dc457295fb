#include "loop_group.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <optional>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace primitives {
namespace {

// Weaves and streams load past either end of the staging buffer, and stay within this.
struct ThreadBuffers {
  HeldLines held;
  Lookahead::Span upcoming[4096];
  alignas(4096) Byte pages[4096 + kStagingBytes + 4096];

  // A masked access takes a hundred times as long if a page that it leaves out is not mapped yet.
  Byte* staging(Index used) { return pages[4095] = pages[4096 + used + kLine] = 0, pages + 4096; }
};

// Not a thread_local: the C library allocates those on first use, and aborts if it cannot.
const pthread_key_t staging_key = [] {
  pthread_key_t key;
  pthread_key_create(&key, std::free);
  return key;
}();

ThreadBuffers* buffers() { return static_cast<ThreadBuffers*>(pthread_getspecific(staging_key)); }

// Frameworks may have told this thread to flush subnormals, and results must not depend on that.
class DefaultRounding {
#if defined(__x86_64__)
 public:
  explicit DefaultRounding(bool needed) : before_(needed ? _mm_getcsr() : kDefault) {
    if (differs()) _mm_setcsr(kDefault);
  }
  ~DefaultRounding() {
    if (differs()) _mm_setcsr(before_);
  }

 private:
  static constexpr unsigned kDefault = 0x1f80, kFlags = 0x3f;
  bool differs() const { return (before_ & ~kFlags) != kDefault; }
  const unsigned before_;
#else
 public:
  explicit DefaultRounding(bool) {}
#endif
};

}  // namespace

// But for the held lines' addresses, its pages cost nothing until a loop group touches them.
bool reserve_staging() noexcept {
  if (buffers()) return true;
  void* memory = std::aligned_alloc(alignof(ThreadBuffers), sizeof(ThreadBuffers));
  if (memory && pthread_setspecific(staging_key, new (memory) ThreadBuffers)) std::free(memory);
  return buffers();
}

HeldLines& held_lines() { return buffers()->held; }

void Reach::repeat(Index size, Index stride) {
  require(size > 0, "a loop in the plan has no iterations");
  Index& side = stride < 0 ? first : end;
  side = bounded(side + __int128(size - 1) * bounded(stride));
}

void Reach::include(Reach other) {
  if (other.empty()) return;
  *this = empty() ? other : Reach{std::min(first, other.first), std::max(end, other.end)};
}

LoopGroup::LoopGroup(const Kernels& kernels, Indices given, Index tile_rows, Index cost,
                     bool streaming)
    : kernels(kernels), counts(given), tile(tile_rows), cost(cost), streaming(streaming) {
  if (counts.empty()) counts.push_back(1);
  require(counts.size() <= kMaxLoops, "the plan has too many loops");
  require(tile >= 0 && tile <= kStagingBytes, "a tile has too many rows");
  require(bounded(cost) > 0, "a loop group moves nothing");
  for (Index count : counts) {
    require(count > 0, "a loop in the plan has no iterations");
    rows_ = bounded(__int128(rows_) * count);
  }
  tile = std::min(tile, counts.back());
}

Index LoopGroup::add_run(const Run& run, Index src_bytes, std::span<const Loop> inner,
                         Index Loop::* halves) {
  require(run.nbytes > 0, "a run in the plan has no bytes");
  require(run.src >= kRanges && run.dst >= kRanges && run.dst != kConstants,
          "the plan names a buffer that it lacks");
  const auto side = [&](Index buffer, Index offset, Index nbytes, Indices strides,
                        Index Loop::* stride) {
    static constexpr Index kNone[kMaxLoops] = {};
    if (strides.empty() && rows_ == 1) strides = {kNone, counts.size()};
    require(strides.size() == counts.size(), "a run needs one stride for each loop");
    Reach reach{bounded(offset), bounded(__int128(offset) + nbytes)};
    for (const Loop& loop : inner) reach.repeat(loop.size, loop.*stride);
    if (buffer == kStaging) {
      require(tile > 0, "only tiles can be staged");
      reach.repeat(tile, strides.back());
      stage(reach);
    } else {
      for (std::size_t d = 0; d < counts.size(); ++d) reach.repeat(counts[d], strides[d]);
    }
    require(!indexing || (buffer >= 0 && !strides.back()), "an indexed run is malformed");
    reach = widened(reach, stride == &Loop::src ? Indexing::src : Indexing::dst);
    if (stride == halves) reach = {reach.first >> 1, (reach.end + 1) >> 1};
    return std::pair(reach, strides);
  };
  const auto [src_reach, ins] =
      side(run.src, run.src_offset, src_bytes, run.src_strides, &Loop::src);
  const auto [dst_reach, outs] =
      side(run.dst, run.dst_offset, run.nbytes, run.dst_strides, &Loop::dst);
  const Index row_bytes = bounded(__int128(starts.back()) + run.nbytes);
  bounded(__int128(rows_) * row_bytes);

  if (streaming && tile && !indexing && run.src >= 0 && halves != &Loop::src)
    footprints_.add(ends.size(), run.src, run.src_offset, src_bytes, ins, inner);
  ends.push_back({run.src, run.dst, run.src_offset, run.dst_offset, src_reach, dst_reach});
  nelems.push_back(run.nbytes);
  starts.push_back(row_bytes);
  istrides.append(ins), ostrides.append(outs);
  return Index(ends.size()) - 1;
}

void LoopGroup::stage(Reach reach) {
  require(reach.within({0, kStagingBytes}), "a tile outgrows the staging buffer");
  uses_staging = true, staged_ = std::max(staged_, reach.end);
}

void LoopGroup::make_indexed(const Indexing& given) {
  require(ends.empty() && tile > 0 && tile <= kMaxListed && counts.back() == given.count,
          "an indexed loop group is malformed");
  indexing = &given;
}

Reach LoopGroup::widened(Reach reach, int which) const {
  if (!indexing) return reach;
  const auto& [by_value, digits] = indexing->walks[which];
  Index end = by_value ? indexing->size : indexing->count;
  for (std::size_t k = digits.size(); k--; end = std::min(end, digits[k].weight))
    reach.repeat((end - 1) / digits[k].weight + 1, digits[k].stride);
  return reach;
}

void Pass::run_indexed(Tile& tile) const {
  const Index first = tile.index[tile.tables.depth - 1];
  for (Index place = first; place < first + tile.rows; ++place) {
    const Index value = tile.call.indices[place];
    if (value == Indexing::kSkipped) continue;
    for (int k = 0; k < 4; ++k) tile.shifts[k] = tile.group.indexing->walks[k].at(place, value);
    run(tile);
  }
  std::fill_n(tile.shifts, 4, 0);
}

void LoopGroup::add_pass(std::unique_ptr<Pass> pass) { passes_.push_back(std::move(pass)); }

Index LoopGroup::units() const {
  if (!tile) return rows_ * starts.back();
  return rows_ / counts.back() * ((counts.back() + tile - 1) / tile);
}

void LoopGroup::run(const RunTables& tables, const Call& call, Index begin, Index end) const {
  if (!tile) {
    kernels.runs(tables, begin, end, streaming);
  } else {
    [[maybe_unused]] const DefaultRounding rounding(converts);
    Tile at{*this, tables, call, uses_staging ? buffers()->staging(staged_) : nullptr, {}, 0};
    const int last = tables.depth - 1;
    const Index rows = counts[last], tiles = (rows + tile - 1) / tile;
    at.index[last] = begin % tiles * tile;
    for (Index d = last, outer = begin / tiles; d--; outer /= counts[d])
      at.index[d] = outer % counts[d];
    at.rows = std::min(tile, rows - at.index[last]);
    Lookahead ahead{};
    at.ahead = &ahead;
    // Copied once: GCC does that by `rep movs`, which waits until all streamed lines have left.
    std::optional<Tile> next = streamed ? std::optional(at) : std::nullopt;
    for (Index unit = begin; unit < end; ++unit, at.advance()) {
      if (next) {
        next->advance();
        ahead = footprints_.lookahead(*next, streamed * at.rows, buffers()->upcoming);
      }
      for (const auto& pass : passes_) indexing ? pass->run_indexed(at) : pass->run(at);
    }
  }
  if (streaming) kernels.fence();
}

}  // namespace primitives
