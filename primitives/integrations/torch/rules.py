"""PyTorch's rules for the type and the layout of a concat's result."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from memory import DataType
from memory.common.checks import MAX_DIMS, Ints
from memory.dtypes import PACKED, REALS
from memory.geometry.layout import dense_strides

DTYPES: dict[torch.dtype, DataType] = {
    getattr(torch, t.numpy.name): t for t in DataType if t not in PACKED
}
_FROM_NUMPY = {ours.numpy: theirs for theirs, ours in DTYPES.items()}

#: A tensor's type, dims and strides. The strides may count elements or bytes.
Layout: TypeAlias = tuple[np.dtype[Any], Ints, Ints]


class Result(NamedTuple):
    """The tensor that `torch.cat` would allocate."""

    dtype: torch.dtype
    dims: Ints
    strides: Ints


@functools.lru_cache(256)
def result_of(dim: int, *layouts: Layout) -> Result | None:
    """None for a call that is PyTorch's: an error, a skipped `(0,)`, or a cast that may round."""
    dtypes, shapes, _ = zip(*layouts, strict=True)
    rank = len(shapes[0])
    if not -rank <= dim < rank <= MAX_DIMS:
        return None
    dim %= rank
    rest = {(len(shape), shape[:dim], shape[dim + 1 :]) for shape in shapes}
    if len(rest) > 1 or (dtype := _promoted(dtypes)) is None:
        return None
    _, head, tail = rest.pop()
    dims = (*head, sum([shape[dim] for shape in shapes]), *tail)
    last = all(is_channels_last(shape, strides) for _, shape, strides in layouts)
    return Result(dtype, dims, dense_strides(dims, _order(rank) if last else range(rank), ()))


def is_channels_last(dims: Ints, strides: Ints) -> bool:
    """Whether each dim, in that order, steps over the one inside it. There may be gaps."""
    if len(dims) not in (4, 5) or 0 in dims or not strides[1]:
        return False
    order = _order(len(dims))
    spans = [dims[d] * strides[d] for d in order[1:]]
    # Where an image is a single element, nothing tells the layouts apart.
    return spans[0] != strides[1] and all(map(operator.le, spans, [strides[d] for d in order]))


def _order(rank: int) -> Ints:
    return 0, *range(2, rank), 1


def _promoted(dtypes: Sequence[np.dtype[Any]]) -> torch.dtype | None:
    if len(set(dtypes)) == 1:
        return _FROM_NUMPY[dtypes[0]]
    try:
        dtype = functools.reduce(torch.promote_types, [_FROM_NUMPY[t] for t in dtypes])
    except RuntimeError:
        return None
    safe = all(DataType(t) in REALS and np.can_cast(t, DTYPES[dtype].numpy) for t in dtypes)
    return dtype if safe else None
