"""Cutting a tensor into tiles along its groups: each tile has whole groups, or a part of some."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memory import DataType, MemoryDesc
from memory.common.checks import Ints
from memory.geometry.layout import block_sizes, place, stride_order
from primitives.engines.cpu.native import STAGING
from primitives.engines.cpu.schedule.nests import TiledNest, power_of_two
from primitives.errors import Unimplemented
from primitives.plan import Loop, lower
from primitives.plan.formulas import cut, is_fixed
from primitives.plan.loops import ONCE, Conversion
from primitives.plan.lower import MAX_NESTS, Digits, byte_digits
from primitives.plan.normalise import merge

#: The most elements of a tile: as f32, both they and their codes fit the staging buffer.
MAX_TILE = 96 << 10
#: The elements along the last dim that fill a vector, and that pay for a kernel's call.
_VECTOR, _ROW = 16, 256


class Operand(NamedTuple):
    """A tensor in a buffer, with the digits of each dim as a plan counts them."""

    buffer: int
    dtype: DataType
    offset: int
    digits: Sequence[Digits]

    @classmethod
    def of(cls, buffer: int, desc: MemoryDesc) -> Operand:
        return cls(buffer, desc.dtype, desc._half, [byte_digits(desc, d) for d in range(desc.ndim)])


class View(NamedTuple):
    """A tile's elements as a kernel takes them: contiguous rows, in bands of groups."""

    buffer: int
    offset: int
    #: In the loops that count the tiles.
    strides: Ints
    band: int
    row: int


class Span(NamedTuple):
    """What some tiles take of one dim: `groups` times `size` elements, from the index `first`."""

    first: int
    first_group: int
    #: The loops that count those tiles. Each is a size, and a step in elements and in groups.
    tiles: tuple[tuple[int, int, int], ...]
    groups: int
    size: int


class Box:
    """Tiles of one shape. A staged one is dense: its bands, their rows, and then the last dim."""

    def __init__(self, spans: Sequence[Span]) -> None:
        *leading, last = self._spans = spans
        self.counts = tuple([n for span in spans for n, _, _ in span.tiles]) or (1,)
        self.bands = math.prod([span.groups for span in leading])
        self.rows = math.prod([span.size for span in leading])
        self.count, self.width = last.groups, last.size
        self.size = self.bands * self.rows * self.count * self.width

    def by_groups(self) -> Box:
        """The same tiles in a tensor that has one element for each group."""
        return Box(
            [
                Span(at, at, tuple([(n, step, step) for n, _, step in tiles]), groups, 1)
                for _, at, tiles, groups, _ in self._spans
            ]
        )

    def staged(self, start: int, itemsize: int) -> View:
        row = self.count * self.width * itemsize
        return View(STAGING, start, (0,) * len(self.counts), self.rows * row, row)

    def direct(self, x: Operand) -> View | None:
        """The tensor where it lies, if a kernel can take it there."""
        if any(digits[1:] for digits in x.digits) or x.digits[-1][0][1] != x.dtype.itemsize:
            return None
        leading = list(zip(self._spans[:-1], [digits[0][1] for digits in x.digits], strict=False))
        bands = _merged([Loop(span.groups, span.size * stride, 0) for span, stride in leading])
        rows = _merged([Loop(span.size, stride, 0) for span, stride in leading])
        if bands[1:] or rows[1:]:
            return None
        firsts = map(place, [span.first for span in self._spans], x.digits)
        band, row = (loops[0].src if loops else 0 for loops in (bands, rows))
        return View(x.buffer, x.offset + sum(firsts), self._strides(x), band, row)

    def nests(
        self, x: Operand, start: int, dtype: DataType, loads: bool, itemsize: int = 0
    ) -> Iterator[TiledNest]:
        """What moves a tile of the tensor into the staging buffer at `start`, or out of there."""
        *leading, last = self._spans
        step = itemsize or dtype.itemsize
        pieces = [list(_pieces(last, x.digits[-1], step * last.size, step))]
        row = step * last.size * last.groups
        band = row * self.rows
        for span, digits in zip(leading[::-1], x.digits[-2::-1], strict=True):
            pieces.append(list(_pieces(span, digits, band, row)))
            band, row = band * span.groups, row * span.size
        shared = list(map(Loop, self.counts, self._strides(x), itertools.repeat(0)))
        for choice in itertools.product(*pieces):
            there, here = sum([x[0] for x in choice]), sum([x[1] for x in choice])
            loops = [loop for piece in choice for loop in piece[2]]
            inner = _merged(sorted(loops, key=lambda loop: -int(loop.dst)))
            sides = [(x.buffer, x.offset + there, x.dtype), (STAGING, start + here, dtype)]
            (src, a, source), (dst, b, target) = sides if loads else sides[::-1]
            outer, inner = (
                tuple(both if loads else map(_mirrored, both)) for both in (shared, inner)
            )
            yield TiledNest(src, dst, a, b, outer, inner, ONCE, Conversion(source, target, None))

    def _strides(self, x: Operand) -> Ints:
        pairs = zip(self._spans, x.digits, strict=True)
        return tuple([place(n, digits) for span, digits in pairs for _, n, _ in span.tiles]) or (0,)


def _pieces(
    span: Span, digits: Digits, band: int, row: int
) -> Iterator[tuple[int, int, list[Loop]]]:
    """Where a tile is affine along one dim: an offset in the tensor, a staged one, and loops."""
    if not digits[1:]:
        stride = digits[0][1]
        loops = [Loop(span.groups, span.size * stride, band), Loop(span.size, stride, row)]
        yield span.first * stride, 0, loops
        return
    staged = [(1, row), (span.size, band)] if span.size > 1 else [(1, band)]
    for at, steps in lower.cut(0, span.groups * span.size, digits, span.first, staged, 0):
        loops = [Loop(n, a, b) for n, _, a, b in steps]
        yield place(span.first + at, digits), place(at, staged), loops


def _merged(loops: list[Loop]) -> tuple[Loop, ...]:
    return merge([loop for loop in loops if loop.size != 1])


def _mirrored(loop: Loop) -> Loop:
    return Loop(loop.size, loop.dst, loop.src)


def fit_a_tile(dims: Ints, groups: Ints) -> bool:
    """Whether a tile can hold whole groups, and as many side by side as fill a vector."""
    *leading, last = _group_extents(dims, groups)
    return math.prod(leading) * max(last, min(int(dims[-1]), _VECTOR)) <= MAX_TILE


def boxes(wide: MemoryDesc, groups: Ints, whole: bool, elements: int) -> Iterator[Box]:
    """Tiles of about so many `elements` that cover a tensor. Their groups are `whole` if asked."""
    if 0 in wide.dims:
        return
    extents = _extents(wide, groups, whole, elements)
    blocks = block_sizes(wide.ndim, wide.inner_blocks)
    spans = [
        [x for span in _spans(n, group, extent) for x in _in_phase(span, block)]
        for n, group, extent, block in zip(wide.dims, groups, extents, blocks, strict=True)
    ]
    if math.prod(map(len, spans)) > MAX_NESTS:
        raise Unimplemented(f"the blocks of {wide} and the groups cut it into too many pieces")
    yield from map(Box, itertools.product(*spans))


def _group_extents(dims: Ints, groups: Ints) -> list[int]:
    return [min(int(n), group) for n, group in zip(dims, groups, strict=True)]


def _extents(wide: MemoryDesc, groups: Ints, whole: bool, elements: int) -> list[int]:
    """How much a tile takes of each dim: first what uses whole lines, and then from the inside."""
    extents, last = _group_extents(wide.dims, groups), wide.ndim - 1
    if not whole:
        extents = [1] * last + [extents[last] if extents[last] <= elements else 1]
    most = max(elements, min(MAX_TILE, 2048 * math.prod(extents)))
    innermost = [dim for dim in stride_order(wide.strides, wide.outer_dims) if wide.dims[dim] > 1]
    turns = [
        (last, _VECTOR, most),
        *[(dim, size, most) for dim, size in enumerate(block_sizes(wide.ndim, wide.inner_blocks))],
        *[(dim, 2 * _VECTOR, most) for dim in innermost[-1:]],
        (last, _ROW, most),
        *[(dim, MAX_TILE, elements) for dim in range(last, -1, -1)],
    ]
    for dim, wanted, limit in turns:
        n, group, others = int(wide.dims[dim]), groups[dim], math.prod(extents) // extents[dim]
        room = min(wanted, limit // others)
        if n <= min(wanted, min(limit * 3 // 2, MAX_TILE) // others):  # No short second tile.
            extents[dim] = n
        elif room > extents[dim]:
            extents[dim] = (
                power_of_two(room // group) * group if room >= group else power_of_two(room)
            )
    return extents


def _spans(n: int, group: int, extent: int) -> Iterator[Span]:
    if extent < min(int(n), group):
        whole, short = (0, n) if group >= n else cut(n, group)
        for first, count, size in (0, whole // group, group), (whole, 1, short):
            loop, at = ((count, group, 1),) * (count != 1), first // group
            parts, rest = cut(size, extent) if count and size else (0, 0)
            if parts:
                yield Span(first, at, (*loop, (parts // extent, extent, 0)), 1, extent)
            if rest:
                yield Span(first + parts, at, loop, 1, rest)
        return
    if group >= n:
        yield Span(0, 0, (), 1, n)
        return
    tiled, rest = 0, n
    # What is left of a run-time size must fit a tile in every call.
    if extent < n or not (is_fixed(n) or group == 1):
        extent = extent // group * group
        tiled, rest = cut(n, extent)
        yield Span(0, 0, ((tiled // extent, extent, extent // group),), extent // group, group)
    whole, short = (0, rest) if extent == group else cut(rest, group)
    if whole:
        yield Span(tiled, tiled // group, (), whole // group, group)
    if short:
        yield Span(tiled + whole, (tiled + whole) // group, (), 1, short)


def _in_phase(span: Span, block: int) -> list[Span]:
    """Tiles that step through a blocked dim are alike only where they start alike in a block."""
    found = [span._replace(tiles=())]
    for n, step, groups in span.tiles:
        period = block // math.gcd(step, block)
        found = [
            Span(
                x.first + k * step,
                x.first_group + k * groups,
                (*x.tiles, ((n - k + period - 1) // period, step * period, groups * period)),
                *x[3:],
            )
            for x in found
            for k in range(min(period, n) if period > 1 else 1)
        ]
    return found
