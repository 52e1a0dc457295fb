// A plan checks its arguments itself, so two calls that share a digest by chance cost only time.
#include "digests.hpp"

#include <bit>
#include <utility>

#include "argument.hpp"

namespace primitives {
namespace {

struct Digest {
  std::uint64_t value = 0;
  void mix(Index word) { value = (std::rotl(value, 23) ^ word) * 0x9e3779b97f4a7c15 + 1; }
};

struct Layout {
  Index type, itemsize, blocks, sizes[kMaxDims], strides[kMaxDims];
  int rank;
  unsigned blocked;

  // A stack gives its sources one more dim.
  bool read(nb::handle given, int new_dim) {
    Argument x;
    if (!x.read(given.ptr()) || !x.read_layout() || (rank = x.rank + (new_dim >= 0)) > kMaxDims)
      return false;
    type = x.dtype->type_num, itemsize = PyDataType_ELSIZE(x.dtype), blocks = blocked = 0;
    for (int d = 0, next = 0; d < rank; next += d++ != new_dim) {
      if (d != new_dim && next == x.rank) return false;
      sizes[d] = d == new_dim ? 1 : x.sizes[next], strides[d] = sizes[d] > 1 ? x.strides[next] : 0;
    }
    if (PyObject* found = x.blocks()) {
      blocks = nb::hash(found);
      for (const nb::handle block : nb::handle(found))
        blocked |= 1u << (nb::cast<unsigned>(block[0]) % kMaxDims);
    }
    return true;
  }

  // All that stays the same while the sizes in the `free` dims stay under a power of two. Returns
  // the dims whose strides must be freed besides: those with no free dim at or inside them.
  unsigned mix_structure(Digest& digest, unsigned free) const {
    int order[kMaxDims];
    for (int d = 0; d < rank; ++d) {
      int place = d;
      for (; place && std::abs(strides[order[place - 1]]) >= std::abs(strides[d]); --place)
        order[place] = order[place - 1];
      order[place] = d;
      digest.mix(free >> d & 1 ? ~Index(std::bit_width(std::uint64_t(sizes[d] - 1))) : sizes[d]);
    }
    bool inside = true, innermost = true;
    unsigned pitched = 0;
    for (const int d : std::span(order, rank)) {
      if (sizes[d] < 2) continue;
      inside &= !(free >> d & 1);
      digest.mix(d), digest.mix(inside && innermost ? strides[d] : strides[d] == itemsize);
      pitched |= unsigned(inside && !std::exchange(innermost, false)) << d;
    }
    return pitched;
  }
};

// Returns the digests of the structure and of the exact layouts; as bits, the dims in which a
// source has more than `few` elements and no tensor has blocks, and those with only a free stride;
// and the bytes of the destination.
nb::object digests(nb::list srcs, nb::handle dst, int new_dim, Index few) {
  const std::size_t n = srcs.size();
  Few<Layout, 4> layouts(n + 1);
  unsigned free = 0, blocked = 0, pitched = 0;
  for (std::size_t i = 0; i <= n; ++i) {
    Layout& x = layouts[i];
    if (srcs.size() != n || !(i < n ? x.read(nb::object(srcs[i]), new_dim) : x.read(dst, -1)))
      return nb::none();
    blocked |= x.blocked;
    for (int d = 0; d < x.rank && i < n; ++d) free |= unsigned(x.sizes[d] > few) << d;
  }
  free &= ~blocked;
  Digest structure, exact;
  for (const Layout& x : layouts) {
    for (Digest* digest : {&structure, &exact}) digest->mix(x.type), digest->mix(x.blocks);
    pitched |= x.mix_structure(structure, free);
    for (int d = 0; d < x.rank; ++d) exact.mix(x.sizes[d]), exact.mix(x.strides[d]);
  }
  double nbytes = layouts[n].itemsize;
  for (int d = 0; d < layouts[n].rank; ++d) nbytes *= layouts[n].sizes[d];
  return nb::make_tuple(structure.value, exact.value, nb::make_tuple(free, pitched), nbytes);
}

}  // namespace

void bind_digests(nb::module_& m) { m.def("digests", digests); }

}  // namespace primitives
