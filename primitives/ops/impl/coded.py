"""Quantize and dequantize: one step whose element is a group."""

from __future__ import annotations

import attrs

from primitives.dispatch.operation import trusted
from primitives.dispatch.primitive_desc import PrimitiveDesc
from primitives.plan import Plan, check, lower_padding


@trusted
class Coded(PrimitiveDesc):
    """The plan is the operation's `Coding`, and fills for a destination's padding."""

    name = "coded"
    takes = ("runtime_dims", "low_bit")

    def init(self) -> None:
        self.engine._require_low_bit("low-bit formats")
        self.emit(lower_padding(self.dsts[0]))
        assert self.plan
        self.plan = attrs.evolve(self.plan, coding=self.op._coding)

    def _checked(self, plan: Plan) -> Plan:
        return check.trusted(plan)  # A subclass of the operations has been through their checks.

    def decisions(self) -> list[str]:
        return [str(self.op._coding)]
