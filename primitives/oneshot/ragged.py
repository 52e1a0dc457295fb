"""`stack_padded`: a batch from arrays of different sizes."""

from __future__ import annotations

import operator
import time
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, SupportsIndex

import numpy as np
import numpy.typing as npt

from memory import DataType, MemoryDesc
from memory.common.checks import (
    Array,
    Ints,
    IntsLike,
    integers,
    listed,
    read_axis,
    require_unmasked,
)
from memory.geometry.footprints import share_bytes
from primitives import log
from primitives.engine import engine_of
from primitives.oneshot import plans
from primitives.oneshot.casting import as_numpy_reads, require_numpy_casts, result_type
from primitives.oneshot.tensors import (
    as_destination,
    as_memory,
    as_numpy,
    needs_primitive,
    with_unit_dim,
)
from primitives.ops.assemble import AssembleDesc, stored_fill

#: Roughly the nanoseconds that one assemble saves over a fill and an assignment for each array.
_SAVED_PER_SOURCE, _SAVED_PER_BYTE = 500, 0.03


def stack_padded(
    arrays: Iterable[Any],
    axis: SupportsIndex = 0,
    out: Any = None,
    *,
    fill: Any = 0,
    shape: IntsLike | None = None,
    side: Literal["left", "right"] = "right",
    dtype: npt.DTypeLike | None = None,
    casting: str = "same_kind",
) -> Any:
    """Stack arrays of one rank along a new axis, each padded with `fill` on `side` of every dim.

    They are padded to `shape`, or to what `out` holds, or else to the largest size in each dim.
    All else is as in `stack`, but a new result is always row-major.
    """
    srcs = listed(arrays)
    if not srcs:
        raise ValueError("there are no arrays to stack")
    if side not in ("left", "right"):
        raise ValueError(f"side is {side!r}, but must be 'left' or 'right'")
    dst = None if out is None else as_destination(out)
    others = [x for x in srcs if type(x) is not np.ndarray]
    on_host = not any(map(needs_primitive, [*others, dst]))
    if not on_host:
        srcs = list(map(as_memory, srcs))
    elif others:
        srcs = _as_arrays(srcs, dst.desc.dtype.numpy if dst else dtype)
    shapes = [x.shape if on_host else x.desc.dims for x in srcs]
    types = dict.fromkeys([x.dtype if on_host else x.desc.dtype for x in srcs])
    sources = [DataType(t.newbyteorder("=")) if on_host else t for t in types]
    target = result_type(sources, dst, dtype, casting, by_numpy=on_host)
    axis = read_axis(axis, len(shapes[0]) + 1)
    dims = _batch_dims(shapes, axis, shape, dst.desc.dims if dst else None)
    batch = _Batch(axis, side == "left", stored_fill(fill, target))

    if on_host:
        result = np.asarray(dst) if dst else np.empty(dims, target.numpy)
        start = time.perf_counter()
        batch.write(srcs, result, fresh=dst is None)
        log.report_result("stack_padded", result, start)
    else:
        op = batch.describe([x.desc for x in srcs], dst.desc if dst else MemoryDesc(dims, target))
        result = op.init(engine_of(srcs[0].device)).build().execute(srcs, dst)
    return result if out is None else out


def _as_arrays(srcs: list[Any], dtype: npt.DTypeLike | None) -> list[Any]:
    """A list has no type of its own: integers take any that holds them, and an empty one any."""
    for i, x in enumerate(srcs):
        require_unmasked(x, f"array {i}")
    arrays = [np.asarray(as_numpy(x)) for x in srcs]
    typed = next((x.dtype for x in arrays if x.size), arrays[0].dtype)
    wanted = typed if dtype is None else as_numpy_reads(dtype).numpy
    for i, x in enumerate(arrays):
        narrows = dtype is not None and x.dtype.kind in "iu" and wanted.kind in "iu"
        if isinstance(srcs[i], list | tuple) and (narrows or not x.size):
            arrays[i] = x.astype(wanted)
            if (lost := x[arrays[i] != x]).size:
                raise ValueError(f"array {i} holds {lost[0]}, which does not fit {wanted}")
    return arrays


def _batch_dims(shapes: list[Ints], axis: int, shape: IntsLike | None, out: Ints | None) -> Ints:
    rank = len(shapes[0])
    for i, dims in enumerate(shapes):
        if len(dims) != rank:
            raise ValueError(f"array {i} has {len(dims)} dims, but array 0 has {rank}")
    padded = largest = tuple(map(max, zip(*shapes, strict=True)))
    if shape is not None:
        padded = integers("shape", shape, rank)
        if min(padded, default=0) < 0:
            raise ValueError(f"shape is {padded}, but no size may be negative")
    elif out and len(out) == rank + 1:
        padded = out[:axis] + out[axis + 1 :]
    for dim, (n, room) in enumerate(zip(largest, padded, strict=True)):
        if n > room:
            i = [dims[dim] for dims in shapes].index(n)
            raise ValueError(f"array {i} has size {n} in dim {dim}, but there is room for {room}")
    dims = (*padded[:axis], len(shapes), *padded[axis:])
    if out and out != dims:
        raise ValueError(f"out has shape {out}, but the result has {dims}")
    return dims


class _Batch(NamedTuple):
    """Where the arrays go, and what lies around them."""

    axis: int
    left: bool
    fill: bytes

    def describe(self, descs: Sequence[MemoryDesc], dst: MemoryDesc) -> AssembleDesc:
        if descs[0].ndim < dst.ndim:
            descs = [with_unit_dim(desc, self.axis) for desc in descs]
        offsets = [
            [i if dim == self.axis else spare * self.left for dim, spare in enumerate(spares)]
            for i, spares in enumerate(map(operator.sub, dst.dims, desc.dims) for desc in descs)
        ]
        return AssembleDesc(descs, offsets, dst, fill=self.fill)

    def write(self, srcs: list[Array], dst: Array, *, fresh: bool) -> None:
        """Assemble, once the shapes have paid for a plan. Until then NumPy fills and assigns."""
        if not fresh:
            srcs = [x.copy() if share_bytes(x, dst) else x for x in srcs]
        saving = len(srcs) * _SAVED_PER_SOURCE + dst.nbytes * _SAVED_PER_BYTE
        primitive = plans.find(AssembleDesc, _describe, self, saving, srcs, dst, self.axis)
        if primitive and primitive._attempt(srcs, dst):
            return
        dst[...] = np.frombuffer(self.fill, dst.dtype)
        slots = dst.transpose(self.axis, *[dim for dim in range(dst.ndim) if dim != self.axis])
        cut: Any = (lambda n: slice(-n, None)) if self.left else slice
        for i, x in enumerate(srcs):
            if x.size:
                slots[i, *map(cut, x.shape)] = x


def _describe(descs: Sequence[MemoryDesc], dst: MemoryDesc, batch: _Batch) -> AssembleDesc:
    require_numpy_casts(descs, dst)
    return batch.describe(descs, dst)
