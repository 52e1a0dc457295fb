"""The kernels that can take a tile in one pass, each with its cost."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from memory import DataType
from primitives.engines.cpu.native import MAX_LISTED, MAX_WINDOWS, STAGING_BYTES
from primitives.engines.cpu.schedule.cost import WAYS, Cost, overflow, priced, total, windows
from primitives.engines.cpu.schedule.nests import DST, SRC, TiledNest, dst_of, power_of_two
from primitives.engines.cpu.schedule.processor import LINE
from primitives.plan import Loop, Run
from primitives.plan.formulas import is_fixed
from primitives.plan.loops import ONCE, Loops, count, new, read_forwards
from primitives.plan.normalise import merge

#: In the order of the native `Method`.
_METHODS = "transpose along dst", "transpose along src", "transpose folded"
_ELEMENTS = 1, 2, 4, 8, 16
TYPE_CODES = {dtype: code for code, dtype in enumerate(DataType)}
cycles_of = operator.attrgetter("cost.cycles")


class Pass(NamedTuple):
    """A kernel over a tile, for which the builder's `method` takes the `arguments`."""

    kernel: str
    method: str
    arguments: tuple[Any, ...]
    cost: Cost = Cost()
    #: The run that it moves, if that is all that it does in each row.
    plain: Run | None = None


def one_pass(run: Run, tile: list[Loop], vector: int) -> list[Pass]:
    """The ways to move a run under the loops of a tile, whose rows come first."""
    width, rows, loops, found = run.nbytes, tile[0], sorted(tile, key=dst_of, reverse=True), []
    if tile[1:] and width in _ELEMENTS and (sides := _sides(loops, rows, width)):
        rest, along, across = sides
        start, along = read_forwards(run, along)  # A flip becomes the order of the rows written.
        roles = start, (order := rest + along + across), order.index(rows), len(along), len(across)
        for method, cost in _methods(along, across, rest, width, vector):
            found.append(new(Pass, (_METHODS[method], "transpose", (*roles, method), cost, None)))
        if width <= 4 and across[-1].src and count(along) >= 16 and count(across) >= 16:
            return found  # The others take a load for every element or two.
    if width < vector and not rows.src == rows.dst == width and (tile[1:] or rows.dst == width):
        found += weaves([run], loops, loops.index(rows), vector)
    if not found or min(map(cycles_of, found)) > count(tile):  # A cycle for a run.
        found.append(plain := copy(run, tile, vector, DST))
        found += [copy(run, tile, vector, SRC)] if plain.cost.conflicts else []
    return found


def _sides(loops: list[Loop], rows: Loop, width: int) -> tuple[list[Loop], ...]:
    """The batch, and the loops that are contiguous on each side. The source's may be flipped."""
    sides: tuple[list[Loop], ...] = loops.copy(), [], []
    ends = [(width, SRC), (width, DST)]
    while ends:  # A loop that would continue both sides goes to the shorter one.
        end, side = ends.pop(0 if ends[0] < ends[-1] else -1)
        for at, loop in enumerate(sides[0]):
            if loop[side] == end or (side == SRC and loop.src == -end and loop is not rows):
                sides[side].insert(0, sides[0].pop(at))
                if loop is not rows:  # The last tile may have fewer, so no side goes on from them.
                    ends.append((end * loop.size, side))
                break
    row = sides[DST][-1] if sides[SRC] and sides[DST] else None
    return sides if row and (row.src or row.size * width <= LINE) else ()  # A long splat is woven.


def _methods(
    along: list[Loop], across: list[Loop], batch: list[Loop], width: int, vector: int
) -> Iterator[tuple[int, Cost]]:
    """The ways to transpose a batch of matrices, whose source rows the loops `across` count."""
    ins, outs, matrices = count(across), count(along), count(batch)
    short, long = (ins, outs) if ins < outs else (outs, ins)
    n, calls = min(power_of_two(short), square := LINE // width), count(batch[:-1])
    lane = LINE if vector == LINE else 16  # As far as a shuffle reaches.
    if short * width >= 16:
        vectors = matrices * -(-ins // n) * -(-outs // n) * n * max(n * width // vector, 1)
        shuffles = vectors * math.log2(min(n, vector // width))
        strips = matrices * (1 + short / n) / 2  # They run along the longer rows.
        again = 4 * vectors * (lane < LINE and n < short < square)  # Two strips to a line.
        # Narrow loads down the source's rows lose a line before they have used all of it.
        share = 1 / 2 if lane < LINE and ins >= outs and width > 1 else 1 / 4
        # Tiles that go through a buffer write the lines of long rows once, and whole.
        back = 1 / 8 if lane < LINE and width <= 2 and ins * width >= 8 * LINE else 1
        lost = share * overflow(across, SRC, square) + back * overflow(along, DST, square)
        yield int(outs > ins), priced(again, 2 * vectors, shuffles, calls + strips, vectors * lost)
    if short * width < LINE and (vector == LINE or long * width >= 16):
        side, narrow = (DST, along) if ins < outs else (SRC, across)
        dense = int(narrow[-1][side]) == int(short * width) and not merge(narrow)[1:]
        n = max(power_of_two(2 * min(short, lane // width) - 1), 4 * (vector == LINE))
        vectors = matrices * -(-long * width // vector) * -(-short // n) * n
        moves = vectors * (3 + 2 * (side == DST) * ((n != short) + (n > 32)))  # Ragged, or spilled.
        moves += 0 if dense or short * width >= lane else 5 * matrices * long  # Gaps take a detour.
        shuffles = vectors * math.log2(2 * n)
        lost = overflow(across, SRC, lane // width) / 4 + overflow(along, DST, lane // width)
        yield 2, priced(0, moves, shuffles, 2 * calls + matrices / 4, vectors * lost)


def columns(runs: Sequence[Run], rows: Loop, side: int, start: int, vector: int) -> Iterator[Pass]:
    """Transposes of runs that lie side by side. Any but a dense column is parted in planes."""
    own = [(x.nbytes, (x.src_strides if side == DST else x.dst_strides)[-1]) for x in runs]
    width, whole = math.gcd(_ELEMENTS[-1], *[n for n, _ in own]), sum([n for n, _ in own])
    if not is_fixed(whole) or start + whole * (rows.size + 2 * LINE // width) > STAGING_BYTES:
        return
    parted, gaps = [n for n, step in own if not n == step == width], sum([n != s for n, s in own])
    staged = sum(parted) * rows.size / vector
    planes = priced(2 * staged, 12 * staged + 2 * gaps * rows.size, 4 * staged, 2 * len(parted))
    apart = [Loop(whole // width, LINE, LINE)]
    along, across = ([rows], apart) if side == DST else (apart, [rows])
    for method, cost in _methods(along, across, [], width, vector):
        arguments = runs, side == DST, method, width, start
        yield Pass(_METHODS[method], "columns", arguments, total([cost, planes]))


def _walked(loops: Sequence[Loop], *innermost: Loop) -> Loops:
    """The loops as a kernel gets them."""
    return merge([*[x for x in loops if x.size > 1 and (x.src or x.dst)], *innermost]) or (ONCE,)


def _lost(loops: Sequence[Loop], side: int) -> float:
    """The share of a side's lines that L1 has dropped when an outer loop comes back to them."""
    near = [k for k, loop in enumerate(loops) if -LINE < loop[side] < LINE]
    return overflow(loops[near[-1] + 1 :], side) if near else 0


def copy(run: Run, tile: list[Loop], vector: int, side: int) -> Pass:
    """A move for each run, in one side's order. Short inner loops are listed for a single call."""
    loops = sorted(tile, key=lambda loop: -abs(loop[side]))
    *around, whole = _walked(loops, new(Loop, (run.nbytes, 1, 1, 0, 0)))
    width, around, listed = whole.size, around or [ONCE], 1
    runs, innermost = count(around), around[-1]
    misses = _lost(around, SRC) + 3 * _lost(around, DST)  # A store also writes its line back.
    while around[1:] and innermost.size < 64 and listed * around[-1].size <= MAX_LISTED:
        listed *= around.pop().size
    moves = 2 * -(-width // min(vector, 32)) + (listed > 1)
    cost = priced(0, runs * moves, 0, count(around[:-1]), runs * misses)
    kernel, plain = "copy" if side == DST else "copy along src", None if tile[1:] else run
    return Pass(kernel, "copy", (run, loops, loops.index(tile[0]), listed, False), cost, plain)


def weaves(runs: Sequence[Run], loops: list[Loop], rows_at: int, vector: int) -> Iterator[Pass]:
    """Of runs side by side, or of one run's rows: just short of a vector, and just past one."""
    widths, window = [sum([run.nbytes for run in runs])], LINE if vector == LINE else 16
    for loop in loops[:rows_at:-1]:
        if loop.dst != widths[-1] or widths[-1] >= vector:
            break
        widths.append(widths[-1] * loop.size)
    for depth, row in [*enumerate(widths)][-2 if widths[-1] > vector else -1 :]:
        *outer, repeat = walked = _walked(loops[: len(loops) - depth])
        adjoins = int(repeat.dst) == int(row)  # As described: the kernel adapts to each call's own.
        lanes, near = -(-row // vector), MAX_WINDOWS // 2 * (window // (abs(repeat.src) or 1) or 1)
        period = min(vector // row or 1, repeat.size, near) if adjoins else 1  # Rows to a vector.
        if runs[1:]:  # Runs that walk one buffer in step share their loads.
            own = {(abs(x.src_strides[-1]), x.src, x.src_offset // window): x.nbytes for x in runs}
            loads = lanes - 1 + sum([windows([(x[0], period)], n, window) for x, n in own.items()])
            # Separate buffers often start alike in a page, and equal steps keep them in one set.
            steps, buffers, _ = map(set, zip(*own, strict=True))
            lost: float = any(steps) and len(buffers) > WAYS * len(steps) * max(row / vector, 1)
        else:
            taken = [(abs(x.src), min(x.size, -(-vector // x.dst))) for x in loops[::-1][:depth]]
            loads = windows([*taken, (abs(repeat.src), period)], widths[0], window)
            loads, lost = lanes * (loads + (lanes > 1 and row % vector > 0)), _lost(walked, SRC)
        if row <= 16 * LINE and loads <= MAX_WINDOWS * lanes:
            sheets, ragged = count(outer), period * row < vector or repeat.size % period > 0
            n, entries = sheets * -(-repeat.size // period), count(outer[:-1]) * (1 + ragged)
            # The lanes of one run take turns within L1. Those of several each walk the whole tile.
            turns, again = (n * row / 8192 * (lanes > 1), 0) if depth else (0, 2 * n * (lanes - 1))
            calls = 2 * lanes * (entries + sheets / 20 + turns)
            # Wide loads often straddle two lines. Narrow ones are only cheaper while they are few.
            moves = n * (lanes + (1.125 if window < LINE and loads <= 3 * lanes else 1.5) * loads)
            cost = priced(again, moves, n * loads, calls, n * loads * lost)
            plain = None if loops[1:] or runs[1:] else runs[0]
            yield new(Pass, ("weave", "weave", (runs, loops, rows_at, depth, period), cost, plain))


def convert(nest: TiledNest, vector: int) -> Pass:
    """Converts a tile as it lies. Rows that are short or not dense are packed on the way."""
    assert nest.conversion
    (source, target, columns, terms, saturates), run = nest.conversion, nest.run
    loops = [*sorted(tile := nest.loops, key=dst_of, reverse=True), run]
    *outer, rows, row = ONCE, *_walked(loops)
    by_row, by_column, sheets = any(rows[3:]), any(row[3:]), count(outer)
    n, gaps = sheets * rows.size, rows.src != row.size * run.src or rows.dst != row.size * run.dst
    vectors, packed = n * row.size * 4 / vector, (row.src != run.src) + (row.dst != run.dst)
    spaced = run.src == 1 and target is DataType.f32 and abs(row.src) in (3, 4) and vector > 16
    packed -= spaced and packed == 1 and row.size >= 64 and not by_column  # A kernel takes those.
    moves = 2 * vectors + 8 * n * gaps + packed * n * (2 * row.size + 10)
    batch = outer[-1].size if outer and not any(outer[-1][3:]) else 1  # Those share their scales.
    if by_row or by_column:
        moves += 3 * vectors + (n if by_row else sheets) * (row.size if by_column else 6) / batch
    _, _, _, src_steps, dst_steps = zip(*nest.shared, strict=True)
    scales = columns and (*columns, src_steps, dst_steps, terms, saturates)
    how = loops, loops.index(tile[0]), TYPE_CODES[source], TYPE_CODES[target], scales
    cost = priced(0, moves, 3 * vectors, sheets * (1 + 3 / batch))
    return Pass("convert", "convert", (nest.as_run(), *how), cost)
