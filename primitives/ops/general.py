"""The implementation for any layouts and types, of every operation that places boxes."""

from __future__ import annotations

from collections.abc import Iterator

from primitives.plan import Nest, Scales, lower_move, lower_padding
from primitives.primitive_desc import PrimitiveDesc


class General(PrimitiveDesc):
    """Lowers each placement to strided nests, and each destination's padding to fills."""

    name = "general"

    def init(self) -> None:
        self.emit(self.nests())

    def nests(self) -> Iterator[Nest]:
        """The steps of the plan."""
        op, arithmetic = self.op, self.op.arithmetic
        for i, box in enumerate(op.placements()):
            yield from lower_move(
                op.srcs[box.src],
                op.dsts[box.dst],
                box.dims,
                src_start=box.src_start,
                dst_start=box.dst_start,
                src_index=box.src,
                dst_index=box.dst,
                action=op.action(i),
                src_scales=arithmetic.src_scales[box.src] if arithmetic else Scales(),
                dst_scales=arithmetic.dst_scales[box.dst] if arithmetic else Scales(),
            )
        for i, dst in enumerate(op.dsts):
            yield from lower_padding(dst, dst_index=i)
