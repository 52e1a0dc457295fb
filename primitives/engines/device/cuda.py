"""The CUDA engine: the primary context, streams and NVRTC, through cuda-bindings.

Experimental. It compiles, and shares its kernel with the SYCL engine, but has not run on a GPU.
"""

from __future__ import annotations

import ctypes
import weakref
from array import array
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver, nvrtc

from memory.common.checks import Array, integer
from memory.interop.buffers import DeviceBuffer
from primitives.engines.device.backend import Allocation, pointer
from primitives.engines.device.engine import DeviceEngine
from primitives.engines.device.source import THREADS, entry_point
from primitives.engines.device.streams import DeviceStream, Ledger, Steps
from primitives.errors import EngineUnavailable

_LEGACY_STREAM, _NO_ORDER = 1, -1
_OPTIONS = ("--fmad=false",)
_RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
_NOT_READY = driver.CUresult.CUDA_ERROR_NOT_READY
#: The first that take a table of 32 KB as a parameter.
_OLDEST_ARCHITECTURE, _OLDEST_DRIVER = 70, 12010
_USE_CUDA_12 = "pip uninstall nvidia-cuda-nvrtc, and pip install 'tensor-primitives[cuda12]'"


def _failure(function: Callable[..., Any], status: Any) -> Exception:
    kind = MemoryError if status.name.endswith("OUT_OF_MEMORY") else RuntimeError
    return kind(f"{function.__name__} failed with {status.name}")


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a call into the driver or NVRTC, which return their status first."""
    status, *results = function(*arguments)
    if status:
        raise _failure(function, status)
    return results[0] if results else None


def compile_cubin(source: str, architecture: int, *options: str) -> tuple[bytes, str]:
    """The machine code for `sm_<architecture>`, and the compiler's log. It needs no driver."""
    program = _call(nvrtc.nvrtcCreateProgram, source.encode(), b"primitives.cu", 0, [], [])
    try:
        flags = [f"--gpu-architecture=sm_{architecture}", *_OPTIONS, *options]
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


def _start_driver(nvrtc_major: int) -> None:
    least = max(1000 * nvrtc_major, _OLDEST_DRIVER)
    advice = f"Install NVIDIA's driver for CUDA {_release(least)} or later"
    try:
        # With no driver this raises, and with no GPU it returns a status.
        _call(driver.cuInit, 0)
    except RuntimeError as error:
        raise EngineUnavailable(
            f"engine 'cuda' cannot start ({error}). {advice}, on a machine that has such a GPU"
        ) from error
    if (version := _call(driver.cuDriverGetVersion)) < least:
        advice += f"; or {_USE_CUDA_12}" if version >= _OLDEST_DRIVER else ""
        raise EngineUnavailable(
            f"engine 'cuda' has a driver for CUDA {_release(version)}. {advice}"
        )


def _release(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def _require_target(architecture: int, index: int) -> None:
    """Refuse now what NVRTC would refuse at the first build."""
    targets = _call(nvrtc.nvrtcGetSupportedArchs)
    if architecture < _OLDEST_ARCHITECTURE:
        reason = f"but the kernel needs sm_{_OLDEST_ARCHITECTURE} or later"
    elif architecture not in targets:
        newer = "pip install --upgrade 'tensor-primitives[cuda]' nvidia-cuda-nvrtc"
        remedy = _USE_CUDA_12 if architecture < min(targets) else newer
        reason = "which NVRTC {1}.{2} cannot target. Run ".format(*nvrtc.nvrtcVersion()) + remedy
    else:
        return
    raise EngineUnavailable(f"engine 'cuda': device {index} is sm_{architecture}, {reason}")


class _Context:
    """A device's primary context, which PyTorch, CuPy and JAX use too."""

    def __init__(self, device: Any) -> None:
        self.handle = _call(driver.cuDevicePrimaryCtxRetain, device)

        #: The engine's memory that a graph uses. Nothing tells when a graph dies.
        self.captured: dict[int, Allocation] = {}

    def within(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function` in this context, and leave the thread's own as it was."""
        if status := driver.cuCtxPushCurrent(self.handle)[0]:
            raise _failure(driver.cuCtxPushCurrent, status)
        # In the default mode, an allocation or a query would ruin any capture in progress.
        status, mode = driver.cuThreadExchangeStreamCaptureMode(_RELAXED)
        try:
            return function(*arguments)
        finally:
            if not status:
                driver.cuThreadExchangeStreamCaptureMode(mode)
            driver.cuCtxPopCurrent()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The result of one of the driver's functions."""
        return self.within(_call, function, *arguments)


class _Owned:
    """A handle of the driver's, which is given back when this dies."""

    def __init__(self, context: _Context, handle: Any, destroy: Callable[..., Any]) -> None:
        self.context, self.handle = context, handle
        weakref.finalize(self, context.within, destroy, handle).atexit = False


class _Event(_Owned):
    def has_passed(self) -> bool:
        # After a fault nothing runs any more. `wait` is what reports it.
        return bool(self.context.within(driver.cuEventQuery, self.handle)[0] != _NOT_READY)

    def wait(self) -> None:
        self.context.call(driver.cuEventSynchronize, self.handle)


class CudaStream(DeviceStream):
    """A `CUstream`. Other libraries can take it through the CUDA stream protocol."""

    def __init__(
        self, device: str, handle: int, ledger: Ledger, context: _Context, owner: object
    ) -> None:
        super().__init__(device, handle, ledger)
        self._context, self._owner, self._native = context, owner, driver.CUstream(handle)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def _enqueue(self, steps: Steps, held: Sequence[object]) -> None:
        # The path of every call. It spells out `within`, since no step needs the relaxed mode.
        if status := driver.cuCtxPushCurrent(self._context.handle)[0]:
            raise _failure(driver.cuCtxPushCurrent, status)
        try:
            if self.handle != _LEGACY_STREAM:  # That one cannot be captured.
                status, is_capturing = driver.cuStreamIsCapturing(self._native)
                if status:
                    raise _failure(driver.cuStreamIsCapturing, status)
                if is_capturing:
                    return self._capture(steps, held)
            self._ledger.run(self, steps, held)
        finally:
            driver.cuCtxPopCurrent()

    def _capture(self, steps: Steps, held: Sequence[object]) -> None:
        # A graph may be replayed at any time, and its owner cannot reach our temporaries.
        owners = [buffer.owner for buffer in held if isinstance(buffer, DeviceBuffer)]
        self._context.captured |= {own.ptr: own for own in owners if isinstance(own, Allocation)}
        for step in steps:
            step()

    @property
    def _is_capturing(self) -> bool:
        return bool(self._context.call(driver.cuStreamIsCapturing, self._native))

    def _synchronize(self) -> None:
        self._context.call(driver.cuStreamSynchronize, self._native)

    # The ledger calls these two, with the context current.

    def _follow(self, events: Sequence[_Event]) -> None:
        for event in events:
            _call(driver.cuStreamWaitEvent, self._native, event.handle, 0)

    def _record(self, spare: _Event | None) -> _Event:
        event = spare or self._new_event()
        if status := driver.cuEventRecord(event.handle, self._native)[0]:
            raise _failure(driver.cuEventRecord, status)
        return event

    def _new_event(self) -> _Event:
        flags = int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        handle = self._context.call(driver.cuEventCreate, flags)
        return _Event(self._context, handle, driver.cuEventDestroy)


class CudaEngine(DeviceEngine):
    """Runs on the GPU of this ordinal."""

    name = "cuda"
    # Small tables launch faster. The larger is the limit on parameters, in whole words.
    capacities = (4096, 32760)

    def __init__(self, index: int = 0) -> None:
        try:
            _, nvrtc_major, _ = nvrtc.nvrtcVersion()
        except RuntimeError as error:
            raise ImportError(f"NVRTC is missing: {error}") from error
        _start_driver(nvrtc_major)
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
        self._architecture = 10 * major + minor
        _require_target(self._architecture, index)
        self._context = _Context(device)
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
                self._context.within(self._ledger.fence, stream)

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

    def _launcher(
        self, program: dict[int, Any], table: array[int], blocks: int, on: Any
    ) -> Callable[[], object]:
        address, words = table.buffer_info()
        function, stream, parameter = program[8 * words], on._native, ctypes.c_void_p(address)
        parameters = ctypes.addressof(parameter)

        def launch(_alive: object = (table, parameter)) -> None:
            (status,) = driver.cuLaunchKernel(
                function, blocks, 1, 1, THREADS, 1, 1, 0, stream, parameters, 0
            )
            if status:
                raise _failure(driver.cuLaunchKernel, status)

        return launch
