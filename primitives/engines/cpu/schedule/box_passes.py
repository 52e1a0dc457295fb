"""The passes that a low-bit format is made of, each over the tile of one `Box`."""

from __future__ import annotations

import enum
import functools
import struct
from typing import NamedTuple

from memory import DataType
from memory.common.checks import Ints
from primitives.engines.cpu.native import SPARE_GROUPS, STAGING
from primitives.engines.cpu.schedule.boxes import Box, Operand, View
from primitives.engines.cpu.schedule.narrow import Mover
from primitives.plan import Loop, Run
from primitives.plan.blocks import Block, Field
from primitives.plan.formats import Rule
from primitives.plan.loops import ONCE

# In the order of the native `Code`.
_CODES = (
    *map(DataType, ("s8", "u8", "s16", "f32", "f8_e4m3", "f8_e5m2", "f4_e2m1")),
    *(Rule.Q8_0, Rule.Q4_0),
)


class Scaling(enum.IntEnum):
    """What lies between a code and its value, in the order of the native one."""

    MULTIPLY, DIVIDE, DIVIDE_ADD, SUBTRACT_MULTIPLY, MULTIPLY_ADD, MULTIPLY_SUBTRACT = range(6)


class Floats(NamedTuple):
    """The wide side of a pass."""

    view: View
    dtype: DataType
    is_source: bool


class BoxPasses:
    """Adds them to a `mover`. An *array* is the staged offset of an f32 for each group."""

    def __init__(self, box: Box, mover: Mover) -> None:
        self.box, self.groups, self.mover = box, box.by_groups(), mover
        self._unmoved = (0,) * len(box.counts)

    def array(self, count: int | None = None) -> int:
        return self.mover.reserve(4 * ((count or self.groups.size) + SPARE_GROUPS))

    def stage(self, dtype: DataType) -> View:
        start = self.mover.reserve(self.box.size * dtype.itemsize)
        return self.box.staged(start, dtype.itemsize)

    def load(self, box: Box, x: Operand, start: int, dtype: DataType) -> None:
        for nest in box.nests(x, start, dtype, loads=True):
            self.mover.move(nest)

    def load_one(self, x: Operand, array: int) -> None:
        """The bits of a tensor's only element."""
        run = Run(x.buffer, STAGING, x.offset, array, 4, self._unmoved, self._unmoved)
        self.mover.add("copy", "copy", run, [ONCE], 0, 1, False)

    def store(
        self, box: Box, x: Operand, start: int, dtype: DataType, streaming: bool = False
    ) -> None:
        for nest in box.nests(x, start, dtype, loads=False):
            self.mover.move(nest, streaming)

    def unpack(self, data: Operand, block: Block, field: Field) -> int:
        """Stages a field of GGUF's blocks as s16."""
        start = self.mover.reserve(2 * (self.groups.size * field.size + 16))
        (nest,) = self.groups.nests(data, start, DataType.s16, True, 2 * field.size)
        how = _segments(field, block.nbytes), len(field.parts), field.bias, field.signed
        self.mover.add_rows("fields", "fields", nest, block.nbytes, *how)
        return start

    def grouped(
        self, src: View, dst: View, wide: DataType, scales: int, zeros: int, shares: int = 1
    ) -> tuple[object, ...]:
        """The native `GroupedRun`. Each group may have `shares` with scales of their own."""
        run = Run(src.buffer, dst.buffer, src.offset, dst.offset, 1, src.strides, dst.strides)
        loops = Loop(self.box.bands, src.band, dst.band), Loop(self.box.rows, src.row, dst.row)
        across = self.box.count * shares, self.box.width // shares
        return run, *loops, *across, wide is DataType.bf16, scales, zeros

    def scaled(
        self,
        floats: Floats,
        codes: View,
        scales: int,
        zeros: int,
        code: DataType | Rule,
        how: Scaling,
        shares: int = 1,
    ) -> None:
        src, dst = (floats.view, codes) if floats.is_source else (codes, floats.view)
        zeros = zeros if how > Scaling.DIVIDE else scales
        groups = self.grouped(src, dst, floats.dtype, scales, zeros, shares)
        kernel = "round" if floats.is_source else "multiply"
        self.mover.add(kernel, "scaled", *groups, floats.is_source, _CODES.index(code), int(how))

    def multiply(
        self, src: int, code: DataType, factors: int, count: int, width: int, dst: int
    ) -> None:
        """Staged numbers, in `count` groups of `width`, times their groups' factors."""
        run = Run(STAGING, STAGING, src, dst, 1, self._unmoved, self._unmoved)
        groups = run, ONCE, ONCE, count, width, False, factors, factors
        how = _CODES.index(code), int(Scaling.MULTIPLY)
        self.mover.add("multiply", "scaled", *groups, False, *how)


@functools.cache
def _segments(field: Field, nbytes: int) -> Ints:
    """The field as native `Segment`s, in words."""
    packed = b""
    for first in range(0, field.size, 16):
        for part in (field.parts * 2)[:2]:
            numbers = (part[first : first + 16] * 2)[:16]
            window = min(min([bits.byte for bits in numbers]), nbytes - 16)
            packed += struct.pack(
                "q32B16H",
                window,
                *[bits.byte - window for bits in numbers],
                *[(1 << bits.width) - 1 << bits.shift for bits in numbers],
                *[1 << 8 - bits.shift + bits.place for bits in numbers],
            )
    return tuple(memoryview(packed).cast("q"))
