"""Engines: each compiles plans into kernels, and owns a device's memory and streams."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, SupportsIndex

import numpy as np

from memory import Memory, MemoryDesc
from memory.common.checks import Array, integer, require_type
from memory.dtypes import CARRIERS
from memory.interop.buffers import HOST, allocate
from primitives.engine.discovery import load_engine
from primitives.engine.stream import HostStream, Stream, require_stream
from primitives.errors import EngineUnavailable, Unimplemented
from primitives.plan import Plan
from primitives.plan.check import checked, fixed, is_trusted
from primitives.plan.formulas import Values, layouts

_KEPT_SIZES = 64


class Call(NamedTuple):
    """The arguments of one execution, checked. Nothing that it writes overlaps anything else.

    Each has its descriptor's dims and layout, at an offset of its own: see `Memory.origin`. With
    run-time dims, each one's `desc` has its own sizes and strides.
    """

    srcs: Sequence[Memory]
    dsts: Sequence[Memory]
    scratchpad: Memory | None = None
    #: The quantization parameters: scales above zero points, in float64, or None.
    operands: Array | None = None
    stream: Stream | None = None


class Kernel(abc.ABC):
    """A compiled plan. It is immutable, and may run on many threads at once."""

    #: Whether the library must allocate the booked scratchpad when the caller gives none.
    needs_scratchpad: ClassVar[bool] = True

    @abc.abstractmethod
    def run(self, call: Call) -> None:
        """Do the work, or on a device enqueue it on `call.stream`."""

    def bind(self, call: Call) -> Callable[[], None]:
        """`run` for a call that comes again and again, with whatever can be prepared."""
        return functools.partial(self.run, call)

    def finish(self, call: Call) -> None:  # noqa: B027
        """On a device, wait for the work that `run` enqueued. The log needs this to time it."""

    def parts(self, call: Call, n: int) -> Sequence[Callable[[], None]]:
        """At most `n` independent callables that together do the work of `run`."""
        return [self.bind(call)]

    def _try_run(self, srcs: Any, dsts: Any, scratchpad: Any, quant_params: Array | None) -> bool:
        """A shortcut for unchecked arguments: run only if they are plainly right, and say so."""
        return False

    def _try_enqueue(
        self, srcs: Any, dsts: Any, scratchpad: Any, quant_params: Array | None, stream: Stream
    ) -> bool:
        """`_try_run`, for a call on a stream."""
        return False

    def describe(self) -> list[str]:
        """Lines for `explain()` on how it goes about the plan."""
        return []


class SizedKernel(Kernel):
    """Run-time dims for an engine that takes fixed plans: it compiles one for each new layout."""

    def __init__(self, engine: Engine, plan: Plan) -> None:
        self._kernel = functools.lru_cache(_KEPT_SIZES)(
            lambda layouts: engine.compile(fixed(plan, Values(layouts)))
        )
        self._described = self._kernel(())
        vars(self)["needs_scratchpad"] = self._described.needs_scratchpad

    def _for(self, call: Call) -> Kernel:
        return self._kernel(layouts([x.desc for x in (*call.srcs, *call.dsts)]))

    def run(self, call: Call) -> None:
        self._for(call).run(call)

    def bind(self, call: Call) -> Callable[[], None]:
        return self._for(call).bind(call)

    def finish(self, call: Call) -> None:
        self._for(call).finish(call)

    def parts(self, call: Call, n: int) -> Sequence[Callable[[], None]]:
        return self._for(call).parts(call, n)

    def describe(self) -> list[str]:
        return self._described.describe()


class Launch(Protocol):
    """What `bind` returns where a kernel needs no interpreter."""

    def __call__(self) -> None: ...

    @staticmethod
    def join(launches: tuple[Any, ...], /) -> Launch:
        """One that runs them all in order."""

    def c_call(self, takes_buffers: bool, /) -> tuple[int, int]:
        """The addresses of a C function that runs it, and of that function's context."""


class Engine(abc.ABC):
    """Runs plans on one device, and knows no operation. The defaults suit host memory."""

    #: Its name in messages, by default that of its class.
    name: str
    #: The `Memory.device` that it works on.
    device: str = HOST
    #: The `device` that `get_engine` was given.
    index: int = 0
    #: What it takes beyond fixed plans of the first four actions: `"runtime_dims"`, `"terms"`,
    #: `"saturate"`, `"indices"` and `"low_bit"`. A class that defines `compile` says so anew.
    takes: ClassVar[Collection[str]] = ()
    #: Whether `compile` takes the formulas themselves, and not a fixed plan for each call's sizes.
    _fills_formulas: ClassVar[bool] = False
    _native: ClassVar[type[Launch]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = getattr(cls, "name", cls.__name__)
        # Checking here, once for all engines, spares each of them from trusting a plan's author.
        if (unchecked := vars(cls).get("compile")) is not None:
            cls.takes, fills = vars(cls).get("takes", ()), vars(cls).get("_fills_formulas")

            @functools.wraps(unchecked)
            def compile(self: Engine, plan: Plan) -> Kernel:
                if getattr(plan, "runtime_dims", ()) and not (fills and is_trusted(plan)):
                    return SizedKernel(self, plan)
                plan = checked(plan)
                for desc in plan.srcs + plan.dsts if "low_bit" not in self.takes else ():
                    if desc.dtype in CARRIERS:
                        self._require_low_bit(desc.dtype.name)
                return unchecked(self, plan)  # type: ignore[no-any-return]

            cls.compile = compile  # type: ignore[method-assign]

    def __init__(self, index: int = 0) -> None:
        if index and self.device == HOST:
            raise EngineUnavailable(f"engine {self.name!r} has only device 0, not {index}")
        self.index = index

    @abc.abstractmethod
    def compile(self, plan: Plan) -> Kernel:
        """The kernel that runs `plan`, which arrives well formed, normalised and within bounds."""

    def _require_low_bit(self, what: str) -> None:
        if "low_bit" not in self.takes:
            why = ": low-bit kernels have not run on a GPU yet" * (self.device != HOST)
            raise Unimplemented(f"engine {self.name!r} does not take {what}{why}")

    def stream(self) -> Stream:
        """A new stream."""
        return HostStream()

    def dlpack_stream(self, stream: Stream | None) -> Any:
        """What a DLPack producer is told, so that work on `stream` comes after its own."""
        return None

    def allocate(self, desc: MemoryDesc) -> Memory:
        """New, zeroed memory on this engine's device."""
        return Memory(desc)

    def _allocate_unzeroed(self, desc: MemoryDesc) -> Memory:
        """For memory that is written before it is read. An engine's own allocator comes first."""
        if type(self).allocate is not Engine.allocate:
            return self.allocate(desc)
        return Memory._of(desc, allocate(desc.nbytes, False))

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
        # A plug-in is found by its entry point's name, whatever it calls itself.
        keys = [key for key, engine in _loaded.copy().items() if engine is self]
        name, index = keys[0] if keys else (self.name, self.index)
        return functools.partial(get_engine, device=index), (name,)


def check_transfer(memory: Memory, source: str, dst: Memory | None, target: str) -> None:
    """Refuse an upload or download from the device `source` to `target` that cannot work."""
    _require_on("memory", memory, source)
    if dst is None:
        return
    _require_on("dst", dst, target)
    if dst.readonly:
        raise ValueError("dst is read-only")
    if dst.buffer.nbytes < memory.buffer.nbytes:
        raise ValueError(f"dst has {dst.buffer.nbytes} bytes, but needs {memory.buffer.nbytes}")


def _require_on(name: str, memory: Memory, device: str) -> None:
    require_type(name, memory, Memory)
    if memory.device != device:
        raise ValueError(f"{name} is on {memory.device}, but must be on {device}")


def _copy_on_host(memory: Memory, dst: Memory | None, stream: Stream | None) -> Memory:
    check_transfer(memory, HOST, dst, HOST)
    require_stream(stream, HOST)
    if dst is None:
        return memory
    copy = functools.partial(np.copyto, dst.buffer[: memory.buffer.nbytes], memory.buffer)
    if stream is None:
        copy()
    else:
        stream.submit(copy)
    return dst


_loaded: dict[tuple[str, int], Engine] = {}


def get_engine(name: str = "cpu", *, device: SupportsIndex = 0) -> Engine:
    """The engine `"cpu"`, `"reference"`, `"cuda"` or `"sycl"`, or a plug-in's, by its name.

    A plug-in has an entry point in the group `primitives.engines`, which is called with the
    device's index. Each engine is loaded once, on first use; if that fails, `EngineUnavailable`
    says why.
    """
    if not isinstance(name, str):
        raise TypeError(f"an engine's name is a string, not {type(name).__name__}")
    key = name, integer("device", device)
    return _loaded.get(key) or _loaded.setdefault(key, load_engine(*key, Engine))


def engine_of(device: str) -> Engine:
    """The engine that works on a `Memory.device`."""
    name, _, index = device.partition(":")
    return get_engine(name, device=int(index or 0))


def read_engine(engine: Engine | str | None) -> Engine:
    """An engine that is given as itself, by its name, or as None for the default."""
    if isinstance(engine, Engine):
        return engine
    if engine is None or isinstance(engine, str):
        return get_engine("cpu" if engine is None else engine)
    raise TypeError(f"engine must be an Engine or its name, not {type(engine).__name__}")
