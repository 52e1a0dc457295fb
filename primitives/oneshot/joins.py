"""`concatenate`, `stack` and `ascontiguousarray`, with NumPy's signatures and results."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
import numpy.typing as npt

from memory import MemoryDesc
from memory.common.checks import Array, read_axis
from memory.geometry.footprints import share_bytes
from primitives import log
from primitives.engine import engine_of
from primitives.engines.cpu import native
from primitives.engines.cpu.schedule.processor import detect
from primitives.oneshot import plans
from primitives.oneshot.casting import require_numpy_casts, result_type
from primitives.oneshot.tensors import (
    as_destination,
    as_memory,
    as_numpy,
    needs_primitive,
    with_unit_dim,
)
from primitives.ops.concat import ConcatDesc

_PROTOCOLS = "__array__", "__array_interface__", "__array_struct__"
_INDEXERS = np.ndarray.__getitem__, np.memmap.__getitem__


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
    DLPack tensors are inputs too. With one that is packed, blocked or on a device, the result is a
    `Memory`.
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
    join: Any = np.stack if stacked else np.concatenate
    if any(map(_dispatches, [*arrays, out] if isinstance(arrays, list) else [arrays, out])):
        # Another library's function may lack a keyword that the caller has not used.
        given = {"axis": axis, "out": out, "dtype": dtype, "casting": casting}
        defaults = {"axis": 0, "out": None, "dtype": None, "casting": "same_kind"}
        return join(arrays, **{k: v for k, v in given.items() if not _is_same(v, defaults[k])})
    writable = isinstance(out, np.ndarray) and out.flags.writeable
    if isinstance(arrays, list):
        views = [_plain(x, out is not None) for x in arrays]
    else:
        views = _plain(arrays, False) if isinstance(arrays, np.ndarray) else arrays
    dst = np.asarray(out) if writable else out
    if (result := _join(views, axis, dst, dtype, casting, stacked)) is not None:
        return result if out is None else out
    if not (writable and isinstance(arrays, list | np.ndarray)):
        return join(arrays, axis, out, dtype=dtype, casting=casting)
    # NumPy may overwrite an input before it has read it, or write before it fails.
    np.copyto(dst, join(arrays, axis, np.empty_like(dst), dtype=dtype, casting=casting))
    return out


def _is_same(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


def _plain(x: Any, has_out: bool) -> Any:
    """The array that NumPy would make of `x`, as a plain one if its class has no say."""
    if not isinstance(x, np.ndarray | np.generic) and any(hasattr(x, way) for way in _PROTOCOLS):
        with contextlib.suppress(Exception):  # NumPy will raise it again, in its turn.
            x = np.asanyarray(x)
    if not isinstance(x, np.ndarray):
        return x
    # The result takes the class of the highest priority, and `stack` indexes its arrays.
    yields = x.__array_priority__ <= 0 and type(x).__getitem__ in _INDEXERS
    return np.asarray(x) if has_out or yields else x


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


def _make_contiguous(a: Any, dtype: Any = None, *, like: Any = None) -> Array:
    """For what is no plain array yet."""
    if like is not None:
        return np.ascontiguousarray(a, dtype, like=like)
    if isinstance(a := as_numpy(a), np.ndarray):
        return ascontiguousarray(np.asarray(a), dtype)
    return np.ascontiguousarray(a, dtype)


def _describe(descs: Sequence[MemoryDesc], whole: MemoryDesc, axis: int) -> ConcatDesc:
    require_numpy_casts(descs, whole)
    stacked = descs[0].ndim < whole.ndim
    return ConcatDesc([with_unit_dim(d, axis) if stacked else d for d in descs], axis, whole)


def _run_planned(saving: float, srcs: list[Array], axis: int, dst: Array) -> bool:
    if dst.dtype.kind in "mMSU":  # Dates and strings move as the integers of their size.
        if dst.itemsize not in (1, 2, 4, 8) or any(x.dtype != dst.dtype for x in srcs):
            return False
        *srcs, dst = (x.view(f"u{x.itemsize}") for x in [*srcs, dst])
    new_dim = axis if srcs[0].ndim < dst.ndim else -1
    primitive = plans.find(ConcatDesc, _describe, axis, saving, srcs, dst, new_dim)
    return primitive is not None and primitive._attempt(srcs, dst)


_make_contiguous.__qualname__ = "ascontiguousarray"  # For an error in its arguments.
_processor = detect()
_join, ascontiguousarray = native.join, native.ascontiguousarray
native.set_up_joins(
    native.ISAS.index(_processor.isa),
    *_processor.figures,
    share_bytes,
    _run_planned,
    _make_contiguous,
)
