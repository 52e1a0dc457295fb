"""Streams: work that runs in order, apart from its caller."""

from __future__ import annotations

import abc
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from memory.buffers import HOST


class Stream(abc.ABC):
    """A queue of work on one device. Get one from `engine.stream()`."""

    #: The `Memory.device` that it works on.
    device: str

    @abc.abstractmethod
    def submit(self, work: Callable[[], object]) -> None:
        """Have `work` take effect after all that was submitted before it."""

    @abc.abstractmethod
    def wait(self) -> None:
        """Return once all submitted work has ended, and raise the first failure in it."""


class HostStream(Stream):
    """Runs its work on a thread of its own. After a failure it skips work until `wait`."""

    device = HOST

    def __init__(self) -> None:
        self._start()

    def submit(self, work: Callable[[], object]) -> None:
        if not callable(work):
            raise TypeError(f"work must be callable, not a {type(work).__name__}")
        # What running work submits is a part of that work, so it may not fall behind the rest.
        if self._inside == threading.current_thread():
            work()
        else:
            self._queue().submit(self._attempt, work)

    def wait(self) -> None:
        if self._inside != threading.current_thread():
            self._queue().submit(self._raise_failure).result()

    def _start(self) -> None:
        self._executor, self._process = ThreadPoolExecutor(1, "primitives-stream"), os.getpid()
        self._inside: threading.Thread | None = None
        self._failure: BaseException | None = None

    def _queue(self) -> ThreadPoolExecutor:
        if self._process != os.getpid():  # A forked child has the queue, but not its thread.
            self._start()
        return self._executor

    def _attempt(self, work: Callable[[], object]) -> None:
        self._inside = threading.current_thread()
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


def require_stream(stream: Stream | None, device: str) -> None:
    """Refuse what is neither None nor a stream of `device`."""
    if stream is None:
        return
    if not isinstance(stream, Stream):
        raise TypeError(f"stream must come from engine.stream(), not be a {type(stream).__name__}")
    if stream.device != device:
        raise ValueError(f"the stream is on {stream.device}, but the engine is on {device}")
