"""Moves, packed into as few launches as hold them.

A table travels by value, as the kernel's one parameter. In words of 32 bits:

    the number of groups, and where the record of an indexed loop is: see indices.h
    each group: its first block, where its moves are and how many, the chunks before the
        barrier, all of its chunks, and the stage's swizzle
    each move: its first chunk, where its shape is, and two addresses of 64 bits
    each shape, once
"""

from __future__ import annotations

import bisect
import math
import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from memory.common.checks import Array
from primitives.engines.device.moves import Move, Shape, best_swizzle, direct_moves, move
from primitives.engines.device.nests import DeviceNest, nests_of
from primitives.engines.device.source import (
    GROUP_WORDS,
    MOVE_WORDS,
    TABLE_WORDS,
    VARIANTS,
    WARPS,
    WIDEST,
    Arithmetic,
)
from primitives.engines.device.staging import Tiling, bundle
from primitives.errors import Unimplemented
from primitives.plan import Loop, Plan
from primitives.plan.check import quant_columns
from primitives.plan.indexing import INDICES, MOVED, Indexing
from primitives.plan.loops import count

_WORD, _ALL_BITS = 4, 2**64 - 1
_HEADER, _GROUP, _MOVE = TABLE_WORDS * _WORD, GROUP_WORDS * _WORD, MOVE_WORDS * _WORD
#: SYCL counts a launch's threads in 31 bits.
_MOST_BLOCKS = 1 << 22


class Group(NamedTuple):
    """Moves that share blocks. It is direct if it has none that drain the stage."""

    filling: list[Move]
    draining: list[Move]
    blocks: int
    swizzle: int = 0

    @property
    def moves(self) -> list[Move]:
        return self.filling + self.draining

    def __str__(self) -> str:
        widths = sorted({move.shape.width for move in self.moves}, reverse=True)
        how = f"{len(self.filling)} moves"
        if self.draining:
            how += f" into shared memory and {len(self.draining)} out"
        return f"{self.blocks} blocks of {how}, in units of {'/'.join(map(str, widths))} bytes"


class Launch(NamedTuple):
    """A table without its addresses and parameters."""

    variant: Arithmetic
    blocks: int
    #: In words of 64 bits, as long as the least capacity that holds it.
    table: array[int]
    #: The words that each call fills: the place, one of its inputs, and what is added to that.
    blanks: list[tuple[int, int, int]]
    #: Whether it reads parameters from the device's memory.
    reads_quant_params: bool
    summary: list[str]
    #: If it is indexed, the word of 64 bits that takes the address for a bad index.
    fault: int | None = None

    def filled(self, inputs: Sequence[int]) -> array[int]:
        """The table for each buffer's origin, the parameters' address, and the packed ones."""
        table = self.table[:]
        for word, which, offset in self.blanks:
            table[word] = (inputs[which] + offset) & _ALL_BITS
        return table


def pack_quant_params(quant_params: Array) -> Array:
    """In words of 64 bits: each scale beside its zero point in f64, and then the same in f32."""
    pairs = quant_params.T.astype(np.float64).ravel()
    with np.errstate(over="ignore"):  # Those of f64 arithmetic need not fit.
        return np.concatenate([pairs.view(np.uint64), pairs.astype(np.float32).view(np.uint64)])


def launches(
    plan: Plan, phases: Sequence[int], capacities: Sequence[int], needs_f64: bool = False
) -> list[Launch]:
    """The launches of a plan, which are independent. `capacities` are in bytes, least first."""
    room = capacities[-1] - _HEADER
    moved: list[DeviceNest] = []
    others: list[DeviceNest] = []
    for nest in nests_of(plan, phases, needs_f64):
        (moved if plan.indexing and nest.src == MOVED else others).append(nest)
    # So many columns fit one table if most of them are alike, as they tend to be.
    bundles, nests = bundle(others, room // (2 * _MOVE))
    staged: list[Group] = []
    while bundles:
        found = bundles.pop()
        groups = list(map(_staged, found.tilings()))
        if all(_GROUP + _cost(group.moves, set()) <= room for group in groups):
            staged += groups
        elif (half := len(found.columns) // 2) > 1:
            bundles += [found._replace(columns=found.columns[:half])]
            bundles += [found._replace(columns=found.columns[half:])]
        else:
            nests += found.nests()
    direct = [move for nest in nests for move in direct_moves(nest)]
    sizes = capacities, phases, quant_columns(plan)
    made = [_encode(groups, *sizes) for groups in _packed(staged, direct, room)]
    if plan.indexing and plan.indexing.count:
        made += _indexed(plan.indexing, moved, phases[INDICES], room, sizes)
    return made


def _indexed(
    indexing: Indexing,
    nests: list[DeviceNest],
    phase: int,
    room: int,
    sizes: tuple[Sequence[int], Sequence[int], int],
) -> Iterator[Launch]:
    """Each launch has some moves of a slice, for every index. With none, it only checks those."""
    count, stride, dtype, size, skips, walks = indexing
    record = struct.pack(
        "<3qIQ2I", phase, stride, 0, min(count, 2**32 - 1), size, dtype.itemsize, skips
    )
    for by_value, digits in walks:
        record += struct.pack(
            f"<2I{2 * len(digits)}q", by_value, len(digits), *sum(digits[::-1], ())
        )
    # A loop that stands for the indices, so that units are no wider than all slices allow.
    steps = [math.gcd(*[stride for _, stride in walk.digits]) for walk in walks]
    across = Loop(2, *[math.gcd(step, WIDEST) for step in steps[:2]], *steps[2:])
    moves = [move(nest, (across,)) for nest in nests]
    for (group,) in (
        _packed([], moves, room - len(record) - _WORD) if moves else [[Group([], [], 0)]]
    ):
        chunks = max(_chunks(group.moves), 1) * count
        if chunks > _MOST_BLOCKS * WARPS:
            raise Unimplemented(f"{count:,} slices of this size are more than one launch holds")
        yield _encode([group._replace(blocks=-(-chunks // WARPS))], *sizes, record, chunks)


def _staged(tiling: Tiling) -> Group:
    filling, draining = ([move(*leg) for leg in legs] for legs in tiling)
    tiles = count(tiling.filling[0].tiles)
    return Group(filling, draining, tiles, best_swizzle(filling + draining))


def _cost(moves: Sequence[Move], present: set[Shape]) -> int:
    """The bytes that moves add to a table in which some shapes are present."""
    shapes = {move.shape for move in moves} - present
    return _MOVE * len(moves) + sum([len(shape.record) for shape in shapes])


def _packed(staged: list[Group], direct: list[Move], room: int) -> Iterator[list[Group]]:
    """The groups of each launch. Direct moves make one, and it may end anywhere."""
    groups: list[Group] = []
    moves: list[Move] = []
    shapes: set[Shape] = set()
    used = chunks = 0
    items: list[Group | Move] = [*staged, *direct]
    for item in items:
        if isinstance(item, Group):
            added, header, more = item.moves, _GROUP, item.blocks * WARPS
        else:
            added, header, more = [item], 0 if moves else _GROUP, item.shape.chunks
        cost = header + _cost(added, shapes)
        if used and (used + cost > room or chunks + more > _MOST_BLOCKS * WARPS):
            yield groups + _direct(moves)
            groups, moves, shapes, used, chunks = [], [], set(), 0, 0
            cost = _GROUP + _cost(added, shapes)
        if isinstance(item, Group):
            groups.append(item)
        else:
            moves.append(item)
        shapes.update([move.shape for move in added])
        used, chunks = used + cost, chunks + more
    if used:
        yield groups + _direct(moves)


def _direct(moves: list[Move]) -> list[Group]:
    return [Group(moves, [], -(-_chunks(moves) // WARPS))] if moves else []


def _chunks(moves: Iterable[Move]) -> int:
    return sum([move.shape.chunks for move in moves])


def _encode(
    groups: list[Group],
    capacities: Sequence[int],
    phases: Sequence[int],
    columns: int,
    indexing: bytes = b"",
    chunks: int = 0,
) -> Launch:
    head, body, tail = bytearray(struct.pack("<I4x", len(groups))), bytearray(), bytearray()
    body_at = _HEADER + _GROUP * len(groups)
    tail_at = body_at + _MOVE * sum([len(group.moves) for group in groups])
    places: dict[Shape, int] = {}
    inputs: dict[int, int] = {}
    blocks, buffers = 0, len(phases)
    for group in groups:
        moves, chunk = group.moves, 0
        counts = len(moves), chunks or _chunks(group.filling), chunks or _chunks(moves)
        head += struct.pack("<6I", blocks, (body_at + len(body)) // _WORD, *counts, group.swizzle)
        blocks += group.blocks
        for src, dst, src_offset, dst_offset, shape in moves:
            if shape not in places:
                places[shape] = tail_at + len(tail)
                tail += shape.record
            at = (body_at + len(body)) // 8
            inputs |= {
                word: buffer for word, buffer in enumerate((src, dst), at + 1) if buffer >= 0
            }
            body += struct.pack("<2I2q", chunk, places[shape] // _WORD, src_offset, dst_offset)
            chunk += shape.chunks

    start = tail_at + len(tail)
    if indexing:
        head[4:8], inputs[start // 8] = struct.pack("<I", start // _WORD), INDICES
    data = head + body + tail + indexing
    capacity = capacities[bisect.bisect_left(capacities, len(data))]
    table = array("Q", data.ljust(capacity, b"\0"))
    for shape, place in places.items():
        for at, column, in_f64, by_address in shape.quant_params:
            word, packed_at = (place + at) // 8, 2 * column if in_f64 else 2 * columns + column
            if by_address:
                table[word], inputs[word] = 8 * packed_at, buffers
            else:
                inputs |= {word + i: buffers + 1 + packed_at + i for i in range(1 + in_f64)}
    # An offset in the table counts from the aligned address below its buffer's origin.
    blanks = [(at, i, table[at] - (phases[i] if i < buffers else 0)) for at, i in inputs.items()]
    return Launch(
        VARIANTS[
            bisect.bisect_left(VARIANTS, max([shape.arithmetic for shape in places], default=0))
        ],
        blocks,
        table,
        blanks,
        buffers in inputs.values(),
        list(map(str, groups)),
        start // 8 + 2 if indexing else None,
    )
