"""The executable primitive."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from memory import Memory
from memory.common.checks import Array, Ints
from memory.interop.dlpack import host_array
from primitives import log
from primitives.engine import Call, Kernel
from primitives.engine.stream import Stream, require_stream
from primitives.problem.problem import Problem
from primitives.runtime.arguments import check_arguments, read_memories
from primitives.runtime.bound import Bound
from primitives.runtime.compiled import Compiled


class Primitive:
    """A built operation. It is immutable, and may run on many threads at once.

    An argument is a `Memory`, a NumPy array or a DLPack tensor that matches its descriptor.
    """

    __slots__ = ("_compiled", "_pd", "_problem", "_quant_params", "_try_run")

    def __init__(self, pd: Any, compiled: Compiled) -> None:
        self._pd, self._compiled, self._try_run = pd, compiled, compiled.kernel._try_run
        self._problem: Problem = pd.op._problem
        self._quant_params: Array | None = pd.op._quant_params

    @property
    def pd(self) -> Any:
        """Its `PrimitiveDesc`."""
        return self._pd

    @property
    def kernel(self) -> Kernel:
        """The engine's kernel for its plan."""
        return self._compiled.kernel

    def execute(
        self, srcs: Any, dst: Any = None, *, scratchpad: Any = None, stream: Stream | None = None
    ) -> Any:
        """Run, and return the destination, which is allocated if none is given.

        The result is as if every source were read first. An error comes before the first write.
        """
        if dst is None:
            srcs, dst = self._allocate(srcs, stream)
        try_run = self._try_run  # Python reads a slot faster than it calls one.
        if log.on or not (
            try_run(srcs, dst, scratchpad, self._quant_params)
            or self._try_loose(srcs, dst, scratchpad)
            if stream is None
            else self.kernel._try_enqueue(srcs, dst, scratchpad, self._quant_params, stream)
        ):
            self.bind(srcs, dst, scratchpad=scratchpad, stream=stream)()
        return dst

    def _try_loose(self, srcs: Any, dst: Any, scratchpad: Any = None) -> bool:
        if (loose := self._compiled.loose) is None:
            return False
        # The scratchpad was booked for the tight form, but the loose one checks all else about it.
        held = getattr(getattr(scratchpad, "desc", scratchpad), "nbytes", math.inf)
        fits = held >= self._compiled.scratchpad.nbytes
        return fits and loose.kernel._try_run(srcs, dst, scratchpad, self._quant_params)

    def _attempt(self, srcs: Any, dst: Any) -> bool:
        """Run only if the arguments are plainly right, and say so."""
        try_run = self._try_run
        return try_run(srcs, dst, None, self._quant_params) or self._try_loose(srcs, dst)

    def bind(
        self, srcs: Any, dst: Any, *, scratchpad: Any = None, stream: Stream | None = None
    ) -> Bound:
        """Check the arguments once, and return a callable that executes on them."""
        compiled, problem, values = self._compiled, self._problem, None
        if problem.is_packed:
            require_stream(stream, compiled.engine.device)
            srcs = read_memories("source", srcs, len(problem.srcs), compiled.engine, stream)
            dst = read_memories("destination", dst, len(problem.dsts), compiled.engine, stream)
            if twin := self._for_halves([*srcs, *dst]):
                return twin.bind(srcs, dst, scratchpad=scratchpad, stream=stream)
        checked = check_arguments(problem, compiled, srcs, dst, scratchpad, stream)
        call = Call(checked.srcs, checked.dsts, checked.scratchpad, self._quant_params, stream)
        if checked.fit:
            problem, values, is_tight = checked.fit
            if compiled.loose and not is_tight:  # The scratchpad was booked for the other.
                compiled, call = compiled.loose, call._replace(scratchpad=None)
        variant = compiled.variant(problem, checked.in_place, checked.overlapping, values)
        if values:
            variant = variant._replace(nbytes=values(variant.nbytes))
        return Bound(self._pd, compiled, variant, call)

    def _for_halves(self, arguments: list[Memory]) -> Primitive | None:
        """Another plan, if an argument starts in the other half of a byte than was described."""
        pd, descs = self._pd, self._problem.srcs + self._problem.dsts
        moved = tuple(
            [
                desc._at(desc.offset + 1)
                if x.desc._half != desc._half and x.desc.dtype is desc.dtype
                else desc
                for x, desc in zip(arguments, descs, strict=True)
            ]
        )
        if moved == descs:
            return None
        twin: Primitive = pd.op._over(moved)._init(pd.engine, *pd._free_dims).build()
        return twin

    def _allocate(self, srcs: Any, stream: Stream | None) -> tuple[Any, Memory | list[Memory]]:
        """The sources, which may have had to be read, and new destinations."""
        op, compiled, descs = self._pd.op, self._compiled, self._problem.dsts
        if op._keeps_dst:
            raise ValueError(f"dst must be given: this {op.name} writes only a part of it")
        if runtime := compiled.runtime:
            count = len(self._problem.srcs)
            listed = srcs if isinstance(srcs, list | tuple) else [srcs]
            shapes = [x.shape if type(x) is np.ndarray else _dims(x) for x in listed]
            if [*map(len, shapes)] != [x.ndim for x in self._problem.srcs]:
                require_stream(stream, compiled.engine.device)
                srcs = read_memories("source", srcs, count, compiled.engine, stream)
                shapes = [runtime.aligned(i, x.desc).dims for i, x in enumerate(srcs)]
            descs = runtime.results(shapes)
        allocate = compiled.allocate
        return srcs, list(map(allocate, descs)) if op.many_dsts else allocate(descs[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("build"), (self._pd,)

    def __repr__(self) -> str:
        return f"<Primitive {self._pd}>"


def _dims(x: Any) -> Ints:
    """Empty where that takes a closer look."""
    if isinstance(x, Memory):
        return x.desc.dims
    return () if (array := host_array(x)) is None else array.shape
