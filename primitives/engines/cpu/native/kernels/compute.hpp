// Steps of arithmetic between two conversions, one step at a time over a chunk that stays in L1.
#pragma once

#include "convert.hpp"
#include "division.hpp"

namespace primitives {
namespace {

// The largest finite value of each float type.
constexpr double kLargest[] = {__DBL_MAX__, __FLT_MAX__, 65504, 0x1.fep127, 448, 57344};

template <class Work>
class Computer {
 public:
  static NOINLINE void compute(const Computation& computation) {
    Computer computer(computation);
    computer.run();
  }

 private:
  static constexpr Type kWork = sizeof(Work) == 4 ? Type::f32 : Type::f64;
  static constexpr Index kSize = sizeof(Work), kChunk = 8192 / kSize, kLanes = kVector / kSize;
  static constexpr Loop kOnce{1, 0, 0, 0, 0};

  // The elements of a chunk, row after row.
  struct Rows {
    Byte* first;
    Index stride;
  };

  explicit Computer(const Computation& computation) : t_(computation), c_(computation.conversion) {}

  void run() {
    const Loop &rows = c_.rows, &columns = c_.columns, &batch = c_.batch;
    const Index width = min(columns.size, kChunk), height = kChunk / width;
    for (Index b = 0; b < batch.size; ++b)
      for (row_ = 0; row_ < rows.size; row_ += height)
        for (column_ = 0; column_ < columns.size; column_ += width) {
          m_ = min(height, rows.size - row_), n_ = min(width, columns.size - column_);
          chunk(c_.src + b * batch.src + row_ * rows.src + column_ * columns.src,
                c_.dst + b * batch.dst + row_ * rows.dst + column_ * columns.dst);
        }
  }

  // A side that has the working type, in rows that pay for a loop, is used where it lies.
  void chunk(const Byte* src, Byte* dst) {
    const Loop &rows = c_.rows, &columns = c_.columns;
    const Rows buffer{buffer_, n_ * kSize};
    const auto is_direct = [&](Type type, Index step, Index stride) {
      return type == kWork && step == kSize &&
             (n_ >= 4 * kLanes || m_ == 1 || stride == n_ * kSize);
    };
    Rows in{const_cast<Byte*>(src), rows.src};
    if (t_.terms[0].operation == Term::saturate) {
      const auto at = [&](const double* scales, Index Loop::* step) {
        return scales + row_ * rows.*step + column_ * columns.*step;
      };
      convert({c_.from,
               kWork,
               src,
               buffer_,
               kOnce,
               {m_, rows.src, buffer.stride, rows.src_scale, rows.dst_scale},
               {n_, columns.src, kSize, columns.src_scale, columns.dst_scale},
               at(c_.src_scales, &Loop::src_scale),
               at(c_.dst_scales, &Loop::dst_scale),
               c_.zero_points});
      in = buffer;
    } else if (!is_direct(c_.from, columns.src, rows.src)) {
      cast_chunk(c_.from, in, columns.src, kWork, buffer, kSize);
      in = buffer;
    }
    const bool writes = is_direct(c_.to, columns.dst, rows.dst);
    for (Index k = 0; k < t_.count; ++k) {
      const bool last = k == t_.count - 1;
      if (t_.terms[k].operation == Term::widen && !last) continue;
      const Rows out = last && writes ? Rows{dst, rows.dst} : buffer;
      apply(t_.terms[k], in, out);
      in = out;
    }
    if (!writes) cast_chunk(kWork, buffer, kSize, c_.to, {dst, rows.dst}, columns.dst);
  }

  void cast_chunk(Type from, Rows in, Index in_step, Type to, Rows out, Index out_step) const {
    const Loop rows{m_, in.stride, out.stride, 0, 0}, columns{n_, in_step, out_step, 0, 0};
    Converter<Work>::convert(
        {from, to, in.first, out.first, kOnce, rows, columns, nullptr, nullptr, 0});
  }

  void apply(const Term& term, Rows in, Rows out) {
    const auto step = [&](const Loop& loop) {
      return term.cursor == Term::none        ? 0
             : term.cursor == Term::src_scale ? loop.src_scale
                                              : loop.dst_scale;
    };
    const Index down = m_ > 1 ? step(c_.rows) : 0, across = n_ > 1 ? step(c_.columns) : 0;
    const double* const cursors[] = {t_.parameters, c_.src_scales, c_.dst_scales};
    const double* operands =
        cursors[term.cursor] + term.column + row_ * step(c_.rows) + column_ * step(c_.columns);
    // Rows that adjoin go several at a time, if they have the same operands.
    const bool adjoin = !down && in.stride == n_ * kSize && out.stride == n_ * kSize;
    const Index together = !adjoin ? 1 : min(m_, across ? (256 + n_ - 1) / n_ : m_);
    for (Index row = 0; row < m_; row += together) {
      if (across && (!row || down)) {
        for (Index i = 0; i < n_; ++i) spread_[i] = Work(operands[row * down + i * across]);
        for (Index i = n_; i < together * n_; ++i) spread_[i] = spread_[i - n_];
      }
      const Byte* from = in.first + row * in.stride;
      Byte* to = out.first + row * out.stride;
      const Index count = min(together, m_ - row) * n_;
      if (across) {
        operate(term.operation, from, to, count,
                [this]<class V>(Index i, V) { return load<V>(spread_ + i); });
      } else {
        const Work y = Work(term.operation == Term::saturate ? kLargest[min(int(c_.to), 5)]
                                                             : operands[row * down]);
        const bool divides = term.operation == Term::divide && kSize == 4;
        const Index done = divides ? divide_moderate(from, to, count, y) : 0;
        operate(term.operation, from + done * kSize, to + done * kSize, count - done,
                [y]<class V>(Index, V) { return y - V{}; });
      }
    }
  }

  template <class Operand>
  static NOINLINE void operate(Index operation, const Byte* src, Byte* dst, Index count,
                               Operand operand) {
    // A step may work in place, so a ragged end cannot overlap its neighbour.
    const auto walk = [&](auto compute) LAMBDA {
      const auto one = [&]<class V>(Index i, V kind) LAMBDA {
        store(dst + i * kSize, V(compute(load<V>(src + i * kSize), operand(i, kind))));
      };
      Index i = 0;
      for (; i + kLanes <= count; i += kLanes) one(i, Vec<Work>{});
      for (; i < count; ++i) one(i, Work{});
    };
    switch (operation) {
      case Term::add:
        return walk([](auto x, auto y) LAMBDA { return x + y; });
      case Term::subtract:
        return walk([](auto x, auto y) LAMBDA { return x - y; });
      case Term::multiply:
        return walk([](auto x, auto y) LAMBDA { return x * y; });
      case Term::divide:
        return walk([](auto x, auto y) LAMBDA { return x / y; });
      case Term::subtract_from:
        return walk([](auto x, auto y) LAMBDA { return y - x; });
      case Term::divide_into:
        return walk([](auto x, auto y) LAMBDA { return y / x; });
      case Term::replace:
        return walk([](auto, auto y) LAMBDA { return y; });
      case Term::round:
        return walk([](auto x, auto) LAMBDA { return rounded(x); });
      case Term::saturate:  // A NaN fails both tests.
        return walk([](auto x, auto y) LAMBDA { return x > y ? y : x < -y ? -y : x; });
      default:
        return walk([](auto x, auto) LAMBDA { return x; });
    }
  }

  static INLINE Work rounded(Work x) { return float(x); }
  static INLINE Vec<Work> rounded(Vec<Work> x) {
    return __builtin_convertvector(__builtin_convertvector(x, Vec<float, 4 * kLanes>), Vec<Work>);
  }

  const Computation& t_;
  const Conversion& c_;
  Index row_, column_, m_, n_;  // where the chunk starts, and its rows and columns
  alignas(kLine) Byte buffer_[kChunk * kSize];
  alignas(kLine) Work spread_[kChunk];
};

void compute(const Computation& computation) {
  const Conversion& c = computation.conversion;
  const bool wide = kItemsizes[int(c.from)] == 8 || kItemsizes[int(c.to)] == 8 ||
                    computation.terms[0].operation == Term::widen;
  wide ? Computer<double>::compute(computation) : Computer<float>::compute(computation);
}

}  // namespace
}  // namespace primitives
