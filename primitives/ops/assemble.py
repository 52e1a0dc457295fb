"""Assemble: sources placed anywhere in a destination, and a value in the rest."""

from __future__ import annotations

import cmath
import operator
import reprlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from memory import DataType, MemoryDesc, Quantization
from memory.common.checks import MAX_TENSORS, Ints, IntsLike, at_most, integers, require_unmasked
from memory.dtypes import is_integer
from memory.geometry.layout import stride_order
from primitives.dispatch.operation import OpDesc, trusted
from primitives.ops.impl.general import GeneralAssemble
from primitives.problem.arithmetic import QuantLike
from primitives.problem.gaps import Box, uncovered
from primitives.problem.placements import Placement
from primitives.problem.validation import read_descs


@trusted
class AssembleDesc(OpDesc):
    """Place each of `srcs` in `dst` from its index in `offsets` on. They may not overlap.

    The rest of `dst` gets `fill`, which is a stored value: no quantization applies to it.
    Without one, the rest stays as it is.
    """

    name = "assemble"
    implementations = (GeneralAssemble,)

    offsets: tuple[Ints, ...]
    #: The bytes of the element that the rest gets.
    fill: bytes | None
    _gaps: tuple[Box, ...]

    def __init__(
        self,
        srcs: Iterable[MemoryDesc],
        offsets: Iterable[IntsLike],
        dst: MemoryDesc,
        *,
        fill: Any = None,
        src_quant: QuantLike = None,
        dst_quant: Quantization | None = None,
    ) -> None:
        srcs, (dst,) = read_descs("source", srcs), read_descs("destination", [dst])
        if not isinstance(offsets, Iterable):
            raise TypeError(
                f"offsets must hold an index for each source, not be {type(offsets).__name__}"
            )
        offsets = at_most(MAX_TENSORS, offsets, "offsets has up to {:,} entries")
        if len(offsets) != len(srcs):
            raise ValueError(f"offsets has {len(offsets)} entries, but must have {len(srcs)}")
        boxes = [_box(i, src, offsets[i], dst) for i, src in enumerate(srcs)]
        gaps = uncovered(dst.dims, boxes, stride_order(dst.strides, dst.outer_dims))
        self.describe(
            srcs,
            [dst],
            src_quant=src_quant,
            dst_quant=dst_quant,
            offsets=tuple([box.start for box in boxes]),
            fill=None if fill is None else stored_fill(fill, dst.dtype),
            _gaps=() if fill is None else tuple(gaps),
        )

    @property
    def src_images(self) -> tuple[MemoryDesc | None, ...]:
        """Each source's window in the destination, or None where it would cut through a block."""
        return self._problem.images

    def placements(self) -> Iterator[Placement]:
        origin = (0,) * self.dst.ndim
        for i, (src, offset) in enumerate(zip(self.srcs, self.offsets, strict=True)):
            yield Placement(i, 0, src.dims, origin, offset)


def _box(i: int, src: MemoryDesc, offset: IntsLike, dst: MemoryDesc) -> Box:
    if src.ndim != dst.ndim:
        raise ValueError(f"source {i} has {src.ndim} dims, but dst has {dst.ndim}")
    start = integers(f"offsets[{i}]", offset, dst.ndim)
    stop = tuple(map(operator.add, start, src.dims))
    for dim, size in enumerate(dst.dims):
        if start[dim] < 0 or stop[dim] > size:
            raise ValueError(
                f"source {i} spans {start[dim]} to {stop[dim]} in dim {dim}, "
                f"but dst has size {size}"
            )
    return Box(start, stop)


def stored_fill(fill: Any, dtype: DataType) -> bytes:
    """A number as an element. A float type rounds it, and any other type must hold it exactly."""
    if isinstance(fill, bytes) and len(fill) == dtype.itemsize:
        return fill
    require_unmasked(fill, "fill")
    value = fill.item() if getattr(fill, "ndim", None) == 0 else fill
    if not isinstance(value, int | float | complex):
        raise TypeError(f"fill must be a number, not {reprlib.repr(fill)}")
    try:
        with np.errstate(all="ignore"):
            real: Any = value if dtype.numpy.kind == "c" or value.imag else value.real
            rounds = dtype.numpy.kind != "b" and not is_integer(dtype)
            as_it_is = not rounds or dtype.numpy.kind == "c"
            element = np.array(real if as_it_is else float(real), dtype.numpy)
        got = element.item()
        fits = _finiteness(got) == _finiteness(value) if rounds else got == value
    except (OverflowError, TypeError, ValueError):
        fits = False
    if not fits:
        raise ValueError(f"fill is {reprlib.repr(value)}, which does not fit in {dtype}")
    return element.tobytes()


def _finiteness(value: complex) -> tuple[bool, bool]:
    return cmath.isinf(value), cmath.isnan(value)
