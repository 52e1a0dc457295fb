"""`reorder`: into a layout, or out of one, in one line."""

from __future__ import annotations

from typing import Any

from memory import DataType, Memory, MemoryDesc
from memory.common.checks import IntsLike
from memory.dtypes import DataTypeLike
from memory.geometry.layout import block_sizes
from memory.geometry.tags import parse_tag
from primitives.engine import engine_of
from primitives.oneshot.tensors import as_destination, as_memory
from primitives.ops.reorder import ReorderDesc


def reorder(
    x: Any,
    dst_layout: str | IntsLike | MemoryDesc | None,
    *,
    src_layout: str | None = None,
    dtype: DataTypeLike | None = None,
    out: Any = None,
) -> Memory:
    """`x` in `dst_layout`: a tag, strides, a descriptor, or None for row-major.

    `src_layout="nhwc"` says that the axes of `x` are in that order. A conversion rounds, and to
    an integer type it saturates. `out` has the layout asked for, with its axes in logical order or
    in the tag's.
    """
    src = as_memory(x)
    if src_layout is not None:
        src = src.view(_relabelled(src.desc, src_layout))
    dst = None if out is None else as_destination(out)
    if isinstance(dst_layout, MemoryDesc):
        wanted = dst_layout
        if dtype is not None and DataType(dtype) is not wanted.dtype:
            raise ValueError(f"dtype is {DataType(dtype)}, but dst_layout is {wanted.dtype}")
    else:
        dtype = (dst or src).desc.dtype if dtype is None else dtype
        wanted = MemoryDesc(src.desc.dims, dtype, dst_layout)
    if (
        dst
        and dst is not out
        and isinstance(dst_layout, str)
        and _stores(dst.desc, dst_layout, wanted)
    ):
        dst = dst.view(wanted)
    primitive = ReorderDesc(src.desc, wanted).init(engine_of(src.device)).build()
    result: Memory = primitive.execute(src, dst)
    return result


def _stores(array: MemoryDesc, tag: str, desc: MemoryDesc) -> bool:
    """Whether `array` stores `desc`, with an axis for each dim and block in the tag's order."""
    order, blocks = parse_tag(tag)
    shape = [desc.outer_dims[dim] for dim in order] + [size for _, size in blocks]
    return array.dims == tuple(shape) and array.matches(MemoryDesc(shape, desc.dtype))


def _relabelled(array: MemoryDesc, tag: str) -> MemoryDesc:
    """The tensor that `array` holds, if its axes are the dims and blocks of `tag` in order."""
    if not isinstance(tag, str):
        raise TypeError(f"src_layout must be a tag, not {type(tag).__name__}")
    order, blocks = parse_tag(tag)
    rank, sizes = len(order), tuple([size for _, size in blocks])
    if not array.is_plain:
        raise ValueError(f"src_layout names the axes of an array, but x is blocked: {array}")
    if array.ndim != rank + len(blocks) or array.dims[rank:] != sizes:
        ending = f" that end in {sizes}" if blocks else ""
        raise ValueError(
            f"src_layout {tag!r} needs {rank + len(blocks)} axes{ending}, "
            f"but x has shape {array.dims}"
        )
    if blocks and array.size:
        tile = array.submemory((1,) * rank + sizes, (0,) * array.ndim)
        if not tile.matches(MemoryDesc(sizes, array.dtype)):
            raise ValueError(f"the blocks of {tag!r} must be contiguous, but x is {array}")
    axes = [order.index(dim) for dim in range(rank)]
    dims = [array.dims[axis] * n for axis, n in zip(axes, block_sizes(rank, blocks), strict=True)]
    strides = [array.strides[axis] for axis in axes]
    return MemoryDesc(dims, array.dtype, strides, inner_blocks=blocks, offset=array.offset)
