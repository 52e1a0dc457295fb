"""The cache of plans and their kernels."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, NamedTuple, SupportsIndex

import attrs

from memory.checks import integer

# An entry weighs as much as it has tensors and steps: a count alone would not bound the memory.
_MAX_WEIGHT = 1 << 18


class CacheInfo(NamedTuple):
    """What the cache holds, and how it has done since it was last cleared."""

    hits: int
    misses: int
    size: int
    capacity: int


@attrs.frozen(eq=False)
class _Entry:
    value: Any
    weight: int


class Cache:
    """Keeps the most recently used primitive descriptors. Any thread may use it."""

    def __init__(self, capacity: int = 1024) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        # The keys, least recently used first. Entries hash at once, and keys take a microsecond.
        self._by_age: OrderedDict[_Entry, Hashable] = OrderedDict()
        self._capacity = capacity
        self._hits = self._misses = self._weight = 0
        self._lock = threading.Lock()

    def info(self) -> CacheInfo:
        """Hits, misses, size and capacity."""
        with self._lock:
            return CacheInfo(self._hits, self._misses, len(self._entries), self._capacity)

    def resize(self, capacity: SupportsIndex) -> None:
        """Keep at most `capacity` entries. Zero turns the cache off."""
        capacity = integer("capacity", capacity)
        if capacity < 0:
            raise ValueError(f"capacity is {capacity}, but must be 0 or more")
        with self._lock:
            self._capacity = capacity
            self._evict()

    def clear(self) -> None:
        """Forget every entry and count. Primitives that exist go on working."""
        with self._lock:
            self._entries.clear()
            self._by_age.clear()
            self._hits = self._misses = self._weight = 0

    def _get(self, key: Hashable) -> Any:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                self._misses += 1
                return None
            self._hits += 1
            self._by_age.move_to_end(entry)
            return entry.value

    def _put(self, key: Hashable, value: Any, weight: int) -> None:
        entry = _Entry(value, weight)
        with self._lock:
            if self._entries.setdefault(key, entry) is entry:
                self._by_age[entry] = key
                self._weight += weight
                self._evict()

    def _evict(self) -> None:
        entries = self._entries
        while len(entries) > self._capacity or (self._weight > _MAX_WEIGHT and len(entries) > 1):
            entry, key = self._by_age.popitem(last=False)
            del entries[key]
            self._weight -= entry.weight


cache = Cache()

# A child must not inherit the lock from a thread that it does not have.
os.register_at_fork(
    before=cache._lock.acquire,
    after_in_parent=cache._lock.release,
    after_in_child=cache._lock.release,
)
