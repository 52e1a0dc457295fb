"""Temporaries, checks and scales cost what the elements do, and no more."""

import gc
import random
import tracemalloc
import weakref

import attrs
import numpy as np
import pytest

from memory import Memory, MemoryDesc, Quantization
from primitives import ConcatDesc, ReorderDesc, SplitDesc, cache, reorder
from primitives.runtime import aliasing

describe = MemoryDesc.from_array


def peak_of(work):
    """The most bytes that NumPy and Python held for it."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


WINDOWS = {
    "a shift": lambda x: (x[:, 1:9], x[:, :8]),
    "a flip": lambda x: (x[::-1, 7::-1], x[:, :8]),
    "a step": lambda x: (x[:, ::512], x[:, :8]),
    "a broadcast": lambda x: (np.broadcast_to(x[::-1, 3:4], (64, 8, 16)), x[:, :8]),
    "sliding windows": lambda x: (
        np.lib.stride_tricks.sliding_window_view(x[:, :10], 8, 1),
        x[:, :24].reshape(64, 3, 16, 8),
    ),
    "another type": lambda x: (x[:, 1:9], x.view(np.float32)[:, :8]),
}


@pytest.mark.parametrize("case", WINDOWS)
def test_a_temporary_is_as_large_as_its_elements(engine, case):
    parent = np.arange(64 * 4096 * 16, dtype=np.int32).reshape(64, 4096, 16)
    src, dst = WINDOWS[case](parent)
    wanted = src.astype(dst.dtype)
    bound = ReorderDesc(describe(src), describe(dst)).init(engine).build().bind(src, dst)
    assert peak_of(bound) < 4 * wanted.nbytes < parent.nbytes / 20
    assert np.array_equal(dst, wanted)


def test_columns_reversed_in_place_take_one_copy_of_the_array(engine):
    x = np.arange(1000 * 300, dtype=np.float32).reshape(1000, 300)
    columns, wanted = np.split(x, 300, 1)[::-1], x[:, ::-1].copy()
    concat = ConcatDesc(map(describe, columns), 1, describe(x)).init(engine).build()
    assert peak_of(concat.bind(columns, x)) < 1.5 * x.nbytes
    assert np.array_equal(x, wanted)


def test_a_repeated_overlap_is_planned_once(monkeypatch):
    x = np.zeros((8, 100), np.float32)
    reorder(x[:, 1:5], describe(x[:, :4]), out=x[:, :4])
    monkeypatch.setattr(type(ReorderDesc(describe(x), describe(x)).init().engine), "compile", None)
    x[:, 4] = 7
    reorder(x[:, 1:5], describe(x[:, :4]), out=x[:, :4])
    assert (x[:, 3] == 7).all()


def columns(rows, count):
    return np.split(np.zeros((rows, count), np.float32), count, 1)


def with_a_row_between():
    parent = np.zeros((9, 400), np.float32)
    return [parent[4], *np.split(parent[::8], 400, 1)]


def tiles():
    parent = np.zeros((3, 40, 40), np.uint8)
    return [x for rows in np.split(parent, 20, 1) for x in np.split(rows, 20, 2)]


def steps():
    parent = np.zeros((12, 400), np.uint8)
    return [parent[:: 2 + i % 2, i] for i in range(400)]


CROWDS = {
    "a stranger first": lambda: [np.zeros((8, 1), np.float32), *columns(8, 400)],
    "two parents": lambda: [*columns(8, 200), *columns(5, 211)],
    "a row between": with_a_row_between,
    "tiles": tiles,
    "rows by twos and threes": steps,
    "a staircase": lambda: [x[i % 3 :] for i, x in enumerate(columns(8, 400))],
}


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("crowd", CROWDS)
def test_windows_are_not_compared_pair_by_pair(crowd, shuffled, monkeypatch):
    memories = list(map(Memory.from_array, CROWDS[crowd]()))
    if shuffled:
        random.Random(0).shuffle(memories)
    assert aliasing.find_overlap(memories) is None
    assert aliasing.find_overlap([*memories, memories[200]]) == (200, len(memories))
    compared = []
    monkeypatch.setattr(aliasing, "overlap", lambda *pair: compared.append(pair))
    aliasing.find_overlap(memories)
    assert len(compared) <= len(memories)


def test_scales_are_an_array_until_someone_asks():
    scales, desc = np.linspace(1, 2, 100_000), MemoryDesc((100_000, 2), "f32")

    def work():
        quant = Quantization(scales, axis=0)
        ReorderDesc(desc, desc.with_dtype("s8"), dst_quant=quant).init().build()
        assert hash(quant) == hash(twin := Quantization(scales, axis=0))
        assert quant == twin

    assert peak_of(work) < 5 * scales.nbytes


@pytest.mark.parametrize("splits", [False, True])
def test_tensors_that_share_a_quantization_share_its_values(splits):
    quant, parts = (
        Quantization(np.linspace(1, 2, 4096), axis=1),
        [MemoryDesc((1, 4096), "s8")] * 500,
    )
    whole = MemoryDesc((500, 4096), "f32")
    made = []

    def work():
        op = ConcatDesc(parts, 0, whole, src_quant=quant)
        made.append(SplitDesc(whole, 0, parts, dst_quant=quant) if splits else op)

    assert peak_of(work) < 1 << 20
    srcs = [np.full(desc.dims, 4, desc.dtype.numpy) for desc in made[0].srcs]
    result = made[0].init().build().execute(srcs)
    last = np.asarray(result[-1] if splits else result)[-1]
    assert (last[0], last[-1]) == (4, 2 if splits else 8)


def test_the_cache_holds_no_scales():
    cache.clear()
    quant, desc = Quantization([1, 2, 3], axis=0), MemoryDesc((3,), "f32")
    primitive = ReorderDesc(desc, desc, src_quant=quant).init().build()
    x = np.ones(3, np.float32)
    primitive.execute(x, x)
    held = [weakref.ref(quant), weakref.ref(primitive.pd.op)]
    del quant, primitive
    gc.collect()
    assert (cache.info().size, [ref() for ref in held]) == (1, [None, None])


def test_a_quantization_looks_as_it_was_released():
    quant = Quantization([1, 2], [0.0, -0.0], axis=0)
    assert repr(quant) == "Quantization(scale=(1.0, 2.0), zero_point=(0.0, -0.0), axis=0)"
    assert attrs.evolve(quant, scale=3) == Quantization(3, [0, 0], 0)
    assert hash(quant) == hash(Quantization([1, 2], [0, 0], 0))
    assert Quantization([2], axis=0) != Quantization(2, axis=0) != Quantization(2)
