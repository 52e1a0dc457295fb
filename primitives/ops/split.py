"""Split: concat's mirror."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import SupportsIndex

from memory import MemoryDesc, Quantization
from memory.common.checks import MAX_TENSORS, Ints, at_most, integer, read_axis
from memory.geometry.layout import stride_order
from primitives.dispatch.operation import OpDesc, trusted
from primitives.ops.impl.general import General
from primitives.ops.impl.simple import SimpleSplit
from primitives.problem.arithmetic import QuantLike
from primitives.problem.placements import Placement, SideBySide, offsets_along
from primitives.problem.runtime_dims import Tie, summed
from primitives.problem.validation import read_descs, require_dims, require_writable


@trusted
class SplitDesc(OpDesc):
    """Cut `src` along `axis` into `dsts`, each a descriptor or a size.

    A size stands for a tensor without gaps that is laid out like `src`. A cut may lie inside a
    block.
    """

    name = "split"
    implementations = (SimpleSplit, General)
    many_dsts = True

    axis: int

    def __init__(
        self,
        src: MemoryDesc,
        axis: SupportsIndex,
        dsts: Iterable[MemoryDesc | SupportsIndex],
        *,
        src_quant: Quantization | None = None,
        dst_quant: QuantLike = None,
    ) -> None:
        (src,) = read_descs("source", [src])
        axis = read_axis(axis, src.ndim)
        if not isinstance(dsts, Iterable):
            raise TypeError(f"dsts must be sizes or descriptors, not {type(dsts).__name__}")
        dsts = at_most(MAX_TENSORS, dsts, "a split has up to {:,} destinations")
        parts = [_part(src, axis, i, dst) for i, dst in enumerate(dsts)]
        if (total := sum([part.dims[axis] for part in parts])) != src.dims[axis]:
            raise ValueError(
                f"the destinations add up to {total} in dim {axis}, "
                f"but the source has {src.dims[axis]}"
            )
        dsts = read_descs("destination", parts)
        self._pose(
            (src,), dsts, src_quant, dst_quant, {"axis": axis}, axis, SideBySide(dsts, axis, False)
        )

    @property
    def offsets(self) -> Ints:
        """Where each destination starts along the source's axis."""
        return offsets_along(self.axis, self.dsts)

    def placements(self) -> Iterator[Placement]:
        return iter(SideBySide(self.dsts, self.axis, gathers=False))

    def _ties(self) -> tuple[Tie, int]:
        return functools.partial(summed, self.axis, 0), self.axis


def _part(src: MemoryDesc, axis: int, i: int, given: MemoryDesc | SupportsIndex) -> MemoryDesc:
    if isinstance(given, MemoryDesc):
        require_dims(name := f"destination {i}", given.dims, "the source", src.dims, axis)
        require_writable(name, given)
        return given
    size = integer(f"destination {i}, if no MemoryDesc,", given)
    if size < 0:
        raise ValueError(f"destination {i} has the negative size {size}")
    dims, blocks = (*src.dims[:axis], size, *src.dims[axis + 1 :]), src.inner_blocks
    order = stride_order(src.strides, src.outer_dims)
    return MemoryDesc._dense(dims, src.dtype, order, blocks)
