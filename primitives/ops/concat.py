"""Concat: sources side by side along an axis."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import SupportsIndex

from memory import DataType, MemoryDesc, Quantization
from memory.common.checks import Ints, read_axis
from memory.dtypes import DataTypeLike
from memory.geometry.layout import block_sizes, outer_dims, stride_order
from memory.geometry.tags import Blocks
from primitives.dispatch.operation import OpDesc, trusted
from primitives.ops.impl.general import General
from primitives.ops.impl.simple import SimpleConcat
from primitives.ops.split import SplitDesc
from primitives.problem.arithmetic import QuantLike
from primitives.problem.placements import Placement, SideBySide, offsets_along
from primitives.problem.runtime_dims import Tie, summed
from primitives.problem.validation import read_descs, require_dims, require_writable


@trusted
class ConcatDesc(OpDesc):
    """Join `srcs` along `axis`.

    Each source has its own layout, type and quantization. With no `dst`, the destination takes
    its layout from the sources, and its type from `dtype` or from them.
    """

    name = "concat"
    implementations = (SimpleConcat, General)

    axis: int
    #: The destination's dims.
    dims: Ints
    #: The destination's type.
    dtype: DataType

    def __init__(
        self,
        srcs: Iterable[MemoryDesc],
        axis: SupportsIndex,
        dst: MemoryDesc | None = None,
        *,
        dtype: DataTypeLike | None = None,
        src_quant: QuantLike = None,
        dst_quant: Quantization | None = None,
    ) -> None:
        srcs = read_descs("source", srcs)
        first = srcs[0]
        axis = read_axis(axis, len(first.dims))
        head, length, tail = first.dims[:axis], first.dims[axis], first.dims[axis + 1 :]
        mixed = 0  # The first source of another type.
        for i, src in enumerate(srcs[1:], 1):
            dims = src.dims
            if len(dims) <= axis or dims[:axis] != head or dims[axis + 1 :] != tail:
                require_dims(f"source {i}", dims, "source 0", first.dims, axis)
            if src.dtype is not first.dtype:
                mixed = mixed or i
            length += dims[axis]
        dims = (*head, length, *tail)

        if dtype is not None:
            dtype = DataType(dtype)
        if dst is not None:
            _check_dst(dst, dims, dtype)
        elif dtype is None and mixed:
            raise ValueError(
                f"source {mixed} is {srcs[mixed].dtype} and source 0 is {first.dtype}, "
                "so the result's type must come from dst or dtype"
            )
        else:
            dst = _dense(dims, dtype or first.dtype, *_pattern(srcs, axis))
        attributes = {"axis": axis, "dims": dims, "dtype": dst.dtype}
        self._pose(
            srcs, (dst,), src_quant, dst_quant, attributes, axis, SideBySide(srcs, axis, True)
        )

    @property
    def offsets(self) -> Ints:
        """Where each source starts along the axis."""
        return offsets_along(self.axis, self.srcs)

    @property
    def src_images(self) -> tuple[MemoryDesc | None, ...]:
        """Each source's window in the destination, or None where it would cut through a block."""
        return self._problem.images

    def placements(self) -> Iterator[Placement]:
        return iter(SideBySide(self.srcs, self.axis, gathers=True))

    def _ties(self) -> tuple[Tie, int]:
        return functools.partial(summed, self.axis, len(self.srcs)), self.axis

    def inverse(self, dsts: Iterable[MemoryDesc] | None = None) -> SplitDesc:
        """The split that undoes this concat, and so its gradient.

        It writes `dsts`, by default the sources' own descriptors.
        """
        dsts = self.srcs if dsts is None else read_descs("destination", dsts)
        if len(dsts) != len(self.srcs):
            raise ValueError(
                f"there are {len(dsts)} destinations, but the concat has {len(self.srcs)} sources"
            )
        for i, (dst, src) in enumerate(zip(dsts, self.srcs, strict=True)):
            require_dims(f"destination {i}", dst.dims, f"source {i}", src.dims)
        return SplitDesc(
            self.dst, self.axis, dsts, src_quant=self.dst_quant[0], dst_quant=self.src_quant
        )


def _check_dst(dst: MemoryDesc, dims: Ints, dtype: DataType | None) -> None:
    if not isinstance(dst, MemoryDesc):
        raise TypeError(f"dst must be a MemoryDesc or None, not {type(dst).__name__}")
    if dst.dims != dims:
        require_dims("dst", dst.dims, "the concat of the sources", dims)
    if dtype not in (None, dst.dtype):
        raise ValueError(f"dtype is {dtype}, but dst is {dst.dtype}")
    require_writable("dst", dst)


def _pattern(srcs: Sequence[MemoryDesc], axis: int) -> tuple[Ints | None, Blocks]:
    """The strides and blocks that the destination follows, by oneDNN's rule.

    That is the first blocked source if all start on its blocks, else the first telling plain one.
    """
    for src in srcs:
        if src.inner_blocks:
            block = block_sizes(src.ndim, src.inner_blocks)[axis]
            if all(offset % block == 0 for offset in offsets_along(axis, srcs)):
                return src.strides, src.inner_blocks
            break
    for src in srcs:
        if not src.inner_blocks and src.size and src.dims[axis] != 1:
            return src.strides, ()
    return None, ()


@functools.lru_cache(256)  # So that a hit in the cache of plans does not pay for it.
def _dense(dims: Ints, dtype: DataType, like: Ints | None, blocks: Blocks) -> MemoryDesc:
    order = stride_order(like, outer_dims(dims, blocks)) if like else range(len(dims))
    return MemoryDesc._dense(dims, dtype, order, blocks)
