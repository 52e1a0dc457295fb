"""The boxes that an operation moves."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from memory import MemoryDesc
from memory.checks import Ints, integers

if TYPE_CHECKING:
    from primitives.operation import OpDesc


class Placement(NamedTuple):
    """A box of `dims` that goes from one of an operation's sources to one of its destinations."""

    src: int
    dst: int
    dims: Ints
    src_start: Ints
    dst_start: Ints


def offsets_along(axis: int, parts: Sequence[MemoryDesc]) -> Ints:
    """Where each of the parts starts, if they lie side by side along `axis`."""
    return tuple(itertools.accumulate([part.dims[axis] for part in parts[:-1]], initial=0))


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
