"""The basic moves on a traced tensor. Each takes arguments that NumPy has accepted."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from memory import DataType
from memory.common.checks import Array, Ints
from memory.dtypes import BY_NUMPY
from primitives.plan.terms import Operation
from primitives.problem.chain import Link, why_no_cast

_ONE_BYTE = bytes(1)


class Recorder:
    """The links of one trace so far, and the name of the step that is being made."""

    def __init__(self) -> None:
        self.links: list[Link] = []
        self.label = ""
        self.is_open = True
        #: For each tensor, the keys that have indexed it, and None if anything else has seen it.
        self.uses: dict[int, list[Any]] = collections.defaultdict(list)

    def add(
        self, move: str, inputs: Sequence[Traced], shape: Ints, dtype: DataType, detail: Any = None
    ) -> Traced:
        places = []
        for x in inputs:
            places.append(x.index if x.recorder is self else -1)
        if -1 in places or not self.is_open:
            raise TypeError("a stand-in was kept from another call of a fused function")
        self.links.append(Link(move, tuple(places), shape, dtype, detail, self.label))
        return Traced(self, len(self.links) - 1, shape, dtype)

    def constant(self, value: Array) -> Traced:
        """An array with one value all over."""
        first = value[(slice(1),) * value.ndim] if value.ndim else value
        if not any(value.strides) or value.tobytes() == first.tobytes() * value.size:
            return self.add("constant", (), value.shape, data_type(value.dtype), first.tobytes())
        raise refusal(
            self.label, "an array that it captures must have one value: pass it as an argument"
        )


def refusal(operation: str, reason: str = "it is none of the moves that trace") -> TypeError:
    return TypeError(f"cannot fuse {operation}: {reason}")


def data_type(dtype: np.dtype[Any]) -> DataType:
    if dtype not in BY_NUMPY:
        remedy = ". NumPy reads 'f16' so: say np.float16" * (dtype.name == "float128")
        raise refusal(f"an array of {dtype}", f"that is none of the library's types{remedy}")
    return BY_NUMPY[dtype]


def hollow(shape: Ints) -> Array:
    """An array with no bytes behind it, on which NumPy checks arguments and works out shapes."""
    return np.ndarray(shape, np.bool_, _ONE_BYTE, 0, (0,) * len(shape))


class Traced:
    """A tensor in a chain."""

    __slots__ = ("dtype", "index", "recorder", "shape")

    def __init__(self, recorder: Recorder, index: int, shape: Ints, dtype: DataType) -> None:
        self.recorder, self.index, self.shape, self.dtype = recorder, index, shape, dtype

    def _then(self, move: str, shape: Ints, detail: Any = None) -> Traced:
        return self.recorder.add(move, (self,), shape, self.dtype, detail)

    def reshape(self, shape: Ints) -> Traced:
        return self if shape == self.shape else self._then("reshape", shape)

    def transpose(self, axes: Sequence[int]) -> Traced:
        if [*axes] == sorted(axes):
            return self
        return self._then("transpose", tuple([self.shape[axis] for axis in axes]), tuple(axes))

    def slice(self, ranges: dict[int, range]) -> Traced:
        """The indices in `ranges`, along the dims that have one."""
        taken = [ranges.get(dim, range(size)) for dim, size in enumerate(self.shape)]
        if taken == list(map(range, self.shape)):
            return self
        detail = tuple([(x.start if x else 0, x.step if len(x) > 1 else 1) for x in taken])
        return self._then("slice", tuple(map(len, taken)), detail)

    def flip(self, dims: Sequence[int]) -> Traced:
        return self.slice({dim: range(self.shape[dim])[::-1] for dim in dims})

    def broadcast(self, shape: Ints) -> Traced:
        ranked = self.reshape((1,) * (len(shape) - len(self.shape)) + self.shape)
        return ranked if ranked.shape == shape else ranked._then("broadcast", shape)

    def repeat(self, outside: Ints, inside: Ints) -> Traced:
        """Along each dim the whole so many times, and each element so many times."""
        sizes = list(zip(outside, self.shape, inside, strict=True))
        if {*outside, *inside} <= {1}:
            return self
        spread = self.reshape(tuple([n for size in self.shape for n in (1, size, 1)]))
        return spread.broadcast(sum(sizes, ())).reshape(tuple(map(math.prod, sizes)))

    def cast(self, dtype: DataType) -> Traced:
        if dtype is self.dtype:
            return self
        if reason := why_no_cast(self.dtype, dtype):
            raise refusal(f"{self.recorder.label} from {self.dtype.numpy} to {dtype.numpy}", reason)
        return self.recorder.add("cast", (self,), self.shape, dtype)

    def negate(self) -> Traced:
        return self._then("negate", self.shape)

    def apply(self, operation: Operation, operand: Traced) -> Traced:
        return self.recorder.add("apply", (self, operand), self.shape, self.dtype, operation.value)


def concat(parts: Sequence[Traced], axis: int) -> Traced:
    first = parts[0]
    if len(parts := [x for x in parts if x.shape[axis]] or parts[:1]) == 1:
        return parts[0]
    shape = (*first.shape[:axis], sum([x.shape[axis] for x in parts]), *first.shape[axis + 1 :])
    return first.recorder.add("concat", parts, shape, first.dtype, axis)
