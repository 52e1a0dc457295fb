"""The kernels that can take a tile in one pass, each with its cost."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from memory import DataType
from primitives.engines.cpu.native import MAX_LISTED, MAX_WINDOWS, STAGING_BYTES
from primitives.engines.cpu.schedule.cost import PAGE, Cost, overflow, priced, total, windows
from primitives.engines.cpu.schedule.nests import DST, SRC, TiledNest, dst_of, power_of_two
from primitives.engines.cpu.schedule.processor import LINE
from primitives.plan import Loop, Run
from primitives.plan.formulas import is_fixed
from primitives.plan.loops import ONCE, count, new
from primitives.plan.normalise import merge
from primitives.plan.terms import Operation

#: In the order of the native `Method`.
_METHODS = "transpose along dst", "transpose along src", "transpose folded"
_ELEMENTS = 1, 2, 4, 8, 16
#: The native term that follows those of a computation.
_SATURATE = [(len(Operation), 0, 0)]
TYPE_CODES = {dtype: code for code, dtype in enumerate(DataType)}
cycles_of = operator.attrgetter("cost.cycles")


class Pass(NamedTuple):
    """A kernel over a tile, for which the builder's `method` takes the `runs` and `arguments`."""

    kernel: str
    method: str
    arguments: tuple[Any, ...]
    cost: Cost = Cost()
    runs: Sequence[Run] = ()

    @property
    def is_plain(self) -> bool:
        """Whether it only moves its runs, under no loop but a tile's rows."""
        return self.method in ("copy", "weave") and len(self.arguments[0]) == 1


def one_pass(run: Run, tile: list[Loop], vector: int) -> list[Pass]:
    """The ways to move a run under the loops of a tile, whose rows come first."""
    width, rows, loops, found = run.nbytes, tile[0], sorted(tile, key=dst_of, reverse=True), []
    if tile[1:] and width in _ELEMENTS and (sides := _sides(loops, rows, width)):
        rest, along, across = sides
        order = rest + along + across
        roles = order, order.index(rows), len(along), len(across)
        for method, cost in _methods(along, across, rest, width, vector):
            found.append(new(Pass, (_METHODS[method], "transpose", (*roles, method), cost, [run])))
        if width <= 4 and across[-1].src and count(along) >= 16 and count(across) >= 16:
            return found  # The others take a load for every element or two.
    if width < vector and not rows.src == rows.dst == width and (tile[1:] or rows.dst == width):
        found += weaves([run], loops, loops.index(rows), vector)
    if not found or min(map(cycles_of, found)) > count(tile):  # A cycle for a run.
        found.append(plain := copy(run, tile, vector))
        found += [copy(run, tile, vector, SRC)] if plain.cost.conflicts else []
    return found


def _sides(loops: list[Loop], rows: Loop, width: int) -> tuple[list[Loop], ...]:
    """The batch, the loops that are contiguous in the source, and those in the destination."""
    sides: tuple[list[Loop], ...] = loops.copy(), [], []
    ends = [(width, SRC), (width, DST)]
    while ends:  # A loop that would continue both sides goes to the shorter one.
        end, side = ends.pop(0 if ends[0] < ends[-1] else -1)
        for at, loop in enumerate(sides[0]):
            if loop[side] == end:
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
    n, calls = min(power_of_two(short), LINE // width), count(batch[:-1]) if batch else 1
    lane = LINE if vector == LINE else 16  # As far as a shuffle reaches.
    if short * width >= 16:
        vectors = matrices * -(-ins // n) * -(-outs // n) * n * max(n * width // vector, 1)
        shuffles = vectors * math.log2(min(n, vector // width))
        strips = matrices * (1 + short / n) / 2  # They run along the longer rows.
        again = 4 * vectors * (lane < LINE and n < short < LINE // width)  # Two strips to a line.
        lost = _crowded(along, across, LINE // width)
        yield int(outs > ins), priced(again, 2 * vectors, shuffles, calls + strips, vectors * lost)
    if short * width < LINE and (vector == LINE or long * width >= 16):
        side, narrow = (DST, along) if ins < outs else (SRC, across)
        dense = int(narrow[-1][side]) == int(short * width) and not merge(narrow)[1:]
        n = max(power_of_two(2 * min(short, lane // width) - 1), 4 * (vector == LINE))
        vectors = matrices * -(-long * width // vector) * -(-short // n) * n
        moves = vectors * (3 + 2 * (side == DST) * ((n != short) + (n > 32)))  # Ragged, or spilled.
        moves += 0 if dense or short * width >= lane else 5 * matrices * long  # Gaps take a detour.
        shuffles = vectors * math.log2(2 * n)
        lost = _crowded(along, across, lane // width)
        yield 2, priced(0, moves, shuffles, 2 * calls + matrices / 4, vectors * lost)


def _crowded(along: list[Loop], across: list[Loop], rows: int) -> float:
    """The share of a transpose's vectors that miss L1, with so many rows in use on each side."""
    return overflow(across, SRC, rows) / 4 + overflow(along, DST, rows)


def columns(runs: Sequence[Run], rows: Loop, side: int, start: int, vector: int) -> Iterator[Pass]:
    """Transposes of runs that lie side by side. Any but a dense column is parted in planes."""
    own = [(x.nbytes, (x.src_strides if side == DST else x.dst_strides)[-1]) for x in runs]
    width, whole = math.gcd(_ELEMENTS[-1], *[n for n, _ in own]), sum([n for n, _ in own])
    if not is_fixed(whole) or start + whole * (rows.size + 2 * LINE // width) > STAGING_BYTES:
        return
    parted, gaps = [n for n, step in own if not n == step == width], sum([n != s for n, s in own])
    staged = sum(parted) * rows.size / vector
    planes = priced(2 * staged, 12 * staged + 2 * gaps * rows.size, 4 * staged, 2 * len(parted))
    # Separate buffers are often as good as a multiple of a page apart.
    apart = [Loop(whole // width, *[LINE if parted else PAGE] * 2)]
    along, across = ([rows], apart) if side == DST else (apart, [rows])
    for method, cost in _methods(along, across, [], width, vector):
        arguments = side == DST, method, width, start
        yield Pass(_METHODS[method], "columns", arguments, total([cost, planes]), runs)


def _walked(loops: Sequence[Loop]) -> list[Loop]:
    """The loops as a kernel gets them."""
    return [*merge([x for x in loops if x.size > 1 and (x.src or x.dst)])] or [ONCE]


def _lost(loops: list[Loop], side: int) -> float:
    """The share of a side's lines that L1 has dropped when an outer loop comes back to them."""
    for back in range(len(loops), 0, -1):
        if -LINE < loops[back - 1][side] < LINE:
            return overflow(loops[back:], side) if back < len(loops) else 0
    return 0


def copy(run: Run, tile: list[Loop], vector: int, side: int = DST, streams: bool = False) -> Pass:
    """A move for each run, in one side's order. Short inner loops are listed for a single call."""
    loops = sorted(tile, key=lambda loop: -abs(loop[side]))
    *around, whole = merge([*_walked(loops), new(Loop, (run.nbytes, 1, 1, 0, 0))])
    width, around, listed = whole.size, around or [ONCE], 1
    runs, innermost = count(around), around[-1]
    misses = _lost(around, SRC) + 3 * _lost(around, DST)  # A store also writes its line back.
    most = MAX_LISTED if innermost.size < 64 and not streams else 0
    while around[1:] and listed * around[-1].size <= most:
        listed *= around.pop().size
    # An odd length takes two moves, unless the next run overwrites what a wider one spills.
    odd = width.bit_count() > 1 and not innermost.dst == width <= innermost.src
    moves = 2 * max(-(-width // min(vector, 32)), 1 + odd) + (listed > 1)
    cost = priced(0, runs * moves, 0, count(around[:-1]), runs * misses)
    kernel = "stream" if streams else "copy" if side == DST else "copy along src"
    return Pass(kernel, "copy", (loops, loops.index(tile[0]), listed, streams), cost, [run])


def row_blocks(runs: Sequence[Run], nbytes: int) -> Pass:
    """Runs that take turns, each for as many rows as keep their lines in L1."""
    rows = max(nbytes, 32 * LINE * len(runs)) // sum([run.nbytes for run in runs])
    return Pass("runs", "row_blocks", (runs, power_of_two(rows)))


def weaves(runs: Sequence[Run], loops: list[Loop], rows_at: int, vector: int) -> Iterator[Pass]:
    """Of runs side by side, or of one run's rows: just short of a vector, and just past one."""
    widths, window = [sum([run.nbytes for run in runs])], LINE if vector == LINE else 16
    for loop in loops[:rows_at:-1]:
        if loop.dst != widths[-1] or widths[-1] >= vector:
            break
        widths.append(widths[-1] * loop.size)
    for depth, row in [*enumerate(widths)][-2:]:
        *outer, repeat = _walked(loops[: len(loops) - depth])
        adjoins = int(repeat.dst) == int(row)  # As described: the kernel adapts to each call's own.
        lanes, near = -(-row // vector), MAX_WINDOWS // 2 * (window // (abs(repeat.src) or 1) or 1)
        period = min(vector // row or 1, repeat.size, near) if adjoins else 1  # Rows to a vector.
        if runs[1:]:  # Runs that walk one buffer in step share their loads.
            own = {(abs(x.src_strides[-1]), x.src, x.src_offset // window): x.nbytes for x in runs}
            loads = lanes - 1 + sum([windows([(x[0], period)], n, window) for x, n in own.items()])
        else:
            taken = [(abs(x.src), min(x.size, -(-vector // x.dst))) for x in loops[::-1][:depth]]
            loads = windows([*taken, (abs(repeat.src), period)], widths[0], window)
            loads = lanes * (loads + (lanes > 1 and row % vector > 0))
        if row <= 16 * LINE and loads <= MAX_WINDOWS * lanes:
            sheets, ragged = count(outer), period * row < vector or repeat.size % period > 0
            n, entries = sheets * -(-repeat.size // period), count(outer[:-1]) * (1 + ragged)
            turns = n / 32 * (depth > 0 and lanes > 1)  # Such a row's lanes take turns of 32 rows.
            calls, lost = 2 * lanes * (entries + sheets / 20 + turns), _lost([*outer, repeat], SRC)
            # Wide loads often straddle two lines. Narrow ones are only cheaper while they are few.
            moves = n * (lanes + (1.125 if window < LINE and loads <= 3 * lanes else 1.5) * loads)
            cost = priced(2 * n * (lanes - 1), moves, n * loads, calls, n * loads * lost)
            yield new(Pass, ("weave", "weave", (loops, rows_at, depth, period), cost, runs))


def convert(nest: TiledNest, tile: list[Loop], vector: int) -> Pass:
    """Converts a tile as it lies. Rows that are short or not dense are packed on the way."""
    assert nest.conversion
    (source, target, scales, terms, saturates), run = nest.conversion, nest.run
    loops = [*sorted(tile, key=dst_of, reverse=True), run]
    *outer, rows, row = [ONCE, *_walked(loops)]
    by_row, by_column, sheets = any(rows[3:]), any(row[3:]), count(outer)
    n, batch = sheets * rows.size, outer[-1].size if outer and not any(outer[-1][3:]) else 1
    vectors, gaps = n * row.size * 4 / vector, rows[1:3] != (row.size * run.src, row.size * run.dst)
    moves = 2 * vectors + 8 * n * gaps
    spaced = run.src == 1 and target is DataType.f32 and abs(row.src) in (3, 4) and vector > 16
    if row.dst != run.dst or by_column or row.size < 64 or not spaced:
        each = {SRC: 0.25 if row.src == 2 * run.src else 2, DST: 2}  # Evens go by vectors.
        moves += sum([n * (each[k] * row.size + 10) for k in each if row[k] != run[k]])
    if by_row or by_column:
        scaled = sheets * (rows.size if by_row else 1) * (row.size if by_column else 6)
        moves += 3 * vectors + scaled / batch
    _, _, _, src_steps, dst_steps = zip(*nest.shared, strict=True)
    walk = scales and (*scales, src_steps, dst_steps, _SATURATE if saturates else terms)
    arguments = loops, loops.index(tile[0]), TYPE_CODES[source], TYPE_CODES[target], walk
    cost = priced(0, moves, 3 * vectors, sheets * (1 + 3 / batch))
    return Pass("convert", "convert", arguments, cost, [nest.as_run()])
