"""Each step of planning keeps the map from indices to offsets."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory import MemoryDesc
from memory.geometry.layout import digits, place
from primitives import ConcatDesc, ReorderDesc, Unimplemented
from primitives.plan import (
    Action,
    Loop,
    Nest,
    Plan,
    Run,
    RunTable,
    Scales,
    lower,
    lower_fill,
    lower_move,
    lower_padding,
    normalise,
)
from primitives.plan.normalise import merge_rows
from tests import model, strategies


def walk(first, loops):
    """What `first` becomes in every iteration, sorted. A loop is a size and then its steps."""
    rows = np.array([first])
    for size, *steps in loops:
        rows = (rows[:, None] + np.arange(size)[:, None] * steps).reshape(-1, len(first))
    return sorted(map(tuple, rows.tolist()))


def visits(nests):
    """Each element's offsets and operand columns: source, destination, source, destination."""
    starts = [(n.src_offset, n.dst_offset, n.src_scale, n.dst_scale) for n in nests]
    return sorted(v for start, n in zip(starts, nests, strict=True) for v in walk(start, n.loops))


def byte_offsets(desc, **options):
    return (model.offsets(desc, **options) - desc.offset) * desc.dtype.itemsize


@st.composite
def boxes(draw, dims):
    """A descriptor, and where a box of `dims` starts in it."""
    start = tuple(draw(st.sampled_from((0, 0, 1, 3, 8))) for _ in dims)
    desc = draw(strategies.descs([n + s + s % 2 for n, s in zip(dims, start, strict=True)]))
    return desc, start, tuple(slice(s, s + n) for n, s in zip(dims, start, strict=True))


one_dim = st.lists(st.tuples(st.integers(0, 1), st.integers(1, 7)), max_size=3).map(
    lambda blocks: digits(0, 1009, tuple(blocks))
)


@given(one_dim, st.integers(0, 50), one_dim, st.integers(0, 50), st.integers(0, 400))
def test_segments_cover_a_dim_once_and_are_affine_on_both_sides(src, s, dst, d, length):
    def located(i):
        return i, place(s + i, src), place(d + i, dst)

    segments = lower.cut(0, length, src, s, dst, d)
    walked = [v for first, loops in segments for v in walk(located(first), loops)]
    assert sorted(walked) == [located(i) for i in range(length)]


@given(strategies.shapes(max_rank=3, max_size=600), st.data())
def test_a_move_visits_each_element_once_with_its_own_scales(dims, data):
    (src, src_start, ins), (dst, dst_start, outs) = data.draw(boxes(dims)), data.draw(boxes(dims))
    p, q = (data.draw(st.integers(0, len(dims) - 1)) for _ in range(2))
    nests = lower_move(
        src,
        dst,
        dims,
        src_start=src_start,
        dst_start=dst_start,
        action=Action.QUANTIZE,
        src_scales=Scales(100, p),
        dst_scales=Scales(200, q),
    )
    columns = (
        byte_offsets(src)[ins],
        byte_offsets(dst)[outs],
        100 + np.indices(src.dims)[p][ins],
        200 + np.indices(dst.dims)[q][outs],
    )
    assert visits(nests) == sorted(zip(*(c.ravel().tolist() for c in columns), strict=True))


@given(strategies.shapes(max_rank=3, max_size=600), st.data())
def test_a_fill_visits_its_box_once(dims, data):
    dst, start, box = data.draw(boxes(dims))
    nests = lower_fill(dst, dims, start, bytes(dst.dtype.itemsize))
    assert [v[1] for v in visits(nests)] == sorted(byte_offsets(dst)[box].flat)


@given(strategies.descs(writable=True))
def test_the_padding_is_filled_once_and_nothing_else_is(dst):
    padding = np.setdiff1d(byte_offsets(dst, padded=True), byte_offsets(dst))
    assert [v[1] for v in visits(lower_padding(dst))] == padding.tolist()


steps = st.sampled_from((0, 1, 2, 3, 4, 6, 12, -1, -2, -6))


@st.composite
def loop_lists(draw, width):
    """Loops of `width` steps each, of which many continue their inner neighbours."""
    loops = []
    for size in draw(st.lists(st.integers(1, 4), max_size=5)):
        continued = [loops[0][0] * step for step in loops[0][1:]] if loops else [2] * width
        for i in draw(st.sets(st.integers(0, width - 1))):
            continued[i] = draw(steps)
        loops.insert(0, (size, *continued))
    return loops


@given(loop_lists(4).flatmap(st.permutations))
def test_normalising_keeps_every_visit_and_leaves_nothing_to_do(loops):
    nest = Nest(Action.QUANTIZE, 0, 0, 5, 7, tuple(Loop(*loop) for loop in loops), 11, 13)
    normal = normalise(nest)
    assert visits([normal]) == visits([nest])
    assert normalise(normal) == normal
    assert all(loop.size > 1 and loop.dst >= 0 for loop in normal.loops)
    strides = [loop.dst for loop in normal.loops]
    assert strides == sorted(strides, reverse=True)


@given(loop_lists(4))
def test_merging_a_tables_rows_keeps_every_byte(loops):
    def moved(counts, runs):
        byte = MemoryDesc((1,), "u8")
        plan = Plan((byte, byte), (byte,), (RunTable(tuple(counts), tuple(runs)),))
        return [visits([nest]) for nest in plan.nests()]

    counts, *strides = ([loop[i] for loop in loops] for i in range(5))
    runs = [Run(i, 0, 0, i, 2, tuple(strides[i]), tuple(strides[2 + i])) for i in range(2)]
    assert moved(*merge_rows(counts, runs)) == moved(counts, runs)


@pytest.mark.parametrize("tag", ["abcd", "dcab", "aBcd8b", "ABcd4b8a2b"])
def test_a_dense_copy_is_one_loop(tag):
    desc = MemoryDesc((16, 24, 3, 5), "f32", tag)
    (nest,) = lower_move(desc, desc)
    assert nest.loops == (Loop(desc.size, 4, 4),)


@pytest.mark.parametrize(
    ("src_tag", "dst_tag"),
    [("nchw", "nChw16c"), ("nChw3c", "nChw16c"), ("OIhw4i16o4i", "OIhw8i6o2i")],
)
def test_a_plan_does_not_grow_with_the_elements(src_tag, dst_tag):
    def length(repeats):
        dims = (48 * repeats + 7, 48 * repeats + 5, repeats, repeats)
        dst = MemoryDesc((dims[0], 2 * dims[1], *dims[2:]), "f32", dst_tag)
        pd = ConcatDesc([MemoryDesc(dims, "f16", src_tag)] * 2, 1, dst).init("reference")
        assert pd.scratchpad.nbytes == 0
        assert pd.plan.nbytes == dst.nbytes
        return len(pd.plan.steps)

    assert length(3) == length(3000) < 500


@pytest.mark.parametrize(
    ("dims", "src_blocks", "dst_blocks"),
    [
        ((35,) * 8, [(d, 5) for d in range(8)], [(d, 7) for d in range(8)]),
        ((2**58, 2), [(0, 2**28 + 1)], [(0, 2**28 - 1)]),
    ],
    ids=["many dims", "one dim"],
)
def test_too_many_pieces_are_refused_before_they_are_made(
    dims, src_blocks, dst_blocks, monkeypatch
):
    made = []
    monkeypatch.setattr(lower, "normalise", made.append)
    src, dst = (MemoryDesc(dims, "u8", inner_blocks=b) for b in (src_blocks, dst_blocks))
    with pytest.raises(Unimplemented, match=r"general: .* more than 4096 pieces"):
        ReorderDesc(src, dst).init("reference")
    assert not made


def test_the_limit_itself_is_allowed():
    dims = (3,) * 12
    blocked = MemoryDesc(dims, "u8", inner_blocks=[(d, 2) for d in range(12)])
    nests = lower_move(blocked, MemoryDesc(dims, "u8"))
    assert (len(nests), sum(nest.size for nest in nests)) == (4096, math.prod(dims))
