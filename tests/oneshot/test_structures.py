"""One-shot calls plan for a structure, and `ascontiguousarray` is NumPy's."""

import inspect
import logging
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import primitives
from memory import Memory
from primitives import General, ReorderDesc, ascontiguousarray, reorder, stack
from primitives.oneshot import plans
from tests.model import unpack


@pytest.fixture
def misses():
    primitives.cache.clear()
    plans.forget()
    return lambda: primitives.cache.info().misses


@pytest.mark.parametrize("level", [logging.INFO, logging.DEBUG])
def test_a_reorder_plans_once_for_each_doubling(misses, caplog, level):
    keys = np.random.default_rng(level).random((1, 3, 300, 8 + level), np.float32)
    with caplog.at_level(level, "primitives"):
        for n in range(17, 257):
            for x in keys[:, :, :n], keys[:, :, :n].copy():
                assert_array_equal(reorder(x, "acbd", dtype="f16"), x.astype(np.float16))
    assert misses() == 4


def test_no_new_outer_stride_makes_a_plan(misses):
    for width in range(40, 90):
        image = np.random.default_rng(width).integers(0, 256, (1, 30, width, 3), np.uint8)
        crop = image[:, 1:25, :40][:, :, :: (-1) ** width]
        result = reorder(crop, "nchw", src_layout="nhwc", dtype="f32")
        assert_array_equal(result, crop.transpose(0, 3, 1, 2))
    assert misses() == 1


@pytest.mark.parametrize(
    ("dims", "tag"), [((32, 32), "AB8a8b"), ((20, 3, 4), "cab"), ((4, 4), "ba")]
)
def test_nor_does_one_among_blocked_or_short_dims(misses, dims, tag):
    views = [
        np.random.default_rng(n).random((*dims[:-1], n))[..., : dims[-1]]
        for n in range(dims[-1], 60)
    ]
    results = [reorder(x, tag) for x in views]
    assert misses() == 1
    for x, result in zip(views, results, strict=True):
        assert_array_equal(unpack(result), x)


def test_a_layout_is_judged_alike_whatever_came_before():
    reorder(x := np.ones((2, 3)), (3, 1))
    with pytest.raises(TypeError, match="sequence of integers"):
        reorder(x, (3.0, 1.0))


def test_crops_of_any_images_come_to_share_one_plan(misses):
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, (256, n, 3), np.uint8) for n in range(257, 300)]
    for _ in range(300):
        crops = [images[i][:, :256][:, :: rng.choice((1, -1))] for i in rng.choice(43, 6)]
        result = stack(crops)
    assert_array_equal(result, np.stack(crops))
    assert misses() == 1


def test_a_large_call_that_recurs_earns_a_fixed_plan(misses):
    x = np.arange(1 << 20, dtype=np.float32).reshape(1024, -1)
    for _ in range(100):
        result = reorder(x, "ba")
    assert misses() == 2
    assert_array_equal(result, x)


def test_a_registered_implementation_is_not_passed_over(monkeypatch):
    class Mine(General):
        def init(self):
            seen.append(self.dst.dims)
            super().init()

    seen, x = [], np.ones((20, 30))
    reorder(x, "ba")
    monkeypatch.setattr(ReorderDesc, "implementations", (Mine, General))
    assert_array_equal(reorder(x, "ba"), x)
    assert seen == [(20, 30)]


TYPES = "u1", "f2", "f4", "f8", "c16", ">f4", "M8[s]", "S3", "?", object, ml_dtypes.bfloat16


@st.composite
def views(draw):
    rng, rank = np.random.default_rng(draw(st.integers(0, 1 << 30))), draw(st.integers(0, 5))
    side = rng.choice((30, 3000, 300_000)) ** (1 / max(rank, 1))
    dims = [
        rng.choice((1, 3, 16, rng.integers(1, 2 * side + 2)), p=(0.1, 0.1, 0.1, 0.7))
        for _ in range(rank)
    ]
    x = np.asarray(rng.integers(0, 100, dims)).astype(draw(st.sampled_from(TYPES)))
    x = (
        x[(*[slice(rng.integers(2), None, rng.choice((1, 1, 1, -1, 2))) for _ in dims], ...)]
        if rng.random() < 0.7
        else x
    )
    if rng.random() < 0.1:
        x = np.broadcast_to(x, (3, *x.shape))
    return x.transpose(rng.permutation(x.ndim))


def assert_like_numpy(x, *arguments, **keywords):
    got, expected = (
        f(x, *arguments, **keywords) for f in (ascontiguousarray, np.ascontiguousarray)
    )
    assert_array_equal(got, expected, strict=True)
    assert (type(got), got.strides, got is x) == (type(expected), expected.strides, expected is x)
    assert (got.flags.writeable, got.flags.owndata) == (
        expected.flags.writeable,
        expected.flags.owndata,
    )


@pytest.mark.parametrize("price", [-np.inf, np.inf])
@given(x=views())
def test_ascontiguousarray_is_numpys(x, price):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plans, "_PRICE", price)
        plans.forget()
        assert_like_numpy(x)
        assert_like_numpy(x, x.dtype)
        assert_like_numpy(x, None)
        if x.dtype.kind in "fub":
            for dtype in "f8", "f2", "i1":
                assert_like_numpy(x, dtype=dtype)
    plans.forget()


def test_ascontiguousarray_takes_whatever_numpy_takes():
    x = np.arange(600.0).reshape(20, 30).T
    for given_ in [[1, 2], [3, 4]], 5, "text", np.ma.array(x), x.view(np.recarray), x[:0]:
        assert_like_numpy(given_)
    assert_array_equal(ascontiguousarray(a=x, dtype="f4"), x.astype("f4"), strict=True)
    assert_array_equal(ascontiguousarray(Memory.from_array(x), like=None), x, strict=True)
    for arguments, keywords in ((), {}), ((x, "no type"), {}), ((x, None, 1), {}), ((x,), {"b": 1}):
        with pytest.raises(TypeError):
            ascontiguousarray(*arguments, **keywords)
    with pytest.warns(RuntimeWarning, match="overflow"):
        ascontiguousarray(np.full((300, 300), 1e9).T, np.float16)
    assert str(inspect.signature(ascontiguousarray)) == "(a, dtype=None, *, like=None)"
    assert pickle.loads(pickle.dumps(ascontiguousarray)) is ascontiguousarray
