"""The reference engine: what a plan means, in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import attrs
import numpy as np

from memory import DataType
from memory.common.checks import Array
from memory.dtypes import CARRIERS, INTEGERS, limits
from primitives.engine import Call, Engine, Kernel
from primitives.engines.reference.codings import run_coding
from primitives.engines.reference.elements import narrowed, read, rounded, write
from primitives.plan import Action, Nest, Plan
from primitives.plan.indexing import INDICES, MOVED
from primitives.plan.terms import Operation, unpack


class ReferenceEngine(Engine):
    """Slow and plain. Every other engine must give the same bits."""

    name = "reference"
    takes = ("runtime_dims", "terms", "saturate", "indices", "low_bit")

    def compile(self, plan: Plan) -> Kernel:
        return ReferenceKernel(plan)


@attrs.frozen
class ReferenceKernel(Kernel):
    """Runs one nest after another, each as an assignment between strided views."""

    needs_scratchpad = False

    plan: Plan

    def run(self, call: Call) -> None:
        if coding := self.plan.coding:
            run_coding(coding, call)
        for nest in self._nests(call):
            dst, to = call.dsts[nest.dst], self.plan.dsts[nest.dst].dtype
            if nest.src is None:
                values = np.frombuffer(nest.value, to.numpy).reshape(())
            else:
                of = self.plan.srcs[nest.src].dtype
                src = read(call.srcs[nest.src], of, nest.src_offset, _loops(nest, "src"))
                with np.errstate(all="ignore"):
                    values = _moved(src, of, to, nest, call.operands)
            write(dst, to, nest.dst_offset, _loops(nest, "dst"), values)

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


def _loops(nest: Nest, side: str) -> list[tuple[int, int]]:
    return [(loop.size, getattr(loop, side)) for loop in nest.loops]


def _moved(src: Array, of: DataType, to: DataType, nest: Nest, quant_params: Array | None) -> Array:
    if nest.action is Action.COPY:
        return src.view(to.numpy)
    if of in CARRIERS:
        of, src = CARRIERS[of], src.astype(CARRIERS[of].numpy)
    via = CARRIERS.get(to, to)
    if nest.action is Action.CAST and of in INTEGERS and via in INTEGERS:
        ins, outs = np.iinfo(of.numpy), np.iinfo(via.numpy)
        values = np.clip(src, max(ins.min, outs.min), min(ins.max, outs.max)).astype(via.numpy)
    else:
        values = rounded(_computed(src, via, nest, quant_params), via)
    return narrowed(values, to)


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
        largest = work(limits(to)[1])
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


def _columns(quant_params: Array, first: int, nest: Nest, side: str) -> Array:
    """The scales and the zero points of a nest's elements, ready to broadcast."""
    steps = [getattr(loop, side) for loop in nest.loops]
    shape = [loop.size if step else 1 for loop, step in zip(nest.loops, steps, strict=True)]
    strides = [quant_params.strides[0], *(step * quant_params.itemsize for step in steps)]
    return np.ndarray(
        [2, *shape], quant_params.dtype, quant_params, first * quant_params.itemsize, strides
    )
