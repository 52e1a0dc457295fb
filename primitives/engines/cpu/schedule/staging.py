"""Layouts in the thread's staging buffer, which turn one hard move into two easy ones."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence

from memory.common.checks import Ints
from primitives.engines.cpu.native import STAGING, STAGING_BYTES
from primitives.engines.cpu.schedule.nests import DST, NEITHER, SRC, TiledNest, dst_of
from primitives.engines.cpu.schedule.passes import Pass
from primitives.engines.cpu.schedule.processor import LINE
from primitives.plan import Loop
from primitives.plan.loops import count, new, side_by_side


def detours(nest: TiledNest, start: int) -> Iterator[tuple[TiledNest, TiledNest, int]]:
    """For each new middle layout: the nest to there, the nest from there, and the layout's end.

    A conversion goes in one side's order, and leaves a move of the other side's type. For a move,
    the layout is one side's order with the other side's innermost one to three loops moved inside.
    """
    _, ins, outs, _, _ = zip(*(loops := nest.loops), strict=True)
    read = [k for k, loop in enumerate(loops) if loop.src or any(loop[3:])]  # Not broadcasts.
    written = range(len(loops)) if nest.conversion else read
    src, dst = _order(loops, read, SRC), _order(loops, written, DST)
    if nest.conversion:  # The narrower type is the cheaper to move.
        layouts = [(src, SRC, DST), (dst, DST, SRC)][:: 1 if nest.run.src >= nest.run.dst else -1]
    else:
        orders = [other[:n] + own for own, other in ((src, dst), (dst, src)) for n in (1, 2, 3)]
        layouts = [*dict.fromkeys([((*dict.fromkeys(x),), NEITHER, DST) for x in orders])]
    for order, side, moved in layouts:  # The `side` converts, and the type of `moved` is staged.
        strides, end = _lay_out(loops, order, width := nest.width(moved), start)
        if (strides == ins and side != SRC) or (strides == outs and side != DST):
            continue  # One half would only copy.
        there, back = redirected(nest, DST, start, strides), redirected(nest, SRC, start, strides)
        there = there if side == SRC else there.as_bits(width)
        yield there, back if side == DST else back.as_bits(width), end


def _order(loops: list[Loop], among: Iterable[int], side: int) -> Ints:
    """Some loops of a tile, by the side's strides, innermost first."""
    return tuple(sorted(among, key=lambda k: (loops[k].size == 1, abs(loops[k][side]))))


def _lay_out(loops: list[Loop], order: Ints, width: int, start: int) -> tuple[Ints, int]:
    """The strides and the end of a tile in this order. Loops that it lacks get no stride."""
    strides, inner = [0] * len(loops), None
    for k in order:
        # Rows a power of two apart would evict one another, but what adjoins on a side stays whole.
        if inner and width % (8 * LINE) == 0:
            width += LINE * all(abs(loops[k][x]) != abs(inner[x]) * inner.size for x in (SRC, DST))
        strides[k], inner = width, loops[k]
        width *= inner.size
    return (*strides,), start + width + -width % LINE


def redirected(nest: TiledNest, side: int, start: int, strides: Sequence[int]) -> TiledNest:
    """The nest with one side in the buffer."""
    src, dst, src_offset, dst_offset, shared, inner, *rest = nest
    loops = [shared[-1], *inner]
    for k, (n, a, b, p, q) in enumerate(loops[: len(strides)]):  # Others keep their strides.
        loops[k] = new(Loop, (n, strides[k], b, p, q) if side == SRC else (n, a, strides[k], p, q))
    ends = (STAGING, dst, start, dst_offset) if side == SRC else (src, STAGING, src_offset, start)
    return new(TiledNest, (*ends, (*shared[:-1], loops[0]), tuple(loops[1:]), *rest))


def streamed(nests: list[TiledNest], used: int) -> tuple[list[TiledNest], list[Pass], int]:
    """The nests, into the buffer where that pays; the passes that stream; and its `used` bytes."""
    writers, streams = [], []
    for row in side_by_side(nests, _written):
        head, width = row[0], sum([_written(x)[2] for x in row]) if row[1:] else row[0].width(DST)
        loops = (whole := head._replace(inner=()) if row[1:] else head).loops
        strides, end = _lay_out(loops, order := _order(loops, range(len(loops)), DST), width, used)
        # To narrow in order is faster unstaged: there is little to write, and the reads go on.
        _, wide, narrow, _, _ = head.run
        direct = wide > narrow and all(x.src * narrow == x.dst * wide for x in loops)
        if order[1:] and not head.conversion and width in (2, 4, 8, 16):  # Bytes take too long.
            # So is a transpose of a few long rows into whole lines, which streams them by itself.
            few, long = loops[order[0]], loops[order[1]]
            direct = few.dst == long.src == width and long.dst == few.size * width and few.src != 0
            direct &= long.dst % LINE == 0 and few.size <= 64 and long.size * width >= 8 * LINE
        if direct or _stretch(width, loops) < LINE or end > STAGING_BYTES:
            writers += row
            continue
        if row[1:] or head.conversion or width < 4 * LINE:  # Long runs stream from where they lie.
            origin = used - head.dst_offset
            writers += [redirected(x, DST, origin + x.dst_offset, strides) for x in row]
            whole, used = redirected(whole, SRC, used, strides).as_bits(width), end
        loops = sorted(tile := whole.loops, key=dst_of, reverse=True)
        arguments = whole.as_run(), loops, loops.index(tile[0]), 1, True
        streams.append(Pass("stream", "copy", arguments))
    return writers, streams, used


def _written(nest: TiledNest) -> tuple[Hashable, int, int]:
    """How its rows walk the destination, where they start, and their bytes if they have no gaps."""
    width = _stretch(nest.width(DST), nest.inner)
    dense = width == nest.width(DST) * count(nest.inner)
    return (nest.dst, dense, *[x.dst for x in nest.shared]), nest.dst_offset, width if dense else -1


def _stretch(width: int, loops: Iterable[Loop]) -> int:
    """The bytes that runs of `width` and these loops make contiguous in the destination."""
    sizes = {loop.dst: loop.size for loop in loops if loop.size > 1}
    while width in sizes:
        width *= sizes[width]
    return width
