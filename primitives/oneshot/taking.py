"""`take`, with NumPy's signature, results and errors."""

from __future__ import annotations

import math
from typing import Any, SupportsIndex

import numpy as np

from memory import MemoryDesc
from memory.common.checks import MAX_DIMS, Array, Ints
from memory.dtypes import BY_NUMPY
from primitives.oneshot import plans
from primitives.oneshot.tensors import as_numpy
from primitives.ops.indexed import GatherDesc
from primitives.runtime.primitive import Primitive

#: Roughly the nanoseconds that a gather saves over NumPy, and what the way to it costs.
_SAVED_PER_RUN, _SAVED_PER_BYTE, _DETOUR = 1.5, 0.02, 3000


def take(
    a: Any, indices: Any, axis: SupportsIndex | None = None, out: Any = None, mode: str = "raise"
) -> Any:
    """The slices of `a` along `axis` that `indices` name, as `np.take` gives them.

    DLPack tensors on the host are inputs too, and `out` may overlap `a`.
    """
    if type(a) is not np.ndarray:
        a = as_numpy(a)
    if type(indices) is not np.ndarray:
        indices = as_numpy(indices)
    dst = out if out is None or type(out) is np.ndarray else as_numpy(out)
    if (
        type(a) is np.ndarray
        and a.ndim
        and a.size
        and (result := _gathered(a, indices, axis, dst, mode)) is not None
    ):
        return result if out is None else out
    if isinstance(dst, np.ndarray) and isinstance(a, np.ndarray) and np.may_share_memory(a, dst):
        a = a.copy()
    by_numpy: Any = np.ndarray.take if type(a) is np.ndarray else np.take
    result = by_numpy(a, indices, axis, dst, mode)
    return result if out is None else out


def _gathered(a: Array, given: Any, axis: Any, out: Any, mode: str) -> Array | None:
    """None where NumPy does as well, or has an error to word."""
    if type(given) is not np.ndarray and not isinstance(given, list | tuple | range):
        return None
    if axis is None and a.flags.c_contiguous:
        a, axis = a.reshape(-1), 0
    if not (type(axis) is int or isinstance(axis, np.integer)) or not -a.ndim <= axis < a.ndim:
        return None
    axis, count = int(axis) % a.ndim, given.size if type(given) is np.ndarray else len(given)
    runs, nbytes = count * math.prod(a.shape[:axis]), count * a.nbytes // a.shape[axis]
    # NumPy would first copy all of a table that is not contiguous.
    saving = runs * _SAVED_PER_RUN + _SAVED_PER_BYTE * (
        nbytes if a.flags.c_contiguous else 4 * a.nbytes
    )
    if (
        saving < _DETOUR
        or a.dtype not in BY_NUMPY
        or a.ndim > MAX_DIMS
        or mode not in ("raise", "wrap", "clip")
    ):
        return None
    indices = np.asarray(given)
    if indices.dtype.kind not in "iu" or indices.size < 2:
        return None
    if indices.dtype not in (np.int32, np.int64):
        indices = indices.astype(np.int64)
    if mode != "raise":
        size = np.int64(a.shape[axis])
        indices = indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)
    shape = (*a.shape[:axis], *indices.shape, *a.shape[axis + 1 :])
    if out is not None and not (
        type(out) is np.ndarray and (out.shape, out.dtype) == (shape, a.dtype) and out.flags.carray
    ):
        return None
    structure = a.shape, a.strides, a.dtype, axis, indices.dtype, (indices.size - 1).bit_length()
    if any(step % a.itemsize for step in a.strides) or not (
        primitive := plans.earned(saving, _plan, *structure)
    ):
        return None
    result = np.empty(shape, a.dtype) if out is None else out
    dst = result.reshape(*a.shape[:axis], indices.size, *a.shape[axis + 1 :])
    primitive.execute([a, indices.ravel()], dst)
    return result


def _plan(
    dims: Ints, steps: Ints, dtype: np.dtype[Any], axis: int, index_type: np.dtype[Any], bits: int
) -> Primitive:
    table, indices = MemoryDesc._strided(dims, steps, dtype), MemoryDesc((1 << bits,), index_type)
    return GatherDesc(table, indices, axis).init(runtime_dims=[axis]).build()
