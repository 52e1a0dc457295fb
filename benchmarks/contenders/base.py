"""What a contender must offer."""

from abc import ABC, abstractmethod

from benchmarks.problem import Array, Problem
from benchmarks.timing import Timer


class UnsupportedError(Exception):
    """The contender is not installed, or has no way to solve this problem."""


class Contender(ABC):
    version: str

    @abstractmethod
    def __init__(self, threads: int | None) -> None:
        """Load the contender, with its default number of threads if `threads` is None."""

    def restate(self, problem: Problem) -> Problem:
        """The problem that this contender solves when the others solve `problem`."""
        return problem

    @abstractmethod
    def ways(self, problem: Problem, srcs: list[Array], dsts: list[Array]) -> dict[str, Timer]:
        """Each sensible way to fill `dsts` from `srcs`, which are flat byte buffers.

        All are checked, and the fastest counts. Whatever can be done once is done here, untimed,
        but the sources hold their values only afterwards.
        """
