// Feeds a conversion of any strides to the row kernels, in chunks whose buffers stay in L1.
#pragma once

#include "detour.hpp"
#include "from_bytes.hpp"
#include "routes.hpp"

namespace primitives {
namespace {

constexpr Index kChunk = 1024;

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
  using Packed = Detour<kChunk * sizeof(Work)>;

  void run() {
    if (try_channels()) return;
    const Loop &rows = c_.rows, &columns = c_.columns;
    const bool by_row = scaled(rows), by_column = scaled(columns);
    // Short or scattered rows are laid end to end first.
    const bool packed = columns.size < kShortestRow || columns.src != in_ || columns.dst != out_;
    const bool varying = by_column || (by_row && packed);
    terms_ = !c_.src_scales ? Terms::none : varying ? Terms::varying : Terms::uniform;
    if (terms_ == Terms::uniform && has_no_zero_points()) terms_ = Terms::scale_only;
    route_ = &kRoutes.between[int(c_.from)][int(c_.to)][int(terms_)];

    const bool buffered = packed || route_->length > 1;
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
        if (packed) {
          pack_and_follow(block);
        } else if (varying || !try_bytes(block)) {
          follow(block);
        }
      }
    }
  }

  bool scaled(const Loop& loop) const {
    return c_.src_scales && loop.size > 1 && (loop.src_scale || loop.dst_scale);
  }

  // The terms that change nothing, not even a zero's sign, are -(+0.0) and +(-0.0).
  bool has_no_zero_points() const {
    std::uint64_t bits = 0;
    for (Index row = 0; row < (scaled(c_.rows) ? c_.rows.size : 1); ++row) {
      bits |= load<std::uint64_t>(c_.src_scales + row * c_.rows.src_scale + c_.zero_points);
      bits |= load<std::uint64_t>(c_.dst_scales + row * c_.rows.dst_scale + c_.zero_points) ^
              1ull << 63;
    }
    return !bits;
  }

  void prepare_terms(Index first_row, Index rows, Index column, Index n) {
    if (!c_.src_scales) {
      src_zero_[0] = 0, scale_[0] = 1, dst_zero_[0] = -0.0;
      return;
    }
    if (terms_ != Terms::varying) rows = n = 1;
    const Index src_step = c_.columns.src_scale, dst_step = c_.columns.dst_scale;
    const Index distinct = scaled(c_.rows) ? rows : 1;
    for (Index row = first_row, at = 0; row < first_row + distinct; ++row, at += n) {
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
    Work* const all[] = {src_zero_, scale_, dst_zero_};
    for (Index done = distinct * n; done < rows * n; done *= 2)
      for (Work* terms : all)
        std::memcpy(terms + done, terms, min(done, rows * n - done) * sizeof(Work));
    for (Index i = rows * n; terms_ == Terms::varying && i < kShortestRow; ++i)
      src_zero_[i] = scale_[i] = dst_zero_[i] = 0;
  }

  INLINE void prepare_row(Index at, Index n, const double* __restrict src, Index src_step,
                          const double* __restrict dst, Index dst_step) {
    const Index zero_points = c_.zero_points;
    unsigned lost = 0;
    for (Index i = 0; i < n; ++i) {
      scale_[at + i] = Work(src[i * src_step]) / Work(dst[i * dst_step]);
      if constexpr (sizeof(Work) == 4) lost |= is_lost(scale_[at + i]);
      src_zero_[at + i] = Work(src[i * src_step + zero_points]);
      dst_zero_[at + i] = Work(dst[i * dst_step + zero_points]);
    }
    lost_ |= lost;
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

  bool try_channels() {
#if defined(__AVX2__)
    if (!splits_pixels(c_)) return false;
    const ChannelKernel kernel = !c_.src_scales || has_no_zero_points()
                                     ? channel_kernel_to<Terms::scale_only>(c_.to)
                                     : channel_kernel_to<Terms::uniform>(c_.to);
    if (!kernel) return false;
    const Loop &rows = c_.rows, &pixels = c_.columns;
    const Index together = rows.src == 1 ? min(pixels.src, Pixels::most_channels) : 1;
    for (Index row = 0; row < rows.size; row += together) {
      const Index channels = min(together, rows.size - row);
      for (Index k = channels; k--;) {
        prepare_terms(row + k, 1, 0, 1);
        src_zero_[k] = *src_zero_, scale_[k] = *scale_, dst_zero_[k] = *dst_zero_;
      }
      kernel({c_.src + row * rows.src, c_.dst + row * rows.dst, pixels.size, channels, 1, rows.dst},
             pixels.src, affine());
    }
    return true;
#else
    return false;
#endif
  }

  bool try_bytes([[maybe_unused]] const Block& block) {
#if defined(__AVX512VBMI__)
    if (in_ != 1 || out_ != 1 || block.n * block.rows < 512) return false;
    look_up(block,
            Answers::of(*route_, affine(), [&](const Block& every_byte) { follow(every_byte); }));
    return true;
#elif defined(__AVX2__)
    const auto is_byte = [](Type type) { return type == Type::s8 || type == Type::u8; };
    const auto size = [](double x) { return __builtin_fabs(x); };
    if (!is_byte(c_.from) || !is_byte(c_.to) || terms_ == Terms::none || block.n < kVector ||
        !((255 + size(*src_zero_)) * size(*scale_) + size(*dst_zero_) < 0x1p30))
      return false;
    (terms_ == Terms::uniform
         ? lane_kernel_between<Terms::uniform>(c_.from, c_.to)
         : lane_kernel_between<Terms::scale_only>(c_.from, c_.to))(block, affine());
    return true;
#else
    return false;
#endif
  }

  Affine affine() const { return {src_zero_, scale_, dst_zero_}; }

  const Conversion& c_;
  const Index in_, out_;
  Terms terms_ = Terms::uniform;
  const Route* route_;
  bool lost_ = false;
  alignas(kLine) Work src_zero_[kChunk], scale_[kChunk], dst_zero_[kChunk];
  Packed packed_in_, packed_out_;
  alignas(kLine) Byte between_[2][kChunk * sizeof(Work)];
};

// Does the elements again whose multiplier f32 cannot hold: to f64, and from there.
NOINLINE void redo_in_f64(const Conversion& c) {
  double wide[kChunk / 4];
  Byte* const between = reinterpret_cast<Byte*>(wide);
  const Loop once{1, 0, 0, 0, 0}, step = c.columns;
  for (Index row = 0; row < c.rows.size; ++row) {
    const double *ins = c.src_scales + row * c.rows.src_scale,
                 *outs = c.dst_scales + row * c.rows.dst_scale;
    const auto lost = [&](Index i) {
      return is_lost(float(ins[i * step.src_scale]) / float(outs[i * step.dst_scale]));
    };
    for (Index i = 0, n; i < step.size; i += n ? n : 1) {
      for (n = 0; n < min(kChunk / 4, step.size - i) && lost(i + n);) ++n;
      if (!n) continue;
      Converter<double>::convert(
          {c.from, Type::f64, c.src + row * c.rows.src + i * step.src, between, once,
           Loop{n, step.src, 8, step.src_scale, step.dst_scale}, ins + i * step.src_scale,
           outs + i * step.dst_scale, c.zero_points});
      Converter<double>::convert({Type::f64, c.to, between, c.dst + row * c.rows.dst + i * step.dst,
                                  once, Loop{n, 8, step.dst, 0, 0}, nullptr, nullptr, 0});
    }
  }
}

void convert(const Conversion& conversion) {
  if (kItemsizes[int(conversion.from)] == 8 || kItemsizes[int(conversion.to)] == 8) {
    Converter<double>::convert(conversion);
  } else if (Converter<float>::convert(conversion)) {
    redo_in_f64(conversion);
  }
}

}  // namespace
}  // namespace primitives
