// The kernels' interface. They are written once and built for each instruction set.
#pragma once

#include <cstdint>

namespace primitives {

using Index = std::int64_t;
using Byte = unsigned char;

constexpr Index kLine = 64;
constexpr int kMaxLoops = 64;
// The most sources that the processor's prefetcher follows well in turn.
constexpr Index kFewStreams = 6;

// `rows` strided rows of `n` contiguous bytes, or of `n` elements in a conversion.
struct Block {
  const Byte* src;
  Byte* dst;
  Index n, rows, src_stride, dst_stride;
};

struct Place {
  Index src, dst;
};

// The ragged ends of rows that a thread has yet to write: see stream.hpp. A slot has the lines in
// which one row starts and ends, where those addresses are not null.
struct HeldLines {
  static constexpr Index kSlots = 4096;
  Byte *starts[kSlots + 1] = {}, *ends[kSlots] = {};
  Index used = 0;
  alignas(kLine) Byte heads[kSlots][kLine], tails[kSlots][kLine];
};

// The lines that the next tile will read. A stream fetches them as it goes, since a tile's reads
// and its writes would otherwise take turns.
struct Lookahead {
  // Addresses are mere numbers here, since a fetch never faults.
  struct Span {
    std::uintptr_t at, end;
  };
  static constexpr Index kUnit = 1 << 16;
  Span span;
  const Span *next, *last;
  Index pace, owed;  // in lines times kUnit: for each byte that streams, and so far
};

// The simple concat's tables. Runs have no type, so `nelems` and the strides count bytes.
struct RunTables {
  const Byte* const* iptrs;
  Byte* const* optrs;
  const Index* nelems;
  const Index* istrides;  // [run][loop]
  const Index* ostrides;
  const Index* starts;  // where each run starts within a row, and then the row's length
  const Index* counts;
  Index runs;
  int depth;
};

// Some rows of some runs of a table. Each side's pointers move by `shift` and by `index`.
struct RunTile {
  struct Side {
    Index shift;
    const Index* index;
  };
  Index first, end, rows;
  Index row_block;  // the rows that one run copies before the next run takes its turn
  Side src, dst;
};

// `size` steps, each of so many bytes and of so many columns of the quantization parameters.
struct Loop {
  Index size, src, dst, src_scale, dst_scale;
};

// Where the rows of one side of a transposition start.
struct Rows {
  const Index* offsets;
  Index count;
  // Not 0 if the rows are evenly spaced. Then `offsets` only lists the first kLine of them.
  Index stride;
  // Whether all rows start at the same place within a line.
  bool in_phase;
};

// Square tiles of registers, in strips along the destination's rows or the source's; or several
// short rows folded into each vector.
enum class Method { along_dst, along_src, fold };

// Element j of source row i becomes element i of destination row j.
struct Transposition {
  const Byte* src;
  Byte* dst;
  Rows is, js;  // the source's rows, and the destination's
  Index itemsize;
  Method method;
  Loop batch;
  std::uintptr_t src_end;  // how far a load may go past the source's rows, or 0 for not at all
  bool streaming = false;  // whether tiles of whole lines bypass the cache
};

// One destination vector, gathered again and again from windows that slide over the sources.
constexpr int kMaxWindows = 16;
constexpr Byte kNotMine = 0x80;
struct Lane {
  const Byte* srcs[kMaxWindows];
  Index src_steps[kMaxWindows];
  const Byte* picks;  // [window][byte of the vector]: a byte of that window, or kNotMine
  int windows;
  Index span;  // the most bytes that are picked from, at the start of any window
  Byte* dst;
  Index dst_step, repeats;
  Index stored;  // the bytes of each vector that are written
  Loop batch;
};

struct Shuffler {
  Index width;   // of the destination vector
  Index window;  // of each load
  void (*weave)(const Lane&);
};

enum class Type { f64, f32, f16, bf16, f8_e4m3, f8_e5m2, s64, s32, s16, s8, u64, u32, u16, u8 };
constexpr int kTypes = 14;
constexpr Index kItemsizes[kTypes] = {8, 4, 2, 2, 1, 1, 8, 4, 2, 1, 8, 4, 2, 1};

struct Conversion {
  Type from, to;
  const Byte* src;
  Byte* dst;
  Loop batch, rows, columns;  // no scale varies along the batch
  const double* src_scales;   // null in a plain cast
  const double* dst_scales;
  Index zero_points;  // how far behind its scale each zero point lies
};

// One step of a computation: see terms.py. `saturate` stands alone, behind a quantization.
struct Term {
  enum Operation {
    add,
    subtract,
    multiply,
    divide,
    subtract_from,
    divide_into,
    replace,
    round,
    widen,
    saturate
  };
  enum Cursor { none, src_scale, dst_scale };
  Index operation, cursor, column;
};

// A conversion whose scales are only the cursors of its terms.
struct Computation {
  Conversion conversion;
  const double* parameters;
  const Term* terms;
  Index count;
};

enum class Narrow { s4, u4, f4_e2m1, e8m0 };

// `n` elements of such a type, `step` apart from the one `at` from `origin`, and as many dense
// wider ones. Those are s8, u8, f32 and f32; but f4 unpacks to E5M2, which holds all of its values.
struct Packing {
  Narrow type;
  Byte* origin;
  Index at, step, n;
  Byte* wider;
};

// Sixteen numbers of a GGUF block. Each part picks their bytes from a window, masks them, and
// multiplies them so that the bits have their places in a high byte.
struct Segment {
  struct Part {
    Index window;
    Byte picks[16], masks[16];
    std::uint16_t multipliers[16];
  } parts[2];
};

// The numbers of some blocks, as s16. Each block writes whole segments.
struct Fields {
  const Byte* src;
  Byte* dst;
  Loop blocks;
  const Segment* segments;
  Index count, parts, bias;
  bool is_signed;
};

// What a code is while it is staged. `away` and `shifted` are the roundings of Q8_0 and Q4_0.
enum class Code { s8, u8, s16, f32, f8_e4m3, f8_e5m2, f4_e2m1, away, shifted };
constexpr Index kCodeSizes[] = {1, 1, 2, 4, 1, 1, 1, 1, 1};

// What happens between a code and its value, with its group's `scales` and `zeros`.
enum class Scaling {
  multiply,
  divide,
  divide_add,
  subtract_multiply,
  multiply_add,
  multiply_subtract
};

// Arrays with an entry for each group are read and written up to so far past their ends.
constexpr Index kSpareGroups = 64;

// Groups: `count` of them side by side in each band, each with `width` elements in each row.
struct Groups {
  const Byte* src;
  Byte* dst;
  Loop bands, rows;
  Index count, width;
  bool is_bf16;  // the wide side, which is f32 otherwise
  float *scales, *zeros;
  Index ahead;  // from `src` to the source of the next tile
};

// Of a group's range: its largest magnitude; that above zero and that below; or those two, where of
// equal ones the later is made negative.
enum class Extremes { magnitude, both, first };

// See formats.py.
enum class Rule { given, largest, range, floor, ceil, nvfp4, q8_0, q4_0 };

// Turns ranges into scales and zero points in place, and gives the factors that encoding takes.
struct Scales {
  Rule rule;
  Type stored;
  bool inverts;  // whether the factors multiply, or else divide
  float largest, tensor_scale;
  Index count;
  float *scales, *zeros, *factors;
};

// Whole vectors of one row, where element `i` has the entries `i >> shift`.
using ScaledRow = void (*)(const Byte* src, Byte* dst, Index n, const float* scales,
                           const float* zeros, int shift, Index ahead);

struct LowBitKernels {
  void (*unpack)(const Packing&);
  // A byte that it does not fill is changed atomically.
  void (*pack)(const Packing&);
  void (*fields)(const Fields&);
  // In each block, byte `j` of 16 takes the codes `j` and `j + 16`.
  void (*fold)(const Byte* src, Byte* dst, Loop blocks);
  // Into `scales` and `zeros`, as bits that order as integers do.
  void (*range)(const Groups&, Extremes);
  void (*scale)(const Scales&);
  // Null for what no format does. Unless `uniform`, each element has its own entries.
  ScaledRow (*scaled_row)(bool encodes, Code, Scaling, bool is_bf16, bool uniform);
  void (*scaled)(const Groups&, Index src_size, Index dst_size, ScaledRow uniform,
                 ScaledRow varying);
};

struct Kernels {
  const char* isa;
  // Copies the bytes `begin` to `end` of all the runs laid end to end.
  void (*runs)(const RunTables&, Index begin, Index end, bool streaming);
  void (*tile)(const RunTables&, const RunTile&);
  void (*copy)(const Block&);
  // The same, with a run at each of `count` places in every row. It `spills` only where each run
  // but the last may be read and written at twice its length.
  void (*copy_places)(const Block&, const Place*, Index count, bool spills);
  // A copy whose stores bypass the cache. `fence` must follow before another thread reads them.
  void (*stream)(const Block&, Lookahead&);
  // The same from the staging buffer, in whole lines alone. `release` must follow, and fences.
  void (*stream_held)(const Block&, HeldLines&, Index slot, Lookahead&);
  void (*release)(HeldLines&);
  void (*fence)();
  void (*transpose)(const Transposition&);
  void (*convert)(const Conversion&);
  void (*compute)(const Computation&);
  Shuffler shuffler;
  LowBitKernels low_bit;
};

extern const Kernels portable_kernels, avx2_kernels, avx512_kernels;

}  // namespace primitives
