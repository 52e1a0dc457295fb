"""The ways to move a tile: one pass, or two through a middle layout. The cheapest is taken."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from primitives.engines.cpu.native import STAGING_BYTES
from primitives.engines.cpu.schedule import passes, staging
from primitives.engines.cpu.schedule.cost import Cost, priced, total
from primitives.engines.cpu.schedule.nests import DST, SRC, TiledNest, src_of
from primitives.engines.cpu.schedule.passes import Pass, cycles_of
from primitives.engines.cpu.schedule.processor import LINE, Processor
from primitives.plan import Loop, Run
from primitives.plan.loops import new, side_by_side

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
    """Chooses the passes over each of so many `tiles`, and deals out the staging buffer."""

    def __init__(self, processor: Processor, choose: Chooser | None, tiles: float) -> None:
        self._processor, self._vector, self._choose = processor, processor.vector, choose
        self._least_saving = -math.inf if choose else _WORTH_A_LOOK / tiles
        self._kinds: dict[tuple[int, int, int], Pass] = {}
        #: The candidates of each choice, cheapest first.
        self.choices: list[list[Candidate]] = []
        self.used, self.cycles = 0, 0.0

    def of_nests(self, nests: list[TiledNest], streaming: bool) -> list[Pass]:
        """Where there are several, their runs go in the middle, so that neighbours can join."""
        tile, several, first, runs, last = nests[0].tile, len(nests) > 1, [], [], []
        if streaming:
            nests, streams, self.used = staging.streamed(nests, self.used)
            last = [passes.copy(x.as_run(), x.loops, self._vector, streams=True) for x in streams]
        for nest in nests:
            if several and not nest.conversion and (not nest.inner or nest.row_bytes in _TINY):
                runs += nest.unrolled()
                continue
            chain = self._take(self._ways(nest, self.used, self._least_saving))
            moves = [i for i, step in enumerate(chain) if step.is_plain] if several else []
            at = moves[-1] if moves else len(chain)  # Its last plain move goes in the middle.
            first += chain[:at]
            runs += chain[at].runs if moves else []
            last[:0] = chain[at + 1 :]
        return first + (self.of_runs(runs, tile) if runs else []) + last

    def of_runs(self, runs: Sequence[Run], tile: int) -> list[Pass]:
        """Short runs go together with their neighbours on either side, or else each by itself."""
        # A copy takes about a cycle for each run, so few are not worth a look.
        limit, chain = self._vector if len(runs) * tile > self._least_saving else 0, []
        short = [run for run in runs if run.nbytes < limit]
        rest = [run for run in runs if run.nbytes >= limit] if short else [*runs]
        for side in DST, SRC:
            rows, short = side_by_side(short, _PLACES[side]) if short else (), []
            for row in rows:
                together = self._take(self._joined(row, tile, side)) if row[1:] else []
                chain += together
                short += [] if together else row
        for run in short:
            if (step := self._alone(run, tile)).kernel == "weave":
                chain.append(step._replace(runs=[run]))
            else:
                rest.append(run)
        block = self._processor.figures.row_block
        return [*chain, passes.row_blocks(sorted(rest), block)] if rest else chain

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
            single = [passes.convert(nest, loops, vector)]
        else:
            single = passes.one_pass(nest.as_run(), loops, vector)
        found = [new(Candidate, (step.cost, [step], start)) for step in single]
        is_easy = not nest.conversion and (not nest.inner or nest.run.size >= vector)
        if is_easy or (best := min(map(cycles_of, found))) <= saving:
            return found
        # Two passes seldom cost less than this. Of a broadcast, they handle a part.
        nbytes, parts = nest.tile * nest.row_bytes, 3 if 0 in map(src_of, loops) else 1
        vectors = found[0].cost.shuffles / 3 if nest.conversion else nbytes / vector
        enough = saving + priced(7 * nbytes / LINE, 4 * vectors, 3 * vectors, 4).cycles / parts
        # Each half of a move is one pass. Those of a whole conversion may be two.
        own = saving if nest.conversion and start == self.used else math.inf
        for *halves, end in staging.detours(nest, loops, start) if best > enough else ():
            lines = 2 * (end - start) / LINE * (1 + (end - start > self._processor.l1 // 2))
            there, back = [min(self._ways(x, end, own), key=cycles_of) for x in halves]
            if (end := max(there.end, back.end)) <= STAGING_BYTES:
                cost = total([priced(lines, 0, 0, 3), there.cost, back.cost])
                found.append(new(Candidate, (cost, there.passes + back.passes, end)))
                if cost.cycles <= enough:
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
