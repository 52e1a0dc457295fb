"""Sizes are 64-bit, sources may be many, and emptiness is ordinary."""

import itertools
import mmap
import os

import numpy as np
import pytest

from memory import Memory, MemoryDesc
from primitives import ConcatDesc, ReorderDesc, SplitDesc
from tests import model
from tests.ops.harness import check, resized


def untouched(nbytes):
    """Zeros that take no memory until they are written, and then only page by page."""
    return np.frombuffer(mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE), np.uint8)


@pytest.mark.parametrize("dtype", ["u8", "s8"])
def test_the_tail_behind_2_to_the_32_elements(engine, dtype):
    dst, tail = untouched(2**32 + 100), model.random_values([95], dtype)
    srcs = [dst[: 2**32 + 5], tail]
    concat = ConcatDesc(map(MemoryDesc.from_array, srcs), 0, dtype="u8").init(engine).build()
    concat.execute(srcs, dst)
    assert np.array_equal(dst[-95:], tail.clip(0))
    assert not dst[:200].any()


@pytest.mark.parametrize(("dtype", "tag"), [("u8", "ab"), ("u8", "ba"), ("f32", "ab")])
def test_strides_beyond_32_bits(engine, dtype, tag):
    far = Memory(MemoryDesc((3, 70), "u8", (2**31 + 1, 1)), untouched(2**32 + 100))
    parts = [MemoryDesc((3, n), dtype, tag) for n in (3, 67)]
    srcs = [model.random_memory(part) for part in parts]
    op = ConcatDesc(parts, 1, far.desc)
    op.init(engine).build().execute(srcs, far)
    expected = model.convert(np.hstack([model.unpack(src) for src in srcs]), "u8")
    assert np.array_equal(far, expected)
    assert np.array_equal(np.hstack(op.inverse().init(engine).build().execute(far)), expected)


@pytest.mark.skipif(not os.environ.get("PRIMITIVES_TEST_LARGE"), reason="writes 4 GiB")
def test_more_than_2_to_the_32_elements_are_really_moved():
    row, rows = model.random_values([1 << 16], "u8"), (1 << 16) + 1
    srcs = [np.broadcast_to(row, (rows, row.size)), row[None, ::-1].copy()]
    dst = MemoryDesc((rows + 1, row.size), "u8")
    concat = ConcatDesc(map(MemoryDesc.from_array, srcs), 0, dst).init("cpu").build()
    result = np.asarray(concat.execute(srcs))
    assert (result[:-1:1024] == row).all()
    assert (result[-1] == row[::-1]).all()


@pytest.mark.parametrize("count", [513, 5000])
@pytest.mark.parametrize("tag", ["ab", "ba"])
def test_many_sources(engine, count, tag):
    whole = model.random_values((3, 2 * count), "s16")
    srcs = [part.copy() for part in np.hsplit(whole, count)]
    op = ConcatDesc(map(MemoryDesc.from_array, srcs), 1, MemoryDesc(whole.shape, "s16", tag))
    assert np.array_equal(op.init(engine).build().execute(srcs), whole)


def test_a_million_sources_are_the_limit():
    one = MemoryDesc((1,), "u8")
    assert ConcatDesc([one] * 1_000_000, 0).dst.dims == (1_000_000,)
    with pytest.raises(ValueError, match="1 to 1,000,000 sources, not 1,000,001"):
        ConcatDesc([one] * 1_000_001, 0)


@pytest.mark.skipif(not os.environ.get("PRIMITIVES_TEST_LARGE"), reason="takes ten seconds")
def test_a_million_sources_are_really_joined():
    whole = model.random_values([1_000_000], "u8")
    concat = ConcatDesc([MemoryDesc((1,), "u8")] * whole.size, 0).init().build()
    assert np.array_equal(concat.execute(list(whole[:, None])), whole)


@pytest.mark.parametrize("axis", range(12))
def test_twelve_dims(axis):
    dims = (2, 1, 2, 3, 1, 2, 2, 1, 2, 2, 1, 2)
    srcs = [MemoryDesc(dims, "s16", tag) for tag in ("abcdefghijkl", "lkjihgfedcba")]
    check(ConcatDesc(srcs, axis))


@pytest.mark.parametrize("tag", ["abc", "acb", "aBc8b"])
@pytest.mark.parametrize("to", ["f32", "s8"])
def test_empty_sources_and_results(tag, to):
    sizes = itertools.product((0, 3), repeat=3)
    for dims, lengths in itertools.product([(2, 1, 4), (0, 1, 4), (2, 1, 0)], sizes):
        srcs = [MemoryDesc(resized(dims, 1, n), "f32", tag) for n in lengths]
        op = ConcatDesc(srcs, 1, dtype=to)
        check(op)
        check(op.inverse())
        check(ReorderDesc(srcs[0], MemoryDesc(srcs[0].dims, to, "Cab2c")))


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("dims", [(2, 3), (0, 0)])
@pytest.mark.parametrize("axis", [2, -3, 2**40])
def test_the_axis_is_checked_even_for_a_lone_or_empty_source(count, dims, axis):
    desc = MemoryDesc(dims, "f32")
    with pytest.raises(np.exceptions.AxisError, match=f"axis {axis} is out of bounds"):
        ConcatDesc([desc] * count, axis)
    with pytest.raises(np.exceptions.AxisError):
        SplitDesc(desc, axis, [desc])


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(0, 200), (1, 1024)], "source 1 has size 1 in dim 0, but source 0 has 0"),
        ([(1, 1024), (0, 200)], "source 1 has size 0 in dim 0, but source 0 has 1"),
        ([(2, 3), (2, 0), (5, 0)], "source 2 has size 5 in dim 0, but source 0 has 2"),
        ([(2, 3), (0,)], "source 1 has 1 dims, but source 0 has 2"),
    ],
)
def test_an_empty_source_must_fit_like_any_other(shapes, message):
    with pytest.raises(ValueError, match=message):
        ConcatDesc([MemoryDesc(shape, "f32") for shape in shapes], -1)
