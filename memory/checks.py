"""Limits, and the reading of integer arguments."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Iterable
from typing import SupportsIndex, TypeAlias

Ints: TypeAlias = tuple[int, ...]
IntsLike: TypeAlias = Iterable[SupportsIndex]

MAX_DIMS = 12
MAX_BLOCKS = 12
MAX_BYTES = 2**62


def integer(name: str, value: SupportsIndex) -> int:
    """`value` as a Python integer, or an error that names it."""
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {reprlib.repr(value)}") from None


def integers(name: str, values: IntsLike, rank: int | None = None) -> Ints:
    """`values` as Python integers, one for each of `rank` dims if that is given."""
    try:
        found = tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(
            f"{name} must be a sequence of integers, not {reprlib.repr(values)}"
        ) from None
    if rank is not None and len(found) != rank:
        raise ValueError(f"{name} has {len(found)} entries, but the tensor has {rank} dims")
    return found
