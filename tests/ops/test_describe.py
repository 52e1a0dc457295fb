"""What the operation descriptors deduce, and what they refuse."""

import pickle

import numpy as np
import pytest

from memory import MemoryDesc, Quantization
from primitives import ConcatDesc, ReorderDesc, SplitDesc
from tests.ops.harness import check


def f32(*dims):
    return MemoryDesc(dims, "f32")


def image(channels, tag):
    return MemoryDesc((2, channels, 3, 5), "f32", tag)


@pytest.mark.parametrize(
    ("srcs", "tag"),
    [
        ([(4, "nhwc"), (4, "nchw")], "nhwc"),
        ([(0, "nchw"), (1, "nchw"), (4, "nhwc")], "nhwc"),  # empty and unit sources abstain
        ([(1, "nhwc"), (1, "nhwc")], "nchw"),
        ([(16, "nhwc"), (9, "nChw8c")], "nChw8c"),  # blocks win where all sources start on one
        ([(8, "nChw8c")] * 3, "Bacd8b"),  # strides tie in one block, and the longer dim goes first
        ([(4, "nhwc"), (8, "nChw8c")], "nhwc"),
        ([(8, "nChw16c"), (8, "nChw8c")], "nchw"),  # only the first blocked source is tried
    ],
)
def test_an_open_destination_follows_the_sources(srcs, tag):
    op = ConcatDesc([image(*src) for src in srcs], -3)
    assert op.dst == op.init().dst == image(sum(channels for channels, _ in srcs), tag)


def test_an_open_destination_is_dense_whatever_the_sources_are():
    src = MemoryDesc((3, 4), "f32", (-2, 20), offset=9)
    assert ConcatDesc([src, src], 0, dtype=np.int8).dst == MemoryDesc((6, 4), "s8", "ba")


def test_a_concat_knows_its_offsets_and_the_split_that_undoes_it():
    op = ConcatDesc([f32(2, 3), f32(2, 0), f32(2, 5)], 1)
    split = op.inverse()
    assert op.offsets == split.offsets == (0, 3, 3)
    assert (split.srcs, split.axis, split.dsts) == (op.dsts, 1, op.srcs)
    halves = [src.with_dtype("f16") for src in op.srcs]
    assert op.inverse(halves).dsts == tuple(halves)


def test_sizes_stand_for_dense_tensors_that_are_laid_out_like_the_source():
    op = SplitDesc(image(24, "nChw16c"), 1, [np.int64(5), image(3, "nhwc"), 16])
    assert op.dsts == (image(5, "nChw16c"), image(3, "nhwc"), image(16, "nChw16c"))
    assert check(op) == "general"


def test_a_split_into_one_part_still_returns_a_list(engine):
    x = np.arange(6, dtype=np.float32)
    (part,) = SplitDesc(f32(6), 0, [6]).init(engine).build().execute(x)
    assert np.array_equal(part, x)


def test_a_pickled_operation_does_the_same():
    quant = Quantization([1, 2, 4], 3, axis=1)
    concat = ConcatDesc([f32(2, 3), f32(1, 3)], 0, dtype="u8", dst_quant=quant)
    for op in concat, concat.inverse(), ReorderDesc(f32(2, 3), f32(2, 3), src_quant=quant):
        twin = pickle.loads(pickle.dumps(op))
        assert (twin.dsts, twin.src_quant, twin.dst_quant) == (op.dsts, op.src_quant, op.dst_quant)
        check(twin)


PAIR = [f32(2, 3), f32(2, 5)]
U8 = MemoryDesc((2, 3), "u8")


@pytest.mark.parametrize(
    ("describe", "message"),
    [
        (lambda: ConcatDesc([], 0), "1 to 1,000,000 sources, not 0"),
        (lambda: ConcatDesc(PAIR, 0), "source 1 has size 5 in dim 1, but source 0 has 3"),
        (lambda: ConcatDesc([f32(2, 3), f32(2)], 1), "source 1 has 1 dims, but source 0 has 2"),
        (lambda: ConcatDesc([f32(2), f32(2, 1)], 0), "source 1 has 2 dims, but source 0 has 1"),
        (lambda: ConcatDesc(PAIR, 1, f32(2, 9)), "dst has size 9 in dim 1, but .* has 8"),
        (lambda: ConcatDesc([*PAIR, U8], 1), "source 2 is u8 and source 0 is f32, .* dst or dtype"),
        (lambda: ConcatDesc(PAIR, 1, f32(2, 8), dtype="u8"), "dtype is u8, but dst is f32"),
        (lambda: SplitDesc(U8, 1, [1, 1]), "add up to 2 in dim 1, but the source has 3"),
        (lambda: SplitDesc(U8, 1, [4, -1]), "destination 1 has the negative size -1"),
        (lambda: SplitDesc(U8, 1, [f32(4, 3)]), "destination 0 has size 4 in dim 0, but .* has 2"),
        (lambda: ConcatDesc(PAIR, 1).inverse(PAIR[::-1]), "destination 0 has size 5 in dim 1"),
        (lambda: ConcatDesc(PAIR, 1).inverse([U8] * 3), "3 destinations, but .* 2 sources"),
        (lambda: ReorderDesc(U8, f32(3, 2)), "dst has size 3 in dim 0, but src has 2"),
        (lambda: ConcatDesc(PAIR, 1, src_quant=[None]), "src_quant has 1 entries, but must have 2"),
        (
            lambda: ConcatDesc(PAIR, 1, src_quant=Quantization([1, 2, 3], axis=1)),
            r"src_quant\[1\].scale has 3 values, but dim 1 has size 5",
        ),
        (
            lambda: ConcatDesc(PAIR, 1, dst_quant=Quantization(1, [0], axis=-2)),
            "dst_quant.zero_point has 1 values, but dim 0 has size 2",
        ),
        (
            lambda: ReorderDesc(U8, U8, src_quant=Quantization(2, axis=2)),
            "src_quant: axis 2 is out of bounds",
        ),
        (
            lambda: ReorderDesc(U8, U8, dst_quant=Quantization(1e-60)),
            "dst_quant.scale holds 1e-60, which is zero or not finite in f32",
        ),
        (
            lambda: ReorderDesc(U8, U8, src_quant=Quantization(1, [0, 1e60], axis=0)),
            r"src_quant.zero_point holds 1e\+60",
        ),
    ],
)
def test_a_bad_problem_is_refused_with_its_cause(describe, message):
    with pytest.raises(ValueError, match=message):
        describe()


@pytest.mark.parametrize(
    ("describe", "message"),
    [
        (lambda: ConcatDesc(U8, 0), "sources must be a sequence of MemoryDesc"),
        (lambda: ConcatDesc([U8, np.zeros((2, 3))], 0), "source 1 must be a MemoryDesc"),
        (lambda: ConcatDesc(PAIR, 1.0), "axis must be an integer"),
        (lambda: ConcatDesc(PAIR, 1, "ab"), "dst must be a MemoryDesc or None, not str"),
        (lambda: ConcatDesc(PAIR, 1, src_quant=0.5), "src_quant must be a Quantization"),
        (lambda: ConcatDesc(PAIR, 1, src_quant=[None, 2]), r"src_quant\[1\] must be a Quant"),
        (lambda: SplitDesc(U8, 1, 3), "dsts must be sizes or descriptors"),
        (lambda: SplitDesc(U8, 1, [1.5, 1.5]), "destination 0, if no MemoryDesc, must be an int"),
        (lambda: ReorderDesc(U8, "ba"), "destination must be a MemoryDesc, not str"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_refused_by_name(describe, message):
    with pytest.raises(TypeError, match=message):
        describe()
