"""A tensor that exists only as a recipe: a list of regions, each an affine map to its elements.

Along each dim a region has a *span*: indices from a start, in loops that nest like the digits of a
number. A loop's `dst` is its step in that index, and its other steps are those of a nest. So
moving a tensor only relabels spans, or cuts them in a few places, whatever its size.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from memory import MemoryDesc
from memory.common.checks import Ints
from memory.geometry.layout import place
from primitives.plan.loops import Loops, coarsened, resized
from primitives.plan.lower import byte_digits, cut
from primitives.plan.normalise import merge
from primitives.plan.steps import Loop


class Span(NamedTuple):
    """Indices along one dim, and what the first of them adds to the source's offset and cursors."""

    start: int
    loops: Loops = ()
    src: int = 0
    src_scale: int = 0
    dst_scale: int = 0

    def part(self, first: int, size: int) -> Span:
        """`size` steps of the outermost loop, from its step `first` on."""
        top, rest = self.loops[0], self.loops[1:]
        return self.moved(top, first, (resized(top, size), *rest) if size > 1 else rest)

    def moved(self, loop: Loop, steps: int, loops: Loops) -> Span:
        _, src, index, p, q = loop
        start, _, offset, a, b = self
        return Span(
            start + steps * index, loops, offset + steps * src, a + steps * p, b + steps * q
        )


class Region(NamedTuple):
    spans: tuple[Span, ...]
    #: What dims that are gone have added to the offset and the cursors.
    base: Span
    #: Where the elements come from, and what has happened to them. Moves leave it alone.
    element: Any


Regions: TypeAlias = Iterable[Region]

#: A move that cuts a span into more pieces gives up.
MAX_PIECES = 64

_ORIGIN = Span(0)


class TooManyPieces(Exception):
    """The move's factors do not nest with the tensor's, so its pieces would grow with the sizes."""


def of_source(desc: MemoryDesc, shape: Ints, element: Any) -> Iterator[Region]:
    """All of a tensor in memory. `shape` is its dims, or empty for one element."""

    def spans(dim: int, size: int) -> Iterator[Span]:
        digits = byte_digits(desc, dim)
        for first, steps in cut(0, size, digits, 0, ((1, 1),), 0):
            loops = tuple([Loop(n, src, index) for n, index, src, _ in steps if n > 1])
            yield Span(first, loops, place(first, digits))

    for choice in itertools.product(*itertools.starmap(spans, enumerate(shape))):
        yield Region(choice, _ORIGIN, element)


def uniform(shape: Ints, element: Any) -> Iterator[Region]:
    """A tensor that is one element all over."""
    if 0 not in shape:
        yield Region(tuple(map(_repeating, shape)), _ORIGIN, element)


def transposed(regions: Regions, axes: Ints) -> Iterator[Region]:
    for spans, base, element in regions:
        yield Region(tuple([spans[axis] for axis in axes]), base, element)


def shifted(regions: Regions, dim: int, distance: int) -> Iterator[Region]:
    return _along(regions, dim, lambda span: [span._replace(start=span.start + distance)])


def broadcast(regions: Regions, dim: int, size: int) -> Iterator[Region]:
    """A dim of size 1, repeated."""
    return _along(regions, dim, lambda x: [x._replace(loops=_repeating(size).loops)][:size])


def sliced(regions: Regions, dim: int, start: int, count: int, step: int) -> Iterator[Region]:
    """`count` indices from `start` on, `step` apart."""
    low = min(start, start + (count - 1) * step)
    stride = abs(step)
    first, phase = divmod(low, stride)

    def pieces(span: Span) -> Iterator[Span]:
        # Whole periods, so that the last index is no piece of its own.
        for inside in _within(span, low - phase, low - phase + count * stride) if count else ():
            for taken in _every(inside, stride, phase):
                taken = taken._replace(start=taken.start - first)
                yield taken if step > 0 else _flipped(taken, count)

    return _along(regions, dim, pieces)


def reshaped(regions: Regions, old: Ints, new: Ints) -> Iterator[Region]:
    """Runs of dims that hold equally many elements are merged, and then divided anew."""
    runs, i, j = [], 0, 0
    ins, outs = ([dim for dim, n in enumerate(shape) if n != 1] for shape in (old, new))
    while i < len(ins) and 0 not in old:
        run, i, j = ([ins[i]], [new[outs[j]]]), i + 1, j + 1
        while (held := math.prod([old[dim] for dim in run[0]])) != math.prod(run[1]):
            if held < math.prod(run[1]):
                run[0].append(ins[i])
                i += 1
            else:
                run[1].append(new[outs[j]])
                j += 1
        runs.append(run)
    for spans, base, element in regions:
        for span, size in zip(spans, old, strict=True):
            base = _sum(base, span, 1) if size == 1 else base
        choices = []
        for dims, sizes in runs:
            merged = spans[dims[0]]
            for dim in dims[1:]:
                merged = _sum(merged, spans[dim], old[dim])
            choices.append(_digits(merged, sizes[1:]))
        for choice in itertools.product(*choices):
            parts = itertools.chain.from_iterable(choice)
            yield Region(tuple([_ORIGIN if n == 1 else next(parts) for n in new]), base, element)


def placed(regions: Regions, desc: MemoryDesc) -> Iterator[tuple[Span, Any]]:
    """Each element with one span for all dims, whose index is the byte offset in a destination."""
    layouts = [byte_digits(desc, dim)[::-1] for dim in range(desc.ndim)]
    radices = [[a // b for (a, _), (b, _) in itertools.pairwise(x)] for x in layouts]
    strides = [stride for layout in layouts for _, stride in layout]
    for spans, base, element in regions:
        for choice in itertools.product(*map(_digits, spans, radices)):
            whole = base
            for span, stride in zip(itertools.chain(*choice), strides, strict=False):
                whole = _sum(span, whole, stride)
            yield whole, element


def _along(
    regions: Regions, dim: int, change: Callable[[Span], Iterable[Span]]
) -> Iterator[Region]:
    for spans, base, element in regions:
        for span in change(spans[dim]):
            yield Region((*spans[:dim], span, *spans[dim + 1 :]), base, element)


def _repeating(size: int) -> Span:
    return Span(0, (Loop(size, 0, 1),) * (size > 1))


def _extent(loops: Iterable[Loop]) -> int:
    """How far the last index lies from the first."""
    return sum([(loop.size - 1) * loop.dst for loop in loops])


def _sum(outer: Span, inner: Span, factor: int) -> Span:
    """The indices `outer * factor + inner`."""
    scaled = [Loop(n, src, index * factor, p, q) for n, src, index, p, q in outer.loops]
    offsets = outer.src + inner.src, outer.src_scale + inner.src_scale
    loops = merge([*scaled, *inner.loops])
    return Span(
        outer.start * factor + inner.start, loops, *offsets, outer.dst_scale + inner.dst_scale
    )


def _flipped(span: Span, size: int) -> Span:
    last = span
    for loop in span.loops:
        last = last.moved(loop, loop.size - 1, ())
    loops = tuple([Loop(n, -src, index, -p, -q) for n, src, index, p, q in span.loops])
    return last._replace(start=size - 1 - last.start, loops=loops)


def _within(span: Span, low: int, high: int) -> Iterator[Span]:
    """Its indices from `low` up to `high`: whole steps of the outermost loop, and two cut ones."""
    last = span.start + _extent(span.loops)
    if low <= span.start and last < high:
        yield span
    elif low <= last and span.start < high:
        n, step, extent = span.loops[0].size, span.loops[0].dst, _extent(span.loops[1:])
        first = max(-((span.start - low) // step), 0)
        stop = min(max((high - 1 - extent - span.start) // step + 1, 0), n)
        if first < stop:
            yield span.part(first, stop - first)
        for i in sorted({first - 1, stop}):
            yield from _within(span.part(i, 1), low, high) if 0 <= i < n else ()


def _every(span: Span, step: int, phase: int) -> Iterator[Span]:
    """The quotients of those indices that leave the remainder `phase`."""
    if len(span.loops) != 1:
        for quotient, rest in _divided(span, step):
            for hit in _within(rest, phase, phase + 1):
                yield _sum(quotient, hit._replace(start=0), 1)
        return
    (loop,), lack = span.loops, phase - span.start
    period = step // (common := math.gcd(loop.dst, step))
    first = lack // common * pow(loop.dst // common, -1, period) % period
    if not lack % common and (size := -((first - loop.size) // period)) > 0:
        taken = coarsened(loop, period)._replace(size=size, dst=loop.dst // common)
        moved = span.moved(loop, first, (taken,) * (size > 1))
        yield moved._replace(start=moved.start // step)


def _digits(span: Span, radices: Sequence[int]) -> Iterator[tuple[Span, ...]]:
    """The index as a number whose lower digits have these radices."""
    if not radices:
        yield (span,)
        return
    for quotient, rest in _divided(span, radices[-1]):
        yield from ((*higher, rest) for higher in _digits(quotient, radices[:-1]))


def _divided(span: Span, size: int) -> Iterator[tuple[Span, Span]]:
    """The quotient and the remainder of its indices."""
    for count, (start, loops, *offsets) in enumerate(_without_carries(span, size)):
        if count == MAX_PIECES:
            raise TooManyPieces
        high = tuple([x._replace(dst=x.dst // size) for x in loops if not x.dst % size])
        low = tuple([x for x in loops if x.dst % size])
        yield Span(start // size, high, *offsets), Span(start % size, low)


def _without_carries(span: Span, size: int) -> Iterator[Span]:
    """Pieces in which each loop steps either by whole blocks of `size`, or within one."""
    if span.start % size + _extent([x for x in span.loops if x.dst % size]) < size:
        yield span
        return
    top, rest = span.loops[0], span.loops[1:]
    period = size // math.gcd(top.dst, size)
    head = min(-(-(-span.start % size) // top.dst), top.size) if period > 1 else 0
    if (repeats := (top.size - head) // period) and top.size > period:
        outer = (resized(coarsened(top, period), repeats),) * (repeats > 1)
        for piece in _without_carries(span.part(head, period), size):
            yield piece._replace(loops=outer + piece.loops)
        tail = head + repeats * period
        for first, n in (0, head), (tail, top.size - tail):
            yield from _without_carries(span.part(first, n), size) if n else ()
        return
    first, extent = 0, _extent([x for x in rest if x.dst % size])
    while first < top.size:
        room = size - (span.start + first * top.dst) % size - extent
        n = min(max(-(-room // top.dst), 1), top.size - first)
        yield from _without_carries(span.part(first, n), size)
        first += n
