"""The simple concat, and the simple split that mirrors it.

Seen in stride order, the *whole* tensor is a stack of rows. The dims outside the axis count the
rows, and each *part* is one contiguous run of bytes in every row:

                 <------ from the axis inward ------>
                 +--------+----------------+--------+
        outer    | part 0 |     part 1     | part 2 |
        dims     | part 0 |     part 1     | part 2 |
                 +--------+----------------+--------+
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NoReturn

from memory import MemoryDesc
from memory.common.checks import Ints
from memory.geometry.layout import stride_order
from primitives.dispatch.operation import trusted
from primitives.dispatch.primitive_desc import PrimitiveDesc
from primitives.errors import Unimplemented
from primitives.plan import Action, Run, RunTable
from primitives.plan.loops import new
from primitives.plan.normalise import merge_rows
from primitives.plan.steps import WORD


@trusted
class SimpleConcat(PrimitiveDesc):
    """Takes sources that share the destination's layout from the axis inward, without padding."""

    name = "simple"
    takes = ("runtime_dims", "saturate")

    #: `perm[d]` is the place of dim `d` in the whole's stride order, outermost first.
    perm: Ints
    #: `iperm[p]` is the dim at place `p`.
    iperm: Ints

    def init(self) -> None:
        axis, (whole, parts) = self.op.axis, self._tensors()

        # 1. Permute the dims into stride order, and cut them at the axis.
        self.iperm = stride_order(whole.strides, whole.outer_dims)
        self.perm = tuple(map(self.iperm.index, range(whole.ndim)))
        outer, inner = _cut_at(axis, self.iperm, whole)
        counts = [whole.outer_dims[dim] for dim in outer]
        row_strides = _byte_strides(whole, outer)

        runs, column, itemsize = [], 0, whole.dtype.itemsize
        for i, part in enumerate(parts):
            if not part.size:
                continue
            # 2. The part must be stored as its image in the whole is, from the axis inward.
            if reason := _difference(part, whole, inner, self.op.action(i)):
                self._refuse(i, reason)

            # 3. There both must be dense: the elements to copy are all that they span.
            if reason := _hole(part, inner):
                self._refuse(i, reason)
            nbytes = math.prod([part.outer_dims[dim] for dim in inner]) * part.tile * itemsize
            runs.append(self._run(i, column, nbytes, _byte_strides(part, outer), row_strides))
            column += part.outer_dims[axis] * whole.strides[axis] * itemsize

        # 4. Book the four tables that each call fills for the kernel, and emit the runs over them.
        counts, runs = merge_rows(counts, runs)
        self.scratchpad.book("iptrs", WORD * len(runs))
        self.scratchpad.book("optrs", WORD * len(runs))
        self.scratchpad.book("nelems", WORD * len(runs))
        self.scratchpad.book(self._strides_table, WORD * len(runs) * max(len(counts), 1))
        self.emit([RunTable(tuple(counts), tuple(runs), tuple(self.scratchpad))] if runs else [])

    def decisions(self) -> Sequence[str]:
        return [f"stride order: perm {self.perm}, iperm {self.iperm}"]

    def _refuse(self, i: int, reason: str) -> NoReturn:
        raise Unimplemented(f"{self._part_role} {i} {reason}")

    # The direction, which is all that the mirror changes.

    _part_role, _strides_table = "source", "istrides"

    def _tensors(self) -> tuple[MemoryDesc, Sequence[MemoryDesc]]:
        return self.dsts[0], self.srcs

    def _run(self, i: int, column: int, nbytes: int, strides: Ints, row_strides: Ints) -> Run:
        return new(Run, (i, 0, 0, column, nbytes, strides, row_strides))


@trusted
class SimpleSplit(SimpleConcat):
    """The simple concat, read backwards: the whole is the source."""

    takes = ("runtime_dims", "saturate")
    _part_role, _strides_table = "destination", "ostrides"

    def _tensors(self) -> tuple[MemoryDesc, Sequence[MemoryDesc]]:
        return self.srcs[0], self.dsts

    def _run(self, i: int, column: int, nbytes: int, strides: Ints, row_strides: Ints) -> Run:
        return new(Run, (0, i, column, 0, nbytes, row_strides, strides))


def _cut_at(axis: int, order: Ints, whole: MemoryDesc) -> tuple[list[int], list[int]]:
    """The dims outside the axis, and those from it inward."""
    # The stride of a dim of one block addresses nothing, so it must decide nothing.
    dims = [dim for dim in order if whole.outer_dims[dim] > 1]
    cut = dims.index(axis) if axis in dims else len(dims)
    return dims[:cut], dims[cut:]


def _difference(part: MemoryDesc, whole: MemoryDesc, inner: list[int], action: Action) -> str:
    """How a part is stored otherwise than the whole, if it is."""
    if part.dtype is not whole.dtype:
        return f"is {part.dtype}, not {whole.dtype}"
    if action is not Action.COPY:
        return "has another quantization"
    if part.inner_blocks != whole.inner_blocks:
        return f"has inner blocks {part.inner_blocks}, not {whole.inner_blocks}"
    for dim in inner:
        if part.strides[dim] != whole.strides[dim] and part.outer_dims[dim] > 1:
            return f"has stride {part.strides[dim]} in dim {dim}, not {whole.strides[dim]}"
    return ""


def _hole(part: MemoryDesc, inner: list[int]) -> str:
    """What keeps the `inner` dims of a part from being one ascending run, if anything does."""
    if part.padded_dims != part.dims:
        return f"is padded from {part.dims} to {part.padded_dims}"
    span = part.tile
    for dim in reversed(inner):
        if part.strides[dim] != span and part.outer_dims[dim] > 1:
            return (
                "is not dense from the axis inward: "
                f"dim {dim} has stride {part.strides[dim]}, not {span}"
            )
        span *= part.outer_dims[dim]
    return ""


def _byte_strides(desc: MemoryDesc, dims: list[int]) -> Ints:
    strides, itemsize = desc.strides, desc.dtype.itemsize
    return tuple([strides[dim] * itemsize for dim in dims])
