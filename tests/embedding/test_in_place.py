"""Zero-copy concat, and the sources that only look as if they could stay."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from memory import Memory, MemoryDesc
from primitives import ConcatDesc, Quantization, ReorderDesc, SplitDesc
from tests import model
from tests.embedding.toys import download, matrices, upload


@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nChw8c"])
@pytest.mark.parametrize("src_layout", ["nchw", "nChw8c"])
def test_producers_write_their_windows_and_nothing_moves(any_engine, layout, src_layout):
    srcs = [MemoryDesc((2, c, 3, 3), "f32", src_layout) for c in (8, 0, 16, 8)]
    values = [model.random_values(src.dims, "f32", seed) for seed, src in enumerate(srcs)]
    pd = ConcatDesc(srcs, 1, MemoryDesc((2, 32, 3, 3), "f32", layout)).init(any_engine)
    dst = any_engine.allocate(pd.dst)
    windows = [dst.view(image) for image in pd.src_images]
    for x, window in zip(values, windows, strict=True):
        producer = ReorderDesc(MemoryDesc.from_array(x), window.desc).init(any_engine)
        producer.build().execute(upload(any_engine, x), window)

    bound = pd.build().bind(windows, dst)
    bound()

    assert bound.nbytes_moved == 0
    model.assert_same(model.unpack(any_engine.download(dst)), np.concatenate(values, 1))


def test_only_the_sources_that_lie_elsewhere_move(engine):
    descs, (a, b, c) = matrices(3, 5, 2)
    dst = np.zeros((4, 10), np.float32)
    dst[:, 3:8] = b
    bound = ConcatDesc(descs, 1).init(engine).build().bind([a, dst[:, 3:8], c], dst)
    bound()
    assert bound.nbytes_moved == a.nbytes + c.nbytes
    assert_array_equal(dst, np.hstack([a, b, c]))


def test_a_source_in_its_window_with_another_quantization_is_converted(any_engine):
    descs, (a, b) = matrices(3, 5)
    pd = ConcatDesc(descs, 1, src_quant=[Quantization(2.0), None]).init(any_engine)
    dst = upload(any_engine, np.hstack([a, b]))
    pd.build().execute([dst.view(image) for image in pd.src_images], dst)
    assert_array_equal(download(any_engine, dst), np.hstack([2 * a, b]))


def test_another_sources_window_is_refused_by_name(engine):
    descs, _ = matrices(3, 3)
    dst = np.ones((4, 6), np.float32)
    with pytest.raises(ValueError, match="source 0 has stride 6 in dim 0"):
        ConcatDesc(descs, 1).init(engine).build().execute([dst[:, 3:], dst[:, :3]], dst)


def test_sources_in_each_others_windows_swap(any_engine):
    _, (a, b) = matrices(3, 3)
    dst = upload(any_engine, np.hstack([a, b]))
    left, right = (dst.view(dst.desc.submemory((4, 3), (0, start))) for start in (0, 3))
    concat = ConcatDesc([right.desc, left.desc], 1, dst.desc).init(any_engine).build()
    for expected in [b, a], [a, b]:
        concat.execute([right, left], dst)
        assert_array_equal(download(any_engine, dst), np.hstack(expected))


def test_a_split_into_its_sources_own_windows_moves_nothing(engine):
    src = Memory(MemoryDesc((4, 8), "f32"))
    parts = [src.view(src.desc.submemory((4, n), (0, start))) for start, n in [(0, 3), (3, 5)]]
    split = SplitDesc(src.desc, 1, [part.desc for part in parts]).init(engine).build()
    assert split.bind(src, parts).nbytes_moved == 0
