"""The order of work on a device, and the lives of the buffers that it uses."""

from __future__ import annotations

import abc
import contextlib
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeAlias

from primitives.engine.stream import Stream

#: Each enqueues something. They are made once, so that a bound call only runs them.
Steps: TypeAlias = Sequence[Callable[[], object]]

#: How often ended work is looked for between calls, and after how many idle looks that stops.
_SWEEP_SECONDS, _IDLE_SWEEPS = 0.02, 50
#: Calls that come faster than this share a look, which costs as much as a launch.
_RELEASE_SECONDS = 200e-6
_SPARE_EVENTS = 256


class Event(Protocol):
    """A point in a stream."""

    def has_passed(self) -> bool: ...

    def wait(self) -> None: ...


class DeviceStream(Stream):
    """A CUDA stream or a SYCL queue. `handle` is the native one, as DLPack names it."""

    def __init__(self, device: str, handle: Any, ledger: Ledger) -> None:
        self.device, self.handle, self._ledger = device, handle, ledger
        #: Its name in the ledger.
        self._key: Hashable = handle

    def submit(self, work: Callable[[], object]) -> None:
        work()

    def wait(self) -> None:
        self._synchronize()
        self._ledger.settle()
        if check := self._ledger.checks.pop(self.handle, None):
            check()

    def _enqueue(self, steps: Steps, held: Sequence[object]) -> None:
        """Do the steps in their turn, and keep the buffers `held` alive until they have ended."""
        self._ledger.run(self, steps, held)

    @property
    def _is_capturing(self) -> bool:
        """Whether work goes into a graph instead of running."""
        return False

    @abc.abstractmethod
    def _synchronize(self) -> None:
        """Return once all that is in this stream has ended."""

    @abc.abstractmethod
    def _follow(self, events: Sequence[Any]) -> None:
        """Have the next work wait for `events`."""

    @abc.abstractmethod
    def _record(self, spare: Any) -> Event:
        """The point after all that is in this stream. It may reuse `spare`, an event or None."""

    def __repr__(self) -> str:
        return f"<Stream on {self.device}>"


class Ledger:
    """The work that has not been seen to end, and what it keeps alive, by stream.

    Work that names no stream is under None. On the host it would have ended before its call
    returned, so here it follows all earlier work and precedes all later work.
    """

    def __init__(self) -> None:
        #: For a stream's handle, what raises the fault that its work may have met.
        self.checks: dict[Hashable, Callable[[], None]] = {}
        self._parents: list[object] = []
        self._release_due = 0.0
        self._start_empty()

    def _start_empty(self) -> None:
        self._lock, self._settling = threading.RLock(), threading.RLock()
        # Oldest first, by the identity of what is held: a call that comes again moves to the end.
        self._pending: dict[Hashable, OrderedDict[int, tuple[Event, object]]] = {}
        self._spare: deque[Event] = deque(maxlen=_SPARE_EVENTS)
        self._sweeper: threading.Thread | None = None
        self._closed = threading.Event()

    def disown(self) -> None:
        """In a forked child, the locks and the work are the parent's. So is freeing its buffers."""
        self._parents += self._pending, self._spare
        self._start_empty()

    def run(self, stream: DeviceStream, steps: Steps, held: object) -> None:
        """Order the steps after other streams' work, and keep `held` alive until they end."""
        key, pending = stream._key, self._pending
        if len(pending) > (key in pending):
            with self._lock:  # Outside it, an event may come to stand for another point.
                stream._follow(self._latest(lambda other: (other is None) != (key is None)))
        try:
            for step in steps:
                step()
        finally:
            with self._lock:
                if (entries := pending.get(key)) is None:
                    entries = pending[key] = OrderedDict()
                    if self._sweeper is None:
                        self._start_sweeper()
                earlier = entries.pop(name := id(held), None)
                spare = earlier[0] if earlier else self._spare.pop() if self._spare else None
                entries[name] = stream._record(spare), held

    def fence(self, stream: DeviceStream) -> None:
        """Have a stream wait for all work so far."""
        with self._lock:
            stream._follow(self._latest())

    def _latest(self, counts: Callable[[Hashable], bool] = lambda _: True) -> list[Event]:
        streams = list(self._pending.items())
        return [next(reversed(work.values()))[0] for key, work in streams if work and counts(key)]

    def release(self) -> None:
        """Let go of what has ended."""
        # Freed on return, since an owner's destructor may block or call back.
        ended: list[tuple[Event, object]] = []
        with self._lock:
            for key, entries in list(self._pending.items()):
                if not entries or next(reversed(entries.values()))[0].has_passed():
                    ended += self._pending.pop(key, OrderedDict()).values()
                    continue
                while len(entries) > 1 and next(iter(entries.values()))[0].has_passed():
                    ended.append(entries.popitem(False)[1])
            self._spare.extend([event for event, _ in ended])

    def release_if_due(self) -> None:
        """For a call that brings new buffers, so that a loop does not pile them up."""
        if (now := time.monotonic()) >= self._release_due:
            self._release_due = now + _RELEASE_SECONDS
            self.release()

    def settle(self) -> None:
        """`release`, which also waits for the sweeper to drop what it has taken."""
        with self._settling:
            self.release()

    def drain(self) -> None:
        """Wait for all work."""
        with self._lock:
            events = self._latest()
        for event in events:
            event.wait()
        self.settle()

    def close(self) -> None:
        """At exit: the interpreter frees all buffers, and no thread may be left in the driver."""
        self._closed.set()
        if sweeper := self._sweeper:
            sweeper.join()
        self.drain()

    def _start_sweeper(self) -> None:
        """A program's last call has no next one to let go of its buffers."""
        sweeper = threading.Thread(target=self._sweep, name="primitives-sweeper", daemon=True)
        with contextlib.suppress(RuntimeError):  # The interpreter is ending.
            sweeper.start()
            self._sweeper = sweeper

    def _sweep(self) -> None:
        idle = 0
        while not self._closed.wait(_SWEEP_SECONDS):
            with self._lock:
                idle = 0 if self._pending else idle + 1
                if idle == _IDLE_SWEEPS:
                    self._sweeper = None
                    return
            self.settle()
