"""Numbers that each call supplies: its own sizes and strides, and what follows from them.

A `Formula` is an `int` that remembers how it was computed, so the code that lowers and schedules
a fixed problem serves run-time dims as it is. Two rules keep that sound:

- `==` holds only where it holds in every call, and a formula is never false. So loops merge, and
  a kernel that needs contiguous rows is taken, only where that is always right.
- `<` compares the described values, which are upper bounds for sizes. It may decide what is
  faster, or what fits a buffer, and nothing else.
"""

from __future__ import annotations

import enum
import hashlib
import math
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

from memory import MemoryDesc
from memory.common.checks import Ints


class Operator(enum.IntEnum):
    """In the order of the native one, which has no use for the last."""

    CONSTANT, ADD, MULTIPLY, DIVIDE, MODULO, ARGUMENT = range(6)


class Formula(int):
    """Its value as an `int` is the one for the described problem."""

    operator: Operator
    operands: Ints
    #: Its value where each argument is a huge random number. Only equal polynomials share one.
    probe: int
    #: What divides it in every call.
    factor: int
    #: The largest value that an argument may have.
    most: int

    def __add__(self, other: int) -> int:
        if type(other) is not Formula:
            if not isinstance(other, int):
                return NotImplemented
            if not other:
                return self
        probe, factor = _traits(other)
        value, factor = int.__add__(self, other), math.gcd(self.factor, factor)
        return _formula(value, Operator.ADD, (self, other), self.probe + probe, factor)

    def __mul__(self, other: int) -> int:
        if type(other) is not Formula:
            if not isinstance(other, int):
                return NotImplemented
            if other == 1:
                return self
        probe, factor = _traits(other)
        value, factor = int.__mul__(self, other), self.factor * factor
        return _formula(value, Operator.MULTIPLY, (self, other), self.probe * probe, factor)

    def __floordiv__(self, other: int) -> int:
        return _divided(self, other, Operator.DIVIDE)

    def __rfloordiv__(self, other: int) -> int:
        return _divided(other, self, Operator.DIVIDE)

    def __mod__(self, other: int) -> int:
        return _divided(self, other, Operator.MODULO)

    def __rmod__(self, other: int) -> int:
        return _divided(other, self, Operator.MODULO)

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[int, int]:
        return other // self, other % self

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: int) -> int:
        return self + -other

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __eq__(self, other: object) -> bool:
        return type(other) is Formula and self.probe == other.probe and int.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"{int(self)}*"

    __radd__, __rmul__, __hash__ = __add__, __mul__, int.__hash__


def argument(slot: int, described: int, most: int | None = None) -> int:
    """The number at `slot` among the `layouts` of a call."""
    found: Any = _formula(described, Operator.ARGUMENT, (slot,), _random(slot), 1)
    found.most = described if most is None else most
    return found  # type: ignore[no-any-return]


def layouts(descs: Iterable[MemoryDesc]) -> Ints:
    """Each tensor's sizes, and then its strides. One that addresses nothing counts as 0."""
    found: list[int] = []
    for desc in descs:
        strides = zip(desc.strides, desc.outer_dims, strict=True)
        found += *desc.dims, *[stride if n > 1 and desc.size else 0 for stride, n in strides]
    return tuple(found)


def is_fixed(number: int) -> bool:
    return type(number) is not Formula


def cut(size: int, step: int) -> tuple[int, int]:
    """What whole steps take of `size`, and the rest. Formulas get values that bound every call."""
    whole, rest = size // step * step, size % step
    if is_fixed(rest):
        return whole, rest
    # A loop of one step would be dropped, but a call may have none.
    return _bounded(whole, max(int(whole), 2 * step)), _bounded(rest, max(step - 1, 2))


def _bounded(x: int, most: int) -> int:
    probe, factor = _traits(x)
    return _formula(most, Operator.ADD, (x, 0), _random(probe, most) * factor, factor)


def _traits(x: Any) -> tuple[int, int]:
    return (x.probe, x.factor) if type(x) is Formula else (x, abs(x))


def _random(*seed: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(seed).encode(), digest_size=24).digest())


def _formula(value: int, operator: Operator, operands: Ints, probe: int, factor: int) -> int:
    if -(1 << 64) < probe < 1 << 64:  # The arguments have cancelled out.
        return probe
    found = Formula(value)
    found.operator, found.operands, found.probe, found.factor = operator, operands, probe, factor
    found.most = value
    return found


def _divided(a: int, b: int, how: Operator) -> int:
    if not (isinstance(a, int) and isinstance(b, int)):
        return NotImplemented
    (probe, factor), value = _traits(a), _COMPUTE[how](int(a), int(b))
    if a == b or not a:
        return value
    if is_fixed(b) and not factor % b:
        exact = _formula(value, how, (a, b), probe // b, factor // abs(b))
        return 0 if how is Operator.MODULO else a if b == 1 else exact
    return _formula(value, how, (a, b), _random(how.value, probe, _traits(b)[0]), 1)


_COMPUTE: dict[Operator, Callable[[int, int], int]] = {
    Operator.ADD: operator.add,
    Operator.MULTIPLY: operator.mul,
    Operator.DIVIDE: lambda a, b: a // b if b else 0,
    Operator.MODULO: lambda a, b: a % b if b else a,
}


def _unknown(formula: Formula, known: Container[int]) -> Iterator[Formula]:
    """The formula and its parts, operands first. A sum of many sizes is too deep for recursion."""
    stack = [formula]
    while stack:
        top = stack[-1]
        parts = [x for x in top.operands if type(x) is Formula and x.probe not in known]
        stack += parts
        if not parts and stack.pop().probe not in known:
            yield top


class Values:
    """Evaluates numbers for one call, or without its `layouts` for the described problem."""

    def __init__(self, layouts: Sequence[int] = ()) -> None:
        self.layouts = layouts
        self._known: dict[int, int] = {}

    def __call__(self, number: int) -> int:
        if type(number) is not Formula:
            return number
        for x in _unknown(number, self._known):
            if x.operator is Operator.ARGUMENT:
                self._known[x.probe] = self.layouts[x.operands[0]] if self.layouts else x.most
            else:
                self._known[x.probe] = _COMPUTE[x.operator](*map(self._operand, x.operands))
        return self._known[number.probe]

    def _operand(self, x: int) -> int:
        return self._known[x.probe] if type(x) is Formula else x

    def all(self, numbers: Iterable[int]) -> Ints:
        return tuple(map(self, numbers))

    def desc(self, desc: MemoryDesc) -> MemoryDesc:
        return desc._with(self.all(desc.dims), self.all(desc.strides))


class Table:
    """Formulas as straight-line code for an engine. Each operation writes the next slot."""

    def __init__(self, descs: Iterable[MemoryDesc]) -> None:
        self._first = sum([2 * desc.ndim for desc in descs])
        self._slots: dict[int, int] = {}
        #: An operator and two slots, or a constant.
        self.operations: list[tuple[int, int, int]] = []

    def __call__(self, number: int) -> int:
        """The slot that will hold a number."""
        probe = _traits(number)[0]
        if probe in self._slots:
            return self._slots[probe]
        if type(number) is not Formula:
            return self._slots.setdefault(probe, self._add(Operator.CONSTANT, number, 0))
        for x in _unknown(number, self._slots):
            is_given = x.operator is Operator.ARGUMENT
            slot = x.operands[0] if is_given else self._add(x.operator, *map(self, x.operands))
            self._slots[x.probe] = slot
        return self._slots[probe]

    def _add(self, operator: Operator, a: int, b: int) -> int:
        self.operations.append((operator.value, a, b))
        return self._first + len(self.operations) - 1
