"""Limits, and the reading of arguments, so that one fault has one wording everywhere."""

from __future__ import annotations

import itertools
import operator
import reprlib
import sys
from collections.abc import Iterable, Sized
from typing import Any, SupportsIndex, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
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


def listed(arrays: Iterable[T]) -> list[T]:
    """The arrays of a call, of which an iterator may give only so many."""
    if isinstance(arrays, Sized):
        return list(arrays)
    return list(at_most(MAX_TENSORS, arrays, "an iterator may give up to {:,} arrays"))


def about(count: int, values: Iterable[T]) -> tuple[list[T], str]:
    """`values` that ought to number `count`, and how many they are, even if they never end."""
    if isinstance(values, list | tuple):
        return list(values), str(len(values))
    found = list(itertools.islice(values, count + 1))
    return found, f"more than {count}" if len(found) > count else str(len(found))


def has_masked_element(x: object) -> bool:
    """Whether `x` is a masked array that hides a value, or a list that holds one."""
    if isinstance(x, np.ndarray):
        mask = getattr(x, "_mask", None)
        return mask is not None and bool(np.count_nonzero(mask))
    if not isinstance(x, list | tuple) or "numpy.ma" not in sys.modules:
        return False
    for _ in range(MAX_DIMS):  # Level by level, so that numbers cost no call each.
        kinds = set(map(type, x))
        subclasses = tuple([kind for kind in kinds - {np.ndarray} if issubclass(kind, np.ndarray)])
        if subclasses and any(has_masked_element(y) for y in x if isinstance(y, subclasses)):
            return True
        if kinds.isdisjoint((list, tuple)):
            break
        rows = {id(y): y for y in x if isinstance(y, list | tuple)}
        x = list(itertools.chain.from_iterable(rows.values()))
    return False


def require_unmasked(x: object, name: str = "the array") -> None:
    """Refuse what would have its hidden values read as data."""
    if has_masked_element(x):
        raise ValueError(
            f"{name} has masked elements, and a tensor has no mask: pass x.filled(value), "
            "or x.data for the values under the mask"
        )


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
    """Refuse a `value` that is no `kind`. A class may say `_where_from` one comes."""
    if not isinstance(value, kind):
        remedy = f": {source}" if (source := getattr(kind, "_where_from", "")) else ""
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}{remedy}")


def name_among(role: str, index: int, among: Sized) -> str:
    """What an error calls a tensor: "source 2", or "the source" where there is just one."""
    return f"{role} {index}" if len(among) > 1 else f"the {role}"
