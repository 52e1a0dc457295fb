"""The bytes that a step reads or writes, and whether such sets meet."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from memory import MemoryDesc
from memory.dtypes import Array
from memory.footprints import ANYWHERE, footprint, share_bytes


class Access(NamedTuple):
    """Pieces of `width` bytes from the offset `first` upwards. Each loop is a stride and a size."""

    first: int
    loops: list[tuple[int, int]]
    width: int

    @classmethod
    def of(cls, offset: int, loops: Iterable[tuple[int, int]], width: int) -> Access:
        loops = [(stride, size) for stride, size in loops if size > 1]
        offset += sum([(size - 1) * stride for stride, size in loops if stride < 0])
        return cls(offset, sorted([(abs(stride), size) for stride, size in loops]), width)

    def span(self, period: int | None = None) -> tuple[int, int]:
        """Its lowest byte and its end, or those within one period."""
        first = self.first % period if period else self.first
        steps = [(n - 1) * stride for stride, n in self.loops if not period or stride % period]
        return first, first + sum(steps) + self.width

    @property
    def footprint(self) -> Array:
        sizes, strides = [size for _, size in self.loops], [stride for stride, _ in self.loops]
        return footprint(ANYWHERE + self.first, sizes, strides, self.width)


#: A step's number, and what it writes.
Write: TypeAlias = tuple[int, Access]


def gaps(desc: MemoryDesc) -> list[Access]:
    """The bytes between the steps of each dim, as far as no outer dim interleaves with them."""
    size = desc.dtype.itemsize
    steps = [(s * size, n) for s, n in zip(desc.strides, desc.outer_dims, strict=True) if s]
    first, loops, span = Access.of(0, steps, desc.tile * size)
    found: list[Access] = []
    for i, (stride, n) in enumerate(loops):
        if stride < span:
            found.clear()
        elif stride > span:
            found.append(Access(first + span, [(stride, n - 1), *loops[i + 1 :]], stride - span))
        span += (n - 1) * stride
    return found


def collisions(writes: list[Write]) -> Iterator[list[int]]:
    """The steps of writes that meet. Most lie apart outright, or within the period of a stride."""
    groups, strides = [writes], {stride for _, access in writes for stride, _ in access.loops}
    for period in None, *sorted(strides, reverse=True):
        groups = [part for group in groups for part in _parted(group, period) if len(part) > 1]
    for group in groups:
        for (i, a), (j, b) in itertools.combinations([(i, w.footprint) for i, w in group], 2):
            if share_bytes(a, b):
                yield sorted((i, j))


def _parted(writes: list[Write], period: int | None) -> list[list[Write]]:
    spans = sorted([(*write[1].span(period), write) for write in writes])
    if period and any(end > period for _, end, _ in spans):
        return [writes]
    groups: list[list[Write]] = []
    reached = 0
    for first, end, write in spans:
        if not groups or first >= reached:
            groups.append([])
            reached = end
        groups[-1].append(write)
        reached = max(reached, end)
    return groups
