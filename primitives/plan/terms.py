"""The steps of arithmetic in a nest that computes. Each rounds, and none is fused with another."""

from __future__ import annotations

import enum
import struct
from collections.abc import Iterable
from typing import NamedTuple

MAX_TERMS = 32

_FIELDS = struct.Struct("<3q")


class Operation(enum.IntEnum):
    """What becomes of the element `x`, given the operand `y`. Kernels have the same order."""

    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3
    #: `y - x`
    SUBTRACT_FROM = 4
    #: `y / x`
    DIVIDE_INTO = 5
    #: `y`
    REPLACE = 6
    #: `x`, rounded to f32. After each step, this gives f32's own results in f64.
    ROUND = 7
    #: `x`. As the first term, it has all of them work in f64, as a 64-bit type on either side does.
    WIDEN = 8


class Cursor(enum.IntEnum):
    """Which of a nest's two columns of parameters moves an operand along with the element."""

    NONE = 0
    SRC_SCALE = 1
    DST_SCALE = 2


class Term(NamedTuple):
    """Its operand lies in the first row of the parameters, `column` places past the cursor."""

    operation: Operation
    cursor: Cursor = Cursor.NONE
    column: int = 0


def pack(terms: Iterable[Term]) -> bytes:
    """Terms as a nest's `value`."""
    return b"".join([_FIELDS.pack(*term) for term in terms])


def unpack(value: bytes) -> tuple[Term, ...]:
    if not isinstance(value, bytes) or len(value) % _FIELDS.size:
        raise ValueError("its value does not hold whole terms")
    fields = _FIELDS.iter_unpack(value)
    return tuple([Term(Operation(a), Cursor(b), column) for a, b, column in fields])
