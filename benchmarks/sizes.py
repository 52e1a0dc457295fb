"""A primitive with run-time dims beside the fixed one, from half its described size upward."""

import random
from collections.abc import Sequence
from statistics import geometric_mean

from benchmarks.contenders.ours import Ours, operation
from benchmarks.problem import Array, Problem
from benchmarks.report import Table, duration
from benchmarks.timing import Timer
from benchmarks.trial import Trial
from primitives import PrimitiveDesc, Unimplemented


def with_runtime_dims(problem: Problem) -> PrimitiveDesc | None:
    """One or two of its dims, each described with up to twice its size. None if no dim is free."""
    op, rng = operation(problem), random.Random(problem.name)

    def is_free(dim: int) -> bool:
        try:
            return bool(op.init("reference", runtime_dims=dim))
        except Unimplemented:
            return False

    if not (free := list(filter(is_free, range(op.srcs[0].ndim)))):
        return None
    dims = rng.sample(free, min(rng.choice((1, 1, 2)), len(free)))
    factors = {dim: rng.uniform(1, 2) for dim in dims}
    return op._resized(dims, lambda dim, size: int(size * factors[dim])).init(runtime_dims=dims)


class FixedAndNot(Ours):
    def ways(self, problem: Problem, srcs: list[Array], dsts: list[Array]) -> dict[str, Timer]:
        pds = {"fixed": operation(problem).init(), "run time": with_runtime_dims(problem)}
        return {way: self.timer(pd, problem, srcs, dsts) for way, pd in pds.items() if pd}


def run(
    problems: Sequence[Problem], threads: int | None, seconds: float, rounds: int, markdown: bool
) -> None:
    """Checks and races both on every problem that has a free dim."""
    table = Table([-max(len(problem.name) for problem in problems), -13, 8, 8, 8], markdown)
    table.header("problem", "run-time dims", "fixed", "run time", "speed")
    shares = []
    for problem in problems:
        if pd := with_runtime_dims(problem):
            trial = Trial(FixedAndNot(threads), problem)
            for _ in range(rounds):
                trial.take_turn(2 * seconds / rounds)
            times = [trial.timing(way).seconds for way in ("fixed", "run time")]
            shares.append(times[0] / times[1])
            table.row(
                problem.name, str(pd.runtime_dims), *map(duration, times), f"{shares[-1]:.2f}"
            )
    if shares:
        print(
            f"\nOn {len(shares)} problems, run-time dims keep {geometric_mean(shares):.2f} of the "
            f"speed, and at worst {min(shares):.2f}. "
            f"{sum(x < 0.85 for x in shares)} are under 0.85."
        )
