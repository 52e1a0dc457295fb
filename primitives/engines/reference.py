"""The reference engine: what a plan means, in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import attrs
import ml_dtypes
import numpy as np

from memory import DataType, Memory
from memory.common.checks import Array
from memory.dtypes import INTEGERS
from primitives.engine import Call, Engine, Kernel
from primitives.plan import Action, Nest, Plan
from primitives.plan.indexing import INDICES, MOVED
from primitives.plan.terms import Operation, unpack


class ReferenceEngine(Engine):
    """Slow and plain. Every other engine must give the same bits."""

    name = "reference"
    takes = ("runtime_dims", "terms", "saturate", "indices")

    def compile(self, plan: Plan) -> Kernel:
        return ReferenceKernel(plan)


@attrs.frozen
class ReferenceKernel(Kernel):
    """Runs one nest after another, each as an assignment between strided views."""

    needs_scratchpad = False

    plan: Plan

    def run(self, call: Call) -> None:
        for nest in self._nests(call):
            to = self.plan.dsts[nest.dst].dtype
            dst = _view(call.dsts[nest.dst], to, nest.dst_offset, nest, "dst")
            if nest.src is None:
                _bits(dst)[...] = np.frombuffer(nest.value, _bits(dst).dtype)[0]
                continue
            of = self.plan.srcs[nest.src].dtype
            src = _view(call.srcs[nest.src], of, nest.src_offset, nest, "src")
            if nest.action is Action.COPY:
                _bits(dst)[...] = _bits(src)
            elif nest.action is Action.CAST and of in INTEGERS and to in INTEGERS:
                ins, outs = np.iinfo(of.numpy), np.iinfo(to.numpy)
                dst[...] = np.clip(src, max(ins.min, outs.min), min(ins.max, outs.max))
            else:
                with np.errstate(all="ignore"):
                    dst[...] = _rounded(_computed(src, to, nest, call.operands), to)

    def _nests(self, call: Call) -> Iterator[Nest]:
        indexing = self.plan.indexing
        shifts = indexing.shifts(np.asarray(call.srcs[INDICES])) if indexing else []
        for nest in self.plan.nests():
            if not indexing or nest.src != MOVED:
                yield nest
                continue
            for a, b, p, q in shifts:
                yield nest._replace(
                    src_offset=nest.src_offset + a,
                    dst_offset=nest.dst_offset + b,
                    src_scale=nest.src_scale + p,
                    dst_scale=nest.dst_scale + q,
                )


def _computed(src: Array, to: DataType, nest: Nest, quant_params: Array | None) -> Array:
    work = np.float64 if 8 in (src.itemsize, to.itemsize) else np.float32
    if nest.action is Action.CAST:
        return src.astype(work)
    if quant_params is None:
        raise ValueError("the plan quantizes, but the operation has no scales")
    if nest.action is Action.COMPUTE:
        return _by_terms(src, work, nest, quant_params)
    result, multiplier = _quantized(src.astype(work), nest, quant_params.astype(work))
    lost = np.isinf(multiplier) | (abs(multiplier) < np.finfo(work).smallest_normal)
    if lost.any():  # An f32 is exact in f64, so the other elements round as they would have.
        result = np.where(lost, _quantized(src.astype(np.float64), nest, quant_params)[0], result)
    if nest.action is Action.SATURATE:
        largest = work(ml_dtypes.finfo(to.numpy).max)  # type: ignore[no-untyped-call]
        result = np.clip(result.astype(work), -largest, largest)
    return result


def _by_terms(src: Array, work: type, nest: Nest, quant_params: Array) -> Array:
    terms = unpack(nest.value)
    x: Array = src.astype(np.float64 if terms[0].operation is Operation.WIDEN else work)
    for operation, cursor, column in terms:
        if side := (None, "src_scale", "dst_scale")[cursor]:
            y = _columns(quant_params, getattr(nest, side) + column, nest, side)[0]
        else:
            y = quant_params[0, column]
        x = _OPERATIONS[operation](x, y.astype(x.dtype))
    return x


_OPERATIONS: dict[Operation, Callable[[Array, Array], Array]] = {
    Operation.ADD: np.add,
    Operation.SUBTRACT: np.subtract,
    Operation.MULTIPLY: np.multiply,
    Operation.DIVIDE: np.divide,
    Operation.SUBTRACT_FROM: lambda x, y: y - x,
    Operation.DIVIDE_INTO: lambda x, y: y / x,
    Operation.REPLACE: lambda x, y: np.broadcast_to(y, x.shape),
    Operation.ROUND: lambda x, _: x.astype(np.float32).astype(x.dtype),
    Operation.WIDEN: lambda x, _: x,
}


def _quantized(x: Array, nest: Nest, quant_params: Array) -> tuple[Array, Array]:
    src_scale, src_zero = _columns(quant_params, nest.src_scale, nest, "src_scale")
    dst_scale, dst_zero = _columns(quant_params, nest.dst_scale, nest, "dst_scale")
    multiplier = src_scale / dst_scale
    return (x - src_zero) * multiplier + dst_zero, multiplier


def _rounded(x: Array, to: DataType) -> Array:
    if to not in INTEGERS:
        return x.astype(to.numpy)
    # The largest integer may have no float of its own, but the power of two above it has.
    limits, x = np.iinfo(to.numpy), np.rint(np.nan_to_num(x))
    above = x >= float(limits.max + 1)
    whole = np.where(above, 0, np.maximum(x, limits.min)).astype(to.numpy)
    return np.where(above, to.numpy.type(limits.max), whole)


def _view(memory: Memory, dtype: DataType, offset: int, nest: Nest, side: str) -> Array:
    """One side of a nest. NumPy refuses a view that leaves the buffer."""
    shape = [loop.size for loop in nest.loops]
    strides = [getattr(loop, side) for loop in nest.loops]
    start = memory.origin - memory.ptr + offset
    return np.ndarray(shape, dtype.numpy, memory.buffer, start, strides)


def _columns(quant_params: Array, first: int, nest: Nest, side: str) -> Array:
    """The scales and the zero points of a nest's elements, ready to broadcast."""
    steps = [getattr(loop, side) for loop in nest.loops]
    shape = [loop.size if step else 1 for loop, step in zip(nest.loops, steps, strict=True)]
    strides = [quant_params.strides[0], *(step * quant_params.itemsize for step in steps)]
    return np.ndarray(
        [2, *shape], quant_params.dtype, quant_params, first * quant_params.itemsize, strides
    )


def _bits(x: Array) -> Array:
    return x.view(f"u{x.itemsize}" if x.itemsize <= 8 else f"V{x.itemsize}")
