"""Bound calls as one sequence, and bound calls from C."""

import ctypes
import gc
import logging
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from memory import Memory, MemoryDesc, Quantization
from primitives import ConcatDesc, ReorderDesc, Unimplemented, get_engine, sequence
from tests.embedding.toys import ToyEngine


def move(src, dst, engine=None, *, stream=None, **options):
    descs = [getattr(x, "desc", None) or MemoryDesc.from_array(x) for x in (src, dst)]
    return ReorderDesc(*descs, **options).init(engine).build().bind(src, dst, stream=stream)


def addresses(*arrays):
    return (ctypes.c_void_p * len(arrays))(*[x.ctypes.data for x in arrays])


def test_each_call_sees_what_the_earlier_ones_wrote(any_engine):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    a = any_engine.upload(Memory.from_array(x))
    b, c = (any_engine.allocate(MemoryDesc((3, 4), t, "ba")) for t in ("f16", "s32"))
    doubled = move(b, c, any_engine, src_quant=Quantization(2))
    chain = sequence([sequence([move(a, b, any_engine), doubled]), move(c, a, any_engine)])
    assert chain.nbytes_moved == 12 * (2 + 4 + 4)
    expected = 4 * x
    chain(), chain()
    assert_array_equal(any_engine.download(a), expected)


def test_native_and_other_calls_mix_and_may_overlap():
    x, y = np.arange(8.0), np.zeros(8)
    chain = sequence(iter([move(x[:-1], x[1:]), move(x[::-1], y, "reference"), move(y[::-1], y)]))
    chain()
    assert y.tolist() == [0, 0, 1, 2, 3, 4, 5, 6]
    assert chain.parts(4) == [chain]
    with pytest.raises(Unimplemented, match=r"without Python.*on reference"):
        chain.c_call()


def test_a_sequence_on_a_stream_runs_in_its_turn(any_engine):
    stream = any_engine.stream()
    a, b, c = (any_engine.allocate(MemoryDesc((5,), "u8")) for _ in range(3))
    chain = sequence([move(*pair, any_engine, stream=stream) for pair in [(a, b), (b, c)]])
    any_engine.upload(Memory.from_array(np.full(5, 7, np.uint8)), a, stream=stream)
    chain()
    stream.wait()
    assert np.asarray(any_engine.download(c)).tolist() == [7] * 5
    with pytest.raises(Unimplemented, match="stream"):
        chain.c_call()


def test_a_sequence_keeps_its_arguments_alive():
    result = np.zeros(100_000)
    middle = np.zeros(100_000)
    chain = sequence([move(np.ones(100_000), middle), move(middle, result)])
    del middle
    gc.collect()
    decoys = [np.full(100_000, 5.0) for _ in range(4)]
    chain()
    assert (result == 1).all()
    assert all((x == 5).all() for x in decoys)


def test_a_sequence_is_logged_call_by_call(caplog):
    chain = sequence([move(np.ones(3), np.zeros(3))] * 2)
    with caplog.at_level(logging.DEBUG, "primitives"):
        chain()
    assert [record.event for record in caplog.records] == ["execute"] * 2


def test_what_cannot_be_a_sequence_is_refused():
    x, y, toy = np.ones(3), np.zeros(3), ToyEngine()
    on_device = move(*[toy.allocate(MemoryDesc((3,), "u8")) for _ in range(2)], toy)
    with pytest.raises(TypeError, match="call 1 must be a Bound, not builtin"):
        sequence([move(x, y), print])
    with pytest.raises(TypeError, match="list of bound calls, not a Bound"):
        sequence(move(x, y))
    with pytest.raises(ValueError, match="call 1 is on toy:0, but those before it are on cpu"):
        sequence([move(x, y), on_device])
    with pytest.raises(ValueError, match="call 1 is bound to another stream"):
        sequence([move(x, y), move(x, y, stream=get_engine().stream())])
    with pytest.raises(TypeError, match="no longer share buffers"):
        pickle.dumps(sequence([move(x, y)]))
    with pytest.raises(Unimplemented, match="on toy"):
        on_device.c_call()


def test_an_empty_sequence_does_nothing():
    (nothing := sequence([]))()
    function, context = nothing.c_call()
    assert (function(context, None), nothing.nbytes_moved) == (0, 0)


def test_c_runs_the_bound_buffers_or_others():
    def tensors(seed):
        rng = np.random.default_rng(seed)
        return rng.random((5, 3))[::-1], rng.random((5, 2)), np.zeros((5, 5), np.float32)

    (*srcs, dst), (*others, other_dst) = tensors(0), tensors(1)
    described = [MemoryDesc((9, 3), "f64"), MemoryDesc((9, 2), "f64")]
    concat = ConcatDesc(described, 1, dtype="f32").init(runtime_dims=[0]).build()
    function, context = (bound := concat.bind(srcs, dst)).c_call()
    concat.execute([x[:2] for x in srcs])  # Other sizes in between change nothing.
    assert function(context, addresses(*others, other_dst)) == 0
    assert_array_equal(other_dst, np.hstack(others, dtype=np.float32))
    assert not dst.any()
    assert function(context, None) == 0
    assert_array_equal(dst, np.hstack(srcs, dtype=np.float32))
    assert bound.c_call()[1] == context


@pytest.mark.parametrize("how", ["a sequence", "in place", "overlapping"])
def test_some_calls_take_no_other_buffers(how):
    x, a, b = np.arange(4.0), np.ones(3), np.zeros(3)
    bound, expected = {
        "a sequence": (sequence([move(x[:2], x[2:])]), [0, 1, 0, 1]),
        "in place": (move(x[1:], x[1:]), [0, 1, 2, 3]),
        "overlapping": (move(x[:3], x[1:]), [0, 0, 1, 2]),
    }[how]
    function, context = bound.c_call()
    assert function(context, addresses(a, b)) == 1
    assert (x.tolist(), b.any()) == ([0, 1, 2, 3], False)
    assert function(context, None) == 0
    assert x.tolist() == expected


def test_a_call_from_c_needs_no_gil():
    script = Path(__file__).with_name("c_call_races.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.stdout == "no call waited for the GIL\n", done.stderr
