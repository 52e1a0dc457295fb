"""Errors come before the first write, name their cause, and read the same on every engine."""

import numpy as np
import pytest

from memory import Memory, MemoryDesc
from primitives import Call, ConcatDesc, SplitDesc
from primitives.plan import Action, Loop, Nest, Plan
from tests import model
from tests.ops.harness import ENGINES

A, B = np.ones((4, 3), np.float32), np.ones((4, 5), np.float32)
CONCAT = ConcatDesc(map(MemoryDesc.from_array, (A, B)), 1)
ODD_STRIDES = np.zeros((4, 5), [("x", "f4"), ("flag", "u1")])["x"]


def read_only(x):
    view = x.view()
    view.flags.writeable = False
    return view


# Each case replaces some of the right arguments, given the right destination.
CASES = {
    "the number of sources is 1, but the primitive takes 2": lambda dst: {"srcs": [A]},
    "the number of sources is 3": lambda dst: {"srcs": [A, B, B]},
    "expected a list of 2 sources": lambda dst: {"srcs": A},
    "source 1 has size 3 in dim 1, but its descriptor has 5": lambda dst: {"srcs": [A, A]},
    "source 1 has type s32, but its descriptor has f32": lambda dst: {"srcs": [A, B.view("i4")]},
    "source 1 has stride -5 in dim 0, but .* has 5": lambda dst: {"srcs": [A, B[::-1]]},
    r"source 1 has dims \(20,\), but .* \(4, 5\)": lambda dst: {"srcs": [A, B.ravel()]},
    "source 1: .*>f4": lambda dst: {"srcs": [A, B.astype(">f4")]},
    "source 1: dim 0 has a stride of 25 bytes": lambda dst: {"srcs": [A, ODD_STRIDES]},
    "source 1: .*NoneType": lambda dst: {"srcs": [A, None]},
    "source 1 has inner blocks": lambda dst: {
        "srcs": [A, Memory(MemoryDesc((4, 5), "f32", "Ab2a"))]
    },
    "destination has size 3 in dim 0, but .* has 4": lambda dst: {"dst": dst[:3]},
    "destination has type u32": lambda dst: {"dst": dst.view("u4")},
    "destination has stride 1 in dim 0, but .* has 8": lambda dst: {"dst": dst.reshape(8, 4).T},
    "destination is read-only": lambda dst: {"dst": read_only(dst)},
    "the destination is read-only": lambda dst: {"dst": Memory.from_array(read_only(dst))},
    r"scratchpad has 8 bytes, but needs \d+": lambda dst: {"scratchpad": np.empty(8, np.uint8)},
    "scratchpad is read-only": lambda dst: {"scratchpad": bytes(1000)},
    "scratchpad must be contiguous": lambda dst: {"scratchpad": np.empty(2000, np.uint8)[::2]},
    "scratchpad overlaps the destination": lambda dst: {"scratchpad": dst.base},
    "stream must come from": lambda dst: {"stream": 0},
}


@pytest.mark.parametrize("method", ["execute", "bind"])
@pytest.mark.parametrize("message", CASES)
def test_a_bad_argument_is_refused_alike_with_nothing_written(message, method):
    errors = set()
    for engine in ENGINES:
        buffer = np.full(1000, model.POISON, np.uint8)
        dst = buffer[:128].view(np.float32).reshape(4, 8)
        arguments = {"srcs": [A, B], "dst": dst, **CASES[message](dst)}
        with pytest.raises((ValueError, TypeError), match=message) as caught:
            getattr(CONCAT.init(engine).build(), method)(**arguments)
        assert (buffer == model.POISON).all()
        errors.add((caught.type, str(caught.value)))
    assert len(errors) == 1


def test_a_fault_in_the_last_destination_leaves_the_first_untouched(engine):
    split = SplitDesc(MemoryDesc.from_array(B), 0, [2, 2]).init(engine).build()
    out = np.zeros((4, 5), np.float32)
    for last, message in [
        (read_only(out[2:]), "destination 1 is read-only"),
        (out[1:3], "destination 0 overlaps destination 1"),
        (out[3:], "destination 1 has size 1 in dim 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            split.execute(B, [out[:2], last])
    assert not out.any()


@pytest.mark.parametrize("offsets", [(4, 0), (-4, 0), (0, 4), (0, -4)])
def test_a_plan_that_leaves_its_buffers_does_not_run(engine, offsets):
    desc = MemoryDesc((8,), "f32")
    plan = Plan((desc,), (desc,), (Nest(Action.COPY, 0, 0, *offsets, (Loop(8, 4, 4),)),))
    dst = model.poisoned(desc)
    with pytest.raises(ValueError):  # noqa: PT011
        engine.compile(plan).run(Call([Memory(desc)], [dst]))
    assert (dst.buffer == model.POISON).all()
