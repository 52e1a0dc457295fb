"""Time a device engine beside a device-to-device copy, PyTorch and CuPy, and check its targets.

A call's time on the host is listed apart: a loop of calls runs at the slower of the two.
Every result is compared with the model first. A wrong one fails the run; a missed target is listed.
"""

import argparse
import contextlib
import math
import sys
import time
from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np
from attrs import evolve

import primitives
from benchmarks import model
from benchmarks.__main__ import select
from benchmarks.contenders.base import UnsupportedError
from benchmarks.gpu_contenders import Mirror, Peer, flat_copy, installed_peers, our_ways
from benchmarks.gpu_gate import Gate
from benchmarks.problem import MIB, Array, Problem, Tensor, size_name
from benchmarks.timing import Timer
from benchmarks.workloads import HARD_GROUPS, WORKLOADS
from memory import Memory

LARGE = 64 * MIB
MANY_SOURCES = 64
#: The share of a copy's speed on long runs, and on the rest.
OF_A_COPY, OF_A_COPY_IF_HARD = 0.9, 0.7
TIMES_CAT = 2.0

_POISON = 0xA5
_CALLS, _BATCHES = 10, 5
#: A peer that waits for the device within a call would never let the gate open.
_GATE_SECONDS = 0.05


class Clock:
    """The time that a stream takes, by the host's clock. It counts the cost of enqueueing."""

    def __init__(self, engine: Any) -> None:
        self.engine, self.stream = engine, engine.stream()

    def __str__(self) -> str:
        return f"{self.stream.handle.sycl_device.name}, by the host's clock"

    def _batch(self, run: Timer) -> float:
        start = time.perf_counter()
        run(_CALLS)
        self.stream.wait()
        return time.perf_counter() - start

    def seconds(self, run: Timer) -> float:
        """For one call, in the median batch."""
        run(1)
        self.stream.wait()
        return median(self._batch(run) for _ in range(_BATCHES)) / _CALLS

    def host_seconds(self, run: Timer) -> float:
        """For one call to return, in the fastest batch."""
        batches = []
        for _ in range(_BATCHES):
            batches.append(run(_CALLS))
            self.stream.wait()
        return min(batches) / _CALLS


class CudaClock(Clock):
    """Device time, between events. A gate holds the stream back until a batch is enqueued."""

    def __init__(self, engine: Any) -> None:
        from cuda.bindings import driver

        self._driver, self._call = driver, engine._context.call
        super().__init__(engine)
        self._start, self._end = (self._call(driver.cuEventCreate, 0) for _ in range(2))

    def __str__(self) -> str:
        device = self._call(self._driver.cuDeviceGet, self.engine.index)
        name: bytes = self._call(self._driver.cuDeviceGetName, 256, device)
        return name.partition(b"\0")[0].decode() + ", in device time"

    def _batch(self, run: Timer) -> float:
        driver, call = self._driver, self._call
        gate = Gate(self.engine, self.stream, _GATE_SECONDS)
        call(driver.cuEventRecord, self._start, self.stream.handle)
        run(_CALLS)
        call(driver.cuEventRecord, self._end, self.stream.handle)
        gate.open()
        self.stream.wait()
        return float(call(driver.cuEventElapsedTime, self._start, self._end)) / 1000


def enlarged(problem: Problem) -> Problem:
    """The problem with a result of `LARGE` or more, which no GPU's cache holds."""
    factor = math.ceil(LARGE / problem.dsts[0].nbytes)
    dim = int(problem.op != "reorder" and problem.axis == 0)

    def grown(tensor: Tensor) -> Tensor:
        return evolve(
            tensor, dims=tuple(n * factor ** (d == dim) for d, n in enumerate(tensor.dims))
        )

    srcs, dsts = tuple(map(grown, problem.srcs)), tuple(map(grown, problem.dsts))
    return evolve(problem, name=f"{problem.name}-x{factor}", srcs=srcs, dsts=dsts)


def problems() -> list[Problem]:
    growing = [p for p in WORKLOADS if p.group != "small" and p.dsts[0].nbytes < LARGE]
    return WORKLOADS + list(map(enlarged, growing))


def _is_right(run: Timer, mirror: Mirror, expected: list[Array], clock: Clock) -> bool:
    engine = mirror.engine
    for dst in mirror.dsts:
        engine.upload(Memory.from_array(dst), mirror.twin(dst))
    run(1)
    clock.stream.wait()
    results = [engine.download(mirror.twin(dst)).buffer for dst in mirror.dsts]
    return all(map(np.array_equal, results, expected))


def measure(problem: Problem, clock: Clock, peers: dict[str, Peer]) -> dict[str, float]:
    """Seconds for ours, the copy, each peer's best way, and `torch.cat` where that can serve.

    `"bound"` and `"execute"` are what our call takes on the host.
    """
    values = [model.source_values(src, seed) for seed, src in enumerate(problem.srcs)]
    srcs = [np.array(x) for x in map(model.pack, values, problem.srcs)]
    dsts = [np.full(dst.nbytes, _POISON, np.uint8) for dst in problem.dsts]
    mirror, expected = Mirror(clock.engine, srcs, dsts), model.solve(problem, values)

    run, execute = our_ways(problem, mirror, clock.stream)
    if not _is_right(run, mirror, expected, clock):
        sys.exit(f"{problem.name}: our result differs from the model's")
    copy = flat_copy(clock.engine, problem.nbytes, clock.stream)
    times = {"ours": clock.seconds(run), "copy": clock.seconds(copy)}
    times |= {"bound": clock.host_seconds(run), "execute": clock.host_seconds(execute)}
    for name, peer in peers.items():
        with contextlib.suppress(UnsupportedError), peer.on(clock.stream):
            for way, run in peer.ways_on(problem, mirror).items():
                if not _is_right(run, mirror, expected, clock):
                    print(f"  {name}'s {way} is left out of {problem.name}: its result differs")
                    continue
                seconds = clock.seconds(run)
                times[name] = min(seconds, times.get(name, math.inf))
                if (name, way) == ("torch", "concatenate"):
                    times["torch.cat"] = seconds
    return times


def targets(problem: Problem, times: dict[str, float]) -> Iterator[tuple[str, float]]:
    """Whom we must beat on this problem, and by what factor."""
    if problem.dsts[0].nbytes >= LARGE:
        yield "copy", OF_A_COPY_IF_HARD if problem.group in HARD_GROUPS else OF_A_COPY
    yield from ((peer, 1.0) for peer in ("torch", "cupy") if peer in times)
    if "torch" in times and (
        problem.group in ("narrow", "mixed") or len(problem.srcs) >= MANY_SOURCES
    ):
        yield "torch.cat" if "torch.cat" in times else "torch", TIMES_CAT


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="PATTERN", help="a group or a name; may glob")
    parser.add_argument("--engine", choices=("cuda", "sycl"), default="cuda")
    options = parser.parse_args(arguments)
    chosen = select(problems(), options.only)
    try:
        engine = primitives.get_engine(options.engine)
    except primitives.EngineUnavailable as error:
        sys.exit(str(error))
    clock = CudaClock(engine) if options.engine == "cuda" else Clock(engine)
    print(f"- {engine.device}: {clock}")
    peers = dict(installed_peers()) if options.engine == "cuda" else {}
    for name, peer in peers.items():
        print(f"- {name}: {peer.version}")

    others = ["copy", *["torch.cat"] * ("torch" in peers), *peers]
    own = {"ours": "device", "bound": "bound", "execute": "execute"}
    print("\nOur time in us: on the device, and on the host for a bound call and for execute.")
    print("Then each other's time on the device over ours: above 1, ours is faster.")
    print(f"{'':28}{'result':>8}", *(f"{name:>9}" for name in [*own.values(), *others]))
    checked, missed = 0, []
    for problem in chosen:
        times = measure(problem, clock, peers)
        ratios = {name: seconds / times["ours"] for name, seconds in times.items()}
        cells = [f"{ratios[name]:9.2f}" if name in ratios else f"{'-':>9}" for name in others]
        size = size_name(problem.dsts[0].nbytes)
        ours = [f"{times[name] * 1e6:9.1f}" for name in own]
        print(f"{problem.name:28}{size:>8}", *ours, *cells, flush=True)
        for name, least in targets(problem, times):
            checked += 1
            if ratios[name] < least:
                missed.append(f"{problem.name}: {ratios[name]:.2f} against {name}, not {least}")
    print(f"\n{checked - len(missed)} of {checked} targets met", *missed, sep="\n  missed ")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
