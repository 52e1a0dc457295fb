"""Nests, regrouped for the cache: loops outside a tile, a tile's rows, and loops within a row."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from memory import DataType
from primitives.plan import Loop, Run

ONCE = Loop(1, 0, 0)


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
        return Piece(self.src, self.dst, *offsets, *self[4:7], conversion, self.least_rows)

    def unrolled(self) -> list[Piece]:
        """One piece for each run of the cell."""
        pieces = [self._replace(cell=())]
        for loop in self.cell:
            pieces = [piece.shifted(loop, i) for piece in pieces for i in range(loop.size)]
        return pieces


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


class Stretches(NamedTuple):
    """The bytes that a tile should read and write in one stretch, and hold in all."""

    src: int
    dst: int
    tile: int


def tiled(piece: Piece, stretches: Stretches) -> Iterator[Piece]:
    """Gives roles to the loops of a piece, which come in `shared`, in the destination's order."""
    loops, run = piece.shared, piece.run
    if piece.conversion and (not loops or run.size * max(run.src, run.dst) > stretches.tile):
        yield piece._replace(shared=(*loops, run), run=resized(run, 1))
        return
    if len(loops) < 2 or min(piece.src_width, piece.dst_width) >= stretches.src:
        yield piece if loops else piece._replace(shared=(ONCE,))
        return

    # A tile takes the innermost loops of either side, until its lines are whole on both.
    by_dst = range(len(loops))[::-1]
    by_src = sorted([k for k in by_dst if loops[k].src], key=lambda k: abs(loops[k].src))
    needs: dict[int, int] = {}
    for order, width, stretch in [
        (by_dst, piece.dst_width, stretches.dst),
        (by_src, piece.src_width, stretches.src),
    ]:
        for k in order:
            needs[k] = max(needs.get(k, 0), power_of_two(2 * -(-stretch // width) - 1))
            width *= loops[k].size
            if width >= stretch:
                break

    # Up to two of them are too long to take whole. Rows are one, and the other is cut up here.
    long = [k for k in (*by_src, *by_dst) if k in needs and loops[k].size >= 2 * needs[k]]
    rows = long[0] if long else max(needs, key=lambda k: loops[k].size)
    cut = next((k for k in long if k != rows), None)

    def assign(piece: Piece, outer: Loop | None, inner: Loop | None) -> Piece:
        shared = [
            outer if k == cut else loop
            for k, loop in enumerate(loops)
            if k == cut or k not in needs
        ]
        cell = [
            inner if k == cut else loop for k, loop in enumerate(loops) if k != rows and k in needs
        ]
        return piece._replace(
            shared=(*_steps(shared), loops[rows]), cell=_steps(cell), least_rows=needs[rows]
        )

    if cut is None:
        yield assign(piece, None, None)
        return
    outer, inner = split(loops[cut], needs[cut])
    if rest := loops[cut].size % inner.size:
        # The last cell takes the remainder as well, so that none is too short for a vector.
        outer = resized(outer, outer.size - 1)
        yield assign(piece.shifted(outer, outer.size), None, resized(inner, inner.size + rest))
    yield assign(piece, outer, inner)


def _steps(loops: Iterable[Loop | None]) -> tuple[Loop, ...]:
    return tuple([loop for loop in loops if loop and loop.size > 1])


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
