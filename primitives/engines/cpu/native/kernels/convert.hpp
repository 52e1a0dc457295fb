// Feeds a conversion of any strides to the row kernels, in chunks whose buffers stay in L1.
#pragma once

#include <cstdlib>

#include "detour.hpp"
#include "from_bytes.hpp"
#include "routes.hpp"

namespace primitives {
namespace {

// A row of so many elements pays for a call of its own.
constexpr Index kLongRow = 64;

// Whether a multiplier has overflowed or underflowed.
INLINE bool is_lost(float multiplier) {
  const std::uint32_t exponent = load<std::uint32_t>(&multiplier) >> 23 & 0xff;
  return exponent - 1 >= 0xfe;
}

template <class Work>
class Converter {
 public:
  explicit Converter(const Conversion& conversion)
      : c_(conversion), in_(kItemsizes[int(c_.from)]), out_(kItemsizes[int(c_.to)]) {}

  // Returns whether it has met a lost multiplier.
  static NOINLINE bool convert(const Conversion& conversion) {
    Converter converter(conversion);
    converter.run();
    return converter.lost_;
  }

 private:
  static constexpr Index kChunk = 4096 / sizeof(Work), kSpare = kLine / sizeof(Work);
  static constexpr Index kTerms = 2 * kChunk + kSpare;
  using Packed = Detour<kChunk * sizeof(Work)>;

  void run() {
    const Loop &rows = c_.rows, &columns = c_.columns;
    const bool by_row = scaled(rows), by_column = scaled(columns);
    spaced_ = kVector > 16 && (c_.from == Type::u8 || c_.from == Type::s8) && c_.to == Type::f32 &&
              !by_column && columns.size >= kLongRow &&
              (std::abs(columns.src) == 3 || std::abs(columns.src) == 4);
    // Other rows that are short or scattered are laid end to end first.
    packed_ = columns.size < kShortestRow || (columns.src != in_ && !spaced_) ||
              columns.dst != out_ ||
              (columns.size < kLongRow && rows.src == columns.size * in_ &&
               rows.dst == columns.size * out_ && (!by_row || by_column || c_.batch.size > 2));
    // Short rows spread their scales over a chunk, since each would not pay for a call.
    const bool varying = by_column || (by_row && packed_ && columns.size < kChunk / 4);
    choose(!c_.src_scales ? Terms::none : varying ? Terms::varying : Terms::uniform);

    const bool buffered = packed_ || route_->length > 1;
    const Index width = buffered || varying ? min(columns.size, kChunk) : columns.size;
    // Bytes in long rows may have a kernel of their own, which takes a single scale.
    const bool long_bytes = in_ == 1 && width >= kChunk && !spaced_;
    const bool one_by_one = by_row && !varying && (packed_ || long_bytes);
    const bool chunked = buffered || (by_row && varying);
    const Index height = one_by_one ? 1 : chunked ? kChunk / width : by_row ? kChunk : rows.size;
    for (Index next = 0; next < columns.size; next += width) {
      const Index column = packed_ ? next : min(next, columns.size - kShortestRow);
      const Index n = min(width, columns.size - column);
      row_step_ = !by_row || packed_ || one_by_one ? 0 : varying ? n : 1;
      for (Index row = 0; row < rows.size; row += height) {
        Block block{c_.src + row * rows.src + column * columns.src,
                    c_.dst + row * rows.dst + column * columns.dst,
                    n,
                    min(height, rows.size - row),
                    rows.src,
                    rows.dst};
        // The terms are worked out once for the whole batch.
        if (by_row || (!row && (by_column || !next))) prepare_terms(row, block.rows, column, n);
        const Loop& batch = c_.batch;
        const Index together =
            block.rows == rows.size && n == columns.size ? join_batch(varying) : 1;
        for (Index b = 0, each = block.rows; b < batch.size; b += together) {
          block.rows = each * min(together, batch.size - b);
          packed_ ? pack_and_follow(block) : follow_or_look_up(block);
          block.src += together * batch.src, block.dst += together * batch.dst;
        }
      }
    }
  }

  void choose(Terms terms) {
    terms_ = terms, route_ = &kRoutes.between[int(c_.from)][int(c_.to)][int(terms)];
  }

  // How many small items of the batch make one chunk. Their terms are repeated for that.
  Index join_batch(bool varying) {
    const Loop &batch = c_.batch, &rows = c_.rows;
    if (!packed_ || batch.src != rows.size * rows.src || batch.dst != rows.size * rows.dst)
      return 1;
    const Index item = rows.size * c_.columns.size, together = min(kChunk / item, batch.size);
    if (varying) repeat_terms(item, together * item);
    return together;
  }

  void repeat_terms(Index done, Index count) {
    for (; done < count; done *= 2)
      each_term([&](Work* x) { std::memcpy(x + done, x, min(done, count - done) * sizeof(Work)); });
  }

  void follow_or_look_up(const Block& block) {
#if defined(__AVX2__)
    if (spaced_)
      return (terms_ == Terms::uniform
                  ? from_spaced<Terms::uniform>
                  : from_spaced<Terms::scale_only>)(c_.from, block, c_.columns.src, affine());
#endif
    const auto compute = [&](const Block& values) { follow(values); };
    if (terms_ == Terms::varying || row_step_ || in_ != 1 ||
        !try_from_bytes(c_, *route_, terms_, block, affine(), compute))
      follow(block);
  }

  bool scaled(const Loop& loop) const {
    return c_.src_scales && loop.size > 1 && (loop.src_scale || loop.dst_scale);
  }

  template <class Visit>
  INLINE void each_term(Visit visit) {
    visit(scale_);
    if (has_zero_points_) visit(src_zero_), visit(dst_zero_);
  }

  // Terms that vary cover a block, or one row if all are alike. Others are one for a row, or for
  // all.
  void prepare_terms(Index first_row, Index rows, Index column, Index n) {
    if (!c_.src_scales) {
      src_zero_[0] = 0, scale_[0] = 1, dst_zero_[0] = -0.0;
      return;
    }
    const Loop &down = c_.rows, &across = c_.columns;
    const double* src = c_.src_scales + first_row * down.src_scale + column * across.src_scale;
    const double* dst = c_.dst_scales + first_row * down.dst_scale + column * across.dst_scale;
    const Index distinct = scaled(down) ? rows : 1, count = packed_ ? rows * n : n;
    has_zero_points_ = false;
    if (scaled(across)) {
      for (Index row = 0; row < distinct; ++row)
        prepare_along(row * n, n, src + row * down.src_scale, dst + row * down.dst_scale, across);
      repeat_terms(distinct * n, count);
    } else {
      // Behind the place where they are spread over their rows.
      const Index at = terms_ == Terms::varying ? kChunk + kSpare : 0;
      prepare_along(at, distinct, src, dst, down);
      each_term([&](Work* terms) LAMBDA {
        for (Index row = 0; at && row < rows; ++row)
          for (Index i = 0; i < n; i += kVector / sizeof(Work))
            store(terms + row * n + i, terms[at + row] - Vec<Work>{});
      });
    }
    if (terms_ != Terms::varying) choose(has_zero_points_ ? Terms::uniform : Terms::scale_only);
    for (Index i = count; terms_ == Terms::varying && i < kShortestRow; ++i)
      src_zero_[i] = scale_[i] = dst_zero_[i] = 0;
  }

  // With constant steps the compiler makes vectors of the usual cases.
  void prepare_along(Index at, Index n, const double* src, const double* dst, const Loop& loop) {
    if (loop.src_scale == 1 && loop.dst_scale == 0) return prepare_row(at, n, src, 1, dst, 0);
    if (loop.src_scale == 0 && loop.dst_scale == 1) return prepare_row(at, n, src, 0, dst, 1);
    prepare_row(at, n, src, loop.src_scale, dst, loop.dst_scale);
  }

  INLINE void prepare_row(Index at, Index n, const double* __restrict src, Index src_step,
                          const double* __restrict dst, Index dst_step) {
    const Index zero_points = c_.zero_points;
    unsigned lost = 0;
    Unsigned<sizeof(Work)> bits = 0;
    for (Index i = 0; i < n; ++i) {
      scale_[at + i] = Work(src[i * src_step]) / Work(dst[i * dst_step]);
      if constexpr (sizeof(Work) == 4) lost |= is_lost(scale_[at + i]);
      src_zero_[at + i] = Work(src[i * src_step + zero_points]);
      dst_zero_[at + i] = Work(dst[i * dst_step + zero_points]);
      // The terms that change nothing, not even a zero's sign, are -(+0.0) and +(-0.0).
      const Work negated = -dst_zero_[at + i];
      bits |= load<decltype(bits)>(src_zero_ + at + i) | load<decltype(bits)>(&negated);
    }
    lost_ |= lost, has_zero_points_ |= bits != 0;
  }

  void follow(const Block& block) {
    if (route_->length == 1) return route_->kernels[0](block, affine());
    const Byte* src = block.src;
    Index src_stride = block.src_stride;
    for (int k = 0; k < route_->length; ++k) {
      const bool last = k == route_->length - 1;
      Byte* dst = last ? block.dst : between_[k];
      const Index dst_stride = last ? block.dst_stride : block.n * route_->itemsizes[k];
      route_->kernels[k]({src, dst, block.n, block.rows, src_stride, dst_stride}, affine());
      src = dst, src_stride = dst_stride;
    }
  }

  void pack_and_follow(const Block& block) {
    const Index n = block.n, count = n * block.rows;
    const auto is_dense = [&](Index step, Index stride, Index size) {
      return count >= kShortestRow && step == size && (block.rows == 1 || stride == n * size);
    };
    Block flat{block.src, block.dst, count < kShortestRow ? kShortestRow : count, 1, 0, 0};
    if (!is_dense(c_.columns.src, block.src_stride, in_)) {
      std::memset(packed_in_.bytes, 0, kShortestRow * 8);
      repack<true>(packed_in_, block.src, block.src_stride, c_.columns.src, block, in_);
      flat.src = packed_in_.bytes;
    }
    if (!is_dense(c_.columns.dst, block.dst_stride, out_)) flat.dst = packed_out_.bytes;
    follow(flat);
    if (flat.dst == packed_out_.bytes)
      repack<false>(packed_out_, block.dst, block.dst_stride, c_.columns.dst, block, out_);
  }

  // Rows of elements that lie `step` apart, to or from their places end to end.
  template <bool In>
  static void repack(Packed& packed, const Byte* there, Index stride, Index step, const Block& b,
                     Index size) {
    packed.pitch = step == size ? b.n * size : size;
    if (step == size) return packed.template exchange<In>(there, stride, b.rows, b.n * size);
    for (Index row = 0; row < b.rows; ++row)
      packed.template exchange<In>(there + row * stride, step, b.n, size, row * b.n * size);
  }

  Affine affine() const {
    const bool is_plain = terms_ == Terms::varying && !has_zero_points_;
    return {is_plain ? nullptr : src_zero_, scale_, dst_zero_, row_step_};
  }

  const Conversion& c_;
  const Index in_, out_;
  Terms terms_ = Terms::uniform;
  const Route* route_;
  bool spaced_, packed_, has_zero_points_, lost_ = false;
  Index row_step_;
  alignas(kLine) Work src_zero_[kTerms], scale_[kTerms], dst_zero_[kTerms];
  Packed packed_in_, packed_out_;
  alignas(kLine) Byte between_[2][kChunk * sizeof(Work)];
};

// Does the elements again whose multiplier f32 cannot hold: to f64, and from there.
NOINLINE void redo_in_f64(const Conversion& c) {
  constexpr Index kMost = 256;
  double wide[kMost];
  Byte* const between = reinterpret_cast<Byte*>(wide);
  const Loop once{1, 0, 0, 0, 0}, step = c.columns;
  for (Index row = 0; row < c.rows.size; ++row) {
    const double *ins = c.src_scales + row * c.rows.src_scale,
                 *outs = c.dst_scales + row * c.rows.dst_scale;
    const auto lost = [&](Index i) {
      return is_lost(float(ins[i * step.src_scale]) / float(outs[i * step.dst_scale]));
    };
    for (Index i = 0, n; i < step.size; i += n ? n : 1) {
      for (n = 0; n < min(kMost, step.size - i) && lost(i + n);) ++n;
      if (!n) continue;
      Converter<double>::convert(
          {c.from, Type::f64, c.src + row * c.rows.src + i * step.src, between, once, once,
           Loop{n, step.src, 8, step.src_scale, step.dst_scale}, ins + i * step.src_scale,
           outs + i * step.dst_scale, c.zero_points});
      Converter<double>::convert({Type::f64, c.to, between, c.dst + row * c.rows.dst + i * step.dst,
                                  once, once, Loop{n, 8, step.dst, 0, 0}, nullptr, nullptr, 0});
    }
  }
}

void convert(const Conversion& conversion) {
  if (kItemsizes[int(conversion.from)] == 8 || kItemsizes[int(conversion.to)] == 8) {
    Converter<double>::convert(conversion);
  } else if (Converter<float>::convert(conversion)) {
    Conversion item = conversion;
    for (Index b = item.batch.size; b--; item.src += item.batch.src, item.dst += item.batch.dst)
      redo_in_f64(item);
  }
}

}  // namespace
}  // namespace primitives
