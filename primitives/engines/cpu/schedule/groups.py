"""Nests that walk the same loops become a loop group. Long runs go by rows, the rest by tiles."""

from __future__ import annotations

import bisect
import collections
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memory.common.checks import Ints
from primitives.engines.cpu import native
from primitives.engines.cpu.schedule.candidates import Candidate, Chooser, TileWork
from primitives.engines.cpu.schedule.nests import DST, SRC, TiledNest, power_of_two
from primitives.engines.cpu.schedule.passes import Pass
from primitives.engines.cpu.schedule.processor import Processor
from primitives.engines.cpu.schedule.tiling import MAX_TILE, Tiling, tiled
from primitives.plan import Plan, Run
from primitives.plan.loops import T, count, new, split_alike

#: What a plain copy moves in a cycle. Threads share a slow move as they would a larger copy.
_COPIED_PER_CYCLE = 24
#: The widest row of a group whose tiles have 16 rows.
_MAX_ROW = MAX_TILE // 16


class LoopGroup(NamedTuple):
    """Loops around rows, and the passes over each tile of those."""

    counts: Ints
    #: The bytes of a row, or of a plain copy that takes as long.
    row_bytes: int
    #: Its rows, or 0 where runs are copied end to end.
    tile: int
    streaming: bool
    passes: Sequence[Pass]
    choices: Sequence[Sequence[Candidate]] = ()

    def __str__(self) -> str:
        tally = collections.Counter([x.kernel for x in self.passes if x.kernel]).items()
        kernels = ", ".join(f"{name} x {n}" if n > 1 else name for name, n in tally)
        tiles = f" in tiles of {self.tile}" if self.tile else ""
        lines = [f"{kernels}, over {' x '.join(map(str, self.counts)) or 1} rows{tiles}"]
        for candidates in [x for x in self.choices if x[1:]][:3]:
            lines += [f"candidate {i}: {x}" for i, x in enumerate(candidates[:8])]
        return "\n    ".join(lines)


class Groups:
    """Hands the loop groups of one plan to the builder, and keeps them `listed`."""

    def __init__(
        self, builder: native.Builder, plan: Plan, processor: Processor, choose: Chooser | None
    ) -> None:
        self.builder, self.processor, self.choose = builder, processor, choose
        self.listed: list[LoopGroup] = []
        self._tensors = max(len(plan.srcs), len(plan.dsts))
        tensors = plan.srcs + plan.dsts  # A broadcast spans less than its elements would.
        traffic = sum([min(x.size * x.dtype.bits // 8, x.reach[1] - x.reach[0]) for x in tensors])
        self._traffic, self._figures = traffic, processor.figures
        self.streaming = traffic > (most := self._figures.streaming) and plan.nbytes > most // 8
        self._tiling = Tiling(processor, traffic, self.streaming)

    def add(self, group: LoopGroup, slots: Ints = ()) -> None:
        counts, row_bytes, tile, streaming, chain, _ = group
        self.builder.begin(counts, tile, math.prod(counts) * row_bytes, streaming, slots)
        for step in chain:
            getattr(self.builder, step.method)(*step.arguments)
        self.listed.append(group)

    def add_nests(self, whole: Sequence[TiledNest]) -> None:
        buffers = {SRC: {nest.src for nest in whole}, DST: {nest.dst for nest in whole}}
        sides = [side for side in buffers if len(buffers[side]) < len(whole)]
        parts = [x for nest in whole for x in tiled(nest, self._tiling, sides)]
        for nests in _grouped(parts) if parts[1:] else [parts]:
            counts, plain = nests[0].counts, not [x for x in nests if x.inner or x.conversion]
            if not (plain and self.try_runs(counts, [x.as_run() for x in nests])):
                self._add_tiles(counts, nests, [], ())

    def try_runs(self, counts: Ints, runs: Sequence[Run], slots: Ints = ()) -> bool:
        """Takes long or few runs row by row, and others by tiles, unless those need nests."""
        figures, streaming, n = self._figures, self.streaming, len(runs)
        rows, width = math.prod(counts), sum(widths := [run.nbytes for run in runs])
        long = figures.long_runs[min(n, len(figures.long_runs) - 1)]
        if rows < 4 or rows * n <= figures.few_runs or width >= n * long:
            step = Pass("streaming runs" if streaming else "runs", "runs", (runs,))
            self.add(LoopGroup(counts, width, 0, streaming, [step]), slots)
        elif counts[1:] or streaming:
            return False
        elif width > _MAX_ROW:
            for part in _parts(runs, widths):
                self.try_runs(counts, part)
        else:
            self._add_tiles(counts, [], runs, slots)
        return True

    def _add_tiles(
        self, counts: Ints, nests: list[TiledNest], runs: Sequence[Run], slots: Ints
    ) -> None:
        widths = [nest.row_bytes for nest in nests] or [run.nbytes for run in runs]
        tile = self._tiling.rows(counts, widths, max([nest.tile for nest in nests] or [1]))
        tiles, width = math.prod(counts) / tile, sum(widths)
        nests = [x if x.tile == tile else new(TiledNest, (*x[:-1], tile)) for x in nests]
        # What a look saves on one of many tensors, it is likely to save on the others.
        work = TileWork(self.processor, self.choose, tiles * max(self._tensors / len(widths), 1))
        chain = work.of_nests(nests, self.streaming) if nests else work.of_runs(runs, tile)
        copies = int(_COPIED_PER_CYCLE * work.cycles / int(tile * width))
        weighed = width * (1 + copies) if self._traffic < 1 << 48 else width  # It must fit 64 bits.
        # Unless it is staged, a tile may be longer. The planes of columns still fit the buffer.
        if not work.used and tile < counts[-1]:
            tile *= power_of_two(min(int(tiles) // 16, 4, 2 * MAX_TILE // (tile * width)))
        self.add(LoopGroup(counts, weighed, tile, self.streaming, chain, work.choices), slots)


def _grouped(nests: list[TiledNest]) -> Iterator[list[TiledNest]]:
    """Nests that can walk the same loops, and so meet in the cache."""
    by_rows, groups = collections.defaultdict(list), collections.defaultdict(list)
    for nest in sorted(nests, key=operator.attrgetter("dst", "dst_offset")):
        by_rows[count(nest.shared)].append(nest)
    for kin in by_rows.values():
        alike = split_alike([nest.shared for nest in kin]) if kin[1:] else None
        for i, nest in enumerate(kin):
            nest = nest._replace(shared=alike[i]) if alike and alike[i] is not nest.shared else nest
            groups[nest.counts].append(nest)
    for group in groups.values():
        # A conversion must fit the group's longest tile, or it finds no room for a second pass.
        longest = max([x.tile for x in group]) // 16 or 1
        yield from _parts(group, [x.row_bytes * (longest if x.conversion else 1) for x in group])


def _parts(items: Sequence[T], widths: list[int]) -> Iterator[list[T]]:
    """Neighbours, for as long as their row fits a tile."""
    starts, end = [*itertools.accumulate(widths, initial=0)], 0
    while (first := end) < len(items):
        end = max(bisect.bisect(starts, starts[first] + _MAX_ROW) - 1, first + 1)
        yield [*items[first:end]]
