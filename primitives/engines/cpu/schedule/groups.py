"""From a plan to a native executable.

Steps become tiled nests, and nests that walk the same loops become a loop group. Long runs are
copied row by row. All else goes by tiles, each in the cheapest of a few candidate ways.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memory.common.checks import Ints
from primitives.engines.cpu import native
from primitives.engines.cpu.schedule import indexed
from primitives.engines.cpu.schedule.candidates import Candidate, Chooser, TileWork
from primitives.engines.cpu.schedule.nests import (
    DST,
    SRC,
    Patterns,
    TiledNest,
    grouped,
    nests_of,
    power_of_two,
    stretch,
)
from primitives.engines.cpu.schedule.passes import convert, row_blocks
from primitives.engines.cpu.schedule.processor import LINE, Processor
from primitives.engines.cpu.schedule.tiling import MAX_TILE, STRETCH, tiled
from primitives.plan import Nest, Plan, Run, RunTable, normalise
from primitives.plan.formulas import Table
from primitives.plan.indexing import MOVED, Indexing
from primitives.plan.loops import count, new

_TABLES = ("iptrs", "optrs", "nelems", "istrides", "ostrides")
_NO_SLOTS = (-1,) * len(_TABLES)
#: The cycles that a call must be able to save, for a look at more candidates.
_WORTH_A_LOOK = 10_000


class LoopGroup(NamedTuple):
    """What was scheduled, for `explain()`."""

    counts: Ints
    tile: int
    kernels: Sequence[str]
    choices: Sequence[Sequence[Candidate]] = ()

    def __str__(self) -> str:
        tally = collections.Counter(self.kernels).items()
        kernels = ", ".join(f"{name} x {n}" if n > 1 else name for name, n in tally)
        tiles = f" in tiles of {self.tile}" if self.tile else ""
        lines = [f"{kernels}, over {' x '.join(map(str, self.counts)) or 1} rows{tiles}"]
        for candidates in self.choices[:3]:
            lines += [f"candidate {i}: {x}" for i, x in enumerate(candidates[:8])]
        return "\n    ".join(lines)


class Scheduler:
    """Makes the `executable` of a plan, and lists its `groups`. A benchmark may `choose`."""

    def __init__(self, plan: Plan, processor: Processor, choose: Chooser | None = None) -> None:
        self._processor, self._figures, self._choose = processor, processor.figures, choose
        self.groups: list[LoopGroup] = []
        traffic = sum([desc.size * desc.dtype.itemsize for desc in plan.srcs + plan.dsts])
        self._streaming = traffic > (least := self._figures.streaming) and 8 * plan.nbytes > least
        # A tile is a part of L2, but small enough to leave tiles for every thread.
        self._large = min(processor.l2 // 4, max(traffic // 24, processor.l1 * 2 // 3))
        # Reading and streaming take turns, and only short turns overlap.
        self._small = processor.l1 // 4 if self._streaming else self._large

        steps = [step for step in plan.steps if isinstance(step, Nest)]
        patterns, booked = Patterns(steps), plan.scratchpad
        tensors = plan.srcs, plan.dsts, booked.nbytes, booked.alignment
        isa, formulas = (
            native.ISAS.index(processor.isa),
            plan.runtime_dims and Table(plan.srcs + plan.dsts),
        )
        self._builder = native.Builder(isa, *tensors, patterns.data, formulas or None)
        if indexing := plan.indexing:
            self._add_indexed(
                indexing,
                [x for step in steps if step.src == MOVED for x in nests_of(step, plan, patterns)],
            )
            steps = [step for step in steps if step.src != MOVED]
        for table in plan.steps:
            if isinstance(table, RunTable):
                slots = [booked[name].offset if name in table.slots else -1 for name in _TABLES]
                if not self._try_runs(table.counts, table.runs, slots):
                    steps += map(normalise, Plan(plan.srcs, plan.dsts, (table,)).nests())
        whole = [nest for step in steps for nest in nests_of(step, plan, patterns)]
        tiling = self._small, self._streaming, len(whole) == 1
        for group in grouped([x for nest in whole for x in tiled(nest, *tiling)]):
            for part in _parts(group):
                self._add_group(part)
        self.executable = self._builder.finish()

    def _add_indexed(self, indexing: Indexing, nests: list[TiledNest]) -> None:
        builder, vector = self._builder, self._processor.vector
        builder.indices(indexing.count, indexing.stride, indexing.dtype.itemsize, *indexing[3:])
        streaming = (
            2 * indexing.count * sum([count(x.shared) * x.row_bytes for x in nests])
            > self._figures.streaming
        )
        for whole in nests:
            for nest in indexed.tiled(whole, indexing.count, self._processor.l1 * 2):
                counts = tuple([loop.size for loop in nest.shared])
                streams = streaming and not nest.conversion and nest.run.size >= 4 * STRETCH
                builder.begin(
                    counts, nest.tile, math.prod(counts) * nest.row_bytes, streams, _NO_SLOTS
                )
                builder.indexed()
                if nest.conversion:
                    builder.convert(*convert(nest, vector).arguments)
                else:
                    builder.copy(nest.as_run(nest.run.size), nest.loops, 0, 1, streams)
                self.groups.append(
                    LoopGroup(
                        counts, nest.tile, [f"indexed {'convert' if nest.conversion else 'copy'}"]
                    )
                )

    def _try_runs(self, counts: Ints, runs: Sequence[Run], slots: Sequence[int]) -> bool:
        """Takes runs that are long or few, for which there is nothing to choose."""
        figures, streaming, n = self._figures, self._streaming, len(runs)
        rows, width = math.prod(counts), sum(lengths := [run.nbytes for run in runs])
        long = figures.long_among_few if n <= native.FEW_STREAMS else figures.long_among_many
        may_weave = (
            rows > max(_WORTH_A_LOOK / n, figures.few_runs)
            and min(lengths) < self._processor.vector
        )
        if rows < 4 or rows * n <= figures.few_runs or width >= n * long:
            self._builder.begin(counts, tile := 0, rows * width, streaming, slots)
            self._builder.runs(runs)
        elif counts[1:] or streaming or may_weave:
            return False
        else:
            tile = self._tile(rows, width, n)
            self._builder.begin(counts, tile, rows * width, False, slots)
            self._builder.row_blocks(*row_blocks(runs, figures.row_block))
        self.groups.append(LoopGroup(counts, tile, ["streaming runs" if streaming else "runs"]))
        return True

    def _tile(self, rows: int, width: int, nests: int, least: int = 1) -> int:
        """The rows of a tile. It takes them all where a second tile would be a short one."""
        nbytes = self._small if nests <= native.FEW_STREAMS else max(self._large, nests * 8 * LINE)
        tile = max(power_of_two(min(nbytes, MAX_TILE) // width), least)
        return rows if rows < 2 * tile and (rows <= tile or rows * width <= MAX_TILE) else tile

    def _add_group(self, nests: list[TiledNest]) -> None:
        """Schedules nests that walk the same loops."""
        counts = tuple([loop.size for loop in nests[0].shared])
        plain = not any(nest.inner or nest.conversion for nest in nests)
        if plain and self._try_runs(counts, [x.as_run(x.run.size) for x in nests], _NO_SLOTS):
            return
        rows, width = math.prod(counts), sum([nest.row_bytes for nest in nests])
        tile = self._tile(counts[-1], width, len(nests), max([nest.tile for nest in nests]))
        work = TileWork(self._processor, _WORTH_A_LOOK * tile / rows, self._choose)
        chain = work.passes([new(TiledNest, (*nest[:-1], tile)) for nest in nests], self._streaming)
        self._builder.begin(counts, tile, rows * width, self._streaming, _NO_SLOTS)
        for step in chain:
            getattr(self._builder, step.method)(*step.arguments)
        self.groups.append(LoopGroup(counts, tile, [step.kernel for step in chain], work.choices))


def _parts(group: Sequence[TiledNest]) -> Iterator[list[TiledNest]]:
    """A group, parted where a nest shares no lines, or the row gets too wide for a tile."""
    part: list[TiledNest] = []
    width = 0
    for nest in group:
        loops, read, written = (nest.shared[-1], *nest.inner), nest.width(SRC), nest.width(DST)
        if stretch(written, loops, DST) > max(written, STRETCH - 1) and stretch(
            read, loops, SRC
        ) > max(read, STRETCH - 1):
            yield [nest]
            continue
        if part and width + nest.row_bytes > MAX_TILE // 16:
            yield part
            part, width = [], 0
        part.append(nest)
        width += nest.row_bytes
    yield from [part] * bool(part)
