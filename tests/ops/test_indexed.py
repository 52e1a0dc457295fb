"""Gather and scatter, with NumPy's indexing as the oracle."""

import itertools
import pickle
import random
import threading

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from memory import Memory, MemoryDesc, Quantization
from primitives import (
    ConcatDesc,
    GatherDesc,
    General,
    ReorderDesc,
    ScatterDesc,
    Unimplemented,
    get_engine,
    sequence,
    testing,
)
from tests import model
from tests.cpu.fences import Fenced
from tests.cpu.problems import SEEDS
from tests.cpu.processors import ENGINES
from tests.embedding.toys import ToyEngine

describe = MemoryDesc.from_array


def build(operation, src, indices, axis, dst=None, engine=None, runtime_dims=(), **options):
    dst = None if dst is None else describe(dst)
    op = operation(describe(src), describe(indices), axis, dst, **options)
    return op.init(engine, runtime_dims=runtime_dims).build()


def test_the_smallest_cases(engine):
    table, indices = np.array([10, 20, 30]), np.array([-1], np.int32)
    assert np.asarray(
        build(GatherDesc, table, indices, 0, None, engine).execute([table, indices])
    ) == [30]
    srcs, zeros = [np.array([7, 9]), np.array([1, -1])], np.zeros(4, int)
    build(ScatterDesc, *srcs, 0, zeros, engine, negative="skip").execute(srcs, zeros)
    assert zeros.tolist() == [0, 7, 0, 0]


def drawn(seed):
    """A table of up to a few MB in any layout, and indices with repeats."""
    rng = random.Random(seed)
    dims = [rng.choice((1, 2, 3, 8, 17, 64, 300, 5000)) for _ in range(rng.randint(1, 3))]
    while np.prod(dims) > 400_000:
        dims[dims.index(max(dims))] //= 3
    axis, scatters = rng.randrange(len(dims)), rng.random() < 0.5
    count = min(rng.choice((1, 2, 9, 100, 3000)), 600_000 * dims[axis] // int(np.prod(dims)))
    types = [rng.choice(("u8", "f16", "f32", "f64", "c128"))] * 2
    types = [rng.choice(("f32", "bf16", "s8")) for _ in types] if rng.random() < 0.3 else types

    def desc(dims, dtype):
        letters = (
            rng.sample("abc"[: len(dims)], len(dims)) if rng.random() < 0.4 else "abc"[: len(dims)]
        )
        tag, blocked = "".join(letters), rng.choice(letters)
        if rng.random() < 0.3:
            tag = f"{tag.replace(blocked, blocked.upper())}{rng.choice((3, 16))}{blocked}"
        return MemoryDesc(dims, dtype, tag)

    dense = [count if dim == axis else n for dim, n in enumerate(dims)]
    src, dst = map(desc, [dims, dense][:: -1 if scatters else 1], types)
    indices = np.array(
        [rng.randrange(-dims[axis], dims[axis]) for _ in range(count)], rng.choice(("i4", "i8"))
    )
    operation = ScatterDesc if scatters else GatherDesc
    return operation(
        src, describe(indices), axis, dst, negative=rng.choice(("wrap", "skip"))
    ), indices


@pytest.mark.parametrize("seed", SEEDS)
def test_between_guard_pages_on_every_processor(seed):
    op, indices = drawn(seed)
    src, before = model.random_memory(op.src, seed), model.random_memory(op.dst, seed + 1)
    values, expected = model.convert(model.unpack(src), op.dst.dtype), model.unpack(before)
    counted = np.flatnonzero((indices >= 0) | (op.negative == "wrap"))
    sides = (counted, indices[counted])[:: 1 if isinstance(op, ScatterDesc) else -1]
    for i, j in zip(*sides, strict=True):
        np.moveaxis(expected, op.axis, 0)[j] = np.moveaxis(values, op.axis, 0)[i]

    contents = src.buffer, indices.view(np.uint8), before.buffer
    rooms, rng = list(map(Fenced, op.srcs + op.dsts)), random.Random(seed)
    engines = [get_engine("reference"), *[rng.choice(choices) for choices in ENGINES.values()]]
    for engine, start in itertools.product(engines, (0, -1)):
        *srcs, dst = (room.place(x, start) for room, x in zip(rooms, contents, strict=True))
        bound = op.init(engine).build().bind(srcs, dst)
        for part in reversed(bound.parts(3)) if start else [bound]:
            part()
        model.assert_same(model.unpack(dst), expected, any_nan=op.src.dtype is not op.dst.dtype)
        assert all(room.margins_are_untouched for room in rooms)
        if isinstance(op, ScatterDesc):  # Not even its padding is written.
            assert_array_equal(dst.buffer, model.pack(model.unpack(dst), op.dst).buffer)


@pytest.mark.parametrize("operation", [GatherDesc, ScatterDesc])
def test_the_test_kits_problems_with_scales_and_run_time_dims(operation):
    implementation = operation.implementations[0]
    problems = testing.problems(operation, count=len(SEEDS))
    assert testing.check_implementation(operation, implementation, problems) == len(SEEDS)


def test_scales_follow_the_table_by_index_and_the_dense_side_by_place(engine):
    table, indices = np.ones((3, 2), np.int8), np.array([2, 0, 2])
    quants = {
        "src_quant": Quantization([1, 2, 4], axis=0),
        "dst_quant": Quantization([1, 2, 4], axis=0),
    }
    result = build(GatherDesc, table * 8, indices, 0, None, engine, **quants).execute(
        [table * 8, indices]
    )
    assert np.asarray(result)[:, 0].tolist() == [32, 4, 8]


@pytest.mark.parametrize("operation", [GatherDesc, ScatterDesc])
@pytest.mark.parametrize("value", [40, -41, 2**40 + 17, -(2**63), 2**63 - 1])
def test_a_bad_index_is_named_before_the_first_write(engine, operation, value):
    indices, src, dst = np.arange(40), np.ones((40, 3)), np.zeros((40, 3))
    primitive = build(operation, src, indices, 0, dst, engine)
    bound, indices[33] = primitive.bind([src, indices], dst), value
    for call in (
        lambda: primitive.execute([src, indices], dst),
        bound,
        sequence([bound]),
        bound.parts(2)[0],
    ):
        with pytest.raises(IndexError, match=f"index {value} at place 33 .* axis of size 40"):
            call()
    if engine.name == "cpu":
        function, context = bound.c_call()
        assert function(context, None) == 3
    assert not dst.any()


@pytest.mark.parametrize("dims", [(0, 3), (4, 0)])
def test_an_index_is_checked_even_if_nothing_would_move(engine, dims):
    table, indices = np.zeros(dims), np.array([4])
    with pytest.raises(IndexError, match="index 4"):
        build(GatherDesc, table, indices, 0, None, engine).execute([table, indices])


def test_an_index_that_another_thread_changes_never_leaves_the_buffers():
    table, indices = Fenced(MemoryDesc((64, 64), "f32")).place(1, -1), np.zeros(4000, np.int64)
    gather, done = build(GatherDesc, table, indices, 0), threading.Event()

    def meddle():
        while not done.is_set():
            indices[:] = 64
            indices[:] = 63

    (thread := threading.Thread(target=meddle)).start()
    try:
        for _ in range(100):
            try:
                assert (gather.execute([table, indices]).buffer == 1).all()
            except IndexError:
                continue
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("negative", ["wrap", "skip"])
def test_in_place(engine, negative):
    cache, beams = np.arange(4 * 2 * 5.0).reshape(2, 4, 5), np.array([3, 3, -4, 1])
    expected = cache[:, [3, 3, 0 if negative == "wrap" else 2, 1]]
    build(GatherDesc, cache, beams, 1, cache, engine, negative=negative).execute(
        [cache, beams], cache
    )
    assert_array_equal(cache, expected)

    x = np.array([2, 0, 3, 1])
    build(ScatterDesc, x[::-1], x, 0, x, engine, negative=negative).execute([x[::-1], x], x)
    assert x.tolist() == [3, 2, 1, 0]
    build(GatherDesc, y := np.array([5, 6, 7, 8]), x, 0, x, engine, negative=negative).execute(
        [y, x], x
    )
    assert x.tolist() == [8, 7, 6, 5]


def test_a_temporary_follows_the_indices_and_not_the_table():
    table, indices = np.zeros((1 << 26, 4), np.uint8), np.array([1, -1])
    table[1], table[-1] = 1, 2
    bound = build(GatherDesc, table, indices, 0, table[:2]).bind([table, indices], table[:2])
    bound()
    assert table[:2, 0].tolist() == [1, 2]
    assert [x.nbytes for x in bound._variant.overlap_copy._temporaries] == [8]


@pytest.mark.parametrize("tag", ["abc", "AbC16a32c", "AbC16a8c", "Abc16a"])
def test_one_primitive_serves_any_number_of_tokens_in_a_paged_cache(engine, tag):
    cache, most = Memory(MemoryDesc((160, 2, 32), "f16", tag)), MemoryDesc((100, 2, 32), "f32")
    slots = MemoryDesc((100,), "s64")
    write = ScatterDesc(most, slots, 0, cache.desc).init(engine, runtime_dims=[0]).build()
    read = GatherDesc(cache.desc, slots, 0, dst=most).init(engine, runtime_dims=[0]).build()
    for n in 0, 1, 37, 100:
        rng = np.random.default_rng(n)
        keys, chosen = rng.random((n, 2, 32), np.float32), rng.permutation(160)[:n]
        write.execute([keys, chosen], cache)
        assert_array_equal(read.execute([cache, chosen]), keys.astype(np.float16))
    with pytest.raises(ValueError, match=r"source 1 has size 99 in dim 0, but .* call for 100"):
        write.execute([keys, chosen[1:]], cache)
    assert pickle.loads(pickle.dumps(write)).pd.op == write.pd.op
    assert "for each of 100* indices into 160" in write.pd.explain()


def test_what_is_no_gather_is_refused():
    table, indices = MemoryDesc((5, 3), "f32"), MemoryDesc((2,), "s32")
    for call, complaint in [
        (lambda: GatherDesc(table, MemoryDesc((2,), "u8"), 0), "s32 or s64, not be 2 u8"),
        (lambda: GatherDesc(table, indices, 0, table), "dst has size 5 in dim 0, but there are 2"),
        (
            lambda: ScatterDesc(MemoryDesc((2, 4), "f32"), indices, 0, table),
            "dst has size 3 in dim 1",
        ),
        (lambda: GatherDesc(table, indices, 0, negative="clip"), "must be 'wrap' or 'skip'"),
        (lambda: GatherDesc(table, indices, 0).init(ToyEngine()), "'toy' does not take indices"),
        (
            lambda: GatherDesc(table, indices, 0, negative="skip").init().build().execute([]),
            "dst must be given",
        ),
    ]:
        with pytest.raises(ValueError, match=complaint):
            call()


@pytest.mark.parametrize("source", ["f32", "f64", "s32"])
@pytest.mark.parametrize("target", ["f8_e4m3", "f8_e5m2", "f16", "bf16", "f32"])
def test_saturate_holds_a_float_to_its_largest_value(engine, source, target):
    x = model.random_values((3, 700), source)
    quant, dst = (
        Quantization([0.5, 1e-3, 4], axis=0, saturate=True),
        MemoryDesc(x.shape, target, "ba"),
    )
    work = model.convert(x, "f64" if source == "f64" else "f32", None, quant)
    largest = float(ml_dtypes.finfo(dst.dtype.numpy).max)
    with np.errstate(invalid="ignore"):
        expected = np.clip(work, -largest, largest).astype(dst.dtype.numpy)
    for op in (
        ReorderDesc(describe(x), dst, dst_quant=quant),
        ConcatDesc([describe(x)], 0, dst, dst_quant=quant),
    ):
        model.assert_same(
            model.unpack(op.init(engine).build().execute([x])), expected, any_nan=True
        )


def test_saturate_is_part_of_a_quantization_and_asks_for_consent(monkeypatch):
    quant = Quantization(saturate=True)
    assert pickle.loads(pickle.dumps(quant)) == quant != Quantization()
    assert repr(quant).endswith("axis=None, saturate=True)")
    op = ReorderDesc(MemoryDesc((1,), "f32"), MemoryDesc((1,), "f8_e4m3"), dst_quant=quant)
    assert np.asarray(op.init().build().execute(np.float32([1000]))) == 448
    with pytest.raises(Unimplemented, match="engine 'toy' does not take saturate"):
        op.init(ToyEngine())
    monkeypatch.setattr(ReorderDesc, "implementations", (type("Heir", (General,), {}), General))
    assert op.init().refusals == (("general", "it does not take saturate=True"),)
