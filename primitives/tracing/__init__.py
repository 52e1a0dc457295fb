"""Stand-ins for arrays, which record what a NumPy function does to them as a chain."""

from primitives.tracing.stand_in import Slot, StandIn, Trace, mapped

__all__ = ["Slot", "StandIn", "Trace", "mapped"]
