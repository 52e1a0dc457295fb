"""The choice of a kernel for each piece of a sweep."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from memory import DataType
from primitives.engines.cpu._tensor_primitives import STAGING, Builder
from primitives.engines.cpu.pieces import Piece, power_of_two, resized
from primitives.engines.cpu.processor import LINE, Processor
from primitives.engines.cpu.tiling import TRANSPOSABLE, sides_of, suits_transpose
from primitives.plan import Loop, Run

_TYPE_CODES = {dtype: code for code, dtype in enumerate(DataType)}
_MAX_COLUMNS = 256
_MAX_SHARES = 16
_MAX_WOVEN_BYTES = 16 * LINE


class Stages:
    """Adds the stages of one sweep to a native builder, and keeps the kernels' names."""

    def __init__(self, builder: Builder, processor: Processor, tile: int) -> None:
        self._builder, self._tile = builder, tile
        self._vector, self._l1 = processor.vector, processor.l1
        self.kernels: list[str] = []

    def convert(self, pieces: Sequence[Piece]) -> None:
        """Converts each piece as it lies."""
        for piece in pieces:
            if piece.conversion:
                source, target, scales = piece.conversion
                loops, rows_at = _in_order(piece)
                _, _, _, src_steps, dst_steps = zip(*piece.shared, strict=True)
                self._builder.convert(
                    piece.as_run(target.itemsize),
                    [*loops, piece.run],
                    rows_at,
                    _TYPE_CODES[source],
                    _TYPE_CODES[target],
                    scales and (*scales, src_steps, dst_steps),
                )
                self.kernels.append("convert")

    def stream(self, pieces: Sequence[Piece]) -> None:
        """Copies each piece past the cache."""
        for piece in pieces:
            self._builder.copy(piece.as_run(piece.run.size), *_in_order(piece), True)
            self.kernels.append("stream")

    def move(self, pieces: Sequence[Piece], *, unroll: int) -> None:
        """Moves bits. Cells of up to `unroll` short runs may be taken apart to be woven."""
        runs: list[Run] = []
        for piece in pieces:
            if not piece.cell:
                runs.append(piece.as_run(piece.run.size))
            elif self._try_transpose(piece):
                continue
            elif piece.run.size < self._vector and piece.cell_size <= unroll:
                runs += piece.unrolled()
            else:
                self._copy(piece)
        self.move_runs(runs)

    def move_runs(self, runs: Sequence[Run]) -> None:
        """Moves one run of each of `runs` in every row."""
        if suits_transpose(len(runs), max(TRANSPOSABLE), self._vector, gathers=False):
            runs = self._columns(self._columns(runs, gathers=True), gathers=False)
        if self._vector == LINE and len({run.src for run in runs}) < len(runs):
            runs = self._deal(runs)
        rest = []
        for row in _side_by_side(runs, gathers=True):
            for stretch in self._stretches(row, _MAX_WOVEN_BYTES):
                if not self._try_weave(stretch):
                    rest += stretch
        if rest:
            self.bands(rest)

    def _copy(self, piece: Piece) -> None:
        loops, rows_at = _in_order(piece)
        self._builder.copy(piece.as_run(piece.run.size), loops, rows_at, False)
        self.kernels.append("copy")

    def bands(self, runs: Sequence[Run]) -> None:
        """Has the runs take turns, each for as many rows as keep their shared lines in L1."""
        # Long runs go first: the prefetcher follows them, and the short ones find their lines.
        stages: dict[tuple[bool, bool], list[Run]] = {}
        width = 0
        for run in sorted(runs, key=lambda run: run.nbytes < 2 * LINE):
            stages.setdefault((run.src == STAGING, run.dst == STAGING), []).append(run)
            width += run.nbytes
        share = self._l1 // (2 if self._vector == LINE else 8)
        band = power_of_two(max(share, 8 * LINE * len(runs)) // width)
        for alike in stages.values():
            self._builder.bands(alike, band if len(runs) > 1 else self._tile)
            self.kernels.append("runs")

    def _stretches(self, row: list[Run], limit: int) -> Iterator[list[Run]]:
        """Stretches of short runs that hold up to `limit` bytes, and each long run by itself."""
        stretch: list[Run] = []
        nbytes = 0
        for run in row:
            weight = run.nbytes if run.nbytes < self._vector else limit
            if stretch and nbytes + weight > limit:
                yield stretch
                stretch, nbytes = [], 0
            stretch.append(run)
            nbytes += weight
        yield stretch

    def _deal(self, runs: Sequence[Run]) -> list[Run]:
        """Deals out short runs that share a vector of their source, and returns the other runs."""
        rest = [run for run in runs if run.dst_strides[-1] != run.nbytes]
        dense = [run for run in runs if run.dst_strides[-1] == run.nbytes]
        for row in _side_by_side(dense, gathers=False):
            for stretch in self._stretches(row, LINE):
                for first in range(0, len(stretch), _MAX_SHARES):
                    shares = stretch[first : first + _MAX_SHARES]
                    if len(shares) < 2:
                        rest += shares
                    else:
                        self._builder.deal(shares)
                        self.kernels.append("deal")
        return rest

    def _try_weave(self, runs: list[Run]) -> bool:
        """Weaves the runs if that is cheaper than a move for each, or two for an odd length."""
        if runs[0].nbytes >= self._vector:
            return False
        moves = sum([2 if run.nbytes & (run.nbytes - 1) else 1 for run in runs])
        woven = self._builder.weave(runs, 1.5 * moves)
        if woven:
            self.kernels.append("weave")
        return woven

    def _columns(self, runs: Sequence[Run], *, gathers: bool) -> list[Run]:
        """Transposes what is many columns of one element each, and returns the other runs."""

        def column_width(run: Run) -> int:
            dense = (run.src_strides if gathers else run.dst_strides)[-1] == run.nbytes
            return run.nbytes if dense and run.nbytes in TRANSPOSABLE else 0

        rest = []
        for row in _side_by_side(runs, gathers=gathers):
            for width, alike in itertools.groupby(row, column_width):
                columns = list(alike)
                if not (
                    width and suits_transpose(len(columns), width, self._vector, gathers=gathers)
                ):
                    rest += columns
                    continue
                starts = range(0, max(len(columns) - _MAX_COLUMNS + 1, 1), _MAX_COLUMNS)
                for first, end in itertools.pairwise([*starts, len(columns)]):
                    self._builder.columns(columns[first:end], gathers)
                    self.kernels.append("transpose")
        return rest

    def _try_transpose(self, piece: Piece) -> bool:
        rows = resized(piece.shared[-1], self._tile)
        sides = sides_of(piece, [rows, *piece.cell], self._vector, rows)
        if sides:
            along, across, rest = sides
            loops = [*sorted(rest, key=lambda loop: -loop.dst), *along, *across]
            run = piece.as_run(piece.run.size)
            self._builder.transpose(run, loops, loops.index(rows), len(along), len(across))
            self.kernels.append("transpose")
        return sides is not None


def _in_order(piece: Piece) -> tuple[list[Loop], int]:
    """A tile's loops in the destination's order, and where its rows are among them."""
    rows = piece.shared[-1]
    loops = sorted([rows, *piece.cell], key=lambda loop: -loop.dst)
    # The kernel's own loop should be a long one, unless the short one just continues the run.
    inner = loops[-1]
    continues = (inner.src, inner.dst) == (piece.src_width, piece.dst_width)
    if piece.cell and inner.size < min(loops[-2].size, 8) and not continues:
        loops[-2:] = inner, loops[-2]
    return loops, loops.index(rows)


def _side_by_side(runs: Sequence[Run], *, gathers: bool) -> Iterator[list[Run]]:
    """The runs by rows that they form in a destination, or if they scatter, in a source."""
    row: list[Run] = []
    end = None
    places = [
        ((run.dst, run.dst_strides), run.dst_offset, run)
        if gathers
        else ((run.src, run.src_strides), run.src_offset, run)
        for run in runs
    ]
    for walk, offset, run in sorted(places):
        if row and end != (walk, offset):
            yield row
            row = []
        row.append(run)
        end = walk, offset + run.nbytes
    if row:
        yield row
