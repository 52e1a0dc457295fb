"""What a kernel needs of its device. CUDA and SYCL supply allocation, compilation and launch."""

from __future__ import annotations

import abc
import atexit
import functools
import os
from array import array
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from memory import Memory, MemoryDesc
from memory.common.checks import Array
from memory.interop.buffers import DOWNLOADS, FENCES, HOST, DeviceBuffer, address_of, allocate
from primitives.engine import Engine, check_transfer
from primitives.engine.stream import Stream
from primitives.engines.device.source import Arithmetic, kernel_source
from primitives.engines.device.streams import DeviceStream, Ledger
from primitives.plan.indexing import bad_index

_RESIDENT_QUANT_PARAMS = 256


class Allocation(NamedTuple):
    """Device memory of the engine's own, which lasts as long as `handle` does."""

    ptr: int
    handle: object


class Backend(Engine):
    """The memory, streams and programs of a device."""

    #: The sizes of table that the kernel is built for, least first.
    capacities: ClassVar[Sequence[int]]

    def __init__(self, index: int) -> None:
        self.device = f"{self.name}:{index}"  # First, since the host has no index but 0.
        super().__init__(index)
        self._ledger = Ledger()
        self._default = self._default_stream()
        self._default._key = None
        # For what must be ready at once, without waiting behind the caller's work.
        self._private = self._new_stream()
        self._programs: dict[tuple[Arithmetic, bool], Any] = {}
        self._faults: dict[Any, DeviceBuffer] = {}
        self._resident = functools.lru_cache(_RESIDENT_QUANT_PARAMS)(self._make_resident)
        FENCES.setdefault(self.device, self._fence)
        DOWNLOADS.setdefault(self.device, self._download_bytes)
        atexit.register(self._ledger.close)
        os.register_at_fork(after_in_child=self._ledger.disown)

    def stream(self, native: Any = None) -> DeviceStream:
        """A new stream, or one that stands for the caller's own CUDA stream or SYCL queue."""
        return self._new_stream() if native is None else self._wrap(native)

    def dlpack_stream(self, stream: Stream | None) -> Any:
        return self._own(stream).handle

    def allocate(self, desc: MemoryDesc, *, zeroed: bool = True) -> Memory:
        if not isinstance(desc, MemoryDesc):
            raise TypeError(f"desc must be a MemoryDesc, not {type(desc).__name__}")
        return Memory._of(desc, self._buffer(desc.nbytes, zeroed))

    def _allocate_unzeroed(self, desc: MemoryDesc) -> Memory:
        return self.allocate(desc, zeroed=False)

    def upload(
        self, memory: Memory, dst: Memory | None = None, *, stream: Stream | None = None
    ) -> Memory:
        check_transfer(memory, HOST, dst, self.device)
        if dst is None:
            dst = Memory._of(memory.desc, self._buffer(memory.buffer.nbytes, False))
        return self._transfer(memory, dst, stream)

    def download(
        self, memory: Memory, dst: Memory | None = None, *, stream: Stream | None = None
    ) -> Memory:
        check_transfer(memory, self.device, dst, HOST)
        if dst is None:
            dst = Memory._of(memory.desc, allocate(memory.buffer.nbytes, zeroed=False))
        return self._transfer(memory, dst, stream)

    def _download_bytes(self, buffer: DeviceBuffer) -> Array:
        copy: Array = self.download(Memory(MemoryDesc((buffer.nbytes,), "u8"), buffer)).buffer
        return copy

    def _own(self, stream: Stream | None) -> DeviceStream:
        if stream is None:
            return self._default
        if not isinstance(stream, Stream):
            kind = type(stream).__name__
            raise TypeError(f"stream must come from engine.stream(), not be a {kind}")
        if stream.device != self.device or not isinstance(stream, DeviceStream):
            raise ValueError(
                f"the stream is on {stream.device}, but the engine is on {self.device}"
            )
        return stream

    def _finish(self, stream: Stream | None) -> None:
        if not (queue := self._own(stream))._is_capturing:
            queue.wait()

    def _transfer(self, memory: Memory, dst: Memory, stream: Stream | None) -> Memory:
        queue, nbytes = self._own(stream), memory.buffer.nbytes
        copy = functools.partial(self._copy, dst.buffer, memory.buffer, nbytes, queue)
        self._ledger.release_if_due()
        queue._enqueue([copy] if nbytes else [], (memory.buffer, dst.buffer))
        if stream is None:
            self._default.wait()
        return dst

    def _buffer(self, nbytes: int, zeroed: bool) -> DeviceBuffer:
        self._ledger.release()
        # An empty tensor gets an address too, as DLPack's consumers expect.
        owner = self._allocate(max(nbytes, 1), zeroed)
        return DeviceBuffer(owner.ptr, nbytes, self.device, owner)

    def _make_resident(self, quant_params: bytes) -> DeviceBuffer:
        """Scales along an axis. They never change, so a graph may hold the address."""
        buffer = self._buffer(len(quant_params), False)
        self._copy(buffer, np.frombuffer(quant_params, np.uint8), len(quant_params), self._private)
        self._private.wait()
        return buffer

    def _program(self, variant: Arithmetic, indexed: bool = False) -> Any:
        if (key := (variant, indexed)) not in self._programs:
            source = kernel_source(variant, self.capacities, indexed)
            self._programs.setdefault(key, self._build(source))
        return self._programs[key]

    def _report_at_wait(self, stream: DeviceStream) -> tuple[int, Callable[[], None]]:
        """Where a kernel leaves a bad index, and a step that has the next wait raise it."""
        if stream.handle not in self._faults:
            self._faults.setdefault(stream.handle, self._buffer(16, True))
        fault = self._faults[stream.handle]

        def check() -> None:
            words = np.zeros(2, np.int64)
            self._copy(words.view(np.uint8), fault, 16, self._private)
            self._private.wait()
            if words[0]:
                self._copy(fault, np.zeros(16, np.uint8), 16, self._private)
                self._private.wait()
                place, size = words[:1].view(np.uint32).tolist()
                raise bad_index(place - 1, int(words[1]), size)

        return fault.ptr, functools.partial(self._ledger.checks.__setitem__, stream.handle, check)

    @abc.abstractmethod
    def _default_stream(self) -> DeviceStream:
        """Where work goes that names no stream."""

    @abc.abstractmethod
    def _new_stream(self) -> DeviceStream: ...

    @abc.abstractmethod
    def _wrap(self, native: Any) -> DeviceStream:
        """The caller's stream, or an error if it is on another device."""

    @abc.abstractmethod
    def _fence(self, consumer: Any) -> None:
        """Have a DLPack consumer's stream wait for all work so far."""

    @abc.abstractmethod
    def _allocate(self, nbytes: int, zeroed: bool) -> Allocation:
        """Memory that any stream may use at once."""

    @abc.abstractmethod
    def _copy(
        self, dst: Array | DeviceBuffer, src: Array | DeviceBuffer, nbytes: int, on: DeviceStream
    ) -> None: ...

    @abc.abstractmethod
    def _build(self, source: str) -> Any:
        """The compiled kernel, in whatever form `_launcher` takes."""

    @abc.abstractmethod
    def _launcher(
        self, program: Any, table: array[int], blocks: int, on: DeviceStream
    ) -> Callable[[], object]:
        """A step that enqueues the entry point for the table's size, with the table by value."""


def pointer(buffer: Array | DeviceBuffer) -> int:
    return buffer.ptr if isinstance(buffer, DeviceBuffer) else address_of(buffer)
