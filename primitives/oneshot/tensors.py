"""What the one-shot functions share: how they read their arguments, and how they log."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from memory import DataType, Memory, MemoryDesc, dlpack
from memory.buffers import HOST
from memory.dtypes import INTEGERS, REALS
from primitives import log
from primitives.engine import Engine, get_engine


def needs_primitive(x: object) -> bool:
    """Whether `x` is a tensor that no NumPy array can view: blocked, or on a device."""
    if isinstance(x, Memory):
        return x.device != HOST or not x.desc.is_plain
    return _dlpack_device(x) not in (None, HOST)


def as_numpy(x: Any) -> Any:
    """A host's DLPack tensor as an array over the same bytes. NumPy may judge anything else."""
    if hasattr(x, "__array_function__") or not hasattr(x, "__dlpack__"):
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
    return Memory.from_array(x if dlpack.is_producer(x) else np.asarray(x))


def as_destination(out: Any) -> Memory:
    """Like `as_memory`, but never a converted copy, which would swallow the result."""
    if not dlpack.is_producer(out):
        raise TypeError(
            f"out must be a Memory, an array or a DLPack tensor, not {type(out).__name__}"
        )
    return as_memory(out)


def report(function: str, result: object, start: float) -> None:
    """Log a call that began at `start`. It may have run no primitive, which would log itself."""
    if log.on and isinstance(result, np.ndarray):
        speed = log.speed(result.nbytes, time.perf_counter() - start)
        log.report("execute", f"{function} into {result.shape} {result.dtype}", speed)


def _dlpack_device(x: object) -> Any:
    if not isinstance(x, np.ndarray) and hasattr(x, "__dlpack_device__"):
        with contextlib.suppress(TypeError, ValueError):  # Some lend only certain types.
            return dlpack.device_of(x)
    return None


def engine_of(device: str) -> Engine:
    """The engine that works on a `Memory.device`."""
    name, _, index = device.partition(":")
    return get_engine(name, device=int(index or 0))


def with_unit_dim(desc: MemoryDesc, axis: int) -> MemoryDesc:
    """The same tensor with one more dim, of size 1, at `axis`."""
    return desc.reshape((*desc.dims[:axis], 1, *desc.dims[axis:]))


def result_type(
    sources: Sequence[DataType], out: Memory | None, dtype: Any, casting: Any, *, by_numpy: bool
) -> DataType:
    """The type that NumPy would give a result, if the casts to it can be done as NumPy's are."""
    if out is not None:
        if dtype is not None:
            raise TypeError("out and dtype were both given, but only one may be")
        dtype = out.desc.dtype.numpy
    elif dtype is None:
        dtype = np.result_type(*[source.numpy for source in sources])
    target = DataType(np.dtype(dtype))
    for source in sources:
        if not np.can_cast(source.numpy, target.numpy, casting):
            raise TypeError(f"cannot cast from {source} to {target} by the rule {casting!r}")
        rounds_alike = source is DataType.f32 and target in REALS - INTEGERS
        if not (by_numpy or rounds_alike or casts_like_numpy(source, target)):
            raise TypeError(
                f"NumPy's cast from {source} to {target} is not available for blocked tensors or "
                "on a device: convert with reorder, which rounds and saturates"
            )
    return target


@functools.cache
def casts_like_numpy(source: DataType, target: DataType) -> bool:
    """Whether a primitive gives NumPy's result. Where values may not fit, NumPy wraps or warns."""
    if source is target or (source, target) == (DataType.f32, DataType.bf16):
        return True
    return source in REALS and target in REALS and np.can_cast(source.numpy, target.numpy, "safe")
