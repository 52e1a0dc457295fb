"""A traced function, as data: the few basic moves that all of NumPy's are made of."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from memory import DataType
from memory.common.checks import Ints
from memory.dtypes import INTEGERS, REALS

_finfo: Any = ml_dtypes.finfo


class Link(NamedTuple):
    """One tensor of a chain, made by a `move` from earlier ones. Pickles hold these as tuples.

    | `move` | `detail` |
    | --- | --- |
    | source | Its index among the sources |
    | constant | The bytes of its elements, which run along one dim at most |
    | reshape, broadcast, cast, negate | None: the shape and the type say it all |
    | transpose | The input's dim for each of its own |
    | slice | For each dim the first index and the step |
    | concat | The axis |
    | apply | The `Operation`'s number. The second input is its operand, in f64 and of its rank |
    """

    move: str
    inputs: Ints
    shape: Ints
    dtype: DataType
    detail: Any
    #: The user's name for the step, for `explain()`.
    label: str


class Chain(NamedTuple):
    """Links in the order of their making, each of which a result needs."""

    links: tuple[Link, ...]
    results: Ints

    def pruned(self) -> Chain:
        needed = set(self.results)
        for i in reversed(range(len(self.links))):
            needed.update(self.links[i].inputs if i in needed else ())
        if len(needed) == len(self.links):
            return self
        places = {old: new for new, old in enumerate(sorted(needed))}
        links = [self.links[i] for i in places]
        links = [x._replace(inputs=tuple([places[i] for i in x.inputs])) for x in links]
        return Chain(tuple(links), tuple([places[i] for i in self.results]))


@functools.cache
def keeps_values(source: DataType, target: DataType) -> bool:
    """Whether every value of a real type, or of bool, is one of another's."""
    if source is DataType.bool:
        return True
    if source in INTEGERS and target in INTEGERS:
        return bool(np.can_cast(source.numpy, target.numpy, "safe"))
    if target in INTEGERS:
        return False
    if source in INTEGERS:
        bits = 8 * source.itemsize - (source.numpy.kind == "i")
        return bool(bits <= _finfo(target.numpy).nmant + 1)
    ins, outs = _finfo(source.numpy), _finfo(target.numpy)
    return bool(ins.nmant <= outs.nmant and ins.nexp <= outs.nexp)


def why_no_cast(source: DataType, target: DataType) -> str:
    """Why a plan cannot cast exactly as NumPy does, if it cannot."""
    if target not in REALS or source not in {*REALS, DataType.bool}:
        return "only real types and bool convert, and only to real types"
    if target in INTEGERS and not keeps_values(source, target):
        return "NumPy would truncate or wrap"
    if source in INTEGERS and source.itemsize == 8 and target in (DataType.f32, DataType.bf16):
        return "it would round twice: cast to float64 first"
    return ""
