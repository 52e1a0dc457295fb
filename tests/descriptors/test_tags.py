"""Format tags and data types."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory import DataType, MemoryDesc
from memory.geometry.tags import parse_tag, spell_tag
from tests import strategies


@pytest.mark.parametrize(
    ("name", "tag"),
    [
        ("x", "a"),
        ("cn", "ba"),
        ("ntc", "bac"),
        ("nhwc", "acdb"),
        ("chwn", "bcda"),
        ("ndhwc", "acdeb"),
        ("hwio", "cdba"),
        ("hwigo", "decab"),
        ("ldgoi", "abdec"),
        ("nChw16c", "aBcd16b"),
        ("NChw16n16c", "ABcd16a16b"),
        ("OIhw4i16o4i", "ABcd4b16a4b"),
        ("gOIhw4i16o4i", "aBCde4c16b4c"),
        ("Goiw8g", "Abcd8a"),
        ("nCHw3h5c", "aBCd3c5b"),  # in no table of names
        ("OhwI24o", "Acdb24a"),  # oneDNN's name, against its own grammar
    ],
)
def test_a_domain_form_means_its_abstract_tag(name, tag):
    assert parse_tag(name) == parse_tag(tag)


@given(st.integers(1, 12).flatmap(strategies.tags))
def test_spelling_undoes_parsing(tag):
    assert spell_tag(*parse_tag(tag)) == tag


@pytest.mark.parametrize(
    ("tag", "cause"),
    [
        ("", "not 1 to 12 letters"),
        ("abcd\n", "not 1 to 12 letters"),
        ("aBcd0b", "not 1 to 12 letters"),
        ("aBcd16", "not 1 to 12 letters"),
        ("aBcd" + "2b" * 13, "up to 12 blocks"),
        ("abcb", "names dim 'b' twice"),
        ("abce", "no order of 'abcd'"),
        ("nchz", "no order of"),
        ("aBcd", "dim 'b' needs both a capital and a block"),
        ("nchw16c", "dim 'c' needs both a capital and a block"),
        ("abcd4e", "dim 'e' needs both"),
        ("abc", r"has 3 dims, but \(2, 3, 4, 5\) has 4"),
    ],
)
def test_a_bad_tag_is_refused_with_its_cause(tag, cause):
    with pytest.raises(ValueError, match=cause):
        MemoryDesc((2, 3, 4, 5), "f32", tag)


def test_the_types():
    names = "f64 f32 f16 bf16 f8_e4m3 f8_e5m2 s64 s32 s16 s8 u64 u32 u16 u8 bool c64 c128"
    assert [dtype.name for dtype in DataType] == [*names.split(), "s4", "u4", "f4_e2m1", "e8m0"]
    assert len({dtype.numpy for dtype in DataType}) == len(DataType)


@pytest.mark.parametrize("dtype", DataType)
def test_a_type_is_found_by_every_spelling(dtype):
    for spelling in dtype, dtype.name, dtype.numpy, dtype.numpy.type, dtype.numpy.name:
        assert DataType(spelling) is dtype
    assert pickle.loads(pickle.dumps(dtype)) is dtype
    assert not isinstance(dtype, str)


def test_names_count_bits_where_numpys_count_bytes():
    assert DataType("u8").numpy == np.uint8
    assert DataType("f16").numpy == np.float16
    assert DataType("f8_e4m3").numpy == ml_dtypes.float8_e4m3fn
    assert DataType(np.longlong) is DataType.s64


@pytest.mark.parametrize("given", ["f8", "i8", "f4", None, 4, object, np.dtype(">f4"), [], str])
def test_an_unknown_or_ambiguous_type_is_refused(given):
    with pytest.raises(ValueError, match="is none of f64 f32"):
        DataType(given)


def test_capitals_without_blocks_are_shown_the_plain_tag():
    with pytest.raises(ValueError, match="write 'nhwc'"):
        MemoryDesc((1, 2, 3, 4), "u8", "nHWc")
