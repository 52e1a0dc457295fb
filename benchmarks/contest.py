"""Contenders take turns on a problem, so that a machine that drifts treats them all alike."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager

from attrs import frozen

from benchmarks.problem import Problem
from benchmarks.results import Failure, Result, Timing
from benchmarks.worker import Settings, Worker


@frozen
class Contest:
    workers: list[Worker]
    absent: dict[str, Failure]

    @property
    def versions(self) -> dict[str, str]:
        return {worker.name: str(worker.version) for worker in self.workers}

    def run(self, problem: Problem, seconds: float, rounds: int) -> Result:
        """Give each contender about `seconds` in all, in `rounds` turns."""
        outcomes: dict[str, Timing | Failure] = {}
        for worker in self.workers:
            if failure := worker.prepare(problem):
                outcomes[worker.name] = failure
        for _ in range(rounds):
            for worker in self.workers:
                if not isinstance(outcomes.get(worker.name), Failure):
                    outcomes[worker.name] = worker.take_turn(seconds / rounds)
        return Result(problem, {worker.name: outcomes[worker.name] for worker in self.workers})


@contextmanager
def open_contest(names: Iterable[str], settings: Settings) -> Iterator[Contest]:
    """Start a process for each contender. Those that cannot load are listed as absent."""
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(Worker(name, settings))) for name in names]
        absent = {w.name: w.version for w in workers if isinstance(w.version, Failure)}
        yield Contest([w for w in workers if w.name not in absent], absent)
