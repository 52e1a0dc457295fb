"""The check on hand-made plans, which gives a bad one the same error on every engine."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from memory import DataType, MemoryDesc, Scratchpad
from memory.common.checks import MAX_BLOCKS, MAX_DIMS, integer, integers
from memory.dtypes import CARRIERS, REALS, is_integer
from memory.geometry.footprints import Access, collide, share_bytes, suspects
from primitives.plan.formulas import Values
from primitives.plan.normalise import normalise
from primitives.plan.steps import WORD, Action, Loop, Nest, Plan, Run, RunTable
from primitives.plan.terms import MAX_TERMS, unpack

_MAX_LOOPS = 2 * MAX_DIMS + MAX_BLOCKS
_SCALED = Action.QUANTIZE, Action.COMPUTE, Action.SATURATE


def trusted(plan: Plan) -> Plan:
    """Mark a plan that the library itself has lowered, so that it is not checked."""
    vars(plan)["_trusted"] = True
    return plan


def is_trusted(plan: Plan) -> bool:
    return "_trusted" in vars(plan)


def fixed(plan: Plan, values: Values) -> Plan:
    """A plan with run-time dims, for one call. It is checked unless the original is trusted."""
    if not is_trusted(plan):
        return checked(plan._at(values))
    plan = plan._at(values)
    return trusted(attrs.evolve(plan, steps=tuple(map(normalise, plan.nests()))))


def checked(plan: Plan) -> Plan:
    """The plan in normal form, with no empty steps, or an error that names the faulty step."""
    if not isinstance(plan, Plan):
        raise TypeError(f"expected a Plan, not {type(plan).__name__}")
    if is_trusted(plan):
        return plan
    if plan.indexing or plan.coding:
        raise ValueError("only the library's own operations may have an indexed loop or a coding")
    srcs, dsts = tuple(plan.srcs), tuple(plan.dsts)
    if not all(isinstance(desc, MemoryDesc) for desc in srcs + dsts):
        raise TypeError("a plan's sources and destinations must be MemoryDescs")
    if not isinstance(plan.scratchpad, Scratchpad):
        raise TypeError(f"a plan needs a Scratchpad, not {type(plan.scratchpad).__name__}")
    checker, steps = _Checker(srcs, dsts, plan.scratchpad), []
    for number, step in enumerate(plan.steps):
        try:
            steps.append(checker.step(number, step))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"plan step {number}: {error}") from None
    for dst, writes in enumerate(checker.writes):
        for pair in suspects([access for _, access in writes]):
            (i, a), (j, b) = (writes[k] for k in pair)
            if share_bytes(a.footprint, b.footprint):
                raise ValueError(f"plan steps {i} and {j} write one byte of destination {dst}")
    return trusted(Plan(srcs, dsts, tuple(filter(None, steps)), plan.scratchpad))


def quant_columns(plan: Plan) -> int:
    """How many columns of scales and zero points a checked plan reads."""
    nests = [s for s in plan.steps if isinstance(s, Nest) and s.action in _SCALED]
    if indexing := plan.indexing:
        (p, a), (q, b) = (next(walk.loops(indexing)) for walk in indexing.walks[2:])
        nests = [
            x._replace(loops=(Loop(p, 0, 0, a, 0), Loop(q, 0, 0, 0, b), *x.loops)) for x in nests
        ]
    return max([access.span()[1] for nest in nests for access in _scales(nest)], default=0)


class _Checker:
    def __init__(
        self, srcs: Sequence[MemoryDesc], dsts: Sequence[MemoryDesc], scratchpad: Scratchpad
    ) -> None:
        self.tensors = {"source": srcs, "destination": dsts}
        self.scratchpad = scratchpad
        #: For each destination, what is written there, and the number of the step that does it.
        self.writes: list[list[tuple[int, Access]]] = [[] for _ in dsts]
        self.free_slots = {"iptrs", "optrs", "nelems", "istrides", "ostrides"}

    def step(self, number: int, step: object) -> Nest | RunTable | None:
        if isinstance(step, Nest):
            return self.nest(number, step)
        if isinstance(step, RunTable):
            return self.table(number, step)
        raise TypeError(f"a step is a Nest or a RunTable, not {type(step).__name__}")

    def nest(self, number: int, nest: Nest) -> Nest | None:
        action, value = nest.action, nest.value
        if not isinstance(action, Action):
            raise TypeError(f"action must be an Action, not {reprlib.repr(action)}")
        fills, scaled = action is Action.FILL, action in _SCALED
        if fills != (nest.src is None):
            raise ValueError(
                f"a {action.value} has {'no' if fills else 'a'} source, not {nest.src}"
            )
        src = None if nest.src is None else self.index("source", nest.src)
        dst = self.index("destination", nest.dst)
        to = self.tensors["destination"][dst].dtype
        of = to if src is None else self.tensors["source"][src].dtype
        if fills and not (isinstance(value, bytes) and len(value) == to.itemsize):
            raise ValueError(f"a fill of {to} takes {to.itemsize} bytes, not {reprlib.repr(value)}")
        if action is Action.COPY:
            _require_same_size(of, to)
        reads_bool = action is Action.COMPUTE and of is DataType.bool and to in REALS
        converts = {CARRIERS.get(of, of), CARRIERS.get(to, to)} <= REALS or reads_bool
        if action in (Action.CAST, *_SCALED) and not converts:
            raise ValueError(f"only real types convert, not {of} to {to}")
        if action is Action.SATURATE and is_integer(to):
            raise ValueError(f"only floats need to saturate: quantize to {to}")

        if (computes := action is Action.COMPUTE) and not 0 < len(unpack(value)) <= MAX_TERMS:
            raise ValueError(f"a computation has 1 to {MAX_TERMS} terms, not {len(unpack(value))}")

        loops = [Loop(*integers("a loop", loop)) for loop in nest.loops]
        if not _has_work([loop.size for loop in loops]):
            return None
        # What the action ignores is zeroed, so that no engine can make anything of it.
        loops = [Loop(n, a * (not fills), b, p * scaled, q * scaled) for n, a, b, p, q in loops]
        a, b, p, q = integers("the offsets", (*nest[3:5], nest.src_scale, nest.dst_scale))
        a, p, q = a * (not fills), p * scaled, q * scaled
        nest = Nest(action, src, dst, a, b, tuple(loops), p, q, value if fills or computes else b"")
        if (lowest := min([access.first for access in _scales(nest)])) < 0:
            raise ValueError(f"it reads column {lowest} of the quant_params")
        if src is not None:
            self.read(src, Access.of(a, [(loop.src, loop.size) for loop in loops], of.itemsize))
        written = Access.of(b, [(loop.dst, loop.size) for loop in loops], to.itemsize)
        self.write(number, dst, written)
        return normalise(nest)

    def table(self, number: int, table: RunTable) -> RunTable | None:
        counts, runs = integers("counts", table.counts), []
        if not _has_work(counts):
            return None
        kept = [d for d, count in enumerate(counts) if count > 1]
        for given in table.runs:
            run = Run(*given)
            src, dst = self.index("source", run.src), self.index("destination", run.dst)
            a, b, nbytes = integers("a run's offsets and length", run[2:5])
            ins, outs = (integers("a run's strides", strides) for strides in run[5:])
            if not len(ins) == len(outs) == len(counts):
                raise ValueError(f"strides {ins} and {outs} do not suit the counts {counts}")
            of, to = self.tensors["source"][src].dtype, self.tensors["destination"][dst].dtype
            _require_same_size(of, to)
            if _has_work([nbytes]):
                self.read(src, Access.of(a, zip(ins, counts, strict=True), nbytes))
                self.write(number, dst, Access.of(b, zip(outs, counts, strict=True), nbytes))
                ins, outs = tuple([ins[d] for d in kept]), tuple([outs[d] for d in kept])
                runs.append(Run(src, dst, a, b, nbytes, ins, outs))
        slots = tuple([name for name in table.slots if self.claim(name, len(runs), len(kept))])
        return RunTable(tuple([counts[d] for d in kept]), tuple(runs), slots) if runs else None

    def index(self, role: str, given: Any) -> int:
        index, count = integer(f"the {role}", given), len(self.tensors[role])
        if not 0 <= index < count:
            raise ValueError(f"there is no {role} {index} among {count}")
        return index

    def claim(self, name: str, runs: int, loops: int) -> bool:
        """Whether a slot is free and will hold its table. Engines can do without the others."""
        booking, free = self.scratchpad.get(name), name in self.free_slots
        self.free_slots.discard(name)
        nbytes = runs * (loops if name in ("istrides", "ostrides") else 1) * WORD
        return bool(free and booking and booking.nbytes >= nbytes and booking.alignment >= WORD)

    def read(self, index: int, access: Access) -> None:
        _require_within(f"source {index}", self.tensors["source"][index], access)

    def write(self, number: int, index: int, access: Access) -> None:
        _require_within(f"destination {index}", self.tensors["destination"][index], access)
        strides, sizes = (tuple([loop[i] for loop in access.loops]) for i in (0, 1))
        if 0 in strides or collide(sizes, strides, access.width):
            raise ValueError(f"it writes a byte of destination {index} twice")
        self.writes[index].append((number, access))


def _has_work(sizes: Sequence[int]) -> bool:
    if min(sizes, default=0) < 0:
        raise ValueError(f"a size is negative: {min(sizes)}")
    if len(sizes) > _MAX_LOOPS:
        raise ValueError(f"a step has up to {_MAX_LOOPS} loops, not {len(sizes)}")
    return 0 not in sizes


def _scales(nest: Nest) -> Iterator[Access]:
    """The columns at its two cursors, and those of each term's operand."""
    cursors = [Access.of(0, [], 1)]
    for first, side in (nest.src_scale, 3), (nest.dst_scale, 4):
        cursors.append(Access.of(first, [(loop[side], loop.size) for loop in nest.loops], 1))
    yield from cursors[1:]
    for _, cursor, column in unpack(nest.value) if nest.action is Action.COMPUTE else ():
        yield cursors[cursor]._replace(first=cursors[cursor].first + column)


def _require_same_size(of: DataType, to: DataType) -> None:
    if of.bits != to.bits:
        raise ValueError(f"{of} cannot be copied to {to}, which has another size")


def _require_within(name: str, desc: MemoryDesc, access: Access) -> None:
    if desc.dtype.bits == 4:  # A plan counts its half bytes.
        desc = desc.with_dtype(DataType.u8)
    (first, end), (lowest, highest) = access.span(), desc.reach
    if first < lowest or end > highest:
        raise ValueError(
            f"it reaches bytes {first} to {end}, outside {name}, which spans {lowest} to {highest}"
        )
    for nbytes in first, access.width, *[stride for stride, _ in access.loops]:
        if nbytes % desc.dtype.itemsize:
            raise ValueError(f"{nbytes} bytes are no whole elements of {name} ({desc.dtype})")
    moving = access._replace(loops=[loop for loop in access.loops if loop[0]])
    if any(share_bytes(moving.footprint, gap.footprint) for gap in desc._access().gaps()):
        raise ValueError(f"it reaches outside {name}, into the gaps between strides {desc.strides}")
