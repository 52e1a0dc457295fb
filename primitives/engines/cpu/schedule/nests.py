"""Nests for the cache: loops outside a tile, a tile's rows, and loops within a row."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from memory.common.checks import Ints
from primitives.engines.cpu.native import CONSTANTS
from primitives.engines.cpu.schedule.processor import LINE
from primitives.plan import Loop, Nest, Plan, Run
from primitives.plan.formulas import cut
from primitives.plan.loops import Conversion, Loops, count, new, resized

#: A side is the place of its stride in a loop.
NEITHER, SRC, DST = 0, 1, 2
size_of, src_of, dst_of = map(operator.itemgetter, range(3))
_PATTERN = 4 * LINE


class TiledNest(NamedTuple):
    """A nest whose loops have their roles."""

    src: int
    dst: int
    src_offset: int
    dst_offset: int
    #: The loops that the nests of a group walk together. The last counts rows, which go by tiles.
    shared: Loops
    #: The loops within one row: the inner tile.
    inner: Loops
    #: What is contiguous on both sides: bytes, or in a conversion elements.
    run: Loop
    conversion: Conversion | None = None
    #: The rows of a tile.
    tile: int = 1

    def width(self, side: int) -> int:
        """The bytes of its run on one side."""
        return self.run.size * self.run[side]

    @property
    def row_bytes(self) -> int:
        """What one row holds, on the wider side."""
        return self.run.size * max(self.run.src, self.run.dst) * count(self.inner)

    @property
    def counts(self) -> Ints:
        return tuple(map(size_of, self.shared))

    @property
    def loops(self) -> list[Loop]:
        """The loops of one tile, its rows first."""
        return [resized(self.shared[-1], self.tile), *self.inner]

    def as_run(self) -> Run:
        """For the native builder, to which a conversion's run is one element."""
        src, dst, src_offset, dst_offset, shared, _, run, conversion, _ = self
        ins, outs = tuple(map(src_of, shared)), tuple(map(dst_of, shared))
        nbytes = run.dst if conversion else run.size
        return new(Run, (src, dst, src_offset, dst_offset, nbytes, ins, outs))

    def as_bits(self, width: int) -> TiledNest:
        """As a move of runs of `width`, which take in what is contiguous on both sides."""
        src, dst, src_offset, dst_offset, shared, inner, _, conversion, tile = self
        if conversion and conversion.columns:
            shared, inner = [tuple([Loop(*x[:3]) for x in loops]) for loops in (shared, inner)]
        left = {(x.src, x.dst): x for x in inner if x.src or x.dst}
        while (width, width) in left:
            width *= left.pop((width, width)).size
        inner, run = tuple(left.values()), new(Loop, (width, 1, 1, 0, 0))
        return new(TiledNest, (src, dst, src_offset, dst_offset, shared, inner, run, None, tile))

    def unrolled(self) -> list[Run]:
        """Each run of the inner tile by itself."""
        run, starts = self.as_run(), [(self.src_offset, self.dst_offset)]
        for n, src, dst, _, _ in self.inner:
            starts = [(a + i * src, b + i * dst) for a, b in starts for i in range(n)]
        return [new(Run, (*run[:2], *start, *run[4:])) for start in starts]


def pattern(value: bytes) -> bytes:
    """A fill's value, repeated over a few lines. The fill is a copy from there."""
    return (value * _PATTERN)[:_PATTERN]


def nests_of(steps: Iterable[Nest], plan: Plan, constants: bytes) -> Iterator[TiledNest]:
    """Each step as a nest whose loops are all shared, or a long fill as two."""
    for step in steps:
        _, src, dst, start, offset, loops, _, _, value = step
        itemsize = plan.dsts[dst].dtype.itemsize
        run = new(Loop, (1, 0 if src is None else plan.srcs[src].dtype.itemsize, itemsize, 0, 0))
        if loops and loops[-1].dst == itemsize and loops[-1].src == run.src:
            loops, run = loops[:-1], loops[-1]
        if src is not None:
            conversion = Conversion.of(step, plan)
            run = run if conversion else new(Loop, (run.size * itemsize, 1, 1, 0, 0))
            yield new(TiledNest, (src, dst, start, offset, loops, (), run, conversion, 1))
            continue
        start, (whole, rest) = constants.index(pattern(value)), cut(run.size * itemsize, _PATTERN)
        if whole:
            shared = (*loops, Loop(whole // _PATTERN, 0, _PATTERN)) if whole > _PATTERN else loops
            yield TiledNest(CONSTANTS, dst, start, offset, shared, (), Loop(_PATTERN, 1, 1))
        if rest:
            yield TiledNest(CONSTANTS, dst, start, offset + whole, loops, (), Loop(rest, 1, 1))


def power_of_two(n: int) -> int:
    """The largest one that is at most `n`, and 1 at least."""
    return 1 << (n | 1).bit_length() - 1
