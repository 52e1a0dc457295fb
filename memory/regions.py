"""Whether tensors share bytes, exactly: interleaved windows of one parent do not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from memory.dtypes import Array
from memory.memory import Memory
from memory.overlap import footprint, share_bytes


def overlap(a: Memory, b: Memory) -> bool:
    """Whether two tensors on one device have a byte in common, their padding included."""
    (a_first, a_end), (b_first, b_end) = _bounds(a), _bounds(b)
    if max(a_first, b_first) >= min(a_end, b_end):
        return False
    return share_bytes(_footprint(a), _footprint(b))


def find_overlap(memories: Sequence[Memory]) -> tuple[int, int] | None:
    """The indices of two tensors that overlap, if any do."""
    if len(memories) < 2:
        return None
    active: list[tuple[int, int]] = []
    for first, end, i in sorted(_intervals(memories)):
        active = [(stop, j) for stop, j in active if stop > first]
        for _, j in active:
            if i != j and overlap(memories[i], memories[j]):
                return min(i, j), max(i, j)
        active.append((end, i))
    return None


def _intervals(memories: Sequence[Memory]) -> Iterator[tuple[int, int, int]]:
    """Intervals that meet wherever their tensors do, and seldom elsewhere."""
    tensors = [(i, memory, *_outermost(memory)) for i, memory in enumerate(memories)]
    tensors = [tensor for tensor in tensors if tensor[1].desc.size]
    periods = {period for _, _, period, _ in tensors}
    # Windows side by side in one parent all span its rows. Within one row they lie apart.
    fold = len(periods) == 1 and all(width < period for _, _, period, width in tensors)
    for i, memory, period, width in tensors:
        first, end = _bounds(memory)
        if fold:
            first %= period
            yield first, first + width, i
            yield first - period, first + width - period, i
        else:
            yield first, end, i


def _outermost(memory: Memory) -> tuple[int, int]:
    """The largest stride, and the span of what lies within one step of it, in bytes."""
    desc = memory.desc
    steps = [(abs(s), n) for s, n in zip(desc.strides, desc.outer_dims, strict=True) if n > 1]
    stride, n = max(steps, default=(0, 1))
    period = stride * desc.dtype.itemsize
    return period, desc.reach[1] - desc.reach[0] - (n - 1) * period


def _bounds(memory: Memory) -> tuple[int, int]:
    origin, (first, end) = memory.origin, memory.desc.reach
    return origin + first, origin + end


def _footprint(memory: Memory) -> Array:
    desc, itemsize = memory.desc, memory.desc.dtype.itemsize
    strides = [stride * itemsize for stride in desc.strides]
    return footprint(memory.origin, desc.outer_dims, strides, desc.tile * itemsize)
