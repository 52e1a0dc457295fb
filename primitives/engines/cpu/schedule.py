"""From a plan to a native executable.

Steps become pieces, pieces that walk the same loops become a sweep, and each sweep gets its
kernels: long runs are copied end to end, and all else goes by tiles.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memory.checks import Ints
from primitives.engines.cpu import _tensor_primitives as native
from primitives.engines.cpu.pieces import (
    Conversion,
    Piece,
    Stretches,
    grouped,
    power_of_two,
    split,
    tiled,
)
from primitives.engines.cpu.processor import LINE, Processor
from primitives.engines.cpu.stages import Stages
from primitives.engines.cpu.staging import Staging, strips
from primitives.plan import Action, Loop, Nest, Plan, Run, RunTable, normalise

_TABLES = ("iptrs", "optrs", "nelems", "istrides", "ostrides")
_NO_SLOTS = (-1,) * len(_TABLES)
#: Up to this many runs in all, no choice of kernel saves what it costs to make.
_FEW_RUNS = 256
#: A fill copies from this many bytes of its value.
_PATTERN = 4 * LINE
#: A run of this many bytes streams well by itself.
_LONG_RUN = 32 * LINE
#: Each row may pass through the staging buffer twice, and lines of padding come on top.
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
    scheduler = _Scheduler(plan, processor)
    pieces: list[Piece] = []
    for step in plan.steps:
        if isinstance(step, Nest):
            pieces += scheduler.pieces(step)
        elif not scheduler.add_table(step):
            for nest in Plan(plan.srcs, plan.dsts, (step,)).nests():
                pieces += scheduler.pieces(normalise(nest))
    for group in grouped(pieces) if pieces else ():
        scheduler.add_group(group)
    return scheduler.builder.finish(), scheduler.sweeps


class _Scheduler:
    def __init__(self, plan: Plan, processor: Processor) -> None:
        self.plan, self.processor = plan, processor
        self.sweeps: list[Sweep] = []
        # Once the job outgrows the cache, nobody will find its result there anyway.
        traffic = sum([desc.size * desc.dtype.itemsize for desc in plan.srcs + plan.dsts])
        self.streaming = traffic > processor.last_level and 8 * plan.nbytes > processor.last_level
        self.values = list(
            {step.value: 0 for step in plan.steps if isinstance(step, Nest) and step.value}
        )
        self.builder = native.Builder(
            native.ISAS.index(processor.isa),
            plan.srcs,
            plan.dsts,
            plan.scratchpad.nbytes,
            plan.scratchpad.alignment,
            b"".join([(value * _PATTERN)[:_PATTERN] for value in self.values]),
        )

    def add_table(self, table: RunTable) -> bool:
        """Schedules a run table as it stands, unless its loops or its stores need more care."""
        counts, runs, booked = table
        scratchpad = self.plan.scratchpad
        slots = [scratchpad[name].offset if name in booked else -1 for name in _TABLES]
        widths = [run.nbytes for run in runs]
        if self._suits_runs(counts, widths):
            self._add_runs(counts, runs, slots)
            return True
        if len(counts) > 1 or self.streaming:
            return False
        tile = self._tile(counts[0], sum(widths), 1)
        self.builder.begin(counts, tile, counts[0] * sum(widths), False, slots)
        stages = Stages(self.builder, self.processor, tile)
        stages.move_runs(runs)
        self.sweeps.append(Sweep(counts, tile, stages.kernels))
        return True

    def pieces(self, nest: Nest) -> Iterator[Piece]:
        """The pieces of one nest."""
        action, src, dst, src_offset, dst_offset, loops, src_scale, dst_scale, value = nest
        target = self.plan.dsts[dst].dtype
        source = target if src is None else self.plan.srcs[src].dtype
        run = Loop(1, source.itemsize, target.itemsize)
        if loops and loops[-1].dst == run.dst and (src is None or loops[-1].src == run.src):
            loops, run = loops[:-1], loops[-1]
        conversion = None
        if action is Action.CAST or action is Action.QUANTIZE:
            scales = (src_scale, dst_scale) if action is Action.QUANTIZE else None
            conversion = Conversion(source, target, scales)
        else:
            run = Loop(run.size * run.dst, 1, 1)
        if src is None:
            src, src_offset = native.CONSTANTS, self.values.index(value) * _PATTERN
        piece = Piece(src, dst, src_offset, dst_offset, loops, (), run, conversion)
        stretches = Stretches(
            4 * LINE, (16 if self.streaming else 4) * LINE, self.processor.l1 // 2
        )
        if action is Action.FILL and run.size > _PATTERN:
            outer, inner = split(run, _PATTERN)
            yield from tiled(
                piece._replace(shared=(*loops, outer._replace(src=0)), run=inner), stretches
            )
            done = outer.size * _PATTERN
            piece = piece._replace(dst_offset=dst_offset + done, run=Loop(run.size - done, 1, 1))
        if piece.run.size:
            yield from tiled(piece, stretches)

    def add_group(self, group: list[Piece]) -> None:
        """Schedules pieces that walk the same loops."""
        counts = tuple([loop.size for loop in group[0].shared])
        plain = not any([piece.cell or piece.conversion for piece in group])
        if plain and self._suits_runs(counts, [piece.run.size for piece in group]):
            self._add_runs(counts, [piece.as_run(piece.run.size) for piece in group], _NO_SLOTS)
            return
        # A row so wide that few would fit the staging buffer is swept in several parts.
        part: list[Piece] = []
        row_bytes = 0
        for piece in group:
            width = max(piece.src_width, piece.dst_width) * piece.cell_size
            if not (piece.cell or piece.conversion) and width >= _STAGEABLE // LINE:
                self._add_runs(counts, [piece.as_run(width)], _NO_SLOTS)
                continue
            if part and row_bytes + width > _STAGEABLE // 16:
                self._add_tiles(counts, part, row_bytes)
                part, row_bytes = [], 0
            part.append(piece)
            row_bytes += max(width, 1)
        if part:
            self._add_tiles(counts, part, row_bytes)

    def _suits_runs(self, counts: Ints, widths: Sequence[int]) -> bool:
        rows = math.prod(counts)
        if rows * len(widths) <= _FEW_RUNS or rows < 4:
            return True
        return sum(widths) >= len(widths) * (_LONG_RUN if self.streaming else 2 * LINE)

    def _add_runs(self, counts: Ints, runs: Sequence[Run], slots: Sequence[int]) -> None:
        cost = math.prod(counts) * sum([run.nbytes for run in runs])
        self.builder.begin(counts, 0, cost, self.streaming, slots)
        self.builder.runs(runs)
        self.sweeps.append(Sweep(counts, 0, ["streaming runs" if self.streaming else "runs"]))

    def _tile(self, rows: int, row_bytes: int, least: int) -> int:
        """The rows of a tile: what half of L1 holds, but enough to be worth a kernel's call."""
        wanted = max(power_of_two(self.processor.l1 // 2 // row_bytes), least)
        if least == 1 and row_bytes <= _STAGEABLE // 16:
            wanted = max(wanted, 16)
        return min(wanted, power_of_two(_STAGEABLE // row_bytes), rows)

    def _add_tiles(self, counts: Ints, pieces: Sequence[Piece], row_bytes: int) -> None:
        rows = math.prod(counts)
        tile = self._tile(counts[-1], row_bytes, max([piece.least_rows for piece in pieces]))
        staging, outs = Staging(tile), []
        if self.streaming:
            streamed = [staging.stream(strip) for strip in strips(pieces)]
            pieces = [piece for strip, _ in streamed for piece in strip]
            outs = [out for _, out in streamed if out]
        detours = [staging.convert(p) if p.conversion else (None, p, None) for p in pieces]
        before, moves, after = ([p for p in phase if p] for phase in zip(*detours, strict=True))

        self.builder.begin(counts, tile, rows * row_bytes, False, _NO_SLOTS)
        stages = Stages(self.builder, self.processor, tile)
        for piece in before:
            stages.convert(piece)
        stages.move(moves, unroll=min(rows // 4, 1024))
        for piece in after:
            stages.convert(piece)
        for piece in outs:
            stages.copy(piece, streaming=True)
        self.sweeps.append(Sweep(counts, tile, stages.kernels))
