"""Operations, primitive descriptors and primitives travel, and old pickles still load."""

import copy
import os
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from memory import Memory, MemoryDesc
from primitives import (
    AssembleDesc,
    ConcatDesc,
    OpDesc,
    Quantization,
    ReorderDesc,
    SplitDesc,
    testing,
)
from tests import model
from tests.embedding.toys import matrices

#: The primitives of `stored_problems()` and a memory, as version 0.1 wrote them. Never rewrite it.
STORED = Path(__file__).with_name("primitives-0.1.pickle")


def stored_problems():
    plain, blocked = MemoryDesc((2, 3), "u8", "ba"), MemoryDesc((2, 3), "bf16", "aB4b", offset=2)
    scales = Quantization([1, 2, 4], [0, 1, 2], axis=1)
    return [
        ConcatDesc([plain, blocked], -1, dtype="f32", src_quant=[scales, None]),
        SplitDesc(blocked, 1, [1, 2], dst_quant=Quantization(0.5)),
        ReorderDesc(plain, blocked, src_quant=scales),
        AssembleDesc([plain], [(1, 1)], MemoryDesc((4, 4), "s16"), fill=-7),
    ]


def results(primitive):
    dsts = [model.poisoned(dst) for dst in primitive.pd.dsts]
    primitive.execute([model.random_memory(src) for src in primitive.pd.srcs], dsts)
    return [dst.buffer.tobytes() for dst in dsts]


def test_stored_pickles_still_load():
    primitives, memory = pickle.loads(STORED.read_bytes())
    assert [p.pd.engine.name for p in primitives] == ["cpu", "reference", "cpu", "cpu"]
    for primitive, op in zip(primitives, stored_problems(), strict=True):
        assert primitive.pd.op == op
        assert results(primitive) == results(op.init().build())
    assert isinstance(memory, Memory)
    assert np.asarray(memory).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_a_pickle_names_nothing_private():
    pickled = pickle.dumps([op.init().build() for op in stored_problems()])
    words = {word for _, word, _ in pickletools.genops(pickled) if isinstance(word, str)}
    assert {"ConcatDesc", "axis", "build"} <= words
    assert not [word for word in words if word.startswith("_") or "engines" in word]


@pytest.mark.parametrize("travel", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy])
def test_every_kind_of_problem_travels(engine, travel):
    for op in testing.problems(count=24, seed=2):
        pd = op.init(engine)
        assert travel(op) == op
        assert hash(travel(op)) == hash(op)
        assert (travel(pd).name, travel(pd).engine) == (pd.name, engine)
        assert results(travel(pd.build())) == results(pd.build())


def test_operations_differ_by_each_argument():
    (a, b), wide = matrices(3, 3)[0], MemoryDesc((4, 9), "f32")
    ops = [
        ConcatDesc([a, b], 0),
        ConcatDesc([a, b], 1),
        ConcatDesc([a, b], 1, src_quant=Quantization(2)),
        ConcatDesc([a, b], 1, src_quant=Quantization(3)),
        AssembleDesc([a], [(0, 0)], wide),
        AssembleDesc([a], [(0, 1)], wide),
        AssembleDesc([a], [(0, 1)], wide, fill=0),
    ]
    assert len(set(ops)) == len(ops)


def test_the_receiver_builds_for_its_own_processor():
    descs, arrays = matrices(3, 5)
    script = """if True:
        import pickle, sys
        concat, arrays = pickle.load(sys.stdin.buffer)
        pickle.dump((concat.pd.engine.isa, concat.execute(arrays)), sys.stdout.buffer)
    """
    reply = subprocess.check_output(
        [sys.executable, "-c", script],
        input=pickle.dumps((ConcatDesc(descs, 1).init().build(), arrays)),
        env={**os.environ, "PRIMITIVES_MAX_ISA": "portable"},
    )
    isa, result = pickle.loads(reply)
    assert isa == "portable"
    assert_array_equal(result, np.hstack(arrays))


class Forgetful(OpDesc):
    def __init__(self, src, width):
        self.describe([src], [src], doubled=2 * width)


def test_an_operation_that_drops_an_argument_says_so():
    desc = MemoryDesc((2,), "f32")
    assert Forgetful(desc, 1) == Forgetful(desc, 1) != Forgetful(desc, 2)
    with pytest.raises(TypeError, match=r"an attribute for each argument.*'width'"):
        pickle.dumps(Forgetful(desc, 1))
