"""Detours through the thread's staging buffer, which turn one hard move into two easy ones."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Literal, NamedTuple

from memory import DataType
from primitives.engines.cpu.native import STAGING, STAGING_BYTES
from primitives.engines.cpu.schedule.nests import TiledNest
from primitives.engines.cpu.schedule.processor import LINE
from primitives.engines.cpu.schedule.tiling import TRANSPOSABLE, sides_of, suits_transpose
from primitives.plan import Loop
from primitives.plan.loops import resized, side_by_side

Side = Literal["src", "dst"]

#: The elements of a row that the conversion kernels take at full speed.
_CONVERTIBLE = 64
#: The bytes of a stretch below which streaming would mostly meet partial lines.
_STREAMABLE = 4 * LINE
#: For each size of vector, the pixels from which a conversion can take one channel.
_PIXEL_BYTES = {32: (3, 4), 64: (2, 3, 4)}


class _Room(NamedTuple):
    """A tile's place in the buffer: its start, and the strides of its loops."""

    start: int
    strides: list[int]


class Staging:
    """Deals out the buffer among the nests of one loop group. What finds no room goes direct."""

    def __init__(self, tile: int, vector: int) -> None:
        self._tile, self._vector, self._used = tile, vector, 0

    def stream(self, nests: Sequence[TiledNest]) -> tuple[list[TiledNest], list[TiledNest]]:
        """The nests, writing to the buffer, and the streaming copies from there."""
        writers, streams = [], []
        for strip in _strips(nests):
            whole = strip[0]
            if len(strip) > 1:
                width = sum([nest.dst_width * nest.inner_size for nest in strip])
                whole = whole._replace(inner=(), run=Loop(width, 1, 1))
            loops = self._loops(whole)
            pays = _stretch(whole.dst_width, loops, "dst") >= _STREAMABLE
            pays = pays and not _streams_itself(strip, self._vector)
            room = self._lay_out(whole.dst_width, loops, "dst") if pays else None
            if room is None:
                writers += strip
                continue
            for nest in strip:
                start = room.start + nest.dst_offset - whole.dst_offset
                writers.append(_redirect(nest, "dst", _Room(start, room.strides)))
            copy = whole._replace(run=Loop(whole.dst_width, 1, 1), conversion=None)
            streams.append(_redirect(copy, "src", room))
        return writers, streams

    def convert(
        self, nests: Sequence[TiledNest]
    ) -> tuple[list[TiledNest], list[TiledNest], list[TiledNest]]:
        """Conversions of long rows, then moves of bits, and then conversions of long rows."""
        before, moves, after = [], [], []
        for nest in nests:
            if not nest.conversion:
                moves.append(nest)
                continue
            side = self._side_to_convert(nest)
            moved = Loop(nest.dst_width if side == "src" else nest.src_width, 1, 1)
            room = side and self._lay_out(moved.size, self._loops(nest), side)
            if not room:
                before.append(nest)
                continue
            writer, reader = _redirect(nest, "dst", room), _redirect(nest, "src", room)
            if side == "src":
                before.append(writer)
                moves.append(reader._replace(run=moved, conversion=None))
            else:
                moves.append(writer._replace(run=moved, conversion=None))
                after.append(reader)
        return before, moves, after

    def _side_to_convert(self, nest: TiledNest) -> Side | None:
        """The side with long rows, or the wider if both have them. None for no detour."""
        run = nest.run
        if run.size >= _CONVERTIBLE or self._splits_pixels(nest):
            return None
        loops = self._loops(nest)
        ins = _stretch(nest.src_width, loops, "src") // run.src
        outs = _stretch(nest.dst_width, loops, "dst") // run.dst
        alike = [loop for loop in loops if loop.src * run.dst == loop.dst * run.src]
        both = _stretch(nest.src_width, alike, "src") // run.src
        if both >= _CONVERTIBLE or max(ins, outs) < max(2 * both, _CONVERTIBLE // 4):
            return None
        if min(ins, outs) < _CONVERTIBLE // 2 or run.src == run.dst:
            return "src" if ins >= outs else "dst"
        return "src" if run.src > run.dst else "dst"

    def _splits_pixels(self, nest: TiledNest) -> bool:
        """Whether this takes u8 pixels to planes of floats, which wide vectors do in one pass."""
        pixels, conversion = nest.shared[-1], nest.conversion
        return (
            conversion is not None
            and conversion.source is DataType.u8
            and conversion.target in (DataType.f32, DataType.f16, DataType.bf16)
            and pixels.src in _PIXEL_BYTES.get(self._vector, ())
            and pixels[2:] == (nest.run.dst, 0, 0)
        )

    def _loops(self, nest: TiledNest) -> list[Loop]:
        return [resized(nest.shared[-1], self._tile), *nest.inner]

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


def needs_staging(nests: Sequence[TiledNest], vector: int) -> bool:
    """Whether any of the nests can stream only by way of the buffer."""
    return not all(_streams_itself(strip, vector) for strip in _strips(nests))


def _streams_itself(strip: Sequence[TiledNest], vector: int) -> bool:
    """Whether a transpose writes the strip, and in whole lines."""
    nest, rows = strip[0], strip[0].shared[-1]
    width = nest.run.size
    if any(other.conversion for other in strip):
        return False
    if len(strip) == 1:
        sides = sides_of(nest, [rows, *nest.inner], vector, rows)
        return sides is not None and sides.writes_whole_lines(width)
    return (
        all(not other.inner and other.shared[-1].src == other.run.size == width for other in strip)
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


def _strips(nests: Sequence[TiledNest]) -> Iterator[list[TiledNest]]:
    """The nests, by the rows that they form in a destination."""

    def place(nest: TiledNest) -> tuple[Hashable, int, int]:
        width = nest.dst_width * nest.inner_size
        dense = not nest.inner or _stretch(nest.dst_width, nest.inner, "dst") == width
        return (
            (nest.dst, dense, *[loop.dst for loop in nest.shared]),
            nest.dst_offset,
            width * dense,
        )

    return side_by_side(nests, place)


def _redirect(nest: TiledNest, side: Side, room: _Room) -> TiledNest:
    """The nest with one side in the buffer. An inner tile keeps its strides if `room` has none."""

    def restride(loop: Loop, stride: int) -> Loop:
        return loop._replace(src=stride) if side == "src" else loop._replace(dst=stride)

    *outer, rows = nest.shared
    shared = (*[restride(loop, 0) for loop in outer], restride(rows, room.strides[0]))
    inner = tuple(map(restride, nest.inner, room.strides[1:])) or nest.inner
    if side == "src":
        return nest._replace(src=STAGING, src_offset=room.start, shared=shared, inner=inner)
    return nest._replace(dst=STAGING, dst_offset=room.start, shared=shared, inner=inner)
