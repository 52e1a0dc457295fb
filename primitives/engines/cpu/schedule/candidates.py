"""The ways to move a tile: one pass, or two through a middle layout. The cheapest is taken."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from primitives.engines.cpu.native import STAGING_BYTES
from primitives.engines.cpu.schedule import passes, staging
from primitives.engines.cpu.schedule.cost import Cost, priced, total
from primitives.engines.cpu.schedule.nests import DST, SRC, TiledNest, rows_of
from primitives.engines.cpu.schedule.passes import Pass, cycles_of
from primitives.engines.cpu.schedule.processor import LINE, Processor
from primitives.plan import Loop, Run
from primitives.plan.loops import new

#: The bytes of a row whose runs are worth taking one by one. No run-time size is among them.
_TINY = frozenset(range(17))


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
    """Chooses the passes over a tile, and deals out the staging buffer among them."""

    def __init__(self, processor: Processor, choose: Chooser | None, least_saving: float) -> None:
        self._vector, self._l1, self._choose = processor.vector, processor.l1, choose
        self._row_block, self.used = processor.figures.row_block, 0
        #: The cycles that more candidates must be able to save, for the time of a look at them.
        self._least_saving = -math.inf if choose else least_saving
        self._kinds: dict[tuple[int, int, int], Pass] = {}
        #: The candidates of each choice, cheapest first.
        self.choices: list[list[Candidate]] = []

    def reserve(self, nbytes: int) -> int:
        """The offset of so many bytes that no pass has taken."""
        start, nbytes = self.used, int(nbytes)
        self.used += nbytes + -nbytes % LINE
        return start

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
            moves = [i for i, step in enumerate(chain) if several and step.is_plain]
            at = max(moves, default=len(chain))  # Its last plain move goes in the middle.
            first += chain[:at]
            runs += chain[at].runs if moves else []
            last[:0] = chain[at + 1 :]
        return first + (self.of_runs(runs, tile) if runs else []) + last

    def of_runs(self, runs: Sequence[Run], tile: int) -> list[Pass]:
        """Short runs go together with their neighbours on either side, or else each by itself."""
        # A copy takes about a cycle for each run, so few are not worth a look.
        short, chain, rest = self._vector if len(runs) * tile > self._least_saving else 0, [], []
        for side in (DST, SRC) if short else ():
            rows, runs = list(rows_of(runs, side, short)), []
            for row in rows:
                together = self._take(self._joined(row, tile, side)) if row[1:] else []
                chain += together
                runs += [] if together else row
        for run in runs:
            if run.nbytes < short and (step := self._alone(run, tile)).kernel == "weave":
                chain.append(step._replace(runs=[run]))
            else:
                rest.append(run)
        return [*chain, passes.row_blocks(rest, self._row_block)] if rest else chain

    def _take(self, found: list[Candidate]) -> list[Pass]:
        found.sort(key=cycles_of)
        self.choices.append(found)
        _, chain, self.used = self._choose(found) if self._choose else found[0]
        return chain

    def _ways(self, nest: TiledNest, start: int, saving: float) -> list[Candidate]:
        """Single passes, and then pairs for as long as those may bring that `saving`."""
        if nest.conversion:
            single = [passes.convert(nest, self._vector)]
        else:
            single = passes.one_pass(nest.as_run(), nest.loops, self._vector)
        found = [new(Candidate, (step.cost, [step], start)) for step in single]
        is_easy = not nest.conversion and (not nest.inner or nest.run.size >= self._vector)
        if is_easy or (best := min(map(cycles_of, single))) <= saving:
            return found
        # Two passes seldom cost less than this, for each line. One of a broadcast is all but free.
        n, shuffles = nest.tile * nest.row_bytes / LINE, single[0].cost.shuffles
        moves = 3 if 0 in [x.src for x in nest.shared[-1:] + nest.inner] else 12
        enough = saving + priced(0, moves * n, shuffles if nest.conversion else 4 * n, 2).cycles
        # Each half of a move is one pass. Those of a whole conversion may be two.
        own = saving if nest.conversion and start == self.used else math.inf
        for *halves, end in staging.detours(nest, start) if best > enough else ():
            lines = 2 * (end - start) / LINE * (1 + (end - start > self._l1 // 2))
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
            found = passes.one_pass(run, [Loop(tile, *kind[1:])], self._vector)
            self._kinds[kind] = min(found, key=cycles_of)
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
