"""Streams: work that runs in order, apart from its caller."""

from __future__ import annotations

import abc
import atexit
import os
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue

from memory.interop.buffers import HOST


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
        self._worker: _Worker | None = None

    def submit(self, work: Callable[[], object]) -> None:
        if not callable(work):
            raise TypeError(f"work must be callable, not a {type(work).__name__}")
        # What running work submits is a part of that work, so it may not fall behind the rest.
        if (worker := self._started()).is_current:
            work()
        else:
            worker.queue.put(work)

    def wait(self) -> None:
        if (worker := self._started()).catch_up() and worker.failures:
            raise worker.failures.pop(0)

    def _started(self) -> _Worker:
        # A forked child has the queue, but not its thread.
        while (worker := self._worker) is None or worker.process != os.getpid():
            fresh = _Worker()
            weakref.finalize(self, fresh.queue.put, None).atexit = False
            if self._worker is worker:  # Or else another thread was quicker.
                self._worker = fresh
        return worker


class _Worker:
    """A thread and its queue. An executor would hold locks, which a signal handler may meet."""

    def __init__(self) -> None:
        #: Work, a queue on which to answer once that is reached, or None for the end.
        self.queue: SimpleQueue[Callable[[], object] | SimpleQueue[None] | None] = SimpleQueue()
        self.failures: list[BaseException] = []
        self.process = os.getpid()
        self._thread = threading.Thread(target=self._serve, name="primitives-stream", daemon=True)
        self._thread.start()
        _workers.add(self)

    @property
    def is_current(self) -> bool:
        return self._thread.ident == threading.get_ident()

    def catch_up(self) -> bool:
        """Wait for the work so far, unless this is a part of it."""
        if self.is_current:
            return False
        answer: SimpleQueue[None] = SimpleQueue()
        self.queue.put(answer)
        answer.get()
        return True

    def _serve(self) -> None:
        failure = None
        while (item := self.queue.get()) is not None:
            if isinstance(item, SimpleQueue):
                self.failures += [failure] if failure is not None else []
                failure = None
                item.put(None)
            elif failure is None:  # Work behind one would read what it should have written.
                try:
                    item()
                except BaseException as error:
                    failure = error
            del item
        _workers.discard(self)


_workers: set[_Worker] = set()


@atexit.register
def _finish_all() -> None:
    for worker in list(_workers):
        if worker.process == os.getpid():
            worker.queue.put(None)
            worker._thread.join()
            worker.process = 0


def require_stream(stream: Stream | None, device: str) -> None:
    """Refuse what is neither None nor a stream of `device`."""
    if stream is None:
        return
    if not isinstance(stream, Stream):
        raise TypeError(f"stream must come from engine.stream(), not be a {type(stream).__name__}")
    if stream.device != device:
        raise ValueError(f"the stream is on {stream.device}, but the engine is on {device}")
