"""The cache of plans and their kernels."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, NamedTuple, SupportsIndex

from memory.checks import integer

# A plan grows with its tensors, so a count of entries alone would not bound the memory.
_MAX_TENSORS = 1 << 18


class CacheInfo(NamedTuple):
    """What the cache holds, and how it has done since it was last cleared."""

    hits: int
    misses: int
    size: int
    capacity: int


class Cache:
    """Keeps the most recently used primitive descriptors. Any thread may use it."""

    def __init__(self, capacity: int = 1024) -> None:
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._capacity = capacity
        self._hits = self._misses = self._tensors = 0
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
            self._hits = self._misses = self._tensors = 0

    def _get(self, key: Hashable) -> Any:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                self._misses += 1
                return None
            self._hits += 1
            self._entries.move_to_end(key)
            return entry[0]

    def _put(self, key: Hashable, value: Any, tensors: int) -> None:
        entry = value, tensors
        with self._lock:
            if self._entries.setdefault(key, entry) is entry:
                self._tensors += tensors
                self._evict()

    def _evict(self) -> None:
        entries = self._entries
        while len(entries) > self._capacity or (self._tensors > _MAX_TENSORS and len(entries) > 1):
            self._tensors -= entries.popitem(last=False)[1][1]


cache = Cache()

# A child must not inherit the lock from a thread that it does not have.
os.register_at_fork(
    before=cache._lock.acquire,
    after_in_parent=cache._lock.release,
    after_in_child=cache._lock.release,
)
