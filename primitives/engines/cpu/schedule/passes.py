"""The kernels that can take a tile in one pass, each with its cost."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from memory import DataType
from primitives.engines.cpu.native import MAX_LISTED, MAX_WINDOWS
from primitives.engines.cpu.schedule.cost import PAGE, Cost, Rows, overflow, windows
from primitives.engines.cpu.schedule.nests import DST, SRC, TiledNest, power_of_two
from primitives.engines.cpu.schedule.processor import LINE
from primitives.engines.cpu.schedule.tiling import LONG_LOOP
from primitives.plan import Loop, Run
from primitives.plan.loops import ONCE, count
from primitives.plan.normalise import merge
from primitives.plan.terms import Operation

#: Element sizes that the transpose kernels have, and the longest row of a weave.
TRANSPOSABLE, MAX_WOVEN = (1, 2, 4, 8, 16), 16 * LINE
#: In the order of the native `Method`.
_METHODS = "transpose along dst", "transpose along src", "transpose folded"
#: The native term that follows those of a computation.
_SATURATE = [(len(Operation), 0, 0)]
_BYTES = DataType.u8, DataType.s8
_size, _dst = operator.itemgetter(1), operator.itemgetter(DST)
TYPE_CODES = {dtype: code for code, dtype in enumerate(DataType)}


class Pass(NamedTuple):
    """A kernel over a tile. The builder's `method` takes the nests' runs, and the `arguments`."""

    kernel: str
    method: str
    arguments: tuple[Any, ...]
    cost: Cost = Cost()
    nests: Sequence[TiledNest] = ()


def one_pass(nest: TiledNest, vector: int) -> Iterator[Pass]:
    """The ways to move a tile's bits."""
    width, tile = nest.run.size, nest.loops
    along, across, rest = _sides(tile, width)
    if along and across:
        loops = [*rest, *along, *across]
        src, dst = [(x.src, x.size) for x in across], [(x.dst, x.size) for x in along]
        roles = loops, loops.index(tile[0]), len(along), len(across)
        for method, cost in _methods(src, dst, width, vector, rest):
            yield Pass(_METHODS[method], "transpose", (*roles, method), cost, [nest])
        if width <= 4 and min(count(along), count(across)) * width >= LINE // 2:
            return  # The others take a load for every element or two.
    yield (plain := copy(nest, vector))
    if plain.cost.conflicts:
        yield copy(nest, vector, SRC)
    if width < vector and (nest.inner or tile[0][1:3] != (width, width)):
        yield from weaves([nest], vector)


def _sides(tile: list[Loop], width: int) -> tuple[list[Loop], list[Loop], list[Loop]]:
    """The loops that are contiguous in the source, those in the destination, and the rest."""
    sides: dict[int, list[Loop]] = {DST: [], SRC: []}
    rest = sorted(tile, key=_dst, reverse=True)
    ends = {DST: width, SRC: width} if tile[1:] and width in TRANSPOSABLE else {}
    # A loop that would continue both sides goes to the shorter one.
    while found := [(side, end, x) for side, end in ends.items() for x in rest if x[side] == end]:
        side, _, loop = min(found, key=_size)
        sides[side].insert(0, rest.pop(rest.index(loop)))
        ends[side] *= loop.size
        if loop is tile[0]:  # The last tile may have fewer rows, so no side goes on beyond them.
            del ends[side]
    return sides[SRC], sides[DST], rest


def _in_order(nest: TiledNest, side: int = DST) -> tuple[list[Loop], int]:
    """The loops of a tile in one side's order, and where its rows are among them."""
    loops = sorted(tile := nest.loops, key=lambda loop: -abs(loop[side]))
    return loops, loops.index(tile[0])


def _walked(loops: Sequence[Loop]) -> list[Loop]:
    """The loops as a kernel gets them."""
    return [*merge([x for x in loops if x.size > 1 and (x.src or x.dst)])] or [ONCE]


def _lost(loops: Sequence[Loop], side: int) -> float:
    """The share of a side's lines that L1 has dropped when an outer loop comes back to them."""
    back = [k for k, loop in enumerate(loops) if abs(loop[side]) < LINE] or [len(loops)]
    return overflow([(loop[side], loop.size) for loop in loops[back[-1] + 1 :]])


def copy(nest: TiledNest, vector: int, side: int = DST, *, streaming: bool = False) -> Pass:
    """A move for each run. Short inner loops are listed, so that one call takes them all."""
    (loops, rows_at), width, listed = _in_order(nest, side), nest.run.size, 1
    around = _walked(loops)
    if around[-1][1:3] == (width, width):
        width, around = width * around[-1].size, around[:-1] or [ONCE]
    runs, innermost = count(around), around[-1]
    misses = _lost(around, SRC) + 3 * _lost(around, DST)  # A store also writes its line back.
    if innermost.size < 2 * LONG_LOOP and not streaming:
        while around[1:] and listed * around[-1].size <= MAX_LISTED:
            listed *= around.pop().size
    # An odd length takes two moves, unless the next run overwrites what a wider one spills.
    spills = innermost.dst == width <= innermost.src
    widest = vector if width >= 8 * LINE else min(vector, 32)
    moves = -(-width // widest) if width > widest else 1 + (width.bit_count() > 1 and not spills)
    cost = Cost(0, runs * (2 * moves + (listed > 1)), 0, count(around[:-1]), runs * misses)
    kernel = "stream" if streaming else "copy" if side == DST else "copy along src"
    return Pass(kernel, "copy", (loops, rows_at, listed, streaming), cost, [nest])


def row_blocks(runs: Sequence[Run], nbytes: int) -> Pass:
    """Runs that take turns, each for as many rows as keep their lines in L1."""
    rows = max(nbytes, 8 * LINE * len(runs)) // sum([run.nbytes for run in runs])
    # Long runs go first: the prefetcher follows them, and the short ones find their lines.
    turns = sorted(runs, key=lambda run: run.nbytes < 2 * LINE)
    return Pass("runs", "row_blocks", (turns, power_of_two(rows)))


def weaves(nests: Sequence[TiledNest], vector: int) -> Iterator[Pass]:
    """Of runs side by side, or of one run's rows: just short of a vector, and just past one."""
    (loops, rows_at), widths = _in_order(nests[0]), [sum([nest.run.size for nest in nests])]
    for loop in loops[:rows_at:-1]:
        if loop.dst != widths[-1] or widths[-1] >= vector:
            break
        widths.append(widths[-1] * loop.size)
    for depth, row in list(enumerate(widths))[-2:]:
        inside = loops[len(loops) - depth :]
        *outer, repeat = _walked(loops[: len(loops) - depth])
        adjoins = int(repeat.dst) == int(row)  # As described: the kernel adapts to each call's own.
        lanes, period = -(-row // vector), min(max(vector // row, 1), repeat.size) if adjoins else 1
        if (loads := _loads(nests, inside, repeat, period, vector)) > MAX_WINDOWS and period > 1:
            period = max(period * MAX_WINDOWS // 2 // loads, 1)  # Fewer rows take fewer windows.
            loads = _loads(nests, inside, repeat, period, vector)
        straddles = lanes > 1 and row % vector > 0
        loads = loads + lanes - 1 if nests[1:] else lanes * (loads + straddles)
        if row > MAX_WOVEN or loads > MAX_WINDOWS * lanes:
            continue
        periods = count(outer) * -(-repeat.size // period)
        ragged = period * row < vector or repeat.size % period > 0
        calls = count(outer[:-1]) * (1 + ragged) + count(outer) / 20
        calls += periods / 32 * (depth > 0 and lanes > 1)  # Such rows go 32 at a time.
        misses = lanes * (lanes > 1) * overflow([(repeat.dst, repeat.size)], 32)
        misses += loads * _lost([*outer, repeat], SRC)
        # Half of the loads straddle two lines, and beyond six their pointers spill.
        moves = lanes + 1.5 * loads + 2 * max(loads - 6 * lanes, 0)
        moves += 2 * (1 + (vector < LINE)) * (row < vector and not adjoins)  # A masked store.
        cost = Cost(0, periods * moves, periods * loads, 2 * lanes * calls, periods * misses)
        yield Pass("weave", "weave", (loops, rows_at, depth, period), cost, nests)


def _loads(
    nests: Sequence[TiledNest], inside: list[Loop], repeat: Loop, period: int, vector: int
) -> int:
    """The windows of one vector of a weave, or of a whole row if it has several runs."""
    window = LINE if vector == LINE else 16
    if nests[1:]:  # Runs that walk one buffer in step share their loads.
        spans = {(x.src, x.shared[-1].src, x.src_offset // window): x.run.size for x in nests}
        return sum([windows([(x[1], period)], n, window) for x, n in spans.items()])
    taken = [(x.src, min(x.size, -(-vector // x.dst))) for x in inside]
    return windows([*taken, (repeat.src, period)], nests[0].run.size, window)


def columns(nests: Sequence[TiledNest], side: int, vector: int) -> Iterator[Pass]:
    """Transposes of one-element runs that lie side by side, and are each dense elsewhere."""
    width, (rows,) = nests[0].run.size, nests[0].loops
    # Separate buffers are often as good as a multiple of a page apart.
    src, dst = [[(PAGE, len(nests))], [(rows[side], rows.size)]][:: 1 if side == DST else -1]
    for method, cost in _methods(src, dst, width, vector, []):
        yield Pass(_METHODS[method], "columns", (side == DST, method), cost, nests)


def _methods(
    src: Rows, dst: Rows, width: int, vector: int, batch: list[Loop]
) -> Iterator[tuple[int, Cost]]:
    """The ways to transpose a batch of matrices that have these rows on either side."""
    ins, outs = math.prod(map(_size, src)), math.prod(map(_size, dst))
    (short, long), matrices, calls = sorted((ins, outs)), count(batch), count(batch[:-1])
    if short * width >= 16:
        n = min(power_of_two(short), LINE // width)
        vectors = matrices * -(-ins // n) * -(-outs // n) * n * max(n * width // vector, 1)
        shuffles = vectors * math.log2(min(n, vector // width))
        misses = vectors * (overflow(src, n) / 2 + overflow(dst, n))
        # The prefetcher follows the rows that a strip runs along, and few of those that it crosses.
        for method, (crossed, rows, strips) in enumerate([(src, ins, outs), (dst, outs, ins)]):
            unforeseen = vectors * (abs(crossed[-1][0]) > 8 * LINE and rows > 32) / (2 + method)
            entered = calls + matrices * (1 + strips / n)
            yield method, Cost(unforeseen, 3 * vectors, shuffles, entered, misses)
    if short * width < LINE and (vector == LINE or long * width >= 16):
        narrow, planes = (dst, src) if ins < outs else (src, dst)
        pitch, span = int(short * width), int(narrow[0][0] * narrow[0][1])
        dense = int(narrow[-1][0]) == pitch and span == int(long) * pitch
        lane = LINE if vector == LINE else 16
        n = max(power_of_two(2 * min(short, lane // width) - 1), 4 * (vector == LINE))
        vectors = matrices * -(-long * width // vector) * -(-short // n) * n
        # A row with gaps takes a masked access, or without masks a detour if it is under a lane.
        each = 10 if lane == 16 > pitch else 4.5
        moves = 2 * vectors + (2 * vectors * vector // lane if dense else each * matrices * long)
        misses = vectors * (overflow(planes) + overflow(narrow, vector // width))
        yield 2, Cost(0, moves, vectors * math.log2(2 * n), 5 * calls + matrices / 4, misses)


def convert(nest: TiledNest, vector: int) -> Pass:
    """Converts a tile as it lies. Rows that are short or not dense are packed on the way."""
    assert nest.conversion
    (source, target, scales, terms, saturates), run = nest.conversion, nest.run
    loops, rows_at = _in_order(nest)
    *outer, rows, row = [ONCE, *_walked([*loops, run])]
    by_row, by_column = any(rows[3:]), any(row[3:])
    n, batch = count(outer) * rows.size, outer[-1].size if outer and not any(outer[-1][3:]) else 1
    vectors, gaps = n * row.size * 4 / vector, [rows[k] != row.size * run[k] for k in (SRC, DST)]
    moves = 2 * vectors + n * (3 * any(gaps) if row.size >= 16 else 5 * sum(gaps))
    spaced = source in _BYTES and target is DataType.f32 and abs(row.src) in (3, 4)
    if row.dst != run.dst or by_column or row.size < 64 or not (spaced and vector > 16):
        each = {SRC: 0.25 if row.src == 2 * run.src else 2, DST: 2}  # Evens go by vectors.
        moves += sum([n * (each[k] * row.size + 10) for k in each if row[k] != run[k]])
    if by_row or by_column:
        columns = count(outer) * (rows.size if by_row else 1) * (row.size if by_column else 6)
        moves += 3 * vectors + columns / batch
    _, _, _, src_steps, dst_steps = zip(*nest.shared, strict=True)
    walk = scales and (*scales, src_steps, dst_steps, _SATURATE if saturates else terms)
    cost = Cost(0, moves, 3 * vectors, count(outer) * (1 + 3 / batch))
    arguments = [*loops, run], rows_at, TYPE_CODES[source], TYPE_CODES[target], walk
    return Pass("convert", "convert", arguments, cost, [nest])
