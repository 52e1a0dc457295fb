"""A problem, as data."""

from __future__ import annotations

import collections
import operator
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import attrs

from memory import DataType, MemoryDesc
from memory.common.lazy import cached_property, set_fields
from memory.dtypes import PACKED
from primitives.plan import Action
from primitives.problem.arithmetic import Arithmetic
from primitives.problem.placements import Placement

_structure, _dtype = map(operator.attrgetter, ("_structure", "dtype"))


class Window(NamedTuple):
    """The only box between a source and a destination, which is the whole of one of them."""

    #: The box as a view of the destination.
    image: MemoryDesc
    #: The bits from the destination's origin to that of a source which lies in place.
    distance: int
    is_whole_source: bool
    #: Whether the source's descriptor lays the box out as the destination does.
    is_alike: bool
    is_copy: bool

    def holds(self, src: MemoryDesc, fits: bool, distance: int) -> bool:
        """Whether a source, which `fits` its descriptor or not, has the box where `image` has."""
        if distance != self.distance:
            return False
        return self.is_alike if fits else self.is_whole_source and src.matches(self.image)


@attrs.frozen(eq=False, slots=False, init=False)
class Problem:
    """All that a plan may depend on. Equal problems share one, so offsets do not count."""

    srcs: tuple[MemoryDesc, ...]
    dsts: tuple[MemoryDesc, ...]
    #: What else the operation was given. With the tensors, it decides the placements.
    parameters: Hashable
    placements: Iterable[Placement]
    #: None where every element moves bit for bit. It holds no scale values.
    arithmetic: Arithmetic | None
    _key: Hashable = attrs.field(repr=False)

    def __init__(
        self,
        srcs: tuple[MemoryDesc, ...],
        dsts: tuple[MemoryDesc, ...],
        parameters: Hashable,
        placements: Iterable[Placement],
        arithmetic: Arithmetic | None,
    ) -> None:
        key = parameters, arithmetic, len(srcs), *map(_structure, srcs + dsts)
        fields = {
            "srcs": srcs,
            "dsts": dsts,
            "parameters": parameters,
            "placements": placements,
            "arithmetic": arithmetic,
            "_key": key,
        }
        set_fields(self, "__dict__", fields)

    def __eq__(self, other: object) -> bool:
        return type(other) is Problem and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def action(self, placement: int) -> Action:
        return self.arithmetic.actions[placement] if self.arithmetic else Action.COPY

    @cached_property
    def is_packed(self) -> bool:
        """Whether any tensor has two elements in a byte."""
        return not PACKED.isdisjoint(self.dtypes)

    @cached_property
    def dtypes(self) -> frozenset[DataType]:
        return frozenset(map(_dtype, self.srcs + self.dsts))

    @cached_property
    def images(self) -> tuple[MemoryDesc | None, ...]:
        """Each box as a view of its destination."""
        return tuple([_view(self.dsts[x.dst], x.dims, x.dst_start) for x in self.placements])

    @cached_property
    def windows(self) -> dict[tuple[int, int], Window]:
        """The window of each `(src, dst)` pair that has one."""
        boxes, found = list(self.placements), {}
        uses = collections.Counter([box[:2] for box in boxes])
        for i, box in enumerate(boxes):
            src, dst = self.srcs[box.src], self.dsts[box.dst]
            if uses[box[:2]] > 1 or src.dtype is not dst.dtype:
                continue
            part, image = _view(src, box.dims, box.src_start), _view(dst, box.dims, box.dst_start)
            if part and image and (part is src or image is dst):
                distance = (image.offset - dst.offset - part.offset + src.offset) * dst.dtype.bits
                is_copy = self.action(i) is Action.COPY
                found[box[:2]] = Window(image, distance, part is src, part.matches(image), is_copy)
        return found


def _view(desc: MemoryDesc, dims: Sequence[int], start: Sequence[int]) -> MemoryDesc | None:
    """A box as a view, or None where it cuts through a block."""
    if tuple(dims) == desc.dims:
        return desc
    try:
        return desc.submemory(dims, start)
    except ValueError:
        return None
