"""The CUDA engine: the primary context, streams and NVRTC, through cuda-bindings.

Experimental. It compiles, and shares its kernel with the SYCL engine, but has not run on a GPU.
"""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cuda.bindings import driver, nvrtc

from memory.common.checks import Array, integer
from memory.interop.buffers import DeviceBuffer, address_of
from primitives.engines.device.backend import Allocation, pointer
from primitives.engines.device.engine import DeviceEngine
from primitives.engines.device.source import THREADS, entry_point
from primitives.engines.device.streams import DeviceStream, Ledger
from primitives.errors import EngineUnavailable

_LEGACY_STREAM, _NO_ORDER = 1, -1
_INSTALL = "Install NVIDIA's driver for CUDA {}, on a machine that has such a GPU"


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a call into the driver or NVRTC, which return their status first."""
    status, *results = function(*arguments)
    if status:
        kind = MemoryError if status.name.endswith("OUT_OF_MEMORY") else RuntimeError
        raise kind(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


def compile_cubin(source: str, architecture: int, *options: str) -> tuple[bytes, str]:
    """The machine code for `sm_<architecture>`, and the compiler's log. It needs no driver."""
    program = _call(nvrtc.nvrtcCreateProgram, source.encode(), b"primitives.cu", 0, [], [])
    try:
        flags = [f"--gpu-architecture=sm_{architecture}", "--fmad=false", *options]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
        log = bytearray(_call(nvrtc.nvrtcGetProgramLogSize, program))
        _call(nvrtc.nvrtcGetProgramLog, program, log)
        text = log.rstrip(b"\0").decode(errors="replace")
        if status:
            raise RuntimeError(f"NVRTC failed with {status.name} for sm_{architecture}: {text}")
        cubin = bytearray(_call(nvrtc.nvrtcGetCUBINSize, program))
        _call(nvrtc.nvrtcGetCUBIN, program, cubin)
        return bytes(cubin), text
    finally:
        _call(nvrtc.nvrtcDestroyProgram, program)


class _Context:
    """A device's primary context, which PyTorch, CuPy and JAX use too."""

    def __init__(self, device: Any) -> None:
        self.handle = _call(driver.cuDevicePrimaryCtxRetain, device)

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        # In the default mode, an allocation or a query would ruin any capture in progress.
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        _call(driver.cuCtxPushCurrent, self.handle)
        try:
            mode = _call(driver.cuThreadExchangeStreamCaptureMode, relaxed)
            try:
                yield
            finally:
                driver.cuThreadExchangeStreamCaptureMode(mode)
        finally:
            driver.cuCtxPopCurrent()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call the driver, and leave the thread's context as it was."""
        with self._current():
            return _call(function, *arguments)

    def status(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The same, for a call whose status is its result."""
        with self._current():
            return function(*arguments)[0]


class _Owned:
    """A handle of the driver's, which is given back when this dies."""

    def __init__(self, context: _Context, handle: Any, destroy: Callable[..., Any]) -> None:
        self.context, self.handle = context, handle
        weakref.finalize(self, context.status, destroy, handle).atexit = False


class _Event(_Owned):
    def has_passed(self) -> bool:
        # After a fault nothing runs any more. `wait` is what reports it.
        status = self.context.status(driver.cuEventQuery, self.handle)
        return bool(status != driver.CUresult.CUDA_ERROR_NOT_READY)

    def wait(self) -> None:
        self.context.call(driver.cuEventSynchronize, self.handle)


class CudaStream(DeviceStream):
    """A `CUstream`. Other libraries can take it through the CUDA stream protocol."""

    def __init__(
        self, device: str, handle: int, ledger: Ledger, context: _Context, owner: object
    ) -> None:
        super().__init__(device, handle, ledger)
        self._context, self._owner = context, owner

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    @property
    def _is_capturing(self) -> bool:
        return bool(self._context.call(driver.cuStreamIsCapturing, self.handle))

    def _follow(self, events: Sequence[_Event]) -> None:
        for event in events:
            self._context.call(driver.cuStreamWaitEvent, self.handle, event.handle, 0)

    def _record(self) -> _Event:
        context, flags = self._context, int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        event = _Event(context, context.call(driver.cuEventCreate, flags), driver.cuEventDestroy)
        context.call(driver.cuEventRecord, event.handle, self.handle)
        return event


class CudaEngine(DeviceEngine):
    """Runs on the GPU of this ordinal."""

    name = "cuda"
    # Small tables launch faster. The larger is the limit on parameters, in whole words.
    capacities = (4096, 32760)

    def __init__(self, index: int = 0) -> None:
        try:
            _, needed, _ = nvrtc.nvrtcVersion()
        except RuntimeError as error:
            raise ImportError(f"NVRTC is missing: {error}") from error
        try:
            # With no driver this raises, and with no GPU it returns a status.
            _call(driver.cuInit, 0)
            if (version := _call(driver.cuDriverGetVersion) // 1000) < needed:
                raise RuntimeError(f"the driver is for CUDA {version}")
        except RuntimeError as error:
            advice = _INSTALL.format(needed)
            raise EngineUnavailable(f"engine 'cuda' cannot start ({error}). {advice}") from error
        if index >= (count := _call(driver.cuDeviceGetCount)):
            raise EngineUnavailable(f"engine 'cuda' has {count} devices, so no device {index}")
        device, attributes = _call(driver.cuDeviceGet, index), driver.CUdevice_attribute
        major, minor = (
            _call(driver.cuDeviceGetAttribute, attribute, device)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self._architecture, self._context = 10 * major + minor, _Context(device)
        super().__init__(index)

    def _stream(self, handle: int, owner: object) -> CudaStream:
        return CudaStream(self.device, handle, self._ledger, self._context, owner)

    def _default_stream(self) -> CudaStream:
        return self._stream(_LEGACY_STREAM, None)

    def _new_stream(self) -> CudaStream:
        flags = int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        handle = self._context.call(driver.cuStreamCreate, flags)
        return self._stream(int(handle), _Owned(self._context, handle, driver.cuStreamDestroy))

    def _wrap(self, native: Any) -> CudaStream:
        given = native.__cuda_stream__()[1] if hasattr(native, "__cuda_stream__") else native
        # DLPack forbids the handle 0, which means the legacy stream too.
        handle = integer("a CUDA stream's handle", given) or _LEGACY_STREAM
        if handle < 0:
            raise ValueError(f"{handle} is no handle of a CUDA stream")
        if int(self._context.call(driver.cuStreamGetCtx, handle)) != int(self._context.handle):
            raise ValueError(f"the stream is not in the primary context of {self.device}")
        return self._stream(handle, native)

    def _fence(self, consumer: Any) -> None:
        if consumer == 0:
            raise ValueError("DLPack forbids stream 0 on CUDA: the legacy default stream is 1")
        if consumer != _NO_ORDER:
            stream = self._default if consumer is None else self._wrap(consumer)
            # A graph cannot wait for work outside it.
            if not stream._is_capturing:
                stream._follow(self._ledger.latest())

    def _allocate(self, nbytes: int, zeroed: bool) -> Allocation:
        context = self._context
        owned = _Owned(context, context.call(driver.cuMemAlloc, nbytes), driver.cuMemFree)
        if zeroed:
            context.call(driver.cuMemsetD8Async, owned.handle, 0, nbytes, self._private.handle)
            self._private.wait()
        return Allocation(int(owned.handle), owned)

    def _copy(
        self, dst: Array | DeviceBuffer, src: Array | DeviceBuffer, nbytes: int, on: DeviceStream
    ) -> None:
        self._context.call(driver.cuMemcpyAsync, pointer(dst), pointer(src), nbytes, on.handle)

    def _build(self, source: str) -> dict[int, Any]:
        cubin, _ = compile_cubin(source, self._architecture)
        module = self._context.call(driver.cuModuleLoadData, cubin)
        return {
            size: self._context.call(driver.cuModuleGetFunction, module, entry_point(size).encode())
            for size in self.capacities
        }

    def _launch(self, program: dict[int, Any], table: Array, blocks: int, on: DeviceStream) -> None:
        parameters = (ctypes.c_void_p * 1)(address_of(table))
        grid, block, shared = (blocks, 1, 1), (THREADS, 1, 1), 0
        arguments = *grid, *block, shared, on.handle, ctypes.addressof(parameters), 0
        self._context.call(driver.cuLaunchKernel, program[table.nbytes], *arguments)
