"""Nests that walk the same loops become a loop group.

Long runs are copied row by row. All else goes by tiles, each in the cheapest of a few ways.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memory.common.checks import Ints
from primitives.engines.cpu import native
from primitives.engines.cpu.schedule.candidates import Candidate, Chooser, TileWork
from primitives.engines.cpu.schedule.nests import TiledNest, grouped
from primitives.engines.cpu.schedule.passes import Pass, row_blocks
from primitives.engines.cpu.schedule.processor import Processor
from primitives.engines.cpu.schedule.tiling import MAX_TILE, Tiling, scatters
from primitives.plan import Plan, Run
from primitives.plan.loops import new

#: The cycles that a call must be able to save, for a look at more candidates.
WORTH_A_LOOK = 10_000
TABLES = ("iptrs", "optrs", "nelems", "istrides", "ostrides")
_NO_SLOTS = (-1,) * len(TABLES)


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
        for candidates in [x for x in self.choices if x[1:]][:3]:
            lines += [f"candidate {i}: {x}" for i, x in enumerate(candidates[:8])]
        return "\n    ".join(lines)


class Groups:
    """Hands the loop groups of one plan to the builder, and keeps them `listed`."""

    def __init__(
        self, builder: native.Builder, plan: Plan, processor: Processor, choose: Chooser | None
    ) -> None:
        self.builder, self.processor, self._choose = builder, processor, choose
        self.listed: list[LoopGroup] = []
        traffic = sum([desc.size * desc.dtype.bits // 8 for desc in plan.srcs + plan.dsts])
        reach = min(traffic, 8 * plan.nbytes)
        self._runs_stream = reach > processor.figures.streaming
        # Tiles stream by a pass of their own, which pays later unless they scatter.
        self.streaming = self._runs_stream and (
            reach > processor.last_level * 7 // 8 or any(map(scatters, plan.steps))
        )
        self._tiling = Tiling(processor, traffic, self.streaming)

    def add_nests(self, nests: Sequence[TiledNest]) -> None:
        for group in grouped([x for nest in nests for x in self._tiling.of(nest, not nests[1:])]):
            for part in _parts(group):
                self._add_group(part)

    def new_work(self, least_saving: float) -> TileWork:
        return TileWork(self.processor, least_saving, self._choose)

    def add(
        self,
        counts: Ints,
        tile: int,
        width: int,
        streaming: bool,
        chain: Sequence[Pass],
        choices: Sequence[Sequence[Candidate]] = (),
    ) -> None:
        """A loop group whose rows have `width` bytes, and the passes over each of its tiles."""
        self.builder.begin(counts, tile, math.prod(counts) * width, streaming, _NO_SLOTS)
        for step in chain:
            getattr(self.builder, step.method)(*step.arguments)
        kernels = [step.kernel for step in chain if step.kernel]
        self.listed.append(LoopGroup(counts, tile, kernels, choices))

    def try_runs(self, counts: Ints, runs: Sequence[Run], slots: Sequence[int]) -> bool:
        """Takes runs that are long or few, for which there is nothing to choose."""
        figures, streaming, n = self.processor.figures, self._runs_stream, len(runs)
        rows, width = math.prod(counts), sum(lengths := [run.nbytes for run in runs])
        long = figures.long_among_few if n <= native.FEW_STREAMS else figures.long_among_many
        is_worth_a_look = rows > max(WORTH_A_LOOK / n, figures.few_runs)
        may_weave = is_worth_a_look and min(lengths) < self.processor.vector
        if rows < 4 or rows * n <= figures.few_runs or width >= n * long:
            self.builder.begin(counts, tile := 0, rows * width, streaming, slots)
            self.builder.runs(runs)
        elif counts[1:] or self.streaming or may_weave:
            return False
        else:
            tile = self._tiling.rows(counts, width, n, 1)
            self.builder.begin(counts, tile, rows * width, False, slots)
            self.builder.row_blocks(*row_blocks(runs, figures.row_block))
        kernel = "streaming runs" if streaming and not tile else "runs"
        self.listed.append(LoopGroup(counts, tile, [kernel]))
        return True

    def _add_group(self, nests: list[TiledNest]) -> None:
        counts, plain = nests[0].counts, not any(x.inner or x.conversion for x in nests)
        if plain and self.try_runs(counts, [x.as_run(x.run.size) for x in nests], _NO_SLOTS):
            return
        width = sum([nest.row_bytes for nest in nests])
        tile = self._tiling.rows(counts, width, len(nests), max([nest.tile for nest in nests]))
        work = self.new_work(WORTH_A_LOOK * tile / math.prod(counts))
        chain = work.passes([new(TiledNest, (*nest[:-1], tile)) for nest in nests], self.streaming)
        self.add(counts, tile, width, self.streaming, chain, work.choices)


def _parts(group: Sequence[TiledNest]) -> Iterator[list[TiledNest]]:
    """A group, parted where the row gets too wide for a tile."""
    part: list[TiledNest] = []
    width = 0
    for nest in group:
        if part and width + nest.row_bytes > MAX_TILE // 16:
            yield part
            part, width = [], 0
        part.append(nest)
        width += nest.row_bytes
    yield part
