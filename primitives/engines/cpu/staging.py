"""Detours through the thread's staging buffer, which turn one hard move into two easy ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from memory import DataType
from primitives.engines.cpu._tensor_primitives import STAGING, STAGING_BYTES
from primitives.engines.cpu.pieces import Piece, resized
from primitives.engines.cpu.processor import LINE
from primitives.engines.cpu.tiling import TRANSPOSABLE, sides_of, suits_transpose
from primitives.plan import Loop

Side = Literal["src", "dst"]

#: The elements of a row that the conversion kernels take at full speed.
_CONVERTIBLE = 64
#: The bytes of a stretch below which streaming would mostly meet partial lines.
_STREAMABLE = 4 * LINE
#: For each size of vector, the pixels from which a conversion can take one channel.
_PIXEL_BYTES = {32: (3, 4), 64: (2, 3, 4)}


class _Room(NamedTuple):
    """A tile's place in the buffer: its start, and the strides of its rows and of its cell."""

    start: int
    strides: list[int]


class Staging:
    """Deals out the buffer among the pieces of one sweep. What finds no room goes direct."""

    def __init__(self, tile: int, vector: int) -> None:
        self._tile, self._vector, self._used = tile, vector, 0

    def stream(self, pieces: Sequence[Piece]) -> tuple[list[Piece], list[Piece]]:
        """The pieces, writing to the buffer, and the streaming copies from there."""
        writers, streams = [], []
        for strip in _strips(pieces):
            whole = strip[0]
            if len(strip) > 1:
                width = sum([piece.dst_width * piece.cell_size for piece in strip])
                whole = whole._replace(cell=(), run=Loop(width, 1, 1))
            loops = self._loops(whole)
            pays = _stretch(whole.dst_width, loops, "dst") >= _STREAMABLE
            pays = pays and not _streams_itself(strip, self._vector)
            room = self._lay_out(whole.dst_width, loops, "dst") if pays else None
            if room is None:
                writers += strip
                continue
            for piece in strip:
                start = room.start + piece.dst_offset - whole.dst_offset
                writers.append(_redirect(piece, "dst", _Room(start, room.strides)))
            copy = whole._replace(run=Loop(whole.dst_width, 1, 1), conversion=None)
            streams.append(_redirect(copy, "src", room))
        return writers, streams

    def convert(self, pieces: Sequence[Piece]) -> tuple[list[Piece], list[Piece], list[Piece]]:
        """Conversions of long rows, then moves of bits, and then conversions of long rows."""
        before, moves, after = [], [], []
        for piece in pieces:
            if not piece.conversion:
                moves.append(piece)
                continue
            side = self._side_to_convert(piece)
            moved = Loop(piece.dst_width if side == "src" else piece.src_width, 1, 1)
            room = side and self._lay_out(moved.size, self._loops(piece), side)
            if not room:
                before.append(piece)
                continue
            writer, reader = _redirect(piece, "dst", room), _redirect(piece, "src", room)
            if side == "src":
                before.append(writer)
                moves.append(reader._replace(run=moved, conversion=None))
            else:
                moves.append(writer._replace(run=moved, conversion=None))
                after.append(reader)
        return before, moves, after

    def _side_to_convert(self, piece: Piece) -> Side | None:
        """The side with long rows, or the wider if both have them. None for no detour."""
        run = piece.run
        if run.size >= _CONVERTIBLE or self._splits_pixels(piece):
            return None
        loops = self._loops(piece)
        ins = _stretch(piece.src_width, loops, "src") // run.src
        outs = _stretch(piece.dst_width, loops, "dst") // run.dst
        alike = [loop for loop in loops if loop.src * run.dst == loop.dst * run.src]
        both = _stretch(piece.src_width, alike, "src") // run.src
        if both >= _CONVERTIBLE or max(ins, outs) < max(2 * both, _CONVERTIBLE // 4):
            return None
        if min(ins, outs) < _CONVERTIBLE // 2 or run.src == run.dst:
            return "src" if ins >= outs else "dst"
        return "src" if run.src > run.dst else "dst"

    def _splits_pixels(self, piece: Piece) -> bool:
        """Whether this takes u8 pixels to planes of floats, which wide vectors do in one pass."""
        pixels, conversion = piece.shared[-1], piece.conversion
        return (
            conversion is not None
            and conversion.source is DataType.u8
            and conversion.target in (DataType.f32, DataType.f16, DataType.bf16)
            and pixels.src in _PIXEL_BYTES.get(self._vector, ())
            and pixels[2:] == (piece.run.dst, 0, 0)
        )

    def _loops(self, piece: Piece) -> list[Loop]:
        return [resized(piece.shared[-1], self._tile), *piece.cell]

    def _lay_out(self, width: int, loops: Sequence[Loop], side: Side) -> _Room | None:
        """Room for a tile, in the order of one side."""
        steps = [abs(getattr(loop, side)) for loop in loops]
        strides, continuing = [0] * len(loops), None
        for k in sorted(range(len(loops)), key=steps.__getitem__):
            # Rows a power of two apart would evict one another.
            if continuing not in (None, steps[k]) and width % (8 * LINE) == 0:
                width += LINE
            strides[k] = width
            width *= loops[k].size
            continuing = steps[k] * loops[k].size
        start = self._used
        if start + width > STAGING_BYTES:
            return None
        self._used += width + -width % LINE
        return _Room(start, strides)


def needs_staging(pieces: Sequence[Piece], vector: int) -> bool:
    """Whether any of the pieces can stream only by way of the buffer."""
    return not all(_streams_itself(strip, vector) for strip in _strips(pieces))


def _streams_itself(strip: Sequence[Piece], vector: int) -> bool:
    """Whether a transpose writes the strip, and in whole lines."""
    piece, rows = strip[0], strip[0].shared[-1]
    width = piece.run.size
    if any(other.conversion for other in strip):
        return False
    if len(strip) == 1:
        sides = sides_of(piece, [rows, *piece.cell], vector, rows)
        return sides is not None and sides.writes_whole_lines(width)
    return (
        all(not other.cell and other.shared[-1].src == other.run.size == width for other in strip)
        and width in TRANSPOSABLE
        and suits_transpose(len(strip), width, vector, gathers=True)
        and len(strip) * width >= LINE
        and rows.dst % LINE == 0
    )


def _stretch(width: int, loops: Sequence[Loop], side: Side) -> int:
    """The bytes that runs of `width` and these loops make contiguous on one side."""
    sizes = {getattr(loop, side): loop.size for loop in loops if loop.size > 1}
    while width in sizes:
        width *= sizes[width]
    return width


def _strips(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """Sorted pieces, parted wherever one does not continue the row of the one before it."""
    strip: list[Piece] = []
    end = None
    for piece in pieces:
        width = piece.dst_width * piece.cell_size
        dense = not piece.cell or _stretch(piece.dst_width, piece.cell, "dst") == width
        strides = [loop.dst for loop in piece.shared]
        if strip and not (dense and end == (piece.dst, piece.dst_offset, strides)):
            yield strip
            strip = []
        strip.append(piece)
        end = (piece.dst, piece.dst_offset + width, strides) if dense else None
    if strip:
        yield strip


def _redirect(piece: Piece, side: Side, room: _Room) -> Piece:
    """The piece with one side in the buffer. A cell keeps its strides if `room` has none."""

    def restride(loop: Loop, stride: int) -> Loop:
        return loop._replace(src=stride) if side == "src" else loop._replace(dst=stride)

    *outer, rows = piece.shared
    shared = (*[restride(loop, 0) for loop in outer], restride(rows, room.strides[0]))
    cell = tuple(map(restride, piece.cell, room.strides[1:])) or piece.cell
    if side == "src":
        return piece._replace(src=STAGING, src_offset=room.start, shared=shared, cell=cell)
    return piece._replace(dst=STAGING, dst_offset=room.start, shared=shared, cell=cell)
