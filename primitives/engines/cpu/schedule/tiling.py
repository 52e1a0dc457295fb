"""The choice of a tile: which of a nest's loops go inside it, and how much of each."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from memory.common.checks import Ints
from primitives.engines.cpu.native import FEW_STREAMS, STAGING_BYTES
from primitives.engines.cpu.schedule.nests import DST, NEITHER, SRC, TiledNest, power_of_two
from primitives.engines.cpu.schedule.processor import LINE, Processor
from primitives.plan.formulas import cut, is_fixed
from primitives.plan.loops import ONCE, coarsened, count, new, resized, shifted

#: What a tile may take of the staging buffer, which it can pass through three times.
MAX_TILE = STAGING_BYTES // 4
#: The contiguous bytes that use their lines well.
STRETCH = 4 * LINE
#: Those that a tile reads and writes. In the cache, threads must not write near one another. From
#: memory, only long reads are foreseen, while whole lines stream out in any order.
_FROM_CACHE, _FROM_MEMORY = (4 * STRETCH, 4 * STRETCH), (8 * STRETCH, STRETCH)
#: A loop of so many steps pays for a kernel's call.
LONG_LOOP = 32


class Tiling:
    """The sizes of one job's tiles."""

    def __init__(self, processor: Processor, traffic: int, streaming: bool) -> None:
        self.streaming = streaming
        # A tile is a part of L2, but leaves tiles for every thread, and room to take a loop whole.
        most = min(processor.l2 // 8, MAX_TILE // 2)
        self._large = min(most, max(traffic // 16, processor.l1 * 2 // 3))
        # A tile that streams is staged in L1, beside the lines that are fetched for the next one.
        self._small = processor.l1 // 3 if streaming else self._large
        # Where threads share the job, they share its small loop groups too.
        self._least = 8 * STRETCH if traffic > 8 * processor.l1 else self._small

    def rows(self, counts: Ints, widths: list[int], least: int) -> int:
        """Those of a loop group's tile. It takes them all where a second tile would be short."""
        rows, nbytes = counts[-1], self.within(math.prod(counts) * (width := sum(widths)))
        if len(widths) > FEW_STREAMS:
            nbytes = min(max(2 * self._large, len(widths) * 8 * STRETCH), MAX_TILE)
        tile = max(power_of_two(nbytes // width), least)
        return rows if rows < 2 * tile and (rows <= tile or rows * width <= MAX_TILE) else tile

    def within(self, nbytes: int) -> int:
        """The bytes of a tile, in a loop group of so many."""
        return min(self._small, max(int(nbytes) // 4, self._least))


def tiled(nest: TiledNest, tiling: Tiling, sides: list[int]) -> Iterable[TiledNest]:
    """Gives roles to the loops in `shared`. On these `sides`, nests have buffers in common."""
    if nest.conversion and nest.row_bytes > STRETCH:
        nest = nest._replace(shared=(*nest.shared, nest.run), run=resized(nest.run, 1))
    loops, width = nest.shared, nest.row_bytes
    if len(loops) < 2 or width >= 4 * STRETCH:
        return [nest if loops else nest._replace(shared=(ONCE,))]
    by_dst, strides = range(len(loops) - 1, -1, -1), [abs(loop.src) for loop in loops]
    by_src = sorted(filter(strides.__getitem__, by_dst), key=strides.__getitem__)

    # Short rows with gaps between them stay rows, which the nests in the gaps can share.
    if sides:
        at = max([k for k in by_dst if loops[k].size >= LONG_LOOP], default=0)
        runs = count(loops[at + 1 :])
        has_gaps = any(abs(loops[at][side]) > runs * nest.width(side) for side in sides)
        has_gaps &= runs == 1 or runs * width <= LINE
        if has_gaps and by_src == sorted(by_src, key=at.__gt__):
            return [nest._replace(shared=loops[: at + 1], inner=loops[at + 1 :])]

    # A tile takes the innermost loops of either side, until it has a stretch of both. It then
    # grows until it pays for its calls, first where it can use the same scales again.
    reads, writes = _FROM_MEMORY if tiling.streaming else _FROM_CACHE
    reads = _FROM_MEMORY[0] if (narrows := nest.run.src > 2 * nest.run.dst) else reads
    # A small job's tiles read less, so that the threads need not share the destination's rows.
    reads = min(reads, max(int(count(loops)) * int(width) ** 2 // (16 * writes), LINE))
    row, steps = nest.run if nest.run.size > 1 else loops[-1], [1] * len(loops)
    spreads = nest.conversion and (any(row[3:]) or row.size < LONG_LOOP)  # Long rows take one each.
    growth = sorted(by_dst, key=lambda k: any(loops[k][3:])) if spreads else by_dst
    full = tiling.within(count(loops) * width)
    for order, side, wanted in (by_src, SRC, reads), (by_dst, DST, writes), (growth, NEITHER, full):
        for k in order:
            each = abs(loops[k][side]) if side else width * math.prod(steps) // steps[k]
            # A power of two of its steps, or all if a second tile would be short.
            size, n = loops[k].size, 1 << ((wanted - 1) // int(each)).bit_length()
            if n > steps[k]:
                steps[k] = size if size < 2 * n else n
            if steps[k] != size:
                break
    while width * math.prod(steps) > MAX_TILE:  # To narrow is mostly to read: reads stay long.
        k = max(by_dst[::-1], key=lambda k: steps[k] / (16 if narrows and k in by_src[:1] else 1))
        steps[k] = power_of_two(steps[k] * 2 // 3)

    # A loop that it takes in part counts the rows. In a stream, each tile must continue the last.
    parted = [k for k in by_dst if steps[k] < loops[k].size]
    return assigned(nest, steps, parted[0] if parted else None)


def assigned(nest: TiledNest, steps: list[int], rows: int | None) -> Iterator[TiledNest]:
    """Tiles that take so many `steps` of each loop. The loop at `rows` counts their rows."""
    loops, run, shared, inner = nest.shared, nest.run, [], []
    for k, step in enumerate(steps):
        if (loop := loops[k]).size % step and k != rows:
            # The last tile takes the remainder as well, so that none is too short for a vector.
            (whole, last), spare = cut(loop.size, step), step * is_fixed(loop.size)
            whole, last = whole - spare, last + spare
            for first, size, n in (0, whole, step), (whole, last, last):
                part = nest._replace(shared=(*loops[:k], resized(loop, size), *loops[k + 1 :]))
                taken = [*steps[:k], n, *steps[k + 1 :]]
                yield from assigned(shifted(part, loop, first), taken, rows) if size else ()
            return
        if k != rows and step < loop.size:
            shared.append(coarsened(loop, step))
        if k != rows and step > 1:
            inner.append(loop if step == loop.size else resized(loop, step))
    if nest.conversion and run.size == 1 and inner and inner[-1][1:3] == run[1:3]:
        run = inner.pop()
    counted, tile = (ONCE, 1) if rows is None else (loops[rows], steps[rows])
    yield new(TiledNest, (*nest[:4], (*shared, counted), (*inner,), run, nest.conversion, tile))
