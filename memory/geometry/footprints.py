"""Strided sets of bytes. Their addresses are only compared, so any device's will do."""

from __future__ import annotations

import bisect
import collections
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from memory.common.checks import MAX_DIMS, Array, Ints
from memory.interop.buffers import array_at

# The exact question is NP-hard. Real layouts take a few steps; the rest count as overlapping.
_MAX_STEPS = 100_000
# Footprints are never read, so any address will do that leaves room on both sides.
_ANYWHERE = 1 << 62


def reach(sizes: Iterable[int], strides: Iterable[int], width: int) -> tuple[int, int]:
    """Where strided pieces of `width` begin and end, counted from the piece at index zero."""
    first, end = 0, width
    for size, stride in zip(sizes, strides, strict=True):
        if not size:
            return 0, 0
        if stride < 0:
            first += (size - 1) * stride
        else:
            end += (size - 1) * stride
    return first, end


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
        """Its lowest byte and its end, or those but for multiples of a period."""
        first = self.first % period if period else self.first
        steps = [(n - 1) * stride for stride, n in self.loops if not period or stride % period]
        return first, first + min(sum(steps) + self.width, period or _ANYWHERE)

    @property
    def footprint(self) -> Array:
        """A stand-in for `share_bytes`, which must never be read."""
        sizes, strides = [size for _, size in self.loops], [stride for stride, _ in self.loops]
        return array_at((_ANYWHERE + self.first) % 2**64, (*sizes, self.width), (*strides, 1))

    def gaps(self) -> list[Access]:
        """The bytes between the steps of each loop, unless an outer one interleaves with them."""
        loops, span = [loop for loop in self.loops if loop[0]], self.width
        found: list[Access] = []
        for i, (stride, n) in enumerate(loops):
            if stride < span:
                found.clear()
            elif stride > span:
                repeats = [(stride, n - 1), *loops[i + 1 :]]
                found.append(Access(self.first + span, repeats, stride - span))
            span += (n - 1) * stride
        return found


def share_bytes(a: Array, b: Array) -> bool:
    """Whether two footprints have a byte in common."""
    try:
        return np.shares_memory(a, b, max_work=_MAX_STEPS)  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return True


def collide(counts: Ints, strides: Ints, width: int) -> bool:
    """Whether any two of the strided pieces of `width` have an address in common."""
    span = width
    for stride, count in sorted(zip(map(abs, strides), counts, strict=True)):
        if count > 1 and stride < span:
            break
        span += (count - 1) * stride
    else:
        return False
    # Dims interleave, which may still be harmless. By translation, a collision has a first dim
    # in which one piece has index zero and the other does not.
    pieces = array_at(_ANYWHERE, (*counts, width), (*strides, 1))
    for _ in counts:
        if share_bytes(pieces[:1], pieces[1:]):
            return True
        pieces = pieces[0]
    return False


#: A first byte, an end, and the index of the access that lies between them.
_Interval: TypeAlias = tuple[int, int, int]


def suspects(accesses: Sequence[Access]) -> Iterator[tuple[int, int]]:
    """Pairs of indices that include all whose accesses meet, and seldom many more.

    Windows side by side in one parent all span its rows, but within a row they lie apart. So a
    group is parted by its addresses, or else by its addresses modulo a common stride. Where
    nothing parts it, the pairs are those of the view that has the fewest.
    """
    groups = [list(range(len(accesses)))] if len(accesses) > 1 else []
    while groups:
        group, views = groups.pop(), []
        for period in _periods([accesses[i] for i in group]):
            intervals = _intervals(accesses, group, period)
            if len(parts := _parted(intervals)) > 1:
                groups += [part for part in parts if len(part) > 1]
                break
            views.append(intervals)
        else:
            intervals = min(views, key=lambda view: sum(_stops(view)) - math.comb(len(view) + 1, 2))
            for at, stop in enumerate(_stops(intervals)):
                i = intervals[at][2]
                yield from ((min(i, j), max(i, j)) for *_, j in intervals[at + 1 : stop] if i != j)


def _periods(accesses: Sequence[Access]) -> Iterator[int | None]:
    yield None
    votes = collections.Counter([stride for x in accesses for stride, _ in x.loops if stride])
    common = [stride for stride, _ in votes.most_common(MAX_DIMS)]
    yield from sorted(common, reverse=True)
    # Windows that take every second and every third row have the row in common.
    yield from {math.gcd(a, b) for a in common[:3] for b in common} - {*common}


def _intervals(accesses: Sequence[Access], group: list[int], period: int | None) -> list[_Interval]:
    found = [(*accesses[i].span(period), i) for i in group]
    if period:  # One that wraps around meets those at the start.
        found += [(first - period, end - period, i) for first, end, i in found if end > period]
    return sorted(found)


def _parted(intervals: list[_Interval]) -> list[list[int]]:
    """The indices, in groups that do not meet."""
    groups: list[list[int]] = []
    reached = intervals[0][0]
    for first, end, i in intervals:
        if first >= reached:
            groups.append([])
        groups[-1].append(i)
        reached = max(reached, end)
    if len(groups) > 1 and groups[0][0] in groups[-1]:  # It has wrapped around.
        groups[0] = list(dict.fromkeys(groups[0] + groups.pop()))
    return groups


def _stops(intervals: list[_Interval]) -> list[int]:
    """For each interval, the place of the first that begins beyond it."""
    firsts = [first for first, _, _ in intervals]
    return [bisect.bisect_left(firsts, end) for _, end, _ in intervals]
