"""Primitive descriptors: how one implementation will do an operation."""

from __future__ import annotations

import abc
import operator
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

from memory import MemoryDesc, Scratchpad
from memory.common.checks import Ints
from memory.dtypes import CARRIERS
from primitives import log
from primitives.engine import Engine, Kernel
from primitives.errors import Unimplemented
from primitives.plan import Action, Nest, Plan, RunTable
from primitives.plan.check import checked, fixed, quant_columns, trusted
from primitives.plan.formulas import Values
from primitives.problem.runtime_dims import RuntimeDims
from primitives.runtime.compiled import Compiled
from primitives.runtime.primitive import Primitive

_SHOWN = 12


class PrimitiveDesc(abc.ABC):
    """An implementation of an operation, and what it decided for one problem.

    Its decisions are cached under the operation's key, so they must not depend on offsets or on
    scale values.
    """

    #: The implementation's name, for messages.
    name: ClassVar[str]
    #: What more it takes: `"runtime_dims"`, `"saturate"`, `"low_bit"`. No class inherits it.
    takes: ClassVar[Collection[str]] = ()
    #: The `OpDesc` that it implements.
    op: Any
    engine: Engine
    #: What `init` has booked.
    scratchpad: Scratchpad
    #: None only where `create_kernel` is overridden.
    plan: Plan | None = None
    #: The name and the reason of each implementation that refused ahead of this one.
    refusals: tuple[tuple[str, str], ...] = ()
    #: How often the data is moved: 1 when there is no tensor in between.
    passes: int = 1
    #: The dims in which each call has its own sizes.
    runtime_dims: Ints = ()
    _runtime: RuntimeDims | None = None
    #: With run-time dims, the decisions for a call whose strides break the described pattern.
    _loose: PrimitiveDesc | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = getattr(cls, "name", cls.__name__)
        cls.takes = vars(cls).get("takes", ())

    def __init__(self, op: Any, engine: Engine) -> None:
        self.op = op
        self.engine = engine
        self.scratchpad = Scratchpad()
        # Shared by all that the cache derives from this descriptor, so a plan compiles once.
        self._compiled: list[Compiled] = []

    @abc.abstractmethod
    def init(self) -> None:
        """Book the scratchpad and `emit` the steps, or raise `Unimplemented` with the reason."""

    def emit(self, steps: Iterable[Nest | RunTable]) -> None:
        """Make `steps` the plan. Only `init` may do so."""
        if self.scratchpad._sealed:
            raise ValueError(f"the plan of {self.name!r} is sealed: only its init() may emit steps")
        self.plan = Plan(
            self.op.srcs, self.op.dsts, tuple(steps), self.scratchpad, self.runtime_dims
        )

    def create_kernel(self) -> Kernel:
        """Compile the plan. An implementation with a kernel of its own returns that here."""
        if self.plan is None:
            raise TypeError(f"implementation {self.name!r} has emitted no plan to compile")
        return self.engine.compile(self.plan)

    @property
    def srcs(self) -> tuple[MemoryDesc, ...]:
        """The sources' descriptors."""
        return self.op.srcs  # type: ignore[no-any-return]

    @property
    def dsts(self) -> tuple[MemoryDesc, ...]:
        """The destinations' descriptors."""
        return self.op.dsts  # type: ignore[no-any-return]

    @property
    def dst(self) -> MemoryDesc:
        """The destination's descriptor, where there is just one."""
        return self.op.dst  # type: ignore[no-any-return]

    @property
    def src_images(self) -> tuple[MemoryDesc | None, ...]:
        """Each source's window in `dst`, or None where it would cut through a block."""
        return self.op.src_images  # type: ignore[no-any-return]

    def build(self) -> Primitive:
        """The executable primitive."""
        if not self._compiled:
            start = time.perf_counter()
            loose = self._loose._for(self.op)._compile() if self._loose else None
            self._compiled.append(self._compile(loose))
            if log.on:
                elapsed = log.duration(time.perf_counter() - start)
                log.report("build", self, f"compiled in {elapsed}")
        return Primitive(self, self._compiled[0])

    def _compile(self, loose: Compiled | None = None) -> Compiled:
        kernel, own = self.create_kernel(), self._has_own_kernel
        return Compiled(self.engine, self.plan, self.scratchpad, kernel, own, self._runtime, loose)

    def decisions(self) -> Sequence[str]:
        """Lines for `explain()` on what is particular to this implementation."""
        return ()

    def explain(self) -> str:
        """The problem, who refused it and why, the plan, its kernels and the scratchpad."""
        steps = self.plan.steps if self.plan else ()
        lines = [
            *_numbered("src", self.srcs),
            *_numbered("dst", self.dsts),
            *self._on_runtime_dims(),
            *(f"{name} refused: {reason}" for name, reason in self.refusals),
            *self.decisions(),
            *_numbered("plan step", steps),
            *_numbered("kernel", self.build().kernel.describe()),
            f"scratchpad: {self.scratchpad}",
        ]
        return "\n  ".join([f"{self.op.name}: {self.name}, on {self.engine.name}", *lines])

    def _on_runtime_dims(self) -> Iterator[str]:
        if self.runtime_dims:
            yield f"run-time dims {self.runtime_dims}: each call fills in the numbers marked *"
        if self._loose:
            yield f"a call whose strides break the described pattern goes to {self._loose.name}"

    def _admit(self, runtime_dims: Ints) -> None:
        """Refuse what this class or its engine may know nothing of."""
        if runtime_dims and "runtime_dims" not in self.takes:
            raise Unimplemented("it does not take run-time dims")
        self.runtime_dims = runtime_dims
        problem, engine = self.op._problem, self.engine
        if problem.arithmetic and Action.SATURATE in problem.arithmetic.actions:
            for name, takes in ("it", self.takes), (f"engine {engine.name!r}", engine.takes):
                if "saturate" not in takes:
                    raise Unimplemented(f"{name} does not take saturate=True")
        if not CARRIERS.keys().isdisjoint(problem.dtypes):
            low_bit = min(map(str, problem.dtypes.intersection(CARRIERS)))
            engine._require_low_bit(low_bit)
            # To an implementation, e8m0 that only moves is a byte like any other.
            if "low_bit" not in self.takes and (problem.is_packed or problem.arithmetic):
                raise Unimplemented(f"it does not take {low_bit}")

    @property
    def _free_dims(self) -> tuple[Ints, Ints]:
        """The run-time dims whose sizes are free, and those that only have free strides."""
        sized = self._runtime.dims if self._runtime else ()
        return sized, self.runtime_dims[len(sized) :]

    @property
    def _has_own_kernel(self) -> bool:
        return type(self).create_kernel is not PrimitiveDesc.create_kernel

    def _accept(self, refusals: tuple[tuple[str, str], ...], *, trust: bool) -> None:
        self.refusals = refusals
        self.scratchpad._seal()
        if self.plan is not None:
            self.plan = trusted(self.plan) if trust else self._checked(self.plan)
        elif not self._has_own_kernel:
            raise TypeError(f"implementation {self.name!r} has neither a plan nor a kernel")

    def _checked(self, plan: Plan) -> Plan:
        """Against the operation's own tensors, whatever the plan claims to be for."""
        plan = Plan(self.srcs, self.dsts, plan.steps, self.scratchpad, self.runtime_dims)
        # With run-time dims, each call's own plan is checked too.
        described = fixed(plan, Values()) if self.runtime_dims else checked(plan)
        held = 0 if self.op._quant_params is None else self.op._quant_params.shape[1]
        if (read := quant_columns(described)) > held:
            raise ValueError(f"the plan reads {read} columns of scales, but there are {held}")
        return plan if self.runtime_dims else described

    def _for(self, op: Any) -> Self:
        """The same decisions for an operation with the same key."""
        twin = object.__new__(type(self))
        twin.__dict__ = {**self.__dict__, "op": op}
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        # The receiver decides anew, with its own implementations and for its own processor.
        dims = {"runtime_dims": self.runtime_dims} if self.runtime_dims else {}
        return operator.methodcaller("init", self.engine, **dims), (self.op,)

    def __str__(self) -> str:
        return f"{self.op} ({self.name}, on {self.engine.name})"

    def __repr__(self) -> str:
        return f"<PrimitiveDesc {self}>"


def _numbered(label: str, items: Sequence[Any]) -> Iterator[str]:
    for i, item in enumerate(items[:_SHOWN]):
        yield f"{label} {i}: {item}"
    if len(items) > _SHOWN:
        yield f"{label}: {len(items) - _SHOWN} more"
