// The binding. Programs come from Python as plain tuples, and nothing in them is trusted.
#define IMPORTS_NUMPY
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "digests.hpp"
#include "executable.hpp"
#include "kernels/isa.hpp"
#include "oneshot.hpp"
#include "openmp.hpp"

namespace primitives {
namespace {

const std::vector<const Kernels*> kSupported = supported_kernels();

// Collects the steps of a recipe. `table` numbers the plan's formulas, if it has any.
struct Builder {
  Builder(std::size_t isa, nb::tuple srcs, nb::tuple dsts, Index scratchpad_bytes, Index alignment,
          nb::bytes constants, nb::object table)
      : recipe(*kSupported.at(isa), srcs.size(), dsts.size(), usable(scratchpad_bytes, alignment),
               std::string(constants.c_str(), constants.size())),
        srcs(srcs),
        dsts(dsts),
        scratchpad_bytes(scratchpad_bytes),
        alignment(alignment),
        table(table) {}

  // Tables are arrays of words, so they have no place in a scratchpad that is less aligned.
  static Index usable(Index nbytes, Index alignment) {
    require(alignment > 0 && !(alignment & (alignment - 1)), "an alignment is a power of two");
    return alignment < Index(sizeof(Index)) ? 0
                                            : std::max<Index>(bounded(nbytes) - (alignment - 1), 0);
  }

  Executable finish() {
    return {std::move(recipe), srcs, dsts, scratchpad_bytes, alignment, table};
  }

  Recipe recipe;
  nb::tuple srcs, dsts;
  Index scratchpad_bytes, alignment;
  nb::object table;
};

// `try_run` as a bare builtin, since general dispatch would add a fifth to a tiny call.
nb::object shortcut(nb::handle_t<Executable> executable) {
  constexpr auto try_run = +[](PyObject* self, PyObject* const* args, Py_ssize_t n) -> PyObject* {
    return with_python_errors([&] {
      require(n == 4,
              "try_run takes sources, destinations, a scratchpad and quantization parameters");
      const bool ran = nb::inst_ptr<Executable>(self)->try_run(args[0], args[1], args[2], args[3]);
      return Py_NewRef(ran ? Py_True : Py_False);
    });
  };
  static PyMethodDef method{"try_run",
                            reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(try_run)),
                            METH_FASTCALL, nullptr};
  require(nb::inst_ready(executable), "the executable is not built");
  return nb::steal(PyCFunction_New(&method, executable.ptr()));
}

void bind_builder(nb::module_& m) {
  const nb::arg any;
  nb::class_<Builder> builder(m, "Builder");
  builder
      .def(nb::init<std::size_t, nb::tuple, nb::tuple, Index, Index, nb::bytes, nb::object>(), any,
           any, any, any, any, any, nb::arg("table") = nb::none())
      .def("finish", &Builder::finish);
  // In the order of `Recipe::Step`.
  int step = 0;
  for (const char* name : {"begin", "runs", "row_blocks", "copy", "convert", "transpose", "columns",
                           "weave", "indices", "indexed", "barrier", "packing", "fields", "fold",
                           "merge", "range", "scaled", "scale"})
    builder.def(name, [step = Recipe::Step(step++)](Builder& self, nb::args arguments) {
      self.recipe.add(step, arguments, self.table);
    });
}

void bind_launch(nb::module_& m) {
  nb::class_<BoundLaunch>(m, "Launch")
      .def("__call__", [](const BoundLaunch& self) { self.run(0, 0); })
      .def("run_part", &BoundLaunch::run)
      .def_static(
          "join",
          [](nb::tuple launches) {
            BoundLaunch all{{}, launches};
            for (const nb::handle one : launches)
              for (const Launch::Move& move : nb::cast<const BoundLaunch&>(one).launch.moves())
                all.launch.append(move);
            return all;
          })
      .def("c_call", [](const BoundLaunch& self, bool takes_buffers) {
        WithoutGil::settle_threads();
        const auto function = takes_buffers ? Launch::call : Launch::call_bound;
        return nb::make_tuple(std::uintptr_t(function), std::uintptr_t(&self.launch));
      });
}

}  // namespace
}  // namespace primitives

NB_MODULE(_tensor_primitives, m) {
  using namespace primitives;
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  Argument::set_up();
  // Daemon threads and caches may hold executables at exit, which is no leak.
  nb::set_leak_warnings(false);

  nb::list isas;
  for (const Kernels* kernels : kSupported) isas.append(kernels->isa);
  m.attr("ISAS") = nb::tuple(isas);
  m.attr("STAGING") = kStaging;
  m.attr("CONSTANTS") = kConstants;
  m.attr("RANGES") = kRanges;
  m.attr("SPARE_GROUPS") = kSpareGroups;
  m.attr("STAGING_BYTES") = kStagingBytes;
  m.attr("FEW_STREAMS") = kFewStreams;
  m.attr("MAX_LISTED") = kMaxListed;
  m.attr("MAX_WINDOWS") = kMaxWindows;
  m.attr("MAX_THREADS") = kMaxThreads;

  bind_builder(m);
  bind_launch(m);
  bind_oneshot(m);
  bind_digests(m);
  bind_openmp(m);
  nb::class_<Executable>(m, "Executable")
      .def("shortcut", shortcut)
      .def("bind", &Executable::bind, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());

  m.def("get_num_threads", tensor_primitives_get_num_threads);
  m.def("set_num_threads", tensor_primitives_set_num_threads);
  m.def("set_parallel_for", [](std::uintptr_t address) {
    set_parallel_for(reinterpret_cast<PrimitivesParallelFor>(address));
  });
  m.def("set_prelude", [](nb::object f) { WithoutGil::prelude = f.release(); }, nb::arg().none());
  m.def("wakeups", wakeups);
}
