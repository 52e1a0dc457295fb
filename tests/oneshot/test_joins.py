"""Where `concatenate` and `stack` go beyond NumPy."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name
from numpy.testing import assert_array_equal

import primitives
from memory import DataType, Memory
from primitives import concatenate, reorder, stack
from primitives.oneshot import plans


@pytest.mark.parametrize("dtype", ["f4", ">i4", "O"])
@pytest.mark.parametrize("view", [np.asarray, lambda x: x.view(np.recarray)])
def test_an_out_that_overlaps_its_inputs_gets_the_right_result(dtype, view):
    rng = np.random.default_rng(0)
    for _ in range(150):
        parent = view(np.arange(144).astype(dtype).reshape(12, 12))

        def window(rows, columns, parent=parent):
            i, j = rng.integers(0, [13 - rows, 13 - columns])
            turned = parent.T if rng.random() < 0.2 else parent
            return turned[i : i + rows, j : j + columns][:: rng.choice([1, 1, -1])]

        srcs, out = [window(8, n) for n in (2, 3, 4)], window(8, 9)
        expected = np.concatenate(srcs, 1)
        assert concatenate(srcs, 1, out) is out
        assert_array_equal(out, expected)


def test_overlap_is_seen_in_a_stack_a_flattening_and_a_buffer():
    x = np.arange(6).reshape(2, 3)
    assert stack(x[::-1], out=x).tolist() == [[3, 4, 5], [0, 1, 2]]
    assert concatenate([x.T], None, x.ravel()).tolist() == [3, 0, 4, 1, 5, 2]
    flat = x.ravel()
    assert concatenate([[9], memoryview(flat[:5])], out=flat).tolist() == [9, 3, 0, 4, 1, 5]


def test_large_overlapping_columns(planned):
    table = np.arange(300_000, dtype=np.float32).reshape(-1, 3)
    expected = table[:, [0, 2, 1]]
    assert_array_equal(stack([table[:, 0], table[:, 2], table[:, 1]], 1, table), expected)


def test_nothing_is_written_before_an_error():
    out = np.zeros(4, np.int32)
    with pytest.raises(TypeError):
        concatenate([np.ones(2, np.int32), np.ones(2)], out=out)
    assert not out.any()


def test_dlpack_tensors_are_inputs_and_outputs():
    torch = pytest.importorskip("torch")
    a, b = torch.randn(2, 4, 3, generator=torch.Generator().manual_seed(0)).bfloat16()
    joined = concatenate([a, Memory.from_array(b)], 1)
    assert joined.dtype == DataType.bf16.numpy
    assert torch.equal(torch.from_dlpack(Memory.from_array(joined)), torch.cat([a, b], 1))
    out = torch.empty(4, 2, 3)
    assert stack([a, b], 1, out) is out
    assert torch.equal(out, torch.stack([a, b], 1).float())
    z = torch.tensor(1 + 2j)
    assert stack([z.conj(), z]).tolist() == [1 - 2j, 1 + 2j]


def test_blocked_inputs_give_a_blocked_memory():
    a, b = np.arange(96, dtype=np.float32).reshape(2, 2, 8, 3)
    packed = [reorder(x, "aBc8b") for x in (a, b)]
    joined = concatenate(packed, 1)
    assert joined.desc.tag == "aBc8b"
    assert_array_equal(reorder(joined, None), np.concatenate([a, b], 1))
    assert_array_equal(stack(packed, -1, np.empty((2, 8, 3, 2))), np.stack([a, b], -1))
    with pytest.raises(TypeError, match="cast from f32 to s8 is not available"):
        concatenate(packed, dtype=np.int8, casting="unsafe")


def test_a_structure_is_planned_only_once_it_has_come_often():
    columns = list(np.arange(300_000, dtype=np.float32).reshape(3, -1))
    primitives.cache.clear()
    plans.forget()
    for rows in range(99_000, 99_010):
        stack([column[:rows] for column in columns], 1)
    assert primitives.cache.info().misses == 0
    for rows in range(99_000, 99_300):
        stack([column[:rows] for column in columns], 1)
    assert primitives.cache.info()[:2] == (0, 1)
    for _ in range(600):  # These very layouts earn a fixed primitive.
        result = stack(columns, 1)
    assert primitives.cache.info()[:2] == (0, 2)
    assert_array_equal(result, np.stack(columns, 1))


def test_threads_may_call_at_once(planned):
    def work(seed):
        srcs = list(np.random.default_rng(seed).random((3, 50_000, 1 + seed % 2)))
        return all((concatenate(srcs, 1) == np.concatenate(srcs, 1)).all() for _ in range(5))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(8)))


def test_a_result_larger_than_the_cache():
    x = np.arange(3 * 2_000_003, dtype=np.int32).reshape(3, -1)
    expected = np.concatenate([x, x[:, 5:]], 1)
    assert np.array_equal(concatenate([x, x[:, 5:]], 1), expected)
    assert np.array_equal(concatenate([x, x[:, 5:]], 1, np.zeros_like(expected)), expected)


def test_calls_are_logged(caplog):
    with caplog.at_level(logging.DEBUG, "primitives"):
        assert stack([np.zeros(4), np.ones(4)]).sum() == 4
    assert "stack into (2, 4) float64: 64 bytes" in caplog.text


def test_a_large_result_takes_the_block_of_the_last_one_freed():
    x = np.arange(5 << 20, dtype=np.int32)
    first, second = concatenate([x, x]), concatenate([x, x])
    assert not np.shares_memory(first, second)
    address = first.ctypes.data
    del first
    decoy = np.empty(2 * x.size, np.int32)
    third = concatenate([x[::-1], x[9:]])
    assert third.ctypes.data == address != decoy.ctypes.data
    assert np.array_equal(third, np.concatenate([x[::-1], x[9:]]))
    assert np.array_equal(second, np.concatenate([x, x]))

    assert get_handler_name() == "default_allocator"
    for size in 3 * x.size, 10:
        second.resize(size, refcheck=False)
        assert_array_equal(second[:10], x[:10])
