"""Strides and offsets are honoured, whatever their sign and alignment."""

import itertools

import numpy as np
import pytest

from memory import Memory, MemoryDesc
from primitives import ConcatDesc, ReorderDesc, SplitDesc
from tests import model

VIEWS = {
    "dense": lambda x: x[:20, :30].copy(),
    "gaps": lambda x: x[::2, ::2],
    "rows reversed": lambda x: x[19::-1, :30],
    "both reversed": lambda x: x[::-2, ::-2],
    "transposed": lambda x: x[:30, :20].T,
    "one row": lambda x: np.broadcast_to(x[0, :30], (20, 30)),
    "one column": lambda x: np.broadcast_to(x[:20, :1], (20, 30)),
    "sliding": lambda x: np.lib.stride_tricks.sliding_window_view(x[0, :49], 30),
}


@pytest.mark.parametrize("dtype", ["u8", "bf16", "f32", "c128"])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_numpys_views_are_sources_and_destinations(engine, view, dtype):
    srcs = [view(model.random_values((40, 60), dtype, seed)) for seed in range(2)]
    for steps, axis in itertools.product([(1, 1), (-1, 1), (2, -3)], (0, 1)):
        expected = np.concatenate(srcs, axis)
        parent = np.zeros(np.abs(steps) * expected.shape, expected.dtype)
        dst = parent[:: steps[0], :: steps[1]]
        op = ConcatDesc(map(MemoryDesc.from_array, srcs), axis, MemoryDesc.from_array(dst))
        op.init(engine).build().execute(srcs, dst)
        model.assert_same(dst, expected)


@pytest.mark.parametrize("to", ["f64", "f32", "s16"])
@pytest.mark.parametrize("tag", ["ab", "ba", "aB8b"])
def test_pointers_need_no_alignment(engine, tag, to):
    src, dst = MemoryDesc((37, 70), "f64"), MemoryDesc((37, 70), to, tag)
    reorder, values = ReorderDesc(src, dst).init(engine).build(), model.random_memory(src)
    for shift in 1, 3, 6:
        shifted = Memory(src, np.concatenate([np.zeros(shift, np.uint8), values.buffer])[shift:])
        result = model.poisoned(dst, margin=8).view(dst, byte_offset=8 - shift)
        reorder.execute(shifted, result)
        model.assert_written(result, model.convert(model.unpack(values), to), any_nan=True)


def test_the_strides_of_unit_dims_are_immaterial(engine):
    descs = [MemoryDesc((1, 32, 1, 1), "f32", s) for s in [(32, 1, 1, 1), (32, 1, 32, 32)]]
    values = model.random_values((1, 32, 1, 1), "f32")
    for described, given in itertools.product(itertools.product(descs, repeat=2), repeat=2):
        for axis in range(4):
            pd = ConcatDesc(described, axis).init(engine)
            assert pd.name == "simple"
            result = pd.build().execute([model.pack(values, desc) for desc in given])
            model.assert_same(model.unpack(result), np.concatenate([values, values], axis))


@pytest.mark.parametrize("strides", [(0, 1), (4, 0), (3, 1), (1, 1), (-2, 1), (3, 2)])
def test_a_destination_that_overlaps_itself_is_refused(strides):
    dense, dst = MemoryDesc((4, 4), "f32"), MemoryDesc((4, 4), "f32", strides, offset=8)
    for describe in (
        lambda: ConcatDesc([dense], 0, dst),
        lambda: SplitDesc(dense, 0, [dst]),
        lambda: ReorderDesc(dense, dst),
    ):
        with pytest.raises(ValueError, match=r"overlaps itself: dims \(4, 4\) have strides"):
            describe()


def test_a_destination_may_interleave_without_overlapping(engine):
    values, dst = model.random_values((3, 2), "s32"), MemoryDesc((3, 2), "s32", (2, 3))
    result = model.poisoned(dst)
    ReorderDesc(MemoryDesc.from_array(values), dst).init(engine).build().execute(values, result)
    model.assert_written(result, values)
