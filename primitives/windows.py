"""An operation's boxes as views, which tell whether an argument lies in place."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from memory import MemoryDesc
from memory.checks import integers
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


def window(desc: MemoryDesc, dims: Sequence[int], start: Sequence[int]) -> MemoryDesc | None:
    """A box as a view, or None where it cuts through a block."""
    if tuple(dims) == desc.dims:
        return desc
    try:
        return desc.submemory(dims, start)
    except ValueError:
        return None


def find_windows(op: OpDesc) -> dict[tuple[int, int], Window]:
    """The window of each `(src, dst)` pair that has one."""
    boxes, found = list(op.placements()), {}
    uses = collections.Counter([box[:2] for box in boxes])
    for i, box in enumerate(boxes):
        src, dst = op.srcs[box.src], op.dsts[box.dst]
        if uses[box[:2]] > 1 or src.dtype is not dst.dtype:
            continue
        part, image = window(src, box.dims, box.src_start), window(dst, box.dims, box.dst_start)
        if part and image and (part is src or image is dst):
            distance = (image.offset - dst.offset - part.offset + src.offset) * dst.dtype.itemsize
            is_copy = op.action(i) is Action.COPY
            found[box[:2]] = Window(image, distance, part is src, part.matches(image), is_copy)
    return found


def require_placements(op: OpDesc) -> None:
    """Refuse an operation that places a box outside its tensors."""
    for i, box in enumerate(op.placements()):
        sides = (
            ("source", op.srcs, box.src, box.src_start),
            ("destination", op.dsts, box.dst, box.dst_start),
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
