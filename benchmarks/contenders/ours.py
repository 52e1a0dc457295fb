"""This library: `execute`, validation included, on a primitive that was built beforehand."""

from functools import partial

import numpy as np

import primitives
from benchmarks.contenders.base import Contender, UnsupportedError
from benchmarks.problem import Array, Problem, Tensor
from benchmarks.timing import Timer, timer
from memory import Memory, MemoryDesc, Quantization


class Ours(Contender):
    def __init__(self, threads: int | None) -> None:
        if threads:
            primitives.set_num_threads(threads)
        isa = getattr(primitives.get_engine("cpu"), "isa", "")
        self.version = f"tensor-primitives, {isa}, {primitives.get_num_threads()} threads"

    def ways(self, problem: Problem, srcs: list[Array], dsts: list[Array]) -> dict[str, Timer]:
        try:
            pd = operation(problem).init()
        except primitives.Unimplemented as refusal:
            raise UnsupportedError(str(refusal)) from refusal
        return {pd.name: self.timer(pd, problem, srcs, dsts)}

    @staticmethod
    def timer(
        pd: primitives.PrimitiveDesc, problem: Problem, srcs: list[Array], dsts: list[Array]
    ) -> Timer:
        inputs = list(map(_argument, problem.srcs, srcs))
        outputs = list(map(_argument, problem.dsts, dsts))
        execute = partial(
            pd.build().execute,
            inputs if problem.op == "concat" else inputs[0],
            outputs if problem.op == "split" else outputs[0],
        )
        return timer(execute)


class OursSplitting(Ours):
    """Runs each concat backwards."""

    def restate(self, problem: Problem) -> Problem:
        if problem.op != "concat" or problem.converts or any(src.view for src in problem.srcs):
            raise UnsupportedError("only a dense concat that keeps its values can be undone")
        return problem.undone()


def operation(
    problem: Problem,
) -> primitives.ConcatDesc | primitives.SplitDesc | primitives.ReorderDesc:
    """The library's descriptor of the problem."""
    srcs, dsts = list(map(_describe, problem.srcs)), list(map(_describe, problem.dsts))
    quants = list(map(_quantization, problem.srcs))
    match problem.op:
        case "concat":
            return primitives.ConcatDesc(srcs, problem.axis, dsts[0], src_quant=quants)
        case "split":
            return primitives.SplitDesc(srcs[0], problem.axis, dsts, src_quant=quants[0])
        case "reorder":
            return primitives.ReorderDesc(srcs[0], dsts[0], src_quant=quants[0])


def _describe(tensor: Tensor) -> MemoryDesc:
    parent = MemoryDesc(tensor.parent.dims, tensor.dtype, tensor.tag)
    if not tensor.view:
        return parent
    return MemoryDesc(
        tensor.dims,
        tensor.dtype,
        [stride * window.step for stride, window in zip(parent.strides, tensor.view, strict=True)],
        inner_blocks=parent.inner_blocks,
        offset=parent.offset_of(tensor.locate([0] * parent.ndim)),
    )


def _quantization(tensor: Tensor) -> Quantization | None:
    if tensor.scale == 1:
        return None
    # Rounded to f32 beforehand, so that f64 arithmetic uses the same values as the model's.
    scale = np.array(tensor.scale, np.float32)
    return Quantization(scale.tolist(), axis=tensor.scale_axis if scale.ndim else None)


def _argument(tensor: Tensor, buffer: Array) -> Array | Memory:
    """A NumPy array, as most callers have, unless the layout is beyond one."""
    memory = Memory(_describe(tensor), buffer)
    return memory if tensor.blocks else np.asarray(memory)
