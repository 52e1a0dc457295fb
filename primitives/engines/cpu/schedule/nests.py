"""Nests for the cache: loops outside a tile, a tile's rows, and loops within a row."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from memory.common.checks import Ints
from primitives.engines.cpu.native import CONSTANTS
from primitives.engines.cpu.schedule.processor import LINE
from primitives.plan import Loop, Nest, Plan, Run
from primitives.plan.formulas import cut
from primitives.plan.loops import Conversion, Loops, count, new, resized, side_by_side

#: A side is the place of its stride in a loop.
NEITHER, SRC, DST = 0, 1, 2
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
        return self.run.size * max(self.run[1:3]) * (count(self.inner) if self.inner else 1)

    @property
    def counts(self) -> Ints:
        return tuple([loop.size for loop in self.shared])

    @property
    def loops(self) -> list[Loop]:
        """The loops of one tile, its rows first."""
        return [resized(self.shared[-1], self.tile), *self.inner]

    def as_run(self) -> Run:
        """For the native builder, to which a conversion's run is one element."""
        src, dst, src_offset, dst_offset, shared, _, run, conversion, _ = self
        _, ins, outs, _, _ = zip(*shared, strict=True)
        nbytes = run.dst if conversion else run.size
        return new(Run, (src, dst, src_offset, dst_offset, nbytes, ins, outs))

    def as_bits(self, width: int) -> TiledNest:
        """As a move of runs of `width`, which take in what is contiguous on both sides."""
        inner = {x[1:3]: new(Loop, (*x[:3], 0, 0)) for x in self.inner if x.src or x.dst}
        while (width, width) in inner:
            width *= inner.pop((width, width)).size
        shared = *self.shared[:-1], new(Loop, (*self.shared[-1][:3], 0, 0))
        return TiledNest(*self[:4], shared, (*inner.values(),), Loop(width, 1, 1), None, self.tile)

    def unrolled(self) -> list[Run]:
        """Each run of the inner tile by itself."""
        run, starts = self.as_run(), [(self.src_offset, self.dst_offset)]
        for n, src, dst, _, _ in self.inner:
            starts = [(a + i * src, b + i * dst) for a, b in starts for i in range(n)]
        return [new(Run, (*run[:2], *start, *run[4:])) for start in starts]


class Patterns:
    """A plan's fill values, each repeated over a few lines. A fill is a copy from there."""

    def __init__(self, nests: Iterable[Nest]) -> None:
        values = dict.fromkeys([nest.value for nest in nests if nest.src is None])
        self.offsets = {value: i * _PATTERN for i, value in enumerate(values)}
        self.data = b"".join([(value * _PATTERN)[:_PATTERN] for value in values])


def nests_of(step: Nest, plan: Plan, patterns: Patterns) -> Iterator[TiledNest]:
    """A step as a nest whose loops are all shared, or a long fill as two."""
    _, src, dst, src_offset, dst_offset, loops, _, _, value = step
    target = plan.dsts[dst].dtype
    source = target if src is None else plan.srcs[src].dtype
    run = new(Loop, (1, source.itemsize, target.itemsize, 0, 0))
    if loops and loops[-1].dst == run.dst and (src is None or loops[-1].src == run.src):
        loops, run = loops[:-1], loops[-1]
    nbytes = run.size * run.dst
    if src is None:
        start = patterns.offsets[value]
        whole, rest = cut(nbytes, _PATTERN)
        if whole:
            shared = (*loops, Loop(whole // _PATTERN, 0, _PATTERN)) if whole > _PATTERN else loops
            yield TiledNest(CONSTANTS, dst, start, dst_offset, shared, (), Loop(_PATTERN, 1, 1))
        if rest:
            yield TiledNest(CONSTANTS, dst, start, dst_offset + whole, loops, (), Loop(rest, 1, 1))
    else:
        run = run if (conversion := Conversion.of(step, plan)) else new(Loop, (nbytes, 1, 1, 0, 0))
        yield new(TiledNest, (src, dst, src_offset, dst_offset, loops, (), run, conversion, 1))


def power_of_two(n: int) -> int:
    """The largest one that is at most `n`, and 1 at least."""
    return 1 << (n | 1).bit_length() - 1


def rows_of(runs: Iterable[Run], side: int, short: int) -> Iterator[list[Run]]:
    """The rows that runs of under `short` bytes form side by side, on one side. Others go alone."""

    def place(x: Run) -> tuple[Hashable, int, int]:
        walk = (x.src, x.src_strides) if side == SRC else (x.dst, x.dst_strides)
        offset = x.src_offset if side == SRC else x.dst_offset
        return (walk, x.nbytes < short), offset, x.nbytes if x.nbytes < short else -1

    return side_by_side(runs, place)
