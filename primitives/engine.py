"""What an engine is, and how to get one by name."""

from __future__ import annotations

import abc
import functools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, SupportsIndex

import numpy as np

from memory import Memory, MemoryDesc
from memory.buffers import HOST, allocate
from memory.checks import integer
from memory.dtypes import Array
from primitives.plan import Plan
from primitives.stream import HostStream, Stream


class Call(NamedTuple):
    """The arguments of one execution, checked. Nothing that it writes overlaps anything else."""

    srcs: Sequence[Memory]
    dsts: Sequence[Memory]
    scratchpad: Memory | None = None
    #: Scales above zero points, in float64. None if nothing is quantized.
    operands: Array | None = None
    stream: Stream | None = None


class Kernel(abc.ABC):
    """A compiled plan. It is immutable, and may run on many threads at once."""

    #: Whether the library must allocate the booked scratchpad when the caller gives none.
    needs_scratchpad: ClassVar[bool] = True

    @abc.abstractmethod
    def run(self, call: Call) -> None:
        """Do the work, or on a device enqueue it on `call.stream`."""

    def parts(self, call: Call, n: int) -> Sequence[Callable[[], None]]:
        """At most `n` independent callables that together do the work of `run`."""
        return [functools.partial(self.run, call)]

    def try_run(self, srcs: Any, dsts: Any, scratchpad: Any, operands: Array | None) -> bool:
        """A shortcut for unchecked arguments: run only if they are plainly right, and say so."""
        return False

    def describe(self) -> list[str]:
        """Lines for `explain()` on how it goes about the plan."""
        return []


class Engine(abc.ABC):
    """Runs plans on one device, and knows no operation. The defaults suit host memory."""

    name: str
    #: The `Memory.device` that it works on.
    device: str = HOST

    def __init__(self, index: int = 0) -> None:
        if index and self.device == HOST:
            raise ValueError(f"engine {self.name!r} has only device 0, not {index}")
        self.index = index

    @abc.abstractmethod
    def compile(self, plan: Plan) -> Kernel:
        """The kernel that runs `plan`."""

    def stream(self) -> Stream:
        """A new stream."""
        return HostStream()

    def allocate(self, desc: MemoryDesc, *, zeroed: bool = True) -> Memory:
        """New memory on this engine's device."""
        return Memory._of(desc, allocate(desc.nbytes, zeroed=zeroed))

    def upload(
        self, memory: Memory, dst: Memory | None = None, *, stream: Stream | None = None
    ) -> Memory:
        """Host memory's whole buffer on this engine's device, in `dst` if that is given."""
        return _copy_on_host(memory, dst, stream)

    def download(
        self, memory: Memory, dst: Memory | None = None, *, stream: Stream | None = None
    ) -> Memory:
        """The whole buffer of memory on this engine's device on the host, in `dst` if given."""
        return _copy_on_host(memory, dst, stream)

    def __repr__(self) -> str:
        return f"<Engine {self.name} on {self.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(get_engine, device=self.index), (self.name,)


def check_transfer(memory: Memory, source: str, dst: Memory | None, target: str) -> None:
    """Refuse an upload or download from the device `source` to `target` that cannot work."""
    for name, side, device in ("memory", memory, source), ("dst", dst, target):
        if side is None and name == "dst":
            return
        if not isinstance(side, Memory):
            raise TypeError(f"{name} must be a Memory, not {type(side).__name__}")
        if side.device != device:
            raise ValueError(f"{name} is on {side.device}, but must be on {device}")
    if dst is not None and dst.readonly:
        raise ValueError("dst is read-only")
    if dst is not None and dst.buffer.nbytes < memory.buffer.nbytes:
        raise ValueError(f"dst has {dst.buffer.nbytes} bytes, but needs {memory.buffer.nbytes}")


def _copy_on_host(memory: Memory, dst: Memory | None, stream: Stream | None) -> Memory:
    check_transfer(memory, HOST, dst, HOST)
    if dst is None:
        return memory
    copy = functools.partial(np.copyto, dst.buffer[: memory.buffer.nbytes], memory.buffer)
    if stream is None:
        copy()
    else:
        stream.submit(copy)
    return dst


_BUILT_IN = {
    "cpu": "primitives.engines.cpu.engine:CpuEngine",
    "reference": "primitives.engines.reference:ReferenceEngine",
}
_loaded: dict[tuple[str, int], Engine] = {}


def get_engine(name: str = "cpu", *, device: SupportsIndex = 0) -> Engine:
    """The engine of this name: `"cpu"` or `"reference"`. Each is loaded once, on first use."""
    key = name, integer("device", device)
    if engine := _loaded.get(key):
        return engine
    if name not in _BUILT_IN:
        raise ValueError(f"there is no engine {name!r}, only {', '.join(_BUILT_IN)}")
    return _loaded.setdefault(key, pkgutil.resolve_name(_BUILT_IN[name])(key[1]))
