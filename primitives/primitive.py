"""The executable primitive."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from memory import Memory
from primitives.arguments import check_arguments
from primitives.bound import Bound, Shortened
from primitives.engine import Kernel
from primitives.stream import Stream

if TYPE_CHECKING:
    from primitives.primitive_desc import PrimitiveDesc

_MAX_SHORTENED = 8


class Primitive:
    """A built operation. It is immutable, and may run on many threads at once.

    An argument is a `Memory` or an array that matches its descriptor.
    """

    __slots__ = ("_kernel", "_operands", "_pd", "_shortened", "_try_run")

    def __init__(self, pd: PrimitiveDesc, kernel: Kernel) -> None:
        self._pd, self._kernel, self._try_run = pd, kernel, kernel.try_run
        arithmetic = pd.op.arithmetic
        self._operands = arithmetic.operands if arithmetic else None
        self._shortened: dict[frozenset[tuple[int, int]], Shortened] = {}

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
        if stream is not None or not self._try_run(srcs, dst, scratchpad, self._operands):
            self.bind(srcs, dst, scratchpad=scratchpad, stream=stream)()
        return dst

    def bind(
        self, srcs: Any, dst: Any, *, scratchpad: Any = None, stream: Stream | None = None
    ) -> Bound:
        """Check the arguments once, and return a callable that executes on them."""
        checked = check_arguments(self._pd, srcs, dst, scratchpad, stream)
        return Bound(self._pd, self._without(checked.in_place), checked, self._operands, stream)

    def _without(self, in_place: frozenset[tuple[int, int]]) -> Shortened:
        """The kernel for what is left to move. A caller meets few patterns, again and again."""
        found = self._shortened.get(in_place)
        if found is None:
            pd, kernel, plan = self._pd, self._kernel, self._pd.plan
            if in_place and plan:
                plan = plan.without(in_place)
                kernel = pd.engine.compile(plan)
            found = Shortened(kernel, plan.nbytes if plan else sum(dst.nbytes for dst in pd.dsts))
            if len(self._shortened) >= _MAX_SHORTENED:
                self._shortened.clear()
            self._shortened[in_place] = found
        return found

    def _allocate(self) -> Memory | list[Memory]:
        pd = self._pd
        covered = pd.plan is not None and pd.plan.nbytes == sum([dst.nbytes for dst in pd.dsts])
        dsts = [pd.engine.allocate(dst, zeroed=not covered) for dst in pd.dsts]
        return dsts if pd.op.many_dsts else dsts[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("build"), (self._pd,)

    def __repr__(self) -> str:
        return f"<Primitive {self._pd!r}>"
