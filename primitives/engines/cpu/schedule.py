"""From a plan to a native executable.

Steps become pieces, pieces that walk the same loops become a sweep, and each sweep gets its
kernels: long runs are copied row by row, and all else goes by tiles.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memory.checks import Ints
from primitives.engines.cpu import _tensor_primitives as native
from primitives.engines.cpu.pieces import Patterns, Piece, grouped, pieces_of, power_of_two
from primitives.engines.cpu.processor import LINE, Processor
from primitives.engines.cpu.stages import Stages
from primitives.engines.cpu.staging import Staging, needs_staging
from primitives.engines.cpu.tiling import MAX_UNROLLED, tiled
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
#: The bytes of one piece in a tile that pay for a kernel's call.
_WORTH_A_CALL = 8 * LINE
#: What a tile may take of the staging buffer: it can pass through twice, with padding on top.
_STAGEABLE = native.STAGING_BYTES // 4


class Sweep(NamedTuple):
    """What was scheduled, for `explain()`."""

    counts: Ints
    tile: int
    kernels: Sequence[str]

    def __str__(self) -> str:
        tally = collections.Counter(self.kernels).items()
        kernels = ", ".join(f"{name} x {n}" if n > 1 else name for name, n in tally)
        tiles = f" in tiles of {self.tile}" if self.tile else ""
        return f"{kernels}, over {' x '.join(map(str, self.counts)) or 1} rows{tiles}"


def schedule(plan: Plan, processor: Processor) -> tuple[native.Executable, list[Sweep]]:
    """The executable, and the sweeps that it consists of."""
    nests = [step for step in plan.steps if isinstance(step, Nest)]
    patterns = Patterns(nests) if nests else _NO_PATTERNS
    scheduler = _Scheduler(plan, processor, patterns.data)
    for step in plan.steps:
        if isinstance(step, RunTable) and not scheduler.add_table(step):
            nests += map(normalise, Plan(plan.srcs, plan.dsts, (step,)).nests())
    if nests:
        whole = (piece for nest in nests for piece in pieces_of(nest, plan, patterns))
        streaming = scheduler.streaming
        for group in grouped(x for piece in whole for x in tiled(piece, processor, streaming)):
            scheduler.add_group(group)
    return scheduler.builder.finish(), scheduler.sweeps


class _Scheduler:
    def __init__(self, plan: Plan, processor: Processor, constants: bytes) -> None:
        self.plan, self.processor, self.vector = plan, processor, processor.vector
        self.sweeps: list[Sweep] = []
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
            stages = self._begin_tiles(counts, tile, width, slots)
            # On a small job of fair runs, a shuffle saves less than its tables cost to work out.
            small = nbytes <= self.processor.l2 // 4 and 4 * width >= len(runs) * LINE
            if small or min(lengths) >= self.vector:
                stages.bands(runs)
            else:
                stages.move_runs(runs)
        else:
            return False
        return True

    def add_group(self, group: list[Piece]) -> None:
        """Schedules pieces that walk the same loops."""
        counts = tuple([loop.size for loop in group[0].shared])
        for part in _parts(group):
            if not any(piece.cell or piece.conversion for piece in part):
                runs = [piece.as_run(piece.run.size) for piece in part]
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
            # Rows keep every stream going, where bands would leave all but one of them idle.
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
        self.sweeps.append(Sweep(counts, 0, ["streaming runs" if self.streaming else "runs"]))

    def _add_tiles(self, counts: Ints, pieces: Sequence[Piece]) -> None:
        width, vector = sum([piece.row_bytes for piece in pieces]), self.vector
        detours = self.streaming and needs_staging(pieces, vector)
        # Reading and streaming take turns, and only short turns overlap.
        block = self.processor.l1 // 4 if detours else self._block(self.plan.nbytes)
        tile = self._tile(width, len(pieces), block)
        tile = max(tile, *[piece.least_rows for piece in pieces])
        staged = detours or any(piece.conversion for piece in pieces)
        most = max((_STAGEABLE if staged else native.STAGING_BYTES) // width, 1)
        # A second tile would be a short one.
        tile = (
            counts[-1]
            if counts[-1] < min(2 * tile, most)
            else min(tile, power_of_two(most), counts[-1])
        )

        staging = Staging(tile, vector)
        pieces, streams = staging.stream(pieces) if detours else (pieces, [])
        before, moves, after = staging.convert(pieces)
        stages = self._begin_tiles(counts, tile, width, _NO_SLOTS)
        # Taking a cell apart costs time now, which only a large job wins back.
        large = math.prod(counts) * width >= self.processor.l1 and counts[-1] >= 8
        stages.convert(before)
        stages.move(moves, unroll=MAX_UNROLLED if large else 0)
        stages.convert(after)
        stages.stream(streams)

    def _block(self, job: int) -> int:
        """The bytes of a tile: a part of L2, but few enough to leave tiles for every thread."""
        return min(self.processor.l2 // 4, max(job // 16, self.processor.l1))

    def _tile(self, width: int, pieces: int, nbytes: int) -> int:
        return power_of_two(min(max(nbytes, pieces * _WORTH_A_CALL), native.STAGING_BYTES) // width)

    def _begin_tiles(self, counts: Ints, tile: int, width: int, slots: Sequence[int]) -> Stages:
        self.builder.begin(counts, tile, math.prod(counts) * width, self.streaming, slots)
        stages = Stages(self.builder, self.processor, tile)
        self.sweeps.append(Sweep(counts, tile, stages.kernels))
        return stages


def _parts(group: Sequence[Piece]) -> Iterator[list[Piece]]:
    """A group, parted where nothing is gained by it, or its row gets too wide for a tile."""
    part: list[Piece] = []
    width = 0
    for piece in group:
        if piece.shares_no_lines:
            yield [piece]
            continue
        if part and width + piece.row_bytes > _STAGEABLE // 16:
            yield part
            part, width = [], 0
        part.append(piece)
        width += piece.row_bytes
    if part:
        yield part
