#include "executable.hpp"

#include <algorithm>
#include <optional>

namespace primitives {
namespace {

Reach absolute(const Byte* origin, Reach reach) {
  return {Index(origin) + reach.first, Index(origin) + reach.end};
}

bool meet(Reach a, Reach b) { return std::max(a.first, b.first) < std::min(a.end, b.end); }

// The bytes of a scratchpad that is plainly contiguous.
std::optional<Reach> scratchpad_bytes(PyObject* given, bool checked) {
  if (PyArrayObject* array = as_array(given)) {
    if (!PyArray_IS_C_CONTIGUOUS(array) || !PyArray_ISWRITEABLE(array) ||
        PyArray_TYPE(array) > NPY_CDOUBLE)
      return {};
    return absolute(static_cast<Byte*>(PyArray_DATA(array)), {0, PyArray_NBYTES(array)});
  }
  Argument memory;
  if (!memory.read(given) || !memory.structure || !memory.writable) return {};
  Index end = memory.bytes.end;
  if (!checked) {
    static PyObject* const desc_name = PyUnicode_InternFromString("desc");
    static PyObject* const name = PyUnicode_InternFromString("_contiguous_bytes");
    const nb::object contiguous = attribute(nb::getattr(given, desc_name).ptr(), name);
    if (!contiguous || !nb::try_cast(contiguous, end) || end > memory.bytes.end) return {};
  }
  return absolute(memory.origin, {0, end});
}

// Two calls at once in one scratchpad would read each other's pointers, so the second call uses
// the library's own instead. The GIL guards the list.
class Lease {
 public:
  explicit Lease(const Reach& bytes) : bytes_(bytes) {
    granted_ = !bytes.empty() && std::none_of(held_.begin(), held_.end(),
                                              [&](Reach other) { return meet(bytes, other); });
    if (granted_) held_.push_back(bytes);
  }
  ~Lease() {
    if (granted_) std::erase_if(held_, [&](Reach other) { return other.first == bytes_.first; });
  }
  Byte* aligned(Index alignment) const {
    return granted_ ? reinterpret_cast<Byte*>(bytes_.first + (-bytes_.first & (alignment - 1)))
                    : nullptr;
  }

 private:
  static inline std::vector<Reach>& held_ = *new std::vector<Reach>;
  const Reach bytes_;
  bool granted_;
};

// By their outer bounds only: tensors that interleave are left to Python.
bool are_apart(const Launch::Move& move, Reach scratchpad) {
  const Few<Reach>& reaches = move.program->reaches;
  const std::size_t n_srcs = move.program->n_srcs;
  Few<Reach> written;
  if (!scratchpad.empty()) written.push_back(scratchpad);
  for (std::size_t i = n_srcs; i < reaches.size(); ++i)
    if (!reaches[i].empty()) written.push_back(absolute(move.origins[i], reaches[i]));
  if (written.size() > 1) {
    std::ranges::sort(written, {}, &Reach::first);
    if (std::ranges::adjacent_find(written, meet) != written.end()) return false;
  }
  if (written.empty()) return true;
  const Reach all{written[0].first, written.back().end};
  for (std::size_t i = 0; i < n_srcs; ++i) {
    const Reach read = absolute(move.origins[i], reaches[i]);
    if (!meet(all, read)) continue;
    const Reach* next =
        std::ranges::partition_point(written, [&](Reach w) { return w.end <= read.first; });
    if (next != written.end() && meet(*next, read)) return false;
  }
  return true;
}

}  // namespace

// The arguments, kept alive while the GIL is released, whatever happens to the caller's lists.
class Executable::Held {
  std::size_t taken_ = 0;

 public:
  Held(const Executable& executable, nb::handle srcs, nb::handle dsts)
      : objects(executable.parameters_.size()),
        complete(take(srcs.ptr(), executable.n_srcs_) &&
                 take(dsts.ptr(), objects.size() - executable.n_srcs_)) {}
  ~Held() {
    for (std::size_t i = 0; i < taken_; ++i) Py_DECREF(objects[i]);
  }

  Few<PyObject*, 64> objects;
  const bool complete;

 private:
  bool take(PyObject* given, std::size_t n) {
    const bool many = PyList_Check(given) || PyTuple_Check(given);
    if (n != (many ? std::size_t(PySequence_Fast_GET_SIZE(given)) : 1)) return false;
    PyObject* const* items = many ? PySequence_Fast_ITEMS(given) : &given;
    for (std::size_t i = 0; i < n; ++i) objects[taken_++] = Py_NewRef(items[i]);
    return true;
  }
};

Executable::Executable(Recipe recipe, nb::tuple srcs, nb::tuple dsts, Index scratchpad_bytes,
                       Index scratchpad_alignment, nb::handle table)
    : recipe_(std::move(recipe)),
      n_srcs_(srcs.size()),
      scratchpad_bytes_(scratchpad_bytes),
      scratchpad_alignment_(scratchpad_alignment) {
  parameters_.reserve(srcs.size() + dsts.size());
  Index slots = 0;
  for (const nb::tuple& descs : {srcs, dsts})
    for (const nb::handle desc : descs)
      slots += parameters_.emplace_back(desc, parameters_.size() >= n_srcs_, slots, table).slots();
  if (!table.is_none()) slots = formulas_.emplace(slots, table.attr("operations")).slots();
  for (const Parameter& parameter : parameters_)
    require(parameter.last_slot_read() < slots, "a formula is malformed");
  program_ = recipe_.finish(slots);
}

std::shared_ptr<const Program> Executable::program_for(Index* values, bool checked) {
  const Indices layouts(values, formulas_->arguments());
  if (std::ranges::equal(layouts, layouts_)) return program_;
  if (!formulas_->evaluate(values)) return {};
  const bool agree = std::ranges::all_of(
      parameters_, [&](const Parameter& parameter) { return parameter.agrees(values); });
  if (!agree) return checked ? recipe_.program(values) : nullptr;
  layouts_.resize(0);
  program_ = recipe_.program(values);
  layouts_.append(layouts);
  return program_;
}

bool Executable::prepare(const Held& held, nb::handle scratchpad, nb::handle quant_params,
                         bool checked, Launch::Move& move, Reach& scratch) {
  if (!held.complete) return false;
  const std::size_t n = parameters_.size();
  Few<Index, 256> values(formulas_ ? formulas_->slots() : 0);
  Few<Reach, 64> holds(formulas_ ? n : 0);
  move.origins.resize(n);
  for (std::size_t i = 0; i < n; ++i) {
    Location location;
    if (!parameters_[i].locate(held.objects[i], checked, formulas_ ? values.data() : nullptr,
                               location))
      return false;
    move.origins[i] = location.origin;
    if (formulas_) {
      holds[i] = location.bytes;
    } else if (!program_->reaches[i].within(location.bytes)) {
      return false;
    }
  }
  if (formulas_) {
    if (!(move.program = program_for(values.data(), checked))) return false;
  } else {  // Only `bind` keeps its move. A plain call is spared the atomic count of an owner.
    move.program = checked ? program_ : decltype(program_)(decltype(program_)(), program_.get());
  }
  for (std::size_t i = 0; i < holds.size(); ++i)
    if (!move.program->reaches[i].within(holds[i])) return false;

  if (!scratchpad.is_none() && (scratchpad_bytes_ || !checked)) {
    const auto bytes = scratchpad_bytes(scratchpad.ptr(), checked);
    if (!bytes || bytes->end - bytes->first < scratchpad_bytes_) return false;
    scratch = {bytes->first, bytes->first + scratchpad_bytes_};
  }
  if (!move.program->quant_params.empty()) {
    PyArrayObject* array = as_array(quant_params.ptr());
    require(array && PyArray_TYPE(array) == NPY_DOUBLE && PyArray_ISCARRAY_RO(array) &&
                PyArray_NDIM(array) == 2 && PyArray_DIM(array, 0) == 2 &&
                move.program->quant_params.within({0, PyArray_DIM(array, 1)}),
            "the plan reads scales that the operation lacks");
    move.quant_params = static_cast<const double*>(PyArray_DATA(array));
    move.quant_columns = PyArray_DIM(array, 1);
  }
  return true;
}

bool Executable::try_run(nb::handle srcs, nb::handle dsts, nb::handle scratchpad,
                         nb::handle quant_params) {
  const Held held(*this, srcs, dsts);
  Launch::Move move;
  Reach scratch;
  if (!prepare(held, scratchpad, quant_params, false, move, scratch) || !are_apart(move, scratch))
    return false;
  const Lease lease(scratch);
  const WithoutGil unlocked(move.program->cost());
  move.program->run(move.buffers(lease.aligned(scratchpad_alignment_)));
  return true;
}

BoundLaunch Executable::bind(nb::handle srcs, nb::handle dsts, nb::handle scratchpad,
                             nb::handle quant_params) {
  const Held held(*this, srcs, dsts);
  Launch::Move move;
  nb::list kept;
  BoundLaunch bound{{}, nb::make_tuple(kept, scratchpad, quant_params), {}, scratchpad_alignment_};
  require(prepare(held, scratchpad, quant_params, true, move, bound.scratchpad),
          "a buffer does not hold what the plan reaches, or is read-only");
  for (PyObject* object : held.objects) kept.append(nb::handle(object));
  bound.launch.append(move);
  return bound;
}

void BoundLaunch::run(Index part, Index parts) const {
  const Lease lease(parts ? Reach{} : scratchpad);
  const WithoutGil unlocked(launch.cost());
  if (!parts) return launch.run(lease.aligned(alignment));
  require(launch.moves().size() == 1, "a sequence has no parts");
  launch.moves()[0].program->run_part(launch.moves()[0].buffers(), part, parts);
}

}  // namespace primitives
