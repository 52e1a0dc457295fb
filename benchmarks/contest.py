"""Contenders take turns on a problem, so that a machine that drifts treats them all alike."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager

from attrs import frozen

from benchmarks.contenders import PEERS
from benchmarks.problem import Problem
from benchmarks.results import Failure, Result
from benchmarks.worker import Settings, Worker


@frozen
class Contest:
    workers: list[Worker]
    absent: dict[str, Failure]

    @property
    def versions(self) -> dict[str, str]:
        return {worker.name: str(worker.version) for worker in self.workers}

    def run(self, problem: Problem, seconds: float, rounds: int) -> Result:
        """Give each contender about `seconds` in `rounds` turns. A hopeless peer gets fewer."""
        result = Result(problem, {worker.name: worker.prepare(problem) for worker in self.workers})
        for _ in range(rounds):
            for worker in self.workers:
                if _deserves_a_turn(worker.name, result):
                    result.outcomes[worker.name] = worker.take_turn(seconds / rounds)
        return result


def _deserves_a_turn(name: str, result: Result) -> bool:
    outcome, leader = result.outcomes[name], result.best(("ours", *PEERS))
    if isinstance(outcome, Failure):
        return False
    return not (name in PEERS and leader and outcome.is_hopeless_beside(leader))


@contextmanager
def open_contest(names: Iterable[str], settings: Settings) -> Iterator[Contest]:
    """Start a process for each contender. Those that cannot load are listed as absent."""
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(Worker(name, settings))) for name in names]
        absent = {w.name: w.version for w in workers if isinstance(w.version, Failure)}
        yield Contest([w for w in workers if w.name not in absent], absent)
