"""The arithmetic of strides and blocks, on plain tuples."""

from __future__ import annotations

from collections.abc import Sequence

from memory.common.checks import Ints
from memory.geometry.tags import Blocks


def block_sizes(rank: int, blocks: Blocks) -> Ints:
    """For each dim, the product of its inner blocks."""
    sizes = [1] * rank
    for dim, size in blocks:
        sizes[dim] *= size
    return tuple(sizes)


def outer_dims(dims: Ints, blocks: Blocks) -> Ints:
    """For each dim, the number of blocks that hold it. These are what strides step over."""
    if not blocks:
        return dims
    outer = list(dims)
    for dim, size in blocks:
        outer[dim] = -(-outer[dim] // size)
    return tuple(outer)


def dense_strides(dims: Ints, order: Sequence[int], blocks: Blocks) -> Ints:
    """The strides that leave no gap, with the dims in `order`, outermost first."""
    outer, strides, step = outer_dims(dims, blocks), [0] * len(dims), 1
    for _, size in blocks:
        step *= size
    for dim in reversed(order):
        strides[dim] = step
        step *= outer[dim] or 1
    return tuple(strides)


def stride_order(strides: Ints, outer: Ints) -> Ints:
    """The dims, outermost first. A dim of one block ties with its outer neighbour, and loses."""
    keys = [*zip(map(abs, strides), outer, strict=True)]
    return tuple(sorted(range(len(keys)), key=keys.__getitem__, reverse=True))


def digits(dim: int, stride: int, blocks: Blocks) -> list[tuple[int, int]]:
    """The weight and stride of each mixed-radix digit of an index along `dim`, lowest first."""
    found, weight, step = [], 1, 1
    for blocked, size in reversed(blocks):
        if blocked == dim and size > 1:
            found.append((weight, step))
            weight *= size
        step *= size
    found.append((weight, stride))
    return found


def place(index: int, digits: Sequence[tuple[int, int]]) -> int:
    """How far an index along one dim moves an element. This function defines every layout."""
    offset = 0
    for weight, stride in reversed(digits):
        digit, index = divmod(index, weight)
        offset += digit * stride
    return offset
