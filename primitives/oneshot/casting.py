"""NumPy's rules for a result's type, and where a primitive's arithmetic agrees with them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from memory import DataType, Memory, MemoryDesc
from memory.dtypes import INTEGERS, REALS
from primitives.errors import Unimplemented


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
    target = as_numpy_reads(dtype)
    for source in sources:
        if not np.can_cast(source.numpy, target.numpy, casting):
            read = f": NumPy reads {dtype!r} as {target.numpy}" * (
                isinstance(dtype, str) and dtype != target.numpy.name
            )
            raise TypeError(f"cannot cast from {source} to {target} by the rule {casting!r}{read}")
        rounds_alike = source is DataType.f32 and target in REALS - INTEGERS
        if not (by_numpy or rounds_alike or casts_like_numpy(source, target)):
            raise TypeError(
                f"NumPy's cast from {source} to {target} is not available for blocked tensors or "
                "on a device: convert with reorder, which rounds and saturates"
            )
    return target


def as_numpy_reads(dtype: Any) -> DataType:
    """NumPy's short names count bytes, and so mean something else than the library's."""
    try:
        return DataType(np.dtype(dtype))
    except (TypeError, ValueError) as error:
        ours = None
        with contextlib.suppress(ValueError):
            ours = DataType(dtype)
        if ours is None:
            raise
        read = np.dtype(dtype) if isinstance(error, ValueError) else "unknown"
        raise type(error)(
            f"dtype is read by NumPy here, to which {dtype!r} is {read}: say {ours.numpy.name!r}"
        ) from None


def require_numpy_casts(srcs: Sequence[MemoryDesc], dst: MemoryDesc) -> None:
    """Refuse a plan that would not give NumPy's results."""
    for src in srcs:
        if not casts_like_numpy(src.dtype, dst.dtype):
            raise Unimplemented(f"NumPy casts from {src.dtype} to {dst.dtype} in its own way")


@functools.cache
def casts_like_numpy(source: DataType, target: DataType) -> bool:
    """Whether a primitive gives NumPy's result. Where values may not fit, NumPy wraps or warns."""
    if source is target or (source, target) == (DataType.f32, DataType.bf16):
        return True
    return source in REALS and target in REALS and np.can_cast(source.numpy, target.numpy, "safe")
