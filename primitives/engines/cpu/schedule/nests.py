"""Nests for the cache: loops outside a tile, a tile's rows, and loops within a row."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from memory.common.checks import Ints
from primitives.engines.cpu.native import CONSTANTS
from primitives.engines.cpu.schedule.processor import LINE
from primitives.plan import Loop, Nest, Plan, Run
from primitives.plan.formulas import cut
from primitives.plan.loops import Conversion, Loops, count, new, resized, shifted, side_by_side

#: A side is the place of its stride in a loop.
SRC, DST = 1, 2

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
        size, src, dst, _, _ = self.run
        return size * (src if src > dst else dst) * count(self.inner)

    @property
    def counts(self) -> Ints:
        return tuple([loop.size for loop in self.shared])

    @property
    def nbytes(self) -> int:
        return count(self.shared) * self.row_bytes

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

    def unrolled(self) -> list[TiledNest]:
        """Each run of the inner tile by itself."""
        nests = [self._replace(inner=()) if self.inner else self]
        for loop in self.inner:
            nests = [shifted(nest, loop, i) for nest in nests for i in range(loop.size)]
        return nests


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
        whole, rest = cut(nbytes, _PATTERN)
        if whole:
            shared = (*loops, Loop(whole // _PATTERN, 0, _PATTERN)) if whole > _PATTERN else loops
            yield TiledNest(CONSTANTS, dst, start, dst_offset, shared, (), Loop(_PATTERN, 1, 1))
        if rest:
            dst_offset += whole
            yield TiledNest(CONSTANTS, dst, start, dst_offset, loops, (), Loop(rest, 1, 1))
    elif conversion := Conversion.of(step, plan):
        yield TiledNest(src, dst, src_offset, dst_offset, loops, (), run, conversion)
    else:
        yield TiledNest(src, dst, src_offset, dst_offset, loops, (), Loop(nbytes, 1, 1))


def power_of_two(n: int) -> int:
    """The largest one that is at most `n`, and 1 at least."""
    return 1 << max(n.bit_length() - 1, 0)


def stretch(width: int, loops: Iterable[Loop], side: int) -> int:
    """The bytes that runs of `width` and these loops make contiguous on one side."""
    sizes = {loop[side]: loop.size for loop in loops if loop.size > 1}
    while width in sizes:
        width *= sizes[width]
    return width


def adjoining(nests: Iterable[TiledNest], side: int) -> Iterator[list[TiledNest]]:
    """The nests, by the rows that they form side by side in a source or in a destination."""

    def place(x: TiledNest) -> tuple[Hashable, int, int]:
        width = x.width(side) * count(x.inner)
        dense = not x.inner or stretch(x.width(side), x.inner, side) == width
        buffer, offset = (x.src, x.src_offset) if side == SRC else (x.dst, x.dst_offset)
        return (buffer, dense, *[loop[side] for loop in x.shared]), offset, width if dense else -1

    return side_by_side(nests, place)
