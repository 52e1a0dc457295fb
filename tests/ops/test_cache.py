"""The cache: what shares a plan, what must not, and its bounds."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from memory import MemoryDesc, Quantization
from primitives import ConcatDesc, ReorderDesc, SplitDesc, cache
from primitives.dispatch import caching
from tests.ops.harness import check


@pytest.fixture(autouse=True)
def empty_cache():
    capacity = cache.info().capacity
    cache.clear()
    yield
    cache.resize(capacity)


def concat(rows, count=2):
    return ConcatDesc([MemoryDesc((rows, 3), "f32")] * count, 1)


def test_the_same_problem_is_planned_and_compiled_once(engine):
    first, second = concat(4).init(engine).build(), concat(4).init(engine).build()
    assert first.pd.plan is second.pd.plan
    assert first.kernel is second.kernel
    assert cache.info()[:3] == (1, 1, 1)
    cache.clear()
    assert cache.info()[:3] == (0, 0, 0)
    x = np.ones((4, 3), np.float32)
    assert np.asarray(first.execute([x, x])).all()


def test_each_engine_has_its_own_entry():
    engines = ["cpu", "reference"]
    assert [concat(4).init(name).engine.name for name in engines] == engines


def test_problems_that_differ_in_any_structure_get_their_own_plans():
    square = MemoryDesc((4, 4), "s8")
    layouts = square, square.transpose(), square.with_dtype("u8"), MemoryDesc((4, 4), "s8", "aB2b")
    quants = None, Quantization(2), *(Quantization([1, 2, 3, 4], axis=axis) for axis in (0, 1))
    ops = [
        *(ReorderDesc(*pair) for pair in itertools.product(layouts, repeat=2)),
        *(ReorderDesc(square, square, src_quant=quant) for quant in quants[1:]),
        *(ReorderDesc(square, square, dst_quant=quant) for quant in quants[2:]),
        *(SplitDesc(square, axis, sizes) for axis in (0, 1) for sizes in ([1, 3], [3, 1], [4])),
        *(ConcatDesc([square] * 2, axis, dtype=to) for axis in (0, 1) for to in ("s8", "f32")),
        *(ConcatDesc([square] * 2, 0, src_quant=q) for q in itertools.permutations(quants, 2)),
    ]
    for op in ops:
        check(op, ["cpu"])
    assert cache.info().size == len(ops)


@pytest.mark.parametrize(("of", "to"), [("f32", "s8"), ("u8", "f32"), ("s32", "s8")])
def test_new_scale_values_cost_no_new_plan(engine, of, to):
    src, dst = MemoryDesc((3, 5), of), MemoryDesc((3, 5), to, "ba")
    for scale, zero in (0.5, 3), (1.0, 0), (7.0, 0), (1.0, -2):
        src_quant, dst_quant = Quantization([scale] * 3, axis=0), Quantization(1, zero)
        check(ReorderDesc(src, dst, src_quant=src_quant, dst_quant=dst_quant), [engine])
    assert cache.info().misses == 1


def test_primitives_that_share_a_plan_keep_their_own_scales(engine):
    x, desc = np.ones(4, np.float32), MemoryDesc((4,), "f32")
    built = [
        ReorderDesc(desc, desc, src_quant=Quantization(s)).init(engine).build() for s in (2, 3)
    ]
    assert [np.asarray(primitive.execute(x))[0] for primitive in built] == [2, 3]


def test_a_scale_that_comes_to_equal_the_destinations_makes_a_bit_copy(engine):
    x, desc = np.array([16777217], np.int32), MemoryDesc((1,), "s32")
    for scale, expected in (0.5, 8388608), (1.0, 16777217), (2.0, 33554432):
        op = ReorderDesc(desc, desc, src_quant=Quantization(3 * scale), dst_quant=Quantization(3))
        assert np.asarray(op.init(engine).build().execute(x))[0] == expected


def test_a_hit_keeps_the_callers_offsets():
    srcs = [MemoryDesc((2, 3), "f32")] * 2
    for offset in 0, 11:
        op = ConcatDesc(srcs, 1, MemoryDesc((2, 6), "f32", offset=offset))
        assert [image.offset for image in op.init().src_images] == [offset, offset + 3]
        check(op, ["cpu"])
    assert cache.info().misses == 1


def test_the_least_recently_used_entry_goes_first():
    cache.resize(2)
    one, two = concat(1).init().plan, concat(2).init().plan
    concat(1).init()
    concat(3).init()
    assert cache.info().size == 2
    assert concat(1).init().plan is one
    assert concat(2).init().plan is not two


def test_a_capacity_of_zero_turns_it_off():
    concat(1).init()
    cache.resize(0)
    assert cache.info().size == 0
    assert concat(1).init().plan is not concat(1).init().plan
    with pytest.raises(ValueError, match="capacity is -1"):
        cache.resize(-1)


def test_large_problems_count_for_more(monkeypatch):
    monkeypatch.setattr(caching, "_MAX_WEIGHT", 1000)
    for rows in range(1, 10):
        concat(rows, count=400).init()
    assert cache.info().size == 2


def test_threads_may_use_resize_and_clear_it_at_once():
    def work(seed):
        for step, rows in enumerate(np.random.default_rng(seed).integers(1, 12, 300)):
            x = np.full((rows, 3), seed, np.float32)
            assert (np.asarray(concat(rows).init().build().execute([x, x])) == seed).all()
            cache.resize(3 + step % 3) if step % 50 else cache.clear()
            info = cache.info()
            assert info.size <= info.capacity

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
