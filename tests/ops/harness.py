"""Runs an operation on random bits, and compares every byte that it could touch with the model."""

import numpy as np

from primitives import SplitDesc
from tests import model

ENGINES = ("cpu", "reference")
_MARGIN = 128


def check(op, engines=ENGINES):
    """Check a concat, split or reorder, and return the name of the implementation that took it."""
    srcs = [model.random_memory(desc, seed) for seed, desc in enumerate(op.srcs)]
    before = [src.buffer.copy() for src in srcs]
    wanted = expected(op, [model.unpack(src) for src in srcs])
    converts = len({d.dtype for d in op.srcs + op.dsts}) > 1 or any(op.src_quant + op.dst_quant)
    for engine in engines:
        pd = op.init(engine)
        dsts = [model.poisoned(desc, margin=_MARGIN) for desc in pd.dsts]
        pd.build().execute(srcs, dsts)
        for dst, values in zip(dsts, wanted, strict=True):
            model.assert_written(dst, values, any_nan=converts)
    assert all((src.buffer == old).all() for src, old in zip(srcs, before, strict=True))
    return pd.name


def expected(op, values):
    """Each destination's values. A reorder is a concat of one source."""
    axis, splits = getattr(op, "axis", 0), isinstance(op, SplitDesc)
    start, results = [0] * values[0].ndim, []
    for i, part in enumerate(op.dsts if splits else op.srcs):
        if splits:
            x = values[0].take(range(start[axis], start[axis] + part.dims[axis]), axis)
            quant = model.quantization_within(op.src_quant[0], start, part.dims)
            results.append(model.convert(x, part.dtype, quant, op.dst_quant[i]))
        else:
            (whole,), to = op.dst_quant, op.dst.dtype
            quants = op.src_quant[i], model.quantization_within(whole, start, part.dims)
            adds_zero = whole is not None and np.any(whole.zero_point)
            results.append(model.convert(values[i], to, *quants, adds_zero=adds_zero))
        start[axis] += part.dims[axis]
    return results if splits else [np.concatenate(results, axis)]


def resized(dims, axis, size):
    """`dims` with another size on the axis."""
    dims = list(dims)
    dims[axis] = size
    return tuple(dims)
