"""From a plan to a native executable: each kind of step becomes loop groups."""

from __future__ import annotations

from memory.dtypes import CARRIERS
from primitives.engines.cpu import native
from primitives.engines.cpu.schedule import indexed
from primitives.engines.cpu.schedule.candidates import Chooser
from primitives.engines.cpu.schedule.coded import CodingSchedule, Tiles
from primitives.engines.cpu.schedule.groups import TABLES, WORTH_A_LOOK, Groups, LoopGroup
from primitives.engines.cpu.schedule.narrow import Mover, parted, tiles_of
from primitives.engines.cpu.schedule.nests import Patterns, TiledNest, nests_of
from primitives.engines.cpu.schedule.processor import Processor
from primitives.engines.cpu.schedule.tiling import STRETCH
from primitives.plan import Nest, Plan, RunTable, normalise
from primitives.plan.formulas import Table
from primitives.plan.indexing import MOVED, Indexing
from primitives.plan.loops import count


def schedule(
    plan: Plan, processor: Processor, choose: Chooser | None = None
) -> tuple[native.Executable, list[LoopGroup]]:
    """The executable, and what it does. A benchmark may `choose` among the candidates."""
    steps = [step for step in plan.steps if isinstance(step, Nest)]
    tables = [step for step in plan.steps if isinstance(step, RunTable)]
    narrow: list[Nest] = []
    if not CARRIERS.keys().isdisjoint([desc.dtype for desc in plan.srcs + plan.dsts]):
        (steps, narrow), tables = parted(plan), []
    patterns, booked = Patterns(steps + narrow), plan.scratchpad
    tensors = plan.srcs, plan.dsts, booked.nbytes, booked.alignment
    formulas = Table(plan.srcs + plan.dsts) if plan.runtime_dims else None
    builder = native.Builder(native.ISAS.index(processor.isa), *tensors, patterns.data, formulas)
    groups = Groups(builder, plan, processor, choose)

    if plan.coding or narrow:
        _add_low_bit(groups, plan, [x for step in narrow for x in tiles_of(step, plan, patterns)])
    if plan.indexing:
        moved = [x for step in steps if step.src == MOVED for x in nests_of(step, plan, patterns)]
        _add_indexed(groups, plan.indexing, moved)
        steps = [step for step in steps if step.src != MOVED]
    for table in tables:
        slots = [booked[name].offset if name in table.slots else -1 for name in TABLES]
        if not groups.try_runs(table.counts, table.runs, slots):
            steps += map(normalise, Plan(plan.srcs, plan.dsts, (table,)).nests())
    groups.add_nests([nest for step in steps for nest in nests_of(step, plan, patterns)])
    return builder.finish(), groups.listed


def _add_low_bit(groups: Groups, plan: Plan, narrow: list[TiledNest]) -> None:
    def new_mover() -> Mover:
        return Mover(groups.new_work(WORTH_A_LOOK / 8))

    def add(tiles: Tiles) -> None:
        groups.add(tiles.counts, 1, tiles.nbytes, groups.streaming, tiles.mover.passes)

    if plan.coding:
        coding = CodingSchedule(plan, groups.processor.l1, groups.streaming, new_mover)
        for tiles in coding.ahead():
            add(tiles)
        groups.builder.barrier()
        for tiles in coding.rest():
            add(tiles)
    for nest in narrow:
        (mover := new_mover()).move(nest)
        add(Tiles(nest.counts, 4 * count(nest.inner), mover))


def _add_indexed(groups: Groups, indexing: Indexing, nests: list[TiledNest]) -> None:
    (n, stride, dtype, size, skips, walks), processor = indexing, groups.processor
    groups.builder.indices(n, stride, dtype.itemsize, size, skips, walks)
    is_large = 2 * n * sum([nest.nbytes for nest in nests]) > processor.figures.streaming
    for whole in nests:
        for nest in indexed.tiled(whole, n, processor.l1 * 2):
            streams = is_large and not nest.conversion and nest.run.size >= 4 * STRETCH
            chain = indexed.passes(nest, processor.vector, streams)
            groups.add(nest.counts, nest.tile, nest.row_bytes, streams, chain)
