// `ascontiguousarray`, and the way from Python to it and to the joins.
#include "oneshot.hpp"

#include <nanobind/stl/array.h>

#include <numeric>

#include "executable.hpp"
#include "kernels/isa.hpp"
#include "results.hpp"

namespace primitives {
namespace {

// Up to this many elements are copied before NumPy has set up its loop.
constexpr Index kFewElements = 512;

nb::object copy_in_row_major(PyArrayObject* array, PyArray_Descr* dtype) {
  const int rank = PyArray_NDIM(array);
  Index nbytes;
  if (__builtin_mul_overflow(PyArray_SIZE(array), PyDataType_ELSIZE(dtype), &nbytes))
    throw std::bad_alloc();
  const nb::object result = new_result(dtype, rank, PyArray_DIMS(array), nullptr, nbytes).array;
  const View src{array}, dst{as_array(result.ptr())};
  int order[NPY_MAXDIMS];
  std::iota(order, order + rank, 0);
  const auto copy = dtype == src.dtype() ? unplanned_copy(src, dst, order) : std::nullopt;
  if (const double saving = saving_over(copy, array); saving >= kLeastSaving) {
    nb::list srcs;
    srcs.append(src.object());
    if (nb::cast<bool>(context->run_planned(saving, srcs, 0, result))) return result;
  }
  if (copy) {
    const WithoutGil unlocked(nbytes);
    (*copy)(context->kernels, src.data(), dst.data());
  } else if (PyArray_CopyInto(dst.array, array) < 0) {
    throw nb::python_error();
  }
  return result;
}

// Whatever is not plainly a copy of plain elements goes to NumPy, which words every error.
PyObject* make_contiguous(PyObject* const* args, Py_ssize_t count, PyObject* names) {
  static PyObject* const dtype_name = PyUnicode_InternFromString("dtype");
  PyObject* const by_numpy = context->by_numpy.ptr();
  if (!count || !PyArray_CheckExact(args[0]))
    return PyObject_Vectorcall(context->make_contiguous.ptr(), args, count, names);
  const Py_ssize_t given = count + (names ? PyTuple_GET_SIZE(names) : 0);
  PyArray_Descr* requested = nullptr;
  if (given > 2 || (given > count && PyTuple_GET_ITEM(names, 0) != dtype_name) ||
      (given == 2 && !PyArray_DescrConverter2(args[1], &requested)))
    return PyErr_Clear(), PyObject_Vectorcall(by_numpy, args, count, names);
  const nb::object held = nb::steal(reinterpret_cast<PyObject*>(requested));

  PyArrayObject* array = as_array(args[0]);
  PyArray_Descr *own = PyArray_DESCR(array), *dtype = requested ? requested : own;
  const bool contiguous = PyArray_IS_C_CONTIGUOUS(array);
  if (dtype == own && contiguous && PyArray_NDIM(array)) return Py_NewRef(args[0]);
  const bool copies = dtype == own ? !contiguous && is_plain(own)
                                   : PyArray_SIZE(array) * kSavedPerElement >= kLeastSaving &&
                                         is_plain(own) && is_plain(dtype) && !has_parameter(own) &&
                                         !has_parameter(dtype) && !PyArray_EquivTypes(own, dtype);
  if (!copies) return PyObject_Vectorcall(by_numpy, args, count, names);
  return copy_in_row_major(array, dtype).release().ptr();
}

// A bare C function, since even nanobind's dispatch would show in a tiny call.
template <auto Function>
void define(nb::module_& m, const char* name, const char* doc) {
  constexpr auto call = +[](PyObject*, PyObject* const* args, Py_ssize_t count, PyObject* names) {
    return with_python_errors([&] {
      require(context, "the one-shot functions are not set up");
      return Function(args, count, names);
    });
  };
  static PyMethodDef method{name, PyCFunction(reinterpret_cast<void (*)()>(call)),
                            METH_FASTCALL | METH_KEYWORDS, doc};
  m.attr(name) = checked(PyCFunction_NewEx(&method, m.ptr(), nb::str("primitives").ptr()));
}

constexpr const char* kDoc = R"(ascontiguousarray($module, /, a, dtype=None, *, like=None)
--

`a` in row-major order, as `np.ascontiguousarray` gives it: itself, if it is so already.

A DLPack tensor on the host is an input too.)";

}  // namespace

std::optional<UnplannedCopy> unplanned_copy(View src, View dst, const int* order) {
  const int rank = PyArray_NDIM(dst.array);
  if (!is_plain(src.dtype())) return {};
  Loop loops[NPY_MAXDIMS];
  for (int p = 0; p < rank; ++p)
    loops[p] = {src.size(order[p]), src.stride(order[p]), dst.stride(order[p]), 0, 0};
  std::optional<UnplannedCopy> copy(std::in_place, std::span(loops, rank),
                                    PyArray_ITEMSIZE(src.array));
  if (copy->is_elementwise() && PyArray_SIZE(src.array) > kFewElements) copy.reset();
  return copy;
}

double saving_over(const std::optional<UnplannedCopy>& copy, PyArrayObject* array) {
  if (!copy) return PyArray_SIZE(array) * kSavedPerElement;
  const double more = copy->transposes() ? kSavedPerByte : kSavedPerNarrowRun / copy->run();
  return PyArray_NBYTES(array) * (kSavedPerByte + more);
}

void bind_oneshot(nb::module_& m) {
  define<join>(m, "join", nullptr);
  define<make_contiguous>(m, "ascontiguousarray", kDoc);
  m.def("set_up_joins", [](std::size_t isa, Index few_runs, decltype(Figures::long_runs) long_runs,
                           Index row_block, Index streaming, nb::callable share_bytes,
                           nb::callable run_planned, nb::callable make_contiguous) {
    const Figures figures{few_runs, long_runs, row_block, streaming};
    const nb::object by_numpy = nb::module_::import_("numpy").attr("ascontiguousarray");
    context = new Context{
        *supported_kernels().at(isa), figures, share_bytes, run_planned, make_contiguous, by_numpy};
  });
}

}  // namespace primitives
