"""The contenders on a device. All work on the same buffers, and enqueue on the same stream."""

import contextlib
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.contenders import ours
from benchmarks.contenders.array_library import ArrayLibrary, Step
from benchmarks.contenders.base import UnsupportedError
from benchmarks.problem import Array, Problem
from benchmarks.timing import Timer, timer
from memory import Memory, MemoryDesc


class Mirror:
    """A problem's flat buffers on the host, and their twins on the device."""

    def __init__(self, engine: Any, srcs: list[Array], dsts: list[Array]) -> None:
        self.engine, self.srcs, self.dsts = engine, srcs, dsts
        self._twins = {id(x): engine.upload(Memory.from_array(x)) for x in srcs + dsts}

    def twin(self, buffer: Array) -> Memory:
        return self._twins[id(buffer)]

    def view(self, array: Array) -> Memory:
        """The same view of the twin. An array outside the buffers, such as a scale, is copied."""
        host = Memory.from_array(array)
        for buffer in self.dsts + self.srcs:
            if 0 <= (start := host.ptr - buffer.ctypes.data) < buffer.nbytes:
                return self.twin(buffer).view(host.desc, byte_offset=start)
        copy: Memory = self.engine.upload(host)
        return copy


def our_ways(problem: Problem, mirror: Mirror, stream: Any) -> tuple[Timer, Timer]:
    """A bound call, and `execute`."""
    pd = ours.operation(problem).init(mirror.engine)
    srcs = [mirror.twin(x).view(desc) for x, desc in zip(mirror.srcs, pd.srcs, strict=True)]
    dsts = [mirror.twin(x).view(desc) for x, desc in zip(mirror.dsts, pd.dsts, strict=True)]
    primitive = pd.build()
    bound = primitive.bind(srcs, dsts, stream=stream)
    return timer(bound), timer(partial(primitive.execute, srcs, dsts, stream=stream))


def flat_copy(engine: Any, nbytes: int, stream: Any) -> Timer:
    """The driver's own copy from device to device."""
    src, dst = (engine.allocate(MemoryDesc((nbytes,), "u8")).buffer for _ in range(2))
    return timer(partial(engine._copy, dst, src, nbytes, stream))


class Peer(ArrayLibrary[Any]):
    """A library whose arrays view the mirror through DLPack."""

    mirror: Mirror

    @abstractmethod
    def on(self, stream: Any) -> contextlib.AbstractContextManager[Any]:
        """Makes `stream` the library's current one."""

    def ways_on(self, problem: Problem, mirror: Mirror) -> dict[str, Timer]:
        self.mirror = mirror
        return self.ways(problem, mirror.srcs, mirror.dsts)


class PyTorch(Peer):
    def __init__(self, threads: int | None = None) -> None:
        import torch

        if not torch.cuda.is_available():
            raise UnsupportedError("this PyTorch has no CUDA")
        self._torch, self.version = torch, f"PyTorch {torch.__version__}"

    def on(self, stream: Any) -> contextlib.AbstractContextManager[Any]:
        return self._torch.cuda.stream(self._torch.cuda.ExternalStream(stream.handle))

    def wrap(self, array: Array) -> Any:
        return self._torch.from_dlpack(self.mirror.view(array))

    def concatenate(self, srcs: list[Any], axis: int, dst: Any) -> Step:
        return partial(self._torch.cat, srcs, axis, out=dst)

    def copy(self, src: Any, dst: Any) -> Step:
        return partial(dst.copy_, src)

    def multiply(self, src: Any, scale: Any, dst: Any) -> Step:
        return partial(self._torch.mul, src, scale, out=dst)

    def round_and_clip(self, values: Any, low: int, high: int) -> list[Step]:
        return [values.round_, partial(values.clamp_, low, high)]

    def zero(self, dst: Any) -> Step:
        return partial(dst.zero_)


class CuPy(Peer):
    def __init__(self, threads: int | None = None) -> None:
        import cupy

        self._cupy, self.version = cupy, f"CuPy {cupy.__version__}"

    def on(self, stream: Any) -> contextlib.AbstractContextManager[Any]:
        return self._cupy.cuda.Stream.from_external(stream)  # type: ignore[no-any-return]

    def ways_on(self, problem: Problem, mirror: Mirror) -> dict[str, Timer]:
        if problem.converts and any(t.numpy.isbuiltin != 1 for t in problem.srcs + problem.dsts):
            raise UnsupportedError("it converts only NumPy's own types")
        return super().ways_on(problem, mirror)

    def wrap(self, array: Array) -> Any:
        bits = array if array.dtype.isbuiltin == 1 else array.view(f"i{array.itemsize}")
        return self._cupy.from_dlpack(self.mirror.view(bits))

    def concatenate(self, srcs: list[Any], axis: int, dst: Any) -> Step:
        return partial(self._cupy.concatenate, srcs, axis, dst)

    def copy(self, src: Any, dst: Any) -> Step:
        return partial(self._cupy.copyto, dst, src, "unsafe")

    def multiply(self, src: Any, scale: Any, dst: Any) -> Step:
        return partial(self._cupy.multiply, src, scale, dst)

    def round_and_clip(self, values: Any, low: int, high: int) -> list[Step]:
        return [partial(self._cupy.rint, values, values), partial(values.clip, low, high, values)]

    def zero(self, dst: Any) -> Step:
        return partial(dst.fill, 0)


def installed_peers() -> Iterator[tuple[str, Peer]]:
    for name, kind in ("torch", PyTorch), ("cupy", CuPy):
        try:
            yield name, kind()
        except (ImportError, UnsupportedError) as error:
            print(f"- {name}: left out, so no target is checked against it ({error})")
