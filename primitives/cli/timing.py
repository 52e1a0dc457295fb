"""A primitive's time beside that of a flat copy."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable

import numpy as np

from memory import Memory, MemoryDesc
from memory.interop.buffers import HOST
from primitives import log
from primitives.dispatch.primitive_desc import PrimitiveDesc
from primitives.engine import Engine
from primitives.engine.stream import Stream
from primitives.ops.reorder import ReorderDesc
from primitives.runtime.primitive import Primitive

_ROUNDS = 9


def report(pd: PrimitiveDesc, seconds: float) -> str:
    """Both are timed in turns, for about `seconds` in all. The copy is the faster of two."""
    engine, nbytes = pd.engine, sum([dst.nbytes for dst in pd.dsts])
    if not nbytes:
        return "time: there is nothing to move"
    # The copy reads and writes as much in all as the primitive does, conversions included.
    traffic = nbytes + sum([src.size * src.dtype.bits // 8 for src in pd.srcs])
    flat = MemoryDesc((traffic // 2,), "u8")
    timers = [_timer(pd.build()), _timer(ReorderDesc(flat, flat).init(engine).build())]
    if engine.device == HOST:
        buffers = _filled(engine, flat).buffer, _filled(engine, flat).buffer
        timers.append(functools.partial(_time, functools.partial(np.copyto, *buffers), None))
    counts = [_calls(timer, seconds / _ROUNDS / len(timers)) for timer in timers]
    turns = [[timer(n) for timer, n in zip(timers, counts, strict=True)] for _ in range(_ROUNDS)]
    ours, *copies = map(statistics.median, zip(*turns, strict=True))
    return (
        f"time: {log.speed(nbytes, ours)}\n"
        f"flat copy: {log.speed(flat.nbytes, min(copies))}\n"
        f"speed: {min(copies) / ours:.2f} of the flat copy"
    )


def _timer(primitive: Primitive) -> Callable[[int], float]:
    pd, engine = primitive.pd, primitive.pd.engine
    srcs, dsts = ([_filled(engine, desc) for desc in descs] for descs in (pd.srcs, pd.dsts))
    if engine.device == HOST:
        return functools.partial(_time, functools.partial(primitive.execute, srcs, dsts), None)
    stream = engine.stream()
    return functools.partial(_time, primitive.bind(srcs, dsts, stream=stream), stream)


def _filled(engine: Engine, desc: MemoryDesc) -> Memory:
    memory = Memory(desc)
    memory.buffer[:] = 0x3C  # Pages of its own, and in every float type a normal number.
    return engine.upload(memory)


def _time(call: Callable[[], object], stream: Stream | None, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    if stream is not None:
        stream.wait()
    return (time.perf_counter() - start) / count


def _calls(timer: Callable[[int], float], seconds: float) -> int:
    timer(1)
    return max(int(seconds / max(timer(1), 1e-7)), 1)
