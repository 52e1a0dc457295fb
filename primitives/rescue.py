"""Copying a source aside, before a destination overwrites it."""

from __future__ import annotations

from memory import Memory, MemoryDesc
from primitives.engine import Call, Engine
from primitives.plan import Plan, lower_move
from primitives.plan.check import trusted
from primitives.stream import Stream


class Rescue:
    """Makes copies in the layout `desc`, which a source has too unless it comes as `image`."""

    def __init__(self, engine: Engine, desc: MemoryDesc, image: MemoryDesc | None) -> None:
        first, end = (edge // desc.dtype.itemsize for edge in desc.reach)
        self._engine, self._temporary = engine, desc._at(-first)
        # Elements that share addresses cannot be written one by one, so their whole span is.
        self._span = MemoryDesc((end - first,), desc.dtype) if desc.overlaps_itself else None
        desc = self._span or desc
        steps = lower_move(image, desc) if image else lower_move(desc, desc, desc.padded_dims)
        self._kernel = engine.compile(trusted(Plan((image or desc,), (desc,), tuple(steps))))

    def copy(self, src: Memory, stream: Stream | None) -> Memory:
        """A new temporary with the source's elements."""
        dst = temporary = self._engine._allocate_unzeroed(self._temporary)
        if self._span:
            lowest = src.origin - src.ptr + src.desc.reach[0]
            src, dst = src.view(self._span, byte_offset=lowest), dst.view(self._span)
        self._kernel.run(Call([src], [dst], stream=stream))
        return temporary
