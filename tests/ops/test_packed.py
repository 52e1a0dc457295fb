"""Moves of 4-bit types, against a model that addresses one half at a time."""

import pickle
import threading

import numpy as np
import pytest

import primitives
from memory import DataType, Memory, MemoryDesc
from primitives import AssembleDesc, ConcatDesc, GatherDesc, ReorderDesc, SplitDesc, Unimplemented
from tests.cpu.problems import SEEDS


def noise(desc, seed=0):
    return Memory(desc, np.random.default_rng(seed).integers(0, 256, desc.nbytes, np.uint8))


def halves(memory):
    return np.stack([memory.buffer & 15, memory.buffer >> 4], 1).ravel()


def offsets(desc):
    return np.reshape([desc.offset_of(index) for index in np.ndindex(desc.dims)], desc.dims)


def values(memory):
    return halves(memory)[offsets(memory.desc)]


@pytest.mark.parametrize("layout", ["ab", "ba", "aB4b", "BA3a2b", (45, 1), (2, 11)])
@pytest.mark.parametrize("offset", [0, 1])
def test_concat_and_split_at_odd_places(engine, layout, offset):
    srcs = [noise(MemoryDesc((5, n), "u4", offset=n // 2), n) for n in (3, 1, 38)]
    whole = noise(MemoryDesc((5, 42), "u4", layout, offset=offset))
    expected = halves(whole)
    if not whole.desc.is_plain:
        expected[offset : offset + np.prod(whole.desc.padded_dims)] = 0
    expected[offsets(whole.desc)] = np.concatenate(list(map(values, srcs)), 1)
    descs = [x.desc for x in srcs]
    ConcatDesc(descs, 1, whole.desc).init(engine).build().execute(srcs, whole)
    assert halves(whole).tolist() == expected.tolist()
    parts = pickle.loads(pickle.dumps(SplitDesc(whole.desc, 1, descs).init(engine).build()))
    for part, src in zip(parts.execute(whole), srcs, strict=True):
        assert values(part).tolist() == values(src).tolist()


def test_assemble_fills_halves_and_keeps_them(engine):
    src, dst = noise(MemoryDesc((3,), "s4")), noise(MemoryDesc((7,), "s4"), 1)
    for fill, around in (None, halves(dst)), (-2, np.full(8, 14)):
        spare = halves(dst)[7]
        AssembleDesc([src.desc], [[1]], dst.desc, fill=fill).init(engine).build().execute(src, dst)
        assert halves(dst).tolist() == [around[0], *values(src), *around[4:7], spare]


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("s4", [-8, -2, 0, 0, 2, 5, 7, 0]),
        ("u4", [0, 0, 0, 0, 2, 5, 15, 0]),
        ("f4_e2m1", [-6, -2, 0, 0.5, 2, 4, 6, 0]),
    ],
)
def test_conversions_round_to_even_and_saturate(engine, dtype, expected):
    x = np.array([-100, -2.5, 0.25, 0.5, 1.75, 5, np.inf, np.nan], np.float32)
    wide, narrow = MemoryDesc((8,), "f32"), MemoryDesc((8,), dtype)
    packed = ReorderDesc(wide, narrow).init(engine).build().execute(x)
    back = ReorderDesc(narrow, wide).init(engine).build().execute(packed)
    assert np.asarray(back).tolist() == expected


def test_e8m0_is_a_power_of_two(engine):
    codes = np.arange(256, dtype=np.uint8).view(DataType.e8m0.numpy)
    widen = ReorderDesc(MemoryDesc.from_array(codes), MemoryDesc((256,), "f64"))
    got = np.asarray(widen.init(engine).build().execute(codes))
    assert got[:255].tolist() == [2.0**k for k in range(-127, 128)]
    assert np.isnan(got[255])


def test_parts_on_threads_lose_no_half():
    srcs = [noise(MemoryDesc((20_001, n), "u4"), n) for n in (1, 3, 1)]
    concat = ConcatDesc([x.desc for x in srcs], 1).init().build()
    expected = np.concatenate([np.asarray(x).view(np.uint8) for x in srcs], 1)
    for seed in SEEDS[:20]:
        dst = noise(concat.pd.dst, seed)
        threads = [threading.Thread(target=part) for part in concat.bind(srcs, dst).parts(4)]
        for step in threading.Thread.start, threading.Thread.join:
            list(map(step, threads))
        assert np.array_equal(np.asarray(dst).view(np.uint8), expected)


def test_an_argument_may_start_in_either_half(engine):
    memory, desc = noise(MemoryDesc((12,), "u4")), MemoryDesc((5,), "u4")
    before, copy = halves(memory), ReorderDesc(desc, desc).init(engine).build()
    copy.execute(*[memory.view(MemoryDesc((5,), "u4", offset=at)) for at in (2, 3)])
    assert halves(memory).tolist() == [*before[:3], *before[2:7], *before[8:]]


def test_the_one_shot_functions_take_packed_memory():
    a, b = noise(MemoryDesc((3, 3), "s4")), noise(MemoryDesc((3, 2), "s4"), 1)
    joined = primitives.concatenate([a, b], 1)
    assert values(joined).tolist() == np.hstack([values(a), values(b)]).tolist()
    assert values(primitives.stack_padded([a, b]))[1].tolist() == [[*x, 0] for x in values(b)]
    assert values(primitives.reorder(np.asarray(a).T, "ba")).tolist() == values(a).T.tolist()
    arrays = [np.asarray(a), np.asarray(b)]
    assert primitives.stack_padded(arrays)[0].tolist() == arrays[0].tolist()
    assert primitives.concatenate(arrays, 1).tolist() == np.asarray(joined).tolist()
    assert primitives.take(arrays[0], [2, 0], 0).tolist() == arrays[0][[2, 0]].tolist()


def test_what_halves_cannot_do_is_refused():
    desc = MemoryDesc((4, 6), "u4")
    ReorderDesc(desc, desc).init(runtime_dims=[0])
    with pytest.raises(Unimplemented, match="innermost"):
        ReorderDesc(desc, desc).init(runtime_dims=[1])
    with pytest.raises(ValueError, match="u4"):
        GatherDesc(desc, MemoryDesc((2,), "s64"), 0).init()
