#include "parameter.hpp"

#include <bit>

namespace primitives {

Parameter::Parameter(nb::handle desc, bool written, Index first_slot, nb::handle slot_of)
    : first_slot_(first_slot), written_(written) {
  static PyObject* const structure_name = PyUnicode_InternFromString("_structure");
  static PyObject* const numpy_name = PyUnicode_InternFromString("numpy");
  static PyObject* const bits_name = PyUnicode_InternFromString("bits");
  const auto structure = nb::cast<nb::tuple>(matched_ = nb::getattr(desc, structure_name));
  require(structure.size() == 5, "a descriptor is malformed");
  const auto sizes = nb::cast<nb::tuple>(structure[0]), strides = nb::cast<nb::tuple>(structure[2]);
  dtype_ = nb::getattr(structure[1], numpy_name);
  require(PyArray_DescrCheck(dtype_.ptr()) && sizes.size() == strides.size() &&
              sizes.size() <= kMaxDims,
          "a descriptor is malformed");
  itemsize_ = PyDataType_ELSIZE(reinterpret_cast<PyArray_Descr*>(dtype_.ptr())), tile_ = 1;
  dims_.reserve(sizes.size());
  Index described[2 * kMaxDims];
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    const Number size = Number::read(sizes[d], slot_of), stride = Number::read(strides[d], slot_of);
    bounded(__int128(stride.value) * itemsize_);
    dims_.push_back(
        {size, stride, size.slot < 0 ? size.value : nb::cast<Index>(sizes[d].attr("most")), 1});
    described[d] = size.value, described[sizes.size() + d] = stride.value;
    units_ += size.slot < 0 && size.value == 1, empty_ |= size.value == 0;
  }
  if (nb::cast<int>(nb::getattr(structure[1], bits_name)) == 4) half_ = structure[4];
  if (nb::len(nb::handle(structure[3]))) blocks_ = structure[3];
  for (const nb::handle block : structure[3]) {
    const Index size = nb::cast<Index>(block[1]);
    require(size > 0, "a descriptor is malformed");
    tile_ = bounded(__int128(tile_) * size), dims_.at(nb::cast<Index>(block[0])).block *= size;
  }
  span_ = span(described);
  for (const Dim& dim : dims_)
    if (!blocks_ && !half_) exact_.append({{dim.size.value, dim.stride.value * itemsize_}});
}

Index Parameter::last_slot_read() const {
  Index last = -1;
  for (const Dim& dim : dims_) last = std::max({last, dim.size.slot, dim.stride.slot});
  return last;
}

Reach Parameter::span(const Index* layout) const {
  Reach span{0, tile_ * itemsize_};
  for (std::size_t d = 0; d < dims_.size(); ++d) {
    if (!layout[d]) return {};
    span.repeat(dims_[d].steps(layout[d]), layout[dims_.size() + d] * itemsize_);
  }
  return span;
}

bool Parameter::locate_any(PyObject* given, bool checked, Index* values, Location& location) const {
  Argument argument;
  if (!argument.read(given) || (written_ && !argument.writable)) return false;
  Index* const layout = values ? values + first_slot_ : nullptr;
  const bool known =
      argument.structure && !layout && (checked || argument.structure == matched_.ptr());
  if (!known && !(argument.read_layout() && match(argument, checked && argument.structure, layout)))
    return false;
  if (!known && argument.structure && !layout) matched_ = nb::borrow(argument.structure);
  location = {argument.origin, argument.structure ? argument.bytes : layout ? span(layout) : span_};
  return true;
}

bool Parameter::match(const Argument& argument, bool checked, Index* layout) const {
  auto* dtype = reinterpret_cast<PyArray_Descr*>(dtype_.ptr());
  if (argument.dtype != dtype &&
      (argument.dtype->kind != dtype->kind || !PyArray_EquivTypes(argument.dtype, dtype)))
    return false;
  // Only a Memory can hold a packed type.
  if (half_ && !(argument.half() && half_.equal(nb::handle(argument.half())))) return false;
  const int rank = dims_.size();
  // Dims of size 1 may come and go, unless blocks name the dims by their places.
  const bool in_place = argument.rank == rank;
  if (PyObject* blocks = argument.blocks(); !checked && (blocks || blocks_))
    if (!(blocks && blocks_ && in_place && blocks_.equal(nb::handle(blocks)))) return false;
  const bool empty =
      layout ? std::count(argument.sizes, argument.sizes + argument.rank, 0) : empty_;

  int next = 0, spare = argument.rank - (rank - units_);
  for (int d = 0; d < rank; ++d) {
    const Dim& dim = dims_[d];
    Index size = 1, stride = 0;
    if (in_place || dim.size.slot >= 0 || dim.size.value != 1) {
      while (!in_place && spare > 0 && argument.sizes[next] == 1) ++next, --spare;
      if (next == argument.rank) return false;
      size = argument.sizes[next], stride = argument.strides[next++];
    }
    if (dim.size.slot < 0 ? size != dim.most : size < 0 || size > dim.most) return false;
    const bool addresses = size > dim.block && !empty;
    if (addresses && dim.stride.slot < 0 && stride != dim.stride.value * itemsize_ && !checked)
      return false;
    if (!layout) continue;
    if (addresses &&
        (stride & (itemsize_ - 1) || !is_bounded(__int128(stride) * size * 2 * kMaxDims)))
      return false;
    layout[d] = size,
    layout[rank + d] = addresses ? stride >> std::countr_zero(std::uint64_t(itemsize_)) : 0;
  }
  return std::all_of(argument.sizes + next, argument.sizes + argument.rank,
                     [](Index size) { return size == 1; });
}

bool Parameter::agrees(const Index* values) const {
  const Index *sizes = values + first_slot_, *strides = sizes + dims_.size();
  const bool empty = std::count(sizes, strides, 0);
  struct Step {
    Index stride, count;
  };
  Few<Step, kMaxDims> steps;
  for (std::size_t d = 0; d < dims_.size(); ++d) {
    const Dim& dim = dims_[d];
    if (dim.size.slot >= 0 && sizes[d] != values[dim.size.slot]) return false;
    if (empty || sizes[d] <= dim.block) continue;
    if (dim.stride.slot >= 0 && strides[d] != values[dim.stride.slot]) return false;
    if (written_) steps.push_back({std::abs(strides[d]), dim.steps(sizes[d])});
  }
  // Dims that interleave may still be harmless, but are left to Python.
  std::ranges::sort(steps, {}, &Step::stride);
  Index span = tile_;
  for (const auto [stride, count] : steps) {
    if (stride < span) return false;
    span += (count - 1) * stride;
  }
  return true;
}

}  // namespace primitives
