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
from primitives.errors import EngineUnavailable
from primitives.plan import Plan
from primitives.plan.check import checked
from primitives.stream import HostStream, Stream, require_stream


class Call(NamedTuple):
    """The arguments of one execution, checked. Nothing that it writes overlaps anything else.

    Each has its descriptor's dims and layout, at an offset of its own: see `Memory.origin`.
    """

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

    def bind(self, call: Call) -> Callable[[], None]:
        """`run` for a call that comes again and again, with whatever can be prepared."""
        return functools.partial(self.run, call)

    def finish(self, call: Call) -> None:  # noqa: B027
        """On a device, wait for the work that `run` enqueued. The log needs this to time it."""

    def parts(self, call: Call, n: int) -> Sequence[Callable[[], None]]:
        """At most `n` independent callables that together do the work of `run`."""
        return [self.bind(call)]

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
    index: int = 0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = getattr(cls, "name", cls.__name__)
        # Checking here, once for all engines, spares each of them from trusting a plan's author.
        if (unchecked := vars(cls).get("compile")) is not None:

            @functools.wraps(unchecked)
            def compile(self: Engine, plan: Plan) -> Kernel:
                return unchecked(self, checked(plan))  # type: ignore[no-any-return]

            cls.compile = compile  # type: ignore[method-assign]

    def __init__(self, index: int = 0) -> None:
        if index and self.device == HOST:
            raise EngineUnavailable(f"engine {self.name!r} has only device 0, not {index}")
        self.index = index

    @abc.abstractmethod
    def compile(self, plan: Plan) -> Kernel:
        """The kernel that runs `plan`, which arrives well formed, normalised and within bounds."""

    def stream(self) -> Stream:
        """A new stream."""
        return HostStream()

    def dlpack_stream(self, stream: Stream | None) -> Any:
        """What a DLPack producer is told, so that work on `stream` comes after its own."""
        return None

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
        # A plug-in is found by its entry point's name, whatever it calls itself.
        keys = [key for key, engine in _loaded.copy().items() if engine is self]
        name, index = keys[0] if keys else (self.name, self.index)
        return functools.partial(get_engine, device=index), (name,)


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
    require_stream(stream, HOST)
    if dst is None:
        return memory
    copy = functools.partial(np.copyto, dst.buffer[: memory.buffer.nbytes], memory.buffer)
    if stream is None:
        copy()
    else:
        stream.submit(copy)
    return dst


_GROUP = "primitives.engines"
_BUILT_IN = {
    "cpu": "primitives.engines.cpu.engine:CpuEngine",
    "reference": "primitives.engines.reference:ReferenceEngine",
    "cuda": "primitives.engines.cuda:CudaEngine",
    "sycl": "primitives.engines.sycl:SyclEngine",
}
_EXTRAS = ("cuda", "sycl")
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
    return _loaded.get(key) or _loaded.setdefault(key, _load(*key))


def engine_names() -> list[str]:
    """The names of the built-in engines and the installed plug-ins. None is loaded to find out."""
    return list(dict.fromkeys([*_BUILT_IN, *sorted(_plug_ins())]))


def _plug_ins() -> dict[str, Callable[[], Any]]:
    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    return {point.name: point.load for point in entry_points(group=_GROUP)}


def _load(name: str, index: int) -> Engine:
    if index < 0:
        raise ValueError(f"device is {index}, but must be 0 or more")
    if name in _BUILT_IN:
        find: Callable[[], Any] = functools.partial(pkgutil.resolve_name, _BUILT_IN[name])
    elif name in (plug_ins := _plug_ins()):
        find = plug_ins[name]
    else:
        raise EngineUnavailable(f"there is no engine {name!r}, only {', '.join(engine_names())}")
    try:
        engine = find()(index)
        if not isinstance(engine, Engine):
            raise TypeError(f"its entry point returns {type(engine).__name__}, not an Engine")
    except EngineUnavailable:
        raise
    except (Exception, SystemExit) as error:
        reason = f"engine {name!r} failed to load: {type(error).__name__}: {error}"
        if name in _EXTRAS and isinstance(error, ImportError):
            reason += f". Run pip install 'tensor-primitives[{name}]'"
        raise EngineUnavailable(reason) from error
    return engine


def read_engine(engine: Engine | str | None) -> Engine:
    """An engine that is given as itself, by its name, or as None for the default."""
    if isinstance(engine, Engine):
        return engine
    if engine is None or isinstance(engine, str):
        return get_engine("cpu" if engine is None else engine)
    raise TypeError(f"engine must be an Engine or its name, not {type(engine).__name__}")
