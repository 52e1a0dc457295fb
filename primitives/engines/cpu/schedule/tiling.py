"""The choice of a tile: which of a nest's loops go inside it, and how much of each."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from primitives.engines.cpu.schedule.nests import TiledNest, power_of_two
from primitives.engines.cpu.schedule.processor import LINE, Processor
from primitives.plan import Loop
from primitives.plan.loops import ONCE, coarsened, resized, shifted

#: Element sizes that the transpose kernels have.
TRANSPOSABLE = (1, 2, 4, 8, 16)
#: The most runs of one inner tile that a weave takes apart.
MAX_UNROLLED = 1024
#: A run this long uses its cache lines well, in whatever order runs are taken.
_WHOLE_LINES = 4 * LINE


class Sides(NamedTuple):
    """A transpose's loops: those contiguous in the source, those in the destination, the rest."""

    along: list[Loop]
    across: list[Loop]
    rest: list[Loop]

    @property
    def shortest(self) -> int:
        """The elements of the shorter side."""
        return min(math.prod([loop.size for loop in side]) for side in self[:2])

    def writes_whole_lines(self, width: int) -> bool:
        """Whether its tiles can all be whole lines of the destination, and so can stream."""
        in_phase = not any(loop.dst % LINE for loop in self.along + self.rest)
        return in_phase and self.shortest * width >= LINE


def suits_transpose(columns: int, width: int, vector: int, *, gathers: bool) -> bool:
    """Whether so many columns of `width` bytes are too many for a weave, with its load for each."""
    if vector == LINE:
        return columns > (6 if gathers else 4)
    return columns > (1 if not gathers else 3 if width >= 4 else 4)


def sides_of(
    nest: TiledNest, loops: Sequence[Loop], vector: int, last: Loop | None = None
) -> Sides | None:
    """The sides of a transpose, if both are long enough. No side goes on beyond the loop `last`."""
    src_width, dst_width = nest.src_width, nest.dst_width
    narrow = min(src_width, dst_width)
    if narrow not in TRANSPOSABLE:
        return None
    sides = Sides([], [], list(loops))

    def grow(side: list[Loop], steps: list[int], stretch: int) -> int:
        """Adds the loop that continues a stretch, and returns its size: 0 if there is none."""
        if stretch not in steps or (side and side[0] is last):
            return 0
        side.insert(0, sides.rest.pop(steps.index(stretch)))
        return side[0].size

    ins = outs = 1
    src_open = dst_open = True
    while src_open or dst_open:
        # A loop that would continue both sides goes to the shorter one.
        if dst_open and (outs <= ins or not src_open):
            size = grow(sides.across, [loop.dst for loop in sides.rest], outs * dst_width)
            outs, dst_open = outs * (size or 1), size > 0
        else:
            size = grow(sides.along, [loop.src for loop in sides.rest], ins * src_width)
            ins, src_open = ins * (size or 1), size > 0
    suits = suits_transpose(min(ins, outs), narrow, vector, gathers=outs <= ins)
    return sides if suits and max(ins, outs) * narrow >= 32 else None


def tiled(nest: TiledNest, processor: Processor, streaming: bool) -> Iterator[TiledNest]:
    """Gives roles to the loops of a nest, which come in `shared`, in the destination's order."""
    loops = nest.shared
    if nest.conversion and (not loops or nest.row_bytes > processor.l1 // 2):
        yield nest._replace(shared=(*loops, nest.run), run=resized(nest.run, 1))
        return
    if len(loops) < 2 or min(nest.src_width, nest.dst_width) >= _WHOLE_LINES:
        yield nest if loops else nest._replace(shared=(ONCE,))
        return

    # A tile takes the innermost loops of either side, until it has long stretches of both.
    sides = sides_of(nest, loops, processor.vector)
    by_dst = list(range(len(loops))[::-1])
    by_src = sorted([k for k in by_dst if loops[k].src], key=lambda k: abs(loops[k].src))
    if sides:
        # A conversion's long rows may go on through loops of the transpose's other side.
        along, across = ([loops.index(x) for x in reversed(side)] for side in sides[:2])
        widens = nest.src_width < nest.dst_width
        by_src = by_src if nest.conversion and not widens else along
        by_dst = by_dst if nest.conversion and widens else across
    src_stretch, dst_stretch = _stretches(nest, sides, processor.vector, streaming)
    needs = _needs(loops, by_dst, nest.dst_width, dst_stretch)
    for k, need in _needs(loops, by_src, nest.src_width, src_stretch).items():
        needs[k] = max(needs.get(k, 0), need)

    # Up to two of them are too long to take whole. Rows are one, and the other is cut up.
    streams = streaming and sides and not nest.conversion
    order = by_dst + by_src if streams else by_src + by_dst
    long = [k for k in order if k in needs and loops[k].size >= 2 * needs[k]]
    ends = [k for k in needs if not sides or k in (by_src[-1], by_dst[-1])]
    rows = long[0] if long else max(ends or needs, key=lambda k: loops[k].size)
    cut = next((k for k in long if k != rows), None)

    # A tile too small to pay for a call becomes the inner tile, and an outer loop the rows.
    if outside := [k for k in range(len(loops)) if k not in needs]:
        longest = max(outside, key=lambda k: loops[k].size)
        runs = math.prod([loops[k].size for k in needs])
        if sides or nest.dst_width >= processor.vector:
            small = runs * nest.dst_width <= processor.l1 // 2
        else:
            small = runs <= MAX_UNROLLED and 2 * loops[rows].size <= min(loops[longest].size, 256)
        if small:
            rows, cut, needs[longest] = longest, None, 1
    yield from _assigned(nest, needs, rows, cut)


def _stretches(
    nest: TiledNest, sides: Sides | None, vector: int, streaming: bool
) -> tuple[int, int]:
    """The bytes that a tile should read in one stretch, and those that it should write in one."""
    src, dst = nest.src_width, nest.dst_width
    if nest.conversion:
        # The wider side is the one that is converted, which goes best in long rows.
        short = LINE * min(src, dst) if sides else _WHOLE_LINES
        return (32 * LINE, short) if src >= dst else (short, 32 * LINE)
    if not sides:
        return (_WHOLE_LINES, _WHOLE_LINES) if dst < vector // 2 else (16 * LINE, 16 * LINE)
    # A transpose touches each line once, so its tile need not fit L1.
    side = min(256 * dst, 16 * LINE)
    if streaming:
        return (4 * side, side) if sides.writes_whole_lines(dst) else (side // 2, side)
    return (side // 2, 4 * side) if sides.shortest * dst > side else (side, side)


def _needs(loops: Sequence[Loop], order: Iterable[int], width: int, stretch: int) -> dict[int, int]:
    """The steps of each loop, taken in `order`, that it takes to make a stretch."""
    needs = {}
    for k in order:
        needs[k] = power_of_two(2 * -(-stretch // width) - 1)
        width *= loops[k].size
        if width >= stretch:
            break
    return needs


def _assigned(
    nest: TiledNest, needs: dict[int, int], rows: int, cut: int | None
) -> Iterator[TiledNest]:
    loops = nest.shared

    def assign(nest: TiledNest, outer: Loop, part: Loop) -> TiledNest:
        shared = [
            outer if k == cut else x for k, x in enumerate(loops) if k == cut or k not in needs
        ]
        inner = [part if k == cut else x for k, x in enumerate(loops) if k != rows and k in needs]
        return nest._replace(
            shared=(*[loop for loop in shared if loop.size > 1], loops[rows]),
            inner=tuple([loop for loop in inner if loop.size > 1]),
            least_rows=needs[rows],
        )

    outer = ONCE if cut is None else coarsened(loops[cut], needs[cut])
    part = ONCE if cut is None else resized(loops[cut], needs[cut])
    if cut is not None and (rest := loops[cut].size % part.size):
        # The last inner tile takes the remainder as well, so that none is too short for a vector.
        outer = resized(outer, outer.size - 1)
        yield assign(shifted(nest, outer, outer.size), ONCE, resized(part, part.size + rest))
    yield assign(nest, outer, part)
