"""When a one-shot call is worth a plan.

A plan costs hundreds of microseconds, which a shape that never comes again cannot pay back. So a
structure goes without one until the time that it would have saved is a multiple of that price.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from memory import MemoryDesc
from memory.common.checks import Array
from primitives.dispatch.operation import OpDesc
from primitives.oneshot.casting import casts_like_numpy

#: In nanoseconds, like the savings.
_PRICE, _PRICE_PER_SOURCE = 1e6, 2e5
_MAX_SOURCES = 1024


class PlanTrigger:
    """One structure's forgone savings, and in the end its kernel."""

    __slots__ = ("forgone", "try_run")

    def __init__(self) -> None:
        self.forgone = 0.0
        self.try_run: Callable[[Any, Any, None, Array | None], bool] | None = None

    def run(self, saving: float, srcs: list[Array], dst: Array, describe: Describe) -> bool:
        """Run a planned kernel, if there is one or it is now due, and say so."""
        if self.try_run is None:
            self.forgone += saving
            if self.forgone < _PRICE + _PRICE_PER_SOURCE * len(srcs) or len(srcs) > _MAX_SOURCES:
                return False
            self.try_run = _plan(srcs, dst, describe)
        return self.try_run(srcs, dst, None, None)


Describe = Callable[[Sequence[MemoryDesc], MemoryDesc], OpDesc]


@functools.lru_cache(256)
def trigger(structure: Hashable) -> PlanTrigger:
    """The trigger of a structure. Only the latest are kept, so memory stays level."""
    return PlanTrigger()


def _plan(srcs: list[Array], dst: Array, describe: Describe) -> Callable[..., bool]:
    try:
        *descs, whole = map(MemoryDesc.from_array, [*srcs, dst])
        if all(casts_like_numpy(desc.dtype, whole.dtype) for desc in descs):
            return describe(descs, whole).init().build().kernel._try_run
    except ValueError:  # Such as 13 dims, or strides that are no whole elements.
        pass
    return lambda *_: False
