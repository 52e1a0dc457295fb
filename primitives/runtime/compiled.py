"""What all primitives of one problem share."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import attrs

from memory import Scratchpad
from primitives.engine import Engine, Kernel
from primitives.plan import Plan
from primitives.plan.check import trusted
from primitives.problem.problem import Problem
from primitives.runtime.overlap_copy import OverlapCopy

_MAX_VARIANTS = 8


class Variant(NamedTuple):
    """The work for one way in which the arguments lie to each other."""

    kernel: Kernel
    #: The bytes that it writes to the destinations.
    nbytes: int
    overlap_copy: OverlapCopy | None


@attrs.frozen(eq=False)
class Compiled:
    """A plan with its kernel, and the variants of it that arguments have called for."""

    engine: Engine
    plan: Plan | None
    scratchpad: Scratchpad
    kernel: Kernel
    #: Whether the kernel is an implementation's own, and not the engine's for the plan.
    has_own_kernel: bool
    _variants: dict[Hashable, Variant] = attrs.Factory(dict)

    def variant(
        self,
        problem: Problem,
        in_place: frozenset[tuple[int, int]],
        overlapping: Sequence[tuple[int, bool]],
    ) -> Variant:
        """Leaves out the `(src, dst)` pairs in place, and first copies the overlapping sources.

        Each of those comes with whether it has its described layout, and not its window's.
        """
        key = in_place, tuple(overlapping)
        if found := self._variants.get(key):
            return found
        plan, copy = self.plan, None
        if in_place and plan:
            plan = trusted(plan._without(in_place))
        nbytes = plan.nbytes if plan else sum([x.size * x.dtype.itemsize for x in problem.dsts])
        if overlapping:
            srcs = problem.srcs
            given = {i: srcs[i] if fits else problem.windows[i, 0].image for i, fits in overlapping}
            changeable = plan if in_place or not self.has_own_kernel else None
            copy = OverlapCopy(self.engine, srcs, changeable, given)
            plan = copy.plan or plan
        kernel = self.engine.compile(plan) if plan and plan is not self.plan else self.kernel
        if len(self._variants) >= _MAX_VARIANTS:  # A caller meets few.
            self._variants.clear()
        return self._variants.setdefault(key, Variant(kernel, nbytes, copy))
