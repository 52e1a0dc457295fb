"""Memory descriptors: their fields, queries and text."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory import MemoryDesc
from tests import model, strategies


def test_a_blocked_layout_by_hand():
    desc = MemoryDesc((2, 20, 3, 5), "f32", "nChw16c")
    assert desc.dims == (2, 20, 3, 5)
    assert desc.padded_dims == (2, 32, 3, 5)
    assert desc.strides == (480, 240, 80, 16)
    assert desc.inner_blocks == ((1, 16),)
    assert desc.nbytes == 2 * 32 * 3 * 5 * 4
    assert desc.offset_of((1, 17, 2, 3)) == 480 + 240 + 160 + 48 + 1
    assert not desc.is_plain
    assert not desc.is_dense


def test_nested_blocks_are_a_reshape_and_a_transpose():
    desc = MemoryDesc((32, 32, 3), "s8", "OIw4i16o4i")
    stored = np.arange(desc.size).reshape(2, 2, 3, 4, 16, 4)  # O, I, w, 4i, 16o, 4i
    expected = stored.transpose(0, 4, 1, 3, 5, 2).reshape(desc.dims)
    assert (model.offsets(desc) == expected).all()
    assert all(desc.offset_of(index) == offset for index, offset in np.ndenumerate(expected))


@given(strategies.descs(), st.randoms(use_true_random=False))
def test_the_queries_agree_with_a_list_of_all_offsets(desc, random):
    offsets, padded = model.offsets(desc), model.offsets(desc, padded=True)
    assert desc.padded_dims == padded.shape
    assert desc.nbytes == (padded.max(initial=-1) + 1) * desc.dtype.itemsize
    assert desc.overlaps_itself == (np.unique(padded).size < padded.size)
    if desc.size:
        gapless = np.unique(offsets).size == offsets.size == np.ptp(padded) + 1
        assert desc.is_dense == gapless
        index = tuple(random.randrange(n) for n in desc.dims)
        assert desc.offset_of(index) == offsets[index]


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-9, 9)), min_size=1, max_size=4))
def test_interleaved_dims_overlap_only_if_two_offsets_are_equal(pairs):
    dims, strides = zip(*pairs, strict=True)
    desc = MemoryDesc(dims, "f32", strides, offset=200)
    assert desc.overlaps_itself == (np.unique(model.offsets(desc)).size < desc.size)


@given(strategies.descs())
def test_a_descriptor_survives_its_pickle_and_its_repr(desc):
    twin = pickle.loads(pickle.dumps(desc))
    assert (twin, hash(twin), twin.nbytes) == (desc, hash(desc), desc.nbytes)
    printed = eval(repr(desc))
    assert (printed.dims, printed.dtype) == (desc.dims, desc.dtype)
    assert (model.offsets(printed) == model.offsets(desc)).all()


def test_it_prints_its_tag_where_it_has_one():
    assert str(MemoryDesc((8, 24, 7, 7), "bf16", "nChw16c")) == "8x24x7x7 bf16 aBcd16b"
    assert str(MemoryDesc((2, 3), "u8", (1, 2))) == "2x3 u8 ba"
    assert str(MemoryDesc((2, 3), "u8", (8, 1), offset=5)) == "2x3 u8 strides=(8, 1) +5"


def test_it_is_frozen():
    with pytest.raises(AttributeError):
        MemoryDesc((2, 3), "f32").dims = (3, 2)


def test_equality_counts_what_matching_ignores():
    desc = MemoryDesc((1, 32, 1, 1), "f32", (32, 1, 1, 1))
    for other in (
        MemoryDesc((1, 32, 1, 1), "f32", (32, 1, 32, 32)),
        MemoryDesc((1, 32, 1, 1), "f32", (32, 1, 1, 1), offset=3),
        MemoryDesc((32,), "f32"),
    ):
        assert desc != other
        assert desc.matches(other)
    assert MemoryDesc((0, 4), "f32", (4, 1)).matches(MemoryDesc((0, 4), "f32", (1, 9)))
    assert not desc.matches(desc.with_dtype("s32"))
    assert not desc.matches(MemoryDesc((32,), "f32", (2,)))
    assert not desc.matches(MemoryDesc((1, 32, 1, 1), "f32", "Abcd4a"))


def test_lists_and_numpy_integers_describe_the_same_tensor():
    desc = MemoryDesc(
        np.array([2, 8]), np.float32, [8, np.int8(4)], inner_blocks=[[1, 4]], offset=np.uint8(0)
    )
    assert desc == MemoryDesc((2, 8), "f32", "aB4b")
    assert {type(n) for n in (*desc.dims, *desc.strides, desc.offset)} == {int}


def test_an_arrays_offset_counts_from_its_lowest_address():
    x = np.zeros((4, 6), np.int16)[::-1, 1::2]
    assert MemoryDesc.from_array(x) == MemoryDesc((4, 3), "s16", (-6, 2), offset=18)


@pytest.mark.parametrize(
    ("dims", "options", "error", "cause"),
    [
        ((), {}, ValueError, "1 to 12 dims, not 0"),
        ((1,) * 13, {}, ValueError, "1 to 12 dims, not 13"),
        ((2, -3), {}, ValueError, "dim 1 is negative: -3"),
        ((2, 3.0), {}, TypeError, "dims must be a sequence of integers"),
        (5, {}, TypeError, "dims must be a sequence of integers"),
        ((2, 3), {"layout": (1,)}, ValueError, "strides has 1 entries, but the tensor has 2"),
        ((2, 3), {"layout": (-3, 1)}, ValueError, "offset is 0, but .* need 3 or more"),
        ((2, 3), {"offset": -1}, ValueError, "offset is -1"),
        ((2, 3), {"inner_blocks": [(2, 4)]}, ValueError, r"inner block \(2, 4\)"),
        ((2, 3), {"inner_blocks": [(1, 0)]}, ValueError, r"inner block \(1, 0\)"),
        ((2, 3), {"layout": "aB4b", "inner_blocks": [(1, 8)]}, ValueError, "contradict"),
        ((2**40, 2**40), {}, ValueError, "exceed"),
        ((2, 2), {"layout": (2**62, 1)}, ValueError, "exceed"),
    ],
)
def test_a_bad_descriptor_is_refused_with_its_cause(dims, options, error, cause):
    with pytest.raises(error, match=cause):
        MemoryDesc(dims, "f32", **options)


@pytest.mark.parametrize("index", [(2, 0), (0, -1), (0,)])
def test_an_index_outside_has_no_offset(index):
    with pytest.raises(ValueError, match="index"):
        MemoryDesc((2, 3), "f32").offset_of(index)
