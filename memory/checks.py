"""Limits, and the reading of arguments, so that one fault has one wording everywhere."""

from __future__ import annotations

import itertools
import operator
import reprlib
from collections.abc import Iterable, Sized
from typing import SupportsIndex, TypeAlias, TypeVar

import numpy as np

Ints: TypeAlias = tuple[int, ...]
IntsLike: TypeAlias = Iterable[SupportsIndex]

MAX_DIMS = 12
MAX_BLOCKS = 12
MAX_BYTES = 2**62
MAX_TENSORS = 1_000_000

T = TypeVar("T")


def at_most(limit: int, values: Iterable[T], rule: str) -> tuple[T, ...]:
    """`values`, or an error that cites `rule.format(limit)`, even if they never end."""
    found = tuple(itertools.islice(values, limit + 1))
    if len(found) > limit:
        count = f"{len(values):,}" if isinstance(values, list | tuple) else "more"
        raise ValueError(f"{rule.format(limit)}, not {count}")
    return found


def integer(name: str, value: SupportsIndex) -> int:
    """`value` as a Python integer, or an error that names it."""
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {reprlib.repr(value)}") from None


def integers(name: str, values: IntsLike, rank: int | None = None) -> Ints:
    """`values` as Python integers, one for each of `rank` dims if that is given."""
    try:
        found = tuple(map(operator.index, itertools.islice(values, MAX_TENSORS + 1)))
    except TypeError:
        raise TypeError(
            f"{name} must be a sequence of integers, not {reprlib.repr(values)}"
        ) from None
    if len(found) > MAX_TENSORS:
        raise ValueError(f"{name} has more than {MAX_TENSORS:,} entries")
    if rank is not None and len(found) != rank:
        raise ValueError(f"{name} has {len(found)} entries, but the tensor has {rank} dims")
    return found


def read_axis(axis: SupportsIndex, rank: int, name: str | None = None) -> int:
    """An axis as a dim, counted from the end if it is negative."""
    axis = integer("axis", axis)
    if not -rank <= axis < rank:
        raise np.exceptions.AxisError(axis, rank, name)
    return axis % rank


def require_type(name: str, value: object, kind: type) -> None:
    """Refuse a `value` that is no `kind`."""
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


def name_among(role: str, index: int, among: Sized) -> str:
    """What an error calls a tensor: "source 2", or "the source" where there is just one."""
    return f"{role} {index}" if len(among) > 1 else f"the {role}"
