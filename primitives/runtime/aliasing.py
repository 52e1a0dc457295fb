"""Whether tensors share bytes, exactly: interleaved windows of one parent do not."""

from __future__ import annotations

from collections.abc import Sequence

from memory.geometry.footprints import Access, share_bytes, suspects
from memory.memory import Memory


def overlap(a: Memory, b: Memory) -> bool:
    """Whether two tensors on one device have a bit in common, their padding included."""
    apart, (a_first, a_end), (b_first, b_end) = b.origin - a.origin, a.desc.reach, b.desc.reach
    if max(a_first, b_first + apart) >= min(a_end, b_end + apart):
        return False
    return share_bytes(_halves(a, a.origin).footprint, _halves(b, a.origin).footprint)


def distance(a: Memory, b: Memory) -> int:
    """The bits from one tensor's element at index zero to another's."""
    return 8 * (b.origin - a.origin) + 4 * (b.desc._half - a.desc._half)


def find_overlap(memories: Sequence[Memory]) -> tuple[int, int] | None:
    """The indices of two tensors that overlap, if any do."""
    if len(memories) < 2:
        return None
    held = [i for i, memory in enumerate(memories) if memory.desc.size]
    for a, b in suspects([_halves(memories[i], 0) for i in held]):
        if overlap(memories[held[a]], memories[held[b]]):
            return held[a], held[b]
    return None


def _halves(x: Memory, base: int) -> Access:
    """In half bytes from an address, which is exact for every type."""
    return x.desc._access(2 * (x.origin - base) + x.desc._half, 4)
