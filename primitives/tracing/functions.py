"""NumPy's functions on traced tensors, derived from the basic moves.

Where it can, each asks NumPy itself, on a hollow array. That gives NumPy's shapes and errors.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided

from memory import DataType
from memory.dtypes import INTEGERS, REALS
from primitives.plan.terms import Operation
from primitives.tracing.moves import Recorder, Traced, concat, data_type, hollow, refusal

#: For each function of NumPy's, what stands for it.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}

Function = TypeVar("Function", bound=Callable[..., Any])


def _stands_for(names: str) -> Callable[[Function], Function]:
    """The stand-in function takes the recorder, NumPy's function, and that function's arguments."""

    def register(function: Function) -> Function:
        FUNCTIONS.update({getattr(np, name): function for name in names.split()})
        return function

    return register


def _traced(recorder: Recorder, x: Any) -> Traced:
    return x if type(x) is Traced else recorder.constant(np.asarray(x))


def _require_row_major(recorder: Recorder, order: Any) -> None:
    if order not in ("C", "c", None):
        raise refusal(f"{recorder.label} with order={order!r}", "only row-major order traces")


# Views


def index(x: Traced, key: Any) -> Traced:
    items = key if isinstance(key, tuple) else (key,)
    for item in items:
        is_integer = isinstance(item, int | np.integer) and not isinstance(item, bool)
        if not (is_integer or item is None or item is ... or isinstance(item, slice | float | str)):
            raise refusal("indexing by an array, a list or a boolean", "only basic indexing traces")
    shape, dim, ranges = hollow(x.shape)[key].shape, 0, {}
    for item in items:
        if item is ...:
            dim += len(x.shape) - sum([y is not None and y is not ... for y in items])
        elif item is not None:
            taken = range(x.shape[dim])[item]
            ranges[dim] = taken if isinstance(taken, range) else range(taken, taken + 1)
            dim += 1
    return x.slice(ranges).reshape(shape)


@_stands_for("reshape")
def _reshape(
    recorder: Recorder,
    _: Any,
    a: Traced,
    shape: Any = None,
    order: Any = "C",
    *,
    newshape: Any = None,
    copy: Any = None,
) -> Traced:
    shape = hollow(a.shape).reshape(newshape if shape is None else shape, order=order).shape
    if order in ("F", "f"):
        return _reversed(_reversed(a).reshape(shape[::-1]))
    _require_row_major(recorder, order)
    return a.reshape(shape)


def _reversed(x: Traced) -> Traced:
    return x.transpose(range(len(x.shape))[::-1])


@_stands_for("ravel")
def _ravel(recorder: Recorder, _: Any, a: Traced, order: Any = "C") -> Traced:
    _require_row_major(recorder, None if order in ("F", "f") else order)
    return _reshape(recorder, None, a, -1, order)


@_stands_for("squeeze expand_dims")
def _with_other_units(_: Recorder, function: Any, a: Traced, *args: Any, **kwargs: Any) -> Traced:
    return a.reshape(function(hollow(a.shape), *args, **kwargs).shape)


@_stands_for("atleast_1d atleast_2d atleast_3d")
def _at_least(recorder: Recorder, function: Any, *arrays: Any) -> Any:
    found = [_with_other_units(recorder, function, _traced(recorder, x)) for x in arrays]
    return found[0] if len(found) == 1 else tuple(found)


@_stands_for("transpose swapaxes moveaxis rollaxis matrix_transpose flip fliplr flipud rot90")
def _turn(_: Recorder, function: Any, *args: Any, **kwargs: Any) -> Traced:
    """The strides of a probe tell where each dim has gone, and in which direction."""
    name = next((name for name, value in kwargs.items() if type(value) is Traced), None)
    x = kwargs[name] if name else args[0]
    probe = as_strided(hollow(()), (2,) * len(x.shape), range(1, len(x.shape) + 1))
    turned = (
        function(*args, **kwargs | {name: probe}) if name else function(probe, *args[1:], **kwargs)
    )
    flipped = x.flip([-stride - 1 for stride in turned.strides if stride < 0])
    return flipped.transpose([abs(stride) - 1 for stride in turned.strides])  # type: ignore[no-any-return]


FUNCTIONS[np.linalg.matrix_transpose] = _turn


@_stands_for("broadcast_to")
def _broadcast_to(
    _: Recorder, function: Any, array: Traced, shape: Any, subok: bool = False
) -> Traced:
    return array.broadcast(function(hollow(array.shape), shape).shape)


@_stands_for("copy")
def _copy(_: Recorder, __: Any, a: Traced, order: Any = "K", subok: bool = False) -> Traced:
    return a


# Repeats


@_stands_for("tile")
def _tile(_: Recorder, __: Any, A: Traced, reps: Any) -> Traced:
    counts = _counts(np.atleast_1d(reps).tolist())
    rank = max(len(counts), len(A.shape))
    ranked = A.reshape((1,) * (rank - len(A.shape)) + A.shape)
    return ranked.repeat((1,) * (rank - len(counts)) + counts, (1,) * rank)


@_stands_for("repeat")
def _repeat(_: Recorder, __: Any, a: Traced, repeats: Any, axis: Any = None) -> Traced:
    if type(repeats) is Traced or np.size(repeats) != 1:
        raise refusal("repeat by an array", "only a repeat by one number traces")
    if axis is None or not a.shape:
        a, axis = a.reshape((math.prod(a.shape),)), axis or 0
    rank, (count,) = len(a.shape), _counts(np.ravel(repeats).tolist())
    axis = normalize_axis_index(axis, rank)
    return a.repeat((1,) * rank, tuple([count if dim == axis else 1 for dim in range(rank)]))


def _counts(given: Sequence[Any]) -> tuple[int, ...]:
    if min(counts := tuple(map(operator.index, given)), default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    return counts


def _cycled(x: Traced, axis: int, first: int, count: int) -> Traced:
    """`count` indices from `first` on, where the dim repeats for ever in both directions."""
    size = x.shape[axis]
    head = min(-first % size, count)
    whole, tail = divmod(count - head, size)
    times = tuple([whole if dim == axis else 1 for dim in range(len(x.shape))])
    parts = [x.slice({axis: range(first % size, first % size + head)})]
    parts += [x.repeat(times, (1,) * len(times))] if whole else []
    return concat([*parts, x.slice({axis: range(tail)})], axis)


@_stands_for("roll")
def _roll(recorder: Recorder, function: Any, a: Traced, shift: Any, axis: Any = None) -> Traced:
    if axis is None:
        flat = a.reshape((math.prod(a.shape),))
        return _roll(recorder, function, flat, shift, 0).reshape(a.shape)
    pairs = np.broadcast(shift, normalize_axis_tuple(axis, len(a.shape), allow_duplicate=True))
    if pairs.ndim > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    shifts = dict.fromkeys(range(len(a.shape)), 0)
    for distance, dim in pairs:
        shifts[int(dim)] += int(distance)
    for dim, distance in shifts.items():
        a = _cycled(a, dim, -distance, a.shape[dim]) if a.shape[dim] and distance else a
    return a


@_stands_for("pad")
def _pad(
    recorder: Recorder,
    function: Any,
    array: Traced,
    pad_width: Any,
    mode: Any = "constant",
    **options: Any,
) -> Traced:
    x, rank = array, len(array.shape)
    if mode in ("constant", "edge", "reflect", "symmetric", "wrap") or not isinstance(mode, str):
        if callable(mode) or options.get("reflect_type", "even") != "even":
            raise refusal("pad by a function, or with reflect_type='odd'")
    elif mode in ("linear_ramp", "maximum", "mean", "median", "minimum", "empty"):
        raise refusal(f"pad with mode {mode!r}")
    if isinstance(pad_width, dict):
        named = {normalize_axis_index(dim, rank): width for dim, width in pad_width.items()}
        pad_width = [np.broadcast_to(named.get(dim, 0), 2) for dim in range(rank)]
    # NumPy judges the arguments, on one element at most with a border of one at most.
    if (widths := np.asarray(pad_width)).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    corner = np.zeros([min(size, 1) for size in x.shape], x.dtype.numpy)
    function(corner, np.minimum(widths, 1), mode, **options)
    for dim, (before, after) in enumerate(_pairs(widths, rank).tolist()):
        if not (before or after):
            continue
        if mode == "constant" or not math.prod(x.shape):
            values = _pairs(np.asarray(options.get("constant_values", 0)), rank)[dim]
            parts = [_border(x, dim, *side) for side in zip((before, after), values, strict=True)]
        elif mode == "edge" or x.shape[dim] == 1:
            ends = [x.slice({dim: range(i, i + 1)}) for i in (0, x.shape[dim] - 1)]
            parts = [
                end.broadcast(_resized(x, dim, n))
                for end, n in zip(ends, (before, after), strict=True)
            ]
        else:
            size = x.shape[dim]
            back = {"reflect": slice(-2, 0, -1), "symmetric": slice(None, None, -1)}
            period = concat([x, x.slice({dim: range(size)[back.get(mode, slice(0))]})], dim)
            parts = [_cycled(period, dim, -before, before), _cycled(period, dim, size, after)]
        x = concat([parts[0], x, parts[1]], dim)
    return x


def _pairs(given: Any, rank: int) -> Any:
    """Something for before and after each dim."""
    return np.broadcast_to(
        given.ravel() if given.size <= 2 and given.shape != (2, 1) else given, (rank, 2)
    )


def _resized(x: Traced, dim: int, size: int) -> tuple[int, ...]:
    return (*x.shape[:dim], size, *x.shape[dim + 1 :])


def _border(x: Traced, dim: int, width: int, value: Any) -> Traced:
    element = np.zeros(1, x.dtype.numpy)
    element[...] = value if width else 0
    return x.recorder.constant(np.broadcast_to(element[0], _resized(x, dim, width)))


@_stands_for("zeros_like ones_like full_like")
def _like(
    recorder: Recorder, function: Any, a: Traced, *args: Any, shape: Any = None, **kwargs: Any
) -> Traced:
    if function is np.full_like and np.ndim(args[0] if args else kwargs.get("fill_value", 0)):
        raise refusal("full_like with an array", "it must have one value")
    element = function(np.zeros((), a.dtype.numpy), *args, **kwargs)
    return recorder.constant(np.broadcast_to(element, a.shape if shape is None else shape))


# Joins


@_stands_for("concatenate")
def _concatenate(
    recorder: Recorder,
    _: Any,
    arrays: Any,
    axis: Any = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Traced:
    if out is not None:
        raise refusal(f"{recorder.label} with out=", "nothing may be written in place")
    given = _listed(arrays)
    # Python's numbers, which only `axis=None` admits, have no say in the type.
    empty = [x if type(x) in _WEAK else np.zeros(0, _dtype(x)) for x in given]
    dtype = np.concatenate(empty, None, dtype=dtype, casting=casting).dtype
    parts = [
        x.cast(data_type(dtype))
        if type(x) is Traced
        else recorder.constant(np.asarray(x).astype(dtype))
        for x in given
    ]
    if axis is None:
        parts, axis = [x.reshape((math.prod(x.shape),)) for x in parts], 0
    first = parts[0]
    if not first.shape:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(axis, len(first.shape))
    for i, x in enumerate(parts):
        if len(x.shape) != len(first.shape) or _resized(x, axis, 0) != _resized(first, axis, 0):
            raise ValueError(
                f"the arrays must match except along axis {axis}, but the one at index {i} has "
                f"shape {x.shape} and the first has {first.shape}"
            )
    return concat(parts, axis)


def _listed(arrays: Any) -> list[Any]:
    return (
        [index(arrays, i) for i in range(arrays.shape[0])] if type(arrays) is Traced else [*arrays]
    )


def _dtype(x: Any) -> np.dtype[Any]:
    return x.dtype.numpy if type(x) is Traced else np.asarray(x).dtype


def _shaped(x: Any, function: Callable[[Any], Any]) -> Any:
    """`x` in the shape that a function of NumPy's would give it."""
    return (
        x.reshape(function(hollow(x.shape)).shape) if type(x) is Traced else function(np.asarray(x))
    )


@_stands_for("stack")
def _stack(
    recorder: Recorder, _: Any, arrays: Any, axis: Any = 0, out: Any = None, **options: Any
) -> Traced:
    given = [_shaped(x, np.asarray) for x in _listed(arrays)]
    if len({x.shape for x in given}) > 1:
        raise ValueError("all input arrays must have the same shape")
    axis = normalize_axis_index(axis, len(given[0].shape) + 1)
    parts = [_shaped(x, functools.partial(np.expand_dims, axis=axis)) for x in given]
    return _concatenate(recorder, None, parts, axis, out, **options)


@_stands_for("hstack vstack dstack column_stack")
def _stack_along(recorder: Recorder, function: Any, tup: Any, **options: Any) -> Traced:
    ways: dict[Any, tuple[Callable[[Any], Any], int]] = {
        np.hstack: (np.atleast_1d, 1),
        np.vstack: (np.atleast_2d, 0),
        np.dstack: (np.atleast_3d, 2),
        np.column_stack: (lambda x: x.reshape(-1, 1) if x.ndim < 2 else x, 1),
    }
    shape, axis = ways[function]
    parts = [_shaped(x, shape) for x in _listed(tup)]
    return _concatenate(recorder, None, parts, min(axis, len(parts[0].shape) - 1), **options)


@_stands_for("block")
def _block(recorder: Recorder, function: Any, arrays: Any) -> Traced:
    def found(x: Any, depth: int) -> Iterator[tuple[Any, int]]:
        if isinstance(x, tuple):
            raise TypeError("only lists can arrange blocks, not a tuple")
        if not isinstance(x, list):
            yield x, depth
        elif not x:
            raise ValueError("a list of blocks cannot be empty")
        else:
            yield from (leaf for y in x for leaf in found(y, depth + 1))

    leaves, depths = zip(*found(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ValueError(f"the depths of the lists of blocks differ: {sorted(set(depths))}")
    dtype, depth = np.result_type(*map(_dtype, leaves)), depths[0]
    rank = max(depth, *[len(_shaped(x, np.asarray).shape) for x in leaves])

    def joined(x: Any, level: int) -> Any:
        if not level:
            return _shaped(x, lambda y: y.reshape((1,) * (rank - y.ndim) + y.shape))
        return _concatenate(recorder, None, [joined(y, level - 1) for y in x], -level, dtype=dtype)

    return joined(arrays, depth)  # type: ignore[no-any-return]


# Types and arithmetic


@_stands_for("astype")
def astype(
    recorder: Recorder,
    _: Any,
    x: Traced,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    *args: Any,
    **kwargs: Any,
) -> Traced:
    if not np.can_cast(x.dtype.numpy, dtype, casting):
        raise TypeError(
            f"Cannot cast from {x.dtype.numpy} to {np.dtype(dtype)} by the rule {casting!r}"
        )
    return x.cast(data_type(np.dtype(dtype)))


_OPERATIONS = {
    np.add: (Operation.ADD, Operation.ADD),
    np.subtract: (Operation.SUBTRACT, Operation.SUBTRACT_FROM),
    np.multiply: (Operation.MULTIPLY, Operation.MULTIPLY),
    np.divide: (Operation.DIVIDE, Operation.DIVIDE_INTO),
}
_WEAK = int, float


def apply_ufunc(recorder: Recorder, ufunc: Any, *inputs: Any, dtype: Any = None) -> Traced:
    name = ufunc.__name__
    if ufunc in (np.negative, np.positive):
        x: Traced = inputs[0]
        if dtype is not None:
            x = astype(recorder, None, x, dtype, casting="same_kind")
        if x.dtype not in REALS - INTEGERS:
            raise refusal(f"{name} of {x.dtype.numpy}", "only floats are negated")
        return x.negate() if ufunc is np.negative else x
    if ufunc not in _OPERATIONS:
        raise refusal(name)
    kinds = [type(x) if type(x) in _WEAK else _dtype(x) for x in inputs]
    signature = (None, None, None if dtype is None else np.dtype(dtype))
    *_, result = ufunc.resolve_dtypes((*kinds, None), signature=signature)
    if result not in (np.float32, np.float64):
        raise refusal(f"{name} in {result}", "arithmetic traces in float32 and float64 only")
    work = data_type(result)
    given: list[Any] = [x if type(x) is Traced else np.asarray(x, result) for x in inputs]
    shape = given[0].shape if not given[1].shape else np.broadcast_shapes(*[x.shape for x in given])
    # The operand is the one that is captured, or else the one that runs along fewer axes.
    weights = [(type(x) is Traced, len(x.shape) - x.shape.count(1), len(x.shape)) for x in given]
    side = weights[0] < weights[1]
    x, y = given[side], given[not side]
    if (axes := weights[not side][1]) > 1 or (axes and type(y) is Traced and y.shape == shape):
        raise refusal(
            f"{name} of two tensors", "one of them must be a number, or run along one axis"
        )
    ranked = (1,) * (len(shape) - len(y.shape)) + y.shape
    if type(y) is Traced:
        operand = y.cast(work).reshape(ranked).cast(DataType.f64)
    else:
        operand = recorder.add("constant", (), ranked, DataType.f64, y.astype(np.float64).tobytes())
    tensor: Traced = x.cast(work)
    return tensor.broadcast(shape).apply(_OPERATIONS[ufunc][side], operand)
