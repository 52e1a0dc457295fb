"""The result is as if every source were read first, and what lies in place is not moved."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory import Memory, MemoryDesc, Quantization
from primitives import ConcatDesc, ReorderDesc, SplitDesc
from tests import model, strategies
from tests.ops.harness import ENGINES, expected, resized


@given(strategies.shapes(max_rank=3, max_size=500, empty=False), st.data())
def test_tensors_may_lie_anywhere_in_one_buffer(dims, data):
    axis, dtypes = data.draw(st.integers(0, len(dims) - 1)), st.sampled_from(("s32", "s16"))
    shapes = [resized(dims, axis, n) for n in data.draw(strategies.cuts(dims[axis]))]
    srcs = [data.draw(strategies.descs(shape, data.draw(dtypes))) for shape in shapes]
    op = ConcatDesc(srcs, axis, data.draw(strategies.descs(dims, "s32", writable=True)))
    descs = [*op.srcs, op.dst]
    shifts = [data.draw(st.sampled_from((0, 0, 1, 4, 64))) for _ in descs]
    for engine in ENGINES:
        arena = Memory.from_array(model.random_values([max(d.nbytes for d in descs) + 64], "u8"))
        *ins, out = (arena.view(d, byte_offset=n) for d, n in zip(descs, shifts, strict=True))
        (wanted,) = expected(op, [model.unpack(src) for src in ins])
        op.init(engine).build().execute(ins, out)
        model.assert_same(model.unpack(out), wanted)


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_a_rotation_in_place_reads_anew_on_each_call(engine, size):
    x = np.arange(size, dtype=np.int32)
    srcs = [x[3:], x[:3]]
    concat = ConcatDesc(map(MemoryDesc.from_array, srcs), 0).init(engine).build()
    concat.execute(srcs, x)
    bound = concat.bind(srcs, x)
    bound()
    for part in bound.parts(4):
        part()
    assert np.array_equal(x, np.roll(np.arange(size), -9))


def test_a_transpose_onto_itself(engine):
    x = model.random_values((300, 300), "s16")
    transposed = x.T.copy()
    ReorderDesc(*map(MemoryDesc.from_array, (x.T, x))).init(engine).build().execute(x.T, x)
    assert np.array_equal(x, transposed)


def test_a_split_may_write_over_its_source(engine):
    x = np.arange(24).reshape(4, 6)
    left, right = x[:, :2].copy(), x[:, 2:].copy()
    dsts = [x.ravel()[:8].reshape(4, 2), x.ravel()[8:].reshape(4, 4)]
    SplitDesc(MemoryDesc.from_array(x), 1, [2, 4]).init(engine).build().execute(x, dsts)
    assert np.array_equal(dsts[0], left)
    assert np.array_equal(dsts[1], right)


@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw8c"])
@pytest.mark.parametrize("resident", [{0}, {1}, {2}, {0, 2}, {0, 1, 2}], ids=str)
def test_a_source_in_its_own_window_is_not_moved(engine, tag, resident):
    op = ConcatDesc([MemoryDesc((2, c, 3, 5), "f32", tag) for c in (16, 8, 5)], 1)
    pd, dst = op.init(engine), model.poisoned(op.dst)
    srcs = [model.random_memory(desc, seed) for seed, desc in enumerate(op.srcs)]
    (wanted,) = expected(op, [model.unpack(src) for src in srcs])
    for i in resident:
        dst.buffer.view(np.float32)[model.offsets(pd.src_images[i])] = model.unpack(srcs[i])
        srcs[i] = dst.view(pd.src_images[i])
    staying = sum(4 * op.srcs[i].size for i in resident)
    assert pd.build().bind(srcs, dst).nbytes_moved == op.dst.nbytes - staying
    pd.build().execute(srcs, dst)
    model.assert_written(dst, wanted)


def test_appending_to_a_cache_moves_only_the_new_rows(engine):
    cache, token = np.zeros((2, 100, 8), np.float32), np.ones((2, 1, 8), np.float32)
    past, present = cache[:, :50], cache[:, :51]
    op = ConcatDesc(map(MemoryDesc.from_array, (past, token)), 1, MemoryDesc.from_array(present))
    bound = op.init(engine).build().bind([past, token], present)
    bound()
    assert bound.nbytes_moved == token.nbytes
    assert cache.sum() == cache[:, 50].sum() == token.size


def test_a_source_in_its_window_is_still_requantized(engine):
    x = np.arange(8, dtype=np.int8)
    quants = [Quantization(2), Quantization(6)]
    op = ConcatDesc([MemoryDesc((4,), "s8")] * 2, 0, src_quant=quants, dst_quant=Quantization(2))
    bound = op.init(engine).build().bind([x[:4], x[4:]], x)
    bound()
    assert (bound.nbytes_moved, x.tolist()) == (4, [0, 1, 2, 3, 12, 15, 18, 21])


def test_sources_in_each_others_windows_change_places(engine):
    x = np.arange(12).reshape(3, 4)
    srcs = [x[:, 2:], x[:, :2]]
    swapped = np.hstack(srcs)
    ConcatDesc(map(MemoryDesc.from_array, srcs), 1).init(engine).build().execute(srcs, x)
    assert np.array_equal(x, swapped)


def test_only_its_own_window_stands_in_for_a_source(engine):
    x, dense = np.zeros((3, 4)), MemoryDesc((3, 2), "f64")
    concat = ConcatDesc([dense, dense], 1).init(engine).build()
    with pytest.raises(ValueError, match=r"source 0 has stride 4 in dim 0, but .* has 2"):
        concat.execute([x[:, 2:], x[:, :2]], x)
