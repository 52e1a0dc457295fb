"""Concat: sources side by side along an axis."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import SupportsIndex

from memory import DataType, MemoryDesc, Quantization
from memory.checks import Ints, read_axis
from memory.dtypes import DataTypeLike
from memory.layout import block_sizes, dense_strides, outer_dims, stride_order
from memory.lazy import cached_property
from primitives.arithmetic import QuantLike
from primitives.operation import OpDesc
from primitives.ops.general import General
from primitives.ops.simple import SimpleConcat
from primitives.ops.split import SplitDesc
from primitives.placements import Placement, offsets_along
from primitives.validation import read_descs, require_dims, require_writable
from primitives.windows import find_images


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
            dtype = _check_dst(dst, dims, dtype)
            vars(self)["dsts"] = (dst,)
        elif dtype is None:
            if mixed:
                raise ValueError(
                    f"source {mixed} is {srcs[mixed].dtype} and source 0 is {first.dtype}, "
                    "so the result's type must come from dst or dtype"
                )
            dtype = first.dtype
        vars(self).update(srcs=srcs, axis=axis, dims=dims, dtype=dtype)
        converts = mixed > 0 or dtype is not first.dtype
        self._seal((axis, dst._structure if dst else dtype), 1, converts, src_quant, dst_quant)

    # Lazy, so that a hit in the cache does not pay for it.
    @cached_property
    def dsts(self) -> tuple[MemoryDesc, ...]:  # type: ignore[override]
        """The destination: dense, and laid out like the sources by oneDNN's rule."""
        dims, pattern = self.dims, self._pattern()
        blocks = pattern.inner_blocks if pattern else ()
        order = stride_order(pattern.strides, outer_dims(dims, blocks)) if pattern else None
        strides = dense_strides(dims, order or range(len(dims)), blocks)
        return (MemoryDesc._of(dims, self.dtype, strides, blocks),)

    def _pattern(self) -> MemoryDesc | None:
        """The first blocked source if all start on its blocks, else the first telling plain one."""
        axis = self.axis
        for src in self.srcs:
            if src.inner_blocks:
                block = block_sizes(src.ndim, src.inner_blocks)[axis]
                if all(offset % block == 0 for offset in self.offsets):
                    return src
                break
        for src in self.srcs:
            if not src.inner_blocks and src.size and src.dims[axis] != 1:
                return src
        return None

    @property
    def offsets(self) -> Ints:
        """Where each source starts along the axis."""
        return offsets_along(self.axis, self.srcs)

    @cached_property
    def src_images(self) -> tuple[MemoryDesc | None, ...]:
        """Each source's window in the destination, or None where it would cut through a block."""
        return find_images(self)

    def placements(self) -> Iterator[Placement]:
        origin = (0,) * len(self.dims)
        head, tail = origin[: self.axis], origin[self.axis + 1 :]
        for i, (src, offset) in enumerate(zip(self.srcs, self.offsets, strict=True)):
            yield Placement(i, 0, src.dims, origin, (*head, offset, *tail))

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


def _check_dst(dst: MemoryDesc, dims: Ints, dtype: DataType | None) -> DataType:
    if not isinstance(dst, MemoryDesc):
        raise TypeError(f"dst must be a MemoryDesc or None, not {type(dst).__name__}")
    if dst.dims != dims:
        require_dims("dst", dst.dims, "the concat of the sources", dims)
    if dtype not in (None, dst.dtype):
        raise ValueError(f"dtype is {dtype}, but dst is {dst.dtype}")
    require_writable("dst", dst)
    return dst.dtype
