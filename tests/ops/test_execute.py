"""Executing and binding: what an argument may be, and what a call costs."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from memory import Memory, MemoryDesc
from primitives import ConcatDesc
from tests import model


def matrices(rows, *widths):
    return [model.random_values((rows, n), "s32", seed) for seed, n in enumerate(widths)]


def concat_of(arrays, engine, **options):
    return ConcatDesc(map(MemoryDesc.from_array, arrays), 1, **options).init(engine).build()


def test_arrays_and_memories_mix_and_the_destination_comes_back(engine):
    a, b = matrices(4, 3, 5)
    concat, expected = concat_of([a, b], engine), np.hstack([a, b])
    for dst in np.zeros((4, 8), np.int32), Memory(concat.pd.dst):
        assert concat.execute((a, Memory.from_array(b)), dst) is dst
        assert np.array_equal(dst, expected)
    first, second = concat.execute([a, b]), concat.execute(iter([a, b]))
    assert first.desc == concat.pd.dst
    assert first.ptr != second.ptr
    assert np.array_equal(first, expected)
    assert np.array_equal(second, expected)


def test_one_primitive_serves_a_window_that_slides(engine):
    (signal,) = matrices(3, 20)
    whole, out = Memory.from_array(signal), np.zeros((3, 30), np.int32)
    views = [signal[:, :4], signal[:, :2]]
    concat = concat_of(views, engine, dst=MemoryDesc.from_array(out[:, :6]))
    for at in range(0, 15, 3):
        window = whole.view(whole.desc.submemory((3, 4), (0, at)))
        concat.execute([window, signal[:, at + 4 : at + 6]], out[:, 2 * at : 2 * at + 6])
        assert np.array_equal(out[:, 2 * at : 2 * at + 6], signal[:, at : at + 6])


def test_dims_of_size_one_do_not_count_in_a_match(engine):
    a, b = matrices(4, 1, 5)
    result = concat_of([a, b], engine).execute([a[:, 0], b[None]])
    assert np.array_equal(result, np.hstack([a, b]))


def test_a_bound_call_sees_new_values_and_keeps_its_arguments_alive(engine):
    srcs, dst = matrices(300, 30, 50), np.zeros((300, 80), np.int32)
    expected, first = np.hstack(srcs), srcs[0]
    bound = concat_of(srcs, engine).bind(srcs, dst)
    assert bound.nbytes_moved == dst.nbytes
    assert not dst.any()
    srcs.clear()
    gc.collect()
    for value in 1, 2:
        first[...] = expected[:, :30] = value
        bound()
        assert np.array_equal(dst, expected)


@pytest.mark.parametrize("n", [1, 3, 64])
@pytest.mark.parametrize("tag", ["ab", "ba", "aB16b"])
def test_the_parts_of_a_bound_call_do_its_work_in_any_order(engine, tag, n):
    srcs = matrices(500, 3, 70)
    dst = model.poisoned(MemoryDesc((500, 73), "s32", tag))
    parts = concat_of(srcs, engine, dst=dst.desc).bind(srcs, dst).parts(n)
    assert 1 <= len(parts) <= n
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda part: part(), reversed(parts)))
    model.assert_written(dst, np.hstack(srcs))


def test_each_source_has_its_image_unless_it_would_cut_a_block():
    srcs = [MemoryDesc((2, c, 3), "f32") for c in (16, 8, 24, 5)]
    dst = MemoryDesc((2, 53, 3), "f32", "aBc16b", offset=7)
    first, second, third, last = ConcatDesc(srcs, 1, dst).init().src_images
    assert first == dst.submemory((2, 16, 3), (0, 0, 0))
    assert second is third is None
    assert last == dst.submemory((2, 5, 3), (0, 48, 0))
