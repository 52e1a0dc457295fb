"""Whatever a one-shot function is given, as an array or a `Memory`."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from memory import Memory, MemoryDesc
from memory.common.checks import Array, require_unmasked
from memory.interop import dlpack
from memory.interop.buffers import HOST
from primitives.engine import engine_of


def needs_primitive(x: object) -> bool:
    """Whether `x` is a tensor that no NumPy array can view: blocked, packed, or on a device."""
    if isinstance(x, Memory):
        return x.device != HOST or not x.desc.is_plain or x.desc.dtype.bits == 4
    return _dlpack_device(x) not in (None, HOST)


def as_numpy(x: Any) -> Any:
    """A host's DLPack tensor as an array over the same bytes. NumPy may judge anything else."""
    if (
        hasattr(x, "__array_function__")
        or not hasattr(x, "__dlpack__")
        or isinstance(x, np.generic)
    ):
        return x
    if (array := dlpack.host_array(x)) is not None:
        return array
    try:
        array = np.asarray(as_memory(x))
    except (TypeError, ValueError):
        return x
    return array.reshape(()) if getattr(x, "shape", None) == () else array


def as_memory(x: Any) -> Memory:
    """Any tensor as a `Memory`. One on a device is made ready for its engine's default stream."""
    if isinstance(x, Memory):
        return x
    if (device := _dlpack_device(x)) not in (None, HOST):
        return Memory.from_array(x, stream=engine_of(device).dlpack_stream(None))
    if isinstance(x, np.ndarray) or not dlpack.is_producer(x):
        require_unmasked(x)
        x = describable(np.asarray(x))
    return Memory.from_array(x)


def describable(x: Array) -> Array:
    """`x`, or a copy if it has another byte order, or strides that are no whole elements."""
    whole = x.flags.forc or not any(stride % x.itemsize for stride in x.strides)
    return x if whole and x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


def as_destination(out: Any) -> Memory:
    """Like `as_memory`, but never a converted copy, which would swallow the result."""
    if isinstance(out, np.ndarray):
        return Memory.from_array(out)
    if not dlpack.is_producer(out):
        raise TypeError(
            f"out must be a Memory, an array or a DLPack tensor, not {type(out).__name__}"
        )
    return as_memory(out)


def _dlpack_device(x: object) -> Any:
    if not isinstance(x, np.ndarray) and hasattr(x, "__dlpack_device__"):
        with contextlib.suppress(TypeError, ValueError):  # Some lend only certain types.
            return dlpack.device_of(x)
    return None


def with_unit_dim(desc: MemoryDesc, axis: int) -> MemoryDesc:
    """The same tensor with one more dim, of size 1, at `axis`."""
    return desc.reshape((*desc.dims[:axis], 1, *desc.dims[axis:]))
