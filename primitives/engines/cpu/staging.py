"""Detours through the thread's staging buffer, which turn one hard move into two easy ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from primitives.engines.cpu._tensor_primitives import STAGING
from primitives.engines.cpu.pieces import Piece, resized
from primitives.engines.cpu.processor import LINE
from primitives.plan import Loop

#: The elements of a row that the conversion kernels take at full speed.
_CONVERTIBLE = 16
#: The bytes of a stretch below which streaming would mostly meet partial lines.
_STREAMABLE = 256


class Staging:
    """Deals out the staging buffer among the pieces of one sweep."""

    def __init__(self, tile: int) -> None:
        self._tile, self._used = tile, 0

    def stream(self, strip: Sequence[Piece]) -> tuple[Sequence[Piece], Piece | None]:
        """Has pieces that lie side by side write the buffer. Also returns the copy from there."""
        whole = strip[0]
        if len(strip) > 1:
            width = sum([piece.dst_width * piece.cell_size for piece in strip])
            whole = whole._replace(cell=(), run=Loop(width, 1, 1))
        loops = self._loops(whole)
        if stretch(whole.dst_width, loops, "dst") < _STREAMABLE:
            return strip, None
        start, strides = self._lay_out(whole.dst_width, loops, "dst")
        shift = start - whole.dst_offset
        staged = [
            _redirect(
                piece, "dst", piece.dst_offset + shift, strides if whole.cell else strides[:1]
            )
            for piece in strip
        ]
        out = whole._replace(run=Loop(whole.dst_width, 1, 1), conversion=None)
        return staged, _redirect(out, "src", start, strides)

    def convert(self, piece: Piece) -> tuple[Piece | None, Piece | None, Piece | None]:
        """Parts a conversion of short runs from their shuffling: `(before, move, after)`.

        The conversion goes on a side where its rows are long, and if both are, on the wider one.
        """
        run, loops = piece.run, self._loops(piece)
        ins = stretch(piece.src_width, loops, "src") // run.src
        outs = stretch(piece.dst_width, loops, "dst") // run.dst
        alike = stretch(piece.src_width, loops, "src", run.dst, run.src) // run.src
        if run.size >= _CONVERTIBLE or alike >= _CONVERTIBLE or max(ins, outs) < _CONVERTIBLE:
            return piece, None, None
        short = 4 * _CONVERTIBLE
        first = ins > outs if min(ins, outs) < short else run.src >= run.dst
        size = run.dst if first else run.src
        start, strides = self._lay_out(run.size * size, loops, "src" if first else "dst")
        writer, reader = (_redirect(piece, side, start, strides) for side in ("dst", "src"))
        moved = Loop(run.size * size, 1, 1)
        if first:
            return writer, reader._replace(run=moved, conversion=None), None
        return None, writer._replace(run=moved, conversion=None), reader

    def _loops(self, piece: Piece) -> list[Loop]:
        return [resized(piece.shared[-1], self._tile), *piece.cell]

    def _lay_out(self, width: int, loops: Sequence[Loop], side: str) -> tuple[int, list[int]]:
        """Room for a tile in one side's order: where it starts, and the stride of each loop."""
        steps = [abs(getattr(loop, side)) for loop in loops]
        strides, outside = [0] * len(loops), None
        for k in sorted(range(len(loops)), key=steps.__getitem__):
            # Rows a power of two apart would evict one another.
            if outside not in (None, steps[k]) and width % (8 * LINE) == 0:
                width += LINE
            strides[k] = width
            width *= loops[k].size
            outside = steps[k] * loops[k].size
        start = self._used
        self._used += width + -width % LINE
        return start, strides


def stretch(width: int, loops: Sequence[Loop], side: str, dst: int = 0, src: int = 0) -> int:
    """The bytes that are contiguous on a side. With two sizes, those that are so on both."""
    steps = {getattr(loop, side): loop for loop in loops if loop.size > 1}
    while (loop := steps.get(width)) and loop.src * dst == loop.dst * src:
        width *= loop.size
    return width


def strips(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """Sorted pieces, parted wherever one does not continue the row of the one before it."""
    strip: list[Piece] = []
    end = None
    for piece in pieces:
        width = piece.dst_width * piece.cell_size
        dense = not piece.cell or stretch(piece.dst_width, piece.cell, "dst") == width
        strides = [loop.dst for loop in piece.shared]
        if strip and not (dense and end == (piece.dst, piece.dst_offset, strides)):
            yield strip
            strip = []
        strip.append(piece)
        end = (piece.dst, piece.dst_offset + width, strides) if dense else None
    if strip:
        yield strip


def _redirect(piece: Piece, side: str, offset: int, strides: Sequence[int]) -> Piece:
    """The piece with one side in the buffer. `strides` are for its rows, and then for its cell."""

    def restride(loop: Loop, stride: int) -> Loop:
        size, src, dst, *scales = loop
        return (
            Loop(size, stride, dst, *scales) if side == "src" else Loop(size, src, stride, *scales)
        )

    shared = (
        *[restride(loop, 0) for loop in piece.shared[:-1]],
        restride(piece.shared[-1], strides[0]),
    )
    cell = tuple(map(restride, piece.cell, strides[1:])) or piece.cell
    if side == "src":
        return piece._replace(src=STAGING, src_offset=offset, shared=shared, cell=cell)
    return piece._replace(dst=STAGING, dst_offset=offset, shared=shared, cell=cell)
