"""Calls that take turns in this process, for the modes that time whole jobs."""

import importlib
import itertools
from collections.abc import Sequence
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import primitives
from benchmarks.contenders.flat import FlatCopy
from benchmarks.problem import reorder
from benchmarks.timing import Timer, sample, wait_for_idle_threads


def set_up(contenders: Sequence[str], threads: int | None) -> Any:
    """Gives PyTorch, if it takes part."""
    torch = importlib.import_module("torch") if "torch" in contenders else None
    for library in filter(None, [primitives, torch]) if threads else ():
        library.set_num_threads(threads)
    return torch


def race(timers: dict[str, Timer], seconds: float, rounds: int) -> dict[str, float]:
    """Each one's median time. Of the `flat_copies`, the best also stands as "flat"."""
    turns: dict[str, list[float]] = {name: [] for name in timers}
    for _, (name, run) in itertools.product(range(rounds), timers.items()):
        turns[name].append(median(sample(run, seconds / rounds)))
        wait_for_idle_threads()
    times = {name: median(times) for name, times in turns.items()}
    flat = [time for name, time in times.items() if name.startswith("flat ")]
    return times | ({"flat": min(flat)} if flat else {})


def flat_copies(nbytes: int, threads: int | None) -> dict[str, Timer]:
    src, dst = np.ones((2, nbytes), np.uint8)
    ways = FlatCopy(threads).ways(reorder("", (nbytes,), "u8", "a", "a"), [src], [dst])
    # The timers hold addresses only.
    return {
        f"flat {way}": partial(lambda run, _, n: run(n), run, (src, dst))
        for way, run in ways.items()
    }
