"""Clocks: repeat a call, sample it for a while, and wait for a process's threads to sleep."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from itertools import repeat
from pathlib import Path

Timer = Callable[[int], float]
"""Does a job so many times and returns the seconds that they took, by a clock of its choice."""

_BATCH_SECONDS = 300e-6  # long enough to drown the clock
_WARM_UP_SHARE = 0.25
_LONGEST_SPIN_SECONDS = 0.25  # OpenMP runtimes spin for up to 0.2 s by default


def timer(call: Callable[[], object]) -> Timer:
    """Time a call as Python makes it."""

    def run(count: int) -> float:
        calls = repeat(None, count)
        start = time.perf_counter()
        for _ in calls:
            call()
        return time.perf_counter() - start

    return run


def sample(run: Timer, seconds: float) -> list[float]:
    """Seconds per call, for one batch of calls after another. There is always one at least."""
    start = time.perf_counter()
    # Warming up wakes the threads, wins the caches back from the last contender and sizes a batch.
    batch = 1
    while True:
        elapsed = max(run(batch), 1e-9)
        batch = min(math.ceil(batch * _BATCH_SECONDS / elapsed), 16 * batch)
        if time.perf_counter() - start >= _WARM_UP_SHARE * seconds:
            break
    samples = [run(batch) / batch]
    while time.perf_counter() - start < seconds:
        samples.append(run(batch) / batch)
    return samples


def wait_for_idle_threads() -> None:
    """Return once this process's pools stop spinning, lest they slow the next contender."""
    deadline = time.perf_counter() + _LONGEST_SPIN_SECONDS
    while _others_may_be_running() and time.perf_counter() < deadline:
        time.sleep(0.0005)


def _others_may_be_running() -> bool:
    tasks = Path("/proc/self/task")
    if not tasks.exists():
        return True
    for task in tasks.iterdir():
        with contextlib.suppress(OSError):  # the thread has just ended
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(task.name) != threading.get_native_id():
                return True
    return False
