"""The simple concat and its mirror: what they take, decide and refuse."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory import Memory, MemoryDesc, Quantization
from primitives import ConcatDesc, SplitDesc
from tests import model, strategies
from tests.ops.harness import check, resized


def images(channels, tag, dtype="f32"):
    return [MemoryDesc((2, c, 3, 5), dtype, tag) for c in channels]


@pytest.mark.parametrize(
    ("tag", "perm", "iperm", "rows", "nbytes"),
    [
        ("nchw", (0, 1, 2, 3), (0, 1, 2, 3), (2,), [1920, 960]),
        ("nhwc", (0, 3, 1, 2), (0, 2, 3, 1), (30,), [128, 64]),
        ("chwn", (3, 0, 1, 2), (1, 2, 3, 0), (), [3840, 1920]),
        ("nChw16c", (0, 1, 2, 3), (0, 1, 2, 3), (2,), [1920, 960]),
    ],
)
def test_it_orders_the_dims_and_emits_one_run_for_each_source(tag, perm, iperm, rows, nbytes):
    pd = ConcatDesc(images((32, 0, 16), tag), 1).init()
    assert (pd.name, pd.perm, pd.iperm) == ("simple", perm, iperm)
    (table,) = pd.plan.steps
    assert (table.counts, [run.nbytes for run in table.runs]) == (rows, nbytes)


@st.composite
def sharing_a_layout(draw):
    """Sources and a destination in one unpadded layout, with any strides outside the axis."""
    rank = draw(st.integers(1, 12))
    blocks, dtype = draw(strategies.inner_blocks(rank)), draw(strategies.dtypes)
    tag, axis = draw(strategies.tags(rank, blocks)), draw(st.integers(0, rank - 1))
    unit = MemoryDesc([1] * rank, dtype, tag).padded_dims
    counts = draw(strategies.shapes(rank, rank, max_size=60))
    dims = [n * block for n, block in zip(counts, unit, strict=True)]
    outside = [
        ord(letter) - ord("a") for letter in tag.lower()[: tag.lower().index(chr(97 + axis))]
    ]

    def tensor(blocks_on_axis, factors):
        dense = MemoryDesc(resized(dims, axis, blocks_on_axis * unit[axis]), dtype, tag)
        strides, factor = list(dense.strides), draw(st.sampled_from(factors))
        for dim in outside:
            strides[dim] *= factor
        offset = dense.size * abs(factor)
        return MemoryDesc(dense.dims, dtype, strides, inner_blocks=blocks, offset=offset)

    sizes = draw(st.lists(st.integers(0, 3), min_size=1, max_size=5))
    return [tensor(n, (1, 2, -1)) for n in sizes], axis, tensor(sum(sizes), (1, 3, -1))


@given(sharing_a_layout())
def test_it_takes_any_shared_layout_in_both_directions(problem):
    op = ConcatDesc(*problem)
    assert check(op) == check(op.inverse()) == "simple"
    pd = op.init()
    assert [pd.iperm[place] for place in pd.perm] == list(range(pd.dst.ndim))
    strides = [abs(pd.dst.strides[dim]) for dim in pd.iperm]
    assert strides == sorted(strides, reverse=True)


def test_a_source_may_repeat_its_rows():
    srcs = [MemoryDesc((6, 4), "s32", (0, 1)), MemoryDesc((6, 3), "s32")]
    assert check(ConcatDesc(srcs, 1, MemoryDesc((6, 7), "s32"))) == "simple"


@given(st.sampled_from(("abcd", "acdb", "dcba")), st.integers(0, 3), st.data())
def test_dims_of_size_one_never_cause_a_refusal(tag, axis, data):
    dims = [data.draw(st.sampled_from((1, 1, 3))) for _ in range(4)]

    def tensor(size):
        dense = MemoryDesc(resized(dims, axis, size), "f32", tag)
        pairs = zip(dense.dims, dense.strides, strict=True)
        strides = [data.draw(st.integers(-9, 99)) if n == 1 else stride for n, stride in pairs]
        return MemoryDesc(dense.dims, "f32", strides)

    sizes = data.draw(st.lists(st.integers(1, 2), min_size=1, max_size=3))
    op = ConcatDesc(map(tensor, sizes), axis, tensor(sum(sizes)))
    assert check(op) == check(op.inverse()) == "simple"


@pytest.mark.parametrize("rows", [2, 500])
@pytest.mark.parametrize("step", [7, -7])
def test_sources_of_size_one_on_the_axis_may_lie_apart(rows, step):
    dst = MemoryDesc((rows, 3, 5), "s16", (21, step, 1), offset=14)
    op = ConcatDesc([MemoryDesc((rows, 1, 5), "s16")] * 3, 1, dst)
    assert check(op) == check(op.inverse()) == "simple"


def test_empty_sources_never_cause_a_refusal():
    odd = MemoryDesc((2, 0, 3, 5), "s8", "Acdb4a")
    srcs = [odd, *images((16, 16), "nChw16c"), odd]
    quants = [Quantization(3.0), None, None, None]
    assert check(ConcatDesc(srcs, 1, *images([32], "nChw16c"), src_quant=quants)) == "simple"


GAPPED = MemoryDesc((2, 16, 3, 5), "f32", (600, 18, 6, 1))


@pytest.mark.parametrize(
    ("second", "options", "reason"),
    [
        (*images([16], "nchw", "f16"), {}, "is f16, not f32"),
        (*images([16], "nchw"), {"src_quant": [None, Quantization(2)]}, "has another quantization"),
        (*images([16], "nChw8c"), {}, "has inner blocks ((1, 8),), not ()"),
        (*images([16], "nhwc"), {}, "has stride 1 in dim 1, not 15"),
        (GAPPED, {}, "has stride 18 in dim 1, not 15"),
    ],
)
def test_a_source_that_is_stored_otherwise_is_refused_by_name(second, options, reason):
    op = ConcatDesc([*images([16], "nchw"), second], 1, *images([32], "nchw"), **options)
    assert check(op) == check(op.inverse()) == "general"
    assert f"simple refused: source 1 {reason}" in op.init().explain()
    assert f"simple refused: destination 1 {reason}" in op.inverse().init().explain()


@pytest.mark.parametrize(
    ("src", "dst", "reason"),
    [
        (*images((8, 16), "nChw16c"), "is padded from (2, 8, 3, 5) to (2, 16, 3, 5)"),
        (GAPPED, MemoryDesc((2, 32, 3, 5), "f32", GAPPED.strides), "dim 2 has stride 6, not 5"),
        (
            MemoryDesc((2, 4), "f32", (4, -1), offset=3),
            MemoryDesc((2, 8), "f32", (8, -1), offset=7),
            "dim 1 has stride -1, not 1",
        ),
    ],
)
def test_a_shared_layout_that_is_not_dense_is_refused(src, dst, reason):
    op = ConcatDesc([src, src], 1, dst)
    assert check(op) == "general"
    assert reason in dict(op.init().refusals)["simple"]


def test_each_direction_books_its_four_tables():
    op = ConcatDesc(images((16, 32, 8), "nchw"), 1)
    for pd, strides in (op.init(), "istrides"), (op.inverse().init(), "ostrides"):
        booked = {name: slot.nbytes for name, slot in pd.scratchpad.items()}
        assert booked == dict.fromkeys(("iptrs", "optrs", "nelems", strides), 3 * 8)
        assert pd.plan.steps[0].slots == tuple(booked)


def tables(pd, srcs, dsts):
    scratchpad = model.poisoned(MemoryDesc((pd.scratchpad.nbytes,), "u8"), margin=64)
    pd.build().execute(srcs, dsts, scratchpad=scratchpad)
    assert (scratchpad.buffer[-64:] == model.POISON).all()
    slots = pd.scratchpad.grant(scratchpad)
    return {name: np.asarray(slot).view(np.int64).tolist() for name, slot in slots.items()}


@pytest.mark.parametrize(("rows", "widths"), [(4, (8, 3)), (4000, (2, 1)), (300, (700, 900))])
def test_the_cpu_engine_fills_the_tables_in_the_callers_scratchpad(rows, widths):
    parts = [Memory(MemoryDesc((rows, n), "f32", (n + 5, 1))) for n in widths]
    op = ConcatDesc([part.desc for part in parts], 1)
    whole = Memory(op.dst)
    ptrs, windows = [part.ptr for part in parts], [whole.ptr, whole.ptr + 4 * widths[0]]
    nelems, strides = [4 * n for n in widths], [4 * (n + 5) for n in widths]
    assert tables(op.init("cpu"), parts, whole) == {
        "iptrs": ptrs,
        "optrs": windows,
        "nelems": nelems,
        "istrides": strides,
    }
    split = SplitDesc(op.dst, 1, op.srcs)
    assert tables(split.init("cpu"), whole, parts) == {
        "iptrs": windows,
        "optrs": ptrs,
        "nelems": nelems,
        "ostrides": strides,
    }
