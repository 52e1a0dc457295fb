// The binding. Programs come from Python as plain tuples, and nothing in them is trusted.
#define IMPORTS_NUMPY
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <exception>

#include "concatenate.hpp"
#include "executable.hpp"
#include "kernels/isa.hpp"
#include "openmp.hpp"
#include "passes/passes.hpp"

namespace primitives {
namespace {

using namespace nb::literals;
using Indices = std::vector<Index>;
using RunFields = std::tuple<Index, Index, Index, Index, Index, Indices, Indices>;
using LoopFields = std::array<Index, 5>;
using ScaleFields = std::tuple<Index, Index, Indices, Indices>;

// Before version 16, Clang's std::make_from_tuple cannot make an aggregate.
template <class T, class Fields>
T from_fields(Fields fields) {
  return std::apply([](auto&... field) { return T{std::move(field)...}; }, fields);
}

Run to_run(RunFields& fields) { return from_fields<Run>(std::move(fields)); }

std::vector<Run> to_runs(std::vector<RunFields>& fields) {
  std::vector<Run> runs;
  for (RunFields& run : fields) runs.push_back(to_run(run));
  return runs;
}

InnerTile to_inner_tile(const std::vector<LoopFields>& loops, std::size_t rows_at) {
  InnerTile inner{{}, rows_at};
  for (const LoopFields& loop : loops)
    inner.loops.push_back({loop[0], loop[1], loop[2], loop[3], loop[4]});
  return inner;
}

Type to_type(int code) {
  require(0 <= code && code < kTypes, "only real types convert");
  return Type(code);
}

void add_untiled(LoopGroup& group, const std::vector<Run>& runs) {
  require(!group.tile, "runs without a pass take no tiles");
  for (const Run& run : runs) group.add_run(run, run.nbytes);
}

// Collects loop groups, one after another, into an executable.
class Builder {
 public:
  Builder(std::size_t isa, nb::tuple srcs, nb::tuple dsts, Index scratchpad_bytes,
          Index scratchpad_alignment, nb::bytes constants)
      : kernels_(*kSupported.at(isa)),
        srcs_(srcs),
        dsts_(dsts),
        scratchpad_bytes_(scratchpad_bytes),
        alignment_(scratchpad_alignment) {
    require(alignment_ > 0 && !(alignment_ & (alignment_ - 1)), "an alignment is a power of two");
    const Index usable = std::max<Index>(bounded(scratchpad_bytes) - (alignment_ - 1), 0);
    // Tables are arrays of words, so they have no place in a scratchpad that is less aligned.
    program_.emplace(srcs.size(), dsts.size(), alignment_ < Index(sizeof(Index)) ? 0 : usable,
                     std::string(constants.c_str(), constants.size()));
  }

  void begin(Indices counts, Index tile, Index cost, bool streaming, Slots slots) {
    close();
    group_.emplace(kernels_, std::move(counts), tile, cost, streaming);
    slots_ = slots;
  }

  // The open loop group, on loan to one call. If that fails, the half-made program is gone.
  struct Loan {
    Builder& builder;

    operator LoopGroup&() const { return *builder.group_; }
    ~Loan() {
      if (std::uncaught_exceptions()) builder.program_.reset(), builder.group_.reset();
    }
  };

  Loan group() {
    require(group_.has_value(), "no loop group has begun");
    return {*this};
  }

  Executable finish() {
    close();
    Program program = std::move(*program_);
    program_.reset();
    return {std::move(program), srcs_, dsts_, scratchpad_bytes_, alignment_};
  }

  static inline const std::vector<const Kernels*> kSupported = supported_kernels();

 private:
  // A program that refuses a loop group is gone, so that none is ever left half checked.
  void close() {
    require(program_.has_value(), "the program is finished, or has failed");
    if (!group_) return;
    Program program = std::move(*program_);
    LoopGroup group = std::move(*group_);
    program_.reset(), group_.reset();
    program.add(std::move(group), slots_);
    program_.emplace(std::move(program));
  }

  const Kernels& kernels_;
  nb::tuple srcs_, dsts_;
  Index scratchpad_bytes_, alignment_;
  std::optional<Program> program_;
  std::optional<LoopGroup> group_;
  Slots slots_{};
};

// `try_run` as a bare builtin, since general dispatch would add a fifth to a tiny call.
nb::object shortcut(nb::handle_t<Executable> executable) {
  constexpr auto try_run = +[](PyObject* self, PyObject* const* args, Py_ssize_t n) -> PyObject* {
    try {
      require(n == 4,
              "try_run takes sources, destinations, a scratchpad and quantization parameters");
      const bool ran = nb::inst_ptr<Executable>(self)->try_run(args[0], args[1], args[2], args[3]);
      return Py_NewRef(ran ? Py_True : Py_False);
    } catch (nb::python_error& error) {
      error.restore();
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_ValueError, error.what());
    }
    return nullptr;
  };
  static PyMethodDef method{"try_run",
                            reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(try_run)),
                            METH_FASTCALL, nullptr};
  require(nb::inst_ready(executable), "the executable is not built");
  return nb::steal(PyCFunction_New(&method, executable.ptr()));
}

void bind_builder(nb::module_& m) {
  using Loops = const std::vector<LoopFields>&;
  nb::class_<Builder>(m, "Builder")
      .def(nb::init<std::size_t, nb::tuple, nb::tuple, Index, Index, nb::bytes>())
      .def("begin", &Builder::begin)
      .def("runs", [](Builder& self,
                      std::vector<RunFields> runs) { add_untiled(self.group(), to_runs(runs)); })
      .def("row_blocks", [](Builder& self, std::vector<RunFields> runs,
                            Index row_block) { add_runs(self.group(), to_runs(runs), row_block); })
      .def("copy",
           [](Builder& self, RunFields run, Loops loops, std::size_t rows_at, Index listed,
              bool streaming) {
             add_copy(self.group(), to_run(run), to_inner_tile(loops, rows_at), listed, streaming);
           })
      .def(
          "convert",
          [](Builder& self, RunFields run, Loops loops, std::size_t rows_at, int from, int to,
             std::optional<ScaleFields> scales) {
            const ScaleWalk walk = scales ? from_fields<ScaleWalk>(*scales) : ScaleWalk{};
            add_convert(self.group(), to_run(run), to_inner_tile(loops, rows_at), to_type(from),
                        to_type(to), scales ? &walk : nullptr);
          },
          "run"_a, "loops"_a, "rows_at"_a, "source"_a, "target"_a, "scales"_a.none())
      .def("transpose",
           [](Builder& self, RunFields run, Loops loops, std::size_t rows_at, std::size_t along,
              std::size_t across, int method) {
             add_transpose(self.group(), to_run(run), to_inner_tile(loops, rows_at), along, across,
                           Method(method));
           })
      .def("columns",
           [](Builder& self, std::vector<RunFields> runs, bool gathers, int method) {
             add_columns(self.group(), to_runs(runs), gathers, Method(method));
           })
      .def("weave",
           [](Builder& self, std::vector<RunFields> runs, Loops loops, std::size_t rows_at,
              std::size_t depth) {
             return add_weave(self.group(), to_runs(runs), to_inner_tile(loops, rows_at), depth);
           })
      .def("finish", &Builder::finish);
}

}  // namespace
}  // namespace primitives

NB_MODULE(_tensor_primitives, m) {
  using namespace primitives;
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  // Daemon threads and caches may hold executables at exit, which is no leak.
  nb::set_leak_warnings(false);

  nb::list isas;
  for (const Kernels* kernels : Builder::kSupported) isas.append(kernels->isa);
  m.attr("ISAS") = nb::tuple(isas);
  m.attr("STAGING") = kStaging;
  m.attr("CONSTANTS") = kConstants;
  m.attr("STAGING_BYTES") = kStagingBytes;
  m.attr("FEW_STREAMS") = kFewStreams;
  m.attr("MAX_WINDOWS") = kMaxWindows;
  m.attr("MAX_THREADS") = kMaxThreads;

  bind_builder(m);
  bind_concatenate(m);
  bind_openmp(m);
  nb::class_<Executable>(m, "Executable")
      .def("shortcut", shortcut)
      .def("run", &Executable::run, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
           nb::arg(), nb::arg());

  m.def("get_num_threads", tensor_primitives_get_num_threads);
  m.def("set_num_threads", tensor_primitives_set_num_threads);
  m.def("set_parallel_for", [](std::uintptr_t address) {
    set_parallel_for(reinterpret_cast<PrimitivesParallelFor>(address));
  });
  m.def("set_prelude", [](nb::object f) { WithoutGil::prelude = f.release(); }, nb::arg().none());
  m.def("wakeups", wakeups);
}
