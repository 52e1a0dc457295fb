"""An operation's boxes as views, which tell whether an argument lies in place."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from memory import MemoryDesc
from primitives.plan import Action

if TYPE_CHECKING:
    from primitives.operation import OpDesc


class Window(NamedTuple):
    """The only box between a source and a destination, which is the whole of one of them."""

    #: The box as a view of the destination.
    image: MemoryDesc
    #: The bytes from the destination's origin to that of a source which lies in place.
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


def find_windows(op: OpDesc) -> dict[tuple[int, int], Window]:
    """The window of each `(src, dst)` pair that has one."""
    boxes, found = list(op.placements()), {}
    uses = collections.Counter([box[:2] for box in boxes])
    for i, box in enumerate(boxes):
        src, dst = op.srcs[box.src], op.dsts[box.dst]
        if uses[box[:2]] > 1 or src.dtype is not dst.dtype:
            continue
        part, image = _view(src, box.dims, box.src_start), _view(dst, box.dims, box.dst_start)
        if part and image and (part is src or image is dst):
            distance = (image.offset - dst.offset - part.offset + src.offset) * dst.dtype.itemsize
            is_copy = op.action(i) is Action.COPY
            found[box[:2]] = Window(image, distance, part is src, part.matches(image), is_copy)
    return found


def find_images(op: OpDesc) -> tuple[MemoryDesc | None, ...]:
    """Each box as a view of the only destination."""
    return tuple([_view(op.dst, box.dims, box.dst_start) for box in op.placements()])


def _view(desc: MemoryDesc, dims: Sequence[int], start: Sequence[int]) -> MemoryDesc | None:
    """A box as a view, or None where it cuts through a block."""
    if tuple(dims) == desc.dims:
        return desc
    try:
        return desc.submemory(dims, start)
    except ValueError:
        return None
