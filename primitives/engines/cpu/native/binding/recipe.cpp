#include "recipe.hpp"

#include "passes/low_bit.hpp"

namespace primitives {
namespace {

// Reads what `Recipe::write` wrote: a sequence is its length and then its items.
class Reader {
 public:
  explicit Reader(Indices words) : words_(words) {}

  bool done() const { return words_.empty(); }
  Index word() { return take(1)[0]; }
  Indices indices() { return take(word()); }

  Run run() {
    require(word() == 7, "a run is malformed");
    return {word(), word(), word(), word(), word(), indices(), indices()};
  }

  // Those that have no bytes are left out, if they may be.
  Few<Run> runs(bool may_be_empty) {
    Few<Run> runs;
    for (Index n = word(); n > 0; --n)
      if (const Run next = run(); next.nbytes || !may_be_empty) runs.push_back(next);
    return runs;
  }

  Loop loop() {
    const Indices loop = indices();
    require(loop.size() == 5, "a loop is malformed");
    return {loop[0], loop[1], loop[2], loop[3], loop[4]};
  }

  // A member of an enumeration that ends with `last`.
  template <class Enum>
  Enum member(Enum last) {
    const Index code = word();
    require(0 <= code && code <= Index(last), "a step is malformed");
    return Enum(code);
  }

  InnerTile inner_tile() {
    InnerTile inner;
    for (Index n = word(); n > 0; --n) inner.loops.push_back(loop());
    inner.rows_at = word();
    return inner;
  }

  Few<Term, 2> terms() {
    Few<Term, 2> terms;
    for (Index n = word(); n > 0; --n) {
      const Indices term = indices();
      require(term.size() == 3, "a term is malformed");
      terms.push_back({term[0], term[1], term[2]});
    }
    return terms;
  }

  Indexing indexing() {
    Indexing found{word(), word(), word(), word(), bool(word()), {}};
    require(word() == 4, "the indices are malformed");
    for (Walk& walk : found.walks) {
      require(word() == 2, "the indices are malformed");
      walk.by_value = word();
      for (Index n = word(); n > 0; --n) {
        const Indices digit = indices();
        require(digit.size() == 2, "the indices are malformed");
        walk.digits.push_back({digit[0], digit[1]});
      }
    }
    return found;
  }

  Type type() {
    const Index code = word();
    require(0 <= code && code < kTypes, "only real types convert");
    return Type(code);
  }

 private:
  Indices take(std::size_t n) {
    require(n <= words_.size(), "a step lacks arguments");
    return std::exchange(words_, words_.subspan(n)).first(n);
  }

  Indices words_;
};

}  // namespace

Number Number::read(nb::handle given, nb::handle slot_of) {
  Index value;
  if (!nb::try_cast(given, value))
    throw nb::type_error("a number in the plan is no 64-bit integer");
  if (PyLong_CheckExact(given.ptr()) || slot_of.is_none() || !nb::hasattr(given, "probe"))
    return {value};
  const Index slot = nb::cast<Index>(slot_of(given));
  require(slot >= 0, "a formula is malformed");
  return {value, slot};
}

Formulas::Formulas(Index arguments, nb::handle operations) : arguments_(arguments) {
  for (const nb::handle fields : operations) {
    const Operation next{nb::cast<Index>(fields[0]), nb::cast<Index>(fields[1]),
                         nb::cast<Index>(fields[2])};
    require(next.op == constant ||
                (std::min(next.a, next.b) >= 0 && std::max(next.a, next.b) < slots()),
            "a formula is malformed");
    operations_.push_back(next);
  }
}

bool Formulas::evaluate(Index* values) const {
  Index* next = values + arguments_;
  for (const auto [op, i, j] : operations_) {
    __int128 value = i;
    if (op != constant) {
      const Index a = values[i], b = values[j];
      if (op == add) {
        value = __int128(a) + b;
      } else if (op == multiply) {
        value = __int128(a) * b;
      } else {  // As in Python, but a division by zero gives zero.
        const Index quotient = b ? a / b - (a % b && (a < 0) != (b < 0)) : 0;
        value = op == divide ? quotient : a - quotient * b;
      }
    }
    if (!is_bounded(value)) return false;
    *next++ = Index(value);
  }
  return true;
}

// Makes one program, step by step.
class Recipe::Maker {
 public:
  // At run time sizes may be 0.
  Maker(const Recipe& recipe, bool at_run_time)
      : kernels_(recipe.kernels_),
        program_(std::make_shared<Program>(recipe.n_srcs_, recipe.n_dsts_, recipe.scratchpad_bytes_,
                                           recipe.constants_)),
        at_run_time_(at_run_time) {
    program_->reserve(recipe.groups_);
  }

  void step(Reader words, WeaveMemo& weaves) {
    const Index step = words.word();
    words.word();  // The number of its arguments.
    if (step == begin) return begin_group(words);
    if (step == indices) return program_->set_indexing(words.indexing());
    if (step == barrier) return end_group(), program_->set_barrier();
    require(group_ || at_run_time_, "no loop group has begun");
    if (!group_) return;
    if (step == indexed) return group_->make_indexed(program_->indexing());
    require(!group_->indexing || step == copy || step == convert, "that pass takes no indices");
    if (step == copy || step == convert || step == transpose) return add_pass(step, words);
    if (step >= packing) return add_low_bit(step, words);

    const Few<Run> listed = words.runs(at_run_time_);
    if (at_run_time_ && listed.empty()) return;
    if (step == weave) return add_weave_or_copies(listed, words, weaves);
    if (step == row_blocks) {
      add_runs(*group_, listed, words.word());
    } else if (step == columns) {
      const bool gathers = words.word();
      const Method method = Method(words.word());
      const Index itemsize = words.word();
      add_columns(*group_, listed, gathers, method, itemsize, words.word());
    } else {
      require(!group_->tile, "runs without a pass take no tiles");
      for (const Run& run : listed) group_->add_run(run, run.nbytes);
    }
  }

  std::shared_ptr<const Program> finish() {
    end_group();
    return std::move(program_);
  }

 private:
  void begin_group(Reader& words) {
    end_group();
    const Indices counts = words.indices();
    const Index tile = words.word(), cost = words.word(), streaming = words.word();
    const Indices slots = words.indices();
    require(slots.empty() || slots.size() == slots_.size(),
            "a loop group needs a slot for each table, or none");
    slots_.fill(-1);
    std::ranges::copy(slots, slots_.begin());
    if (cost || !at_run_time_) group_ = &program_->begin(kernels_, counts, tile, cost, streaming);
  }

  void end_group() {
    if (const LoopGroup* group = std::exchange(group_, nullptr))
      at_run_time_ && group->ends.empty() ? program_->drop() : program_->end(slots_);
  }

  bool is_empty(const InnerTile& inner) const {
    return at_run_time_ && std::ranges::any_of(inner.loops, [](const Loop& x) { return !x.size; });
  }

  void add_pass(Index step, Reader& words) {
    const Run run = words.run();
    const InnerTile inner = words.inner_tile();
    if (is_empty(inner) || (at_run_time_ && !run.nbytes)) return;
    if (step == copy) {
      const Index listed = words.word();
      add_copy(*group_, run, inner, listed, words.word());
    } else if (step == convert) {
      const Type from = words.type(), to = words.type();
      if (!words.word()) return add_convert(*group_, run, inner, from, to, nullptr);
      ScaleWalk scales{words.word(), words.word(), words.indices(), words.indices(), words.terms()};
      if (words.word()) scales.terms.push_back({Term::saturate, 0, 0});
      add_convert(*group_, run, inner, from, to, &scales);
    } else {
      const Index along = words.word(), across = words.word();
      add_transpose(*group_, run, inner, along, across, Method(words.word()));
    }
  }

  // A loop group that has any of these is empty as a whole, or not at all.
  void add_low_bit(Index step, Reader& words) {
    if (step == scale) {
      const Rule rule = words.member(Rule::q4_0);
      const Type stored = words.type();
      const bool inverts = words.word();
      const Indices x = words.indices();
      require(x.size() == 6, "a step is malformed");
      return add_scale(*group_, rule, stored, inverts, x[0], x[1], x[2], x[3], x[4], x[5]);
    }
    const Run run = words.run();
    if (step == range || step == scaled) {
      const GroupedRun grouped{run,          words.loop(),       words.loop(), words.word(),
                               words.word(), bool(words.word()), words.word(), words.word()};
      if (step == range) return add_range(*group_, grouped, words.member(Extremes::first));
      const bool encodes = words.word();
      const Code code = words.member(Code::shifted);
      return add_scaled(*group_, grouped, encodes, code, words.member(Scaling::multiply_subtract));
    }
    const InnerTile inner = words.inner_tile();
    if (step == fold) return add_fold(*group_, run, inner);
    if (step == merge) return add_merge(*group_, run, inner);
    if (step == packing) {
      const Narrow type = words.member(Narrow::e8m0);
      return add_packing(*group_, run, inner, type, words.word());
    }
    const Indices segments = words.indices();
    const Index parts = words.word(), bias = words.word();
    add_fields(*group_, run, inner, segments, parts, bias, words.word());
  }

  // The scheduler's count of a weave's loads is an estimate, and a call may bring other strides.
  void add_weave_or_copies(Runs listed, Reader& words, WeaveMemo& weaves) {
    const InnerTile inner = words.inner_tile();
    const Index depth = words.word(), period = words.word();
    if (is_empty(inner) || add_weave(*group_, listed, inner, depth, period, weaves)) return;
    for (const Run& run : listed) add_copy(*group_, run, inner, kMaxListed, false);
  }

  const Kernels& kernels_;
  std::shared_ptr<Program> program_;
  const bool at_run_time_;
  LoopGroup* group_ = nullptr;
  Slots slots_{};
};

Recipe::Recipe(const Kernels& kernels, Index n_srcs, Index n_dsts, Index scratchpad_bytes,
               std::string constants)
    : kernels_(kernels),
      n_srcs_(n_srcs),
      n_dsts_(n_dsts),
      scratchpad_bytes_(scratchpad_bytes),
      constants_(std::make_shared<std::string>(constants.append(kLine * !constants.empty(), 0))),
      described_(std::make_unique<Maker>(*this, false)) {}

Recipe::Recipe(Recipe&&) = default;
Recipe::~Recipe() = default;

void Recipe::write(nb::handle given, nb::handle slot_of, int depth) {
  if (given.is_none()) return words_.push_back(0);
  if (PyList_Check(given.ptr()) || PyTuple_Check(given.ptr())) {
    require(depth < 5, "a step is malformed");
    words_.push_back(nb::len(given));
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(given.ptr()); ++i)
      write(nb::borrow(PySequence_Fast_GET_ITEM(given.ptr(), i)), slot_of, depth + 1);
    return;
  }
  const auto [value, slot] = Number::read(given, slot_of);
  if (slot >= 0) blanks_.push_back({words_.size(), slot});
  words_.push_back(value);
}

void Recipe::add(Step step, nb::handle arguments, nb::handle slot_of) {
  // If a step fails, the half-made program is gone, so that none is ever left half checked.
  std::unique_ptr<Maker> maker = std::move(described_);
  require(maker || step == begin, "no loop group has begun");
  require(bool(maker), "the program is finished, or has failed");
  const std::size_t start = words_.size();
  words_.insert(words_.end(), {0, step});
  write(arguments, slot_of, 0);
  words_[start] = words_.size() - start - 1;
  maker->step(Reader(Indices(words_).subspan(start + 1)), weaves_);
  if (slot_of.is_none()) words_.resize(start);
  groups_ += step == begin;
  described_ = std::move(maker);
}

std::shared_ptr<const Program> Recipe::finish(Index slots) {
  const std::unique_ptr<Maker> maker = std::move(described_);
  require(bool(maker), "the program is finished, or has failed");
  for (const Blank& blank : blanks_) require(blank.slot < slots, "a formula is malformed");
  words_.shrink_to_fit();
  return maker->finish();
}

std::shared_ptr<const Program> Recipe::program(const Index* values) {
  for (const auto [word, slot] : blanks_) words_[word] = values[slot];
  Maker maker(*this, true);
  for (Reader steps(words_); !steps.done();) maker.step(Reader(steps.indices()), weaves_);
  return maker.finish();
}

}  // namespace primitives
