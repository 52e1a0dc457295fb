"""Hand-made plans: a good one runs alike on every engine, and a bad one fails alike."""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from memory import MemoryDesc
from primitives import General, OpDesc, Placement, Quantization, get_engine, testing
from primitives.plan import Action, Loop, Nest, Plan, Run, RunTable
from tests import model
from tests.embedding.toys import ByHand, ToyEngine

ENGINES = get_engine("cpu"), get_engine("reference"), ToyEngine()
ROWS = MemoryDesc((4, 6), "f32")
WINDOW = MemoryDesc((4, 6), "f32", (8, 1))
COPY = Nest(Action.COPY, 0, 0, 0, 0, (Loop(24, 4, 4),))
FILL = Nest(Action.FILL, None, 0, 0, 0, (Loop(24, 0, 4),), value=bytes(4))
RUN = Run(0, 0, 0, 0, 24, (24,), (24,))


def table(run=RUN, counts=(4,)):
    return RunTable(counts, (run,))


@pytest.mark.parametrize(
    ("steps", "dst", "message"),
    [
        (["copy"], ROWS, "step 0: a step is a Nest or a RunTable, not str"),
        ([COPY._replace(action="copy")], ROWS, "action must be an Action"),
        ([COPY._replace(src=1)], ROWS, "no source 1 among 1"),
        ([COPY._replace(dst=-1)], ROWS, "no destination -1 among 1"),
        ([COPY._replace(src=None)], ROWS, "a copy has a source"),
        ([COPY._replace(src_offset=4)], ROWS, "4 to 100, outside source 0, which spans 0 to 96"),
        ([COPY._replace(dst_offset=-4)], ROWS, "outside destination 0"),
        ([COPY._replace(dst_offset=2**64)], ROWS, "outside destination 0"),
        ([COPY._replace(dst_offset=0.0)], ROWS, "integers"),
        ([COPY._replace(loops=[(2**62, 4, 4)])], ROWS, "outside source 0"),
        ([COPY._replace(loops=[(-1, 4, 4)])], ROWS, "negative: -1"),
        ([COPY._replace(loops=[(2, 6, 4)])], ROWS, "6 bytes are no whole elements of source 0"),
        ([COPY._replace(loops=[(2, 4, 0)])], ROWS, "writes a byte of destination 0 twice"),
        ([COPY._replace(loops=[(2**70, 0, 0)])], ROWS, "writes a byte of destination 0 twice"),
        ([COPY._replace(loops=[(1, 0, 0)] * 99)], ROWS, "loops, not 99"),
        ([COPY], WINDOW, "outside destination 0, into the gaps"),
        ([COPY], ROWS.with_dtype("f64"), "f32 cannot be copied to f64"),
        ([COPY._replace(action=Action.CAST)], ROWS.with_dtype("c64"), "only real types"),
        ([COPY._replace(action=Action.QUANTIZE, src_scale=-1)], ROWS, "column -1"),
        ([FILL._replace(value=b"\0")], ROWS, "a fill of f32 takes 4 bytes"),
        ([FILL._replace(src=0)], ROWS, "a fill has no source"),
        ([COPY, FILL], ROWS, "steps 0 and 1 write one byte of destination 0"),
        ([table(counts=(5,))], ROWS, "outside source 0"),
        ([table(counts=(2, 2))], ROWS, "do not suit the counts"),
        ([table(RUN._replace(nbytes=-4))], ROWS, "negative: -4"),
        ([table(RUN._replace(nbytes=22))], ROWS, "22 bytes are no whole elements"),
        ([RunTable((4,), (RUN, RUN))], ROWS, "steps 0 and 0 write one byte"),
        ([table()], WINDOW, "into the gaps"),
    ],
)
def test_a_bad_plan_gets_one_error_on_every_engine_and_by_either_way(steps, dst, message):
    errors = set()
    for engine in ENGINES:
        with pytest.raises((TypeError, ValueError), match=message) as compiled:
            engine.compile(Plan((ROWS,), (dst,), steps))
        with pytest.raises((TypeError, ValueError), match=message) as initialised:
            ByHand(ROWS, dst, steps).init(engine)
        errors |= {repr(compiled.value), repr(initialised.value)}
    assert len(errors) == 1


@pytest.mark.parametrize(("quant", "held"), [(None, 0), (Quantization(2.0), 2)])
def test_a_plan_may_not_read_scales_that_the_operation_lacks(engine, quant, held):
    steps = [COPY._replace(action=Action.QUANTIZE, loops=(Loop(24, 4, 4, 1, 0),))]
    with pytest.raises(ValueError, match=f"reads 24 columns of scales, but there are {held}"):
        ByHand(ROWS, ROWS.with_dtype("s32") if quant else ROWS, steps, quant).init(engine)


def test_an_untidy_plan_just_works(engine):
    backwards = [[np.int64(2), 24, -24], (1, 5, 7), Loop(6, 4, 4)]
    steps = [
        Nest(Action.COPY, 0, 0, 0, 24, backwards),
        COPY._replace(loops=[(0, 4, 4)]),
        RunTable([1, 2], [(0, 0, 48, 48, 24, [3, 24], [3, 24])], ["iptrs", "unknown"]),
        RunTable((), ()),
    ]
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    assert_array_equal(ByHand(ROWS, ROWS, steps).init(engine).build().execute(x), x[[1, 0, 2, 3]])


def test_the_librarys_own_plans_would_pass():
    for op in testing.problems(count=120, seed=1):
        plan = op.init("reference").plan
        again = get_engine("reference").compile(Plan(plan.srcs, plan.dsts, plan.steps)).plan
        assert again is not plan
        assert again.nbytes == plan.nbytes


def visited(offset, loops, side):
    steps = [range(0, loop.size * getattr(loop, side), getattr(loop, side) or 1) for loop in loops]
    steps = [step or [0] * loop.size for step, loop in zip(steps, loops, strict=True)]
    return [offset + sum(index) for index in itertools.product(*steps)]


def random_nest(rng, src, dst):
    action = rng.choice([Action.COPY if src.dtype is dst.dtype else Action.CAST, Action.CAST])
    ins, outs = src.dtype.itemsize, dst.dtype.itemsize
    strides = [-8, -1, 0, 1, 1, 1, 2, 3, 8, 8]
    loops = [
        Loop(rng.randint(1, 3), ins * rng.choice(strides), outs * rng.choice(strides))
        for _ in range(rng.randint(0, 3))
    ]
    return Nest(action, 0, 0, ins * rng.randrange(22), outs * rng.randrange(22), tuple(loops))


def test_random_plans_are_refused_just_when_enumeration_faults_them():
    rng, accepted = random.Random(0), 0
    for _ in range(1500):
        src, dst = (
            MemoryDesc((4, 6), rng.choice(["f32", "u8", "s16"]), rng.choice([(6, 1), (8, 1)]))
            for _ in range(2)
        )
        steps = [random_nest(rng, src, dst) for _ in range(rng.randint(1, 3))]
        reads = [at for s in steps for at in visited(s.src_offset, s.loops, "src")]
        writes = [at for s in steps for at in visited(s.dst_offset, s.loops, "dst")]
        inside = all(
            set(found) <= set(model.offsets(desc).ravel() * desc.dtype.itemsize)
            for found, desc in [(reads, src), (writes, dst)]
        )
        if inside and len(set(writes)) == len(writes):
            testing.check(ByHand(src, dst, steps))
            accepted += 1
        else:
            with pytest.raises(ValueError, match="plan step"):
                ByHand(src, dst, steps).init()
    assert accepted > 100


@pytest.mark.parametrize(
    ("box", "message"),
    [
        (Placement(0, 0, (1, 7), (0, 0), (0, 0)), "spans 0 to 7 in dim 1, but source 0 has size 6"),
        (Placement(0, 0, (1, 2), (0, 0), (1, -1)), "spans -1 to 1 in dim 1, but destination 0"),
        (Placement(0, 0, (2,), (0, 0), (0, 0)), "has 1 entries"),
        (Placement(0, 2, (1, 1), (0, 0), (0, 0)), "no destination 2"),
    ],
)
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_box_outside_its_tensor_is_refused(box, message, dtype):
    class Crop(OpDesc):
        implementations = (General,)

        def __init__(self):
            self.describe([ROWS], [ROWS.with_dtype(dtype)])

        def placements(self):
            yield box

    with pytest.raises(ValueError, match=message):
        Crop().init()
