"""Scratch memory: booked by name when a primitive is initialised, granted when it runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple, SupportsIndex

from memory.common.checks import Array, integer
from memory.desc import MemoryDesc
from memory.dtypes import DataType
from memory.interop.buffers import ALIGNMENT
from memory.memory import Memory


class Booking(NamedTuple):
    """A slot. Its offset counts from the first suitably aligned byte of the granted buffer."""

    offset: int
    nbytes: int
    alignment: int


class Scratchpad(Mapping[str, Booking]):
    """The scratch memory that one execution needs, as a mapping from names to bookings."""

    __slots__ = ("_alignment", "_bookings", "_end", "_sealed")

    def __init__(self) -> None:
        self._bookings: dict[str, Booking] = {}
        self._alignment, self._end, self._sealed = 1, 0, False

    @property
    def alignment(self) -> int:
        """The strictest alignment among the bookings."""
        return self._alignment

    @property
    def nbytes(self) -> int:
        """The size of a buffer that suffices, however that buffer is aligned."""
        return self._end and self._end + self._alignment - 1

    def book(
        self, name: str, nbytes: SupportsIndex | Scratchpad, alignment: SupportsIndex = ALIGNMENT
    ) -> None:
        """Reserve `nbytes` under `name`, or room for another scratchpad, which that seals.

        What is granted for a nested scratchpad is a buffer that it can be granted from in turn.
        """
        if type(nbytes) is not int or type(alignment) is not int:
            if isinstance(nbytes, Scratchpad):
                nbytes._seal()
                nbytes = nbytes.nbytes
            nbytes, alignment = integer("nbytes", nbytes), integer("alignment", alignment)
        if self._sealed:
            raise ValueError(f"cannot book {name!r}: the scratchpad is sealed")
        if name in self._bookings:
            raise ValueError(f"{name!r} is booked already")
        if nbytes < 0:
            raise ValueError(f"cannot book {nbytes} bytes for {name!r}")
        if alignment < 1 or alignment & (alignment - 1):
            raise ValueError(f"the alignment of {name!r} is {alignment}, which is no power of two")
        offset = self._end + -self._end % alignment
        self._end = offset + nbytes
        if alignment > self._alignment:
            self._alignment = alignment
        self._bookings[name] = Booking(offset, nbytes, alignment)

    def grant(self, buffer: Memory | Array) -> dict[str, Memory]:
        """Each booking's bytes within `buffer`, on whatever device that is."""
        if not isinstance(buffer, Memory):
            buffer = Memory.from_array(buffer)
        self._require_fit(buffer)
        start = buffer.origin - buffer.ptr + -buffer.origin % self._alignment
        return {
            name: buffer.view(
                MemoryDesc((slot.nbytes,), DataType.u8),
                byte_offset=start + slot.offset if slot.nbytes else 0,
            )
            for name, slot in self._bookings.items()
        }

    def _seal(self) -> None:
        """Refuse further bookings: kernels rely on the slots from now on."""
        self._sealed = True

    def _require_fit(self, buffer: Memory) -> None:
        """Refuse a buffer that cannot serve as this scratchpad."""
        desc = buffer.desc
        if desc._contiguous_bytes < 0:
            raise ValueError(f"the scratchpad must be contiguous, but it is {desc}")
        if desc.reach[1] < self.nbytes:
            raise ValueError(f"the scratchpad has {desc.reach[1]} bytes, but needs {self.nbytes}")
        if self.nbytes and buffer.readonly:
            raise ValueError("the scratchpad is read-only")

    def __getitem__(self, name: str) -> Booking:
        return self._bookings[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._bookings)

    def __len__(self) -> int:
        return len(self._bookings)

    def __repr__(self) -> str:
        slots = ", ".join(f"{name} {slot.nbytes}" for name, slot in self._bookings.items())
        return f"{self.nbytes} bytes ({slots})" if slots else "0 bytes"
