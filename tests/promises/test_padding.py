"""Source padding reaches no result, destination padding is zero, and nothing else is written.

The harness poisons all padding and gaps, with bytes that are NaN in every float type.
"""

import itertools

import numpy as np
import pytest

from memory import Memory, MemoryDesc, Quantization
from primitives import ConcatDesc, ReorderDesc, SplitDesc
from tests import model
from tests.ops.harness import check


def test_parts_that_do_not_fill_their_blocks_leave_no_nan(engine):
    desc = MemoryDesc((2, 24, 16, 256), "f16", "nChw16c")
    srcs = [model.pack(np.full(desc.dims, value), desc) for value in (1, 2)]
    assert np.isnan(srcs[0].buffer.view(np.float16)).any()
    dst = MemoryDesc((2, 48, 16, 256), "f16", "nChw16c")
    result = ConcatDesc([desc, desc], 1, dst).init(engine).build().execute(srcs)
    assert np.isfinite(result.buffer.view(np.float16)).all()
    assert model.unpack(result)[1, :, 3, 9].tolist() == [1] * 24 + [2] * 24


@pytest.mark.parametrize("dtype", ["u8", "f16", "f32", "c128"])
@pytest.mark.parametrize("block", [3, 8, 16])
def test_every_way_to_cut_two_blocks(dtype, block):
    def image(channels):
        return MemoryDesc((2, channels, 5, 7), dtype, f"nChw{block}c")

    for total, first in itertools.product((2 * block, 2 * block - 1), range(2 * block)):
        op = ConcatDesc([image(first), image(total - first)], 1, image(total))
        check(op)
        check(op.inverse(), ["cpu"])


@pytest.mark.parametrize("axis", [0, 2, 3])
def test_padding_in_another_dim_than_the_axis_is_not_copied(axis):
    src = MemoryDesc((2, 5, 3, 4), "f32", "nChw8c")
    check(ConcatDesc([src, src], axis))


TAGS = ["nchw", "nhwc", "nChw8c", "nChw16c", "NChw4n4c"]


@pytest.mark.parametrize("first", TAGS)
@pytest.mark.parametrize("second", TAGS)
def test_half_filled_blocks_need_no_destination(first, second):
    check(ConcatDesc([MemoryDesc((1, 8, 4, 4), "f32", tag) for tag in (first, second)], 1))


@pytest.mark.parametrize(("block", "padded"), [(4, 36), (8, 40), (16, 48)])
def test_nbytes_counts_the_padding_of_a_chosen_destination(engine, block, padded):
    srcs = [MemoryDesc((1, 32, 6, 7), "f32", f"nChw{block}c"), MemoryDesc((1, 1, 6, 7), "f32")]
    pd = ConcatDesc(srcs, 1).init(engine)
    assert (pd.dst.padded_dims[1], pd.dst.nbytes) == (padded, padded * 6 * 7 * 4)
    unpadded = np.zeros((1, 33, 6, 7), np.float32)
    with pytest.raises(ValueError, match=f"has {unpadded.nbytes} bytes, .* needs {pd.dst.nbytes}"):
        Memory(pd.dst, unpadded)
    with pytest.raises(ValueError, match="destination has inner blocks"):
        pd.build().execute([Memory(src) for src in srcs], unpadded)


@pytest.mark.parametrize("rank", range(2, 13))
def test_padding_is_zeroed_at_every_rank(rank):
    dims = (3, *([2, 1] * 5)[: rank - 2], 5)
    for blocks in [(0, 2)], [(rank - 1, 4)], [(rank - 1, 2), (rank // 2, 3), (rank - 1, 2)]:
        blocked = MemoryDesc(dims, "f32", inner_blocks=blocks)
        check(ReorderDesc(MemoryDesc(dims, "f32"), blocked))
        check(ConcatDesc([blocked, blocked], 0))
        check(SplitDesc(blocked, -1, [3, 2]))


@pytest.mark.parametrize("block", [3, 5, 6, 7])
def test_bytes_in_odd_blocks_end_with_their_buffer(block):
    for channels, pixels, tag in itertools.product((1, 3, 8), (1, 21, 64, 333), ("ncw", "nwc")):
        plain, blocked = (MemoryDesc((1, channels, pixels), "u8", t) for t in (tag, f"nCw{block}c"))
        check(ReorderDesc(plain, blocked))
        check(ReorderDesc(blocked, plain))


def test_padding_is_zero_bytes_and_not_the_zero_point():
    src, dst = MemoryDesc((2, 5, 9), "f32"), MemoryDesc((2, 5, 9), "u8", "nCw16c")
    check(ReorderDesc(src, dst, dst_quant=Quantization(0.5, 128)))


@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw4c"])
def test_a_parents_other_elements_stay(tag):
    window = MemoryDesc((3, 12, 40, 9), "s8", tag).submemory((2, 8, 38, 7), (1, 4, 1, 1))
    check(ConcatDesc([MemoryDesc((2, c, 38, 7), "s8", tag) for c in (3, 5)], 1, window))
