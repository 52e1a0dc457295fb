"""Which nests go through shared memory together, and in what tiles.

The stage holds a tile of one buffer, the *hub*, which is copied in wide units along its own
addresses. The *spokes* move between their own buffers and the stage, each along its own addresses
too. One spoke is a transposition, and many interleave narrow columns.

All is written for a hub that is the destination. A split is the same, mirrored.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from primitives.engines.device.nests import NOWHERE, STAGED, DeviceNest, mirrored
from primitives.engines.device.source import STAGE_BYTES
from primitives.plan import Loop
from primitives.plan.loops import (
    Loops,
    coarsened,
    count,
    resized,
    shifted,
    side_by_side,
    simplified,
    split_alike,
)

#: Memory moves in sectors, and is at its best in lines.
_SECTOR, _LINE = 32, 128
#: A tile of the longest rows still has 8 of them.
_LONGEST_ROW = STAGE_BYTES // 8
#: Less than this is not worth a barrier, or the room in the table.
_LEAST_BYTES = 2048


class Leg(NamedTuple):
    """A move within one tile, and the loops over the tiles."""

    nest: DeviceNest
    tiles: Loops

    def mirrored(self) -> Leg:
        return Leg(self.nest.mirrored(), mirrored(self.tiles))


class Tiling(NamedTuple):
    """Legs that fill the stage, and legs that drain it."""

    filling: list[Leg]
    draining: list[Leg]


class _Column(NamedTuple):
    """A nest, seen as rows of `width` contiguous bytes of the hub."""

    nest: DeviceNest
    rows: Loops
    inner: Loops
    width: int


class Bundle(NamedTuple):
    """Columns that lie side by side, and have the same sizes in their loops over rows."""

    columns: list[_Column]
    is_mirrored: bool = False

    def nests(self) -> list[DeviceNest]:
        """The nests as they came."""
        return [_oriented(column.nest, self.is_mirrored) for column in self.columns]

    def tilings(self) -> Iterator[Tiling]:
        """One for the whole tiles, and one for each kind of ragged edge."""
        for cuts in itertools.product(*map(_cuts, self.columns[0].rows, _extents(self.columns))):
            spokes, hub = _legs(self.columns, cuts)
            if self.is_mirrored:
                yield Tiling([hub.mirrored()], [spoke.mirrored() for spoke in spokes])
            else:
                yield Tiling(spokes, [hub])


def bundle(nests: Iterable[DeviceNest], most_columns: int) -> tuple[list[Bundle], list[DeviceNest]]:
    """The nests that gain from the stage, in bundles, and the rest."""
    bundles, rest = [], list(nests)
    for is_mirrored in False, True:
        chains, rest = _chains(rest, is_mirrored)
        for chain in chains:
            for row in _rows(chain, most_columns):
                if _worth_weaving(row) and (columns := _aligned(row)):
                    bundles.append(Bundle(columns, is_mirrored))
                else:
                    rest += Bundle(row, is_mirrored).nests()
    direct = []
    for nest in rest:
        if column := _transposition(nest):
            bundles.append(Bundle([column]))
        else:
            direct.append(nest)
    return bundles, direct


def _oriented(nest: DeviceNest, is_mirrored: bool) -> DeviceNest:
    """The nest or its mirror image, with its loops in the order of its destination."""
    if not is_mirrored:
        return nest
    nest = nest.mirrored()
    return nest._replace(loops=simplified(sorted(nest.loops, key=lambda loop: -abs(loop.dst))))


def _chains(
    nests: list[DeviceNest], is_mirrored: bool
) -> tuple[list[list[_Column]], list[DeviceNest]]:
    """Columns that repeat at the same places in one hub, and the nests that are no columns."""
    chains: dict[Hashable, list[_Column]] = {}
    rest = []
    for nest in nests:
        if not (is_mirrored and nest.src == NOWHERE):
            column = _column(_oriented(nest, is_mirrored))
            if column.rows and column.width <= _LONGEST_ROW:
                places = simplified([Loop(loop.size, 0, loop.dst) for loop in column.rows])
                chains.setdefault((column.nest.dst, places), []).append(column)
                continue
        rest.append(nest)
    return list(chains.values()), rest


def _column(nest: DeviceNest) -> _Column:
    rank, width = len(nest.loops), nest.dst_size
    while rank and nest.loops[rank - 1].dst == width:
        rank -= 1
        width *= nest.loops[rank].size
    return _Column(nest, nest.loops[:rank], nest.loops[rank:], width)


def _rows(chain: list[_Column], most_columns: int) -> Iterator[list[_Column]]:
    """The chain, cut at each gap and wherever a row would grow too long."""
    for whole in side_by_side(chain, lambda column: (0, column.nest.dst_offset, column.width)):
        row: list[_Column] = []
        for column in whole:
            end = column.nest.dst_offset + column.width
            if row and (end - row[0].nest.dst_offset > _LONGEST_ROW or len(row) == most_columns):
                yield row
                row = []
            row.append(column)
        yield row


def _worth_weaving(row: list[_Column]) -> bool:
    widths = [column.width for column in row]
    large = sum(widths) * count(row[0].rows) >= _LEAST_BYTES
    return large and len(row) > 1 and min(widths) < _LINE


def _aligned(row: list[_Column]) -> list[_Column]:
    """The columns with their loops over rows split alike, or none if that cannot be."""
    alike = split_alike([column.rows for column in row]) or []
    return [column._replace(rows=rows) for column, rows in zip(row, alike, strict=False)]


def _transposition(nest: DeviceNest) -> _Column | None:
    """The nest as a column, if walking its destination would waste the sectors of its source."""
    if nest.src == NOWHERE or nest.nbytes < _LEAST_BYTES:
        return None
    has_run = nest.loops[-1][1:3] == (nest.src_size, nest.dst_size)
    rank = len(nest.loops) - has_run
    rows, inner = nest.loops[:rank], nest.loops[rank:]
    if rank < 2 or count(inner) * min(nest.src_size, nest.dst_size) >= _SECTOR:
        return None
    if not any(0 < abs(loop.src) < min(abs(rows[-1].src), _LINE) for loop in rows):
        return None
    return _Column(nest, rows, inner, count(inner) * nest.dst_size)


def _extents(columns: Sequence[_Column]) -> list[int]:
    """How much of each loop a tile takes. The side with the shorter stretches grows first."""
    lead = max(columns, key=lambda column: (column.nest.src != NOWHERE, column.width))
    rows, width = lead.rows, sum([column.width for column in columns])
    extents = [1] * len(rows)

    def frontier(strides: list[int], stretch: float) -> tuple[float, int] | None:
        """A side's contiguous bytes within the tile, and the loop that would lengthen them."""
        for axis in sorted(range(len(rows)), key=lambda axis: strides[axis] or math.inf):
            if not 0 < strides[axis] <= max(stretch, _SECTOR):
                stretch = math.inf
            if extents[axis] < rows[axis].size:
                return max(stretch, strides[axis]) * extents[axis], axis
            stretch = max(stretch, strides[axis] * extents[axis])
        return None

    while True:
        hub = frontier([abs(loop.dst) for loop in rows], width)
        spoke = frontier([abs(loop.src) for loop in rows], count(lead.inner) * lead.nest.src_size)
        if hub is None or spoke is None:
            return extents
        _, axis = min(hub, spoke, key=operator.itemgetter(0))
        grown = min(2 * extents[axis], rows[axis].size)
        if width * math.prod(extents) // extents[axis] * grown > STAGE_BYTES:
            return extents
        extents[axis] = grown


class _Cut(NamedTuple):
    """Along one loop, `tiles` tiles of `extent` steps from `start` on."""

    start: int
    tiles: int
    extent: int


def _cuts(loop: Loop, extent: int) -> list[_Cut]:
    tiles, rest = divmod(loop.size, extent)
    return [_Cut(0, tiles, extent), _Cut(tiles * extent, 1, rest)][: 2 if rest else 1]


def _legs(columns: Sequence[_Column], cuts: Sequence[_Cut]) -> tuple[list[Leg], Leg]:
    """The spokes and the hub. The stage is dense, in the order of the hub."""
    width = sum([column.width for column in columns])
    pitches = [width * math.prod([cut.extent for cut in cuts[k + 1 :]]) for k in range(len(cuts))]
    first = columns[0].nest

    def spoke(nest: DeviceNest, rows: Loops, inner: Loops) -> Leg:
        """A leg from the nest's source to the stage."""
        at, loops, tiles = nest.dst_offset - first.dst_offset, list(inner), []
        for loop, cut, pitch in zip(rows, cuts, pitches, strict=True):
            nest = shifted(nest, loop, cut.start)
            loops.append(resized(loop, cut.extent)._replace(dst=pitch))
            tiles.append(resized(coarsened(loop, cut.extent), cut.tiles)._replace(dst=0))
        loops.sort(key=lambda loop: (-abs(loop.src) or -math.inf, -loop.dst))
        staged = nest._replace(dst=STAGED, dst_offset=at, loops=simplified(loops))
        return Leg(staged, simplified(tiles))

    # The hub is the spoke that would copy the whole row, run backwards.
    whole = DeviceNest(first.dst, STAGED, first.dst_offset, first.dst_offset, 1, 1, ())
    rows = tuple([Loop(loop.size, loop.dst, 0) for loop in columns[0].rows])
    hub = spoke(whole, rows, (Loop(width, 1, 1),)).mirrored()
    return [spoke(*column[:3]) for column in columns], hub
