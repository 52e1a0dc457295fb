"""The native builder trusts nothing: a program is refused, or does just what it says.

The programs are the scheduler's own, each with a few numbers changed.
"""

import math
import random

import numpy as np
import pytest

from memory import Memory, MemoryDesc
from primitives.engines.cpu import native
from primitives.engines.cpu.engine import CpuKernel
from primitives.plan import Loop, Run
from tests.cpu.fences import Fenced
from tests.cpu.problems import FAMILIES, SEEDS, problem
from tests.cpu.processors import ENGINES

Builder = native.Builder
REFUSALS = ValueError, TypeError, IndexError, MemoryError
EXTREMES = (0, 1, -1, -2, -3, 64, 1 << 20, 1 << 31, 1 << 40, (1 << 63) - 1, -1 << 63, 1 << 64)
MUTANTS = 30
_MOVES = "runs", "row_blocks", "copy", "convert", "transpose", "columns", "weave"


def record(plan, processor):
    """The scheduler's calls to the builder, as names and arguments. The first creates it."""
    calls = []

    class Recorder:
        def __init__(self, *arguments):
            calls.append(("create", arguments))
            self._builder = Builder(*arguments)

        def __getattr__(self, name):
            def method(*arguments):
                calls.append((name, arguments))
                return getattr(self._builder, name)(*arguments)

            return method

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "Builder", Recorder)
        CpuKernel(plan, processor)
    return calls


def mutated(value, rng):
    """`value` with one number in it changed, or one item of a sequence dropped or repeated."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        near = value + 1, value - 1, value + 4, value + 64, value * 2, value // 2, -value
        return rng.choice(rng.choice((near, near, EXTREMES)))
    if not (isinstance(value, tuple | list) and value):
        return value
    items, at = list(value), rng.randrange(len(value))
    items[at] = mutated(items[at], rng)
    if isinstance(value, Run | Loop):
        return type(value)(*items)
    if rng.random() < 0.05:
        items[at : at + 1] = [value[at]] * rng.choice((0, 2, 40))
    return type(value)(items)


def build(calls):
    """The executable, and its moves: each a run, with the loops that repeat it."""
    (_, arguments), *steps, _ = calls
    builder, moves, counts = Builder(*arguments), [], ()
    for name, arguments in steps:
        getattr(builder, name)(*arguments)
        if name == "begin":
            counts = arguments[0]
            continue
        if name not in _MOVES:
            inner = [x for given in arguments if isinstance(given, list) for x in given]
            loops = [*[(n, 0, 0) for n in counts], *[x for x in inner if isinstance(x, Loop)]]
            moves += [("convert", Run(0, 0, 0, 0, 1, (), ()), loops)] * bool(counts)
            continue
        runs, inner = [arguments[0]] if isinstance(arguments[0], Run) else arguments[0], []
        if name in ("copy", "convert", "transpose", "weave"):
            # One of an inner tile's loops only marks the place of the loop group's rows.
            inner = [x[:3] for k, x in enumerate(arguments[1]) if k != arguments[2]]
        for run in runs:
            shared = zip(counts, run.src_strides, run.dst_strides, strict=False)
            moves.append((name, run, [*shared, *inner, (run.nbytes, 1, 1)]))
    return builder.finish(), moves


def outcome(moves, tensors, contents, count):
    """Each buffer after plain copies, and how often each of its bytes is written."""
    after, writes = [x.copy() for x in contents], [np.zeros(x.size, int) for x in contents]
    for _, run, loops in moves:
        src, dst = run.src, count + run.dst
        read = np.array([tensors[src].origin - tensors[src].ptr + run.src_offset])
        written = np.array([tensors[dst].origin - tensors[dst].ptr + run.dst_offset])
        for size, src_stride, dst_stride in loops:
            read = np.add.outer(read, np.arange(size) * src_stride).ravel()
            written = np.add.outer(written, np.arange(size) * dst_stride).ravel()
        assert min(read.min(), written.min()) >= 0
        after[dst][written] = contents[src][read]
        np.add.at(writes[dst], written, 1)
    return after, writes


def small_problems(family):
    for seed in SEEDS:
        op = problem(family, seed)
        tensors = op.srcs + op.dsts
        if len(tensors) < 20 and sum(desc.nbytes for desc in tensors) < 128 << 10:
            yield seed, op


@pytest.mark.parametrize("family", FAMILIES)
def test_a_changed_program_is_refused_or_right(family):
    refused = ran = 0
    for seed, op in small_problems(family):
        rng, count = random.Random(seed), len(op.srcs)
        engine = rng.choice(rng.choice(list(ENGINES.values())))
        original = record(op.init(engine).plan, engine.processor)
        operands = op._quant_params
        rooms = [Fenced(desc) for desc in op.srcs + op.dsts]
        contents = [np.frombuffer(rng.randbytes(room.desc.nbytes), np.uint8) for room in rooms]
        for _ in range(MUTANTS):
            calls, start = original.copy(), rng.choice((0, -1))
            for at in rng.choices(range(len(calls) - 1), k=rng.choice((1, 1, 2))):
                calls[at] = calls[at][0], mutated(calls[at][1], rng)
            tensors = [room.place(x, start) for room, x in zip(rooms, contents, strict=True)]
            try:
                executable, moves = build(calls)
                if sum(math.prod(loop[0] for loop in loops) for *_, loops in moves) > 1 << 22:
                    continue  # With strides of zero, a program can be valid and never end.
                executable.bind(tensors[:count], tensors[count:], None, operands).run_part(0, 1)
            except REFUSALS:
                refused, moves = refused + 1, []
            else:
                ran += 1
            which = f"seed {seed}: {[x for x in calls if x not in original]}"
            assert all(room.margins_are_untouched for room in rooms), which
            # Of conversions, fills and staged moves, only their bounds are known here.
            if all(name != "convert" and min(run.src, run.dst) >= 0 for name, run, _ in moves):
                after, writes = outcome(moves, tensors, contents, count)
                for tensor, expected, n in zip(tensors, after, writes, strict=True):
                    assert ((tensor.buffer == expected) | (n > 1)).all(), which
    assert refused
    assert ran


def test_an_executable_refuses_buffers_that_do_not_hold_its_reach():
    op = problem("runs", 0)
    engine, *_ = ENGINES["portable"]
    executable, _ = build(record(op.init(engine).plan, engine.processor))
    srcs, dsts = ([Memory(desc) for desc in descs] for descs in (op.srcs, op.dsts))
    short = Memory(MemoryDesc((op.dsts[0].nbytes - 1,), "u8"))
    read_only = Memory(op.dsts[0], bytes(op.dsts[0].nbytes))
    executable.bind(srcs, dsts, None, None)()
    for wrong in [short], [read_only], [None], [], dsts * 2:
        with pytest.raises(ValueError, match="does not hold what the plan reaches"):
            executable.bind(srcs, [*wrong, *dsts[1:]], None, None)
    with pytest.raises(ValueError, match="no such part"):
        executable.bind(srcs, dsts, None, None).run_part(2, 2)


def test_a_builder_refuses_calls_out_of_order():
    op = problem("runs", 0)
    engine, *_ = ENGINES["portable"]
    create, begin, move, *_, finish = record(op.init(engine).plan, engine.processor)
    for lone, complaint in (move, "no loop group has begun"), (begin, "a loop group moves nothing"):
        with pytest.raises(ValueError, match=complaint):
            build([create, lone, finish])
    builder = Builder(*create[1])
    builder.finish()
    for name, arguments in begin, move, finish:
        with pytest.raises(ValueError, match=r"finished|no loop group has begun"):
            getattr(builder, name)(*arguments)
