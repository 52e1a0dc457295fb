"""Nests, regrouped for the cache: loops outside a tile, a tile's rows, and loops within a row."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from memory import DataType
from primitives.engines.cpu._tensor_primitives import CONSTANTS
from primitives.engines.cpu.processor import LINE
from primitives.plan import Action, Loop, Nest, Plan, Run

ONCE = Loop(1, 0, 0)

_PATTERN = 4 * LINE


class Conversion(NamedTuple):
    """Two types and, if it quantizes, the first element's columns in the operands."""

    source: DataType
    target: DataType
    scales: tuple[int, int] | None


class Piece(NamedTuple):
    """A nest whose loops have their roles."""

    src: int
    dst: int
    src_offset: int
    dst_offset: int
    #: The loops that a sweep's pieces walk together. The last counts rows, which go by tiles.
    shared: tuple[Loop, ...]
    #: The loops within one row.
    cell: tuple[Loop, ...]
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
    def cell_size(self) -> int:
        return math.prod([loop.size for loop in self.cell])

    @property
    def row_bytes(self) -> int:
        """What one row holds, on the wider side."""
        size, src, dst, _, _ = self.run
        return size * max(src, dst) * (self.cell_size if self.cell else 1)

    @property
    def shares_no_lines(self) -> bool:
        """Whether its rows make long stretches on both sides, without any other piece."""
        rows, src, dst, runs = self.shared[-1], self.src_width, self.dst_width, self.cell_size
        dense = rows.src in (src, runs * src) and rows.dst in (dst, runs * dst)
        return dense and rows.size * min(src, dst) >= 16 * LINE

    def as_run(self, nbytes: int) -> Run:
        _, src_strides, dst_strides, _, _ = zip(*self.shared, strict=True)
        return Run(*self[:4], nbytes, src_strides, dst_strides)

    def shifted(self, loop: Loop, steps: int) -> Piece:
        """The piece, so many steps further along a loop."""
        conversion = self.conversion
        if conversion and conversion.scales:
            src, dst = conversion.scales
            scales = src + steps * loop.src_scale, dst + steps * loop.dst_scale
            conversion = conversion._replace(scales=scales)
        offsets = self.src_offset + steps * loop.src, self.dst_offset + steps * loop.dst
        return Piece(
            self.src,
            self.dst,
            *offsets,
            self.shared,
            self.cell,
            self.run,
            conversion,
            self.least_rows,
        )

    def unrolled(self) -> list[Run]:
        """Each run of the cell by itself."""
        src, dst, src_offset, dst_offset, *rest = self.as_run(self.run.size)
        places = [(src_offset, dst_offset)]
        for size, src_step, dst_step, _, _ in self.cell:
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


def pieces_of(nest: Nest, plan: Plan, patterns: Patterns) -> Iterator[Piece]:
    """A nest as a piece whose loops are all shared, or a long fill as two."""
    action, src, dst, src_offset, dst_offset, loops, src_scale, dst_scale, value = nest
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
            yield Piece(CONSTANTS, dst, start, dst_offset, shared, (), Loop(_PATTERN, 1, 1))
        if rest:
            dst_offset += repeats * _PATTERN
            yield Piece(CONSTANTS, dst, start, dst_offset, loops, (), Loop(rest, 1, 1))
    elif action is Action.COPY:
        yield Piece(src, dst, src_offset, dst_offset, loops, (), Loop(nbytes, 1, 1))
    else:
        scales = (src_scale, dst_scale) if action is Action.QUANTIZE else None
        conversion = Conversion(source, target, scales)
        yield Piece(src, dst, src_offset, dst_offset, loops, (), run, conversion)


def split(loop: Loop, inner: int) -> tuple[Loop, Loop]:
    """Two loops that take the place of one. A remainder is left out."""
    size, src, dst, src_scale, dst_scale = loop
    outer = Loop(size // inner, inner * src, inner * dst, inner * src_scale, inner * dst_scale)
    return outer, Loop(inner, src, dst, src_scale, dst_scale)


def resized(loop: Loop, size: int) -> Loop:
    return Loop(size, *loop[1:])


def power_of_two(n: int) -> int:
    """The largest one that is at most `n`, and 1 at least."""
    return 1 << max(n.bit_length() - 1, 0)


def grouped(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """Pieces that can walk the same loops, in the destinations' order.

    Any such pieces may share a sweep, and those that share cache lines need to.
    """
    by_rows: dict[int, list[Piece]] = {}
    for piece in pieces:
        by_rows.setdefault(math.prod([loop.size for loop in piece.shared]), []).append(piece)
    for candidates in by_rows.values():
        finest = [loop.size for loop in max([piece.shared for piece in candidates], key=len)]
        groups: dict[tuple[int, ...], list[Piece]] = {}
        for piece in candidates:
            if len(piece.shared) < len(finest):
                piece = _refined(piece, finest)
            groups.setdefault(tuple([loop.size for loop in piece.shared]), []).append(piece)
        for group in groups.values():
            group.sort(key=lambda piece: (piece.dst, piece.dst_offset))
            yield group


def _refined(piece: Piece, sizes: list[int]) -> Piece:
    """The piece with its shared loops split into these sizes, if they divide them."""
    loops, refined = list(piece.shared), []
    for size in reversed(sizes):
        if not loops or loops[-1].size % size:
            return piece
        outer, inner = split(loops.pop(), size)
        refined.append(inner)
        if outer.size > 1:
            loops.append(outer)
    return piece._replace(shared=tuple(reversed(refined)))
