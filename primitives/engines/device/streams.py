"""The order of work on a device, and the lives of the buffers that it uses."""

from __future__ import annotations

import abc
import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from primitives.engine.stream import Stream


class Event(Protocol):
    """A point in a stream."""

    def has_passed(self) -> bool: ...

    def wait(self) -> None: ...


class DeviceStream(Stream):
    """A CUDA stream or a SYCL queue. `handle` is the native one, as DLPack names it."""

    def __init__(self, device: str, handle: Any, ledger: Ledger) -> None:
        self.device, self.handle, self._ledger = device, handle, ledger

    def submit(self, work: Callable[[], object]) -> None:
        work()

    def wait(self) -> None:
        self._record().wait()
        self._ledger.release()
        if check := self._ledger.checks.pop(self.handle, None):
            check()

    @property
    def _is_capturing(self) -> bool:
        """Whether work goes into a graph instead of running."""
        return False

    @abc.abstractmethod
    def _follow(self, events: Sequence[Any]) -> None:
        """Have the next work wait for `events`, and for all that is in this stream."""

    @abc.abstractmethod
    def _record(self) -> Event:
        """The point after all that is in this stream."""

    def __repr__(self) -> str:
        return f"<Stream on {self.device}>"


class Ledger:
    """The work that has not been seen to end, and what it keeps alive, by stream.

    Work that names no stream is under None. On the host it would have ended before its call
    returned, so here it follows all earlier work and precedes all later work.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._pending: dict[Hashable, deque[tuple[Event, object]]] = {}
        self._parents: list[object] = []
        #: For a stream's handle, what raises the fault that its work may have met.
        self.checks: dict[Hashable, Callable[[], None]] = {}

    def disown(self) -> None:
        """In a forked child, the lock and the work are the parent's. So is freeing its buffers."""
        self._parents.append(self._pending)
        self._lock, self._pending = threading.RLock(), {}

    def before(self, key: Hashable) -> list[Event]:
        """What work under `key` must wait for, in other streams."""
        with self._lock:
            streams = list(self._pending.items())
            return [work[-1][0] for k, work in streams if work and (k is None) != (key is None)]

    def latest(self) -> list[Event]:
        """The last event in each stream."""
        with self._lock:
            return [work[-1][0] for work in list(self._pending.values()) if work]

    def enter(self, key: Hashable, stream: DeviceStream, held: object) -> None:
        """Keep `held` alive until all that is now in the stream has ended."""
        with self._lock:
            entry = stream._record(), held
            self._pending.setdefault(key, deque()).append(entry)

    def release(self) -> None:
        """Let go of what has ended."""
        ended = []  # Freed on return, since an owner's destructor may block or call back.
        with self._lock:
            for key, entries in list(self._pending.items()):
                while entries and entries[0][0].has_passed():
                    ended.append(entries.popleft())
                if not entries:
                    self._pending.pop(key, None)

    def drain(self) -> None:
        """Wait for all work."""
        for event in self.latest():
            event.wait()
        self.release()
