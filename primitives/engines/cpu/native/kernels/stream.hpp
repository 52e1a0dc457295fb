// Streams rows from the staging buffer, which has a line to spare on either side of them.
//
// Only whole lines can bypass the cache, and a part of one must first be read from memory. So a
// row's ragged ends are held back: its tail until a later tile brings the rest of that row, and
// its head until the row before it ends.
#pragma once

#include "copy.hpp"

namespace primitives {
namespace {

INLINE void fetch(Lookahead& ahead, Index streamed) {
  for (ahead.owed += streamed * ahead.pace; ahead.owed > 0; ahead.owed -= Lookahead::kUnit) {
    if (ahead.span.at >= ahead.span.end) {
      if (ahead.next == ahead.last) return;
      ahead.span = *ahead.next++;
    }
    prefetch(nullptr, ahead.span.at), ahead.span.at += kLine;
  }
}

void stream(const Block& block, Lookahead& given) {
  Lookahead ahead = given;
  const Index n = block.n;
  if (block.dst_stride == n && block.rows > 1) {
    LineWriter<true> writer(block.dst, n);
    each_row(block, [&](Byte*, const Byte* src) LAMBDA { fetch(ahead, n), writer.append(src, n); });
    writer.flush();
  } else {
    each_row(block,
             [&](Byte* dst, const Byte* src) LAMBDA { fetch(ahead, n), stream_run(dst, src, n); });
  }
  given = ahead;
}

// Passes `put` the first `n` bytes of one line, followed by the others of a second.
template <class Put>
INLINE void splice(const Byte* first, Index n, const Byte* second, Put put) {
  static constexpr struct Ramp {
    signed char bytes[kLine];
    constexpr Ramp() {
      for (int k = 0; k < kLine; ++k) bytes[k] = k;
    }
  } kRamp;
  using V = Vec<signed char>;
  UNROLL for (int k = 0; k < kLine; k += kVector) {
    const auto is_first = load<V>(kRamp.bytes + k) < static_cast<signed char>(n);
    put(k, Vec<Byte>(is_first ? load<V>(first + k) : load<V>(second + k)));
  }
}

INLINE void stream_spliced(Byte* line, const Byte* first, Index n, const Byte* second) {
  splice(first, n, second, [=](int k, Vec<Byte> x) LAMBDA { store_streaming(line + k, x); });
}

void release(HeldLines& held, Index slot) {
  if (Byte* const start = held.starts[slot]) {
    const Index skipped = within_line(start);
    copy_run(start, held.heads[slot] + skipped, kLine - skipped);
  }
  Byte* const end = held.ends[slot];
  if (const Index n = within_line(end); n && held.starts[slot + 1] == end) {
    stream_spliced(end - n, held.tails[slot], n, held.heads[slot + 1]);
    held.starts[slot + 1] = nullptr;
  } else if (n) {
    copy_run(end - n, held.tails[slot], n);
  }
  held.starts[slot] = held.ends[slot] = nullptr;
}

void release_all(HeldLines& held) {
  for (Index slot = 0; slot < held.used; ++slot) release(held, slot);
  held.used = 0;
  fence();
}

// Takes any row as far as its first line's end. Returns whether there is more of it.
NOINLINE bool start_row(Byte* dst, const Byte* src, Index n, HeldLines& held, Index slot) {
  const Index before = within_line(dst), end = before + n;
  const bool continues = held.ends[slot] == dst;
  if (!continues) release(held, slot);
  if (end < kLine && !continues) return copy_run(dst, src, n), false;
  Byte* const tail = held.tails[slot];
  held.ends[slot] = dst + n, src -= before;
  if (end < kLine) {
    splice(tail, before, src, [=](int k, Vec<Byte> x) LAMBDA { store(tail + k, x); });
  } else if (continues || !before) {
    stream_spliced(dst - before, tail, before, src);
  } else {
    move<kLine, kLine>(held.heads[slot], src), held.starts[slot] = dst;
  }
  return end >= kLine;
}

// Row `k` has the slot `first + k`. Most continue the one before them there.
void stream_held(const Block& block, HeldLines& held, Index first, Lookahead& given) {
  Lookahead ahead = given;
  const Index n = block.n, end = min(first + block.rows, HeldLines::kSlots);
  if (held.used < end) held.used = end;
  each_row(block, [&, n](Byte* dst, const Byte* src) LAMBDA {
    const Index slot = first++ & (HeldLines::kSlots - 1), before = within_line(dst);
    if (held.ends[slot] == dst && n >= kLine) {
      held.ends[slot] = dst + n;
      stream_spliced(dst - before, held.tails[slot], before, src - before);
    } else if (!start_row(dst, src, n, held, slot)) {
      return fetch(ahead, n);
    }
    const Index whole = (before + n) & -kLine;
    dst -= before, src -= before;
    for (Index at = kLine; at != whole; at += kLine)
      fetch(ahead, kLine), stream_line(dst + at, src + at);
    fetch(ahead, n + kLine - whole);
    move<kLine, kLine>(held.tails[slot], src + whole);
  });
  given = ahead;
}

}  // namespace
}  // namespace primitives
