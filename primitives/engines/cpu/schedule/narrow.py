"""Nests of 4-bit types and e8m0.

Where pairs stay together, a nest of half bytes is a nest of bytes, and any kernel takes it. All
else goes by tiles through the staging buffer: unpacked, moved or converted as a wider type, packed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from memory import DataType
from memory.common.checks import Ints
from memory.dtypes import CARRIERS
from primitives.engines.cpu.native import CONSTANTS, STAGING
from primitives.engines.cpu.schedule.candidates import TileWork
from primitives.engines.cpu.schedule.groups import Groups, LoopGroup
from primitives.engines.cpu.schedule.nests import DST, SRC, TiledNest, pattern, power_of_two
from primitives.engines.cpu.schedule.passes import Pass
from primitives.engines.cpu.schedule.processor import LINE
from primitives.engines.cpu.schedule.staging import redirected
from primitives.engines.cpu.schedule.tiling import assigned
from primitives.plan import Action, Loop, Nest, Plan, RunTable, normalise
from primitives.plan.formulas import is_fixed
from primitives.plan.loops import ONCE, Conversion, count, resized

#: What each unpacks to, in the order of the native `Narrow`. E5M2 holds every value of E2M1.
WIDER = CARRIERS | {DataType.f4_e2m1: DataType.f8_e5m2}
#: The elements of a tile, and those that it takes in a row before it serves the source's lines.
_TILE, _ROW = 4096, 128


def parted(plan: Plan) -> tuple[Sequence[Nest | RunTable], list[Nest]]:
    """The steps that count bytes, and the narrow nests, which count from the origin's low half."""
    if CARRIERS.keys().isdisjoint([desc.dtype for desc in plan.srcs + plan.dsts]):
        return plan.steps, []
    ordinary: list[Nest] = []
    narrow: list[Nest] = []
    for nest in map(normalise, plan.nests()):
        dst = plan.dsts[nest.dst]
        src = dst if nest.src is None else plan.srcs[nest.src]
        nest = nest._replace(
            src_offset=nest.src_offset + src._half, dst_offset=nest.dst_offset + dst._half
        )
        if nest.action not in (Action.COPY, Action.FILL):
            (narrow if src.dtype in CARRIERS or dst.dtype in CARRIERS else ordinary).append(nest)
        elif dst.dtype.bits > 4:
            ordinary.append(nest)
        else:
            pairs, rest = _paired(nest._replace(value=bytes([x & 15 for x in nest.value])))
            ordinary += pairs
            narrow += rest
    return ordinary, narrow


def _paired(nest: Nest) -> tuple[list[Nest], list[Nest]]:
    """Whole bytes, and the lone halves at the ends of their rows."""
    *outer, row = nest.loops or [ONCE]
    a, b = nest.src_offset if nest.src is not None else nest.dst_offset, nest.dst_offset
    head = b % 2
    if (
        row[SRC : DST + 1] != (int(nest.src is not None), 1)
        or any(step % 2 for loop in outer for step in loop[SRC : DST + 1])
        or (a - b) % 2
        or not is_fixed(head)
        or not (is_fixed(row.size) or head == row.size % 2 == 0)
    ):
        return [], [nest]
    whole, tail = divmod(row.size - head, 2)
    loops = *[Loop(x.size, x.src // 2, x.dst // 2) for x in outer], resized(row, whole)
    pairs = nest._replace(
        src_offset=(a + head) // 2 * row.src,
        dst_offset=(b + head) // 2,
        loops=loops,
        value=bytes([17 * x for x in nest.value]),
    )
    ends = [0] * head + [row.size - 1] * tail
    lone = [nest._replace(src_offset=a + k, dst_offset=b + k, loops=tuple(outer)) for k in ends]
    return [normalise(pairs)] * bool(whole), lone


def add_narrow(groups: Groups, nest: Nest, plan: Plan, constants: bytes) -> None:
    """A narrow nest in tiles of one row, each with a `conversion`."""
    conversion = Conversion.of(nest, plan) or Conversion(DataType.u4, DataType.u4, None)
    src, offset, loops = nest.src, nest.src_offset, nest.loops
    if src is None:
        src, offset = CONSTANTS, constants.index(pattern(nest.value))
        conversion = conversion._replace(source=DataType.u8)
    steps, inward = [1] * len(loops), range(len(loops))[::-1]
    finest = min(inward, key=lambda k: abs(loops[k].src) or _TILE, default=0)
    turns = [(inward[0], _ROW), *[(k, _TILE) for k in (finest, *inward)]] if loops else []
    for k, most in turns:
        room = min(most, _TILE * int(steps[k]) // math.prod(map(int, steps)))
        steps[k] = loops[k].size if loops[k].size <= room else max(power_of_two(room), steps[k])
    whole = TiledNest(src, nest.dst, offset, nest.dst_offset, loops, (), ONCE, conversion)
    for tiled in assigned(whole, steps, None):
        (mover := Mover(groups)).move(tiled)
        mover.finish(tiled.counts, count(tiled.inner))


class Mover:
    """Lists the passes over a tile of one row, whatever its types."""

    def __init__(self, groups: Groups) -> None:
        self._groups, self.work = groups, TileWork(groups.processor, groups.choose, 2)
        self.passes: list[Pass] = []

    def reserve(self, nbytes: int) -> int:
        """The offset of so many bytes of the staging buffer that no pass has taken."""
        start, nbytes = self.work.used, int(nbytes)
        self.work.used += nbytes + -nbytes % LINE
        return start

    def finish(self, counts: Ints, elements: int) -> None:
        """Adds the loop group, which weighs as much as its elements do in f32."""
        self._groups.add(LoopGroup(counts, 4 * elements, 1, self._groups.streaming, self.passes))

    def add(self, kernel: str, method: str, *arguments: Any) -> None:
        self.passes.append(Pass(kernel, method, arguments))

    def add_rows(self, kernel: str, method: str, nest: TiledNest, nbytes: int, *more: Any) -> None:
        self.add(kernel, method, nest.as_run()._replace(nbytes=nbytes), nest.loops, 0, *more)

    def move(self, nest: TiledNest, streaming: bool = False) -> None:
        """The nest's loops are all `inner` ones. Where it is staged, its last one is dense."""
        assert nest.conversion
        source, target, scales, _, _ = conversion = nest.conversion
        if source in WIDER:
            wider = WIDER[source]
            is_last = nest.dst == STAGING and target is wider and not scales
            there, nest = (nest, nest) if is_last else self._aside(nest, wider)
            self.add_rows("unpack", "packing", there, 1, [*WIDER].index(source), False)
            if not is_last:
                self.move(nest._replace(conversion=conversion._replace(source=wider)), streaming)
        elif target in CARRIERS:
            wider = CARRIERS[target]
            if nest.src != STAGING or source is not wider or scales:
                there, nest = self._aside(nest, wider)
                self.move(there._replace(conversion=conversion._replace(target=wider)))
            self.add_rows("pack", "packing", nest, 1, [*WIDER].index(target), True)
        elif source is target and not scales:
            self.passes += self.work.of_nests([nest.as_bits(source.itemsize)], streaming)
        else:
            inner, run = list(nest.inner), Loop(1, source.itemsize, target.itemsize)
            if inner and inner[-1][SRC : DST + 1] == run[SRC : DST + 1]:
                run = inner.pop()
            self.passes += self.work.of_nests(
                [nest._replace(inner=tuple(inner), run=run)], streaming
            )

    def _aside(self, nest: TiledNest, dtype: DataType) -> tuple[TiledNest, TiledNest]:
        """The nest into a dense tile in the staging buffer, and from there."""
        strides = [
            0,
            *[count(nest.inner[k + 1 :]) * dtype.itemsize for k in range(len(nest.inner))],
        ]
        start = self.reserve(count(nest.inner) * dtype.itemsize)
        return redirected(nest, DST, start, strides), redirected(nest, SRC, start, strides)
