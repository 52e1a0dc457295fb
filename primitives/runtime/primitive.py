"""The executable primitive."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from memory import Memory
from memory.common.checks import Array, has_masked_element
from memory.interop import dlpack
from memory.interop.buffers import HOST
from primitives import log
from primitives.engine import Call, Kernel
from primitives.engine.stream import Stream
from primitives.problem.problem import Problem
from primitives.runtime.arguments import check_arguments
from primitives.runtime.bound import Bound
from primitives.runtime.compiled import Compiled

_NATIVE = Memory, np.ndarray


class Primitive:
    """A built operation. It is immutable, and may run on many threads at once.

    An argument is a `Memory`, a NumPy array or a DLPack tensor that matches its descriptor.
    """

    __slots__ = ("_compiled", "_many_dsts", "_pd", "_problem", "_quant_params", "_try_run")

    def __init__(
        self,
        pd: Any,
        compiled: Compiled,
        problem: Problem,
        quant_params: Array | None,
        many_dsts: bool,
    ) -> None:
        self._pd = pd  # Only for the caller, the log and pickles.
        self._compiled, self._problem, self._quant_params = compiled, problem, quant_params
        self._many_dsts, self._try_run = many_dsts, compiled.kernel._try_run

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
            dst = self._allocate()
        try_run = self._try_run  # Python reads a slot faster than it calls one.
        if stream is not None or log.on or not try_run(srcs, dst, scratchpad, self._quant_params):
            self._look_closer(srcs, dst, scratchpad, stream)
        return dst

    def _look_closer(self, srcs: Any, dst: Any, scratchpad: Any, stream: Stream | None) -> None:
        # The kernel's shortcut reads only arrays and memories, but a tensor is cheaply an array.
        if stream is None and not log.on and self._compiled.engine.device == HOST:
            arrays = _as_arrays(srcs), _as_arrays(dst)
            if self._try_run(*arrays, scratchpad, self._quant_params):
                return
        self.bind(srcs, dst, scratchpad=scratchpad, stream=stream)()

    def bind(
        self, srcs: Any, dst: Any, *, scratchpad: Any = None, stream: Stream | None = None
    ) -> Bound:
        """Check the arguments once, and return a callable that executes on them."""
        compiled, problem = self._compiled, self._problem
        checked = check_arguments(problem, compiled, srcs, dst, scratchpad, stream)
        call = Call(checked.srcs, checked.dsts, checked.scratchpad, self._quant_params, stream)
        variant = compiled.variant(problem, checked.in_place, checked.overlapping)
        return Bound(self._pd, compiled, variant, call)

    def _allocate(self) -> Memory | list[Memory]:
        engine, plan, descs = self._compiled.engine, self._compiled.plan, self._problem.dsts
        covered = plan is not None and plan.nbytes == sum([dst.nbytes for dst in descs])
        dsts = list(map(engine._allocate_unzeroed if covered else engine.allocate, descs))
        return dsts if self._many_dsts else dsts[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("build"), (self._pd,)

    def __repr__(self) -> str:
        return f"<Primitive {self._pd}>"


def _as_arrays(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return [x if type(x) in _NATIVE else _as_array(x) for x in given]
    return _as_array(given)


def _as_array(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return x if has_masked_element(x) else np.asarray(x)
    array = dlpack.host_array(x)
    return x if array is None else array
