// Transposes of any size: the order of the tiles, and how they lie to the cache's lines.
#pragma once

#include "copy.hpp"
#include "fold.hpp"
#include "lane_fold.hpp"
#include "tiles.hpp"

namespace primitives {
namespace {

template <int E, int W>
void walk_tiles(const Transposition& t, const Byte* src, Byte* dst, Rows is, Rows js, Grid i_grid,
                Grid j_grid) {
  constexpr Index n = W / E;
  const bool along_j = t.method == Method::along_src;
  const auto strip = [&](Index i, Index j, Index count) {
    const bool streams =
        W == kLine && t.streaming && js.in_phase && !within_line(dst + offset(js, j) + i * E);
    const auto kernel = streams ? stream_strip<E> : transpose_strip<E, W>;
    kernel(src + i * is.stride + j * E, dst + j * js.stride + i * E, cursor<E, W>(is, i, !along_j),
           cursor<E, W>(js, j, along_j), count);
  };
  (along_j ? i_grid : j_grid).stretches(n, [&](Index first, Index strips) {
    for (Index a = first; a < first + strips * n; a += n)
      (along_j ? j_grid : i_grid).stretches(n, [&](Index b, Index count) {
        strip(along_j ? a : b, along_j ? b : a, count);
      });
  });
}

template <int E>
void transpose_elements(const Transposition& t, const Byte* src, Byte* dst, Grid is, Grid js) {
  for (Index j = js.first; j < js.end; ++j)
    for (Index i = is.first; i < is.end; ++i)
      move<E>(dst + offset(t.js, j) + i * E, src + offset(t.is, i) + j * E);
}

// Loads and stores that straddle lines cost a third of the speed, and NumPy's arrays start 16
// bytes into a line. So long rows shift their tiles, as do any that stream. Short rows that adjoin
// do too: the line where one ends and the next begins is a *seam*, and the seams are a small
// transposition of their own.
template <int E>
void transpose_lines(const Transposition& t, const Byte* src, Byte* dst) {
  constexpr Index n = kLine / E, kLong = 8 * n;
  const Index ni = t.is.count, nj = t.js.count;
  const auto head_of = [](const Byte* base, const Rows& rows) {
    const Index head = bytes_to_line(base + rows.offsets[0]);
    return rows.in_phase && head % E == 0 ? head / E : -1;
  };
  const Index i_head = head_of(dst, t.js), j_head = head_of(src, t.is);
  const Grid is{0, ni, i_head > 0 && (ni >= kLong || t.streaming) ? i_head : 0};
  const Grid js{0, nj, j_head > 0 && nj >= kLong ? j_head : 0};

  Index offsets[n];
  const auto seam = [&](const Rows& rows, Index head) {
    for (Index k = 0; k < n; ++k)
      offsets[k] =
          k < n - head ? offset(rows, rows.count - n + head + k) : offset(rows, k - n + head) + E;
    return Rows{offsets, n, 0, false};
  };
  // Most of a seam's rows are one element ahead if its head is the larger part.
  const auto shortened = [](Grid grid, Index head) {
    return Grid{0, grid.end - 1, grid.phase - (grid.phase && 2 * head > n)};
  };
  if (i_head > 0 && t.js.stride == ni * E && nj > ni && nj >= kLong) {
    const Index tail = ni - n + i_head;
    walk_tiles<E, kLine>(t, src, dst, t.is, t.js, {i_head, tail, i_head}, js);
    walk_tiles<E, kLine>(t, src, dst + tail * E, seam(t.is, i_head), t.js, {0, n, 0},
                         shortened(js, i_head));
    transpose_elements<E>(t, src, dst, {0, i_head}, {0, 1});
    transpose_elements<E>(t, src, dst, {tail, ni}, {nj - 1, nj});
  } else if (j_head > 0 && t.is.stride == nj * E && ni > nj && ni >= kLong) {
    const Index tail = nj - n + j_head;
    walk_tiles<E, kLine>(t, src, dst, t.is, t.js, is, {j_head, tail, j_head});
    walk_tiles<E, kLine>(t, src + tail * E, dst, t.is, seam(t.js, j_head), shortened(is, j_head),
                         {0, n, 0});
    transpose_elements<E>(t, src, dst, {0, 1}, {0, j_head});
    transpose_elements<E>(t, src, dst, {ni - 1, ni}, {tail, nj});
  } else {
    walk_tiles<E, kLine>(t, src, dst, t.is, t.js, is, js);
  }
}

template <int E>
void transpose_as(const Transposition& t) {
  const Index shortest = min(t.is.count, t.js.count) * E;
  // A ragged last tile may be too small for its method, or for any square tile.
  if (shortest < (t.method == Method::fold ? kLine : 16) && fold(t)) return;
  const Grid is{0, t.is.count, 0}, js{0, t.js.count, 0};
  constexpr Index n = kLine / E;
  if (shortest >= kLine && t.batch.size > 1 && is.end * js.end <= 2 * n * n) {
    // Matrices of a tile or two: the strips run along the batch.
    for (Index next_i = 0; next_i < is.end; next_i += n)
      for (Index next_j = 0; next_j < js.end; next_j += n) {
        const Index i = min(next_i, is.end - n), j = min(next_j, js.end - n);
        transpose_strip<E, kLine>(t.src + i * t.is.stride + j * E, t.dst + j * t.js.stride + i * E,
                                  {t.is.offsets + (t.is.stride ? 0 : i), t.batch.src, 0},
                                  {t.js.offsets + (t.js.stride ? 0 : j), t.batch.dst, 0},
                                  t.batch.size);
      }
    return;
  }
  for (Index b = 0; b < t.batch.size; ++b) {
    const Byte* src = t.src + b * t.batch.src;
    Byte* dst = t.dst + b * t.batch.dst;
    if (shortest >= kLine) {
      transpose_lines<E>(t, src, dst);
    } else if (shortest >= 32) {
      walk_tiles<E, 32>(t, src, dst, t.is, t.js, is, js);
    } else if (shortest >= 16) {
      walk_tiles<E, 16>(t, src, dst, t.is, t.js, is, js);
    } else {
      transpose_elements<E>(t, src, dst, is, js);
    }
  }
}

void transpose(const Transposition& t) {
  switch (t.itemsize) {
    case 1:
      return transpose_as<1>(t);
    case 2:
      return transpose_as<2>(t);
    case 4:
      return transpose_as<4>(t);
    case 8:
      return transpose_as<8>(t);
    default:
      return transpose_as<16>(t);
  }
}

}  // namespace
}  // namespace primitives
