"""The widest unit that a piece allows, and the record that tells the kernel of it.

A shape is all of a move but its addresses, so alike moves share one. In words of 32 bits:

    units in a tile
    bytes: the source's `Space` and width, and the destination's
    bytes: inner loops, outer loops, the stage's grain, the `Arithmetic`
    the step between grains
    each loop, innermost first: size, reciprocal, and the stride on either side

A fill goes on with 16 bytes of its value, and a conversion with:

    bytes: the source's `Kind` and size, and the destination's
    bytes: elements in a unit, and whether the operands vary
    the step between those elements' operands, on either side
    4 words for either side: a scale and a zero point, or if they vary their address
    if they vary, the loops again, with their strides among the operands
"""

from __future__ import annotations

import functools
import math
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memory import DataType
from memory.dtypes import INTEGERS
from primitives.engines.device.pieces import (
    NOWHERE,
    STAGED,
    Loops,
    Piece,
    coarsened,
    count,
    resized,
    simplified,
)
from primitives.engines.device.source import CHUNK, WARP, WIDEST, Arithmetic, Kind, Space
from primitives.plan import Loop

_ONCE = Loop(1, 0, 0)
_BANK, _BANKS = 4, 32
#: The first leaves the stage as it is.
_SWIZZLES = range(5, 13)
#: The least run, and the least piece, whose ragged ends are worth moves of their own.
_PEELED_RUN, _PEELED_BYTES = 256, 1 << 14


class Operand(NamedTuple):
    """A place in a shape that each call fills: with a column of the operands, or its address."""

    at: int
    column: int
    in_f64: bool
    by_address: bool


class Shape(NamedTuple):
    """A record, and what the planner needs to know of it."""

    record: bytes
    operands: tuple[Operand, ...]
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


def move(piece: Piece, tiles: Loops = ()) -> Move:
    """The piece in its widest units, repeated over `tiles`."""
    # Only the buffers' spaces and alignments bear on the shape, so many pieces have the same.
    ends = (
        min(piece.src, 0),
        min(piece.dst, 0),
        piece.src_offset % WIDEST,
        piece.dst_offset % WIDEST,
    )
    return Move(*piece[:4], _shape(Piece(*ends, *piece[4:]), tiles))


def direct_moves(piece: Piece) -> Iterator[Move]:
    """The piece's move, or those of a body and its ends if only the ends stand against wider units."""
    run = piece.loops[-1] if piece.loops else _ONCE
    if run.size * piece.dst_size >= _PEELED_RUN and piece.nbytes >= _PEELED_BYTES:
        axis, lanes, least = len(piece.loops) - 1, WIDEST, _lanes(piece, ())
        while lanes > least:
            head = -piece.dst_offset // piece.dst_size % lanes
            body = (run.size - head) // lanes * lanes
            if _lanes(piece.part(axis, head, body), ()) >= lanes:
                for start, size in (0, head), (head, body), (head + body, run.size - head - body):
                    if size:
                        part = piece.part(axis, start, size)
                        yield move(part._replace(loops=simplified(part.loops)))
                return
            lanes //= 2
    yield move(piece)


def best_swizzle(moves: Sequence[Move]) -> int:
    """The permutation of the stage under which these moves meet the fewest bank conflicts."""
    return _best_swizzle(frozenset([move.shape.touches for move in moves]))


@functools.lru_cache(1024)
def _best_swizzle(warps: frozenset[tuple[int, ...]]) -> int:
    return min(_SWIZZLES, key=lambda swizzle: sum([conflicts(w, swizzle) for w in warps]))


def conflicts(touches: Sequence[int], swizzle: int) -> int:
    """The turns that one access of a warp takes. It follows the kernel's `swizzled`."""
    words = {offset // _BANK for offset in touches}
    return max(Counter([(w ^ w >> 5 ^ w >> swizzle) % _BANKS for w in words]).values())


class _Side(NamedTuple):
    buffer: int
    size: int
    #: The stride of the innermost loop.
    step: int
    #: What divides the address at the start of that loop, wherever the other loops stand.
    alignment: int


def _sides(piece: Piece, run: Loop, around: Loops) -> tuple[_Side, _Side]:
    src = math.gcd(WIDEST, piece.src_offset, *[loop.src for loop in around])
    dst = math.gcd(WIDEST, piece.dst_offset, *[loop.dst for loop in around])
    return (
        _Side(piece.src, piece.src_size, run.src, src),
        _Side(piece.dst, piece.dst_size, run.dst, dst),
    )


def _lanes(piece: Piece, tiles: Loops) -> int:
    """How many steps of the innermost loop one unit can hold."""
    *around, run = piece.loops or (_ONCE,)
    lanes = math.gcd(run.size, WIDEST // max(piece.src_size, piece.dst_size))
    for buffer, size, step, alignment in _sides(piece, run, (*tiles, *around)):
        if buffer == STAGED:
            # There elements may lie apart, if each is one grain.
            if step != size and math.gcd(_BANK, alignment, step) % size:
                return 1
        elif buffer != NOWHERE:
            if step != size or alignment < size:
                return 1
            lanes = math.gcd(lanes, alignment // size)
    return lanes


@functools.lru_cache(4096)
def _shape(piece: Piece, tiles: Loops) -> Shape:
    *around, run = piece.loops or (_ONCE,)
    lanes = _lanes(piece, tiles)
    loops = simplified([*around, coarsened(run, lanes)]) or (_ONCE,)
    if lanes == run.size > 1 and run[1:3] == piece[4:6] and not piece.conversion:
        # A whole run of bytes is just a larger element, of which a unit may hold several.
        sizes = piece.src_size * lanes, piece.dst_size * lanes
        return _shape(Piece(*piece[:4], *sizes, tuple(around), None, piece.value * lanes), tiles)

    spaces, grain, step, touches = [], 0, 0, ()
    for side, (buffer, size, stride, alignment) in enumerate(_sides(piece, run, tiles + loops), 1):
        width = size * lanes
        if buffer == STAGED:
            apart = lanes > 1 and stride != size
            grain = size if apart else math.gcd(_BANK, width, alignment)
            step, touches = stride if apart else grain, _first_warp(loops, side)
            spaces += [Space.STAGE, width]
        elif buffer == NOWHERE:
            spaces += [Space.CONSTANT, 0]
        else:
            spaces += [Space.LOOSE if alignment % width else Space.ALIGNED, width]

    arithmetic, units = _arithmetic(piece), count(loops)
    ranks = len(loops), len(tiles)
    record = struct.pack("<I8BI", units, *spaces, *ranks, grain, arithmetic, step)
    record += b"".join([_loop(*loop[:3]) for loop in reversed(tiles + loops)])
    operands: tuple[Operand, ...] = ()
    if piece.conversion:
        record, operands = _with_conversion(record, piece, resized(run, lanes), tiles + loops)
    elif piece.value:
        record += piece.value * (WIDEST // len(piece.value))
    return Shape(record, operands, -(-units // CHUNK), arithmetic, max(spaces[1::2]), touches)


def _first_warp(loops: Loops, side: int) -> tuple[int, ...]:
    offsets = [0]
    for loop in reversed(loops):
        offsets = [at + i * loop[side] for i in range(min(loop.size, WARP)) for at in offsets][
            :WARP
        ]
    return tuple(offsets)


def _loop(size: int, src: int, dst: int) -> bytes:
    # Granlund and Montgomery's reciprocal has 33 bits. The kernel adds the top one.
    reciprocal = (1 << 32 + (size - 1).bit_length()) // size + 1 - (1 << 32)
    return struct.pack("<IIii", size, reciprocal, src, dst)


def _arithmetic(piece: Piece) -> Arithmetic:
    if not piece.conversion:
        return Arithmetic.NO_ARITHMETIC
    source, target, columns = piece.conversion
    if columns is None and source in INTEGERS and target in INTEGERS:
        return Arithmetic.IN_INTEGERS
    return Arithmetic.IN_F64 if 8 in piece[4:6] else Arithmetic.IN_F32


def _kind(dtype: DataType) -> Kind:
    if dtype in INTEGERS:
        return Kind.SIGNED if dtype.numpy.kind == "i" else Kind.UNSIGNED
    return Kind.FLOAT if dtype.itemsize >= 4 else Kind[dtype.name.upper()]


def _with_conversion(
    record: bytes, piece: Piece, lanes: Loop, loops: Loops
) -> tuple[bytes, tuple[Operand, ...]]:
    assert piece.conversion
    source, target, columns = piece.conversion
    in_f64 = _arithmetic(piece) is Arithmetic.IN_F64
    pitch = 16 if in_f64 else 8
    steps = (lanes.src_scale * pitch, lanes.dst_scale * pitch) if lanes.size > 1 else (0, 0)
    varies = columns is not None and (any(steps) or any(any(loop[3:]) for loop in loops))
    types = _kind(source), source.itemsize, _kind(target), target.itemsize
    record += struct.pack("<6B2x2i", *types, lanes.size, varies, *steps)
    if columns is None:
        # A cast is the arithmetic that changes nothing, not even the sign of a zero.
        return record + struct.pack("<4d" if in_f64 else "<2f8x2f8x", 1, 0, 1, -0.0), ()
    operands = [Operand(len(record) + 16 * i, columns[i], in_f64, varies) for i in (0, 1)]
    record += bytes(32)
    for loop in reversed(loops if varies else ()):
        record += _loop(loop.size, loop.src_scale * pitch, loop.dst_scale * pitch)
    return record, tuple(operands)
