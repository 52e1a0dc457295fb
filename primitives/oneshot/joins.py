"""`concatenate` and `stack`, with NumPy's signatures and results."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
import numpy.typing as npt

from memory import MemoryDesc
from memory.checks import read_axis
from memory.dtypes import Array
from memory.footprints import share_bytes
from primitives import log
from primitives.engine import engine_of
from primitives.engines.cpu import _tensor_primitives as native
from primitives.engines.cpu.processor import detect
from primitives.oneshot.accounts import account
from primitives.oneshot.casting import result_type
from primitives.oneshot.tensors import (
    as_destination,
    as_memory,
    as_numpy,
    needs_primitive,
    with_unit_dim,
)
from primitives.ops.concat import ConcatDesc


def concatenate(
    arrays: Any,
    /,
    axis: SupportsIndex | None = 0,
    out: Any = None,
    *,
    dtype: npt.DTypeLike | None = None,
    casting: str = "same_kind",
) -> Any:
    """Join arrays along an axis that they have, as `np.concatenate` does.

    `out` may overlap the inputs, and an input that already lies in its place there is not moved.
    DLPack tensors are inputs too. If any is on a device or blocked, the result is a `Memory`.
    """
    if not log.on and (result := _join(arrays, axis, out, dtype, casting, False)) is not None:
        return result
    return _general(arrays, axis, out, dtype, casting, False)


def stack(
    arrays: Any,
    axis: SupportsIndex = 0,
    out: Any = None,
    *,
    dtype: npt.DTypeLike | None = None,
    casting: str = "same_kind",
) -> Any:
    """Join arrays of one shape along a new axis, as `np.stack` does. See `concatenate`."""
    if not log.on and (result := _join(arrays, axis, out, dtype, casting, True)) is not None:
        return result
    return _general(arrays, axis, out, dtype, casting, True)


def _general(arrays: Any, axis: Any, out: Any, dtype: Any, casting: Any, stacked: bool) -> Any:
    if isinstance(arrays, (list, tuple)) and any(map(needs_primitive, [*arrays, out])):
        return _by_primitive(arrays, axis, out, dtype, casting, stacked)
    start = time.perf_counter()
    result = _on_host(arrays, axis, out, dtype, casting, stacked)
    log.report_result("stack" if stacked else "concatenate", result, start)
    return result if out is None or hasattr(out, "__array_function__") else out


def _on_host(arrays: Any, axis: Any, out: Any, dtype: Any, casting: Any, stacked: bool) -> Any:
    """Views the inputs as arrays, and leaves to NumPy what the native code declines even then."""
    out = as_numpy(out)
    if isinstance(arrays, Sequence) and not isinstance(arrays, str | bytes):
        arrays = [as_numpy(x) for x in arrays]
    else:
        arrays = as_numpy(arrays)
    if (result := _join(arrays, axis, out, dtype, casting, stacked)) is not None:
        return result
    join: Any = np.stack if stacked else np.concatenate
    writable = isinstance(out, np.ndarray) and out.flags.writeable
    if not (writable and isinstance(arrays, list | np.ndarray)) or any(
        map(_dispatches, [*arrays, out])
    ):
        return join(arrays, axis, out, dtype=dtype, casting=casting)
    # With `out`, subclasses have no say in the result.
    views, dst = (
        [np.asarray(x) if isinstance(x, np.ndarray) else x for x in arrays],
        np.asarray(out),
    )
    if _join(views, axis, dst, dtype, casting, stacked) is None:
        # NumPy may overwrite an input before it has read it, or write before it fails.
        np.copyto(dst, join(arrays, axis, np.empty_like(dst), dtype=dtype, casting=casting))
    return out


def _dispatches(x: object) -> bool:
    """Whether `x` has its own idea of NumPy's functions."""
    default = np.ndarray.__array_function__
    return getattr(type(x), "__array_function__", default) is not default


def _by_primitive(arrays: Any, axis: Any, out: Any, dtype: Any, casting: Any, stacked: bool) -> Any:
    srcs = [as_memory(x) for x in arrays]
    if not srcs:
        raise ValueError("there are no arrays to join")
    if stacked:
        axis = read_axis(axis, srcs[0].desc.ndim + 1)
        srcs = [src.view(with_unit_dim(src.desc, axis)) for src in srcs]
    elif axis is None:
        srcs, axis = [src.view(src.desc.reshape([-1])) for src in srcs], 0
    descs = [src.desc for src in srcs]
    dst = None if out is None else as_destination(out)
    types = list(dict.fromkeys([desc.dtype for desc in descs]))
    dtype = result_type(types, dst, dtype, casting, by_numpy=False)
    op = ConcatDesc(descs, axis, dst.desc if dst else None, dtype=dtype)
    result = op.init(engine_of(srcs[0].device)).build().execute(srcs, dst)
    return result if out is None else out


def _run_planned(digest: int, saving: float, srcs: list[Array], axis: int, dst: Array) -> bool:
    def describe(descs: Sequence[MemoryDesc], whole: MemoryDesc) -> ConcatDesc:
        stacked = srcs[0].ndim < dst.ndim
        return ConcatDesc([with_unit_dim(d, axis) if stacked else d for d in descs], axis, whole)

    return account((digest, axis)).run(saving, srcs, dst, describe)


_processor = detect()
_join = native.make_join(
    native.ISAS.index(_processor.isa),
    _processor.l1,
    _processor.last_level,
    share_bytes,
    _run_planned,
)
