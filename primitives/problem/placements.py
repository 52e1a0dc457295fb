"""The boxes that an operation moves."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from memory import MemoryDesc
from memory.common.checks import Ints, integers


class Placement(NamedTuple):
    """A box of `dims` that goes from one of an operation's sources to one of its destinations."""

    src: int
    dst: int
    dims: Ints
    src_start: Ints
    dst_start: Ints


class SideBySide:
    """The placements of parts along an axis, made when they are read: a cache hit reads none."""

    def __init__(self, parts: Sequence[MemoryDesc], axis: int, gathers: bool) -> None:
        self._parts, self._axis, self._gathers = parts, axis, gathers

    def __iter__(self) -> Iterator[Placement]:
        parts, axis = self._parts, self._axis
        origin = (0,) * parts[0].ndim
        for i, (part, offset) in enumerate(zip(parts, offsets_along(axis, parts), strict=True)):
            start = (*origin[:axis], offset, *origin[axis + 1 :])
            ends = (i, 0, origin, start) if self._gathers else (0, i, start, origin)
            yield Placement(*ends[:2], part.dims, *ends[2:])


def offsets_along(axis: int, parts: Sequence[MemoryDesc]) -> Ints:
    """Where each of the parts starts, if they lie side by side along `axis`."""
    return tuple(itertools.accumulate([part.dims[axis] for part in parts[:-1]], initial=0))


def require_placements(
    boxes: Iterable[Placement], srcs: Sequence[MemoryDesc], dsts: Sequence[MemoryDesc]
) -> None:
    """Refuse a box that lies outside its tensors."""
    for i, box in enumerate(boxes):
        sides = (
            ("source", srcs, box.src, box.src_start),
            ("destination", dsts, box.dst, box.dst_start),
        )
        for role, descs, index, start in sides:
            if index not in range(len(descs)):
                raise ValueError(f"placement {i}: there is no {role} {index} among {len(descs)}")
            whole = descs[index].dims
            dims = integers(f"placement {i}", box.dims, len(whole))
            for dim, first in enumerate(integers(f"placement {i}'s start", start, len(whole))):
                if not 0 <= first <= first + dims[dim] <= whole[dim]:
                    raise ValueError(
                        f"placement {i} spans {first} to {first + dims[dim]} in dim {dim}, "
                        f"but {role} {index} has size {whole[dim]}"
                    )
