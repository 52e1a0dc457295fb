"""Strided sets of bytes. Their addresses are only compared, so any device's will do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from memory.buffers import array_at
from memory.checks import Ints
from memory.dtypes import Array

# The exact question is NP-hard. Real layouts take a few steps; the rest count as overlapping.
_MAX_STEPS = 100_000

#: Footprints are never read, so any address will do that leaves room on both sides.
ANYWHERE = 1 << 62


def footprint(address: int, counts: Sequence[int], strides: Sequence[int], width: int) -> Array:
    """A stand-in for pieces of `width` bytes at strided addresses. It must never be read."""
    return array_at(address, (*counts, width), (*strides, 1))


def share_bytes(a: Array, b: Array) -> bool:
    """Whether two footprints have a byte in common."""
    try:
        return np.shares_memory(a, b, max_work=_MAX_STEPS)  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return True


def collide(counts: Ints, strides: Ints, width: int) -> bool:
    """Whether any two of the strided pieces of `width` have an address in common."""
    span = width
    for stride, count in sorted(zip(map(abs, strides), counts, strict=True)):
        if count > 1 and stride < span:
            break
        span += (count - 1) * stride
    else:
        return False
    # Dims interleave, which may still be harmless. By translation, a collision has a first dim
    # in which one piece has index zero and the other does not.
    pieces = footprint(ANYWHERE, counts, strides, width)
    for _ in counts:
        if share_bytes(pieces[:1], pieces[1:]):
            return True
        pieces = pieces[0]
    return False
