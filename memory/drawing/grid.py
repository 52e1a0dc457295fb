"""A tensor's buffer as rows of cells in address order, cut down to what a picture can hold."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from memory.common.checks import Ints
from memory.geometry.layout import block_sizes, outer_dims
from memory.geometry.tags import Blocks

_ROWS = 25
_LINE = 100


class Cell(NamedTuple):
    """One element's place."""

    offset: int
    #: Its index.
    at: Ints
    is_padding: bool
    #: Which tile of the inner blocks it is in, and where in that.
    tile: int
    within: int

    @property
    def label(self) -> str:
        return "pad" if self.is_padding else ",".join(map(str, self.at))


class Row(NamedTuple):
    """Cells, with None for those left out, and the elements that lie unused before the next row."""

    start: int
    cells: list[Cell | None]
    gap: int


class Grid(NamedTuple):
    """A cell lies at its row's start plus its column's shift. None stands for what is left out."""

    title: str
    shifts: list[str]
    rows: list[Row | None]
    #: The characters that the widest label or shift takes.
    width: int
    rank: int
    #: The elements in one tile of the inner blocks.
    tile: int


class _Digit(NamedTuple):
    """A loop over the buffer: each of `size` steps adds `weight` to the index along `dim`."""

    dim: int
    weight: int
    size: int
    stride: int


def grid(title: str, dims: Ints, strides: Ints, blocks: Blocks, offset: int) -> Grid:
    """Its cost does not depend on the tensor's size."""
    tile = math.prod([size for _, size in blocks])
    if 0 in dims:
        return Grid(title, [], [], 0, len(dims), tile)
    width = max(len(",".join([str(n - 1) for n in dims])), len("pad"))
    limit = min(max(_LINE // (width + 2), 4), 16)
    digits = _digits(dims, strides, blocks, limit)
    across = _row_length(digits, limit)
    down, columns = math.prod([x.size for x in digits]) // across, _shown(across, limit)

    def cell(number: int) -> Cell:
        index, at, rest = [0] * len(dims), offset, number
        for dim, weight, size, stride in digits:
            rest, step = divmod(rest, size)
            step = size - 1 - step if stride < 0 else step
            index[dim], at = index[dim] + step * weight, at + step * stride
        is_padding = any(i >= n for i, n in zip(index, dims, strict=True))
        return Cell(at, tuple(index), is_padding, *divmod(number, tile))

    def row(number: int) -> Row:
        first = number * across
        cells = [None if c is None else cell(first + c) for c in columns]
        start, last, following = (cell(first + c).offset for c in (0, across - 1, across))
        return Row(start, cells, max(following - last - 1, 0) if number + 1 < down else 0)

    top = row(0)
    shifts = [f"+{x.offset - top.start}" if x else "" for x in top.cells]
    rows = [None if number is None else row(number) for number in _shown(down, _ROWS)]
    return Grid(title, shifts, rows, max(width, *map(len, shifts)), len(dims), tile)


def _digits(dims: Ints, strides: Ints, blocks: Blocks, limit: int) -> list[_Digit]:
    """The loops that walk the buffer, innermost first."""
    digits, weights, step = [], [1] * len(dims), 1
    for dim, size in reversed(blocks):
        # A block that is too long for a row is wrapped, to keep the start of its padding in view.
        short = max([n for n in range(4, limit + 1) if size % n == 0], default=size)
        for part in (short, size // short) if step == 1 else (size,):
            digits.append(_Digit(dim, weights[dim], part, step))
            weights[dim] *= part
            step *= part
    sizes = block_sizes(len(dims), blocks)
    outer = list(map(_Digit, range(len(dims)), sizes, outer_dims(dims, blocks), strides))
    digits += sorted(outer, key=lambda digit: (abs(digit.stride), -digit.dim))
    return [digit for digit in digits if digit.size > 1]


def _row_length(digits: Sequence[_Digit], limit: int) -> int:
    """The innermost loop, and those that continue it while they fit. The outermost makes rows."""
    length = digits[0].size if digits else 1
    for digit in digits[1:-1]:
        if length * digit.size > limit or abs(digit.stride) != length * abs(digits[0].stride):
            break
        length *= digit.size
    return length


def _shown(count: int, limit: int) -> list[int | None]:
    if count <= limit:
        return list(range(count))
    tail = limit // 3
    return [*range(limit - tail - 1), None, *range(count - tail, count)]
