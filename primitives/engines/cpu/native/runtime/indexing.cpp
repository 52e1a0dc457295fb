#include "indexing.hpp"

#include <bit>
#include <cstring>
#include <string>

namespace primitives {
namespace {

// Returns whether any is negative or too large, which one pass without a branch finds.
template <class T>
bool widen(const Byte* indices, Index stride, Index count, Index size, Index* __restrict values) {
  std::uint64_t odd = 0;
  const auto walk = [&](auto step) {
    for (Index i = 0; i < count; ++i) {
      T value;
      std::memcpy(&value, indices + i * step, sizeof value);
      values[i] = value;
    }
  };
  stride == sizeof(T) ? walk(std::integral_constant<Index, sizeof(T)>()) : walk(stride);
  for (Index i = 0; i < count; ++i) odd |= values[i] | (std::uint64_t(size - 1) - values[i]);
  return odd >> 63;
}

// From the last index back, through a table whose size follows their count.
void skip_overwritten(Index* values, Index count) {
  if (std::adjacent_find(values, values + count, std::greater_equal<>()) == values + count) return;
  const int bits = std::bit_width(std::uint64_t(2 * count));
  Few<Index, 128> seen(Index(1) << bits);
  std::fill(seen.begin(), seen.end(), Indexing::kSkipped);
  for (Index* value = values + count; value-- != values;) {
    if (*value == Indexing::kSkipped) continue;
    std::size_t slot = std::uint64_t(*value) * 0x9e3779b97f4a7c15 >> (64 - bits);
    while (seen[slot] != Indexing::kSkipped && seen[slot] != *value) ++slot &= seen.size() - 1;
    seen[slot] == * value ? * value = Indexing::kSkipped : seen[slot] = *value;
  }
}

}  // namespace

void Indexing::read(const Byte* indices, Index* values) const {
  constexpr Index kBlock = 1024;  // So that the check finds them in L1.
  const auto read = itemsize == 4 ? widen<std::int32_t> : widen<std::int64_t>;
  bool odd = false;
  for (Index i = 0; i < count; i += kBlock)
    odd |= read(indices + i * stride, stride, std::min(kBlock, count - i), size, values + i);
  for (Index i = 0; odd && i < count; ++i) {
    Index& value = values[i];
    if (value >= size || (value < -size && !skips))
      throw BadIndex("index " + std::to_string(value) + " at place " + std::to_string(i) +
                     " is out of bounds for an axis of size " + std::to_string(size));
    if (value < 0) value = skips ? kSkipped : value + size;
  }
  if (walks[dst].by_value) skip_overwritten(values, count);
}

}  // namespace primitives
