"""The ways to move a tile: one pass, or two through a middle layout. The cheapest is taken."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from primitives.engines.cpu.native import STAGING_BYTES
from primitives.engines.cpu.schedule import passes, staging
from primitives.engines.cpu.schedule.cost import Cost, priced, total
from primitives.engines.cpu.schedule.nests import DST, SRC, TiledNest, power_of_two, src_of
from primitives.engines.cpu.schedule.passes import Pass, cycles_of
from primitives.engines.cpu.schedule.processor import LINE, Processor
from primitives.plan import Loop, Run
from primitives.plan.loops import count, new, side_by_side

#: The cycles that a call must be able to save, for the time of a look at more candidates.
_WORTH_A_LOOK = 2000
#: The bytes of a row whose runs are worth taking one by one. No run-time size is among them.
_TINY = frozenset(range(17))
_PLACES = {
    DST: lambda x: ((x.dst, x.dst_strides), x.dst_offset, x.nbytes),
    SRC: lambda x: ((x.src, x.src_strides), x.src_offset, x.nbytes),
}


class Candidate(NamedTuple):
    """Passes in their order, and the end of what they hand on in the staging buffer."""

    cost: Cost
    passes: list[Pass]
    end: int

    def __str__(self) -> str:
        return f"{' + '.join([step.kernel for step in self.passes]) or 'apart'}: {self.cost}"


#: Takes one of some candidates, which come cheapest first.
Chooser: TypeAlias = Callable[[Sequence[Candidate]], Candidate]


class TileWork:
    """Chooses the passes for a tile, of which a call has so many, and counts what they stage."""

    def __init__(self, processor: Processor, choose: Chooser | None, tiles: float) -> None:
        self._processor, self._vector, self._choose = processor, processor.vector, choose
        self._least_saving = -math.inf if choose else _WORTH_A_LOOK / tiles
        self._kinds: dict[tuple[int, int, int], Pass] = {}
        #: The candidates of each choice, cheapest first.
        self.choices: list[list[Candidate]] = []
        self.used, self.cycles = 0, 0.0

    def of_nests(self, nests: list[TiledNest], streaming: bool) -> list[Pass]:
        """Where there are several, their runs go in the middle, so that neighbours can join."""
        tile, several, first, runs, last = nests[0].tile, len(nests) > 1, [], [], list[Pass]()
        if streaming:
            nests, last, self.used = staging.streamed(nests, self.used)
        for nest in nests:
            if several and not nest.conversion and (not nest.inner or nest.row_bytes in _TINY):
                runs += nest.unrolled()
                continue
            chain = self._take(self._ways(nest, self.used, self._least_saving))
            moves = [(i, x.plain) for i, x in enumerate(chain) if x.plain] if several else []
            for at, run in moves[-1:]:  # Its last plain move goes in the middle.
                runs.append(run)
                chain, last = chain[:at], chain[at + 1 :] + last
            first += chain
        return first + (self.of_runs(runs, tile) if runs else []) + last

    def of_runs(self, runs: Sequence[Run], tile: int) -> list[Pass]:
        """Short runs go together with their neighbours on either side, or else each by itself."""
        # A copy takes about a cycle for each run, so few are not worth a look.
        limit, chain = self._vector if len(runs) * tile > self._least_saving else 0, []
        short = [run for run in runs if run.nbytes < limit]
        rest = [run for run in runs if run.nbytes >= limit] if short else [*runs]
        for side in DST, SRC:
            adjoining, short = side_by_side(short, _PLACES[side]) if short else (), []
            for row in adjoining:
                together = self._take(self._joined(row, tile, side)) if row[1:] else []
                chain += together
                short += [] if together else row
        for run in short:
            if (step := self._alone(run, tile)).kernel == "weave":
                chain.append(Pass("weave", "weave", ([run], *step.arguments[1:])))
            else:
                rest.append(run)
        if rest:  # They take turns, each for as many rows as keep their lines in L1.
            nbytes = max(self._processor.figures.row_block, 32 * LINE * len(rest))
            rows = power_of_two(nbytes // sum([run.nbytes for run in rest]))
            chain.append(Pass("runs", "row_blocks", (sorted(rest, key=lambda run: run.src), rows)))
        return chain

    def _take(self, found: list[Candidate]) -> list[Pass]:
        found.sort(key=cycles_of)
        self.choices.append(found)
        cost, chain, self.used = self._choose(found) if self._choose else found[0]
        self.cycles += cost.cycles
        return chain

    def _ways(self, nest: TiledNest, start: int, saving: float) -> list[Candidate]:
        """Single passes, and then pairs for as long as those may bring that `saving`."""
        loops, vector = nest.loops, self._vector
        if nest.conversion:
            single = [passes.convert(nest, vector)]
        else:
            single = passes.one_pass(nest.as_run(), loops, vector)
        found = [new(Candidate, (step.cost, [step], start)) for step in single]
        is_easy = not nest.conversion and (not nest.inner or nest.run.size >= vector)
        if is_easy or (best := min(map(cycles_of, found))) <= saving:
            return found
        # The least that a pair may cost: three shuffles a vector, and a copy of the narrower type.
        copied = count(loops) * min(nest.width(SRC), nest.width(DST))
        vectors = found[0].cost.shuffles / 3 if nest.conversion else copied / vector
        least = priced(6 * copied / LINE, 2 * (vectors + copied / vector), 3 * vectors, 4).cycles
        enough = saving + least / (3 if 0 in map(src_of, loops) else 1)  # A broadcast is less work.
        # Each half of a move is one pass. Those of a whole conversion may be two.
        own = saving if nest.conversion and start == self.used else math.inf
        for *halves, end in staging.detours(nest, start) if best > enough else ():
            lines = 2 * (end - start) / LINE * (1 + (end - start > self._processor.l1 // 2))
            there, back = [min(self._ways(x, end, own), key=cycles_of) for x in halves]
            if (end := max(there.end, back.end)) <= STAGING_BYTES:
                cost = total([priced(lines, 0, 0, 3), there.cost, back.cost])
                found.append(new(Candidate, (cost, there.passes + back.passes, end)))
                if cost.cycles <= 1.3 * enough:  # Another would gain little.
                    break
        return found

    def _alone(self, run: Run, tile: int) -> Pass:
        """The cheapest pass for a run of this kind, wherever it lies."""
        if (kind := (run.nbytes, run.src_strides[-1], run.dst_strides[-1])) not in self._kinds:
            ways = passes.one_pass(run, [Loop(tile, *kind[1:])], self._vector)
            self._kinds[kind] = min(ways, key=cycles_of)
        return self._kinds[kind]

    def _joined(self, row: list[Run], tile: int, side: int) -> list[Candidate]:
        """For runs that lie side by side. A candidate with no passes leaves them apart."""
        rows, start = Loop(tile, row[0].src_strides[-1], row[0].dst_strides[-1]), self.used
        again = (len(row) - 1) * tile * min(abs(rows[side]) / LINE, 1)
        stores = 1 + sum([-(-run.nbytes // 32) for run in row])  # Each spills onto the next one.
        own = [self._alone(run, tile).cost for run in row if side == SRC]
        apart = total([priced(again, 0 if own else 2 * stores * tile, 0, 0), *own])
        ways = [*passes.weaves(row, [rows], 0, self._vector)] if side == DST else []
        ways += passes.columns(row, rows, side, start, self._vector)
        return [Candidate(apart, [], start), *[Candidate(x.cost, [x], start) for x in ways]]
