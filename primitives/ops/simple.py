"""The simple concat and its mirror: each part is one contiguous run, repeated by outer loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from memory import MemoryDesc
from memory.checks import Ints
from memory.layout import stride_order
from primitives.errors import Unimplemented
from primitives.plan import Action, Run
from primitives.plan.normalise import normalise_table
from primitives.primitive_desc import PrimitiveDesc

if TYPE_CHECKING:
    from primitives.ops.concat import ConcatDesc
    from primitives.ops.split import SplitDesc

_WORD = 8


class Simple(PrimitiveDesc):
    """The steps that both directions share. The *whole* is the tensor that the parts make up."""

    name = "simple"

    #: `perm[d]` is the place of dim `d` in the whole's stride order, outermost first.
    perm: Ints
    #: `iperm[p]` is the dim at place `p`.
    iperm: Ints

    def permute(self, whole: MemoryDesc, axis: int) -> tuple[Ints, Ints]:
        """Sort the dims by stride. Returns those outside the axis, and those from it inward."""
        self.iperm = iperm = stride_order(whole.strides, whole.outer_dims)
        self.perm = tuple(map(iperm.index, range(len(iperm))))
        # A dim of one block has no stride to speak of, so it has no place among the loops.
        loops = tuple([dim for dim in iperm if whole.outer_dims[dim] > 1])
        cut = loops.index(axis) if axis in loops else len(loops)
        return loops[:cut], loops[cut:]

    def require_alike(self, name: str, part: MemoryDesc, whole: MemoryDesc, action: Action) -> None:
        """Refuse a part whose type, quantization or inner blocks are not the whole's."""
        if part.dtype is not whole.dtype:
            raise Unimplemented(f"{name} is {part.dtype}, not {whole.dtype}")
        if action is not Action.COPY:
            raise Unimplemented(f"{name} has another quantization")
        if part.inner_blocks != whole.inner_blocks:
            raise Unimplemented(
                f"{name} has inner blocks {part.inner_blocks}, not {whole.inner_blocks}"
            )

    def dense_run(self, name: str, desc: MemoryDesc, inner: Ints) -> int:
        """The bytes from the axis inward, if they lie in the whole's order with nothing between."""
        if desc.padded_dims != desc.dims:
            raise Unimplemented(f"{name} is padded from {desc.dims} to {desc.padded_dims}")
        nelems = desc.tile
        for dim in reversed(inner):
            if desc.outer_dims[dim] > 1 and desc.strides[dim] != nelems:
                raise Unimplemented(
                    f"{name} is not dense from the axis inward: "
                    f"dim {dim} has stride {desc.strides[dim]}, not {nelems}"
                )
            nelems *= desc.outer_dims[dim]
        return nelems * desc.dtype.itemsize

    def emit_runs(self, counts: Ints, runs: Sequence[Run], *tables: str) -> None:
        """Book the kernel's tables: a word for each run, and in the last for each loop as well."""
        table = normalise_table(counts, runs, tables)
        for name in tables[:-1]:
            self.scratchpad.book(name, len(runs) * _WORD)
        self.scratchpad.book(tables[-1], len(runs) * max(len(table.counts), 1) * _WORD)
        self.emit([table] if runs else [])

    def decisions(self) -> Sequence[str]:
        return [f"stride order: perm {self.perm}, iperm {self.iperm}"]


class SimpleConcat(Simple):
    """Takes sources that share the destination's layout from the axis inward, without padding."""

    op: ConcatDesc

    def init(self) -> None:
        op, dst = self.op, self.op.dst

        # Seen in stride order, the destination is rows: outer loops around a dense inner part.
        outer, inner = self.permute(dst, op.axis)
        if dst.size:
            self.dense_run("the destination", dst, inner)
        ostrides = _byte_strides(dst, outer)

        # Each source must fill one stretch of every row with one run of its own bytes.
        runs, column = [], 0
        for i, src in enumerate(op.srcs):
            if src.size:
                name = f"source {i}"
                self.require_alike(name, src, dst, op.action(i))
                nbytes = self.dense_run(name, src, inner)
                runs.append(Run(i, 0, 0, column, nbytes, _byte_strides(src, outer), ostrides))
                column += nbytes

        counts = tuple([dst.outer_dims[dim] for dim in outer])
        self.emit_runs(counts, runs, "iptrs", "optrs", "nelems", "istrides")


class SimpleSplit(Simple):
    """The simple concat, read backwards."""

    op: SplitDesc

    def init(self) -> None:
        op, src = self.op, self.op.srcs[0]

        outer, inner = self.permute(src, op.axis)
        if src.size:
            self.dense_run("the source", src, inner)
        istrides = _byte_strides(src, outer)

        runs, column = [], 0
        for i, dst in enumerate(op.dsts):
            if dst.size:
                name = f"destination {i}"
                self.require_alike(name, dst, src, op.action(i))
                nbytes = self.dense_run(name, dst, inner)
                runs.append(Run(0, i, column, 0, nbytes, istrides, _byte_strides(dst, outer)))
                column += nbytes

        counts = tuple([src.outer_dims[dim] for dim in outer])
        self.emit_runs(counts, runs, "iptrs", "optrs", "nelems", "ostrides")


def _byte_strides(desc: MemoryDesc, dims: Ints) -> Ints:
    strides, itemsize = desc.strides, desc.dtype.itemsize
    return tuple([strides[dim] * itemsize for dim in dims])
