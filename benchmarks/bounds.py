"""What the slowest tenth of the problems is up against: lines of memory, accesses and shuffles."""

import math
from collections.abc import Sequence

import numpy as np

import primitives
from benchmarks import model
from benchmarks.contenders.flat import FlatCopy
from benchmarks.contenders.ours import Ours, operation
from benchmarks.problem import KIB, Problem, Tensor, reorder, size_name
from benchmarks.racing import race
from benchmarks.report import Table
from benchmarks.trial import Trial, allocate
from primitives.engines.cpu.schedule.cost import Cost, total
from primitives.engines.cpu.schedule.processor import LINE, detect
from primitives.engines.cpu.schedule.scheduler import schedule

_CACHED = [nbytes * KIB for nbytes in (256, 512, 1024, 2048, 4096, 8192)]

LEGEND = """
Counts are for each line of the flat copy, which reads one and writes one. Lines are those that
hold the tensors. The rest are the scheduler's counts, where arithmetic goes as shuffles. Each has
the rate that this run measured. The ceiling is the speed if only the slowest of the three took
time, and the last column if they took turns. The second table has plain copies of bytes, as
shares of the flat copy's speed: through our call, in a transpose's order, and through a buffer."""


def lines_of(tensor: Tensor) -> int:
    """The cache lines that hold its elements and its padding."""
    if not tensor.view:
        return -(-tensor.nbytes // LINE)
    parent = tensor.parent
    places = np.arange(math.prod(parent.dims)).reshape(parent.dims)
    shown = np.zeros(places.size, parent.numpy)
    shown[model.seen(places, tensor)] = 1
    offsets = np.flatnonzero(model.pack(shown.reshape(parent.dims), parent))
    return len(np.unique(offsets // LINE))


def counts_of(problem: Problem) -> Cost:
    """Of the passes that the scheduler chooses. Runs that it has no choice for are left out."""
    _, groups = schedule(operation(problem).init().plan, detect())
    tiles = [(math.prod(x.counts) / x.tile, found[0]) for x in groups for found in x.choices]
    return total([Cost(), *[Cost(*[n * term for term in taken.cost]) for n, taken in tiles]])


def _times(
    problem: Problem, threads: int | None, seconds: float, rounds: int
) -> tuple[float, float]:
    """Ours and the flat copy's."""
    trials = Trial(Ours(threads), problem), Trial(FlatCopy(threads), problem)
    for trial in trials * rounds:
        trial.take_turn(seconds / rounds)
    return trials[0].best().seconds, trials[1].best().seconds


def _list_patterns(threads: int | None, seconds: float, rounds: int, markdown: bool) -> None:
    """What is left of the flat copy's speed in the cache, before any kernel has shuffled a byte."""
    flat, table = FlatCopy(threads), Table([8, 14, 14, 14], markdown)
    for nbytes in _CACHED:
        copy = reorder("", (nbytes,), "u8", "a", "a")
        src, dst = (allocate(tensor, copy.placement) for tensor in (*copy.srcs, *copy.dsts))
        src.fill(1)
        called = {"by execute": Ours.timer(operation(copy).init(), copy, [src], [dst])}
        best = min(race(flat.ways(copy, [src], [dst]), seconds, rounds).values())
        times = race(called | flat.patterns(src, dst), seconds, rounds)
        if nbytes == _CACHED[0]:
            table.header("a copy", *times)
        table.row(size_name(nbytes), *[f"{best / time:.2f}" for time in times.values()])


def run(
    problems: Sequence[Problem], threads: int | None, seconds: float, rounds: int, markdown: bool
) -> None:
    """Races every problem with the flat copy, and lists the bounds of the worst tenth."""
    times = [(_times(problem, threads, seconds, rounds), problem) for problem in problems]
    times.sort(key=lambda timed: timed[0][1] / timed[0][0])
    rates, cores = race(FlatCopy(1).instructions(), seconds, rounds), primitives.get_num_threads()
    print(LEGEND)
    print(", ".join(f"One {name} takes {time * 1e9:.2f} ns" for name, time in rates.items()))
    labels = "bytes", "to flat", "lines", "accesses", "shuffles", "ceiling", "in turns"
    worst = times[: math.ceil(len(times) / 10)]
    table = Table([-max(len(problem.name) for _, problem in worst), *map(len, labels)], markdown)
    table.header("problem", *labels)
    for (ours, flat), problem in worst:
        copied, cost = problem.nbytes / LINE, counts_of(problem)
        lines = sum(map(lines_of, problem.srcs + problem.dsts)) / copied
        work = cost.moves * rates["access"] / cores, cost.shuffles * rates["shuffle"] / cores
        bounds = flat * lines / 2, *work
        table.row(
            *(problem.name, size_name(problem.nbytes), f"{flat / ours:.2f}"),
            *[
                f"{n:.1f}" if n else "-"
                for n in (lines, cost.moves / copied, cost.shuffles / copied)
            ],
            *[f"{flat / join(bounds):.2f}" for join in (max, sum)],
        )
    _list_patterns(threads, seconds, rounds, markdown)
