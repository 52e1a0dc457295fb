"""Whether tensors share bytes, exactly: interleaved windows of one parent do not."""

from __future__ import annotations

from collections.abc import Sequence

from memory.geometry.footprints import share_bytes, suspects
from memory.memory import Memory


def overlap(a: Memory, b: Memory) -> bool:
    """Whether two tensors on one device have a byte in common, their padding included."""
    distance, (a_first, a_end), (b_first, b_end) = b.origin - a.origin, a.desc.reach, b.desc.reach
    if max(a_first, b_first + distance) >= min(a_end, b_end + distance):
        return False
    return share_bytes(a.desc._access().footprint, b.desc._access(distance).footprint)


def find_overlap(memories: Sequence[Memory]) -> tuple[int, int] | None:
    """The indices of two tensors that overlap, if any do."""
    if len(memories) < 2:
        return None
    held = [i for i, memory in enumerate(memories) if memory.desc.size]
    for a, b in suspects([memories[i].desc._access(memories[i].origin) for i in held]):
        if overlap(memories[held[a]], memories[held[b]]):
            return held[a], held[b]
    return None
