"""Any layouts, types and quantizations agree with plain indexing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory import Memory, MemoryDesc, Quantization
from primitives import ConcatDesc, ReorderDesc, SplitDesc
from tests import model, strategies
from tests.ops.harness import check, resized


@st.composite
def partitions(draw, *, converting, writable):
    """Parts, an axis and their whole. `writable` says which of "parts" and "whole" must be."""
    dims = draw(strategies.shapes(max_rank=4, max_size=1500))
    axis = draw(st.integers(-len(dims), len(dims) - 1))
    dtypes = strategies.real_dtypes if converting else st.just(draw(strategies.dtypes))

    def tensor(size, role):
        shape = resized(dims, axis, size)
        return draw(strategies.descs(shape, draw(dtypes), writable=role in writable))

    parts = [tensor(size, "parts") for size in draw(strategies.cuts(dims[axis]))]
    return parts, axis, tensor(dims[axis], "whole")


def quantized(data, descs):
    return [data.draw(strategies.quantizations(desc.dims)) for desc in descs]


@given(partitions(converting=False, writable=["whole"]))
def test_concat_moves_the_bits_into_a_given_or_a_deduced_layout(problem):
    srcs, axis, dst = problem
    check(ConcatDesc(srcs, axis, dst))
    check(ConcatDesc(srcs, axis))


@given(partitions(converting=True, writable=["whole"]), st.data())
def test_concat_converts_each_source_in_its_own_way(problem, data):
    srcs, axis, dst = problem
    *src_quant, dst_quant = quantized(data, [*srcs, dst])
    check(ConcatDesc(srcs, axis, dst, src_quant=src_quant, dst_quant=dst_quant))


@given(partitions(converting=False, writable=["parts"]))
def test_split_moves_the_bits_into_descriptors_or_sizes(problem):
    dsts, axis, src = problem
    check(SplitDesc(src, axis, dsts))
    check(SplitDesc(src, axis, [dst.dims[axis] for dst in dsts]))


@given(partitions(converting=True, writable=["parts"]), st.data())
def test_split_converts_each_destination_in_its_own_way(problem, data):
    dsts, axis, src = problem
    src_quant, *dst_quant = quantized(data, [src, *dsts])
    check(SplitDesc(src, axis, dsts, src_quant=src_quant, dst_quant=dst_quant))


@given(partitions(converting=False, writable=["parts", "whole"]))
def test_split_undoes_concat(problem):
    op = ConcatDesc(*problem)
    srcs = [model.random_memory(desc, seed) for seed, desc in enumerate(op.srcs)]
    parts = op.inverse().init().build().execute(op.init().build().execute(srcs))
    for part, src in zip(parts, srcs, strict=True):
        assert part.desc == src.desc
        model.assert_same(model.unpack(part), model.unpack(src))


@given(strategies.shapes(max_rank=7), st.data())
def test_reorder_between_any_two_descriptors(dims, data):
    src = data.draw(strategies.descs(dims, data.draw(strategies.real_dtypes)))
    dst = data.draw(strategies.descs(dims, data.draw(strategies.real_dtypes), writable=True))
    src_quant, dst_quant = quantized(data, [src, dst])
    check(ReorderDesc(src, dst.with_dtype(src.dtype)))
    check(ReorderDesc(src, dst, src_quant=src_quant, dst_quant=dst_quant))


WEIGHTS = ["goihw", "hwigo", "gOIhw4i16o4i", "gOIhw8i16o2i", "gOhwi24o", "Goihw16g"]


@pytest.mark.parametrize("src_tag", WEIGHTS)
def test_weight_formats_reorder_into_one_another(src_tag):
    dims = (2, 37, 21, 3, 1)
    for dst_tag in WEIGHTS:
        check(ReorderDesc(MemoryDesc(dims, "s8", src_tag), MemoryDesc(dims, "s8", dst_tag)))


def test_weights_are_quantized_for_each_output_channel(engine):
    weights = np.array([[0.5, -1.0, 0.26], [10.0, 30.0, -2000.0]], np.float32)
    dst = MemoryDesc((2, 3), "s8", "OI4i16o4i")
    op = ReorderDesc(
        MemoryDesc.from_array(weights), dst, dst_quant=Quantization([0.25, 10], axis=0)
    )
    packed = op.init(engine).build().execute(weights)
    assert model.unpack(packed).tolist() == [[2, -4, 1], [1, 3, -128]]


def test_the_inverse_of_a_quantizing_concat_restores_the_values(engine):
    srcs = [np.array([0, 128, 255], np.uint8), np.array([-7, 9], np.int8)]
    quants = [Quantization(0.5, 128), Quantization(4.0)]
    op = ConcatDesc(map(MemoryDesc.from_array, srcs), 0, dtype="f32", src_quant=quants)
    joined = op.init(engine).build().execute(srcs)
    assert np.asarray(joined).tolist() == [-64, 0, 63.5, -28, 36]
    parts = op.inverse().init(engine).build().execute(joined)
    assert [np.asarray(part).tolist() for part in parts] == [src.tolist() for src in srcs]


def test_an_allocated_destination_has_zeros_in_its_gaps(engine):
    src, dst = MemoryDesc((50, 3), "u8"), MemoryDesc((50, 3), "u8", (8, 2), offset=3)
    reorder = ReorderDesc(src, dst).init(engine).build()
    model.poisoned(dst, margin=64)  # for the allocator to hand out again
    result = reorder.execute(model.poisoned(src))
    assert isinstance(result, Memory)
    assert np.count_nonzero(result.buffer) == 150


def test_explain_shows_the_choice_the_refusal_the_plan_and_the_scratchpad(engine):
    srcs = [MemoryDesc((1, 8, 4, 4), "f32", tag) for tag in ("nChw16c", "nchw")]
    text = ConcatDesc(srcs, 1).init(engine).explain()
    assert text.startswith(f"concat: general, on {engine.name}")
    for line in (
        "dst 0: 1x16x4x4 f32 abcd",
        "simple refused: source 0 has inner blocks ((1, 16),), not ()",
        "copy src 1 +0 -> dst 0 +512: 128 (4, 4)",
        "scratchpad: 0 bytes",
    ):
        assert line in text
