"""Seeded NumPy functions that only move data. Each is its own oracle."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from memory import DataType
from memory.common.checks import Array
from memory.dtypes import BY_NUMPY, REALS
from primitives.problem.chain import why_no_cast

#: Takes the tensor so far, and the sources.
Step: TypeAlias = Callable[[Any, Sequence[Any]], Any]

_TYPES = [dtype for dtype in DataType if dtype in REALS]
_MAX_RANK = 7


def chain(rng: random.Random, arrays: Sequence[Array], most: int) -> Callable[..., Any]:
    """A function of such arrays, no tensor of which has more than `most` elements."""
    steps: list[Step] = []
    x, length = arrays[0], rng.randint(1, 7)
    while len(steps) < length:
        step = rng.choice(_MAKERS)(rng, x, arrays)
        with np.errstate(all="ignore"):
            after = step(x, arrays) if step else x
        if step and after.size <= max(most, x.size) and 0 < after.ndim <= _MAX_RANK:
            x = after
            steps.append(step)
    axis, parts = rng.randrange(x.ndim), rng.choice((0, 0, 0, 2, 3))

    def function(*srcs: Any) -> Any:
        x = srcs[0]
        for step in steps:
            x = step(x, srcs)
        return np.array_split(x, parts, axis) if parts else x

    return function


def _index(rng: random.Random, x: Array, _: Sequence[Array]) -> Step:
    def item(size: int) -> Any:
        first, last = (rng.choice((None, rng.randint(0, size // 2))) for _ in range(2))
        ends, step = (first, -last if last else None), rng.choice((1, 1, 1, -1, 2, -2, 3))
        part = slice(*(ends if step > 0 else ends[::-1]), step)
        return rng.choice((slice(None), part, part, rng.randrange(size) if size > 1 else part))

    key = [item(size) for size in x.shape[: rng.randint(1, x.ndim)]]
    key.insert(rng.randint(0, len(key)), rng.choice((None, ..., ...)))
    if ... in key:  # The items behind it count from the end.
        del key[key.index(...) + 1 :]
    return lambda x, _: x[tuple(key)]


def _reshape(rng: random.Random, x: Array, _: Sequence[Array]) -> Step:
    first = rng.randrange(x.ndim)
    last = rng.randint(first + 1, x.ndim)
    size = math.prod(x.shape[first:last])
    factor = rng.choice([n for n in range(1, min(size, 64) + 1) if size % n == 0] or [1])
    middle = rng.choice(((size,), (factor, size // factor), (size // factor, factor)))
    shape = (*x.shape[:first], *middle, *x.shape[last:])
    return lambda x, _: x.reshape(shape)


def _turn(rng: random.Random, x: Array, _: Sequence[Array]) -> Step:
    axes: Any = tuple(rng.sample(range(x.ndim), x.ndim))
    k = rng.randint(-2, 3)
    ways: list[Step] = [
        lambda x, _: x.transpose(axes),
        lambda x, _: np.permute_dims(x, axes),
        lambda x, _: np.moveaxis(x, axes[0], -1),
        lambda x, _: np.flip(x, axes[: k % 3]),
        lambda x, _: np.rot90(x, k, axes[:2]) if x.ndim > 1 else x.T,
    ]
    return rng.choice(ways)


def _repeat(rng: random.Random, x: Array, _: Sequence[Array]) -> Step:
    axis, n, shifts = rng.randrange(x.ndim), rng.randint(1, 3), rng.choices(range(-9, 9), k=2)
    ways: list[Step] = [
        lambda x, _: np.roll(x, shifts, (axis, -1)),
        lambda x, _: np.roll(x, shifts[0]),
        lambda x, _: np.repeat(x, n, axis),
        lambda x, _: np.tile(x, (n, 2)),
        lambda x, _: np.broadcast_to(
            np.expand_dims(x, axis), (*x.shape[:axis], n, *x.shape[axis:])
        ),
    ]
    return rng.choice(ways)


def _pad(rng: random.Random, x: Array, _: Sequence[Array]) -> Step:
    widths = [rng.choices((0, 0, 0, 0, 1, 2, 9), k=2) for _ in x.shape]
    mode: Any = rng.choice(
        ("constant", "edge", "reflect", "symmetric", "wrap") if x.size else ["constant"]
    )
    options: Any = {"constant_values": rng.choice((0, 1, (2, 3)))} if mode == "constant" else {}
    return lambda x, _: np.pad(x, widths, mode, **options)


def _join(rng: random.Random, x: Array, arrays: Sequence[Array]) -> Step:
    axis, cut = rng.randrange(x.ndim), rng.randint(0, 5)
    alike = [i for i, y in enumerate(arrays) if (y.shape, y.dtype) == (x.shape, x.dtype)]
    other: Step = (lambda _, srcs: srcs[alike[-1]]) if alike else lambda x, _: np.flip(x, -1)
    ways: list[Step] = [
        lambda x, srcs: np.concatenate([x, other(x, srcs)], axis),
        lambda x, srcs: np.stack([other(x, srcs), x], axis),
        lambda x, _: np.concat(np.split(x, [cut], axis)[::-1], axis=axis),
        lambda x, srcs: np.block([[x, other(x, srcs)], [np.ones_like(x), x]]),
    ]
    return rng.choice(ways)


def _cast(rng: random.Random, x: Array, _: Sequence[Array]) -> Step | None:
    dtype = rng.choice([*_TYPES, *[DataType.f32] * 8])
    # Noise is no array of bools, so those are not cast.
    return (
        None
        if x.dtype == bool or why_no_cast(BY_NUMPY[x.dtype], dtype)
        else lambda x, _: x.astype(dtype.numpy)
    )


def _compute(rng: random.Random, x: Array, arrays: Sequence[Array]) -> Step | None:
    if BY_NUMPY[x.dtype] not in REALS:
        return None
    if rng.random() < 0.2:
        return None if x.dtype.kind in "iu" else lambda x, _: -x
    ufunc, axis = rng.choice((np.add, np.subtract, np.multiply, np.divide)), rng.randrange(x.ndim)
    shape, work = (-1, *[1] * (x.ndim - 1 - axis)), rng.choice(("f4", "f4", "f8"))
    values = np.array([rng.choice((0.1, 255, -3, 1e-3, 7)) for _ in range(x.shape[axis])], work)
    operands: list[Step] = [lambda *_: 0.3, lambda *_: values.reshape(x.shape[axis], *shape[1:])]
    if (
        0 < (n := x.shape[axis]) < x.size
        and n <= arrays[-1].size
        and arrays[-1].dtype == np.float32
    ):
        operands.append(lambda _, srcs: srcs[-1].ravel()[:n].reshape(shape))
    operand, order = rng.choice(operands), rng.choice((1, 1, -1))
    if why_no_cast(BY_NUMPY[x.dtype], BY_NUMPY[np.dtype(work)]):
        return None
    return lambda x, srcs: ufunc(*[x.astype(work), operand(x, srcs)][::order])


_MAKERS = _index, _reshape, _reshape, _turn, _turn, _repeat, _pad, _join, _cast, _compute, _compute
