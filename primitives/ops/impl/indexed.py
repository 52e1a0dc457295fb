"""Gather and scatter: the nests of one slice, under an indexed loop."""

from __future__ import annotations

import attrs

from primitives.dispatch.operation import trusted
from primitives.dispatch.primitive_desc import PrimitiveDesc
from primitives.errors import Unimplemented
from primitives.plan import Action, Plan, check, lower_move, lower_padding
from primitives.plan.indexing import Indexing, Walk
from primitives.plan.lower import byte_digits
from primitives.problem.placements import Placement


@trusted
class Indexed(PrimitiveDesc):
    """An offset is a sum with one term for each dim, so every slice has the first one's nests."""

    name = "indexed"
    takes = ("runtime_dims", "saturate")

    def init(self) -> None:
        if "indices" not in self.engine.takes:
            raise Unimplemented(f"engine {self.engine.name!r} does not take indices")
        op, (src, indices), dst = self.op, self.srcs, self.dst
        axis, action = op.axis, op.action(0)
        size = (dst if op._scatters else src).dims[axis]
        dims = (*src.dims[:axis], int(bool(size and indices.size)), *src.dims[axis + 1 :])
        src_scales, dst_scales = op.scales(Placement(0, 0, dims, (), ()))
        nests = lower_move(
            src, dst, dims, action=action, src_scales=src_scales, dst_scales=dst_scales
        )
        self.emit(nests if op._scatters else nests + lower_padding(dst))

        scaled = action in (Action.QUANTIZE, Action.SATURATE)
        walks = (
            Walk(not op._scatters, tuple(byte_digits(src, axis))),
            Walk(op._scatters, tuple(byte_digits(dst, axis))),
            Walk(not op._scatters, ((1, int(scaled and src_scales.axis == axis)),)),
            Walk(op._scatters, ((1, int(scaled and dst_scales.axis == axis)),)),
        )
        stride = indices.strides[0] * indices.dtype.itemsize
        indexing = Indexing(indices.size, stride, indices.dtype, size, op.negative == "skip", walks)
        assert self.plan
        self.plan = attrs.evolve(self.plan, indexing=indexing)

    def _checked(self, plan: Plan) -> Plan:
        return check.trusted(plan)  # A subclass of the operations has been through their checks.

    def decisions(self) -> list[str]:
        assert self.plan
        return [f"the steps that read src 0 repeat {self.plan.indexing}"]
