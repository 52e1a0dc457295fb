"""A view addresses the elements that NumPy's view of the offsets names."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory import MemoryDesc
from tests import model, strategies

BLOCKED = MemoryDesc((2, 40, 3, 4), "f32", "nChw16c")


@given(strategies.descs(), st.data())
def test_a_box_is_a_slice(desc, data):
    starts = [data.draw(st.integers(0, n // 2)) for n in desc.dims]
    dims = [
        n - s - data.draw(st.integers(0, n // 2)) for n, s in zip(desc.dims, starts, strict=True)
    ]
    try:
        box = desc.submemory(dims, starts)
    except ValueError:
        assert not desc.is_plain
        return
    offsets = model.offsets(desc)
    inside = offsets[tuple(slice(s, s + n) for s, n in zip(starts, dims, strict=True))]
    assert np.array_equal(model.offsets(box), inside)
    # Its padding gets zeroed, so none of it may be an element of the parent.
    padding = np.setdiff1d(model.offsets(box, padded=True), inside)
    assert desc.overlaps_itself or not np.isin(padding, offsets).any()


@given(strategies.descs(), st.data())
def test_transpose_is_numpys(desc, data):
    axes = data.draw(st.permutations(range(-desc.ndim, 0)))
    assert np.array_equal(model.offsets(desc.transpose(axes)), model.offsets(desc).transpose(axes))
    assert np.array_equal(model.offsets(desc.transpose()), model.offsets(desc).T)


@st.composite
def regroupings(draw, dims):
    """The same prime factors, in other dims."""
    new = [1]
    for n in dims:
        for factor in range(2, n + 1):
            while n % factor == 0:
                n //= factor
                new[-1] *= factor
                new += [1] * draw(st.sampled_from((0, 0, 1)))
        new += [1] * draw(st.sampled_from((1, 1, 0)))
    return [*new[:11], int(np.prod(new[11:])) * all(dims)]


@given(strategies.descs(plain=True), st.data())
def test_a_plain_reshape_exists_exactly_when_numpys_needs_no_copy(desc, data):
    dims = data.draw(regroupings(desc.dims))
    try:
        np.asarray(model.poisoned(desc)).reshape(dims, copy=False)
    except ValueError:
        with pytest.raises(ValueError, match="merging it"):
            desc.reshape(dims)
    else:
        assert np.array_equal(model.offsets(desc.reshape(dims)), model.offsets(desc).reshape(dims))


@given(strategies.descs(), st.data())
def test_a_reshape_keeps_the_elements_and_the_padding(desc, data):
    dims = data.draw(regroupings(desc.dims))
    with contextlib.suppress(ValueError):
        view = desc.reshape(dims)
        assert model.offsets(view).ravel().tolist() == model.offsets(desc).ravel().tolist()
        assert {*model.offsets(view, padded=True).flat} == {*model.offsets(desc, padded=True).flat}


def test_views_of_a_blocked_tensor():
    assert BLOCKED.reshape((2, 40, -1)) == MemoryDesc((2, 40, 12), "f32", "nCw16c")
    tail = BLOCKED.submemory((2, 24, 3, 4), (0, 16, 0, 0))
    assert (tail.offset, tail.padded_dims, tail.nbytes) == (192, (2, 32, 3, 4), BLOCKED.nbytes)
    assert BLOCKED.with_dtype("u8") == MemoryDesc(BLOCKED.dims, "u8", "nChw16c")


@pytest.mark.parametrize(
    ("view", "arguments", "cause"),
    [
        ("submemory", [(2, 16, 3, 4), (0, 8, 0, 0)], "dim 1: 8 to 24 cuts through a block of 16"),
        ("submemory", [(2, 8, 3, 4), (0, 0, 0, 0)], "dim 1: 0 to 8 cuts through a block of 16"),
        ("submemory", [(2, 40, 3, 4), (0, 0, 1, 0)], "dim 2: 1 to 4 is not within 0 to 3"),
        ("submemory", [(2, 40, 3, -1), (0, 0, 0, 2)], "dim 3: 2 to 1 is not within"),
        ("submemory", [(2, 40), (0, 0)], "dims has 2 entries"),
        ("transpose", [(0, 1, 1, 2)], "no permutation"),
        ("transpose", [(0, 1, 2, 4)], "no permutation"),
        ("reshape", [(2, 40, 13)], "do not hold the tensor's 960 elements"),
        ("reshape", [(-1, -1, 12)], "do not hold"),
        ("reshape", [(2, 480)], "dim 1 is blocked, so it cannot merge"),
        ("reshape", [(80, 12)], "dim 1 in blocks of 16 cannot go from 40 to 80"),
    ],
)
def test_where_no_view_exists_the_error_says_why(view, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        getattr(BLOCKED, view)(*arguments)
