// Feeds a conversion of any strides to the passes, in chunks whose buffers stay in L1.
#pragma once

#include "copy.hpp"
#include "passes.hpp"

namespace primitives {
namespace {

constexpr Index kChunk = 1024;

template <class Work>
class Converter {
 public:
  explicit Converter(const Conversion& conversion)
      : c_(conversion), in_(kItemsizes[int(c_.from)]), out_(kItemsizes[int(c_.to)]) {}

  void run() {
    const Loop &rows = c_.rows, &columns = c_.columns;
    const bool by_row = scaled(rows), by_column = scaled(columns);
    // Short or scattered rows are laid end to end first.
    const bool packed = columns.size < kShortestRow || columns.src != in_ || columns.dst != out_;
    const bool varying = by_column || (by_row && packed);
    terms_ = !c_.src_scales ? Terms::none : varying ? Terms::varying : Terms::uniform;
    route_ = find_route(c_.from, c_.to, terms_);
    if (!packed && !by_row && !by_column && look_up()) return;

    const bool buffered = packed || route_.length > 1;
    const Index width = buffered || varying ? min(columns.size, kChunk) : columns.size;
    const Index height = by_row && !packed ? 1 : buffered ? kChunk / width : rows.size;
    for (Index next = 0; next < columns.size; next += width) {
      const Index column = packed ? next : min(next, columns.size - kShortestRow);
      const Index n = min(width, columns.size - column);
      for (Index row = 0; row < rows.size; row += height) {
        const Block block{c_.src + row * rows.src + column * columns.src,
                          c_.dst + row * rows.dst + column * columns.dst,
                          n,
                          min(height, rows.size - row),
                          rows.src,
                          rows.dst};
        if (!row || by_row) prepare_terms(row, packed ? block.rows : 1, column, n);
        packed ? pack_and_follow(block) : follow(block);
      }
    }
  }

 private:
  bool scaled(const Loop& loop) const {
    return c_.src_scales && loop.size > 1 && (loop.src_scale || loop.dst_scale);
  }

  void prepare_terms(Index first_row, Index rows, Index column, Index n) {
    if (terms_ == Terms::none) return;
    if (terms_ == Terms::uniform) rows = n = 1;
    const Index src_step = c_.columns.src_scale, dst_step = c_.columns.dst_scale;
    for (Index row = first_row, at = 0; row < first_row + rows; ++row, at += n) {
      const double* src = c_.src_scales + row * c_.rows.src_scale + column * src_step;
      const double* dst = c_.dst_scales + row * c_.rows.dst_scale + column * dst_step;
      // With constant steps the compiler makes vectors of the usual cases.
      if (src_step == 1 && dst_step == 0) {
        prepare_row(at, n, src, 1, dst, 0);
      } else if (src_step == 0 && dst_step == 1) {
        prepare_row(at, n, src, 0, dst, 1);
      } else {
        prepare_row(at, n, src, src_step, dst, dst_step);
      }
    }
    for (Index i = rows * n; terms_ == Terms::varying && i < kShortestRow; ++i)
      src_zero_[i] = scale_[i] = dst_zero_[i] = 0;
  }

  INLINE void prepare_row(Index at, Index n, const double* __restrict src, Index src_step,
                          const double* __restrict dst, Index dst_step) {
    const Index zero_points = c_.zero_points;
    for (Index i = 0; i < n; ++i) {
      scale_[at + i] = Work(src[i * src_step]) / Work(dst[i * dst_step]);
      src_zero_[at + i] = Work(src[i * src_step + zero_points]);
      dst_zero_[at + i] = Work(dst[i * dst_step + zero_points]);
    }
  }

  void follow(const Block& block) {
    Block step = block;
    for (int k = 0; k < route_.length; ++k) {
      const bool last = k == route_.length - 1;
      step.dst = last ? block.dst : between_[k];
      step.dst_stride = last ? block.dst_stride : block.n * route_.itemsizes[k];
      route_.passes[k](step, Affine{src_zero_, scale_, dst_zero_});
      step.src = step.dst, step.src_stride = step.dst_stride;
    }
  }

  void pack_and_follow(const Block& block) {
    const Index n = block.n, count = n * block.rows;
    const auto is_dense = [&](Index step, Index stride, Index size) {
      return count >= kShortestRow && step == size && (block.rows == 1 || stride == n * size);
    };
    Block flat{block.src, block.dst, count < kShortestRow ? kShortestRow : count, 1, 0, 0};
    if (!is_dense(c_.columns.src, block.src_stride, in_)) {
      std::memset(packed_in_, 0, kShortestRow * 8);
      repack({block.src, packed_in_, n, block.rows, block.src_stride, n * in_}, c_.columns.src, in_,
             in_);
      flat.src = packed_in_;
    }
    if (!is_dense(c_.columns.dst, block.dst_stride, out_)) flat.dst = packed_out_;
    follow(flat);
    if (flat.dst == packed_out_)
      repack({packed_out_, block.dst, n, block.rows, n * out_, block.dst_stride}, out_,
             c_.columns.dst, out_);
  }

  static void repack(const Block& b, Index src_step, Index dst_step, Index size) {
    if (src_step == size && dst_step == size)
      return copy({b.src, b.dst, b.n * size, b.rows, b.src_stride, b.dst_stride});
    for (Index row = 0; row < b.rows; ++row)
      copy({b.src + row * b.src_stride, b.dst + row * b.dst_stride, size, b.n, src_step, dst_step});
  }

  // From bytes to bytes there are only 256 answers, and four registers hold them.
  bool look_up() {
#if defined(__AVX512VBMI__)
    const Index n = c_.columns.size;
    if (in_ != 1 || out_ != 1 || n * c_.rows.size < 1024) return false;
    for (int i = 0; i < 256; ++i) packed_in_[i] = Byte(i);
    prepare_terms(0, 1, 0, 1);
    follow({packed_in_, packed_out_, 256, 1, 0, 0});
    __m512i table[4];
    std::memcpy(table, packed_out_, sizeof table);
    const auto answer = [&](__m512i x) {
      return _mm512_mask_blend_epi8(_mm512_movepi8_mask(x),
                                    _mm512_permutex2var_epi8(table[0], x, table[1]),
                                    _mm512_permutex2var_epi8(table[2], x, table[3]));
    };
    const Index whole = n / 64 * 64;
    const __mmask64 rest = (1ull << n % 64) - 1;
    const Block block{c_.src, c_.dst, n, c_.rows.size, c_.rows.src, c_.rows.dst};
    for (Index row = 0; row < block.rows; ++row) {
      const Byte* src = block.src + row * block.src_stride;
      Byte* dst = block.dst + row * block.dst_stride;
      for (Index i = 0; i < whole; i += 64) store(dst + i, answer(load<__m512i>(src + i)));
      if (rest)
        _mm512_mask_storeu_epi8(dst + whole, rest,
                                answer(_mm512_maskz_loadu_epi8(rest, src + whole)));
    }
    return true;
#else
    return false;
#endif
  }

  const Conversion& c_;
  const Index in_, out_;
  Terms terms_;
  Route route_;
  alignas(kLine) Work src_zero_[kChunk], scale_[kChunk], dst_zero_[kChunk];
  alignas(kLine) Byte packed_in_[kChunk * sizeof(Work)], packed_out_[kChunk * sizeof(Work)];
  alignas(kLine) Byte between_[2][kChunk * sizeof(Work)];
};

void convert(const Conversion& conversion) {
  if (kItemsizes[int(conversion.from)] == 8 || kItemsizes[int(conversion.to)] == 8) {
    Converter<double>(conversion).run();
  } else {
    Converter<float>(conversion).run();
  }
}

}  // namespace
}  // namespace primitives
