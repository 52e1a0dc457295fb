"""A tensor's buffer as rows of cells in address order, cut down to what a picture can hold."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from memory.checks import Ints
from memory.layout import block_sizes

if TYPE_CHECKING:
    from memory.desc import MemoryDesc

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


class _Digit(NamedTuple):
    """A loop over the buffer: each of `size` steps adds `weight` to the index along `dim`."""

    dim: int
    weight: int
    size: int
    stride: int


def grid(desc: MemoryDesc) -> Grid:
    """Its cost does not depend on the tensor's size."""
    padded = f", padded to {'x'.join(map(str, desc.padded_dims))}"
    title = f"{desc}{padded * (desc.padded_dims != desc.dims)}: {desc.nbytes:,} bytes"
    if not desc.size:
        return Grid(title, [], [], 0)
    width = max(len(",".join([str(n - 1) for n in desc.dims])), len("pad"))
    limit = min(max(_LINE // (width + 2), 4), 16)
    digits = _digits(desc, limit)
    across = _row_length(digits, limit)
    down, columns = math.prod(desc.padded_dims) // across, _shown(across, limit)

    def row(number: int) -> Row:
        first = number * across
        cells = [None if c is None else _cell(desc, digits, first + c) for c in columns]
        ends = (_cell(desc, digits, first + c).offset for c in (0, across - 1, across))
        start, last, following = ends
        return Row(start, cells, max(following - last - 1, 0) if number + 1 < down else 0)

    top = row(0)
    shifts = [f"+{cell.offset - top.start}" if cell else "" for cell in top.cells]
    rows = [None if number is None else row(number) for number in _shown(down, _ROWS)]
    return Grid(title, shifts, rows, max(width, *map(len, shifts)))


def _digits(desc: MemoryDesc, limit: int) -> list[_Digit]:
    """The loops that walk the buffer, innermost first."""
    digits, weights, step = [], [1] * desc.ndim, 1
    for dim, size in reversed(desc.inner_blocks):
        # A block that is too long for a row is wrapped, to keep the start of its padding in view.
        short = max([n for n in range(4, limit + 1) if size % n == 0], default=size)
        for part in (short, size // short) if step == 1 else (size,):
            digits.append(_Digit(dim, weights[dim], part, step))
            weights[dim] *= part
            step *= part
    blocks = block_sizes(desc.ndim, desc.inner_blocks)
    outer = list(map(_Digit, range(desc.ndim), blocks, desc.outer_dims, desc.strides))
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


def _cell(desc: MemoryDesc, digits: Sequence[_Digit], number: int) -> Cell:
    index, rest = [0] * desc.ndim, number
    for dim, weight, size, stride in digits:
        rest, step = divmod(rest, size)
        index[dim] += weight * (size - 1 - step if stride < 0 else step)
    is_padding = any(i >= n for i, n in zip(index, desc.dims, strict=True))
    return Cell(desc.offset_of(index), tuple(index), is_padding, *divmod(number, desc.tile))
