"""How far the scheduler's choice is from the best candidate that it could have run."""

from collections.abc import Iterator, Sequence
from itertools import count
from statistics import geometric_mean

from benchmarks.contenders.ours import Ours, operation
from benchmarks.problem import Array, Problem
from benchmarks.report import Table, duration
from benchmarks.timing import Timer
from benchmarks.trial import Trial
from primitives.engines.cpu.engine import CpuEngine
from primitives.engines.cpu.schedule.candidates import Candidate


class Rank:
    """Takes the candidate of one rank in every choice, or the last where there are fewer."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self.exists = False

    def __call__(self, candidates: Sequence[Candidate]) -> Candidate:
        self.exists |= self._rank < len(candidates)
        return candidates[min(self._rank, len(candidates) - 1)]


class EveryCandidate(Ours):
    """Its ways are what the scheduler takes, and then the candidates in the order of their cost."""

    def ways(self, problem: Problem, srcs: list[Array], dsts: list[Array]) -> dict[str, Timer]:
        ways = {"chosen": self.timer(operation(problem).init(), problem, srcs, dsts)}
        for rank in count():
            pd = operation(problem).init(CpuEngine(choose=(choose := Rank(rank))))
            run = self.timer(pd, problem, srcs, dsts)
            if not choose.exists:
                break
            ways[f"candidate {rank}"] = run
        return ways


def _shares(
    problems: Sequence[Problem], threads: int | None, seconds: float, rounds: int, table: Table
) -> Iterator[float]:
    for problem in problems:
        trial = Trial(EveryCandidate(threads), problem)
        if len(trial.timers) < 3:  # A single candidate is no choice.
            continue
        for _ in range(rounds):
            trial.take_turn(seconds / rounds * len(trial.ways))
        chosen, best = trial.timing("chosen"), trial.best()
        share = best.seconds / chosen.seconds
        table.row(problem.name, duration(chosen.seconds), best.way, f"{share:.2f}")
        yield share


def run(
    problems: Sequence[Problem], threads: int | None, seconds: float, rounds: int, markdown: bool
) -> None:
    """Checks and races the candidates of every problem that has a choice."""
    table = Table([-max(len(problem.name) for problem in problems), 8, -12, 11], markdown)
    table.header("problem", "chosen", "best", "of the best")
    if shares := sorted(_shares(problems, threads, seconds, rounds, table)):
        print(
            f"\nOn the {len(shares)} problems with a choice, the chosen candidate has "
            f"{geometric_mean(shares):.2f} of the best one's speed, and at worst {shares[0]:.2f}."
        )
