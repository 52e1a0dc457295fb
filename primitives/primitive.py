"""The executable primitive."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from memory import Memory, dlpack
from memory.buffers import HOST
from memory.checks import has_masked_element
from primitives import log
from primitives.arguments import check_arguments
from primitives.bound import Bound
from primitives.engine import Call, Kernel
from primitives.plan.check import trusted
from primitives.rescue import Rescue
from primitives.stream import Stream

if TYPE_CHECKING:
    from primitives.primitive_desc import PrimitiveDesc

_MAX_VARIANTS = 8
_NATIVE = Memory, np.ndarray


class Primitive:
    """A built operation. It is immutable, and may run on many threads at once.

    An argument is a `Memory`, a NumPy array or a DLPack tensor that matches its descriptor.
    """

    __slots__ = ("_kernel", "_operands", "_pd", "_try_run")

    def __init__(self, pd: PrimitiveDesc, kernel: Kernel) -> None:
        self._pd, self._kernel, self._try_run = pd, kernel, kernel._try_run
        arithmetic = pd.op._arithmetic
        self._operands = arithmetic.operands if arithmetic else None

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
        # A source that does not match its descriptor has come as its own window.
        overlapping = [(i, checked.srcs[i].desc.matches(pd.srcs[i])) for i in checked.overlapping]
        key = checked.in_place, tuple(overlapping)
        if (variant := pd._variants.get(key)) is None:
            if len(pd._variants) >= _MAX_VARIANTS:  # A caller meets few such patterns.
                pd._variants.clear()
            variant = pd._variants[key] = self._variant(*key)
        kernel, nbytes, rescue = variant
        return Bound(pd, kernel, nbytes, rescue, call)

    def _variant(
        self, in_place: frozenset[tuple[int, int]], overlapping: Sequence[tuple[int, bool]]
    ) -> tuple[Kernel, int, Rescue | None]:
        """The kernel for what is left to move, its bytes, and what must be copied aside first."""
        pd, plan, rescue = self._pd, self._pd.plan, None
        if in_place and plan:
            plan = trusted(plan._without(in_place))
        nbytes = plan.nbytes if plan else sum([dst.size * dst.dtype.itemsize for dst in pd.dsts])
        if overlapping:
            given = {
                i: pd.srcs[i] if fits else pd.op._windows[i, 0].image for i, fits in overlapping
            }
            changeable = plan if in_place or not pd._has_own_kernel else None
            rescue = Rescue(pd.engine, pd.srcs, changeable, given)
            plan = rescue.plan or plan
        kernel = pd.engine.compile(plan) if plan and plan is not pd.plan else self._kernel
        return kernel, nbytes, rescue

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
        return [x if type(x) in _NATIVE else _as_array(x) for x in given]
    return _as_array(given)


def _as_array(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return x if has_masked_element(x) else np.asarray(x)
    array = dlpack.host_array(x)
    return x if array is None else array
