"""One contender on one problem: its buffers, the check of its results, and its timings."""

from statistics import fmean, median

import numpy as np

from benchmarks import model
from benchmarks.contenders.base import Contender
from benchmarks.problem import Array, Placement, Problem, Tensor
from benchmarks.results import Timing
from benchmarks.timing import sample

_CACHE_LINE = 64
_POISON = 0xA5
_HOPELESS = 1.5  # a way drops out if even its best batch takes this much of the leader's median
_LONG_CALL_SECONDS = 0.02  # cold caches and sleeping threads are lost in it, so it needs no warm-up


class WrongResultError(Exception):
    """A contender's bytes differ from the model's."""


def allocate(tensor: Tensor, placement: Placement) -> Array:
    """A flat byte buffer from NumPy's allocator, at a fixed distance from a cache line.

    NumPy's large arrays begin 16 bytes past a line, but recycled memory may begin anywhere, and
    that luck must not decide between contenders.
    """
    skew = {"numpy": 16, "aligned": 0, "unaligned": tensor.numpy.itemsize, "odd": 1}[placement]
    nbytes = tensor.parent.nbytes
    block = np.empty(nbytes + _CACHE_LINE, np.uint8)
    start = (skew - block.ctypes.data) % _CACHE_LINE
    return block[start : start + nbytes]


class Trial:
    """Checks each of a contender's ways on construction, then races them against each other."""

    def __init__(self, contender: Contender, problem: Problem) -> None:
        problem = contender.restate(problem)
        # Native contenders hold only addresses, so the buffers must live as long as the trial.
        self._srcs = [allocate(src, problem.placement) for src in problem.srcs]
        self._dsts = [allocate(dst, problem.placement) for dst in problem.dsts]
        self.timers = contender.ways(problem, self._srcs, self._dsts)
        #: Those that are still in the race.
        self.ways = list(self.timers)
        self._turns: dict[str, list[list[float]]] = {way: [] for way in self.timers}
        self._checked: dict[str, float] = {}
        self._check(problem)
        leader = self.best().seconds
        self.ways = [way for way in self.ways if not self.timing(way).is_hopeless_beside(leader)]

    def _check(self, problem: Problem) -> None:
        values = []
        for seed, (src, buffer) in enumerate(zip(problem.srcs, self._srcs, strict=True)):
            stored = model.source_values(src.parent, seed)
            buffer[:] = model.pack(stored, src.parent)
            values.append(model.seen(stored, src))
        expected = model.solve(problem, values)
        for way, run in self.timers.items():
            for buffer in self._dsts:
                buffer.fill(_POISON)
            self._checked[way] = run(1)
            if wrong := sum(map(_count_differences, self._dsts, expected)):
                raise WrongResultError(f"{way}: {wrong} bytes differ from the model's")

    def take_turn(self, seconds: float) -> Timing:
        """Time the ways that are still in the race, and return the leader's figures so far."""
        for way in self.ways:
            run, share = self.timers[way], seconds / len(self.ways)
            is_long = self.timing(way).quickest > max(share, _LONG_CALL_SECONDS)
            self._turns[way].append([run(1)] if is_long else sample(run, share))
        leader = self.best()
        limit = _HOPELESS * leader.seconds
        self.ways = [way for way in self.ways if min(map(min, self._turns[way])) <= limit]
        return leader

    def best(self) -> Timing:
        return min(map(self.timing, self.ways), key=lambda timing: timing.seconds)

    def timing(self, way: str) -> Timing:
        checked, turns = self._checked[way], self._turns[way]
        medians, means = tuple(map(median, turns)), list(map(fmean, turns))
        return Timing(
            median(medians or [checked]), fmean(means or [checked]), medians, way, checked
        )


def _count_differences(actual: Array, expected: Array, chunk: int = 1 << 20) -> int:
    """Chunk by chunk, since a mask as large as the tensor costs more than the comparison."""
    return sum(
        int(np.count_nonzero(actual[at : at + chunk] != expected[at : at + chunk]))
        for at in range(0, len(expected), chunk)
    )
