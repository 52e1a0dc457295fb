"""The plans of one-shot calls: which one serves a call, and when one is worth making.

A call is known by its *structure*: types, the order of the strides, and each size up to the next
power of two. One primitive with run-time dims serves a structure. A large call that keeps coming
in the very same layouts gets a fixed primitive as well, which is a little faster.

A plan costs what a call that never comes again cannot pay back. So a function that can do without
one does so, until the time that it would have saved is a multiple of that price.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from memory import MemoryDesc
from primitives.dispatch.operation import OpDesc
from primitives.engine import get_engine
from primitives.engines.cpu import native
from primitives.runtime.primitive import Primitive

#: Takes the sources' descriptors, the destination's and a constant. It may raise a `ValueError`.
Describe: TypeAlias = Callable[[Sequence[MemoryDesc], MemoryDesc, Any], OpDesc]

#: The saving of a function that has no other way.
ALWAYS = math.inf
#: In nanoseconds, like the savings. Run-time dims take several times as long to plan.
_PRICE, _PRICE_PER_SOURCE, _RUNTIME_FACTOR = 1e6, 2e5, 4
#: What a fixed primitive saves for each byte, and the least saving that is worth counting.
_SAVED_PER_BYTE, _LEAST_SAVING = 0.004, 500
#: From these bytes on, a call that has a primitive with run-time dims may earn a fixed one.
LARGE = _LEAST_SAVING / _SAVED_PER_BYTE
_MAX_SOURCES = 1024
#: A size up to this is part of the structure, since the best kernel depends on it.
_FEW = 4


class _PlanTrigger:
    """The savings that were forgone, and in the end the primitive, unless there can be none."""

    __slots__ = ("forgone", "primitive", "settled")

    def __init__(self) -> None:
        self.forgone, self.settled = 0.0, False
        self.primitive: Primitive | None = None


@functools.lru_cache(256)
def _of_structure(*key: Hashable) -> _PlanTrigger:
    return _PlanTrigger()


@functools.lru_cache(256)  # Apart, so that shapes which never recur evict no structure.
def _of_layouts(*key: Hashable) -> _PlanTrigger:
    return _PlanTrigger()


def find(
    operation: type[OpDesc],
    describe: Describe,
    constant: Hashable,
    saving: float,
    srcs: list[Any],
    dst: Any,
    new_dim: int = -1,
) -> Primitive | None:
    """The CPU's primitive for these tensors, if there is one or it is now due.

    `saving` is roughly the nanoseconds that it would save in this call. A stack has a `new_dim`.
    """
    if not (digests := native.digests(srcs, dst, new_dim, _FEW)):
        return None
    structure, layouts, dims, nbytes = digests
    general = _of_structure(describe, constant, operation.implementations, structure)
    served = general.primitive or (saving == ALWAYS and not general.settled)
    gain = nbytes * _SAVED_PER_BYTE if served else saving
    if gain >= _LEAST_SAVING:
        exact = _of_layouts(describe, constant, operation.implementations, layouts)
        if not exact.settled and _is_due(exact, gain, len(srcs)):
            exact.primitive = _plan(describe, constant, srcs, dst, (0, 0))
        if exact.primitive:
            return exact.primitive
    if not general.settled and _is_due(general, saving / _RUNTIME_FACTOR, len(srcs)):
        general.primitive = _plan(describe, constant, srcs, dst, dims)
    return general.primitive


def earned(saving: float, make: Callable[..., Primitive], *structure: Hashable) -> Primitive | None:
    """`find`, for a function that knows its structure, and can `make` the primitive from it."""
    trigger = _of_structure(make, *structure)
    if not trigger.settled and _is_due(trigger, saving, 1):
        trigger.primitive = make(*structure)
    return trigger.primitive


def remember(recent: dict[Any, Any], key: object, value: object, most: int) -> None:
    """Add to a cache of recent calls. A full one starts anew, so that a hit keeps no order."""
    if len(recent) >= most:
        recent.clear()
    recent[key] = value


def forget() -> None:
    _of_structure.cache_clear()
    _of_layouts.cache_clear()


def _is_due(trigger: _PlanTrigger, saving: float, sources: int) -> bool:
    trigger.forgone += saving
    trigger.settled = trigger.forgone >= _PRICE + _PRICE_PER_SOURCE * sources
    return trigger.settled and sources <= _MAX_SOURCES


def _plan(
    describe: Describe, constant: Hashable, srcs: list[Any], dst: Any, bits: tuple[int, int]
) -> Primitive | None:
    try:
        *descs, whole = map(MemoryDesc.from_array, [*srcs, dst])
        op = describe(descs, whole, constant)
        sized, pitched = (tuple([d for d in range(whole.ndim) if x >> d & 1]) for x in bits)
        # An implementation that was registered to be used must not be passed over.
        if any(bits) and not all("runtime_dims" in x.takes for x in op.implementations):
            return None
        if sized:
            op = op._resized(sized, lambda _, size: size and 1 << (size - 1).bit_length())
        return op._init(get_engine(), sized, pitched).build()
    except ValueError:  # Such as strides that are no whole elements, or no run-time dims.
        return None
