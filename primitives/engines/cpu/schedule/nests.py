"""Nests for the cache: loops outside a tile, a tile's rows, and loops within a row."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from primitives.engines.cpu.native import CONSTANTS
from primitives.engines.cpu.schedule.processor import LINE
from primitives.plan import Loop, Nest, Plan, Run
from primitives.plan.loops import Conversion, count, split_alike

_PATTERN = 4 * LINE


class TiledNest(NamedTuple):
    """A nest whose loops have their roles."""

    src: int
    dst: int
    src_offset: int
    dst_offset: int
    #: The loops that a loop group's nests walk together. The last counts rows, which go by tiles.
    shared: tuple[Loop, ...]
    #: The loops within one row.
    inner: tuple[Loop, ...]
    #: What is contiguous on both sides: bytes, or in a conversion elements.
    run: Loop
    conversion: Conversion | None = None
    #: The rows that a tile needs to use whole cache lines.
    least_rows: int = 1

    @property
    def src_width(self) -> int:
        return self.run.size * self.run.src

    @property
    def dst_width(self) -> int:
        return self.run.size * self.run.dst

    @property
    def inner_size(self) -> int:
        return count(self.inner)

    @property
    def row_bytes(self) -> int:
        """What one row holds, on the wider side."""
        size, src, dst, _, _ = self.run
        return size * max(src, dst) * (self.inner_size if self.inner else 1)

    @property
    def shares_no_lines(self) -> bool:
        """Whether its rows make long stretches on both sides, without any other nest."""
        rows, src, dst, runs = self.shared[-1], self.src_width, self.dst_width, self.inner_size
        dense = rows.src in (src, runs * src) and rows.dst in (dst, runs * dst)
        return dense and rows.size * min(src, dst) >= 16 * LINE

    def as_run(self, nbytes: int) -> Run:
        _, src_strides, dst_strides, _, _ = zip(*self.shared, strict=True)
        return Run(*self[:4], nbytes, src_strides, dst_strides)

    def unrolled(self) -> list[Run]:
        """Each run of the inner tile by itself."""
        src, dst, src_offset, dst_offset, *rest = self.as_run(self.run.size)
        places = [(src_offset, dst_offset)]
        for size, src_step, dst_step, _, _ in self.inner:
            places = [(s + i * src_step, d + i * dst_step) for s, d in places for i in range(size)]
        return [Run._make((src, dst, *place, *rest)) for place in places]


class Patterns:
    """A plan's fill values, each repeated over a few lines. A fill is a copy from there."""

    def __init__(self, nests: Iterable[Nest]) -> None:
        self.offsets: dict[bytes, int] = {}
        for nest in nests:
            if nest.src is None:
                self.offsets.setdefault(nest.value, len(self.offsets) * _PATTERN)
        self.data = b"".join([(value * _PATTERN)[:_PATTERN] for value in self.offsets])


def nests_of(step: Nest, plan: Plan, patterns: Patterns) -> Iterator[TiledNest]:
    """A step as a nest whose loops are all shared, or a long fill as two."""
    _, src, dst, src_offset, dst_offset, loops, _, _, value = step
    target = plan.dsts[dst].dtype
    source = target if src is None else plan.srcs[src].dtype
    run = Loop(1, source.itemsize, target.itemsize)
    if loops and loops[-1].dst == run.dst and (src is None or loops[-1].src == run.src):
        loops, run = loops[:-1], loops[-1]
    nbytes = run.size * run.dst
    if src is None:
        start = patterns.offsets[value]
        repeats, rest = divmod(nbytes, _PATTERN)
        if repeats:
            shared = (*loops, Loop(repeats, 0, _PATTERN)) if repeats > 1 else loops
            yield TiledNest(CONSTANTS, dst, start, dst_offset, shared, (), Loop(_PATTERN, 1, 1))
        if rest:
            dst_offset += repeats * _PATTERN
            yield TiledNest(CONSTANTS, dst, start, dst_offset, loops, (), Loop(rest, 1, 1))
    elif conversion := Conversion.of(step, plan):
        yield TiledNest(src, dst, src_offset, dst_offset, loops, (), run, conversion)
    else:
        yield TiledNest(src, dst, src_offset, dst_offset, loops, (), Loop(nbytes, 1, 1))


def power_of_two(n: int) -> int:
    """The largest one that is at most `n`, and 1 at least."""
    return 1 << max(n.bit_length() - 1, 0)


def grouped(nests: Iterable[TiledNest]) -> Iterator[list[TiledNest]]:
    """Nests that can walk the same loops, in the destinations' order.

    Any such nests may share a loop group, and those that share cache lines need to.
    """
    by_rows: dict[int, list[TiledNest]] = {}
    for nest in nests:
        by_rows.setdefault(count(nest.shared), []).append(nest)
    for candidates in by_rows.values():
        alike = split_alike([nest.shared for nest in candidates]) if candidates[1:] else None
        groups: dict[tuple[int, ...], list[TiledNest]] = {}
        for i, nest in enumerate(candidates):
            nest = nest._replace(shared=alike[i]) if alike else nest
            groups.setdefault(tuple([loop.size for loop in nest.shared]), []).append(nest)
        for group in groups.values():
            yield sorted(group, key=lambda nest: (nest.dst, nest.dst_offset))
