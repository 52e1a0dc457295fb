"""The executable primitive."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from memory import Memory, MemoryDesc, dlpack
from memory.buffers import HOST
from primitives import log
from primitives.arguments import check_arguments
from primitives.bound import Bound
from primitives.engine import Call, Kernel
from primitives.plan.check import trusted
from primitives.rescue import Rescue
from primitives.stream import Stream

if TYPE_CHECKING:
    from primitives.primitive_desc import PrimitiveDesc

_MAX_SHORTENED = 8
_NATIVE = Memory, np.ndarray


class Primitive:
    """A built operation. It is immutable, and may run on many threads at once.

    An argument is a `Memory`, a NumPy array or a DLPack tensor that matches its descriptor.
    """

    __slots__ = ("_kernel", "_operands", "_pd", "_rescues", "_shortened", "_try_run")

    def __init__(self, pd: PrimitiveDesc, kernel: Kernel) -> None:
        self._pd, self._kernel, self._try_run = pd, kernel, kernel._try_run
        arithmetic = pd.op._arithmetic
        self._operands = arithmetic.operands if arithmetic else None
        self._shortened: dict[frozenset[tuple[int, int]], tuple[Kernel, int]] = {}
        self._rescues: dict[tuple[int, bool], Rescue] = {}

    @property
    def pd(self) -> PrimitiveDesc:
        """Its primitive descriptor."""
        return self._pd

    @property
    def kernel(self) -> Kernel:
        """The engine's kernel for its plan."""
        return self._kernel

    def execute(
        self, srcs: Any, dst: Any = None, *, scratchpad: Any = None, stream: Stream | None = None
    ) -> Any:
        """Run, and return the destination, which is allocated if none is given.

        The result is as if every source were read first. An error comes before the first write.
        """
        if dst is None:
            dst = self._allocate()
        try_run = self._try_run  # Python reads a slot faster than it calls one.
        if stream is not None or log.on or not try_run(srcs, dst, scratchpad, self._operands):
            self._look_closer(srcs, dst, scratchpad, stream)
        return dst

    def _look_closer(self, srcs: Any, dst: Any, scratchpad: Any, stream: Stream | None) -> None:
        # The kernel's shortcut reads only arrays and memories, but a tensor is cheaply an array.
        if stream is None and not log.on and self._pd.engine.device == HOST:
            arrays = _as_arrays(srcs), _as_arrays(dst)
            if self._try_run(*arrays, scratchpad, self._operands):
                return
        self.bind(srcs, dst, scratchpad=scratchpad, stream=stream)()

    def bind(
        self, srcs: Any, dst: Any, *, scratchpad: Any = None, stream: Stream | None = None
    ) -> Bound:
        """Check the arguments once, and return a callable that executes on them."""
        pd = self._pd
        checked = check_arguments(pd, srcs, dst, scratchpad, stream)
        call = Call(checked.srcs, checked.dsts, checked.scratchpad, self._operands, stream)
        rescues = {i: self._rescue(i, checked.srcs[i].desc) for i in checked.overlapping}
        return Bound(pd, *self._without(checked.in_place), call, rescues)

    def _without(self, in_place: frozenset[tuple[int, int]]) -> tuple[Kernel, int]:
        """The kernel for what is left to move, and its bytes. A caller meets few such patterns."""
        found = self._shortened.get(in_place)
        if found is None:
            pd, kernel, plan = self._pd, self._kernel, self._pd.plan
            if in_place and plan:
                plan = trusted(plan._without(in_place))
                kernel = pd.engine.compile(plan)
            nbytes = (
                plan.nbytes if plan else sum([dst.size * dst.dtype.itemsize for dst in pd.dsts])
            )
            if len(self._shortened) >= _MAX_SHORTENED:
                self._shortened.clear()
            found = self._shortened[in_place] = kernel, nbytes
        return found

    def _rescue(self, index: int, given: MemoryDesc) -> Rescue:
        pd = self._pd
        key = index, given.matches(pd.srcs[index])
        if key not in self._rescues:
            image = None if key[1] else pd.op._windows[index, 0].image
            self._rescues[key] = Rescue(pd.engine, pd.srcs[index], image)
        return self._rescues[key]

    def _allocate(self) -> Memory | list[Memory]:
        pd = self._pd
        covered = pd.plan is not None and pd.plan.nbytes == sum([dst.nbytes for dst in pd.dsts])
        dsts = list(map(pd.engine._allocate_unzeroed if covered else pd.engine.allocate, pd.dsts))
        return dsts if pd.op.many_dsts else dsts[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("build"), (self._pd,)

    def __repr__(self) -> str:
        return f"<Primitive {self._pd}>"


def _as_arrays(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return [x if isinstance(x, _NATIVE) else _as_array(x) for x in given]
    return _as_array(given)


def _as_array(x: Any) -> Any:
    array = dlpack.host_array(x)
    return x if array is None else array
