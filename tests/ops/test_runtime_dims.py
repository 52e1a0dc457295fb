"""Sizes and strides that each call brings. tests/cpu and the engines' test kit fuzz them."""

import operator
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from memory import Memory, MemoryDesc, Quantization
from primitives import (
    AssembleDesc,
    ConcatDesc,
    Engine,
    General,
    Kernel,
    PrimitiveDesc,
    ReorderDesc,
    SplitDesc,
    Unimplemented,
    cache,
    get_engine,
    register_implementation,
    testing,
)
from primitives.engines.cpu import engine as cpu
from primitives.plan import formulas
from primitives.runtime.primitive import Primitive

KEYS = MemoryDesc((1, 4, 64, 8), "f32")
TOKEN = MemoryDesc((1, 4, 1, 8), "f32")


def values(*dims):
    return np.random.default_rng(sum(dims)).random(dims, np.float32)


def grower(engine=None):
    return ConcatDesc([KEYS, TOKEN], 2).init(engine, runtime_dims=[2]).build()


@pytest.mark.parametrize("n", [0, 1, 2, 33, 64])
def test_a_cache_grows_by_one_simple_concat(engine, n):
    concat, srcs = grower(engine), [values(1, 4, n, 8), values(1, 4, 1, 8)]
    assert (concat.pd.name, concat.pd.runtime_dims, concat.pd.srcs) == (
        "simple",
        (2,),
        (KEYS, TOKEN),
    )
    result = concat.execute(srcs)
    assert result.desc == MemoryDesc((1, 4, n + 1, 8), "f32")
    assert_array_equal(result, np.concatenate(srcs, 2))
    assert concat.bind(srcs, result).nbytes_moved == result.desc.nbytes


def test_the_booked_tables_hold_the_calls_own_lengths_and_strides():
    concat, window = grower(), values(1, 4, 50, 8)[:, :, :7]
    scratchpad = np.zeros(concat.pd.scratchpad.nbytes, np.uint8)
    concat.execute([window, values(1, 4, 1, 8)], scratchpad=scratchpad)
    tables = {
        name: np.asarray(x).view(np.int64)
        for name, x in concat.pd.scratchpad.grant(scratchpad).items()
    }
    assert tables["nelems"].tolist() == [7 * 32, 32]
    assert tables["istrides"].tolist() == [50 * 32, 32]


def test_a_call_neither_plans_nor_leaves_the_native_path(monkeypatch):
    images = values(20, 90, 3), values(20, 40, 3)
    crop = MemoryDesc((20, 32, 3), "f32")
    collate = ConcatDesc([crop] * 2, 0, dtype="f16").init(runtime_dims=[0, 1]).build()
    monkeypatch.setattr(cpu, "schedule", None)
    monkeypatch.setattr(Primitive, "bind", None)
    for rows, columns, step in (20, 32, 1), (7, 30, -1), (1, 5, 2), (0, 0, 1):
        crops = [images[0][:rows, ::step][:, :columns], images[1][:rows, :columns]]
        for srcs in crops, list(map(Memory.from_array, crops)):
            result = collate.execute(srcs)
            assert_array_equal(result, np.concatenate(crops, dtype=np.float16))


def test_a_cache_grows_in_place_with_one_more_kernel(monkeypatch):
    concat, whole, expected = grower(), np.zeros((1, 4, 80, 8), np.float32), values(1, 4, 20, 8)
    for n in range(20):
        srcs = [whole[:, :, :n], expected[:, :, n : n + 1]]
        bound = concat.bind(srcs, whole[:, :, : n + 1])
        bound()
        assert bound.nbytes_moved == TOKEN.nbytes
        if n == 2:
            monkeypatch.setattr(cpu, "schedule", None)
    assert_array_equal(whole[:, :, :20], expected)


def test_a_split_takes_its_sizes_from_its_destinations(engine):
    split = (
        SplitDesc(MemoryDesc((9, 20), "f32"), 1, [12, 8]).init(engine, runtime_dims=[0, -1]).build()
    )
    x, parts = values(5, 11), [np.zeros((5, n), np.float32) for n in (3, 8)]
    assert_array_equal(np.hstack(split.execute(x, parts)), x)
    with pytest.raises(ValueError, match="dst must be given: it alone says its sizes in dim 1"):
        split.execute(x)
    rows = split.pd.op.init(engine, runtime_dims=np.array([0])).build()
    assert [part.desc.dims for part in rows.execute(values(5, 20))] == [(5, 12), (5, 8)]


def test_dims_of_size_1_may_come_and_go(engine):
    concat, srcs = grower(engine), [values(4, 5, 8), values(4, 1, 8)]
    result = concat.execute(srcs, np.zeros((4, 1, 6, 1, 8), "f"))
    assert_array_equal(result.squeeze(), np.concatenate(srcs, 1))
    assert concat.execute(srcs).desc.dims == (1, 4, 6, 8)


def test_a_blocked_result_is_allocated_to_fit_with_its_padding(engine):
    src, dst = (MemoryDesc((8, 5, 30, 30), "f32", tag) for tag in ("nchw", "nChw4c"))
    x = values(3, 5, 7, 2)
    result = ReorderDesc(src, dst).init(engine, runtime_dims=[0, 2, 3]).build().execute(x)
    fixed = ReorderDesc(MemoryDesc.from_array(x), MemoryDesc(x.shape, "f32", "nChw4c"))
    assert result.desc == fixed.dst
    assert_array_equal(result.buffer, fixed.init().build().execute(x).buffer)


def overlapping_itself(x):
    return np.lib.stride_tricks.as_strided(x, strides=(0, 32, 32, 4))


@pytest.mark.parametrize(
    ("src", "dst", "complaint"),
    [
        (values(1, 4, 65, 8), (1, 4, 66, 8), "source 0 has size 65 in dim 2, but .* at most 64"),
        (values(1, 4, 9, 8), (1, 4, 9, 8), "destination has size 9 in dim 2, but .* call for 10"),
        (
            values(1, 3, 9, 8),
            (1, 4, 10, 8),
            "source 0 has size 3 in dim 1, but its descriptor has 4",
        ),
        (values(1, 4, 9, 16)[..., ::2], (1, 4, 10, 8), "source 0 has stride 2 in dim 3"),
        (values(1, 4, 9, 8).astype("d"), (1, 4, 10, 8), "source 0 has type f64"),
        (values(4, 72), (1, 4, 10, 8), r"source 0 has dims \(4, 72\)"),
        (values(1, 4, 9, 8), overlapping_itself, "the destination overlaps itself"),
    ],
)
def test_what_does_not_fit_is_refused_before_any_write(engine, src, dst, complaint):
    room = np.zeros((1, 4, 10, 8) if callable(dst) else dst, np.float32)
    with pytest.raises(ValueError, match=complaint):
        grower(engine).execute([src, values(1, 4, 1, 8)], dst(room) if callable(dst) else room)
    assert not room.any()


def test_too_large_a_source_allocates_no_result():
    huge = np.broadcast_to(np.float32(0), (1, 4, 1 << 50, 8))
    with pytest.raises(ValueError, match="at most 64"):
        grower().execute([huge, values(1, 4, 1, 8)])


@pytest.mark.parametrize(
    ("op", "dim", "error", "complaint"),
    [
        (ReorderDesc(KEYS, MemoryDesc(KEYS.dims, "f32", "abCd8c")), 2, Unimplemented, "is blocked"),
        (ReorderDesc(KEYS, KEYS), 0, Unimplemented, "described with size 1"),
        (
            ReorderDesc(KEYS, KEYS, dst_quant=Quantization([1, 2, 3, 4], axis=1)),
            1,
            Unimplemented,
            "scales of the destination",
        ),
        (AssembleDesc([KEYS], [(0,) * 4], KEYS), 2, Unimplemented, "assemble has no run-time dims"),
        (ReorderDesc(KEYS, KEYS), 4, ValueError, "runtime_dims has 4, but the tensors have 4 dims"),
        (ReorderDesc(KEYS, KEYS), 1.5, TypeError, "runtime_dims must be a sequence of integers"),
    ],
)
def test_a_dim_that_cannot_be_left_to_the_call_is_refused(op, dim, error, complaint):
    with pytest.raises(error, match=complaint):
        op.init(runtime_dims=[dim])


def test_it_is_cached_explained_and_pickled_apart_from_the_fixed_problem():
    op = ReorderDesc(KEYS, KEYS.with_dtype("f16"))
    cache.clear()
    pds = op.init(), op.init(runtime_dims=[2]), op.init(runtime_dims=(-2, 2))
    assert cache.info()[:2] == (1, 2)
    assert "run-time dims" not in pds[0].explain()
    assert "run-time dims (2,)" in pds[1].explain()
    assert " 512* (4, 2)" in pds[1].explain()
    x = values(1, 4, 3, 8)
    assert_array_equal(pickle.loads(pickle.dumps(pds[2].build())).execute(x), x.astype("f2"))


class Delegating(Engine):
    def compile(self, plan):
        assert not plan.runtime_dims
        return get_engine("reference").compile(plan)


def test_a_plug_in_takes_them_only_if_it_says_so(monkeypatch):
    class Willing(Delegating):
        takes = ("runtime_dims",)

    class Heir(General):
        name = "heir"

    monkeypatch.setattr(ReorderDesc, "implementations", ReorderDesc.implementations)
    register_implementation(ReorderDesc, Heir)
    op = ReorderDesc(KEYS, KEYS)
    with pytest.raises(Unimplemented, match="engine 'Delegating' does not take run-time dims"):
        op.init(Delegating(), runtime_dims=[2])
    assert op.init(runtime_dims=[2]).refusals == (("heir", "it does not take run-time dims"),)
    testing.check_engine(Willing(), count=20)


def test_a_plug_in_that_says_so_gets_each_calls_sizes():
    class Planner(General):
        takes = ("runtime_dims",)

    class Assign(Kernel):
        def run(self, call):
            np.asarray(call.dsts[0])[...] = call.srcs[0]

    class Own(PrimitiveDesc):
        takes = ("runtime_dims",)

        def init(self):
            pass

        def create_kernel(self):
            return Assign()

    problems = [
        ReorderDesc(KEYS.submemory((1, 4, n, 8), (0,) * 4), MemoryDesc((1, 4, n, 8), "f32", "acbd"))
        for n in range(2, 30)
    ]
    for implementation in Planner, Own:
        assert testing.check_implementation(ReorderDesc, implementation, problems) == len(problems)
        testing.check(problems[-1]._dispatch(get_engine(), [implementation], (1, 2)))


_STEPS = st.tuples(
    st.sampled_from(["add", "sub", "mul", "floordiv", "mod"]), *[st.integers(0, 99)] * 2
)


@given(st.lists(_STEPS, max_size=8), st.lists(st.integers(0, 40), min_size=2, max_size=2))
def test_formulas_compute_as_integers_do_and_are_equal_only_if_they_always_are(steps, sizes):
    symbols = [formulas.argument(0, 16), formulas.argument(1, 16), 1, 4, 16]
    numbers = [*sizes, 1, 4, 16]
    for name, i, j in steps:
        i, j, apply = i % len(numbers), j % len(numbers), getattr(operator, name)
        if name in ("add", "sub", "mul") or (numbers[j] and int(symbols[j])):
            symbols.append(apply(symbols[i], symbols[j]))
            numbers.append(apply(numbers[i], numbers[j]))
    assert list(formulas.Values(sizes).all(symbols)) == numbers
    for a, x in zip(symbols, numbers, strict=True):
        assert all(x == y for b, y in zip(symbols, numbers, strict=True) if a == b)
