"""The implementations of a fused chain: one plan, or several in a row."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from memory import Memory, MemoryDesc, Scratchpad
from memory.common.checks import Array
from memory.interop.buffers import HOST
from primitives.dispatch.operation import trusted
from primitives.dispatch.primitive_desc import PrimitiveDesc
from primitives.engine import Call, Engine, Kernel, get_engine
from primitives.errors import Unimplemented
from primitives.ops.impl.chains import Lowering, Stage
from primitives.plan import Action, Nest, Plan, check
from primitives.plan.formulas import is_fixed
from primitives.runtime.bound import in_turn


@trusted
class Fused(PrimitiveDesc):
    """Takes a chain that is one plan."""

    name = "fused"

    def init(self) -> None:
        lowering = self._lowered()
        if lowering.stages:
            raise Unimplemented(_described(lowering.stages[0]))
        self.emit(lowering.nests)

    def _lowered(self) -> Lowering:
        lowering: Lowering = self.op._lowering
        nests = lowering.nests + [nest for stage in lowering.stages for nest in stage.nests]
        if "terms" not in self.engine.takes and any(x.action is Action.COMPUTE for x in nests):
            raise Unimplemented(f"engine {self.engine.name!r} does not take terms of arithmetic")
        # `fuse` leaves some strides to the call.
        strides = [desc.strides for desc in self.srcs + self.dsts]
        self.runtime_dims = tuple(
            sorted({d for x in strides for d, n in enumerate(x) if not is_fixed(n)})
        )
        return lowering


@trusted
class Staged(Fused):
    """Takes any chain, through tensors in the scratchpad."""

    name = "staged"

    def init(self) -> None:
        self._lowering = self._lowered()
        for k, stage in enumerate(self._lowering.stages):
            self.scratchpad.book(f"stage {k}", stage.dst.nbytes)
        self.passes = 1 + sum([isinstance(x.reason, str) for x in self._lowering.stages])

    def create_kernel(self) -> Kernel:
        srcs, kernels = self.srcs, []

        def compiled(dsts: tuple[MemoryDesc, ...], nests: Sequence[Nest]) -> Kernel:
            plan = Plan(srcs, dsts, tuple(nests), runtime_dims=self.runtime_dims)
            return self.engine.compile(check.trusted(plan))

        for stage in self._lowering.stages:
            kernels.append(compiled((stage.dst,), stage.nests))
            srcs += (stage.dst,) * isinstance(stage.reason, str)
        kernels.append(compiled(self.dsts, self._lowering.nests))
        return _Stages(self.engine, self._lowering.stages, kernels, self.scratchpad)

    def decisions(self) -> Sequence[str]:
        return [f"stage {k}: {_described(x)}" for k, x in enumerate(self._lowering.stages)]


def _described(stage: Stage) -> str:
    if isinstance(stage.reason, int):
        return f"an operand of {stage.dst.size} values is read on each call"
    return f"a tensor in between is forced by {stage.reason}"


class _Stages(Kernel):
    """A kernel for each stage, and then the one that writes the destinations."""

    def __init__(
        self,
        engine: Engine,
        stages: Sequence[Stage],
        kernels: Sequence[Kernel],
        scratchpad: Scratchpad,
    ) -> None:
        self._engine, self._scratchpad = engine, scratchpad
        self._stages = [(x.dst, None if isinstance(x.reason, str) else x.reason) for x in stages]
        *self._kernels, self._last = kernels

    def _steps(self, call: Call) -> list[tuple[Kernel, Call, Array | None]]:
        """Each kernel, its call, and the parameters that must then be fetched from a device."""
        assert call.operands is not None
        slots = self._scratchpad.grant(call.scratchpad).values() if call.scratchpad else ()
        parameters = call.operands.copy()
        srcs, steps = list(call.srcs), []
        for kernel, (desc, column), slot in zip(self._kernels, self._stages, slots, strict=True):
            dst, fetched = slot.view(desc), None
            if column is not None:
                fetched = parameters[0, column : column + desc.size]
                if self._engine.device == HOST:
                    dst, fetched = Memory.from_array(fetched), None
            steps.append((kernel, Call(srcs.copy(), [dst], None, parameters, call.stream), fetched))
            srcs += [dst] * (column is None)
        return [*steps, (self._last, Call(srcs, call.dsts, None, parameters, call.stream), None)]

    def run(self, call: Call) -> None:
        for kernel, own, fetched in self._steps(call):
            kernel.run(own)
            if fetched is not None:  # A device's launch takes its parameters from the host.
                kernel.finish(own)
                fetched[:] = self._engine.download(_alone(own.dsts[0]))

    def bind(self, call: Call) -> Callable[[], None]:
        if self._engine.device != HOST:
            return super().bind(call)
        runs = [kernel.bind(own) for kernel, own, _ in self._steps(call)]
        native = get_engine()._native
        if all(isinstance(run, native) for run in runs):
            return native.join(tuple(runs))
        return functools.partial(in_turn, runs)

    def _try_run(self, srcs: Any, dsts: Any, scratchpad: Any, quant_params: Array | None) -> bool:
        """Only the last kernel writes a destination, so any of them may still decline."""
        if scratchpad is not None or quant_params is None or self._engine is not get_engine():
            return False
        srcs = list(srcs) if isinstance(srcs, list | tuple) else [srcs]
        parameters = quant_params.copy()
        for kernel, (desc, column) in zip(self._kernels, self._stages, strict=True):
            if column is None:
                dst = np.empty(desc.dims, desc.dtype.numpy)
            else:
                dst = parameters[0, column : column + desc.size]
            if not kernel._try_run(srcs, dst, None, parameters):
                return False
            srcs += [dst] * (column is None)
        return self._last._try_run(srcs, dsts, None, parameters)

    def finish(self, call: Call) -> None:
        self._last.finish(call)

    def describe(self) -> list[str]:
        kernels = enumerate([*self._kernels, self._last])
        return [f"stage {k}: {line}" for k, kernel in kernels for line in kernel.describe()]


def _alone(x: Memory) -> Memory:
    """Without the rest of the scratchpad, which a download would bring along."""
    return Memory.from_pointer(x.desc, x.ptr, owner=x, device=x.device)
