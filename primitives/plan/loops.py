"""The algebra of loops that engines share, as they regroup a plan's nests."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from memory import DataType
from primitives.plan.normalise import merge
from primitives.plan.steps import Action, Loop, Nest, Plan, Run
from primitives.plan.terms import Term, unpack

Loops: TypeAlias = tuple[Loop, ...]
T = TypeVar("T")

ONCE = Loop(1, 0, 0)
#: Makes a named tuple from all of its fields, in a third of the constructor's time.
new = tuple.__new__


class Conversion(NamedTuple):
    """Two types and, if it quantizes, the columns of the first element's scales on either side."""

    source: DataType
    target: DataType
    columns: tuple[int, int] | None
    #: Those of a computation, whose cursors start at the `columns`.
    terms: tuple[Term, ...] = ()
    saturates: bool = False

    @classmethod
    def of(cls, nest: Nest, plan: Plan) -> Conversion | None:
        """None for a copy or a fill."""
        if nest.src is None or nest.action is Action.COPY:
            return None
        columns = None if nest.action is Action.CAST else (nest.src_scale, nest.dst_scale)
        terms = unpack(nest.value) if nest.action is Action.COMPUTE else ()
        source = plan.srcs[nest.src].dtype
        source = DataType.u8 if source is DataType.bool else source
        return cls(
            source,
            plan.dsts[nest.dst].dtype,
            columns,
            terms,
            nest.action is Action.SATURATE,
        )


def shifted(nest: T, loop: Loop, steps: int) -> T:
    """An engine's nest, with its two offsets and its `conversion`, so many steps along a loop."""
    x: Any = nest
    if (conversion := x.conversion) and conversion.columns:
        src, dst = conversion.columns
        columns = src + steps * loop.src_scale, dst + steps * loop.dst_scale
        conversion = conversion._replace(columns=columns)
    src, dst = x.src_offset + steps * loop.src, x.dst_offset + steps * loop.dst
    moved: T = x._replace(src_offset=src, dst_offset=dst, conversion=conversion)
    return moved


def read_forwards(run: Run, loops: list[Loop]) -> tuple[Run, list[Loop]]:
    """The same move, where each loop that walked its source downwards starts from its other end."""
    turned = []
    for loop in loops:
        if loop.src < 0:
            src, dst = (loop.size - 1) * loop.src, (loop.size - 1) * loop.dst
            run = run._replace(src_offset=run.src_offset + src, dst_offset=run.dst_offset + dst)
            loop = Loop(loop.size, -loop.src, -loop.dst)
        turned.append(loop)
    return run, turned


def count(loops: Iterable[Loop]) -> int:
    total = 1
    for loop in loops:  # Half the time of a product over a list, and planning counts all the time.
        total *= loop[0]
    return total


def resized(loop: Loop, size: int) -> Loop:
    return new(Loop, (size, *loop[1:]))


def coarsened(loop: Loop, factor: int) -> Loop:
    """The loop in whole steps of `factor`. A remainder is left out."""
    size, src, dst, src_scale, dst_scale = loop
    return Loop(size // factor, factor * src, factor * dst, factor * src_scale, factor * dst_scale)


def simplified(loops: Iterable[Loop]) -> Loops:
    return merge([loop for loop in loops if loop.size > 1])


def split_alike(nests: Sequence[Loops]) -> list[Loops] | None:
    """Loops of equal counts, split so that all have the same sizes, if they can be."""
    periods = {1}
    for sizes in {tuple([loop.size for loop in reversed(loops)]) for loops in nests}:
        periods.update(itertools.accumulate(sizes, operator.mul))
    steps = list(itertools.pairwise(sorted(periods)))
    if any(outer % inner for inner, outer in steps):
        return None

    def split(loops: Loops) -> Loops:
        left, found = [loop for loop in loops if loop.size > 1], []
        for inner, outer in steps:
            found.append(resized(loop := left.pop(), outer // inner))
            if loop.size > outer // inner:
                left.append(coarsened(loop, outer // inner))
        return tuple(found[::-1])

    return [loops if len(loops) >= len(steps) else split(loops) for loops in nests]


def side_by_side(
    items: Iterable[T], place: Callable[[T], tuple[Hashable, int, int]]
) -> Iterator[list[T]]:
    """The rows in which each item begins where the one before it ends.

    `place` gives what a row's items have in common, and an item's offset and bytes.
    """
    row: list[T] = []
    end = None
    places = [(place(item), item) for item in items]
    for (walk, offset, nbytes), item in sorted(places, key=operator.itemgetter(0)):
        if row and end != (walk, offset):
            yield row
            row = []
        row.append(item)
        end = walk, offset + nbytes
    if row:
        yield row
