#include "low_bit.hpp"

#include <cstring>
#include <utility>

#include "inner_tile.hpp"

namespace primitives {
namespace {

template <class Visit>
class TilePass : public Pass {
 public:
  explicit TilePass(Visit visit) : visit_(std::move(visit)) {}
  void run(const Tile& tile) const override { visit_(tile); }

 private:
  const Visit visit_;
};

template <class Visit>
void add_visit(LoopGroup& group, Visit visit) {
  require(group.tile == 1 && !group.indexing, "a tile of groups is one row");
  group.converts = group.uses_staging = true;
  group.add_pass(std::make_unique<TilePass<Visit>>(std::move(visit)));
}

// Calls `visit` with the start and the loop of each innermost row.
template <class Visit>
class RowsPass : public InnerTilePass {
 public:
  RowsPass(LoopGroup& group, const Run& run, const InnerTile& inner, Index src_bytes,
           Index Loop::* halves, Visit visit)
      : InnerTilePass(group, run, inner, src_bytes, halves), visit_(std::move(visit)) {
    require(group.tile == 1, "a tile of groups is one row");
    merge(group, kOnce);
  }

  void run(const Tile& tile) const override {
    const Loops& all = loops(tile);
    each(all.data(), all.size() - 1, {tile.src(run_), tile.dst(run_), 0, 0},
         [&](const Position& at) { visit_(tile, run_, at, all.back()); });
  }

 private:
  const Visit visit_;
};

template <class Visit>
void add_rows(LoopGroup& group, const Run& run, const InnerTile& inner, Index src_bytes,
              Visit visit, Index Loop::* halves = nullptr) {
  group.add_pass(
      std::make_unique<RowsPass<Visit>>(group, run, inner, src_bytes, halves, std::move(visit)));
}

void require_array(Index offset, __int128 count) {
  require(offset >= 0 && offset % sizeof(float) == 0 && count > 0 && count <= kStagingBytes &&
              offset + (count + kSpareGroups) * sizeof(float) <= kStagingBytes,
          "an array of scales outgrows the staging buffer");
}

float* array(const Tile& tile, Index offset) {
  return reinterpret_cast<float*>(tile.staging + offset);
}

// Declares the run, and gives what makes a tile's `Groups`.
auto declared(LoopGroup& group, GroupedRun x, Index src_size, Index dst_size) {
  require(x.count > 0 && x.width > 0, "a loop in the plan has no iterations");
  for (const Index offset : {x.scales, x.zeros})
    require_array(offset, __int128(x.bands.size) * x.count);
  const Index n = bounded(__int128(x.count) * x.width);
  x.run.nbytes = std::max<Index>(bounded(__int128(n) * dst_size), 1);
  const Loop inner[] = {x.bands, x.rows};
  bounded(__int128(bounded(__int128(n) * x.rows.size)) * 4);
  const Index run = group.add_run(x.run, bounded(__int128(n) * src_size), inner);
  return [=](const Tile& tile) {
    const Index ahead = x.run.src >= 0 ? tile.src_stride(run) : 0;
    return Groups{
        tile.src(run),         tile.dst(run),        x.bands, x.rows, x.count, x.width, x.is_bf16,
        array(tile, x.scales), array(tile, x.zeros), ahead};
  };
}

}  // namespace

void add_packing(LoopGroup& group, Run run, const InnerTile& inner, Narrow type, bool packs) {
  const Index size = type == Narrow::e8m0 || (type == Narrow::f4_e2m1 && packs) ? 4 : 1;
  const auto narrow = packs ? &Loop::dst : &Loop::src, wider = packs ? &Loop::src : &Loop::dst;
  require((packs ? run.src : run.dst) == kStaging && (packs ? run.dst : run.src) >= 0,
          "a narrow type goes between an argument and the staging buffer");
  inner.check(group);
  const Loop row = inner.merged(1, kOnce).back();
  require(row.size == 1 || row.*wider == size, "the wider elements are not dense");
  run.nbytes = packs ? 1 : size, group.converts = true;
  const auto kernel = packs ? group.kernels.low_bit.pack : group.kernels.low_bit.unpack;
  // The tables know nothing of halves, so their addresses only serve to count from the origin.
  const auto visit = [=](const Tile& tile, Index r, const Position& at, const Loop& row) {
    const LoopGroup::Ends& ends = tile.group.ends[r];
    const Index origin = packs ? Index(tile.tables.optrs[r]) - ends.dst_offset
                               : Index(tile.tables.iptrs[r]) - ends.src_offset;
    kernel({type, reinterpret_cast<Byte*>(origin), Index(packs ? at.dst : at.src) - origin,
            row.*narrow, row.size, packs ? const_cast<Byte*>(at.src) : at.dst});
  };
  add_rows(group, run, inner, packs ? size : 1, visit, type == Narrow::e8m0 ? nullptr : narrow);
}

void add_fields(LoopGroup& group, Run run, const InnerTile& inner, Indices words, Index parts,
                Index bias, bool is_signed) {
  std::vector<Segment> segments(words.size_bytes() / sizeof(Segment));
  require(!segments.empty() && words.size_bytes() % sizeof(Segment) == 0 && run.dst == kStaging &&
              (parts == 1 || parts == 2),
          "the fields are malformed");
  std::memcpy(segments.data(), words.data(), words.size_bytes());
  for (Segment& segment : segments)
    for (Segment::Part& part : segment.parts) {
      require(0 <= part.window && part.window <= bounded(run.nbytes) - 16,
              "a field is outside its block");
      for (Byte& pick : part.picks) pick &= 15;
    }
  const Index block_bytes = std::exchange(run.nbytes, segments.size() * 32);
  add_rows(group, run, inner, block_bytes,
           [=](const Tile& tile, Index, const Position& at, const Loop& blocks) {
             tile.group.kernels.low_bit.fields({at.src, at.dst, blocks, segments.data(),
                                                Index(segments.size()), parts, bias, is_signed});
           });
}

void add_fold(LoopGroup& group, Run run, const InnerTile& inner) {
  run.nbytes = 16;
  add_rows(group, run, inner, 32,
           [](const Tile& tile, Index, const Position& at, const Loop& blocks) {
             tile.group.kernels.low_bit.fold(at.src, at.dst, blocks);
           });
}

void add_merge(LoopGroup& group, Run run, const InnerTile& inner) {
  Index misaligned = run.src_offset | run.dst_offset;
  for (const Index stride : run.dst_strides) misaligned |= stride;
  for (const Loop& loop : inner.loops) misaligned |= loop.src | loop.dst;
  require(run.src == kStaging && run.dst == kRanges && misaligned % 4 == 0, "a merge is malformed");
  run.nbytes = 4;
  add_rows(group, run, inner, 4, [](const Tile&, Index, const Position& at, const Loop& row) {
    for (Index i = 0; i < row.size; ++i) {
      std::int32_t found;
      std::memcpy(&found, at.src + i * row.src, sizeof found);
      auto* const most = reinterpret_cast<std::int32_t*>(at.dst + i * row.dst);
      for (std::int32_t seen = __atomic_load_n(most, __ATOMIC_RELAXED); seen < found;)
        if (__atomic_compare_exchange_n(most, &seen, found, true, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED))
          break;
    }
  });
}

void add_range(LoopGroup& group, GroupedRun grouped, Extremes extremes) {
  grouped.bands.dst = grouped.rows.dst = 0;
  const auto groups = declared(group, grouped, grouped.is_bf16 ? 2 : 4, 0);
  add_visit(group,
            [=](const Tile& tile) { tile.group.kernels.low_bit.range(groups(tile), extremes); });
}

void add_scaled(LoopGroup& group, const GroupedRun& grouped, bool encodes, Code code, Scaling how) {
  const LowBitKernels& kernels = group.kernels.low_bit;
  const ScaledRow uniform = kernels.scaled_row(encodes, code, how, grouped.is_bf16, true),
                  varying = kernels.scaled_row(encodes, code, how, grouped.is_bf16, false);
  require(uniform, "no kernel scales those codes in that way");
  const Index wide = grouped.is_bf16 ? 2 : 4, narrow = kCodeSizes[int(code)];
  const Index in = encodes ? wide : narrow, out = encodes ? narrow : wide;
  const auto groups = declared(group, grouped, in, out);
  add_visit(group, [=, scaled = kernels.scaled](const Tile& tile) {
    scaled(groups(tile), in, out, uniform, varying);
  });
}

void add_scale(LoopGroup& group, Rule rule, Type stored, bool inverts, Index largest, Index count,
               Index scales, Index zeros, Index factors, Index tensor_scale) {
  for (const Index offset : {scales, zeros, factors}) require_array(offset, count);
  require_array(tensor_scale, 1);
  add_visit(group, [=](const Tile& tile) {
    tile.group.kernels.low_bit.scale({rule, stored, inverts, float(largest),
                                      *array(tile, tensor_scale), count, array(tile, scales),
                                      array(tile, zeros), array(tile, factors)});
  });
}

}  // namespace primitives
