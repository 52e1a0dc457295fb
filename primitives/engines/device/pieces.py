"""A plan's nests as the kernel needs them: at known alignments, and within 32-bit indices."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from memory import DataType
from primitives.engines.device.source import WIDEST
from primitives.plan import Action, Loop, Nest, Plan, normalise
from primitives.plan.normalise import merge

Loops: TypeAlias = tuple[Loop, ...]

#: In place of a buffer's index: the block's shared memory, and a fill's source.
STAGED, NOWHERE = -1, -2
#: No piece has as many elements, or spans as many bytes.
INDEX_LIMIT = 1 << 31


class Conversion(NamedTuple):
    """Two types and, if it quantizes, the first element's columns in the operands."""

    source: DataType
    target: DataType
    columns: tuple[int, int] | None


class Piece(NamedTuple):
    """Loops around an element, which in a copy is any run of bytes.

    Destinations are numbered after the sources. An offset counts from the multiple of `WIDEST`
    at or below its buffer's origin, so it is as aligned as the address will be.
    """

    src: int
    dst: int
    src_offset: int
    dst_offset: int
    #: The bytes of an element. A fill reads none.
    src_size: int
    dst_size: int
    loops: Loops
    conversion: Conversion | None = None
    value: bytes = b""
    #: Whether its multipliers may be beyond f32.
    needs_f64: bool = False

    @property
    def nbytes(self) -> int:
        """The bytes that it writes."""
        return count(self.loops) * self.dst_size

    def shifted(self, loop: Loop, steps: int) -> Piece:
        """The piece, so many steps further along a loop."""
        conversion = self.conversion
        if conversion and conversion.columns:
            src, dst = conversion.columns
            columns = src + steps * loop.src_scale, dst + steps * loop.dst_scale
            conversion = conversion._replace(columns=columns)
        return self._replace(
            src_offset=self.src_offset + steps * loop.src,
            dst_offset=self.dst_offset + steps * loop.dst,
            conversion=conversion,
        )

    def part(self, axis: int, start: int, size: int) -> Piece:
        """The piece with one loop limited to `size` steps from `start`."""
        loop = self.loops[axis]
        loops = (*self.loops[:axis], resized(loop, size), *self.loops[axis + 1 :])
        return self.shifted(loop, start)._replace(loops=loops)

    def mirrored(self) -> Piece:
        """The piece from its destination to its source. Scales stay with their own sides."""
        sides = self.dst, self.src, self.dst_offset, self.src_offset, self.dst_size, self.src_size
        return Piece(*sides, mirrored(self.loops), *self[7:])


def count(loops: Iterable[Loop]) -> int:
    return math.prod([loop.size for loop in loops])


def resized(loop: Loop, size: int) -> Loop:
    return Loop(size, *loop[1:])


def coarsened(loop: Loop, factor: int) -> Loop:
    """The loop in whole steps of `factor`."""
    return Loop(loop.size // factor, *[stride * factor for stride in loop[1:]])


def mirrored(loops: Loops) -> Loops:
    return tuple([Loop(size, dst, src, *scales) for size, src, dst, *scales in loops])


def simplified(loops: Iterable[Loop]) -> Loops:
    return merge([loop for loop in loops if loop.size > 1])


def pieces_of(plan: Plan, phases: Sequence[int], needs_f64: bool = False) -> Iterator[Piece]:
    """The plan's work, for buffers whose origins lie `phases` bytes past a multiple of `WIDEST`."""
    for nest in plan.nests():
        if nest.size:
            for piece in _from_nest(plan, normalise(nest), phases):
                wide = needs_f64 and nest.action is Action.QUANTIZE
                yield from _within_limit(piece._replace(needs_f64=wide))


def _from_nest(plan: Plan, nest: Nest, phases: Sequence[int]) -> Iterator[Piece]:
    dst, target = len(plan.srcs) + nest.dst, plan.dsts[nest.dst].dtype
    dst_offset, size = nest.dst_offset + phases[dst], target.itemsize
    if nest.src is None:
        yield from _fills(Piece(NOWHERE, dst, 0, dst_offset, 0, size, nest.loops), nest.value)
        return
    ends = nest.src, dst, nest.src_offset + phases[nest.src], dst_offset
    if nest.action is Action.COPY:
        yield Piece(*ends, 1, 1, simplified([*nest.loops, Loop(size, 1, 1)]))
        return
    source = plan.srcs[nest.src].dtype
    columns = (nest.src_scale, nest.dst_scale) if nest.action is Action.QUANTIZE else None
    yield Piece(*ends, source.itemsize, size, nest.loops, Conversion(source, target, columns))


def _fills(piece: Piece, value: bytes) -> Iterator[Piece]:
    """Fills of aligned elements, which may be parts of the given one."""
    loops = [Loop(loop.size, 0, loop.dst) for loop in piece.loops]
    if value.count(value[0]) == len(value):
        loops.append(Loop(len(value), 0, 1))
        value = value[:1]
    size = math.gcd(WIDEST, len(value), piece.dst_offset, *[loop.dst for loop in loops])
    for at in range(0, len(value), size):
        offset, part = piece.dst_offset + at, value[at : at + size]
        yield piece._replace(dst_offset=offset, dst_size=size, loops=simplified(loops), value=part)


def _within_limit(piece: Piece) -> Iterator[Piece]:
    """The piece, halved until the kernel's 32-bit indices are safe. Only its bases have 64."""
    spans = [
        (size - 1) * max(abs(src), abs(dst), WIDEST * abs(p), WIDEST * abs(q))
        for size, src, dst, p, q in piece.loops
    ]
    # Elements lie apart in the destination, so this bounds their number as well.
    if sum(spans) < INDEX_LIMIT - WIDEST:
        yield piece
        return
    axis = spans.index(max(spans))
    size = piece.loops[axis].size
    # At a power of two, the second part is as aligned as the first.
    cut = 1 << (2 * size // 3).bit_length() - 1
    for part in piece.part(axis, 0, cut), piece.part(axis, cut, size - cut):
        yield from _within_limit(part._replace(loops=simplified(part.loops)))
