"""The cache of plans and their kernels."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, NamedTuple, SupportsIndex

from memory.common.checks import integer

# An entry weighs as much as it has tensors and steps: a count alone would not bound the memory.
_MAX_WEIGHT = 1 << 18
# An exception may come between an entry and its weight, so the sum is taken anew now and then.
_RECOUNT = 256


class CacheInfo(NamedTuple):
    """What the cache holds, and how it has done since it was last cleared."""

    hits: int
    misses: int
    size: int
    capacity: int


class _Entry(NamedTuple):
    key: Hashable
    value: Any
    weight: int


class Cache:
    """Keeps the most recently used primitive descriptors. Any thread may use it."""

    # It has no lock, and each change is one step on one table with integer keys. So a signal
    # handler, an exception or a fork may come at any point.

    def __init__(self, capacity: int = 1024) -> None:
        self._entries: OrderedDict[int, _Entry] = OrderedDict()  # Least recently used first.
        self._capacity = capacity
        self._hits = self._misses = self._weight = 0

    def info(self) -> CacheInfo:
        """Hits, misses, size and capacity."""
        capacity = self._capacity  # Entries beyond it are on their way out.
        return CacheInfo(self._hits, self._misses, min(len(self._entries), capacity), capacity)

    def resize(self, capacity: SupportsIndex) -> None:
        """Keep at most `capacity` entries. Zero turns the cache off."""
        capacity = integer("capacity", capacity)
        if capacity < 0:
            raise ValueError(f"capacity is {capacity}, but must be 0 or more")
        self._capacity = capacity
        self._evict()

    def clear(self) -> None:
        """Forget every entry and count. Primitives that exist go on working."""
        self._hits = self._misses = self._weight = 0
        self._entries.clear()

    def _find(self, key: Hashable) -> tuple[int, _Entry | None]:
        slot = hash(key)
        while (entry := self._entries.get(slot)) and entry.key != key:
            slot += 1
        return slot, entry

    def _get(self, key: Hashable) -> Any:
        slot, entry = self._find(key)
        if entry is None:
            self._misses += 1
            return None
        self._hits += 1
        try:  # noqa: SIM105, since a context manager would cost more than all the rest.
            self._entries.move_to_end(slot)
        except KeyError:
            pass
        return entry.value

    def _put(self, key: Hashable, value: Any, weight: int) -> None:
        entry = _Entry(key, value, weight)
        if self._entries.setdefault(self._find(key)[0], entry) is entry:
            self._weight += weight
        if not self._misses % _RECOUNT:
            self._weight = sum([entry.weight for entry in list(self._entries.values())])
        self._evict()

    def _evict(self) -> None:
        entries = self._entries
        while len(entries) > self._capacity or (self._weight > _MAX_WEIGHT and len(entries) > 1):
            with contextlib.suppress(KeyError):  # Another thread may have emptied it.
                _, oldest = entries.popitem(last=False)
                self._weight -= oldest.weight


cache = Cache()
