"""Flat runs of bytes: allocated, borrowed, or on a device."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import attrs
import numpy as np

import memory.interop._exchange as _exchange  # So an unbuilt checkout is told what is missing.
from memory.common.checks import Array, Ints, require_unmasked

ALIGNMENT = 64
HOST = "cpu"

#: For each device, a call that makes a DLPack consumer's stream wait for the work enqueued there
#: so far. Engines enter themselves.
FENCES: dict[str, Callable[[Any], None]] = {}
#: For each device, a call that copies a buffer to the host, after all work enqueued there so far.
DOWNLOADS: dict[str, Callable[[DeviceBuffer], Array]] = {}

#: For a lender that cannot be held in place: a call that raises once it has moved its bytes.
Guard: TypeAlias = Callable[[], None] | None


@attrs.frozen(eq=False)
class DeviceBuffer:
    """Bytes that the host cannot address. They stay valid while `owner` lives."""

    ptr: int
    nbytes: int
    device: str
    owner: object = attrs.field(default=None, repr=False)
    readonly: bool = False


#: The address of an array's element at index zero.
address_of = _exchange.address_of
measure = _exchange.measure


def array_at(
    address: int, shape: Ints, strides: Ints = (1,), *, owner: object = None, readonly: bool = True
) -> Array:
    """Bytes at an address as an array, which keeps `owner` alive."""
    return _exchange.array_at(address, shape, strides, owner, readonly)


def allocate(nbytes: int, zeroed: bool = True) -> Array:
    """Aligned host bytes."""
    return _exchange.allocate(nbytes, ALIGNMENT, zeroed)


def span_of(x: Array, first: int, end: int) -> Array:
    """The bytes within an array's reach, gaps included."""
    if (span := _exchange.span_of(x, first, end)) is not None:
        return span
    require_unmasked(x)
    return array_at(
        address_of(x) + first, (end - first,), owner=_pinned(x), readonly=not x.flags.writeable
    )


def _pinned(x: Array) -> list[object]:
    """What keeps `x` alive and in place, and so each lender down to the owner of its bytes."""
    pins: list[object] = [x]
    lender: Any = x
    while lender is not None:
        if isinstance(lender, np.ndarray):
            if lender.flags.owndata:  # NumPy will not resize an array that is weakly referenced.
                return [*pins, lender, weakref.ref(lender)]
        else:
            # Nor does a bytearray resize, or an mmap close, while it is exported.
            with contextlib.suppress(BufferError, TypeError, ValueError):
                pins.append(view := memoryview(lender))
                if view.obj is not lender:
                    lender = view.obj
                    continue
        lender = getattr(lender, "base", None)
    return pins
