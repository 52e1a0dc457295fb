"""Run-time dims: a problem's tensors with formulas in place of what each call brings.

Strides that are a call's own keep loops from merging, yet most calls lay their tensors out as
described. So there are two forms. The *tight* one assumes that what was described as contiguous
still is, from the run-time dims inward. The *loose* one assumes nothing.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, SupportsIndex, TypeAlias

from memory import MemoryDesc
from memory.common.checks import Ints, IntsLike, integers, name_among
from memory.geometry.layout import outer_dims, stride_order
from primitives.errors import Unimplemented
from primitives.plan import Scales
from primitives.plan.formulas import Values, argument, layouts
from primitives.problem.placements import Placement
from primitives.problem.problem import Problem
from primitives.problem.validation import require_writable

Descs: TypeAlias = tuple[MemoryDesc, ...]
#: Takes a dim and each tensor's own size in it, sources first. Gives the sizes that they must have.
Tie: TypeAlias = Callable[[int, Sequence[int]], Sequence[int]]


def read_runtime_dims(given: IntsLike | SupportsIndex, rank: int) -> Ints:
    """The dims in order, each once."""
    is_one = hasattr(given, "__index__") and not isinstance(given, Iterable)
    dims = integers("runtime_dims", [given] if is_one else given)  # type: ignore[arg-type, list-item]
    for dim in dims:
        if not -rank <= dim < rank:
            raise ValueError(f"runtime_dims has {dim}, but the tensors have {rank} dims")
    return tuple(sorted({dim % rank for dim in dims}))


def alike(dim: int, sizes: Sequence[int]) -> Sequence[int]:
    """The tie of tensors that all have the first one's size."""
    return [sizes[0]] * len(sizes)


def summed(axis: int, whole: int, dim: int, sizes: Sequence[int]) -> Sequence[int]:
    """The tie of parts that lie side by side along `axis` in the tensor `whole`."""
    if dim != axis:
        return alike(dim, sizes)
    parts = [*sizes[:whole], *sizes[whole + 1 :]]
    return [*parts[:whole], sum(parts), *parts[whole:]]


class Fit(NamedTuple):
    """A problem with run-time dims, as one call has it."""

    problem: Problem
    values: Values
    is_tight: bool


class RuntimeDims:
    """The forms of one problem. `axis` is a dim from which an operation wants contiguous runs."""

    def __init__(
        self,
        problem: Problem,
        dims: Ints,
        pitched: Ints,
        tie: Tie,
        axis: int | None,
        own_dim: Callable[[int, int], int | None],
    ) -> None:
        self.dims, self._problem, self._tie = dims, problem, tie
        self._described = descs = problem.srcs + problem.dsts
        firsts = list(itertools.accumulate([2 * desc.ndim for desc in descs[:-1]], initial=0))
        #: For each run-time dim, the tensors that have it, and which of their own dims it is.
        self._places = {
            dim: [(i, own) for i in range(len(descs)) if (own := own_dim(i, dim)) is not None]
            for dim in dims
        }
        sizes, free = [list(desc.dims) for desc in descs], [set(pitched) for _ in descs]
        for dim, places in self._places.items():
            self._require_free(dim)
            # A size described as 1 would lose its loop, though a call may have 0.
            described = [(firsts[i] + own, descs[i].dims[own]) for i, own in places]
            given = [n and argument(slot, max(n, 2), n) for slot, n in described]
            for (i, own), size in zip(places, tie(dim, given), strict=True):
                sizes[i][own] = size
                free[i].add(own)
        tensors = list(zip(descs, map(tuple, sizes), firsts, free, strict=True))
        self.tight = tuple([_opened(*tensor, {*tensor[3], axis}) for tensor in tensors])
        self.loose = tuple([_opened(*tensor, set()) for tensor in tensors])
        #: Those of the loose form, once an operation has made them.
        self.placements: Iterable[Placement] = ()

    def _require_free(self, dim: int) -> None:
        arithmetic = self._problem.arithmetic
        scales = dict(enumerate(arithmetic.src_scales if arithmetic else ()))
        scales.update(
            enumerate(arithmetic.dst_scales if arithmetic else (), len(self._problem.srcs))
        )
        if max([self._described[i].dims[own] for i, own in self._places[dim]]) == 1:
            raise Unimplemented(
                f"run-time dim {dim} is described with size 1, not with its largest"
            )
        for i, own in self._places[dim]:
            desc = self._described[i]
            if any(blocked == own for blocked, _ in desc.inner_blocks):
                raise Unimplemented(f"run-time dim {dim} is blocked in {self._name(i)} ({desc})")
            is_innermost = desc.tile == desc.strides[own] == 1 and 1 not in desc.strides[own + 1 :]
            if desc.dtype.bits == 4 and is_innermost:
                raise Unimplemented(
                    f"run-time dim {dim} is the innermost of {self._name(i)} ({desc}), "
                    "whose elements share bytes"
                )
            if scales.get(i, Scales()).axis == own:
                raise Unimplemented(
                    f"run-time dim {dim} has the scales of {self._name(i)} along it"
                )

    def _name(self, i: int) -> str:
        srcs, dsts = self._problem.srcs, self._problem.dsts
        if i < len(srcs):
            return name_among("source", i, srcs)
        return name_among("destination", i - len(srcs), dsts)

    def aligned(self, i: int, desc: MemoryDesc) -> MemoryDesc:
        """Tensor `i` of a call in the described rank, from which only dims of size 1 may differ."""
        form = self.loose[i]
        if desc.ndim == form.ndim:
            return desc
        spare, sizes = desc.ndim - form.ndim + form.dims.count(1), []
        for n in desc.dims:
            if n == 1 and spare > 0:
                spare -= 1
            else:
                sizes.append(n)
        if spare:
            raise ValueError(
                f"{self._name(i)} has dims {desc.dims}, "
                f"but its descriptor has {self._described[i].dims}"
            )
        return desc.reshape([1 if n == 1 else sizes.pop(0) for n in form.dims])

    def _tied(self, shapes: Sequence[Sequence[int]]) -> Iterator[tuple[int, int, int]]:
        """Each tensor, run-time dim of its own and due size, given the shapes of the first ones."""
        for dim, places in self._places.items():
            sizes = [shapes[i][own] if i < len(shapes) else -1 for i, own in places]
            for (i, own), size in zip(places, sizes, strict=True):
                if size > (most := self._described[i].dims[own]):
                    raise ValueError(
                        f"{self._name(i)} has size {size} in dim {own}, "
                        f"but was described with at most {most}"
                    )
            yield from ((*place, n) for place, n in zip(places, self._tie(dim, sizes), strict=True))

    def results(self, shapes: Sequence[Sequence[int]]) -> Descs:
        """The destinations that fit sources of these shapes."""
        dims = [list(desc.dims) for desc in self._problem.dsts]
        for i, dim, size in self._tied(shapes):
            if size < 0:
                raise ValueError(f"dst must be given: it alone says its sizes in dim {dim}")
            if i >= len(shapes):
                dims[i - len(shapes)][dim] = size
        return tuple(map(resized, self._problem.dsts, map(tuple, dims)))

    def fit(self, descs: Sequence[MemoryDesc]) -> Fit:
        """Refuse sizes that are too large or disagree. The rest is for the problem's own checks."""
        shapes, count = [desc.dims for desc in descs], len(self._problem.srcs)
        for i, dim, size in self._tied(shapes):
            if shapes[i][dim] != size:
                raise ValueError(
                    f"{self._name(i)} has size {shapes[i][dim]} in dim {dim}, "
                    f"but the other arguments call for {size}"
                )
        for i in range(count, len(descs)):
            require_writable(self._name(i), descs[i])
        values = Values(layouts(descs))
        expected = tuple(map(values.desc, self.loose))
        # A source may come as its window of the destination, whose strides say nothing of its own.
        as_windows = [
            resized(self._described[i], x.dims)
            if x._structure[1:4] == descs[-1]._structure[1:4]
            and i < count
            and not x.matches(expected[i])
            else x
            for i, x in enumerate(descs)
        ]
        if any(map(operator.is_not, as_windows, descs)):
            values = Values(layouts(as_windows))
            expected = tuple(map(values.desc, self.loose))
        is_tight = all(
            values(stride) == given or n < 2 or not desc.size
            for form, desc in zip(self.tight, expected, strict=True)
            for stride, given, n in zip(form.strides, desc.strides, desc.outer_dims, strict=True)
        )
        boxes = [Placement(*box[:2], *map(values.all, box[2:])) for box in self.placements]
        problem = Problem(expected[:count], expected[count:], None, boxes, self._problem.arithmetic)
        return Fit(problem, values, is_tight)


def _outwards(desc: MemoryDesc) -> Iterator[tuple[int, int]]:
    """The dims, innermost first, each with the elements between its steps and the inner dims'."""
    span = desc.tile
    for dim in reversed(stride_order(desc.strides, desc.outer_dims)):
        stride, n = abs(desc.strides[dim]), desc.outer_dims[dim]
        yield dim, stride - span
        span = stride * n if stride and n > 1 else span


def _opened(
    desc: MemoryDesc, sizes: Ints, first: int, dims: set[int], assumed: set[int | None]
) -> MemoryDesc:
    """With formulas for `sizes`. Strides keep their pattern from the `assumed` dims inward."""
    strides, outer = list(desc.strides), outer_dims(sizes, desc.inner_blocks)
    assumed, span, inside = assumed - {None}, desc.tile, True
    for dim, gap in _outwards(desc):
        stride, n = strides[dim], outer[dim]
        keeps = bool(assumed and stride)  # A broadcast's loop must not be taken for an idle one.
        if not (n == 1 or stride == 1 or (inside and (dim not in dims or keeps))):
            own = argument(first + desc.ndim + dim, stride)
            strides[dim] = own if gap or not keeps else span if stride > 0 else -span
        if stride and n != 1:
            span = (strides[dim] if stride > 0 else -strides[dim]) * n
        assumed.discard(dim)
        inside &= dim not in dims
    return _form(desc, sizes, strides)


def fixed_strides(desc: MemoryDesc) -> tuple[int | None, ...]:
    """Its strides, but None from the first gap between rows outward, and 0 where they are idle."""
    strides: list[int | None] = [
        stride * (n > 1) for stride, n in zip(desc.strides, desc.dims, strict=True)
    ]
    is_inside, has_gaps = True, False
    for dim, gap in _outwards(desc):
        if strides[dim]:
            has_gaps |= bool(gap) and not is_inside
            strides[dim], is_inside = None if has_gaps else strides[dim], False
    return tuple(strides)


def with_free_gaps(descs: Sequence[MemoryDesc]) -> list[MemoryDesc]:
    """The tensors of a call, with each call's own strides wherever `fixed_strides` has None."""
    forms, first = [], 0
    for desc in descs:
        first += desc.ndim
        strides = [
            argument(first + dim, desc.strides[dim]) if stride is None else stride
            for dim, stride in enumerate(fixed_strides(desc))
        ]
        forms.append(_form(desc, desc.dims, strides))
        first += desc.ndim
    return forms


def _form(desc: MemoryDesc, sizes: Ints, strides: Sequence[int]) -> MemoryDesc:
    form = object.__new__(MemoryDesc)
    padding = zip(sizes, desc.padded_dims, desc.dims, strict=True)
    vars(form).update(
        vars(desc),
        dims=sizes,
        strides=tuple(strides),
        outer_dims=outer_dims(sizes, desc.inner_blocks),
        padded_dims=tuple([n + padded - described for n, padded, described in padding]),
        size=math.prod(sizes),
        _structure=(sizes, desc.dtype, tuple(strides), desc.inner_blocks, desc._half),
    )
    return form


def resized(desc: MemoryDesc, dims: Ints) -> MemoryDesc:
    """Other sizes in the same layout: the order of the dims stays, and so do flips and gaps."""
    strides, outer = list(desc.strides), outer_dims(dims, desc.inner_blocks)
    span, inside = desc.tile, True
    for dim, gap in _outwards(desc):
        if not inside and strides[dim] not in (0, 1):
            strides[dim] = (span + abs(gap)) * (1 if strides[dim] > 0 else -1)
        if strides[dim] and desc.outer_dims[dim] > 1:
            span = abs(strides[dim]) * max(outer[dim], 1)
        inside &= dims[dim] == desc.dims[dim]
    return desc._with(dims, tuple(strides))
