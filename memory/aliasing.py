"""Whether tensors share bytes, exactly: interleaved windows of one parent do not."""

from __future__ import annotations

from collections.abc import Sequence

from memory.desc import MemoryDesc
from memory.dtypes import Array
from memory.footprints import footprint, share_bytes
from memory.memory import Memory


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


def _intervals(memories: Sequence[Memory]) -> list[tuple[int, int, int]]:
    """Intervals that meet wherever their tensors do, and seldom elsewhere.

    Windows side by side in one parent all span its rows, but within a row they lie apart. So
    addresses are taken modulo the stride that crowds them least, if any is better than none.
    """
    tensors = [(i, memory) for i, memory in enumerate(memories) if memory.desc.size]
    if not tensors:
        return []
    best = [(*_bounds(memory), i) for i, memory in tensors]
    extent = max([end for _, end, _ in best]) - min(best)[0]
    least = sum([end - first for first, end, _ in best]) / extent
    for period, _ in _steps(tensors[0][1].desc) if least > 1 else ():
        folded = [(*_folded(memory, period), i) for i, memory in tensors]
        if (crowding := sum([end - first for first, end, _ in folded]) / period) < least:
            # An interval that wraps around meets those at the start.
            wrapped = [
                (first - period, end - period, i) for first, end, i in folded if end > period
            ]
            best, least = folded + wrapped, crowding
    return best


def _folded(memory: Memory, period: int) -> tuple[int, int]:
    """An interval that holds a tensor's addresses, but for multiples of `period`."""
    desc = memory.desc
    within = [(n - 1) * stride for stride, n in _steps(desc) if stride % period]
    first = _bounds(memory)[0] % period
    return first, first + min(sum(within) + desc.tile * desc.dtype.itemsize, period)


def _steps(desc: MemoryDesc) -> list[tuple[int, int]]:
    """The stride in bytes, without its sign, and the count of each dim that moves the address."""
    pairs = zip(desc.strides, desc.outer_dims, strict=True)
    return [(abs(stride) * desc.dtype.itemsize, n) for stride, n in pairs if stride and n > 1]


def _bounds(memory: Memory) -> tuple[int, int]:
    origin, (first, end) = memory.origin, memory.desc.reach
    return origin + first, origin + end


def _footprint(memory: Memory) -> Array:
    desc, itemsize = memory.desc, memory.desc.dtype.itemsize
    strides = [stride * itemsize for stride in desc.strides]
    return footprint(memory.origin, desc.outer_dims, strides, desc.tile * itemsize)
