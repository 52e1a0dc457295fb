// What the one-shot concat is made of: its view of arrays, and its two ways to copy rows.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "numpy.hpp"
#include "runtime/program.hpp"

namespace primitives {

// An array as the concat sees it. A stack gives its sources one more dim, of size 1.
struct View {
  PyArrayObject* array;
  int new_dim = NPY_MAXDIMS;

  Index size(int d) const { return d == new_dim ? 1 : PyArray_DIM(array, d - (d > new_dim)); }
  Index stride(int d) const { return d == new_dim ? 0 : PyArray_STRIDE(array, d - (d > new_dim)); }
  Byte* data() const { return static_cast<Byte*>(PyArray_DATA(array)); }
  PyArray_Descr* dtype() const { return PyArray_DESCR(array); }
  nb::handle object() const { return reinterpret_cast<PyObject*>(array); }

  Reach bounds() const {
    Reach reach{Index(data()), Index(data()) + PyArray_ITEMSIZE(array)};
    for (int d = 0; d < PyArray_NDIM(array); ++d) {
      const Index step = PyArray_STRIDE(array, d);
      (step < 0 ? reach.first : reach.end) += step * (PyArray_DIM(array, d) - 1);
    }
    return reach;
  }
};

// A date has a unit and a string a length, so two of one kind may still differ.
inline bool has_parameter(PyArray_Descr* dtype) {
  return PyDataType_ISDATETIME(dtype) || PyDataType_ISSTRING(dtype);
}

// Those and numbers, ml_dtypes' included, in native byte order: their bytes are all there is.
inline bool is_plain(PyArray_Descr* dtype) {
  return (PyDataType_ISNUMBER(dtype) || PyDataType_ISUSERDEF(dtype) ||
          (has_parameter(dtype) && PyDataType_ELSIZE(dtype))) &&
         PyArray_ISNBO(dtype->byteorder) && !PyDataType_REFCHK(dtype) &&
         !PyDataType_METADATA(dtype) && !PyDataType_HASFIELDS(dtype);
}

inline bool same_bits(PyArray_Descr* a, PyArray_Descr* b) {
  if (a == b) return true;
  if (a->type_num != b->type_num || !is_plain(a) || !is_plain(b)) return false;
  if (!PyDataType_ISDATETIME(a)) return PyDataType_ELSIZE(a) == PyDataType_ELSIZE(b);
  const auto unit = [](PyArray_Descr* dtype) {
    return reinterpret_cast<PyArray_DatetimeDTypeMetaData*>(PyDataType_C_METADATA(dtype))->meta;
  };
  return unit(a).base == unit(b).base && unit(a).num == unit(b).num;
}

// Outermost first, by NumPy's rule: a dim moves outward past another only if all arrays that have a
// say agree, and an array has none on a dim of size 1.
template <class Voter>
void sort_dims(int rank, int* order, Index voters, Voter voter) {
  for (int d = 0; d < rank; ++d) {
    int place = d;
    bool veto = false;
    for (int p = d; p-- && !veto;) {
      bool votes = false;
      for (Index i = 0; i < voters && !veto; ++i) {
        const View x = voter(i);
        if (x.size(d) == 1 || x.size(order[p]) == 1) continue;
        votes = true;
        veto = std::abs(x.stride(d)) <= std::abs(x.stride(order[p]));
      }
      if (votes && !veto) place = p;
    }
    for (int p = d; p > place; --p) order[p] = order[p - 1];
    order[place] = d;
  }
}

// Dense sources, each one run in every row of the destination.
struct RowCopy {
  const Kernels& kernels;
  RunTables table;
  bool streaming;
  Index tile;

  static void copy_runs(const void* context, Index begin, Index end) noexcept {
    const RowCopy& rows = *static_cast<const RowCopy*>(context);
    rows.kernels.runs(rows.table, begin, end, rows.streaming);
    if (rows.streaming) rows.kernels.fence();
  }

  static void copy_tiles(const void* context, Index begin, Index end) noexcept {
    const RowCopy& rows = *static_cast<const RowCopy*>(context);
    const RunTables& t = rows.table;
    const Index width = t.starts[t.runs], last = t.depth - 1, stop = end / width;
    for (Index row = begin / width, n; row < stop; row += n) {
      Index index[NPY_MAXDIMS], rest = row;
      for (int d = last; d; rest /= t.counts[d--]) index[d] = rest % t.counts[d];
      index[0] = rest;
      n = std::min(stop - row, t.counts[last] - index[last]);
      rows.kernels.tile(t, {0, t.runs, n, rows.tile, {0, index}, {0, index}});
    }
  }
};

}  // namespace primitives
