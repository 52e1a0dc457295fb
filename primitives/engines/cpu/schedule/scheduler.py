"""From a plan to a native executable: each kind of step becomes loop groups."""

from __future__ import annotations

from primitives.engines.cpu import native
from primitives.engines.cpu.schedule.candidates import Chooser
from primitives.engines.cpu.schedule.coded import CodingSchedule
from primitives.engines.cpu.schedule.groups import Groups, LoopGroup
from primitives.engines.cpu.schedule.indexed import add_indexed
from primitives.engines.cpu.schedule.narrow import add_narrow, parted
from primitives.engines.cpu.schedule.nests import nests_of, pattern
from primitives.engines.cpu.schedule.processor import Processor
from primitives.plan import Nest, Plan, RunTable, normalise
from primitives.plan.formulas import Table
from primitives.plan.indexing import MOVED

_TABLES = "iptrs", "optrs", "nelems", "istrides", "ostrides"  # In the native order.


def schedule(
    plan: Plan, processor: Processor, choose: Chooser | None = None
) -> tuple[native.Executable, list[LoopGroup]]:
    """The executable, and what it does. A benchmark may `choose` among the candidates."""
    ordinary, narrow = parted(plan)
    steps = [step for step in ordinary if isinstance(step, Nest)]
    fills = dict.fromkeys([step.value for step in steps + narrow if step.src is None])
    constants, booked = b"".join(map(pattern, fills)), plan.scratchpad
    tensors = plan.srcs, plan.dsts, booked.nbytes, booked.alignment
    formulas = Table(plan.srcs + plan.dsts) if plan.runtime_dims else None
    builder = native.Builder(native.ISAS.index(processor.isa), *tensors, constants, formulas)
    groups = Groups(builder, plan, processor, choose)

    if plan.coding:
        CodingSchedule(plan, groups).add()
    for step in narrow:
        add_narrow(groups, step, plan, constants)
    for table in [step for step in ordinary if isinstance(step, RunTable)]:
        slots = tuple([booked[name].offset if name in table.slots else -1 for name in _TABLES])
        if not groups.try_runs(table.counts, table.runs, slots):
            steps += map(normalise, Plan(plan.srcs, plan.dsts, (table,)).nests())
    nests = [*nests_of(steps, plan, constants)]
    if plan.indexing:
        add_indexed(groups, plan.indexing, [nest for nest in nests if nest.src == MOVED])
        nests = [nest for nest in nests if nest.src != MOVED]
    if nests:
        groups.add_nests(nests)
    return builder.finish(), groups.listed
