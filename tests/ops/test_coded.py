"""Quantize and dequantize as primitives."""

import ctypes
import pickle

import numpy as np
import pytest

import primitives
from memory import Memory, MemoryDesc
from primitives import DequantizeDesc, Format, QuantizeDesc, ReorderDesc, Unimplemented, testing
from primitives.engines.reference import ReferenceEngine
from primitives.testing import samples
from tests.cpu.problems import SEEDS
from tests.cpu.processors import ENGINES

X = np.random.default_rng(0).standard_normal((40, 8, 64), np.float32)
HEADS = Format("s8", (-1,))


def stored(tensors):
    return [x.buffer.tobytes() for x in tensors]


@pytest.mark.parametrize("seed", SEEDS[:25])
def test_drawn_problems_agree_with_the_reference(seed):
    drawn = [testing.problems(x, count=2, seed=seed) for x in (QuantizeDesc, DequantizeDesc)]
    for op in [*drawn[0], *drawn[1], *samples.narrow(count=4, seed=seed)]:
        testing.check(op, seed=seed)


@pytest.mark.parametrize(
    "format", [HEADS, Format("u4", (16, 1, 8), zero_point=True), "nvfp4", "q4_0"], ids=str
)
def test_one_primitive_serves_any_number_of_tokens(engine, format):
    wide = MemoryDesc.from_array(X)
    encode = QuantizeDesc(wide, format).init(engine, runtime_dims=[0]).build()
    decode = DequantizeDesc(format, wide).init(engine, runtime_dims=[0]).build()
    for tokens in 40, 17, 1:
        q, tensors = primitives.quantize(X[:tokens], format), encode.execute(X[:tokens])
        assert stored(tensors) == stored(q._tensors)
        assert np.array_equal(decode.execute(tensors), primitives.dequantize(q))


@pytest.mark.parametrize("format", [HEADS, "nvfp4"], ids=str)
def test_a_call_from_c_reads_new_buffers(format):
    encode = QuantizeDesc(MemoryDesc.from_array(X), format).init().build()
    bound = encode.bind(X, list(map(Memory, encode.pd.dsts)))
    function, context = bound.c_call()
    for x in X * 100, X / 100:  # No range may linger from the call before.
        dsts = list(map(Memory, encode.pd.dsts))
        addresses = [x.ctypes.data, *[dst.origin for dst in dsts]]
        assert function(context, (ctypes.c_void_p * len(addresses))(*addresses)) == 0
        assert stored(dsts) == stored(primitives.quantize(x, format)._tensors)


@pytest.mark.parametrize("isa", ENGINES)
def test_a_quotient_rounds_as_a_division_does_next_to_every_tie(isa):
    rng, format = np.random.default_rng(0), Format("s16", (-1,))
    scales = np.exp2(rng.uniform(-130, 110, (4000, 1))).astype(np.float32)
    scales.view(np.int32)[::7] |= 0x7FFFFF  # The hardest reciprocals.
    x = ((rng.integers(-30_000, 30_000, (4000, 128)) + 0.5) * scales).astype(np.float32)
    x.view(np.int32)[...] += rng.integers(-1, 2, x.shape, np.int32)
    op = QuantizeDesc(MemoryDesc.from_array(x), format, compute_scales=False)
    (codes,) = op.init(ENGINES[isa][0]).build().execute([x, scales])
    assert np.array_equal(codes, np.rint(x / scales))


def test_it_explains_itself_and_pickles(engine):
    pd = QuantizeDesc(MemoryDesc(X.shape, "f32"), "q8_0").init(engine)
    assert "encode q8_0, with scales computed" in pd.explain()
    assert stored(pickle.loads(pickle.dumps(pd.build())).execute(X)) == stored(
        pd.build().execute(X)
    )


def test_a_plan_does_not_grow_with_the_scales():
    descs = [MemoryDesc((rows, 4096), "bf16") for rows in (1 << 10, 1 << 30)]
    few, many = (QuantizeDesc(x, Format("s4", (32,))).init().build().kernel for x in descs)
    assert len(few.describe()) == len(many.describe())


def test_an_engine_must_declare_them():
    class Released(ReferenceEngine):
        takes = ()

    wide = MemoryDesc((4, 32), "f32")
    for op in QuantizeDesc(wide, "q8_0"), ReorderDesc(wide, wide.with_dtype("s4")):
        with pytest.raises(Unimplemented, match=r"low-bit|s4"):
            op.init(Released())


@pytest.mark.parametrize(
    ("describe", "complaint"),
    [
        (lambda x: QuantizeDesc(x.with_dtype("s8"), HEADS), "must be a float type"),
        (lambda x: QuantizeDesc(x, "q4_k"), "can only be decoded"),
        (lambda x: QuantizeDesc(x, "q8_0", compute_scales=False), "its own scales"),
        (lambda x: QuantizeDesc(x, HEADS, scales=x), r"\(4, 256\).*\(4, 1\)"),
        (lambda x: DequantizeDesc(HEADS, x, data=MemoryDesc(x.dims, "s8", "aB4b")), "reorder it"),
        (lambda x: DequantizeDesc(HEADS, x, zero_points=x), "no such tensor"),
    ],
)
def test_a_wrong_description_names_its_fault(describe, complaint):
    with pytest.raises(ValueError, match=complaint):
        describe(MemoryDesc((4, 256), "f32"))
