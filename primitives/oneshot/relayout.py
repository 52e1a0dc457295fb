"""`reorder`: into a layout, or out of one, in one line."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from memory import DataType, Memory, MemoryDesc
from memory.common.checks import Array, IntsLike
from memory.dtypes import UNPACKED, DataTypeLike
from memory.geometry.layout import block_sizes, stride_order
from memory.geometry.tags import NAMES, name_of, parse_tag, spell_tag, tag_for
from memory.interop.buffers import HOST, allocate, span_of
from primitives import log
from primitives.engine import engine_of
from primitives.oneshot import plans
from primitives.oneshot.tensors import as_destination, as_memory, describable
from primitives.ops.reorder import ReorderDesc
from primitives.runtime.primitive import Primitive

#: The latest calls by their arguments' layouts, since reading those takes longer than a small move.
_known: dict[object, _Reorder] = {}
_KEPT = 256


def reorder(
    x: Any,
    dst_layout: str | IntsLike | MemoryDesc | None = None,
    *,
    src_layout: str | None = None,
    dtype: DataTypeLike | None = None,
    out: Any = None,
) -> Memory:
    """`x` in another layout or type, as a `Memory`, which `np.asarray` and DLPack can view.

    `dst_layout` is a tag such as `"nhwc"`, a name such as `"channels_last"`, strides in elements,
    or a descriptor. By default it is that of `out`, or else row-major. The dims keep their logical
    order, and `src_layout="nhwc"` says that the axes of `x` are in that one. A conversion rounds,
    and to an integer type it saturates. `out` has its axes in logical order, or in the tag's.
    """
    src = x if type(x) is np.ndarray else as_memory(x)
    dst = out if out is None or type(out) is np.ndarray else as_destination(out)
    key = (
        (x.shape, x.strides, x.dtype) if type(src) is np.ndarray else _layout(src),
        dst is None
        or (
            (out.shape, out.strides, out.dtype)
            if type(dst) is np.ndarray
            else (*_layout(dst), dst is out)
        ),
        # 1.0 equals 1, but is no stride.
        (dst_layout, *map(type, dst_layout)) if type(dst_layout) is tuple else dst_layout,
        src_layout,
        dtype,
        ReorderDesc.implementations,
    )
    try:
        known = _known[key]
    except (KeyError, TypeError):
        if type(src) is np.ndarray and (copy := _readable(src)) is not src:
            return reorder(copy, dst_layout, src_layout=src_layout, dtype=dtype, out=out)
        known = _Reorder(src, dst_layout, src_layout, dtype, dst, isinstance(out, Memory))
        if isinstance(dst_layout, tuple | MemoryDesc | None) or name_of(dst_layout):
            with contextlib.suppress(TypeError):
                plans.remember(_known, key, known, _KEPT)
    return known.run(src, dst)


def _readable(x: Array) -> Array | Memory:
    """An array of a 4-bit type has a byte for each element, so its bits are packed first."""
    if dtype := UNPACKED.get(x.dtype):
        packed = reorder(x.view(np.uint8) & 15, None, dtype=DataType.u4)
        return packed.view(packed.desc.with_dtype(dtype))
    return describable(x)


def _layout(x: Any) -> tuple[object, ...]:
    return x.desc._structure, x.desc.offset, x.device


class _Reorder:
    """What the arguments of a call come to, whatever bytes they hold."""

    __slots__ = ("device", "dst", "fits", "has_gaps", "held", "primitive", "relabels", "src")

    def __init__(
        self,
        x: Any,
        dst_layout: Any,
        src_layout: str | None,
        dtype: DataTypeLike | None,
        out: Any,
        is_memory: bool,
    ) -> None:
        src, held = MemoryDesc.from_array(x), None if out is None else MemoryDesc.from_array(out)
        if src_layout is not None:
            src = _relabelled(src, src_layout)
        dst = _wanted(src, dst_layout, dtype, held)
        is_tag = isinstance(dst_layout, str) and dst_layout not in NAMES
        if held and not is_memory and is_tag and _stores(held, dst_layout, dst):
            held = dst
        self.src, self.dst, self.held, self.relabels = src, dst, held or dst, src_layout is not None
        self.device = x.device if isinstance(x, Memory) else HOST
        self.fits = (
            self.device == HOST
            and src.dims == dst.dims == self.held.dims
            and self.held.matches(dst)
        )
        self.has_gaps = 8 * dst.nbytes != math.prod(dst.padded_dims) * dst.dtype.bits
        self.primitive: Primitive | None = None

    def run(self, src: Any, out: Any) -> Memory:
        if self.relabels:
            src = _under(self.src, src)
        if out is not None:
            out = _under(self.held, out)
        if self.fits and not (self.has_gaps and self.dst.overlaps_itself):
            dst: Memory = out or Memory._of(self.dst, allocate(self.dst.nbytes, self.has_gaps))
            primitive = self.primitive or plans.find(
                ReorderDesc, _describe, None, plans.ALWAYS, [src], dst
            )
            if primitive and not log.on and primitive._attempt(src, dst):
                # A large call goes on asking, since it may earn a primitive of its own.
                self.primitive = primitive if self.dst.nbytes < plans.LARGE else None
                return dst
            with contextlib.suppress(ValueError):  # The fixed problem words it for the caller.
                if primitive:
                    primitive.execute(src, dst)
                    return dst
        primitive = ReorderDesc(self.src, self.dst).init(engine_of(self.device)).build()
        return primitive.execute(src, out)  # type: ignore[no-any-return]


def _wanted(
    src: MemoryDesc, layout: Any, dtype: DataTypeLike | None, out: MemoryDesc | None
) -> MemoryDesc:
    if isinstance(layout, MemoryDesc):
        if dtype is not None and DataType(dtype) is not layout.dtype:
            raise ValueError(f"dtype is {DataType(dtype)}, but dst_layout is {layout.dtype}")
        return layout
    dtype = (out or src).dtype if dtype is None else dtype
    if layout is None and out and out.dims == src.dims:
        return out.with_dtype(dtype)
    if name_of(layout) == "preserve_format":
        layout = spell_tag(tuple(stride_order(src.strides, src.outer_dims)), src.inner_blocks)
    if isinstance(layout, type | np.dtype | DataType) or name_of(layout) in DataType.__members__:
        kind = ValueError if isinstance(layout, str) else TypeError
        raise kind(f"dst_layout is {layout!r}, which is no tag but a type: pass it as dtype=")
    return MemoryDesc(src.dims, dtype, layout)


def _under(desc: MemoryDesc, x: Any) -> Memory:
    """An array's or a memory's bytes, under a descriptor that spans the same ones."""
    if type(x) is np.ndarray:
        return Memory._of(desc, span_of(x, *desc.reach))
    return x if x.desc is desc or x.desc == desc else x.view(desc)  # type: ignore[no-any-return]


def _describe(srcs: Sequence[MemoryDesc], dst: MemoryDesc, _: None) -> ReorderDesc:
    return ReorderDesc(srcs[0], dst)


def _stores(array: MemoryDesc, tag: str, desc: MemoryDesc) -> bool:
    """Whether `array` stores `desc`, with an axis for each dim and block in the tag's order."""
    order, blocks = parse_tag(tag)
    shape = [desc.outer_dims[dim] for dim in order] + [size for _, size in blocks]
    return array.dims == tuple(shape) and array.matches(MemoryDesc(shape, desc.dtype))


def _relabelled(array: MemoryDesc, layout: str) -> MemoryDesc:
    """The tensor that `array` holds, if its axes are the dims and blocks of `layout` in order."""
    if (tag := name_of(layout)) is None:
        raise TypeError(f"src_layout must be a tag, not {type(layout).__name__}")
    order, blocks = parse_tag(tag_for(tag, array.ndim))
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
