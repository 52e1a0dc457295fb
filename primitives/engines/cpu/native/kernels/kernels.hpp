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

// Square tiles of registers, in strips along the destination's rows or the source's; tiles with the
// rows of both in buffers; or several short rows folded into each vector.
enum class Method { along_dst, along_src, buffered, fold };

// Element j of source row i becomes element i of destination row j.
struct Transposition {
  const Byte* src;
  Byte* dst;
  Rows is, js;  // the source's rows, and the destination's
  Index itemsize;
  Method method;
  bool prefetching, streaming;
  Loop batch;
  std::uintptr_t src_end;  // how far a load may go past the source's rows, or 0 for not at all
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

struct Kernels {
  const char* isa;
  // Copies the bytes `begin` to `end` of all the runs laid end to end.
  void (*runs)(const RunTables&, Index begin, Index end, bool streaming);
  void (*tile)(const RunTables&, const RunTile&);
  void (*copy)(const Block&);
  // The same, with a run at each of `count` places in every row.
  void (*copy_places)(const Block&, const Place*, Index count);
  // A copy whose stores bypass the cache. `fence` must follow before another thread reads them.
  void (*stream)(const Block&);
  void (*fence)();
  void (*transpose)(const Transposition&);
  void (*convert)(const Conversion&);
  void (*compute)(const Computation&);
  Shuffler shuffler;
};

extern const Kernels portable_kernels, avx2_kernels, avx512_kernels;

}  // namespace primitives
