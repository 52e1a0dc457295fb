"""From boxes in blocked layouts to strided nests.

An element's offset is a sum with one term for each dim, so each dim is cut on its own into
segments where both sides are affine. A nest is a choice of one segment in every dim.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from memory import MemoryDesc
from memory.common.checks import Ints
from memory.geometry.layout import digits, place
from primitives.errors import Unimplemented
from primitives.plan.loops import new
from primitives.plan.normalise import normalise
from primitives.plan.steps import Action, Loop, Nest, Scales

#: For one box. Real formats stay near 250.
MAX_NESTS = 4096

Digits: TypeAlias = Sequence[tuple[int, int]]
_NO_SOURCE: Digits = ((1, 0),)
_PER_TENSOR = Scales()


class Segment(NamedTuple):
    """Indices along one dim. Each loop is a size, and a step in the index and on either side."""

    first: int
    loops: tuple[tuple[int, int, int, int], ...]


def lower_move(
    src: MemoryDesc,
    dst: MemoryDesc,
    dims: Ints | None = None,
    *,
    src_start: Ints | None = None,
    dst_start: Ints | None = None,
    src_index: int = 0,
    dst_index: int = 0,
    action: Action | None = None,
    src_scales: Scales = _PER_TENSOR,
    dst_scales: Scales = _PER_TENSOR,
) -> list[Nest]:
    """The nests that move a box of `dims`, by default all of `src`, into `dst`.

    The indices say which of the plan's buffers these are. The action defaults to a copy between
    equal types, and to a cast between others.
    """
    if action is None:
        action = Action.COPY if src.dtype is dst.dtype else Action.CAST
    if action not in (Action.QUANTIZE, Action.SATURATE):
        src_scales = dst_scales = _PER_TENSOR
    seed = Nest(action, src_index, dst_index, 0, 0, (), src_scales.first, dst_scales.first)
    origin = (0,) * len(dst.dims)
    starts = src_start or origin, dst_start or origin
    return _lower(seed, src, dst, dims or src.dims, *starts, src_scales.axis, dst_scales.axis)


def lower_fill(
    dst: MemoryDesc, dims: Ints, start: Ints, value: bytes, *, dst_index: int = 0
) -> list[Nest]:
    """The nests that write the element `value` all over a box of `dst`."""
    seed = Nest(Action.FILL, None, dst_index, 0, 0, (), value=value)
    return _lower(seed, None, dst, dims, start, start, None, None)


def lower_padding(dst: MemoryDesc, *, dst_index: int = 0) -> list[Nest]:
    """The nests that zero the padding of `dst`, each byte once."""
    dims, padded = dst.dims, dst.padded_dims
    if dims == padded:
        return []
    nests, zero = [], bytes(dst.dtype.itemsize)
    for dim in [dim for dim in range(len(dims)) if padded[dim] != dims[dim]]:
        box = (*dims[:dim], padded[dim] - dims[dim], *padded[dim + 1 :])
        start = tuple([n * (d == dim) for d, n in enumerate(dims)])
        nests += lower_fill(dst, box, start, zero, dst_index=dst_index)
    return nests


def _lower(
    seed: Nest,
    src: MemoryDesc | None,
    dst: MemoryDesc,
    dims: Ints,
    src_start: Ints,
    dst_start: Ints,
    src_axis: int | None,
    dst_axis: int | None,
) -> list[Nest]:
    if 0 in dims:
        return []
    # Each partial nest is its two offsets, the columns of its two scales, and its loops.
    nests: list[tuple[int, int, int, int, tuple[Loop, ...]]] = [(0, 0, 0, 0, ())]
    # What all of them have, from the dims that no block cuts.
    src_offset, dst_offset, src_scale, dst_scale, uncut = 0, 0, seed.src_scale, seed.dst_scale, []
    blocked = dict(dst.inner_blocks + src.inner_blocks if src else dst.inner_blocks)
    src_size, dst_size = (src or dst).dtype.itemsize, dst.dtype.itemsize
    for dim, n in enumerate(dims):
        s, d = src_start[dim], dst_start[dim]
        if n == 1 and not (s or d):
            continue
        src_scaled, dst_scaled = 1 if dim == src_axis else 0, 1 if dim == dst_axis else 0
        if dim not in blocked:
            a, b = src.strides[dim] * src_size if src else 0, dst.strides[dim] * dst_size
            uncut.append(new(Loop, (n, a, b, src_scaled, dst_scaled)))
            if s or d:
                src_offset, dst_offset = src_offset + s * a, dst_offset + d * b
                src_scale, dst_scale = src_scale + s * src_scaled, dst_scale + d * dst_scaled
            continue
        ins, outs = byte_digits(src, dim) if src else _NO_SOURCE, byte_digits(dst, dim)
        grown = []
        for first, steps in cut(0, n, ins, s, outs, d):
            loops = tuple(
                [new(Loop, (k, a, b, i * src_scaled, i * dst_scaled)) for k, i, a, b in steps]
            )
            a, b = place(s + first, ins), place(d + first, outs)
            p, q = (s + first) * src_scaled, (d + first) * dst_scaled
            for w, x, y, z, outer in nests:
                grown.append((w + a, x + b, y + p, z + q, outer + loops))
            if len(grown) > MAX_NESTS:
                raise Unimplemented(
                    f"the blocks of {src or 'the padding'} and {dst} cut one box into more than "
                    f"{MAX_NESTS} pieces"
                )
        nests = grown
    action, i, j, _, _, _, _, _, value = seed
    found = []
    for a, b, p, q, loops in nests:
        starts = src_offset + a, dst_offset + b, (*uncut, *loops), src_scale + p, dst_scale + q
        found.append(normalise(new(Nest, (action, i, j, *starts, value))))
    return found


def byte_digits(desc: MemoryDesc, dim: int) -> Digits:
    """The digits of a dim, with strides in bytes, less any that just continues the one below."""
    itemsize = desc.dtype.itemsize
    if not desc.inner_blocks:
        return ((1, desc.strides[dim] * itemsize),)
    kept: list[tuple[int, int]] = []
    for weight, stride in digits(dim, desc.strides[dim], desc.inner_blocks):
        if not kept or stride * itemsize != weight // kept[-1][0] * kept[-1][1]:
            kept.append((weight, stride * itemsize))
    return kept


def cut(first: int, stop: int, src: Digits, s: int, dst: Digits, d: int) -> Iterator[Segment]:
    """Segments that cover the indices `first` to `stop`, which start at `s` and `d` on the sides.

    Breaks repeat with the least common multiple of the largest blocks that the range crosses.
    Periods start with a block of the destination, so that pieces of one line stay together.
    """
    if first == stop:
        return
    src_block, src_stride = _top_digit(src, s + first, s + stop)
    dst_block, dst_stride = _top_digit(dst, d + first, d + stop)
    period = math.lcm(src_block, dst_block)
    if period == 1:
        yield new(Segment, (first, ((stop - first, 1, src_stride, dst_stride),)))
        return
    start = first + (-(d + first) % dst_block if dst_block > 1 else -(s + first) % src_block)
    repeats = (stop - start) // period
    if repeats and stop - first > period:
        loop = repeats, period, period // src_block * src_stride, period // dst_block * dst_stride
        yield from cut(first, start, src, s, dst, d)
        for segment in cut(start, start + period, src, s, dst, d):
            yield Segment(segment.first, (loop, *segment.loops))
        yield from cut(start + repeats * period, stop, src, s, dst, d)
        return
    block, shift = (dst_block, d) if dst_block >= src_block else (src_block, s)
    breaks = range(first + block - (shift + first) % block, stop, block)
    for begin, end in itertools.pairwise(itertools.chain([first], breaks, [stop])):
        yield from cut(begin, end, src, s, dst, d)


def _top_digit(digits: Digits, first: int, stop: int) -> tuple[int, int]:
    """The weight and stride of the highest digit that changes within a range of indices."""
    for weight, stride in digits[:0:-1]:
        if first // weight != (stop - 1) // weight:
            return weight, stride
    return digits[0]
