"""Problems as pairs of strided views, which is how an array library reaches a blocked layout."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, product
from operator import mul
from typing import NamedTuple

import numpy as np
from attrs import frozen
from numpy.lib.stride_tricks import as_strided

from benchmarks.problem import Array, Problem, Tensor


class Axis(NamedTuple):
    """An axis of a view: `size` steps of `step` indices along a logical dim."""

    dim: int
    step: int
    size: int


@frozen(eq=False)
class Move:
    """Views of one shape. `scale` broadcasts against them."""

    src: Array
    dst: Array
    scale: Array | None = None


class Views:
    """All views list their axes in the joined tensor's memory order, as a user would hold them."""

    def __init__(self, problem: Problem, srcs: list[Array], dsts: list[Array]) -> None:
        self._problem = problem
        self._srcs = list(zip(problem.srcs, srcs, strict=True))
        self._dsts = list(zip(problem.dsts, dsts, strict=True))
        self._origin = [0] * len(problem.srcs[0].dims)
        self._joined = (problem.srcs if problem.op == "split" else problem.dsts)[0].parent
        # For each dim, the distances at which some tensor starts a new block, the largest first.
        self._steps = [
            sorted({1}.union(*(_block_steps(t, dim) for t in problem.srcs + problem.dsts)))[::-1]
            for dim in range(len(self._origin))
        ]

    def for_concatenate(self) -> tuple[list[Array], int, Array] | None:
        """The sources, axis and destination for a library's own concat, if blocks allow it."""
        views, axis = [], 0
        for tensor, buffer in self._srcs + self._dsts:
            if any(n % steps[0] for n, steps in zip(tensor.dims, self._steps, strict=True)):
                return None
            ((_, axes),) = self._boxes(tensor.dims, self._origin)
            views.append(_view(tensor, buffer, self._origin, axes))
            axis = [a.dim for a in axes].index(self._problem.axis)
        return views[:-1], axis, views[-1]

    def moves(self) -> Iterator[Move]:
        """Assignments that together fill all but the padding."""
        splitting = self._problem.op == "split"
        (whole,), parts = (self._srcs, self._dsts) if splitting else (self._dsts, self._srcs)
        shift = self._origin.copy()
        for part, buffer in parts:
            for start, axes in self._boxes(part.dims, shift):
                own = _view(part, buffer, start, axes)
                window = _view(*whole, np.add(start, shift).tolist(), axes)
                yield (
                    Move(window, own) if splitting else Move(own, window, _scale(part, start, axes))
                )
            shift[self._problem.axis] += part.dims[self._problem.axis]

    def padding(self) -> Iterator[Array]:
        for (tensor, buffer), dim in product(self._dsts, range(len(self._origin))):
            sizes, shift = list(tensor.padded_dims), self._origin.copy()
            sizes[dim] -= tensor.dims[dim]
            shift[dim] = tensor.dims[dim]
            for start, axes in self._boxes(sizes, shift):
                yield _view(tensor, buffer, np.add(start, shift).tolist(), axes)

    def _boxes(
        self, sizes: Sequence[int], shift: Sequence[int]
    ) -> Iterator[tuple[list[int], list[Axis]]]:
        """Cut a box into smaller ones that are strided both at the origin and at `shift`."""
        dims = range(len(sizes))
        for pieces in product(*map(_cut, dims, sizes, shift, self._steps)):
            axes = [axis for _, piece in pieces for axis in piece]
            axes.sort(key=lambda axis: -_stride(self._joined, axis))
            yield [start for start, _ in pieces], axes


def _block_steps(tensor: Tensor, dim: int) -> Iterator[int]:
    return accumulate(reversed(tensor.blocks_of(dim)), mul)


def _cut(dim: int, size: int, shift: int, steps: list[int]) -> list[tuple[int, list[Axis]]]:
    """Whole blocks that line up are one piece; the rest breaks wherever a block ends.

    Each of `steps` must divide the one before, as it does in all usual formats.
    """
    pieces = []
    body = 0 if shift % steps[0] else size - size % steps[0]
    if body:
        axes = [Axis(dim, step, outer // step) for outer, step in pairwise([body, *steps])]
        pieces.append((0, axes))
    if body < size:
        ends = (i for i in range(body, size) if 0 in (i % steps[-2], (i + shift) % steps[-2]))
        pieces += [(a, [Axis(dim, 1, b - a)]) for a, b in pairwise([*ends, size])]
    return pieces


def offset(tensor: Tensor, index: Sequence[int]) -> int:
    """Where an element lies in the buffer, in elements."""
    if tensor.view:
        return offset(tensor.parent, tensor.locate(index))
    rest, position, stride = list(index), 0, 1
    counts = [n // math.prod(tensor.blocks_of(d)) for d, n in enumerate(tensor.padded_dims)]
    for dim, size in reversed(tensor.blocks):
        rest[dim], digit = divmod(rest[dim], size)
        position += digit * stride
        stride *= size
    for dim in reversed(tensor.order):
        position += rest[dim] * stride
        stride *= counts[dim]
    return position


def strides(tensor: Tensor) -> list[int]:
    """In elements, for a tensor without blocks."""
    return [_stride(tensor, Axis(dim, 1, size)) for dim, size in enumerate(tensor.dims)]


def _stride(tensor: Tensor, axis: Axis) -> int:
    parent, dims = tensor.parent, range(len(tensor.dims))
    dense = offset(parent, [axis.step * (dim == axis.dim) for dim in dims])
    return dense * tensor.windows[axis.dim].step


def _view(tensor: Tensor, buffer: Array, start: Sequence[int], axes: list[Axis]) -> Array:
    item = tensor.numpy.itemsize
    shape, steps = [a.size for a in axes], [item * _stride(tensor, a) for a in axes]
    return np.ndarray(shape, tensor.numpy, buffer.data, item * offset(tensor, start), steps)


def _scale(tensor: Tensor, start: Sequence[int], axes: list[Axis]) -> Array | None:
    if tensor.scale == 1:
        return None
    scales = tensor.scales()[tuple(slice(at, None) for at in start)]
    steps = [scales.strides[axis.dim] * axis.step for axis in axes]
    shape = [axis.size if step else 1 for axis, step in zip(axes, steps, strict=True)]
    return as_strided(scales, shape, steps).copy()
