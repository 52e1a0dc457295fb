"""From a plan to a native executable.

Steps become nests, nests that walk the same loops become a loop group, and each loop group gets its
kernels: long runs are copied row by row, and all else goes by tiles.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memory.common.checks import Ints
from primitives.engines.cpu import native
from primitives.engines.cpu.schedule.nests import (
    Patterns,
    TiledNest,
    grouped,
    nests_of,
    power_of_two,
)
from primitives.engines.cpu.schedule.passes import Passes
from primitives.engines.cpu.schedule.processor import LINE, Processor
from primitives.engines.cpu.schedule.staging import Staging, needs_staging
from primitives.engines.cpu.schedule.tiling import MAX_UNROLLED, tiled
from primitives.plan import Nest, Plan, Run, RunTable, normalise

_TABLES = ("iptrs", "optrs", "nelems", "istrides", "ostrides")
_NO_SLOTS = (-1,) * len(_TABLES)
_NO_PATTERNS = Patterns(())
#: Up to this many runs in all, no choice of kernel saves what it costs to make.
_FEW_RUNS = 256
#: A run of this many bytes is copied at full speed by itself.
_LONG_RUN = 16 * LINE
#: More sources than this defeat the prefetcher, unless each takes a long turn.
_MANY_STREAMS = 32
#: The bytes of one nest in a tile that pay for a kernel's call.
_WORTH_A_CALL = 8 * LINE
#: What a tile may take of the staging buffer: it can pass through twice, with padding on top.
_STAGEABLE = native.STAGING_BYTES // 4


class LoopGroup(NamedTuple):
    """What was scheduled, for `explain()`."""

    counts: Ints
    tile: int
    kernels: Sequence[str]

    def __str__(self) -> str:
        tally = collections.Counter(self.kernels).items()
        kernels = ", ".join(f"{name} x {n}" if n > 1 else name for name, n in tally)
        tiles = f" in tiles of {self.tile}" if self.tile else ""
        return f"{kernels}, over {' x '.join(map(str, self.counts)) or 1} rows{tiles}"


def schedule(plan: Plan, processor: Processor) -> tuple[native.Executable, list[LoopGroup]]:
    """The executable, and the loop groups that it consists of."""
    steps = [step for step in plan.steps if isinstance(step, Nest)]
    patterns = Patterns(steps) if steps else _NO_PATTERNS
    scheduler = _Scheduler(plan, processor, patterns.data)
    for step in plan.steps:
        if isinstance(step, RunTable) and not scheduler.add_table(step):
            steps += map(normalise, Plan(plan.srcs, plan.dsts, (step,)).nests())
    if steps:
        whole = (nest for step in steps for nest in nests_of(step, plan, patterns))
        streaming = scheduler.streaming
        for group in grouped(x for nest in whole for x in tiled(nest, processor, streaming)):
            scheduler.add_group(group)
    return scheduler.builder.finish(), scheduler.groups


class _Scheduler:
    def __init__(self, plan: Plan, processor: Processor, constants: bytes) -> None:
        self.plan, self.processor, self.vector = plan, processor, processor.vector
        self.groups: list[LoopGroup] = []
        # Once a job all but fills the cache, nobody will find its result there anyway.
        traffic = sum([desc.size * desc.dtype.itemsize for desc in plan.srcs + plan.dsts])
        eighth = processor.last_level // 8
        self.streaming = traffic > 7 * eighth and plan.nbytes > eighth
        isa, scratchpad = native.ISAS.index(processor.isa), plan.scratchpad
        self.builder = native.Builder(
            isa, plan.srcs, plan.dsts, scratchpad.nbytes, scratchpad.alignment, constants
        )

    def add_table(self, table: RunTable) -> bool:
        """Schedules a run table as it stands, unless its loops or its stores need more care."""
        counts, runs, booked = table
        scratchpad = self.plan.scratchpad
        slots = [scratchpad[name].offset if name in booked else -1 for name in _TABLES]
        lengths = [run.nbytes for run in runs]
        width = sum(lengths)
        if self._goes_by_rows(counts, runs, width):
            self._add_rows(counts, runs, width, slots)
        elif len(counts) == 1 and not self.streaming:
            nbytes = counts[0] * width
            tile = min(self._tile(width, len(runs), self._block(nbytes)), counts[0])
            passes = self._begin_tiles(counts, tile, width, slots)
            # On a small job of fair runs, a shuffle saves less than its tables cost to work out.
            small = nbytes <= self.processor.l2 // 4 and 4 * width >= len(runs) * LINE
            if small or min(lengths) >= self.vector:
                passes.row_blocks(runs)
            else:
                passes.move_runs(runs)
        else:
            return False
        return True

    def add_group(self, group: list[TiledNest]) -> None:
        """Schedules nests that walk the same loops."""
        counts = tuple([loop.size for loop in group[0].shared])
        for part in _parts(group):
            if not any(nest.inner or nest.conversion for nest in part):
                runs = [nest.as_run(nest.run.size) for nest in part]
                width = sum([run.nbytes for run in runs])
                if self._goes_by_rows(counts, runs, width):
                    self._add_rows(counts, runs, width, _NO_SLOTS)
                    continue
            self._add_tiles(counts, part)

    def _goes_by_rows(self, counts: Ints, runs: Sequence[Run], width: int) -> bool:
        rows, n = math.prod(counts), len(runs)
        if rows * n <= _FEW_RUNS or rows < 4 or width >= n * _LONG_RUN:
            return True
        if self.vector < LINE:
            # Rows keep every stream going, where row blocks would leave all but one of them idle.
            lines = 4 if n > _MANY_STREAMS else 1 if self.streaming else 2
            return width >= n * lines * LINE
        # AVX-512 splices runs that adjoin into whole lines.
        return (
            n <= native.FEW_STREAMS
            and width >= n * LINE
            and all(run.dst == runs[0].dst and run.dst_strides[-1] == width for run in runs)
        )

    def _add_rows(
        self, counts: Ints, runs: Sequence[Run], width: int, slots: Sequence[int]
    ) -> None:
        self.builder.begin(counts, 0, math.prod(counts) * width, self.streaming, slots)
        self.builder.runs(runs)
        self.groups.append(LoopGroup(counts, 0, ["streaming runs" if self.streaming else "runs"]))

    def _add_tiles(self, counts: Ints, nests: Sequence[TiledNest]) -> None:
        width, vector = sum([nest.row_bytes for nest in nests]), self.vector
        detours = self.streaming and needs_staging(nests, vector)
        # Reading and streaming take turns, and only short turns overlap.
        block = self.processor.l1 // 4 if detours else self._block(self.plan.nbytes)
        tile = self._tile(width, len(nests), block)
        tile = max(tile, *[nest.least_rows for nest in nests])
        staged = detours or any(nest.conversion for nest in nests)
        most = max((_STAGEABLE if staged else native.STAGING_BYTES) // width, 1)
        # A second tile would be a short one.
        tile = (
            counts[-1]
            if counts[-1] < min(2 * tile, most)
            else min(tile, power_of_two(most), counts[-1])
        )

        staging = Staging(tile, vector)
        nests, streams = staging.stream(nests) if detours else (nests, [])
        before, moves, after = staging.convert(nests)
        passes = self._begin_tiles(counts, tile, width, _NO_SLOTS)
        # Taking an inner tile apart costs time now, which only a large job wins back.
        large = math.prod(counts) * width >= self.processor.l1 and counts[-1] >= 8
        passes.convert(before)
        passes.move(moves, unroll=MAX_UNROLLED if large else 0)
        passes.convert(after)
        passes.stream(streams)

    def _block(self, job: int) -> int:
        """The bytes of a tile: a part of L2, but few enough to leave tiles for every thread."""
        return min(self.processor.l2 // 4, max(job // 16, self.processor.l1))

    def _tile(self, width: int, nests: int, nbytes: int) -> int:
        return power_of_two(min(max(nbytes, nests * _WORTH_A_CALL), native.STAGING_BYTES) // width)

    def _begin_tiles(self, counts: Ints, tile: int, width: int, slots: Sequence[int]) -> Passes:
        self.builder.begin(counts, tile, math.prod(counts) * width, self.streaming, slots)
        passes = Passes(self.builder, self.processor, tile)
        self.groups.append(LoopGroup(counts, tile, passes.kernels))
        return passes


def _parts(group: Sequence[TiledNest]) -> Iterator[list[TiledNest]]:
    """A group, parted where nothing is gained by it, or its row gets too wide for a tile."""
    part: list[TiledNest] = []
    width = 0
    for nest in group:
        if nest.shares_no_lines:
            yield [nest]
            continue
        if part and width + nest.row_bytes > _STAGEABLE // 16:
            yield part
            part, width = [], 0
        part.append(nest)
        width += nest.row_bytes
    if part:
        yield part
