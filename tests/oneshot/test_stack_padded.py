"""Ragged stacks, against `np.pad` and `np.stack`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import primitives
from primitives import reorder, stack_padded


@pytest.mark.parametrize("side", ["left", "right"])
def test_it_pads_and_stacks(planned, side):
    rng = np.random.default_rng(0)
    primitives.cache.clear()
    for trial in range(100):
        rank, count = rng.integers(1, 4), rng.integers(1, 6)
        shapes, types = rng.integers(0, 7, (count, rank)), rng.choice(["i2", "f4"], count)
        arrays = [
            rng.integers(0, 99, s[::-1]).astype(t).T for s, t in zip(shapes, types, strict=True)
        ]
        shape, axis = shapes.max(0) + trial % 2, rng.integers(-rank - 1, rank + 1)
        widths = [np.outer(shape - s, [side == "left", side == "right"]) for s in shapes]
        padded = [np.pad(x, w, constant_values=-7) for x, w in zip(arrays, widths, strict=True)]
        expected = np.stack(padded, axis)

        got = stack_padded(arrays, axis, fill=-7, side=side, shape=shape if trial % 2 else None)
        assert_array_equal(got, expected, strict=True)
        out = np.empty(expected.shape, order="F")
        assert stack_padded(arrays, axis, out, fill=-7, side=side) is out
        assert_array_equal(out, expected)
    assert (primitives.cache.info().misses > 100) == planned


def test_lists_scalars_and_numpys_casts(planned):
    assert stack_padded(iter([[1, 2], [3]]), fill=-1).tolist() == [[1, 2], [3, -1]]
    assert stack_padded([1, 2.5]).tolist() == [1, 2.5]
    got = stack_padded([[1.9, 2.5], []], dtype="i1", casting="unsafe")
    assert got.tolist() == [[1, 2], [0, 0]]


def test_out_may_hold_the_inputs(planned):
    out = np.arange(6).reshape(2, 3)
    assert stack_padded([out[1, :2], out[0, 2:]], out=out).tolist() == [[3, 4, 0], [2, 0, 0]]


def test_blocked_inputs_give_a_memory():
    a, b = np.ones((2, 5), np.float32), np.ones((3, 2), np.float32)
    got = stack_padded([reorder(a, "aB4b"), b], side="left", fill=9)
    assert_array_equal(got, stack_padded([a, b], side="left", fill=9))


@pytest.mark.parametrize(
    ("arrays", "options", "error", "message"),
    [
        ([None], {}, ValueError, "dtype"),
        ([], {}, ValueError, "no arrays"),
        ([[1], [[2]]], {}, ValueError, "array 1 has 2 dims, but array 0 has 1"),
        ([[1], [2, 3]], {"shape": [1]}, ValueError, "array 1 has size 2 in dim 0, but there is"),
        ([[1]], {"axis": 2}, np.exceptions.AxisError, "axis 2"),
        ([[1]], {"side": "top"}, ValueError, "side is 'top'"),
        ([[1]], {"fill": 0.5}, ValueError, "does not fit in s64"),
        ([[1.0]], {"dtype": int}, TypeError, "cannot cast"),
        ([[1]], {"out": np.zeros((2, 1))}, ValueError, r"out has shape \(2, 1\)"),
        ([[1]], {"out": np.broadcast_to(0, (1, 1))}, ValueError, "read-only"),
    ],
)
def test_bad_arguments_are_refused_by_name(arrays, options, error, message):
    with pytest.raises(error, match=message):
        stack_padded(arrays, **options)


def test_an_empty_list_has_no_say_in_the_type():
    for lists in [[2**53 + 1], []], [(), [2**53 + 1]]:
        batch = stack_padded(lists, fill=-1)
        assert (batch.dtype, sorted(batch.ravel().tolist())) == (np.int64, [-1, 2**53 + 1])
    assert stack_padded([[], np.ones(2, np.uint8)]).dtype == np.uint8
    assert stack_padded([[], []], shape=[3], dtype=np.int32).dtype == np.int32
    assert stack_padded([[5], []], out=np.ones((2, 1), np.int16)).tolist() == [[5], [0]]


def test_a_list_of_integers_takes_any_integer_type_that_holds_them():
    assert stack_padded([[5, 6], [7]], dtype=np.uint16).dtype == np.uint16
    with pytest.raises(ValueError, match="array 1 holds 300, which does not fit int8"):
        stack_padded([[7], [5, 300]], dtype=np.int8)
    with pytest.raises(ValueError, match="holds -1"):
        stack_padded([[-1]], dtype=np.uint64)


def test_a_negative_shape_is_named():
    with pytest.raises(ValueError, match=r"shape is \(-1,\)"):
        stack_padded([[1]], shape=[-1])
