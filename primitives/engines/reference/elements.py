"""Elements of any type, read, rounded and written in NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from memory import DataType, Memory
from memory.common.checks import Array
from memory.dtypes import CARRIERS, INTEGERS, limits
from memory.geometry.halves import read_halves, write_halves

#: Each is a size and a stride, as a plan counts them.
Loops: TypeAlias = Sequence[tuple[int, int]]


def read(memory: Memory, dtype: DataType, offset: int, loops: Loops) -> Array:
    """A view, or of a 4-bit type a copy. NumPy refuses one that leaves the buffer."""
    sizes, strides = [size for size, _ in loops], [stride for _, stride in loops]
    if dtype.bits == 4:
        start = memory.desc.offset + offset
        return read_halves(memory.buffer, start, sizes, strides).view(dtype.numpy)
    start = memory.origin - memory.ptr + offset
    return np.ndarray(sizes, dtype.numpy, memory.buffer, start, strides)


def write(memory: Memory, dtype: DataType, offset: int, loops: Loops, values: Array) -> None:
    """Stores the bits of `values`, which have that type."""
    if dtype.bits == 4:
        sizes, strides = [size for size, _ in loops], [stride for _, stride in loops]
        write_halves(memory.buffer, memory.desc.offset + offset, sizes, strides, _bits(values))
    else:
        _bits(read(memory, dtype, offset, loops))[...] = _bits(values)


def _bits(x: Array) -> Array:
    return np.asarray(x).view(f"u{x.itemsize}" if x.itemsize <= 8 else f"V{x.itemsize}")


def rounded(x: Array, to: DataType) -> Array:
    """Floats in a real type: half to even, and in an integer type saturated, with 0 for NaN."""
    if to not in INTEGERS:
        return x.astype(to.numpy)
    # The largest integer may have no float of its own, but the power of two above it has.
    bounds, x = np.iinfo(to.numpy), np.rint(np.nan_to_num(x))
    above = x >= float(bounds.max + 1)
    whole = np.where(above, 0, np.maximum(x, bounds.min)).astype(to.numpy)
    return np.where(above, to.numpy.type(bounds.max), whole)


def narrowed(x: Array, to: DataType) -> Array:
    """From a type's carrier to the type. Those of 4 bits saturate, with 0 for NaN."""
    if to.bits == 4:
        x = np.clip(np.where(x == x, x, 0), *limits(to)).astype(CARRIERS[to].numpy)
    return x.astype(to.numpy, copy=False)
