"""The ways to move a tile: one pass, or two through a middle layout. The cheapest is taken."""

from __future__ import annotations

import collections
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from primitives.engines.cpu.native import STAGING, STAGING_BYTES
from primitives.engines.cpu.schedule import passes, staging
from primitives.engines.cpu.schedule.cost import Cost, total
from primitives.engines.cpu.schedule.nests import DST, SRC, TiledNest, adjoining, stretch
from primitives.engines.cpu.schedule.passes import MAX_WOVEN, TRANSPOSABLE, Pass
from primitives.engines.cpu.schedule.processor import LINE, Processor
from primitives.engines.cpu.schedule.staging import as_bits, lay_out, order_of, redirected
from primitives.engines.cpu.schedule.tiling import STRETCH
from primitives.plan import Loop
from primitives.plan.formulas import is_fixed
from primitives.plan.loops import count, new

#: The bytes of a row whose runs are worth taking one by one.
_TINY = frozenset(range(17))
_cycles = operator.itemgetter(0)


class Candidate(NamedTuple):
    """Passes in their order, and the end of what they take of the staging buffer."""

    cycles: float
    passes: list[Pass]
    cost: Cost
    end: int

    def __str__(self) -> str:
        kernels = " + ".join(dict.fromkeys([step.kernel for step in self.passes]))
        return f"{kernels or 'apart'}: {self.cost}"


#: Takes one of some candidates, which come cheapest first.
Chooser: TypeAlias = Callable[[Sequence[Candidate]], Candidate]


class TileWork:
    """Chooses the passes over a tile, and deals out the staging buffer among them."""

    def __init__(self, processor: Processor, least_saving: float, choose: Chooser | None) -> None:
        self._vector, self._l1, self._choose = processor.vector, processor.l1, choose
        self._row_block, self._used = processor.figures.row_block, 0
        #: The cycles that more candidates must be able to save, for the time of a look at them.
        self._least_saving = -math.inf if choose else least_saving
        self._known: dict[Hashable, Pass] = {}
        #: The candidates of each choice, cheapest first.
        self.choices: list[list[Candidate]] = []

    def passes(self, nests: list[TiledNest], streaming: bool) -> list[Pass]:
        """For the nests of one loop group."""
        nests, last = self._streamed(nests) if streaming else (nests, [])
        first, runs, several = [], [], len(nests) > 1
        for nest in nests:
            if not nest.conversion and several and (not nest.inner or nest.row_bytes in _TINY):
                runs += nest.unrolled()
                continue
            joins = several and not nest.inner
            found = self._conversions(nest, joins) if nest.conversion else self._moves(nest)
            chain = self._take(found)
            for i, step in enumerate(chain):
                if not joins or (step.kernel == "convert" and not i):
                    first.append(step)
                elif step.kernel == "convert":
                    last.insert(0, step)
                else:  # Its move may go together with those of its neighbours.
                    runs += step.nests
        return first + (self._of_runs(runs) if runs else []) + last

    def reserve(self, nbytes: int) -> int:
        """The offset of so many bytes that no pass has taken."""
        start, nbytes = self._used, int(nbytes)
        self._used += nbytes + -nbytes % LINE
        return start

    def _take(self, listed: Iterator[Candidate]) -> list[Pass]:
        found = sorted([x for x in listed if x.end <= STAGING_BYTES], key=_cycles)
        taken = self._choose(found) if self._choose else found[0]
        self._used = taken.end
        self.choices.append(found)
        return taken.passes

    def _candidate(self, chain: list[Pass], end: int) -> Candidate:
        if not (staged := end - self._used) and len(chain) == 1:
            return Candidate(chain[0].cost.cycles, chain, chain[0].cost, end)
        more = Cost(2 * staged / LINE * (1 + (staged > self._l1 // 2)), calls=3 * len(chain[1:]))
        cost = total([more, *[step.cost for step in chain]])
        return Candidate(cost.cycles, chain, cost, end)

    def _best(self, nest: TiledNest) -> Pass:
        """The cheapest single pass. Nests that differ only in their places are priced once."""
        if (kind := (nest.shared[-1], *nest[5:])) not in self._known:
            found = passes.one_pass(nest, self._vector)
            self._known[kind] = min(found, key=lambda step: step.cost.cycles)
        return new(Pass, (*self._known[kind][:-1], [nest]))

    def _may_gain(self, cycles: float, nbytes: float) -> bool:
        """Whether two passes of the simplest shuffles would save enough."""
        simplest = Cost(2 * nbytes / LINE, 6 * nbytes / self._vector, 4 * nbytes / self._vector, 2)
        return cycles - simplest.cycles > self._least_saving

    def _moves(self, nest: TiledNest, staged: int = 0) -> Iterator[Candidate]:
        start = self._used + staged
        found = [self._candidate([step], start) for step in passes.one_pass(nest, self._vector)]
        yield from found
        loops, width = nest.loops, nest.run.size
        best = min(map(_cycles, found))
        # Two passes seldom come near the simplest.
        if nest.inner and width < self._vector and self._may_gain(best, 1.6 * width * count(loops)):
            for order in staging.middle_orders(loops):
                strides, nbytes = lay_out(loops, order, width)
                first = self._best(as_bits(redirected(nest, DST, start, strides), width))
                if self._choose or 1.25 * first.cost.cycles < best:
                    second = self._best(as_bits(redirected(nest, SRC, start, strides), width))
                    yield self._candidate([first, second], start + nbytes)

    def _conversions(self, nest: TiledNest, joins: bool) -> Iterator[Candidate]:
        """The tile converts as it lies, or in the order of one side, and moves before or after."""
        direct, loops, start = passes.convert(nest, self._vector), nest.loops, self._used
        yield self._candidate([direct], start)
        # The narrower type is the cheaper to move, and the arithmetic stays what it is.
        feeding = direct.cost._replace(shuffles=0).cycles
        for side, other in [(SRC, DST), (DST, SRC)][:: 1 if nest.run.src >= nest.run.dst else -1]:
            if not self._may_gain(feeding, nest.row_bytes * nest.tile / 2):
                return
            order = [k for k in order_of(loops, side) if loops[k][side] or any(loops[k][3:])]
            strides, nbytes = lay_out(loops, order, nest.width(other), side)
            converting = [passes.convert(redirected(nest, other, start, strides), self._vector)]
            moving = as_bits(redirected(nest, side, start, strides), nest.width(other))
            for _, moved, _, end in self._moves(moving, nbytes):
                if joins and side == SRC:  # Its neighbours will share the stores.
                    moved = [x._replace(cost=Cost(0, 4 * nbytes / self._vector)) for x in moved]
                chain = converting + moved if side == SRC else moved + converting
                yield (found := self._candidate(chain, end))
                # The other side must promise twice as much.
                feeding = min(feeding, found.cost._replace(shuffles=0).cycles / 2)

    def _of_runs(self, runs: list[TiledNest]) -> list[Pass]:
        """Short runs go together with their neighbours on either side, or else each by itself."""
        chain, vector = [], self._vector
        for side in DST, SRC:
            rows, runs = list(adjoining(runs, side)), []
            cut = [itertools.groupby(row, lambda x: x.run.size < vector) for row in rows]
            for short, alike in itertools.chain(*cut):
                row = list(alike)
                parts = -(-sum([max(nest.run.size, 4) for nest in row]) // MAX_WOVEN)
                size = min(-(-len(row) // parts), MAX_WOVEN // 16 if parts > 1 else len(row))
                for part in (row[at : at + size] for at in range(0, len(row), size)):
                    together = self._take(self._rows(part, side)) if short and part[1:] else []
                    chain += together
                    runs += part * (not together)
        turns = collections.defaultdict(list)
        for nest in runs:
            if (step := self._best(nest)).method == "copy":
                turns[nest.src == STAGING, nest.dst == STAGING].append(nest.as_run())
            else:
                chain.append(step)
        return chain + [passes.row_blocks(alike, self._row_block) for alike in turns.values()]

    def _rows(self, row: list[TiledNest], side: int) -> Iterator[Candidate]:
        """For runs that lie side by side. A candidate with no passes leaves them apart."""
        start, other = self._used, SRC + DST - side
        again = Cost((len(row) - 1) * row[0].tile * min(abs(row[0].shared[-1][side]) / LINE, 1))
        apart = total([again, *[self._best(nest).cost for nest in row]])
        yield Candidate(apart.cycles, [], apart, start)
        if apart.cycles < self._least_saving:
            return
        single = list(passes.weaves(row, self._vector)) if side == DST else []
        width, sizes = row[0].run.size, [nest.run.size for nest in row]
        whole = sum(sizes)
        if width in TRANSPOSABLE and all(x.shared[-1][other] == x.run.size == width for x in row):
            single += passes.columns(row, side, self._vector)
        elif row[4:] and is_fixed(whole) and self._may_gain(apart.cycles, whole * row[0].tile):
            # Each run is parted into planes of one element, and one transpose takes them all.
            width = math.gcd(TRANSPOSABLE[-1], *sizes)
            loops = *row[0].loops, Loop(whole // width, 0, 0)
            (_, pitch), nbytes = lay_out(loops, (0, 1), width)

            def planes(nest: TiledNest, size: int, side: int, before: int) -> Pass:
                inner = (Loop(size // width, width, width),) * (size > width)
                nest = nest._replace(inner=inner, run=Loop(width, 1, 1))
                offset = start + before // width * pitch
                return self._best(redirected(nest, side, offset, (width, pitch)))

            places = zip(row, sizes, itertools.accumulate(sizes, initial=0), strict=False)
            parts = [planes(nest, size, side, before) for nest, size, before in places]
            chain = [*parts, planes(row[0], whole, other, 0)]
            yield self._candidate(chain if side == DST else chain[::-1], start + nbytes)
        yield from (self._candidate([step], start) for step in single)

    def _streamed(self, nests: list[TiledNest]) -> tuple[list[TiledNest], list[Pass]]:
        """The nests, writing to the buffer where that pays, and the streaming copies from there."""
        writers, streams = [], []
        for row in adjoining(nests, DST):
            head, start = row[0], self._used
            whole = head._replace(run=Loop(head.width(DST), 1, 1), conversion=None)
            if row[1:]:
                width = sum([nest.width(DST) * count(nest.inner) for nest in row])
                whole = whole._replace(inner=(), run=Loop(width, 1, 1))
            loops, width, plain = whole.loops, whole.run.size, not (row[1:] or head.conversion)
            strides, nbytes = lay_out(loops, order_of(loops, DST), width, DST)
            if plain and width >= STRETCH:
                streams.append(passes.copy(whole, self._vector, streaming=True))
            elif stretch(width, loops, DST) < LINE or start + nbytes > STAGING_BYTES:
                writers += row
            else:
                self._used += nbytes
                origin = start - head.dst_offset
                writers += [redirected(x, DST, origin + x.dst_offset, strides) for x in row]
                staged = as_bits(redirected(whole, SRC, start, strides), width)
                streams.append(passes.copy(staged, self._vector, streaming=True))
        return writers, streams
