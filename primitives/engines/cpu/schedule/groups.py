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
from memory.dtypes import CARRIERS
from primitives.engines.cpu import native
from primitives.engines.cpu.schedule import indexed
from primitives.engines.cpu.schedule.candidates import Candidate, Chooser, TileWork
from primitives.engines.cpu.schedule.coded import CodingSchedule, Tiles
from primitives.engines.cpu.schedule.narrow import Mover, parted, tiles_of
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
from primitives.engines.cpu.schedule.passes import Pass, row_blocks
from primitives.engines.cpu.schedule.processor import LINE, Processor
from primitives.engines.cpu.schedule.tiling import MAX_TILE, STRETCH, tiled
from primitives.plan import Nest, Plan, Run, RunTable, normalise
from primitives.plan.formulas import Table
from primitives.plan.indexing import MOVED, Indexing
from primitives.plan.loops import count, new

_TABLES = ("iptrs", "optrs", "nelems", "istrides", "ostrides")
# In the order of the native `Stores`. The first two are also False and True.
_NEAR, _STREAMING, _PREFETCHED = range(3)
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
        traffic = sum([desc.size * desc.dtype.bits // 8 for desc in plan.srcs + plan.dsts])
        self._streaming = traffic > (least := self._figures.streaming) and 8 * plan.nbytes > least
        self._outgrows_l2 = traffic > 2 * processor.l2
        # A tile is a part of L2, but leaves tiles for every thread, and room to take a loop whole.
        self._large = min(
            processor.l2 // 4, MAX_TILE // 2, max(traffic // 24, processor.l1 * 2 // 3)
        )
        # Reading and streaming take turns, and only short turns overlap.
        self._small = processor.l1 // 4 if self._streaming else self._large

        steps = [step for step in plan.steps if isinstance(step, Nest)]
        tables = [step for step in plan.steps if isinstance(step, RunTable)]
        narrow: list[Nest] = []
        if not CARRIERS.keys().isdisjoint([desc.dtype for desc in plan.srcs + plan.dsts]):
            (steps, narrow), tables = parted(plan), []
        patterns, booked = Patterns(steps + narrow), plan.scratchpad
        tensors = plan.srcs, plan.dsts, booked.nbytes, booked.alignment
        formulas = Table(plan.srcs + plan.dsts) if plan.runtime_dims else None
        isa = native.ISAS.index(processor.isa)
        self._builder = native.Builder(isa, *tensors, patterns.data, formulas)
        if plan.coding:
            self._add_coding(plan)
        for nest in [x for step in narrow for x in tiles_of(step, plan, patterns)]:
            (mover := self._new_mover()).move(nest)
            counts = tuple([loop.size for loop in nest.shared])
            self._add_tiles(Tiles(counts, 4 * count(nest.inner), mover))
        if indexing := plan.indexing:
            moved = [
                x for step in steps if step.src == MOVED for x in nests_of(step, plan, patterns)
            ]
            self._add_indexed(indexing, moved)
            steps = [step for step in steps if step.src != MOVED]
        for table in tables:
            slots = [booked[name].offset if name in table.slots else -1 for name in _TABLES]
            if not self._try_runs(table.counts, table.runs, slots):
                steps += map(normalise, Plan(plan.srcs, plan.dsts, (table,)).nests())
        whole = [nest for step in steps for nest in nests_of(step, plan, patterns)]
        tiling = self._small, self._streaming, len(whole) == 1
        for group in grouped([x for nest in whole for x in tiled(nest, *tiling)]):
            for part in _parts(group):
                self._add_group(part)
        self.executable = self._builder.finish()

    def _add(
        self,
        counts: Ints,
        tile: int,
        width: int,
        streaming: bool,
        chain: Sequence[Pass],
        choices: Sequence[Sequence[Candidate]] = (),
    ) -> None:
        """A loop group whose rows have `width` bytes, and the passes over each of its tiles."""
        stores = _STREAMING if streaming else _PREFETCHED if self._outgrows_l2 else _NEAR
        self._builder.begin(counts, tile, math.prod(counts) * width, stores, _NO_SLOTS)
        for step in chain:
            getattr(self._builder, step.method)(*step.arguments)
        kernels = [step.kernel for step in chain if step.kernel]
        self.groups.append(LoopGroup(counts, tile, kernels, choices))

    def _new_mover(self) -> Mover:
        return Mover(TileWork(self._processor, _WORTH_A_LOOK / 8, self._choose))

    def _add_tiles(self, tiles: Tiles) -> None:
        self._add(tiles.counts, 1, tiles.nbytes, self._streaming, tiles.mover.passes)

    def _add_coding(self, plan: Plan) -> None:
        schedule = CodingSchedule(plan, self._processor.l1, self._streaming, self._new_mover)
        for tiles in schedule.ahead():
            self._add_tiles(tiles)
        self._builder.barrier()
        for tiles in schedule.rest():
            self._add_tiles(tiles)

    def _add_indexed(self, indexing: Indexing, nests: list[TiledNest]) -> None:
        n, stride, dtype, size, skips, walks = indexing
        self._builder.indices(n, stride, dtype.itemsize, size, skips, walks)
        moved = indexing.count * sum([count(x.shared) * x.row_bytes for x in nests])
        for whole in nests:
            for nest in indexed.tiled(whole, indexing.count, self._processor.l1 * 2):
                is_long = not nest.conversion and nest.run.size >= 4 * STRETCH
                streams = is_long and 2 * moved > self._figures.streaming
                counts = tuple([loop.size for loop in nest.shared])
                chain = indexed.passes(nest, self._processor.vector, streams)
                self._add(counts, nest.tile, nest.row_bytes, streams, chain)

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
        self._add(counts, tile, width, self._streaming, chain, work.choices)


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
