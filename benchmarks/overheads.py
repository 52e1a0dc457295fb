"""What the library costs besides moving bytes: planning, and sharing the cores with others."""

import itertools
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median

import numpy as np

import primitives
from benchmarks import hardware
from benchmarks.contest import Contest
from benchmarks.report import Table, duration
from benchmarks.results import Timing
from benchmarks.timing import Timer, sample, timer
from benchmarks.workloads import WORKLOADS
from memory import MemoryDesc

_LARGE_CONCATS = ("inception-nchw", "unet-skip", "collate")
_SPIN = "import time\nend = time.monotonic() + {}\nwhile time.monotonic() < end: pass"


def _matrices(count: int, rows: int) -> list[MemoryDesc]:
    return [MemoryDesc((rows, 8 + index % 7), "f32") for index in range(count)]


def _mixed_images(rows: int) -> list[MemoryDesc]:
    layouts = {"nChw16c": 24, "nchw": 40, "nhwc": 19, "nChw8c": 58}
    return [MemoryDesc((8, c, rows, 28), "f32", layout) for layout, c in layouts.items()]


def _build(srcs: list[MemoryDesc]) -> object:
    return primitives.ConcatDesc(srcs, axis=1).init().build()


def _first_builds(describe: Callable[[int], list[MemoryDesc]]) -> Timer:
    """Time builds of shapes never seen before, so that no cache at any level can help."""
    rows = itertools.count(2)

    def run(count: int) -> float:
        problems = [describe(next(rows)) for _ in range(count)]
        primitives.cache.clear()
        start = time.perf_counter()
        for srcs in problems:
            _build(srcs)
        return time.perf_counter() - start

    return run


def planning(seconds: float, rounds: int, markdown: bool) -> None:
    """Describe, initialise and build from existing memory descriptors."""
    tiny = [np.zeros((4, 8), np.float32) for _ in range(2)]
    unit = "np.concatenate of two tiny arrays"
    timers = {
        unit: timer(partial(np.concatenate, tiny, 1)),
        "two sources, new": _first_builds(partial(_matrices, 2)),
        "two sources, cached": timer(partial(_build, _matrices(2, 4))),
        "four 4-D sources, general, new": _first_builds(_mixed_images),
        "3,000 sources, new": _first_builds(partial(_matrices, 3_000)),
        "30,000 sources, new": _first_builds(partial(_matrices, 30_000)),
    }
    # The machine's speed drifts, so each figure is taken right after a unit of its own.
    turns = {
        name: [
            [median(sample(timed, seconds / rounds / 2)) for timed in (timers[unit], run)]
            for _ in range(rounds)
        ]
        for name, run in timers.items()
    }
    table = Table([-len(unit), 7, 20], markdown)
    table.header("describe, init and build", "time", "np.concatenate calls")
    for name, pairs in turns.items():
        calls = median(taken / call for call, taken in pairs)
        table.row(name, duration(median(taken for _, taken in pairs)), f"{calls:,.1f}")


@contextmanager
def _busy_processes(count: int, at_most_seconds: float) -> Iterator[None]:
    """Keep `count` cores busy. The processes stop by themselves even if this one is killed."""
    command = [sys.executable, "-S", "-c", _SPIN.format(at_most_seconds)]
    with ExitStack() as stack:
        processes = []
        for _ in range(count):
            processes.append(stack.enter_context(subprocess.Popen(command)))
            stack.callback(processes[-1].terminate)
        yield
        if any(process.poll() is not None for process in processes):
            raise TimeoutError("the busy processes stopped before the measurement did")


def contention(contest: Contest, seconds: float, rounds: int, markdown: bool) -> None:
    """Large concats, first alone and then with every other core taken."""
    names = list(contest.versions)
    table = Table([-20, 10, *[17] * len(names), 20], markdown)
    table.header("time: median / mean", "busy cores", *names, "our time / NumPy's")
    for problem in (p for p in WORKLOADS if p.name in _LARGE_CONCATS):
        for busy in sorted({0, hardware.core_count() - 1}):
            with _busy_processes(busy, at_most_seconds=10 + 2 * seconds * len(names)):
                outcomes = contest.run(problem, seconds, rounds).outcomes
            times = [
                f"{duration(o.seconds)} / {duration(o.mean)}" if isinstance(o, Timing) else o.kind
                for o in outcomes.values()
            ]
            match outcomes.get("ours"), outcomes.get("numpy"):
                case Timing() as ours, Timing() as numpy:
                    ratio = f"{ours.seconds / numpy.seconds:.2f} / {ours.mean / numpy.mean:.2f}"
                case _:
                    ratio = "-"
            table.row(problem.name, str(busy), *times, ratio)
