"""`primitives.testing` passes our engines, and catches each kind of fault."""

import collections

import numpy as np
import pytest

from memory import Memory, MemoryDesc
from primitives import (
    ConcatDesc,
    Engine,
    General,
    Kernel,
    OpDesc,
    Placement,
    SplitDesc,
    Unimplemented,
    get_engine,
    testing,
)
from primitives.plan import Action, Plan
from tests.cpu.problems import SEEDS
from tests.embedding.toys import ToyEngine, ToyStream, on


def test_our_engines_pass(any_engine):
    testing.check_engine(any_engine, count=2 * len(SEEDS) if any_engine.name == "cpu" else 24)


def test_problems_are_seeded_and_reach_every_implementation_and_action():
    ops = list(testing.problems())
    assert ops == list(testing.problems()) != list(testing.problems(seed=1))
    pds = [op.init("reference") for op in ops]
    paths = collections.Counter((pd.op.name, pd.name) for pd in pds)
    assert len(paths) == 6
    assert min(paths.values()) >= 5
    assert {nest.action for pd in pds for nest in pd.plan.nests()} == set(Action) - {
        Action.COMPUTE,
        Action.SATURATE,
    }


def faulty(*, steps=lambda step: step, before=lambda call: call, after=lambda call: None, parts=1):
    """The reference engine, with a fault."""

    class FaultyKernel(Kernel):
        def __init__(self, plan):
            kept = [changed for step in plan.nests() if (changed := steps(step))]
            self.kernel = get_engine("reference").compile(Plan(plan.srcs, plan.dsts, kept))

        def run(self, call):
            self.kernel.run(before(call))
            after(call)

        def parts(self, call, n):
            return super().parts(call, n)[:parts]

    class FaultyEngine(Engine):
        name = "faulty"

        def compile(self, plan):
            return FaultyKernel(plan)

    return FaultyEngine()


def flip(memory, at):
    memory.buffer[min(at, memory.buffer.size - 1)] ^= 1


def rounded_down(memory):
    """A view that starts on an element's boundary, as a kernel might assume."""
    start = memory.ptr - memory.ptr % memory.desc.dtype.itemsize
    return Memory.from_pointer(memory.desc, start, owner=memory)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"steps": lambda s: s.action is not Action.FILL and s}, "but the reference has 0"),
        ({"steps": lambda s: s._replace(src_scale=0)}, "but the reference has"),
        ({"after": lambda c: flip(c.dsts[-1], c.dsts[-1].desc.nbytes)}, "outside every tensor"),
        ({"after": lambda c: c.srcs[0].desc.size and flip(c.srcs[0], 0)}, "source 0 was written"),
        ({"before": lambda c: c._replace(srcs=list(map(rounded_down, c.srcs)))}, "unaligned"),
        ({"before": lambda c: 1 / 0 if c.stream else c}, "on a stream: ZeroDivisionError"),
        ({"parts": 0}, "in parts"),
    ],
)
def test_a_faulty_engine_is_caught(fault, message):
    with pytest.raises(AssertionError, match=message):
        testing.check_engine(faulty(**fault))


def test_faulty_memory_and_streams_are_caught():
    class Dirty(ToyEngine):
        def allocate(self, desc):
            return on(self.device, Memory(desc, np.full(desc.nbytes, 0xEE, np.uint8)))

    class Hasty(ToyStream):
        def wait(self):
            self.queue.reverse()
            super().wait()

    class Disorderly(ToyEngine):
        def stream(self):
            return Hasty()

    with pytest.raises(AssertionError, match="not zeroed"):
        testing.check_engine(Dirty())
    with pytest.raises(AssertionError, match="other bytes than it has uploaded"):
        testing.check_engine(Disorderly())


class Pairs(General):
    def init(self):
        if len(self.srcs) != 2:
            raise Unimplemented("it takes two sources")
        super().init()


class Forgetful(Pairs):
    def nests(self):
        return (nest for nest in super().nests() if nest.src != 1)


def test_an_implementation_is_checked_on_what_it_accepts():
    ops = list(testing.problems(ConcatDesc, count=30))
    pairs = np.count_nonzero([len(op.srcs) == 2 for op in ops])
    assert testing.check_implementation(ConcatDesc, Pairs, ops) == pairs > 0
    with pytest.raises(AssertionError, match=r"destination 0 has .* but the reference has"):
        testing.check_implementation(ConcatDesc, Forgetful)
    with pytest.raises(AssertionError, match=r"(?s)accepted nothing.*it takes two sources"):
        testing.check_implementation(SplitDesc, Pairs)
    with pytest.raises(TypeError, match="is no SplitDesc"):
        testing.check_implementation(SplitDesc, Pairs, ops)


class RollDesc(OpDesc):
    implementations = (General,)

    def __init__(self, src, shift, parts=2):
        self.describe([src], [src], shift=shift, parts=parts)

    def placements(self):
        rest = self.src.size - self.shift
        boxes = [((rest,), (0,), (self.shift,)), ((self.shift,), (rest,), (0,))]
        return (Placement(0, 0, *box) for box in boxes[: self.parts])


@pytest.mark.parametrize("dtype", ["f32", "bf16", "s8"])
def test_a_new_operation_is_held_to_what_is_expected(dtype):
    def roll(x):
        return np.roll(x, 2)

    desc = MemoryDesc((21,), dtype, "A4a")
    testing.check(RollDesc(desc, 2), expected=roll)
    testing.check(
        RollDesc(desc, 2, 1), expected=lambda x: np.ma.array(roll(x), mask=np.r_[:21] < 2)
    )
    for wrong in RollDesc(desc, 0), RollDesc(desc, 2, 1):
        with pytest.raises(AssertionError, match=r"at index \(0,\), but .* is expected"):
            testing.check(wrong, expected=roll)
    with pytest.raises(AssertionError, match=r"but \(20,\) .* is expected"):
        testing.check(RollDesc(desc, 2), expected=lambda x: x[1:])
