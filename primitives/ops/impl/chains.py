"""From a chain to plans: one, unless a step forces a tensor in between."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from memory import DataType, MemoryDesc
from memory.common.checks import Array
from memory.dtypes import REALS
from primitives.plan import Action, Nest, lower_padding, normalise, regions
from primitives.plan.regions import Region, TooManyPieces
from primitives.plan.terms import MAX_TERMS, Cursor, Operation, Term, pack
from primitives.problem.chain import Chain, Link, keeps_values

#: A tensor may have so many regions, and four more for each link and each region of a source.
_FEW_REGIONS = 256
_ROUND, _WIDEN = Term(Operation.ROUND), Term(Operation.WIDEN)

T = TypeVar("T")


class Stage(NamedTuple):
    """Nests that write one tensor in between, or an operand. Later ones read it as a source."""

    dst: MemoryDesc
    nests: list[Nest]
    #: The step that forced it and why, or for an operand its first column among the parameters.
    reason: str | int


class _Element(NamedTuple):
    """What a region's elements are: a source's, after some terms, or else the constant `value`."""

    source: int | None
    value: bytes = b""
    terms: tuple[Term, ...] = ()
    #: Whether f32 would not do for the terms.
    is_wide: bool = False
    #: Whether the last cast has rounded to a type in which no term can work.
    is_final: bool = False


class _Forced(Exception):
    """The step cannot be done to regions as they are, and says why."""


class Lowering:
    """`stages` run in order, and then `nests` write the destinations."""

    def __init__(
        self, chain: Chain, srcs: Sequence[MemoryDesc], dsts: Sequence[MemoryDesc]
    ) -> None:
        self._links, self._sources = chain.links, list(srcs)
        self._values = [-1.0]  # For a negation.
        #: The first column of each operand's link, and of each constant's bytes.
        self._columns: dict[int | bytes, int] = {}
        self._tensors: list[list[Region]] = []
        self._most = _FEW_REGIONS + 4 * len(chain.links)
        self.stages: list[Stage] = []
        self.nests: list[Nest] = []
        with np.errstate(all="ignore"):
            for link in chain.links:
                self._tensors.append(self._attempt(link, getattr(self, f"_{link.move}")))
        for j, (result, dst) in enumerate(zip(chain.results, dsts, strict=True)):
            last = Link("write", (result,), dst.dims, dst.dtype, j, f"the layout of result {j}")
            self.nests += self._attempt(
                last, lambda x: self._nests(x.inputs[0], dsts[x.detail], x.detail)
            )
            self.nests += lower_padding(dst, dst_index=j)

    def _attempt(self, link: Link, make: Callable[[Link], Iterator[T]]) -> list[T]:
        """What a step gives: from its inputs as they are, or else from tensors in between."""
        try:
            made = make(link)
            found = list(itertools.islice(made, self._most + 1))
            if len(found) <= self._most:
                return found
            reason = "it would take too many pieces"
        except TooManyPieces:
            reason = "its factors do not nest with those before it"
        except _Forced as forced:
            reason = str(forced)
        for i in dict.fromkeys(link.inputs if link.move == "concat" else link.inputs[:1]):
            if len(self._tensors[i]) > 1 or link.move != "concat":
                self._store(i, f"{link.label}, since {reason}")
        return list(make(link))

    def _store(self, i: int, reason: str) -> None:
        link = self._links[i]
        flat = MemoryDesc((math.prod(link.shape),), link.dtype)
        self.stages.append(Stage(flat, list(self._nests(i, flat, 0)), reason))
        whole = regions.of_source(flat, flat.dims, _Element(len(self._sources)))
        self._tensors[i] = list(regions.reshaped(whole, flat.dims, link.shape))
        self._sources.append(flat)

    def _nests(self, i: int, dst: MemoryDesc, index: int) -> Iterator[Nest]:
        for span, element in regions.placed(
            regions.reshaped(self._tensors[i], self._links[i].shape, dst.dims), dst
        ):
            action, value = self._action(element, dst.dtype)
            cursors = span.src_scale, span.dst_scale
            yield normalise(
                Nest(
                    action, element.source, index, span.src, span.start, span.loops, *cursors, value
                )
            )

    def _action(self, element: _Element, target: DataType) -> tuple[Action, bytes]:
        if element.source is None:
            return Action.FILL, element.value
        source, terms = self._sources[element.source].dtype, element.terms
        has_wide_end = 8 in (source.itemsize, target.itemsize)
        if not (element.is_wide or has_wide_end):
            terms = tuple([term for term in terms if term != _ROUND])
        elif target is DataType.f32 and terms[-1:] == (_ROUND,):
            terms = terms[:-1]
        if source is DataType.bool and target is not source:  # No engine is asked to cast one.
            terms = terms or (_ROUND,)
        if terms := (_WIDEN,) * (element.is_wide and not has_wide_end) + terms:
            return Action.COMPUTE, pack(terms)
        return Action.COPY if source is target else Action.CAST, b""

    # The moves

    def _source(self, link: Link) -> Iterator[Region]:
        found = list(
            regions.of_source(self._sources[link.detail], link.shape, _Element(link.detail))
        )
        self._most += 4 * len(found)
        return iter(found)

    def _constant(self, link: Link) -> Iterator[Region]:
        """As a tensor it has one value. An operand's go among the parameters."""
        return regions.uniform(link.shape, _Element(None, link.detail[: link.dtype.itemsize]))

    def _input(self, link: Link) -> tuple[list[Region], Link]:
        return self._tensors[link.inputs[0]], self._links[link.inputs[0]]

    def _reshape(self, link: Link) -> Iterator[Region]:
        found, before = self._input(link)
        return regions.reshaped(found, before.shape, link.shape)

    def _transpose(self, link: Link) -> Iterator[Region]:
        return regions.transposed(self._input(link)[0], link.detail)

    def _slice(self, link: Link) -> Iterator[Region]:
        tensor, before = self._input(link)
        found = iter(tensor)
        for dim, ((start, step), count) in enumerate(zip(link.detail, link.shape, strict=True)):
            if (step, count) != (1, before.shape[dim]):
                found = regions.sliced(found, dim, start, count, step)
        return found

    def _broadcast(self, link: Link) -> Iterator[Region]:
        tensor, before = self._input(link)
        found = iter(tensor)
        for dim, size in enumerate(link.shape):
            found = found if size == before.shape[dim] else regions.broadcast(found, dim, size)
        return found

    def _concat(self, link: Link) -> Iterator[Region]:
        start = 0
        for i in link.inputs:
            yield from regions.shifted(self._tensors[i], link.detail, start)
            start += self._links[i].shape[link.detail]

    # The arithmetic

    def _cast(self, link: Link) -> Iterator[Region]:
        tensor, before = self._input(link)
        loses = not keeps_values(before.dtype, link.dtype)
        for region in tensor:
            element = region.element
            if element.source is None:
                element = _Element(None, _array(element, before).astype(link.dtype.numpy).tobytes())
            elif link.dtype is DataType.f32 and loses:
                element = _extended(element, _ROUND)
            elif loses or link.dtype is DataType.f64:
                # What f32 cannot hold must not pass through it, and be rounded twice.
                fits = _ROUND in element.terms or keeps_values(
                    self._sources[element.source].dtype, DataType.f32
                )
                element = _extended(element, is_wide=not fits)
                element = element._replace(is_final=link.dtype is not DataType.f64)
            else:
                element = _extended(element)
            yield region._replace(element=element)

    def _negate(self, link: Link) -> Iterator[Region]:
        for region in self._input(link)[0]:
            if (element := region.element).source is None:
                element = _Element(None, np.negative(_array(element, link)).tobytes())
            else:  # Rounding is the same on both sides of zero, so it may come afterwards.
                negated = _extended(element._replace(is_final=False), Term(Operation.MULTIPLY))
                element = negated._replace(is_final=element.is_final)
            yield region._replace(element=element)

    def _apply(self, link: Link) -> Iterator[Region]:
        operand, is_wide = self._links[link.inputs[1]], link.dtype is DataType.f64
        column = self._load(link.inputs[1])
        axis = next((dim for dim, size in enumerate(operand.shape) if size > 1), None)
        for region in self._input(link)[0]:
            if region.element.source is None:
                region = self._as_computed(region, link)
            term = Term(Operation(link.detail), Cursor.NONE, column)
            if axis is not None:
                region, term = _with_cursor(region, axis, term)
            terms = [term] if is_wide else [term, _ROUND]
            yield region._replace(element=_extended(region.element, *terms, is_wide=is_wide))

    def _as_computed(self, region: Region, link: Link) -> Region:
        """A constant as terms, which replace some source's first element."""
        usable = (i for i, x in enumerate(self._sources) if x.size and x.dtype in REALS)
        if (source := next(usable, None)) is None:
            raise _Forced("a constant has no source to stand on")
        column = self._columns.setdefault(region.element.value, len(self._values))
        if column == len(self._values):
            self._values.append(_array(region.element, link).item())
        return region._replace(
            element=_Element(source, terms=(Term(Operation.REPLACE, Cursor.NONE, column),))
        )

    def _load(self, i: int) -> int:
        """An operand's first column. One that each call brings is written there by a stage."""
        link = self._links[i]
        if i not in self._columns:
            self._columns[i], size = len(self._values), math.prod(link.shape)
            if link.move == "constant":
                self._values += np.resize(
                    np.frombuffer(link.detail, link.dtype.numpy), size
                ).tolist()
            else:
                wide = MemoryDesc((size,), DataType.f64)
                self.stages.append(Stage(wide, list(self._nests(i, wide, 0)), self._columns[i]))
                self._values += [0.0] * size
        return self._columns[i]

    @property
    def parameters(self) -> Array:
        """The operands of the terms. Those that each call brings are left at 0."""
        table = np.zeros((2, len(self._values)))
        table[0] = self._values
        return table


def _array(element: _Element, link: Link) -> Array:
    return np.frombuffer(element.value, link.dtype.numpy)


def _extended(element: _Element, *terms: Term, is_wide: bool = False) -> _Element:
    if element.is_final:
        raise _Forced("a value that was rounded to fewer than 32 bits goes on")
    if len(element.terms) + len(terms) >= MAX_TERMS:
        raise _Forced("one pass has no room for more arithmetic")
    return element._replace(terms=element.terms + terms, is_wide=element.is_wide or is_wide)


def _with_cursor(region: Region, axis: int, term: Term) -> tuple[Region, Term]:
    """The region with a cursor that follows its index along `axis`, and a term that reads it."""
    spans, used = region.spans, {term.cursor for term in region.element.terms}
    along = spans[axis]
    if not along.loops:
        return region, term._replace(column=term.column + along.start)
    for cursor, field in (Cursor.SRC_SCALE, "src_scale"), (Cursor.DST_SCALE, "dst_scale"):
        if cursor not in used:
            loops = tuple([loop._replace(**{field: loop.dst}) for loop in along.loops])
            along = along._replace(loops=loops, **{field: along.start})
            spans = (*spans[:axis], along, *spans[axis + 1 :])
            return region._replace(spans=spans), term._replace(cursor=cursor)
        steps = [
            (getattr(x, field), x.dst * (dim == axis))
            for dim, span in enumerate(spans)
            for x in span.loops
        ]
        if all(step == wanted for step, wanted in steps):
            at = sum([getattr(span, field) for span in (region.base, *spans)])
            return region, Term(term.operation, cursor, term.column + along.start - at)
    raise _Forced("its operand runs along a third axis")
