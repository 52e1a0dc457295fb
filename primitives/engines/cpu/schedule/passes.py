"""The choice of a kernel for each nest of a loop group."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from memory import DataType
from primitives.engines.cpu.native import STAGING, Builder
from primitives.engines.cpu.schedule.nests import TiledNest, power_of_two
from primitives.engines.cpu.schedule.processor import LINE, Processor
from primitives.engines.cpu.schedule.tiling import TRANSPOSABLE, sides_of, suits_transpose
from primitives.plan import Loop, Run
from primitives.plan.loops import resized, side_by_side

_TYPE_CODES = {dtype: code for code, dtype in enumerate(DataType)}
_MAX_COLUMNS = 256
_MAX_SHARES = 16
_MAX_WOVEN_BYTES = 16 * LINE


class Passes:
    """Adds the passes of one loop group to a native builder, and keeps the kernels' names."""

    def __init__(self, builder: Builder, processor: Processor, tile: int) -> None:
        self._builder, self._tile = builder, tile
        self._vector, self._l1 = processor.vector, processor.l1
        self.kernels: list[str] = []

    def convert(self, nests: Sequence[TiledNest]) -> None:
        """Converts each nest as it lies."""
        for nest in nests:
            if nest.conversion:
                source, target, scales = nest.conversion
                loops, rows_at = _in_order(nest)
                _, _, _, src_steps, dst_steps = zip(*nest.shared, strict=True)
                self._builder.convert(
                    nest.as_run(target.itemsize),
                    [*loops, nest.run],
                    rows_at,
                    _TYPE_CODES[source],
                    _TYPE_CODES[target],
                    scales and (*scales, src_steps, dst_steps),
                )
                self.kernels.append("convert")

    def stream(self, nests: Sequence[TiledNest]) -> None:
        """Copies each nest past the cache."""
        for nest in nests:
            self._builder.copy(nest.as_run(nest.run.size), *_in_order(nest), True)
            self.kernels.append("stream")

    def move(self, nests: Sequence[TiledNest], *, unroll: int) -> None:
        """Moves bits. Inner tiles of up to `unroll` short runs may be taken apart to be woven."""
        runs: list[Run] = []
        for nest in nests:
            if not nest.inner:
                runs.append(nest.as_run(nest.run.size))
            elif self._try_transpose(nest):
                continue
            elif nest.run.size < self._vector and nest.inner_size <= unroll:
                runs += nest.unrolled()
            else:
                self._copy(nest)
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
            self.row_blocks(rest)

    def _copy(self, nest: TiledNest) -> None:
        loops, rows_at = _in_order(nest)
        self._builder.copy(nest.as_run(nest.run.size), loops, rows_at, False)
        self.kernels.append("copy")

    def row_blocks(self, runs: Sequence[Run]) -> None:
        """Has the runs take turns, each for as many rows as keep their shared lines in L1."""
        # Long runs go first: the prefetcher follows them, and the short ones find their lines.
        passes: dict[tuple[bool, bool], list[Run]] = {}
        width = 0
        for run in sorted(runs, key=lambda run: run.nbytes < 2 * LINE):
            passes.setdefault((run.src == STAGING, run.dst == STAGING), []).append(run)
            width += run.nbytes
        share = self._l1 // (2 if self._vector == LINE else 8)
        row_block = power_of_two(max(share, 8 * LINE * len(runs)) // width)
        for alike in passes.values():
            self._builder.row_blocks(alike, row_block if len(runs) > 1 else self._tile)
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

    def _try_transpose(self, nest: TiledNest) -> bool:
        rows = resized(nest.shared[-1], self._tile)
        sides = sides_of(nest, [rows, *nest.inner], self._vector, rows)
        if sides:
            along, across, rest = sides
            loops = [*sorted(rest, key=lambda loop: -loop.dst), *along, *across]
            run = nest.as_run(nest.run.size)
            self._builder.transpose(run, loops, loops.index(rows), len(along), len(across))
            self.kernels.append("transpose")
        return sides is not None


def _in_order(nest: TiledNest) -> tuple[list[Loop], int]:
    """A tile's loops in the destination's order, and where its rows are among them."""
    rows = nest.shared[-1]
    loops = sorted([rows, *nest.inner], key=lambda loop: -loop.dst)
    # The kernel's own loop should be a long one, unless the short one just continues the run.
    last = loops[-1]
    continues = (last.src, last.dst) == (nest.src_width, nest.dst_width)
    if nest.inner and last.size < min(loops[-2].size, 8) and not continues:
        loops[-2:] = last, loops[-2]
    return loops, loops.index(rows)


def _side_by_side(runs: Sequence[Run], *, gathers: bool) -> Iterator[list[Run]]:
    """The runs by rows that they form in a destination, or if they scatter, in a source."""
    if gathers:
        return side_by_side(runs, lambda x: ((x.dst, x.dst_strides), x.dst_offset, x.nbytes))
    return side_by_side(runs, lambda x: ((x.src, x.src_strides), x.src_offset, x.nbytes))
