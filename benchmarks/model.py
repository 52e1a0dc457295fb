"""The right answer, by plain NumPy on logical arrays. It shares no code with any contender."""

import math

import numpy as np

from benchmarks.problem import Array, Problem, Tensor

# Values repeat, which is much faster than drawing them all. The period is a prime, so that no
# mistaken stride is a multiple of it.
_PERIOD = 8191
_INTEGER_LIMIT = 30_000  # finite in f16


def source_values(tensor: Tensor, seed: int) -> Array:
    """Reproducible, finite values in the tensor's logical shape."""
    random = np.random.default_rng(seed)
    count = min(math.prod(tensor.dims), _PERIOD)
    values: Array
    if tensor.numpy.kind in "iu":
        limits = np.iinfo(tensor.numpy)
        low, high = max(limits.min, -_INTEGER_LIMIT), min(limits.max, _INTEGER_LIMIT)
        values = random.integers(low, high, count, endpoint=True)
    elif tensor.numpy.kind == "c":
        values = random.normal(size=2 * count).view(np.complex128)
    else:
        values = random.normal(scale=4, size=count)
    return np.resize(values.astype(tensor.numpy), tensor.dims)


def seen(stored: Array, tensor: Tensor) -> Array:
    """What a view shows of its parent's values."""
    for dim, window in enumerate(tensor.view):
        kept = slice(window.before, stored.shape[dim] - window.after, abs(window.step) or 1)
        stored = stored[(slice(None),) * dim + (kept,)]
        if window.step < 0:
            stored = np.flip(stored, dim)
    return np.broadcast_to(stored, tensor.dims)


def pack(values: Array, tensor: Tensor) -> Array:
    """The bytes of logical `values` in the tensor's layout, with zeros for padding."""
    if tensor.padded_dims != tensor.dims:
        padded = np.zeros(tensor.padded_dims, values.dtype)
        padded[tuple(map(slice, tensor.dims))] = values
        values = padded
    # Give each dim an axis, and each of its blocks another; then put them in the tag's order.
    shape: list[int] = []
    axes_of = []
    for dim, size in enumerate(tensor.padded_dims):
        blocks = tensor.blocks_of(dim)
        axes_of.append(iter(range(len(shape), len(shape) + 1 + len(blocks))))
        shape += [size // math.prod(blocks), *blocks]
    order = [next(axes_of[dim]) for dim in tensor.order + [dim for dim, _ in tensor.blocks]]
    return values.reshape(shape).transpose(order).ravel().view(np.uint8)


def convert(values: Array, src: Tensor, dst: Tensor) -> Array:
    if src.dtype == dst.dtype and src.scale == 1:
        return values
    real = np.float64 if "f64" in (src.dtype, dst.dtype) else np.float32
    result: Array = values.astype(real) * src.scales()
    if dst.numpy.kind in "iu":
        limits = np.iinfo(dst.numpy)
        result = np.rint(result).clip(limits.min, limits.max)
    return result.astype(dst.numpy)


def solve(problem: Problem, values: list[Array]) -> list[Array]:
    """The bytes of each destination. Every operation is: convert, join, then cut."""
    pairs = zip(values, problem.srcs, strict=True)
    parts = [convert(v, src, problem.dsts[0]) for v, src in pairs]
    whole = np.concatenate(parts, problem.axis) if len(parts) > 1 else parts[0]
    cuts = np.cumsum([dst.dims[problem.axis] for dst in problem.dsts])[:-1]
    return list(map(pack, np.split(whole, cuts, problem.axis), problem.dsts))
