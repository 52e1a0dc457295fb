"""The widest unit that a nest allows, and the record that tells the kernel of it.

A shape is all of a move but its addresses, so alike moves share one. In words of 32 bits:

    units in a tile
    bytes: the source's `Space` and width, and the destination's
    bytes: inner loops, outer loops, the stage's grain, the `Arithmetic`
    the step between grains in 16 bits, and a byte for the grain of a loose source
    the reciprocal of the stage's period, and the gap after it
    each loop, innermost first: size, reciprocal, and the stride on either side

A fill goes on with 16 bytes of its value, and a conversion with:

    bytes: the source's `Kind` and size, and the destination's
    bytes: elements in a unit, whether the parameters vary, whether it saturates, and its terms
    the step between those elements' parameters, on either side
    4 words for either side: a scale and a zero point, or if they vary their address
    if they vary, the loops again, with their strides among the parameters
    each term of a computation: bytes for its operation and its cursor, and its operand's
        distance from that or from the first
"""

from __future__ import annotations

import functools
import math
import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from memory import DataType
from memory.dtypes import INTEGERS
from primitives.engines.device.nests import STAGED, DeviceNest
from primitives.engines.device.source import CHUNK, WARP, WIDEST, Arithmetic, Kind, Space
from primitives.plan import Loop
from primitives.plan.loops import ONCE, Loops, coarsened, count, resized, simplified
from primitives.plan.terms import Operation

#: A side is the index of its stride in a loop.
_SRC, _DST = 1, 2
_BANK, _BANKS = 4, 32
#: In the stage, strides of so many bytes count grains instead.
_GRAINS = 1 << 16
#: The first leaves the stage as it is.
_SWIZZLES = range(5, 13)
#: The least run, and the least nest, whose ragged ends are worth moves of their own.
_PEELED_RUN, _PEELED_BYTES = 256, 1 << 14


class QuantSlot(NamedTuple):
    """A place in a shape that each call fills: with a column of the parameters, or its address."""

    at: int
    column: int
    in_f64: bool
    by_address: bool


class Shape(NamedTuple):
    """A record, and what the planner needs to know of it."""

    record: bytes
    quant_params: tuple[QuantSlot, ...]
    chunks: int
    arithmetic: Arithmetic
    #: The wider side's bytes in a unit.
    width: int
    #: Where the threads of the first warp first touch the stage.
    touches: tuple[int, ...]


class Move(NamedTuple):
    """A shape between two places."""

    src: int
    dst: int
    src_offset: int
    dst_offset: int
    shape: Shape


def move(nest: DeviceNest, tiles: Loops = ()) -> Move:
    """The nest in its widest units, repeated over `tiles`."""
    # Only the buffers' spaces and alignments bear on the shape, so many nests have the same.
    anywhere = nest._replace(
        src=min(nest.src, 0),
        dst=min(nest.dst, 0),
        src_offset=nest.src_offset % WIDEST,
        dst_offset=nest.dst_offset % WIDEST,
    )
    return Move(*nest[:4], _shape(anywhere, tiles))


def direct_moves(nest: DeviceNest) -> Iterator[Move]:
    """The nest's move, or those of its body and its ends, if the body alone has wider units."""
    run = nest.loops[-1] if nest.loops else ONCE
    if run.size * nest.dst_size >= _PEELED_RUN and nest.nbytes >= _PEELED_BYTES:
        axis, lanes, least = len(nest.loops) - 1, WIDEST, _lanes(nest, ())
        while lanes > least:
            head = -nest.dst_offset // nest.dst_size % lanes
            body = (run.size - head) // lanes * lanes
            if _lanes(nest.part(axis, head, body), ()) >= lanes:
                for start, size in (0, head), (head, body), (head + body, run.size - head - body):
                    if size:
                        part = nest.part(axis, start, size)
                        yield move(part._replace(loops=simplified(part.loops)))
                return
            lanes //= 2
    yield move(nest)


def best_swizzle(moves: Sequence[Move]) -> int:
    """The permutation of the stage under which these moves meet the fewest bank conflicts."""
    return _best_swizzle(frozenset([move.shape.touches for move in moves]))


@functools.lru_cache(1024)
def _best_swizzle(warps: frozenset[tuple[int, ...]]) -> int:
    return min(_SWIZZLES, key=lambda swizzle: sum([conflicts(w, swizzle) for w in warps]))


def conflicts(touches: Sequence[int], swizzle: int) -> int:
    """The turns that one access of a warp takes. It follows the kernel's `place`."""
    words = {offset // _BANK for offset in touches}
    return max(Counter([(w ^ w >> 5 ^ w >> swizzle) % _BANKS for w in words]).values())


def _alignment(nest: DeviceNest, side: int, loops: Iterable[Loop]) -> int:
    """What divides a side's address, wherever these loops stand."""
    offset = nest.src_offset if side == _SRC else nest.dst_offset
    return math.gcd(WIDEST, offset, *[loop[side] for loop in loops])


def _lanes(nest: DeviceNest, tiles: Loops) -> int:
    """How many steps of the innermost loop one unit can hold. A source can be read in grains."""
    *around, run = nest.loops or (ONCE,)
    for buffer, size, step in (
        (nest.src, nest.src_size, run.src),
        (nest.dst, nest.dst_size, run.dst),
    ):
        # In the stage elements may lie apart, if each is one grain.
        if step != size and (buffer != STAGED or size > _BANK):
            return 1
    lanes = math.gcd(run.size, WIDEST // max(nest.src_size, nest.dst_size))
    if nest.dst == STAGED:
        return lanes
    return math.gcd(lanes, _alignment(nest, _DST, (*tiles, *around)) // nest.dst_size or 1)


def _coarsest(nest: DeviceNest, side: int, tiles: Loops) -> DeviceNest:
    """A copy or a fill, with its run as the element if that is one grain of the stage."""
    *around, run = nest.loops or (ONCE,)
    sizes = nest.src_size * run.size, nest.dst_size * run.size
    if nest.conversion or run[1:3] != nest[4:6] or _lanes(nest, tiles) < run.size:
        return nest
    if math.gcd(_BANK, _alignment(nest, side, around)) % sizes[1]:
        return nest
    return DeviceNest(*nest[:4], *sizes, tuple(around), None, nest.value * run.size)


class _Access(NamedTuple):
    """How the stage is reached. See the kernel's `Stage`."""

    grain: int = 0
    step: int = 0
    period: int = 0
    gap: int = 0

    def first_warp(self, loops: Loops, side: int) -> tuple[int, ...]:
        """Where the first warp's threads put their first grains."""
        places = [0]
        for loop in reversed(loops):
            steps = range(min(loop.size, WARP))
            places = [at + i * loop[side] for i in steps for at in places][:WARP]
        split = [divmod(at, _GRAINS) for at in places]
        return tuple([at + n * self.step + n // (self.period or 1) * self.gap for n, at in split])


def _staged(nest: DeviceNest, side: int, tiles: Loops) -> tuple[DeviceNest, int, Loops, _Access]:
    """The nest as its units see it, their lanes, their loops, and their way into the stage."""
    nest = _coarsest(nest, side, tiles)
    lanes, period, gap = _lanes(nest, tiles), 0, 0
    if len(nest.loops) > 1:
        # Two loops that only the stage tells apart can be one, and that may widen the units.
        *around, rows, run = nest.loops
        skip = rows[side] - run.size * run[side]
        closed = _with_stride(rows, side, run.size * run[side])
        fused = nest._replace(loops=(*around, *simplified([closed, run])))
        if len(fused.loops) < len(nest.loops) and _lanes(fused, tiles) > lanes:
            nest, lanes, period, gap = fused, _lanes(fused, tiles), run.size, skip

    *around, run = nest.loops or (ONCE,)
    size, units = nest.src_size if side == _SRC else nest.dst_size, coarsened(run, lanes)
    if lanes > 1 and run[side] != size:
        grain, step = size, run[side]
    else:
        aligned = _alignment(nest, side, (*around, units))
        grain = step = math.gcd(_BANK, aligned, lanes * size, period * size, gap)
    period = period * size // grain
    if period == 1:
        period, step, gap = 0, step + gap, 0
        units = _with_stride(units, side, lanes * size // grain * step)
    elif period:
        units = _with_stride(units, side, lanes * size // grain * _GRAINS)
    return nest, lanes, (*around, units), _Access(grain, step, period, gap)


def _with_stride(loop: Loop, side: int, stride: int) -> Loop:
    return loop._replace(src=stride) if side == _SRC else loop._replace(dst=stride)


@functools.lru_cache(4096)
def _shape(nest: DeviceNest, tiles: Loops) -> Shape:
    touches: tuple[int, ...] = ()
    if STAGED in nest[:2]:
        side = _SRC if nest.src == STAGED else _DST
        nest, lanes, loops, access = _staged(nest, side, tiles)
        touches = access.first_warp(loops, side)
    else:
        lanes, access = _lanes(nest, tiles), _Access()
        loops = (*nest.loops[:-1], *[coarsened(run, lanes) for run in nest.loops[-1:]])
    loops = simplified(loops) or (ONCE,)

    widths = nest.src_size * lanes, nest.dst_size * lanes
    aligned = [_alignment(nest, side, tiles + loops) for side in (_SRC, _DST)]
    src_space, dst_space = map(_space, nest[:2], widths, aligned)
    arithmetic, units = _arithmetic(nest), count(loops)
    record = struct.pack(
        "<I4B4BHBxIi",
        units,
        *(src_space, widths[0], dst_space, widths[1]),
        *(len(loops), len(tiles), access.grain, arithmetic),
        *(access.step, math.gcd(_BANK, aligned[0], widths[0])),
        *(access.period and -(-(1 << 32) // access.period), access.gap),
    )
    record += b"".join([_loop(*loop[:3]) for loop in reversed(tiles + loops)])
    quant_params: tuple[QuantSlot, ...] = ()
    if nest.conversion:
        run = resized(nest.loops[-1] if lanes > 1 else ONCE, lanes)
        record, quant_params = _with_conversion(record, nest, run, tiles + loops)
    elif nest.value:
        record += nest.value * (WIDEST // len(nest.value))
    return Shape(record, quant_params, -(-units // CHUNK), arithmetic, max(widths), touches)


def _space(buffer: int, width: int, alignment: int) -> Space:
    if buffer < 0:
        return Space.STAGE if buffer == STAGED else Space.CONSTANT
    return Space.LOOSE if alignment % width else Space.ALIGNED


def _loop(size: int, src: int, dst: int) -> bytes:
    # Granlund and Montgomery's reciprocal has 33 bits. The kernel adds the top one.
    reciprocal = (1 << 32 + (size - 1).bit_length()) // size + 1 - (1 << 32)
    return struct.pack("<IIii", size, reciprocal, src, dst)


def _arithmetic(nest: DeviceNest) -> Arithmetic:
    if not nest.conversion:
        return Arithmetic.NO_ARITHMETIC
    source, target, columns, terms, _ = nest.conversion
    if terms:
        is_wide = 8 in nest[4:6] or terms[0].operation is Operation.WIDEN
        return Arithmetic.IN_F64 if is_wide else Arithmetic.IN_F32
    if columns is None and source in INTEGERS and target in INTEGERS:
        return Arithmetic.IN_INTEGERS
    return Arithmetic.IN_F64 if 8 in nest[4:6] or nest.needs_f64 else Arithmetic.IN_F32


def _kind(dtype: DataType) -> Kind:
    if dtype in INTEGERS:
        return Kind.SIGNED if dtype.numpy.kind == "i" else Kind.UNSIGNED
    return Kind.FLOAT if dtype.itemsize >= 4 else Kind[dtype.name.upper()]


def _with_conversion(
    record: bytes, nest: DeviceNest, lanes: Loop, loops: Loops
) -> tuple[bytes, tuple[QuantSlot, ...]]:
    assert nest.conversion
    source, target, columns, terms, saturates = nest.conversion
    in_f64 = _arithmetic(nest) >= Arithmetic.IN_F64
    pitch = 16 if in_f64 else 8
    steps = lanes.src_scale * pitch, lanes.dst_scale * pitch
    varies = columns is not None and (
        any(steps) or bool(terms) or any(any(loop[3:]) for loop in loops)
    )
    types = _kind(source), source.itemsize, _kind(target), target.itemsize
    record += struct.pack("<8B2i", *types, lanes.size, varies, saturates, len(terms), *steps)
    if columns is None:
        # A cast is the arithmetic that changes nothing, not even the sign of a zero.
        return record + struct.pack("<4d" if in_f64 else "<2f8x2f8x", 1, 0, 1, -0.0), ()
    quant_params = [QuantSlot(len(record) + 16 * i, columns[i], in_f64, varies) for i in (0, 1)]
    record += bytes(32)
    for loop in reversed(loops if varies else ()):
        record += _loop(loop.size, loop.src_scale * pitch, loop.dst_scale * pitch)
    for operation, cursor, column in terms:
        distance = column if cursor else column - columns[0]
        record += struct.pack("<2B2xi", operation, cursor, distance * pitch)
    return record, tuple(quant_params)
