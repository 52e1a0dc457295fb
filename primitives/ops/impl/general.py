"""The implementation for any layouts and types, of every operation that places boxes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import ClassVar

from primitives.dispatch.operation import trusted
from primitives.dispatch.primitive_desc import PrimitiveDesc
from primitives.plan import Nest, lower_fill, lower_move, lower_padding


@trusted
class General(PrimitiveDesc):
    """Lowers each placement to strided nests, and each destination's padding to fills."""

    name = "general"
    takes: ClassVar[Collection[str]] = ("runtime_dims", "saturate", "low_bit")

    def init(self) -> None:
        self.emit(self.nests())

    def nests(self) -> Iterator[Nest]:
        """The steps of the plan."""
        op = self.op
        for i, box in enumerate(op._problem.placements):
            src_scales, dst_scales = op.scales(box)
            yield from lower_move(
                op.srcs[box.src],
                op.dsts[box.dst],
                box.dims,
                src_start=box.src_start,
                dst_start=box.dst_start,
                src_index=box.src,
                dst_index=box.dst,
                action=op.action(i),
                src_scales=src_scales,
                dst_scales=dst_scales,
            )
        for i, dst in enumerate(op.dsts):
            yield from lower_padding(dst, dst_index=i)


@trusted
class GeneralAssemble(General):
    """The general lowering, and a fill for each gap between the sources."""

    takes = ("saturate", "low_bit")

    def nests(self) -> Iterator[Nest]:
        yield from super().nests()
        for gap in self.op._gaps:
            yield from lower_fill(self.dst, gap.dims, gap.start, self.op.fill)
