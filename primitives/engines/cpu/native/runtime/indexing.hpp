// The indexed loop of a gather or a scatter: see indexing.py.
#pragma once

#include <stdexcept>

#include "few.hpp"
#include "kernels/kernels.hpp"

namespace primitives {

struct Walk {
  struct Digit {
    Index weight, stride;
  };
  bool by_value;
  Few<Digit, 3> digits;  // lowest first

  Index at(Index place, Index value) const {
    Index rest = by_value ? value : place, offset = 0;
    for (std::size_t k = digits.size(); --k; rest %= digits[k].weight)
      offset += rest / digits[k].weight * digits[k].stride;
    return offset + rest * digits[0].stride;
  }
};

struct BadIndex : std::out_of_range {
  using std::out_of_range::out_of_range;
};

struct Indexing {
  static constexpr Index kSource = 1, kSkipped = -1;
  enum { src, dst, src_scale, dst_scale };

  Index count, stride, itemsize, size;
  bool skips;
  Walk walks[4];

  // Reads each index once, so that what is checked is what is used. One that does not count,
  // since it is negative or a later one writes its slice, becomes kSkipped.
  void read(const Byte* indices, Index* values) const;
};

}  // namespace primitives
