"""Boxes within a box: whether they overlap, and what they leave uncovered.

Space is parted along every plane that cuts no box, which is all that grids and ragged stacks
need. Where that does not halve a crowd, one cut goes through its middle, boxes included. So the
work stays near-linear, where comparing pairs would be quadratic.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memory.common.checks import Ints


class Box(NamedTuple):
    """The indices from `start` up to `stop`."""

    start: Ints
    stop: Ints

    @property
    def dims(self) -> Ints:
        """Its size along each dim."""
        return tuple([stop - start for start, stop in zip(*self, strict=True)])

    def slab(self, dim: int, first: int, end: int) -> Box:
        """The same box, but from `first` to `end` along `dim`."""
        start, stop = self
        return Box((*start[:dim], first, *start[dim + 1 :]), (*stop[:dim], end, *stop[dim + 1 :]))


class _Crowd(NamedTuple):
    """A region, and the indices of the boxes that reach into it."""

    region: Box
    members: list[int]


def uncovered(dims: Ints, boxes: Sequence[Box], order: Sequence[int]) -> list[Box]:
    """Disjoint boxes that hold what the sources' `boxes` leave of `dims`, or a `ValueError`.

    Dims are parted in `order`, so the gaps are longest along the last of them.
    """
    whole = Box((0,) * len(dims), dims)
    members = [i for i, box in enumerate(boxes) if 0 not in box.dims]
    gaps: list[Box] = []
    pending = [_Crowd(whole, members)] if 0 not in dims else []
    while pending:
        crowd = pending.pop()
        parts = [crowd]
        for dim in order:
            parts = [found for part in parts for found in _part(part, dim, boxes, gaps)]
        for part in parts if len(crowd.members) > 1 else ():
            if 2 * len(part.members) > len(crowd.members):
                pending += _bisect(part, boxes)
            elif boxes[part.members[0]] != part.region or len(part.members) > 1:
                pending.append(part)
    return gaps


def _part(crowd: _Crowd, dim: int, boxes: Sequence[Box], gaps: list[Box]) -> list[_Crowd]:
    """The slabs along `dim` that no box leaves. Those without a box go to `gaps`."""
    region, members = crowd
    first, end = region.start[dim], region.stop[dim]
    slabs: list[tuple[int, list[int]]] = []
    stops = [first]
    for start, stop, i in sorted([(boxes[i].start[dim], boxes[i].stop[dim], i) for i in members]):
        if start >= stops[-1] or not slabs:
            slabs.append((max(start, first), []))
            stops.append(first)
        slabs[-1][1].append(i)
        stops[-1] = max(stops[-1], min(stop, end))
    starts = [start for start, _ in slabs]
    if starts == [first] and stops[-1] == end:
        return [crowd]
    gaps += [region.slab(dim, a, b) for a, b in zip(stops, [*starts, end], strict=True) if a < b]
    return [
        _Crowd(region.slab(dim, start, stop), inside)
        for (start, inside), stop in zip(slabs, stops[1:], strict=True)
    ]


def _bisect(crowd: _Crowd, boxes: Sequence[Box]) -> Iterator[_Crowd]:
    """The two sides of the median edge, along the dim that has the most edges."""
    region, members = crowd
    edges = [
        [edge for i in members for corner in boxes[i] if first < (edge := corner[dim]) < end]
        for dim, (first, end) in enumerate(zip(*region, strict=True))
    ]
    dim = max(range(len(edges)), key=lambda dim: len(edges[dim]))
    if not edges[dim]:
        i, j = sorted(members)[:2]
        at = tuple(map(max, boxes[i].start, boxes[j].start))
        raise ValueError(f"source {i} overlaps source {j}: both hold the destination's index {at}")
    cut = sorted(edges[dim])[len(edges[dim]) // 2]
    below = [i for i in members if boxes[i].start[dim] < cut]
    above = [i for i in members if boxes[i].stop[dim] > cut]
    yield _Crowd(region.slab(dim, cut, region.stop[dim]), above)
    yield _Crowd(region.slab(dim, region.start[dim], cut), below)
