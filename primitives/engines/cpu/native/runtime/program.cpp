#include "program.hpp"

#include <algorithm>
#include <cstring>

namespace primitives {

// The per-call tables. They are all that changes between calls, and no program holds them.
// Whatever may fail for want of memory does so in the constructor, before the first write.
class Program::Execution {
 public:
  Execution(const Program& program, const Buffers& buffers)
      : program_(program),
        tables_(program.groups_.size()),
        own_scratchpad_(buffers.scratchpad ? 0 : program.booked_ / sizeof(Index)),
        pointers_(program.n_srcs + program.unbooked_pointers_),
        indices_(program.indexing_ ? program.indexing_->count : 0),
        ranges_(program.ranges_bytes_ ? (program.ranges_bytes_ + 2 * kLine) / sizeof(Index) : 0),
        call_{pointers_.data(), buffers.quant_params, buffers.quant_columns, indices_.data()} {
    if (program.indexing_)
      program.indexing_->read(buffers.origins[Indexing::kSource], indices_.data());
    if (program.equip_ && !program.equip_()) throw std::bad_alloc();
    std::ranges::fill(ranges_, 0);
    Byte** spare = pointers_.data();
    for (Index i = 0; i < program.n_srcs; ++i)
      *spare++ = buffers.origins[i] + program.reaches[i].end;
    Byte* scratchpad = buffers.scratchpad ?: reinterpret_cast<Byte*>(own_scratchpad_.data());
    for (std::size_t s = 0; s < program.groups_.size(); ++s)
      tables_[s] = fill(program.groups_[s], program.slots_[s], buffers, scratchpad, spare);
  }

  // The loop groups from the cost `first` to `end`, on as many threads as pay.
  void run(Index first, Index end) {
    if (first == end) return;
    first_ = first, cost_ = end - first;
    slices_ = std::clamp<Index>(cost_ / kLeastSlice, 1, tensor_primitives_get_num_threads());
    share(cost_, work, this, program_.equip_, program_.finish_);
  }

  // Loop groups differ in speed. So the scale is cut in slices, each with a part of every group.
  static void work(const void* self, Index begin, Index end) noexcept {
    const Execution& execution = *static_cast<const Execution*>(self);
    const Index cost = execution.cost_, slices = execution.slices_;
    if (slices == 1) return execution.run_slice(0, begin, end);
    const __int128 from = __int128(begin) * slices, to = __int128(end) * slices;
    for (__int128 slice = from / cost, at = slice * cost; at < to; ++slice, at += cost)
      execution.run_slice(slice, std::max(from, at) - at, std::min(to, at + cost) - at);
  }

  static void finish(const void* self) noexcept {
    static_cast<const Execution*>(self)->program_.groups_[0].kernels.release(held_lines());
  }

 private:
  static constexpr Index kLeastSlice = 96 << 10;

  void run_slice(Index slice, Index begin, Index end) const {
    const Few<Index>& starts = program_.starts_;
    begin += first_, end += first_;
    std::size_t s = std::upper_bound(starts.begin(), starts.end(), begin) - starts.begin() - 1;
    for (; starts[s] < end; ++s) {
      const Index cost = starts[s + 1] - starts[s], units = program_.units_[s];
      const auto unit = [&](Index at) -> Index {
        const Index own = at <= 0 ? 0 : at >= cost ? units : Index(__int128(at) * units / cost);
        // Groups of few units take turns among the slices.
        return slices_ == 1 ? own : (__int128(slice) * units + own + s % slices_) / slices_;
      };
      const Index first = unit(begin - starts[s]), last = unit(end - starts[s]);
      if (first < last) program_.groups_[s].run(tables_[s], call_, first, last);
    }
  }

  RunTables fill(const LoopGroup& group, const Slots& slots, const Buffers& buffers,
                 Byte* scratchpad, Byte**& spare) const {
    const Index runs = group.ends.size();
    const auto pointer_table = [&](Index slot) {
      return slot < 0 ? (spare += runs) - runs : reinterpret_cast<Byte**>(scratchpad + slot);
    };
    const auto constant_table = [&](Index slot, Indices values) {
      if (slot < 0) return values.data();
      return static_cast<const Index*>(
          std::memcpy(scratchpad + slot, values.data(), values.size() * sizeof(Index)));
    };
    const Byte** iptrs = const_cast<const Byte**>(pointer_table(slots[0]));
    Byte** optrs = pointer_table(slots[1]);
    // Each thread has a staging buffer of its own, so for that one the tables hold offsets.
    const auto origin = [&](Index buffer, Index first) -> const void* {
      if (buffer >= 0) return buffers.origins[first + buffer];
      if (buffer == kConstants) return program_.constants_->data();
      return buffer == kRanges ? ranges_.data() : nullptr;
    };
    for (Index r = 0; r < runs; ++r) {
      const LoopGroup::Ends& ends = group.ends[r];
      const void *src = origin(ends.src, 0), *dst = origin(ends.dst, program_.n_srcs);
      iptrs[r] =
          reinterpret_cast<const Byte*>(reinterpret_cast<std::uintptr_t>(src) + ends.src_offset);
      optrs[r] = reinterpret_cast<Byte*>(reinterpret_cast<std::uintptr_t>(dst) + ends.dst_offset);
    }
    return {iptrs,
            optrs,
            constant_table(slots[2], group.nelems),
            constant_table(slots[3], group.istrides),
            constant_table(slots[4], group.ostrides),
            group.starts.data(),
            group.counts.data(),
            runs,
            int(group.counts.size())};
  }

  const Program& program_;
  Few<RunTables, 8> tables_;
  Few<Index, 256> own_scratchpad_;
  Few<Byte*, 128> pointers_;
  Few<Index, 64> indices_;
  Few<Index, 24> ranges_;
  const Call call_;
  Index first_ = 0, cost_ = 0, slices_ = 1;
};

Program::Program(Index n_srcs, Index n_dsts, Index scratchpad_bytes,
                 std::shared_ptr<const std::string> constants)
    : reaches(n_srcs + n_dsts),
      n_srcs(n_srcs),
      scratchpad_bytes_(scratchpad_bytes),
      constants_(std::move(constants)) {
  std::fill(reaches.begin(), reaches.end(), Reach{});
}

void Program::set_indexing(const Indexing& given) {
  require(groups_.empty() && !indexing_ && n_srcs > Indexing::kSource &&
              bounded(given.count) >= 0 && bounded(given.size) >= 0 &&
              (given.itemsize == 4 || given.itemsize == 8),
          "the indices are malformed");
  for (const auto& [by_value, digits] : given.walks) {
    require(!digits.empty() && digits[0].weight == 1, "the indices are malformed");
    for (std::size_t k = 1; k < digits.size(); ++k)
      require(digits[k].weight > digits[k - 1].weight, "the indices are malformed");
  }
  if (given.count)
    (reaches[Indexing::kSource] = {0, given.itemsize}).repeat(given.count, given.stride);
  indexing_ = std::make_unique<Indexing>(given);
}

const Indexing& Program::indexing() const {
  require(indexing_ && indexing_->size, "the program has no indices");
  return *indexing_;
}

LoopGroup& Program::begin(const Kernels& kernels, Indices counts, Index tile, Index cost,
                          bool streaming) {
  return groups_.emplace_back(kernels, counts, tile, cost, streaming);
}

void Program::end(const Slots& slots) {
  const LoopGroup& group = groups_.back();
  const Index runs = group.ends.size();
  require(runs > 0, "a loop group moves nothing");
  for (const LoopGroup::Ends& ends : group.ends) {
    require(ends.src < n_srcs && ends.dst < Index(reaches.size()) - n_srcs,
            "the plan names a buffer that it lacks");
    require(ends.src != kConstants || ends.src_reach.within({0, Index(constants_->size()) - kLine}),
            "a fill reaches outside its value");
    for (const auto& [buffer, reach] :
         {std::pair(ends.src, ends.src_reach), std::pair(ends.dst, ends.dst_reach)}) {
      if (buffer != kRanges) continue;
      require(reach.first >= 0, "the plan reaches outside the ranges");
      ranges_bytes_ = std::max(ranges_bytes_, reach.end);
    }
    if (ends.src >= 0) reaches[ends.src].include(ends.src_reach);
    if (ends.dst >= 0) reaches[n_srcs + ends.dst].include(ends.dst_reach);
  }
  // Tables that overlapped would turn lengths into pointers, so the slots must ascend.
  for (std::size_t k = 0; k < slots.size(); ++k) {
    if (slots[k] < 0) {
      unbooked_pointers_ += k < 2 ? runs : 0;
      continue;
    }
    require(slots[k] >= booked_ && slots[k] % sizeof(Index) == 0, "a table's slot is misplaced");
    booked_ = bounded(slots[k]) + (k < 3 ? runs : group.istrides.size()) * sizeof(Index);
    require(booked_ <= scratchpad_bytes_, "a table outgrows the scratchpad");
  }
  quant_params.include(group.quant_params);
  if (group.uses_staging) equip_ = reserve_staging;
  if (group.held_rows) finish_ = Execution::finish;
  const Index end = bounded(__int128(starts_.back()) + group.cost);
  units_.push_back(group.units());
  slots_.push_back(slots);
  starts_.push_back(end);
}

void Program::run(const Buffers& buffers) const {
  Execution execution(*this, buffers);
  execution.run(0, barrier_);
  execution.run(barrier_, cost());
}

void Program::run_part(const Buffers& buffers, Index part, Index parts) const {
  require(0 <= part && part < parts, "there is no such part");
  const auto edge = [&](Index k) {
    return barrier_ && k ? cost() : Index(__int128(cost()) * k / parts);
  };
  const Execution execution(*this, buffers);
  if (edge(part) < edge(part + 1)) Execution::work(&execution, edge(part), edge(part + 1));
  if (finish_) finish_(&execution);
}

}  // namespace primitives
