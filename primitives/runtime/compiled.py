"""What all primitives of one problem share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import attrs

from memory import Memory, MemoryDesc, Scratchpad
from memory.common.lazy import cached_property
from primitives.engine import Engine, Kernel
from primitives.plan import Plan
from primitives.plan.check import fixed, is_trusted, trusted
from primitives.plan.formulas import Values
from primitives.problem.problem import Problem
from primitives.problem.runtime_dims import RuntimeDims
from primitives.runtime.overlap_copy import OverlapCopy

_MAX_VARIANTS = 8


class Variant(NamedTuple):
    """The work for one way in which the arguments lie to each other."""

    kernel: Kernel
    #: The bytes that it writes to the destinations.
    nbytes: int
    overlap_copy: OverlapCopy | None
    leaves_in_place: bool


@attrs.frozen(eq=False, slots=False)
class Compiled:
    """A plan with its kernel, and the variants of it that arguments have called for."""

    engine: Engine
    plan: Plan | None
    scratchpad: Scratchpad
    kernel: Kernel
    #: Whether the kernel is an implementation's own, and not the engine's for the plan.
    has_own_kernel: bool
    runtime: RuntimeDims | None
    #: With run-time dims, for a call whose strides break the described pattern.
    loose: Compiled | None
    _variants: dict[Hashable, Variant] = attrs.Factory(dict)

    @cached_property
    def allocate(self) -> Callable[[MemoryDesc], Memory]:
        """For results. They are zeroed, unless the plan writes every byte."""
        plan = self.plan and (self.plan._at(Values()) if self.runtime else self.plan)
        covers = plan and plan.nbytes == sum([dst.nbytes for dst in plan.dsts])
        return self.engine._allocate_unzeroed if covers else self.engine.allocate

    def variant(
        self,
        problem: Problem,
        in_place: frozenset[tuple[int, int]],
        overlapping: Sequence[tuple[int, bool]],
        values: Values | None,
    ) -> Variant:
        """Leaves out the `(src, dst)` pairs in place, and first copies the overlapping sources.

        Each of those comes with whether it has its described layout, and not its window's.
        With run-time dims, the problem and the `values` are the call's own.
        """
        # Temporaries are laid out for one call's sizes.
        layouts = values.layouts if values and (overlapping or not self.plan) else None
        key = in_place, tuple(overlapping), layouts
        if found := self._variants.get(key):
            return found
        plan, copy = self.plan, None
        if in_place and plan:
            plan = _without(plan, in_place)
        nbytes = plan.nbytes if plan else sum([x.size * x.dtype.bits // 8 for x in problem.dsts])
        if overlapping:
            srcs = problem.srcs
            given = {i: srcs[i] if fits else problem.windows[i, 0].image for i, fits in overlapping}
            changeable = plan if in_place or not self.has_own_kernel else None
            if changeable and values:
                changeable = fixed(changeable, values)
            copy = OverlapCopy(self.engine, srcs, changeable, given)
            plan = copy.plan or plan
        kernel = self.engine.compile(plan) if plan and plan is not self.plan else self.kernel
        if len(self._variants) >= _MAX_VARIANTS:  # A caller meets few.
            self._variants.clear()
        return self._variants.setdefault(key, Variant(kernel, nbytes, copy, bool(in_place)))


def _without(plan: Plan, pairs: frozenset[tuple[int, int]]) -> Plan:
    rest = plan._without(pairs)
    return trusted(rest) if is_trusted(plan) else rest
