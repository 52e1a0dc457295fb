"""The data of a plan. It holds no pointers and no scale values.

Buffers go by their index among the plan's sources or destinations. Offsets and strides count
bytes, or in a 4-bit type half bytes, from the buffer's element at index zero. No two steps write
the same element, and none reads what another writes, so an engine may run them in any order or all
at once.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import attrs

from memory import MemoryDesc, Scratchpad
from memory.common.checks import Ints
from memory.common.lazy import cached_property
from primitives.plan.formats import Coding
from primitives.plan.formulas import Values
from primitives.plan.indexing import MOVED, Indexing, Walk
from primitives.plan.terms import unpack

#: The bytes of an entry in a run table's slots.
WORD = 8


class Action(enum.Enum):
    """What a nest does to each element."""

    #: Move the bits.
    COPY = "copy"
    #: Change the type: exactly between integers, and otherwise through f32 or f64.
    CAST = "cast"
    #: Compute `(src - src_zero) * (src_scale / dst_scale) + dst_zero`, in f32 or f64.
    QUANTIZE = "quantize"
    #: Write a constant.
    FILL = "fill"
    #: Apply the terms in the nest's `value`. Only an engine that takes `"terms"` gets one.
    COMPUTE = "compute"
    #: Quantize, and hold the result within the finite floats. It needs `"saturate"` likewise.
    SATURATE = "saturate"

    __hash__ = object.__hash__


class Scales(NamedTuple):
    """Where a tensor's scales and zero points lie among the quantization parameters.

    Those are a float64 array of two rows, scales above zero points, which the primitive
    holds. The values of index `i` along `axis` are in column `first + i`.
    """

    first: int = 0
    axis: int | None = None


class Loop(NamedTuple):
    """`size` steps, each of `src` and `dst` bytes and of so many columns of scales."""

    size: int
    src: int
    dst: int
    src_scale: int = 0
    dst_scale: int = 0


class Nest(NamedTuple):
    """Strided loops, outermost first, around an action on one element."""

    action: Action
    #: None in a fill.
    src: int | None
    dst: int
    src_offset: int
    dst_offset: int
    loops: tuple[Loop, ...]
    #: The first element's columns in the quantization parameters.
    src_scale: int = 0
    dst_scale: int = 0
    #: The element that a fill writes, or the terms of a computation.
    value: bytes = b""

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod([loop.size for loop in self.loops])

    def __str__(self) -> str:
        src = "0x" + self.value[::-1].hex() if self.src is None else f"src {self.src}"
        offset = "" if self.src is None else f" {self.src_offset:+}"
        loops = " x ".join(f"{size} ({src}, {dst})" for size, src, dst, _, _ in self.loops)
        action = self.action.value
        if self.action is Action.COMPUTE:
            action += f" ({', '.join([x.operation.name.lower() for x in unpack(self.value)])})"
        return f"{action} {src}{offset} -> dst {self.dst} {self.dst_offset:+}: {loops or 1}"


class Run(NamedTuple):
    """Contiguous bytes to copy, with their strides in each of a run table's outer loops."""

    src: int
    dst: int
    src_offset: int
    dst_offset: int
    nbytes: int
    src_strides: Ints
    dst_strides: Ints


class RunTable(NamedTuple):
    """Runs that are copied once in each iteration of the same outer loops."""

    counts: Ints
    runs: tuple[Run, ...]
    #: The scratchpad's slots for this table, among `iptrs`, `optrs`, `nelems`, `istrides` and
    #: `ostrides`. An engine that passes tables in another way may ignore them.
    slots: tuple[str, ...] = ()

    def __str__(self) -> str:
        lengths = ", ".join(str(run.nbytes) for run in self.runs[:8])
        more = ", ..." * (len(self.runs) > 8)
        times = " x ".join(map(str, self.counts)) or "1"
        return f"{times} times {len(self.runs)} runs of {lengths}{more} bytes"


@attrs.frozen(eq=False, slots=False)
class Plan:
    """Steps that move elements from sources to destinations."""

    srcs: tuple[MemoryDesc, ...]
    dsts: tuple[MemoryDesc, ...]
    steps: tuple[Nest | RunTable, ...]
    scratchpad: Scratchpad = attrs.Factory(Scratchpad)
    #: If there are any, the numbers that depend on them are formulas, which each call fills in.
    runtime_dims: Ints = ()
    #: Only an engine that takes `"indices"` gets one.
    indexing: Indexing | None = None
    #: Only an engine that takes `"low_bit"` gets one.
    coding: Coding | None = None

    def __setstate__(self, state: dict[str, object]) -> None:
        since_version_0_1 = {"runtime_dims": (), "indexing": None, "coding": None}
        vars(self).update(since_version_0_1 | state)

    @cached_property
    def nbytes(self) -> int:
        """The number of bytes that it writes."""
        bits = sum([dst.size * dst.dtype.bits for dst in self.dsts]) if self.coding else 0
        for step in self.steps:
            if isinstance(step, Nest):
                times = self.indexing.count if self.indexing and step.src == MOVED else 1
                bits += times * step.size * self.dsts[step.dst].dtype.bits
            else:
                bits += 8 * math.prod(step.counts) * sum([run.nbytes for run in step.runs])
        return bits // 8

    def nests(self) -> Iterator[Nest]:
        """The whole plan as nests, for an engine that has no use for run tables."""
        for step in self.steps:
            if isinstance(step, Nest):
                yield step
                continue
            for run in step.runs:
                size = self.dsts[run.dst].dtype.itemsize
                outer = map(Loop, step.counts, run.src_strides, run.dst_strides)
                loops = (*outer, Loop(run.nbytes // size, size, size))
                yield Nest(Action.COPY, run.src, run.dst, run.src_offset, run.dst_offset, loops)

    def _at(self, values: Values) -> Plan:
        """The fixed plan of one call, as nests that are not empty."""
        nests = [
            x._replace(
                src_offset=values(x.src_offset),
                dst_offset=values(x.dst_offset),
                loops=tuple([Loop(*values.all(loop)) for loop in x.loops]),
            )
            for x in self.nests()
        ]
        srcs, dsts = (tuple(map(values.desc, descs)) for descs in (self.srcs, self.dsts))
        if indexing := self.indexing:
            walks: Any = tuple(
                [
                    Walk(x.by_value, tuple([(w, values(s)) for w, s in x.digits]))
                    for x in indexing.walks
                ]
            )
            indexing = indexing._replace(
                count=values(indexing.count), stride=values(indexing.stride), walks=walks
            )
        steps = tuple([x for x in nests if x.size])
        return Plan(srcs, dsts, steps, self.scratchpad, (), indexing, self.coding)

    def _without(self, pairs: Container[tuple[int | None, int]]) -> Plan:
        """The plan less all that moves between the given `(src, dst)` pairs of buffers."""
        steps: list[Nest | RunTable] = []
        for step in self.steps:
            if isinstance(step, Nest):
                if (step.src, step.dst) not in pairs:
                    steps.append(step)
            elif runs := tuple(run for run in step.runs if (run.src, run.dst) not in pairs):
                steps.append(step._replace(runs=runs))
        return attrs.evolve(self, steps=tuple(steps))
