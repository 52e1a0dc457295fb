"""A plan's nests as the kernel needs them: at known alignments, and within 32-bit indices."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from primitives.engines.device.source import WIDEST
from primitives.plan import Action, Loop, Nest, Plan, normalise
from primitives.plan.loops import Conversion, Loops, count, resized, shifted, simplified

#: In place of a buffer's index: the block's shared memory, and a fill's source.
STAGED, NOWHERE = -1, -2
#: No nest has as many elements, or spans as many bytes.
INDEX_LIMIT = 1 << 31


class DeviceNest(NamedTuple):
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

    def part(self, axis: int, start: int, size: int) -> DeviceNest:
        """The nest with one loop limited to `size` steps from `start`."""
        loop = self.loops[axis]
        loops = (*self.loops[:axis], resized(loop, size), *self.loops[axis + 1 :])
        return shifted(self, loop, start)._replace(loops=loops)

    def mirrored(self) -> DeviceNest:
        """The nest from its destination to its source. Scales stay with their own sides."""
        sides = self.dst, self.src, self.dst_offset, self.src_offset, self.dst_size, self.src_size
        return DeviceNest(*sides, mirrored(self.loops), *self[7:])


def mirrored(loops: Loops) -> Loops:
    return tuple([Loop(size, dst, src, *scales) for size, src, dst, *scales in loops])


def nests_of(plan: Plan, phases: Sequence[int], needs_f64: bool = False) -> Iterator[DeviceNest]:
    """The plan's work, for buffers whose origins lie `phases` bytes past a multiple of `WIDEST`."""
    for step in plan.nests():
        if step.size:
            wide = needs_f64 and step.action in (Action.QUANTIZE, Action.SATURATE)
            for nest in _from_step(plan, normalise(step), phases):
                yield from _within_limit(nest._replace(needs_f64=wide))


def _from_step(plan: Plan, step: Nest, phases: Sequence[int]) -> Iterator[DeviceNest]:
    dst, target = len(plan.srcs) + step.dst, plan.dsts[step.dst].dtype
    dst_offset, size = step.dst_offset + phases[dst], target.itemsize
    if step.src is None:
        yield from _fills(DeviceNest(NOWHERE, dst, 0, dst_offset, 0, size, step.loops), step.value)
        return
    ends = step.src, dst, step.src_offset + phases[step.src], dst_offset
    if conversion := Conversion.of(step, plan):
        yield DeviceNest(*ends, conversion.source.itemsize, size, step.loops, conversion)
    else:
        yield DeviceNest(*ends, 1, 1, simplified([*step.loops, Loop(size, 1, 1)]))


def _fills(nest: DeviceNest, value: bytes) -> Iterator[DeviceNest]:
    """Fills of aligned elements, which may be parts of the given one."""
    loops = [Loop(loop.size, 0, loop.dst) for loop in nest.loops]
    if value.count(value[0]) == len(value):
        loops.append(Loop(len(value), 0, 1))
        value = value[:1]
    size = math.gcd(WIDEST, len(value), nest.dst_offset, *[loop.dst for loop in loops])
    for at in range(0, len(value), size):
        offset, part = nest.dst_offset + at, value[at : at + size]
        yield nest._replace(dst_offset=offset, dst_size=size, loops=simplified(loops), value=part)


def _within_limit(nest: DeviceNest) -> Iterator[DeviceNest]:
    """The nest, halved until the kernel's 32-bit indices are safe. Only its bases have 64."""
    spans = [
        (size - 1) * max(abs(src), abs(dst), WIDEST * abs(p), WIDEST * abs(q))
        for size, src, dst, p, q in nest.loops
    ]
    # Elements lie apart in the destination, so this bounds their number as well.
    if sum(spans) < INDEX_LIMIT - WIDEST:
        yield nest
        return
    axis = spans.index(max(spans))
    size = nest.loops[axis].size
    # At a power of two, the second part is as aligned as the first.
    cut = 1 << (2 * size // 3).bit_length() - 1
    for part in nest.part(axis, 0, cut), nest.part(axis, cut, size - cut):
        yield from _within_limit(part._replace(loops=simplified(part.loops)))
