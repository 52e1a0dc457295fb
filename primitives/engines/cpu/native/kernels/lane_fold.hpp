// The fold of fold.hpp for processors without masks: short rows fold into lanes of 16 bytes.
//
// A lane may *spill* past its rows. That is harmless where a load stays within the source, and
// where later rows overwrite what a store spills. Any other tile goes by way of a buffer.
#pragma once

#include "lanes.hpp"
#include "tiles.hpp"

#if !defined(__AVX512VBMI__)

namespace primitives {
namespace {

// Tiles with one lane's worth of columns.
struct Strip {
  Byte *shorts, *longs;
  const Index *short_rows, *long_rows;
  Index lane_step;  // from one lane's rows to the next one's, if they are `Even`
  Index short_step, long_step, rows_step, tiles;
  Index columns;
  const Byte* picks;  // if a lane has several rows
};

// `Gathers`: the short rows are the destination's. A tile has W bytes of each long row, and each
// column's elements in a lane move as one of F bytes.
template <int F, int W, bool Gathers, bool Even, bool Picks>
NOINLINE void fold_strip_as(const Strip& given) {
  using V = Vec<Byte, W>;
  constexpr int n = kLane / F;
  Strip s = given;
  const V picks = Picks ? load<V>(s.picks) : V{};
  Index long_rows[n];
  UNROLL for (int k = 0; k < n; ++k) long_rows[k] = s.long_rows[min(k, s.columns - 1)];
  const auto short_at = [&](int lane, int k) LAMBDA {
    return s.shorts + (Even ? (lane * n + k) * s.lane_step : s.short_rows[lane * n + k]);
  };
  for (; s.tiles--; s.shorts += s.short_step, s.longs += s.long_step, s.short_rows += s.rows_step) {
    V v[n];
    UNROLL for (int k = 0; k < n; ++k) {
      v[k] = Gathers ? in_register(load<V>(s.longs + long_rows[k]))
                     : load_lanes<W>([&](int lane) LAMBDA { return short_at(lane, k); });
      if (Picks && !Gathers) v[k] = pick(v[k], picks);
    }
    transpose_within_lanes<F, W>(v);
    if constexpr (Gathers) {
      UNROLL for (int k = 0; Picks && k < n; ++k) v[k] = pick(v[k], picks);
      UNROLL for (int k = 0; k < W / F; ++k)
          store(short_at(k / n, k % n), lane_of(v[k % n], k / n));
    } else {
      UNROLL for (int k = 0; k < n; ++k) if (k < s.columns)
          store_ahead(s.longs + long_rows[k], v[k], kVector > kLane, kNextLine);
    }
  }
}

using FoldStrip = void (*)(const Strip&);

template <int W, bool Gathers, int F = kLane>
FoldStrip fold_strip_for(Index size, bool even, bool picks) {
  if constexpr (F > 1) {
    if (size < F) return fold_strip_for<W, Gathers, F / 2>(size, even, picks);
    if (picks) return fold_strip_as<F, W, Gathers, true, true>;
  }
  return even ? fold_strip_as<F, W, Gathers, true, false>
              : fold_strip_as<F, W, Gathers, false, false>;
}

template <int W, bool Gathers>
class Folder {
 public:
  explicit Folder(const Transposition& t)
      : t_(t),
        rows_(Gathers ? t.js : t.is),
        columns_(Gathers ? t.is : t.js),
        width_(columns_.count * t.itemsize),
        height_(W / t.itemsize),
        direct_(!Gathers || width_ >= kLane || rows_.stride == width_) {
    // Rows share a lane as they lie, or else as they will in the buffer.
    pitch_ = !direct_ ? width_ : rows_.stride >= width_ ? rows_.stride : kLane;
    while ((2 * folded_ - 1) * pitch_ + width_ <= kLane) folded_ *= 2;
    if (folded_ == 1) pitch_ = kLane;
    spill_ = kLane - min((folded_ - 1) * pitch_ + width_, kLane);

    const Index size = folded_ * t.itemsize;
    for (Index row = 0; folded_ > 1 && row < folded_; ++row) {
      for (Index b = 0; b < width_; ++b) {
        const Index by_row = row * pitch_ + b;
        const Index by_column = b / t.itemsize * size + row * t.itemsize + b % t.itemsize;
        for (int lane = 0; lane < W; lane += kLane)
          picks_[lane + (Gathers ? by_row : by_column)] = Gathers ? by_column : by_row;
      }
    }
    even_ = fold_strip_for<W, Gathers>(size, true, folded_ > 1);
    own_ = rows_.stride ? even_ : fold_strip_for<W, Gathers>(size, false, false);
  }

  void run() {
    const Loop& batch = t_.batch;
    const Index count = rows_.count, harmless = harmless_items();
    // Small matrices go side by side, unless what they spill must be overwritten in order.
    const Index together = count < 4 * height_ && !(Gathers && spill_) ? kTogether : 1;
    for (Index b = 0, items; b < batch.size; b += items) {
      Byte* const src = const_cast<Byte*>(t_.src) + b * batch.src;
      Byte* const dst = t_.dst + b * batch.dst;
      items = b < harmless ? min(together, harmless - b) : 1;
      walk(Gathers ? dst : src, Gathers ? src : dst, items, b < harmless ? count : harmless_rows());
    }
  }

 private:
  // The tiles that stay in L1 from one lane's worth of columns to the next.
  static constexpr Index kTogether = 32;

  // Tiles within the first `safe` rows go direct. A long matrix aligns them to its columns.
  INLINE void walk(Byte* shorts, Byte* longs, Index items, Index safe) {
    const Index head = bytes_to_line(longs + columns_.offsets[0]) % W;
    const Grid grid{0, rows_.count, rows_.count >= 8 * height_ ? head / t_.itemsize : 0};
    grid.stretches(height_, [&](Index row, Index tiles) {
      for (Index now; tiles; tiles -= now, row += now * height_) {
        now = items > 1 ? 1 : min(tiles, kTogether);
        if (row + now * height_ > safe) now = 1;
        row + height_ <= safe ? go_direct(shorts, longs, row, now, items)
                              : go_by_buffer(shorts, longs, row);
      }
    });
  }

  // How many of any matrix's first rows spill only into its later ones.
  Index harmless_rows() const {
    if (!direct_ || rows_.stride < width_) return 0;
    return rows_.count - (spill_ + rows_.stride - 1) / rows_.stride;
  }

  // How many of the batch's first matrices may spill past their last rows.
  Index harmless_items() const {
    const Loop& batch = t_.batch;
    if (!spill_ || !direct_) return direct_ ? batch.size : 0;
    if (Gathers) return batch.dst == rows_.count * width_ ? batch.size - 1 : 0;
    Index highest = 0;
    for (Index k = 0; k < rows_.count; k += rows_.stride ? rows_.count - 1 : 1)
      highest = offset(rows_, k) > highest ? offset(rows_, k) : highest;
    const Index room = t_.src_end - reinterpret_cast<std::uintptr_t>(t_.src) - highest - kLane;
    return room < 0 ? 0 : batch.src > 0 ? min(room / batch.src + 1, batch.size) : batch.size;
  }

  // Tiles one below the other, or else one in each of `items` matrices.
  void go_direct(Byte* shorts, Byte* longs, Index row, Index tiles, Index items) const {
    const Index stride = rows_.stride, group = min(columns_.count, kLane / t_.itemsize);
    Strip s = strip(shorts + row * stride, stride, longs + row * t_.itemsize);
    s.short_rows += stride ? 0 : row, s.columns = group;
    if (items > 1) {
      s.short_step = Gathers ? t_.batch.dst : t_.batch.src;
      s.long_step = Gathers ? t_.batch.src : t_.batch.dst, s.tiles = items;
    } else {
      s.short_step = height_ * stride, s.long_step = W, s.rows_step = stride ? 0 : height_,
      s.tiles = tiles;
    }
    for (Index first = 0, left = columns_.count; left > 0; left -= group) {
      own_(s);
      const Index step = min(group, columns_.count - group - first);
      first += step, s.shorts += step * t_.itemsize, s.long_rows += step;
    }
  }

  void go_by_buffer(Byte* shorts, Byte* longs, Index row) {
    buffer_.pitch = pitch_;
    if (!Gathers) buffer_.template exchange<true>(shorts, rows_, row, height_, width_);
    even_(strip(buffer_.bytes, pitch_, longs + row * t_.itemsize));
    if (Gathers) buffer_.template exchange<false>(shorts, rows_, row, height_, width_);
  }

  Strip strip(Byte* shorts, Index stride, Byte* longs) const {
    return {shorts, longs,          rows_.offsets, columns_.offsets, folded_ * stride, 0, 0, 0,
            1,      columns_.count, picks_};
  }

  const Transposition& t_;
  const Rows rows_, columns_;
  const Index width_, height_;
  const bool direct_;
  Index pitch_, folded_ = 1, spill_;  // `folded_` short rows, `pitch_` apart, share a lane
  FoldStrip even_, own_;
  Byte picks_[W] = {};
  Detour<(W + 1) * kLane> buffer_;
};

template <int W>
void fold_lanes(const Transposition& t) {
  t.is.count < t.js.count ? Folder<W, true>(t).run() : Folder<W, false>(t).run();
}

// Returns false where no side fills a lane.
bool fold(const Transposition& t) {
  const Index shortest = min(t.is.count, t.js.count) * t.itemsize;
  const Index longest = (t.is.count + t.js.count) * t.itemsize - shortest;
  if (longest < kLane) return false;
  longest >= kVector ? fold_lanes<kVector>(t) : fold_lanes<kLane>(t);
  return true;
}

}  // namespace
}  // namespace primitives

#endif
