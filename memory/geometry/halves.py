"""Strided half bytes, in NumPy. Offsets and strides count them, and an even one is a low half."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from memory.common.checks import Array
from memory.geometry.footprints import reach


def read_halves(buffer: Array, offset: int, sizes: Sequence[int], strides: Sequence[int]) -> Array:
    """A byte for each."""
    return _spread(buffer, offset, sizes, strides)[2]


def write_halves(
    buffer: Array, offset: int, sizes: Sequence[int], strides: Sequence[int], values: Array
) -> None:
    """Only bytes that change are written, since those in the gaps may be another thread's."""
    span, halves, view = _spread(buffer, offset, sizes, strides)
    before = halves[:, 0] | halves[:, 1] << 4
    view[...] = values & 15
    after = halves[:, 0] | halves[:, 1] << 4
    np.copyto(span, after, where=after != before)


def _spread(
    buffer: Array, offset: int, sizes: Sequence[int], strides: Sequence[int]
) -> tuple[Array, Array, Array]:
    """The bytes within reach, a copy with their halves apart, and the view of that."""
    first, end = reach(sizes, strides, 1)
    start = (offset + first) // 2
    span = buffer[start : (offset + end + 1) // 2] if end else buffer[:0]
    halves = np.stack([span & 15, span >> 4], axis=1)
    at = offset - 2 * start if end else 0
    return span, halves, np.ndarray(sizes, np.uint8, halves, at, [s * bool(end) for s in strides])
