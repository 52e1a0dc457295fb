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


class WrongResultError(Exception):
    """A contender's bytes differ from the model's."""


def allocate(tensor: Tensor, placement: Placement) -> Array:
    """A flat byte buffer from NumPy's allocator, at a fixed distance from a cache line.

    NumPy's large arrays begin 16 bytes past a line, but recycled memory may begin anywhere, and
    that luck must not decide between contenders.
    """
    skew = {"numpy": 16, "aligned": 0, "unaligned": tensor.numpy.itemsize, "odd": 1}[placement]
    block = np.empty(tensor.nbytes + _CACHE_LINE, np.uint8)
    start = (skew - block.ctypes.data) % _CACHE_LINE
    return block[start : start + tensor.nbytes]


class Trial:
    """Checks each of a contender's ways on construction, then races them against each other."""

    def __init__(self, contender: Contender, problem: Problem) -> None:
        problem = contender.restate(problem)
        # Native contenders hold only addresses, so the buffers must live as long as the trial.
        self._srcs = [allocate(src, problem.placement) for src in problem.srcs]
        self._dsts = [allocate(dst, problem.placement) for dst in problem.dsts]
        self._ways = contender.ways(problem, self._srcs, self._dsts)
        self._turns: dict[str, list[list[float]]] = {way: [] for way in self._ways}
        self._check(problem)

    def _check(self, problem: Problem) -> None:
        values = [model.source_values(src, seed) for seed, src in enumerate(problem.srcs)]
        for buffer, src, logical in zip(self._srcs, problem.srcs, values, strict=True):
            buffer[:] = model.pack(logical, src)
        expected = model.solve(problem, values)
        for way, run in self._ways.items():
            for buffer in self._dsts:
                buffer.fill(_POISON)
            run(1)
            if wrong := sum(map(_count_differences, self._dsts, expected)):
                raise WrongResultError(f"{way}: {wrong} bytes differ from the model's")

    def take_turn(self, seconds: float) -> Timing:
        """Time the ways that are still in the race, and return the leader's figures so far."""
        for way, turns in self._turns.items():
            turns.append(sample(self._ways[way], seconds / len(self._turns)))
        leader = min(map(self._timing, self._turns), key=lambda timing: timing.seconds)
        self._turns = {
            way: turns
            for way, turns in self._turns.items()
            if min(map(min, turns)) <= _HOPELESS * leader.seconds
        }
        return leader

    def _timing(self, way: str) -> Timing:
        turns = self._turns[way]
        medians = tuple(map(median, turns))
        return Timing(median(medians), fmean(map(fmean, turns)), medians, way)


def _count_differences(actual: Array, expected: Array, chunk: int = 1 << 20) -> int:
    """Chunk by chunk, since a mask as large as the tensor costs more than the comparison."""
    return sum(
        int(np.count_nonzero(actual[at : at + chunk] != expected[at : at + chunk]))
        for at in range(0, len(expected), chunk)
    )
