"""Streams: work that runs in order, apart from its caller."""

from __future__ import annotations

import abc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


class Stream(abc.ABC):
    """A queue of work on one device. Get one from `engine.stream()`."""

    device: str

    @abc.abstractmethod
    def submit(self, work: Callable[[], object]) -> None:
        """Have `work` take effect after all that was submitted before it."""

    @abc.abstractmethod
    def wait(self) -> None:
        """Return once all submitted work has ended, and raise the first failure in it."""


class HostStream(Stream):
    """Runs its work on a thread of its own."""

    device = "cpu"

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "primitives-stream")
        self._failure: BaseException | None = None

    def submit(self, work: Callable[[], object]) -> None:
        self._thread.submit(self._attempt, work)

    def wait(self) -> None:
        self._thread.submit(self._raise_failure).result()

    def _attempt(self, work: Callable[[], object]) -> None:
        # Work behind a failure would read what the failed work should have written.
        if self._failure is None:
            try:
                work()
            except BaseException as error:
                self._failure = error

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure
