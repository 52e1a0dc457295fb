// Python alone would cost more than NumPy's whole call. So a call that is plainly valid is done
// here, and all others are declined before the first write: NumPy words every error.
#include <algorithm>
#include <cstdlib>
#include <optional>

#include "concatenate_parts.hpp"
#include "executable.hpp"
#include "oneshot.hpp"
#include "results.hpp"

namespace primitives {
namespace {

// Runs this narrow do better under a plan.
constexpr Index kNarrowRun = 16;
// Flattening an array of more elements than this shows beside NumPy, which does without.
constexpr Index kFlattened = 2048;

class Join {
 public:
  // The list is private, so it keeps the sources alive while the GIL is released.
  explicit Join(nb::object list)
      : list_(std::move(list)),
        items_(PySequence_Fast_ITEMS(list_.ptr())),
        n_(PyList_GET_SIZE(list_.ptr())) {}

  bool read_shapes(PyObject* axis, bool stacked, bool has_out) {
    const bool flat = axis == Py_None && !stacked;
    if (!n_ || !(flat || PyLong_CheckExact(axis) || PyArray_IsScalar(axis, Integer))) return false;
    for (Index i = 0; i < n_; ++i) {
      if (PyList_CheckExact(items_[i]) || PyTuple_CheckExact(items_[i]) ||
          (stacked && PyArray_IsAnyScalar(items_[i]))) {
        PyObject* array = PyArray_FROM_O(items_[i]);
        if (!array) return false;
        Py_SETREF(items_[i], array);
      }
      if (!PyArray_CheckExact(items_[i])) return false;
      if (!flat || PyArray_NDIM(src(i).array) == 1) continue;
      // Flattening a strided array is one more copy, which NumPy does without.
      if (!has_out && !PyArray_IS_C_CONTIGUOUS(src(i).array) &&
          PyArray_SIZE(src(i).array) > kFlattened)
        return false;
      replace(i, PyArray_Ravel(src(i).array, NPY_CORDER));
    }
    rank_ = PyArray_NDIM(src(0).array) + stacked;
    const Index given = flat ? 0 : PyNumber_AsSsize_t(axis, nullptr);
    if (given < -rank_ || given >= rank_ || rank_ > NPY_MAXDIMS || PyErr_Occurred()) return false;
    axis_ = given < 0 ? given + rank_ : given;
    if (stacked) new_dim_ = axis_;

    for (int d = 0; d < rank_; ++d) dims_[d] = d == axis_ ? 0 : src(0).size(d);
    for (Index i = 0; i < n_; ++i) {
      const View x = src(i);
      if (PyArray_NDIM(x.array) + stacked != rank_) return false;
      for (int d = 0; d < rank_; ++d)
        if (d != axis_ && x.size(d) != dims_[d]) return false;
      if (__builtin_add_overflow(dims_[axis_], x.size(axis_), &dims_[axis_])) return false;
    }
    return true;
  }

  bool adopt(PyObject* out, NPY_CASTING casting) {
    if (!PyArray_CheckExact(out)) return false;
    result_ = nb::borrow(out);
    const View whole = dst();
    if (!PyArray_ISWRITEABLE(whole.array) || PyArray_NDIM(whole.array) != rank_ ||
        !std::equal(dims_, dims_ + rank_, PyArray_DIMS(whole.array)))
      return false;
    sort_dims(rank_, order_, 1, [&](Index) { return whole; });
    return can_cast(whole.dtype(), casting);
  }

  bool allocate(PyArray_Descr* requested, NPY_CASTING casting) {
    PyArray_Descr* dtype = src(0).dtype();
    bool mixed = false, builtin = true;
    for (Index i = 0; i < n_; ++i) {
      if ((!i || src(i).dtype() != dtype) && !is_plain(src(i).dtype())) return false;
      mixed |= !same_bits(src(i).dtype(), dtype);
      builtin &= PyDataType_ISNUMBER(src(i).dtype());
    }
    // NumPy has rules of its own for a unit or a length that differs, or is left open.
    if (requested && has_parameter(requested) && (mixed || !same_bits(requested, dtype)))
      return false;
    if (mixed && !requested) {
      dtype = PyArray_ResultType(n_, reinterpret_cast<PyArrayObject**>(items_), 0, nullptr);
    } else {
      if (requested) dtype = requested;
      Py_INCREF(dtype);
    }
    const nb::object held = nb::steal(reinterpret_cast<PyObject*>(dtype));
    const bool promotes = builtin && !requested && casting >= NPY_SAFE_CASTING;
    if (!dtype || !is_plain(dtype) || !(promotes || can_cast(dtype, casting))) return false;

    sort_dims(rank_, order_, n_, [&](Index i) { return src(i); });
    npy_intp strides[NPY_MAXDIMS], step = PyDataType_ELSIZE(dtype);
    for (int p = rank_; p--;) {
      strides[order_[p]] = step;
      if (__builtin_mul_overflow(step, dims_[order_[p]], &step)) return false;
    }
    Result result = new_result(dtype, rank_, dims_, strides, step);
    result_ = std::move(result.array), faults_ = result.faults;
    return fresh_ = true;
  }

  PyObject* leave_to_numpy() const { return PyArray_Concatenate(list_.ptr(), axis_); }

  nb::object run() {
    Few<Part, 32> storage(n_);
    Part *const parts = storage.data(), *end = parts;
    Byte* window = dst().data();
    for (Index i = 0; i < n_; window += src(i++).size(axis_) * dst().stride(axis_)) {
      if (!PyArray_SIZE(src(i).array)) {
        // NumPy warns of some casts even when there is nothing to cast.
        if (!same_bits(src(i).dtype(), dst().dtype())) assign({src(i).array, window, 0});
        continue;
      }
      if (!fresh_ && lies_at(src(i), window)) continue;
      if (!fresh_ && overlaps_result(src(i)))
        replace(i, PyArray_NewCopy(src(i).array, NPY_KEEPORDER));
      *end++ = {src(i).array, window, 0};
    }
    if (end > parts) move(parts, end);
    return result_;
  }

 private:
  // A source that has to move. If it is dense, each row of the result takes one run of it.
  struct Part {
    PyArrayObject* array;
    Byte* window;
    Index run;
  };

  View src(Index i) const { return {reinterpret_cast<PyArrayObject*>(items_[i]), new_dim_}; }
  View src(const Part& part) const { return {part.array, new_dim_}; }
  View dst() const { return {reinterpret_cast<PyArrayObject*>(result_.ptr())}; }
  void replace(Index i, PyObject* array) { Py_SETREF(items_[i], checked(array).release().ptr()); }

  bool can_cast(PyArray_Descr* dtype, NPY_CASTING casting) const {
    for (Index i = 0; i < n_; ++i)
      if (src(i).dtype() != dtype && !PyArray_CanCastTypeTo(src(i).dtype(), dtype, casting))
        return false;
    return true;
  }

  bool lies_at(View x, const Byte* window) const {
    if (x.data() != window || !PyArray_EquivTypes(x.dtype(), dst().dtype())) return false;
    for (int d = 0; d < rank_; ++d)
      if (x.size(d) > 1 && x.stride(d) != dst().stride(d)) return false;
    return true;
  }

  bool overlaps_result(View x) const {
    const Reach a = x.bounds(), b = dst().bounds();
    return a.first < b.end && b.first < a.end &&
           nb::cast<bool>(context->share_bytes(x.object(), result_));
  }

  // The bytes of the dims from the place `cut` inward, or 0 if they are not one run.
  Index dense_run(View x, int cut) const {
    Index run = PyArray_ITEMSIZE(x.array);
    for (int p = rank_; p-- > cut; run *= x.size(order_[p]))
      if (x.size(order_[p]) > 1 && x.stride(order_[p]) != run) return 0;
    return run;
  }

  // Whether threads may write the result run by run: no two of its rows share a byte.
  bool has_rows(int cut) const {
    Index span = is_plain(dst().dtype()) ? dense_run(dst(), cut) : 0;
    for (int p = cut; p-- && span;) {
      const Index size = dims_[order_[p]], step = std::abs(dst().stride(order_[p]));
      span = size > 1 && step < span ? 0 : span + (size - 1) * step;
    }
    return span;
  }

  void move(Part* parts, Part* end) {
    // A source that fills the axis has no neighbours to break its runs.
    const bool alone = src(*parts).size(axis_) == dims_[axis_];
    const int cut = alone ? 0 : std::find(order_, order_ + rank_, axis_) - order_;
    const bool in_rows = fresh_ || has_rows(cut);
    Index rows = 1, runs = 0, width = 0;
    double saving = 0;
    for (int p = 0; p < cut; ++p) rows *= dims_[order_[p]];
    for (Part* part = parts; part < end; ++part) {
      if (in_rows && same_bits(src(*part).dtype(), dst().dtype()))
        part->run = dense_run(src(*part), cut);
      width += part->run, runs += part->run > 0;
      if (!part->run) saving += saved_by_a_plan(*part);
    }
    if (width <= runs * kNarrowRun && rows > 1) saving += rows * runs * kSavedPerNarrowRun;
    if (saving >= kLeastSaving &&
        nb::cast<bool>(context->run_planned(saving, list_, axis_, result_)))
      return;
    if (runs < end - parts) {
      for (Part* part = parts; part < end; ++part)
        if (!part->run) copy_strided(*part);
      std::ignore = std::remove_if(parts, end, [](const Part& part) { return !part.run; });
    }
    if (runs) copy_rows(parts, runs, cut, rows * width);
  }

  std::optional<UnplannedCopy> unplanned(const Part& part) const {
    const View x = src(part);
    // The rows of a transposition may not overlap one another.
    if (!same_bits(x.dtype(), dst().dtype()) || !(fresh_ || has_rows(rank_))) return {};
    return unplanned_copy(x, dst(), order_);
  }

  double saved_by_a_plan(const Part& part) const {
    // Too little to matter, unless there are many such parts.
    if (n_ * PyArray_NBYTES(part.array) * kSavedPerElement < kLeastSaving) return 0;
    return saving_over(unplanned(part), part.array);
  }

  void copy_strided(const Part& part) const {
    const auto copy = unplanned(part);
    if (!copy) return assign(part);
    const WithoutGil unlocked(PyArray_NBYTES(part.array));
    (*copy)(context->kernels, src(part).data(), part.window);
  }

  // NumPy's own copy, for any strides and any cast.
  void assign(const Part& part) const {
    npy_intp strides[NPY_MAXDIMS];
    for (int d = 0; d < rank_; ++d)
      if (d != new_dim_) strides[d - (d > new_dim_)] = dst().stride(d);
    Py_INCREF(dst().dtype());
    const nb::object window = checked(PyArray_NewFromDescr(
        &PyArray_Type, dst().dtype(), PyArray_NDIM(part.array), PyArray_DIMS(part.array), strides,
        part.window, NPY_ARRAY_WRITEABLE, nullptr));
    if (PyArray_CopyInto(as_array(window.ptr()), part.array) < 0) throw nb::python_error();
  }

  void copy_rows(const Part* parts, Index runs, int cut, Index nbytes) const {
    // The dims outside the cut are the loops. One that every array continues joins its neighbour.
    Index counts[NPY_MAXDIMS];
    int loops[NPY_MAXDIMS], depth = 0;
    for (int p = 0; p < cut; ++p) {
      const int d = order_[p];
      if (dims_[d] == 1) continue;
      const auto continues = [&](View x) {
        return x.stride(loops[depth - 1]) == x.stride(d) * dims_[d];
      };
      if (!depth || !continues(dst()) ||
          !std::all_of(parts, parts + runs, [&](const Part& part) { return continues(src(part)); }))
        counts[depth++] = 1;
      counts[depth - 1] *= dims_[d], loops[depth - 1] = d;
    }
    if (!depth) counts[0] = 1, loops[depth++] = axis_;

    Few<Byte*, 64> pointers(2 * runs);
    Few<Index, 256> numbers(2 * runs * (depth + 1) + 1);
    Byte **iptrs = pointers.data(), **optrs = iptrs + runs;
    Index *nelems = numbers.data(), *starts = nelems + runs, *istrides = starts + runs + 1,
          *ostrides = istrides + runs * depth;
    starts[0] = 0;
    for (Index r = 0; r < runs; ++r) {
      iptrs[r] = src(parts[r]).data(), optrs[r] = parts[r].window;
      nelems[r] = parts[r].run, starts[r + 1] = starts[r] + nelems[r];
      for (int k = 0; k < depth; ++k) {
        istrides[r * depth + k] = src(parts[r]).stride(loops[k]);
        ostrides[r * depth + k] = dst().stride(loops[k]);
      }
    }
    const Index width = starts[runs];
    const auto& [few_runs, long_runs, row_block, streaming] = context->figures;
    const Index long_run = long_runs[std::min<Index>(runs, long_runs.size() - 1)];
    const bool tiled =
        width < runs * long_run && counts[depth - 1] >= 4 && nbytes / width * runs > few_runs;
    const RowCopy rows{context->kernels,
                       {iptrs, optrs, nelems, istrides, ostrides, starts, counts, runs, depth},
                       2 * nbytes > streaming && !faults_,
                       tiled ? std::max<Index>(row_block / width, 4) : 0};
    const Work work = tiled ? RowCopy::copy_tiles : RowCopy::copy_runs;
    const WithoutGil unlocked(nbytes);
    share(nbytes, work, &rows);
  }

  nb::object list_, result_;
  PyObject** const items_;
  const Index n_;
  int rank_, axis_, new_dim_ = NPY_MAXDIMS;
  bool fresh_ = false, faults_ = false;
  npy_intp dims_[NPY_MAXDIMS];
  int order_[NPY_MAXDIMS];  // the result's dims, outermost first
};

bool read_casting(PyObject* given, NPY_CASTING& casting) {
  static PyObject* const usual = PyUnicode_InternFromString("same_kind");
  casting = NPY_SAME_KIND_CASTING;
  return given == usual ||
         (PyArray_CastingConverter(given, &casting) && casting <= NPY_UNSAFE_CASTING);
}

}  // namespace

PyObject* join(PyObject* const* args, Py_ssize_t count, PyObject*) {
  if (count != 6) return PyErr_Format(PyExc_TypeError, "join takes 6 arguments");
  PyObject *arrays = args[0], *axis = args[1], *out = args[2], *dtype = args[3];
  const bool has_out = out != Py_None, stacked = args[5] == Py_True;
  NPY_CASTING casting;
  // This may run Python, which may change the arrays, so it comes before their shapes are read.
  PyArray_Descr* requested = nullptr;
  const bool has_type = dtype == Py_None || PyArray_DescrConverter(dtype, &requested);
  const nb::object held = nb::steal(reinterpret_cast<PyObject*>(requested));
  if (has_type &&
      (PyList_CheckExact(arrays) || PyTuple_CheckExact(arrays) ||
       (PyArray_CheckExact(arrays) && PyArray_NDIM(as_array(arrays)) > 1)) &&
      !(has_out && dtype != Py_None) && read_casting(args[4], casting)) {
    Join call(checked(PySequence_List(arrays)));
    if (call.read_shapes(axis, stacked, has_out)) {
      if (has_out ? call.adopt(out, casting) : call.allocate(requested, casting))
        return call.run().release().ptr();
      // Objects, records and the like are spared the way through Python.
      if (!has_out && !stacked && dtype == Py_None && casting == NPY_SAME_KIND_CASTING &&
          !PyErr_Occurred())
        return call.leave_to_numpy();
    }
  }
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return nullptr;
  PyErr_Clear();
  Py_RETURN_NONE;
}

}  // namespace primitives
