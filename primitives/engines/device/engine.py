"""A plan on a device: the checks on a call, and its launches."""

from __future__ import annotations

import functools
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from memory import Memory, MemoryDesc
from memory.common.checks import Array
from memory.geometry.footprints import reach
from primitives.engine import Call, Kernel
from primitives.engine.stream import Stream
from primitives.engines.device.backend import Backend
from primitives.engines.device.source import WIDEST
from primitives.engines.device.streams import DeviceStream, Steps
from primitives.engines.device.tables import Launch, launches, pack_quant_params
from primitives.plan import Plan
from primitives.plan.check import quant_columns
from primitives.plan.indexing import INDICES, MOVED

_KEPT_ALIGNMENTS, _KEPT_QUANT_PARAMS = 16, 256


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
        self._parameters = [
            (desc._structure, *desc.reach, i >= len(plan.srcs))
            for i, desc in enumerate(plan.srcs + plan.dsts)
        ]
        self._launches = functools.lru_cache(_KEPT_ALIGNMENTS)(
            functools.partial(_built_launches, engine, plan)
        )
        self._aligned = [x for _, x in self._launches(bytes(len(self._parameters)), False)]

    def run(self, call: Call) -> None:
        self.bind(call)()

    def bind(self, call: Call) -> Callable[[], None]:
        stream, memories = self._engine._own(call.stream), [*call.srcs, *call.dsts]
        self._check(call, memories)
        origins = [memory.origin for memory in memories]
        work = self._work(memories, origins, call.operands, stream)
        return functools.partial(stream._enqueue, *work)

    def _try_run(self, srcs: Any, dsts: Any, scratchpad: Any, quant_params: Array | None) -> bool:
        return self._try_enqueue(srcs, dsts, scratchpad, quant_params, self._engine._default)

    def _try_enqueue(
        self, srcs: Any, dsts: Any, scratchpad: Any, quant_params: Array | None, stream: Stream
    ) -> bool:
        srcs = srcs if type(srcs) in (list, tuple) else (srcs,)
        memories = (*srcs, *dsts) if type(dsts) in (list, tuple) else (*srcs, dsts)
        if (
            scratchpad is not None
            or len(srcs) != len(self._plan.srcs)
            or len(memories) != len(self._parameters)
            or (origins := self._origins_if_plain(memories)) is None
        ):
            return False
        queue = self._engine._own(stream)
        queue._enqueue(*self._work(memories, origins, quant_params, queue))
        return True

    def _origins_if_plain(self, memories: Sequence[Any]) -> list[int] | None:
        """None unless each is a `Memory` as described, well apart from every destination."""
        device, origins, spans = self._engine.device, [], []
        for i, (structure, first, end, is_written) in enumerate(self._parameters):
            x = memories[i]
            if type(x) is not Memory or x.device != device or x.desc._structure != structure:
                return None
            if is_written and x.buffer.readonly:
                return None
            if x._guard:
                x._guard()
            origins.append(origin := x.origin)
            spans.append((origin + first, origin + end, is_written))
        spans.sort()
        touched = written = 0
        for first, end, is_written in spans:
            if first < (touched if is_written else written):
                return None
            touched, written = end if end > touched else touched, end if is_written else written
        return origins

    def _work(
        self,
        memories: Sequence[Memory],
        origins: list[int],
        operands: Array | None,
        stream: DeviceStream,
    ) -> tuple[Steps, list[object]]:
        """The steps of a call, and what they need alive."""
        engine, needs_f64, packed = self._engine, False, b""
        inputs: list[int] | array[int] = origins
        if self._columns:
            if operands is None or operands.shape[1] < self._columns:
                given = 0 if operands is None else operands.shape[1]
                raise ValueError(f"the plan reads {self._columns} columns of operands, not {given}")
            needs_f64, packed = _prepared(np.asarray(operands, np.float64).tobytes(), self._columns)
            inputs = array("Q", [*origins, 0])
            inputs.frombytes(packed)
        engine._ledger.release_if_due()
        held: list[object] = [memory.buffer for memory in memories]
        steps: list[Callable[[], object]] = []
        for program, x in self._launches(bytes([at % WIDEST for at in origins]), needs_f64):
            if x.reads_quant_params:
                held.append(resident := engine._resident(packed))
                inputs[len(origins)] = resident.ptr
            table = x.filled(inputs)
            if x.fault is not None:
                table[x.fault], report = engine._report_at_wait(stream)
                steps.append(report)
            steps.append(engine._launcher(program, table, x.blocks, stream))
        return steps, held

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


def _built_launches(
    engine: Backend, plan: Plan, phases: bytes, needs_f64: bool
) -> list[tuple[Any, Launch]]:
    """Each launch, after its program."""
    found = launches(plan, phases, engine.capacities, needs_f64)
    return [(engine._program(x.variant, x.fault is not None), x) for x in found]


@functools.lru_cache(_KEPT_QUANT_PARAMS)
def _prepared(operands: bytes, columns: int) -> tuple[bool, bytes]:
    """Whether these scales need f64, and the parameters as the tables take them."""
    quant_params = np.frombuffer(operands).reshape(2, -1)
    packed, sizes = pack_quant_params(quant_params[:, :columns]), np.abs(quant_params[0])
    # Whether the ratio of any two scales comes near the ends of f32's normal range.
    needs_f64 = bool(sizes.max() * 2.0**-125 > sizes.min())
    return needs_f64, packed.tobytes()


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
