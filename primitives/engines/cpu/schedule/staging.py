"""Middle layouts in the thread's staging buffer, which turn one hard move into two easy ones."""

from __future__ import annotations

from collections.abc import Sequence

from primitives.engines.cpu.native import STAGING
from primitives.engines.cpu.schedule.nests import DST, SRC, TiledNest
from primitives.engines.cpu.schedule.processor import LINE
from primitives.plan import Loop
from primitives.plan.loops import new


def order_of(loops: Sequence[Loop], side: int) -> list[int]:
    """The loops of a tile, by the side's strides, innermost first."""
    return sorted(range(len(loops)), key=lambda k: (loops[k].size == 1, abs(loops[k][side])))


def middle_orders(loops: Sequence[Loop]) -> list[tuple[int, ...]]:
    """One side's order, with the other side's innermost one to three loops moved inside."""
    src, dst = ([k for k in order_of(loops, side) if loops[k].src] for side in (SRC, DST))
    found = [other[:n] + own for own, other in ((src, dst), (dst, src)) for n in (1, 2, 3)]
    return list(dict.fromkeys([tuple(dict.fromkeys(order)) for order in found]))


def lay_out(
    loops: Sequence[Loop], order: Sequence[int], width: int, side: int | None = None
) -> tuple[list[int], int]:
    """The strides and the bytes of a tile in this order. Loops that it lacks get no stride."""
    strides, inner = [0] * len(loops), None
    for k in order:
        # Rows a power of two apart would evict one another, but what adjoins on `side` stays whole.
        adjoins = side and inner and abs(loops[k][side]) == abs(inner[side]) * inner.size
        if width % (8 * LINE) == 0 and inner and not adjoins:
            width += LINE
        strides[k], inner = width, loops[k]
        width *= inner.size
    return strides, width + -width % LINE


def redirected(nest: TiledNest, side: int, start: int, strides: Sequence[int]) -> TiledNest:
    """The nest with one side in the buffer. Loops beyond the `strides` keep their own."""
    src, dst, src_offset, dst_offset, shared, inner, *rest = nest
    loops = [shared[-1], *inner]
    for k, stride in enumerate(strides[: len(loops)]):
        loops[k] = new(Loop, (*loops[k][:side], stride, *loops[k][side + 1 :]))
    ends = (STAGING, dst, start, dst_offset) if side == SRC else (src, STAGING, src_offset, start)
    return new(TiledNest, (*ends, (*shared[:-1], loops[0]), tuple(loops[1:]), *rest))


def as_bits(nest: TiledNest, width: int) -> TiledNest:
    """The nest as a move of runs of `width`, which take in what is contiguous on both sides."""
    inner = {loop[1:3]: Loop(*loop[:3]) for loop in nest.inner if loop.src or loop.dst}
    while (width, width) in inner:
        width *= inner.pop((width, width)).size
    shared = tuple([Loop(*loop[:3]) for loop in nest.shared])
    return TiledNest(*nest[:4], shared, tuple(inner.values()), Loop(width, 1, 1), None, nest.tile)
