"""A plan on a device: the checks on a call, and its launches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from memory import Memory, MemoryDesc
from memory.common.checks import Array
from memory.geometry.footprints import reach
from primitives.engine import Call, Kernel
from primitives.engines.device.backend import Backend
from primitives.engines.device.source import WIDEST
from primitives.engines.device.streams import DeviceStream
from primitives.engines.device.tables import launches, pack_quant_params
from primitives.plan import Plan
from primitives.plan.check import quant_columns
from primitives.plan.indexing import INDICES, MOVED

_KEPT_ALIGNMENTS = 16


class DeviceEngine(Backend):
    """Runs every plan with one kernel, asynchronously."""

    takes = ("runtime_dims", "terms", "saturate", "indices")

    def compile(self, plan: Plan) -> Kernel:
        return DeviceKernel(self, plan)


class DeviceKernel(Kernel):
    """Tables for each way in which the buffers have been aligned."""

    needs_scratchpad = False

    def __init__(self, engine: Backend, plan: Plan) -> None:
        self._engine, self._plan = engine, plan
        self._reaches, self._columns = _reaches(plan), quant_columns(plan)
        self._launches = functools.lru_cache(_KEPT_ALIGNMENTS)(
            functools.partial(launches, plan, capacities=engine.capacities)
        )
        self._aligned = self._launches(bytes(len(plan.srcs) + len(plan.dsts)), needs_f64=False)
        for launch in self._aligned:
            engine._program(launch.variant, launch.fault is not None)

    def run(self, call: Call) -> None:
        self.bind(call)()

    def bind(self, call: Call) -> Callable[[], None]:
        engine, memories = self._engine, [*call.srcs, *call.dsts]
        self._check(call, memories)
        origins = np.array([memory.origin for memory in memories], np.uint64)
        phases = origins % WIDEST
        extreme = bool(self._columns) and _may_lose_multiplier(call.operands)
        found = self._launches(phases.astype(np.uint8).tobytes(), needs_f64=extreme)
        held = [memory.buffer for memory in memories]

        address, quant_params = 0, np.empty(0, np.uint64)
        if self._columns and call.operands is not None:
            quant_params = pack_quant_params(call.operands[:, : self._columns])
            if any(launch.reads_quant_params for launch in found):
                held.append(engine._resident(quant_params.tobytes()))
                address = held[-1].ptr
        inputs = np.concatenate([origins - phases, np.array([address], np.uint64), quant_params])
        ready = [
            (engine._program(x.variant, x.fault is not None), x.filled(inputs), x) for x in found
        ]

        def launch(stream: DeviceStream) -> None:
            for program, table, x in ready:
                if x.fault is not None:
                    table[x.fault] = engine._report_at_wait(stream)
                engine._launch(program, table, x.blocks, stream)

        return functools.partial(engine._enqueue, call.stream, launch, held)

    def finish(self, call: Call) -> None:
        self._engine._finish(call.stream)

    def describe(self) -> list[str]:
        return [f"launch {i}: {line}" for i, x in enumerate(self._aligned) for line in x.summary]

    def _check(self, call: Call, memories: Sequence[Memory]) -> None:
        """The last guard, since the kernel itself trusts its table."""
        plan, device, sources = self._plan, self._engine.device, len(call.srcs)
        if (sources, len(call.dsts)) != (len(plan.srcs), len(plan.dsts)):
            raise ValueError(
                f"the plan takes {len(plan.srcs)} sources and {len(plan.dsts)} destinations, "
                f"not {sources} and {len(call.dsts)}"
            )
        columns = 0 if call.operands is None else call.operands.shape[1]
        if columns < self._columns:
            raise ValueError(f"the plan reads {self._columns} columns of operands, not {columns}")
        for i, (first, end) in self._reaches.items():
            memory = memories[i]
            start = memory.origin - memory.ptr
            if memory.device != device:
                fault = f"is on {memory.device}, but the engine is on {device}"
            elif start + first < 0 or start + end > memory.buffer.nbytes:
                fault = (
                    f"has {memory.buffer.nbytes} bytes, "
                    f"but the plan reaches from {start + first} to {start + end}"
                )
            elif i >= sources and memory.readonly:
                fault = "is read-only"
            else:
                continue
            name = f"source {i}" if i < sources else f"destination {i - sources}"
            raise ValueError(f"{name} {fault}")


def _may_lose_multiplier(quant_params: Array | None) -> bool:
    """Whether the ratio of any two scales comes near the ends of f32's normal range."""
    sizes = np.abs([1] if quant_params is None else quant_params[0])
    return bool(sizes.max() * 2.0**-125 > sizes.min())


def _reaches(plan: Plan) -> dict[int, tuple[int, int]]:
    """For each buffer in use, the bytes from its origin that the plan touches."""
    descs: Sequence[MemoryDesc] = plan.srcs + plan.dsts
    reaches = {INDICES: descs[INDICES].reach} if plan.indexing else {}
    for nest in plan.nests():
        sides = (nest.src, nest.src_offset), (len(plan.srcs) + nest.dst, nest.dst_offset)
        for side, (buffer, offset) in enumerate(sides, 1):
            if buffer is None or not nest.size:
                continue
            loops = [(x.size, x[side]) for x in nest.loops]
            if plan.indexing and nest.src == MOVED:
                loops += plan.indexing.walks[side - 1].loops(plan.indexing)
            sizes, strides = [size for size, _ in loops], [stride for _, stride in loops]
            if 0 in sizes:
                continue
            first, end = (offset + x for x in reach(sizes, strides, descs[buffer].dtype.itemsize))
            lowest, highest = reaches.get(buffer, (first, end))
            reaches[buffer] = min(first, lowest), max(end, highest)
    return reaches
