"""Reorder: the same tensor in another layout or type."""

from __future__ import annotations

from collections.abc import Iterator

from memory import MemoryDesc, Quantization
from primitives.dispatch.operation import OpDesc, trusted
from primitives.ops.impl.general import General
from primitives.problem.placements import Placement
from primitives.problem.runtime_dims import Tie, alike
from primitives.problem.validation import read_descs, require_dims, require_writable


@trusted
class ReorderDesc(OpDesc):
    """Move a tensor between any two descriptors of the same dims: `execute(src, dst)`.

    A change of type rounds, and to an integer type it saturates. `src_quant` and `dst_quant` say
    what the stored values stand for.
    """

    name = "reorder"
    implementations = (General,)

    def __init__(
        self,
        src: MemoryDesc,
        dst: MemoryDesc,
        *,
        src_quant: Quantization | None = None,
        dst_quant: Quantization | None = None,
    ) -> None:
        srcs, dsts = read_descs("source", [src]), read_descs("destination", [dst])
        require_dims("dst", dst.dims, "src", src.dims)
        require_writable("the destination", dst)
        self._pose(srcs, dsts, src_quant, dst_quant, {}, ())

    def placements(self) -> Iterator[Placement]:
        dims = self.srcs[0].dims
        origin = (0,) * len(dims)
        yield Placement(0, 0, dims, origin, origin)

    def _ties(self) -> tuple[Tie, None]:
        return alike, None
