"""The one-shot reorder."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from memory import Memory, MemoryDesc
from primitives import reorder

X = np.arange(2 * 8 * 3 * 5, dtype=np.float32).reshape(2, 8, 3, 5)
NHWC = X.transpose(0, 2, 3, 1).copy()
BLOCKS = X.reshape(2, 2, 4, 3, 5).transpose(0, 1, 3, 4, 2).copy()


@pytest.mark.parametrize(("tag", "stored"), [("nchw", X), ("nhwc", NHWC), ("nChw4c", BLOCKS)])
def test_packing_and_unpacking_are_one_line_each(tag, stored):
    packed = reorder(X, tag)
    assert packed.desc == MemoryDesc(X.shape, "f32", tag)
    assert packed.buffer.tobytes() == stored.tobytes()
    assert_array_equal(reorder(packed, "nchw"), X, strict=True)
    assert_array_equal(reorder(stored[::-1], None, src_layout=tag), X[::-1], strict=True)

    out = np.empty_like(stored)
    result = reorder(X, tag, out=out)
    assert (result.desc, result.ptr) == (packed.desc, out.ctypes.data)
    assert_array_equal(out, stored)


def test_out_is_a_memory_or_an_array_in_logical_order():
    memory = Memory(MemoryDesc(X.shape, "f16", "nChw16c"))
    assert reorder(X, memory.desc, out=memory) is reorder(X, "nChw16c", out=memory) is memory
    out = np.empty_like(NHWC).transpose(0, 3, 1, 2)
    assert isinstance(reorder(memory, "nhwc", out=out), Memory)
    assert_array_equal(out, X)


def test_a_square_turns_in_its_own_bytes():
    x = np.arange(9).reshape(3, 3)
    reorder(x, "ba", out=x)
    assert x.tolist() == [[0, 3, 6], [1, 4, 7], [2, 5, 8]]


def test_a_conversion_rounds_and_saturates():
    assert np.asarray(reorder([-1.0, 1.5, 2.5, 999], "a", dtype="u8")).tolist() == [0, 2, 2, 255]


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (X[0], {"src_layout": "nhwc"}, ValueError, r"needs 4 axes, but x has shape \(8, 3, 5\)"),
        (BLOCKS, {"src_layout": "nChw8c"}, ValueError, r"end in \(8,\)"),
        (BLOCKS[..., ::-1], {"src_layout": "nChw4c"}, ValueError, "must be contiguous"),
        (X, {"src_layout": [0, 1, 2, 3]}, TypeError, "src_layout must be a tag"),
        (X, {"out": np.empty_like(X)}, ValueError, "the destination has stride"),
        (X, {"out": NHWC.copy(), "dtype": "f16"}, ValueError, "the destination has type f32"),
        (X, {"out": NHWC.tolist()}, TypeError, "out must be"),
    ],
)
def test_bad_arguments_are_refused_by_name(x, options, error, message):
    with pytest.raises(error, match=message):
        reorder(x, "nhwc", **options)
