"""The SYCL engine: USM memory, queues and OpenCL C, through dpctl."""

from __future__ import annotations

import functools
import types
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dpctl
import dpctl.memory
import dpctl.program

from memory.common.checks import Array
from memory.interop.buffers import ALIGNMENT, DeviceBuffer
from primitives.engines.device.backend import Allocation
from primitives.engines.device.engine import DeviceEngine
from primitives.engines.device.source import THREADS, entry_point
from primitives.engines.device.streams import DeviceStream, Steps
from primitives.errors import EngineUnavailable

_INSTALL = (
    "Install your GPU's OpenCL driver; or, to run on the processor, pip install intel-opencl-rt "
    "and set OCL_ICD_FILENAMES to the path of its lib/libintelocl.so"
)


class _Event(NamedTuple):
    native: Any

    def has_passed(self) -> bool:
        return bool(self.native.execution_status == dpctl.event_status_type.complete)

    def wait(self) -> None:
        self.native.wait()


class SyclStream(DeviceStream):
    """A `dpctl.SyclQueue`. Barriers give an order to one that has none."""

    def _enqueue(self, steps: Steps, held: Sequence[object]) -> None:
        if not self.handle.is_in_order:
            self.handle.submit_barrier()
        super()._enqueue(steps, held)

    def _synchronize(self) -> None:
        self.handle.submit_barrier().wait()

    def _follow(self, events: Sequence[_Event]) -> None:
        if events:
            self.handle.submit_barrier([event.native for event in events])

    def _record(self, spare: object) -> _Event:
        return _Event(self.handle.submit_barrier())


class SyclEngine(DeviceEngine):
    """Runs on `dpctl.get_devices()[index]`, in its platform's default context."""

    name = "sycl"
    # The limit on parameters of Intel's GPUs.
    capacities = (2048,)

    def __init__(self, index: int = 0) -> None:
        devices = dpctl.get_devices()
        # Only that back end builds a kernel from source.
        usable = [
            i for i, found in enumerate(devices) if found.backend == dpctl.backend_type.opencl
        ]
        if not usable:
            raise EngineUnavailable(f"engine 'sycl' finds no OpenCL device. {_INSTALL}")
        if index not in usable:
            raise EngineUnavailable(f"engine 'sycl' has the OpenCL devices {usable}, not {index}")
        self._device = devices[index]
        self._context = self._device.sycl_platform.default_context
        super().__init__(index)

    def _new_stream(self) -> SyclStream:
        return self._wrap(dpctl.SyclQueue(self._context, self._device, property="in_order"))

    _default_stream = _new_stream

    def _wrap(self, native: Any) -> SyclStream:
        if not isinstance(native, dpctl.SyclQueue):
            raise TypeError(f"a SYCL stream is a dpctl.SyclQueue, not {type(native).__name__}")
        if native.sycl_device != self._device:
            raise ValueError(
                f"the queue is on {native.sycl_device.name}, but the engine is on {self.device}"
            )
        if native.sycl_context != self._context:
            raise ValueError(f"the queue is not in the default context of {self.device}")
        return SyclStream(self.device, native, self._ledger)

    def _fence(self, consumer: Any) -> None:
        if consumer is None:
            self._ledger.drain()
        elif consumer != -1:
            self._ledger.fence(self._wrap(consumer))

    def _allocate(self, nbytes: int, zeroed: bool) -> Allocation:
        try:
            usm = dpctl.memory.MemoryUSMDevice(
                nbytes, alignment=ALIGNMENT, queue=self._private.handle
            )
        except (dpctl.memory.USMAllocationError, OverflowError) as error:
            raise MemoryError(f"cannot allocate {nbytes} bytes on {self.device}") from error
        if zeroed:
            usm.memset()
        return Allocation(usm.__sycl_usm_array_interface__["data"][0], usm)

    def _copy(
        self, dst: Array | DeviceBuffer, src: Array | DeviceBuffer, nbytes: int, on: DeviceStream
    ) -> None:
        on.handle.memcpy_async(_for_dpctl(dst, on), _for_dpctl(src, on), nbytes)

    def _build(self, source: str) -> Any:
        options = "-cl-fp32-correctly-rounded-divide-sqrt"
        try:
            program = dpctl.program.create_program_from_source(
                self._private.handle, source, options
            )
        except dpctl.program.SyclProgramCompilationError as error:  # It comes with no words.
            raise RuntimeError(
                f"{self._device.name} cannot build the kernel. It needs correctly rounded "
                "division, and fp64 to convert 64-bit types"
            ) from error
        return program.get_sycl_kernel(entry_point(*self.capacities))

    def _launcher(
        self, program: Any, table: array[int], blocks: int, on: DeviceStream
    ) -> Callable[[], object]:
        arguments = [dpctl.RawKernelArg(table.tobytes())], [blocks * THREADS], [THREADS]
        return functools.partial(on.handle.submit_async, program, *arguments)


def _for_dpctl(buffer: Array | DeviceBuffer, stream: DeviceStream) -> Any:
    if not isinstance(buffer, DeviceBuffer):
        return buffer
    interface = {
        "version": 1,
        "typestr": "|u1",
        "data": (buffer.ptr, not buffer.readonly),
        "shape": (buffer.nbytes,),
        "strides": None,
        "syclobj": stream.handle,
    }
    return dpctl.memory.as_usm_memory(types.SimpleNamespace(__sycl_usm_array_interface__=interface))
