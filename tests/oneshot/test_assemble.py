"""Assemble, against slices that NumPy assigns."""

import itertools
import re

import numpy as np
import pytest

from memory import DataType, Memory, MemoryDesc, Quantization
from primitives import AssembleDesc, ReorderDesc
from primitives.problem import gaps as search
from primitives.problem.gaps import Box, uncovered


def slices(box):
    return tuple(map(slice, *box))


def random_box(rng, dims):
    corners = np.sort(rng.integers(0, np.add(dims, 1), (2, len(dims))), axis=0)
    return Box(*map(tuple, corners.tolist()))


def disjoint_boxes(rng, dims, tries):
    taken, boxes = np.zeros(dims, bool), []
    for box in (random_box(rng, dims) for _ in range(tries)):
        if not taken[slices(box)].any():
            taken[slices(box)] = True
            boxes.append(box)
    return boxes


def test_gaps_and_boxes_cover_each_index_once_or_a_true_overlap_is_named():
    rng, refused = np.random.default_rng(0), 0
    for trial in range(600):
        dims = tuple(rng.integers(1, 9, rng.integers(1, 5)).tolist())
        boxes = disjoint_boxes(rng, dims, 30) + [random_box(rng, dims)] * (trial % 2)
        counts = np.zeros(dims, int)
        for box in boxes:
            counts[slices(box)] += 1
        order = rng.permutation(len(dims)).tolist()
        if counts.max() > 1:
            with pytest.raises(ValueError, match="overlaps") as error:
                uncovered(dims, boxes, order)
            i, j, *index = map(int, re.findall(r"\d+", str(error.value)))
            for start, stop in boxes[i], boxes[j]:
                assert all(a <= k < b for a, k, b in zip(start, index, stop, strict=True))
            refused += i != j
            continue
        for gap in uncovered(dims, boxes, order):
            counts[slices(gap)] += 1
        assert (counts == 1).all()
    assert refused > 50


def grid(n):
    return [Box((2 * i, 2 * j), (2 * i + 1, 2 * j + 2)) for i in range(n // 16) for j in range(16)]


def staircase(n):
    rows = [Box((k, k), (k + 1, n)) for k in range(n // 2)]
    return rows + [Box((k + 1, k), (n, k + 1)) for k in range(n // 2)]


def bricks(n):
    corners = itertools.product(range(16), range(n // 16))
    return [Box((i, 2 * j + i % 2), (i + 1, 2 * j + i % 2 + 2)) for i, j in corners]


@pytest.mark.parametrize("arrangement", [grid, staircase, bricks])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_the_work_is_near_linear(monkeypatch, arrangement, order):
    part, visits = search._part, []
    monkeypatch.setattr(
        search, "_part", lambda *args: visits.append(len(args[0].members)) or part(*args)
    )
    n = 1024
    assert len(uncovered((n, n), arrangement(n), order)) < 2 * n
    assert sum(visits) < 100 * n


@pytest.mark.parametrize("engine", ["cpu", "reference"])
@pytest.mark.parametrize("layout", ["abc", "cab", "aBc4b", "ABc2b4a"])
@pytest.mark.parametrize("fill", [None, -3])
def test_sources_land_at_their_offsets(engine, layout, fill):
    rng = np.random.default_rng(1)
    for _ in range(15):
        dims = tuple(rng.integers(1, 12, 3).tolist())
        boxes = disjoint_boxes(rng, dims, 12)
        types = rng.choice(["int8", "float32"], len(boxes))
        srcs = [
            rng.integers(0, 99, box.dims).astype(t) for box, t in zip(boxes, types, strict=True)
        ]
        plain, desc = MemoryDesc(dims, "f32"), MemoryDesc(dims, "f32", layout)
        pack = ReorderDesc(plain, desc).init("reference").build().execute
        expected = rng.random(dims, np.float32)
        dst = pack(expected)
        if fill is not None:
            expected[...] = fill
        for src, box in zip(srcs, boxes, strict=True):
            expected[slices(box)] = src
        starts = np.array([box.start for box in boxes])
        op = AssembleDesc(map(MemoryDesc.from_array, srcs), starts, desc, fill=fill)
        op.init(engine).build().execute(srcs, dst)
        np.testing.assert_array_equal(dst.buffer, pack(expected).buffer)


def filled(dtype, fill, **options):
    src = MemoryDesc((1,), dtype)
    op = AssembleDesc([src], [(0,)], MemoryDesc((2,), dtype), fill=fill, **options)
    return np.asarray(op.init().build().execute([Memory(src)]))[1:]


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("u64", 2**64 - 1),
        ("s8", -128.0),
        ("s16", np.array(7)),
        ("bool", 1),
        ("f32", 0.0),
        ("f32", -0.0),
        ("f16", 0.1),
        ("bf16", -np.inf),
        ("bf16", 2**70),
        ("f8_e4m3", np.nan),
        ("f32", DataType.bf16.numpy.type(1.5)),
        ("c64", 1 - 2j),
    ],
)
def test_a_fill_that_fits_is_stored(dtype, fill):
    expected = np.array([fill]).astype(float if fill == 2**70 else DataType(dtype).numpy)
    assert filled(dtype, fill).tobytes() == expected.astype(DataType(dtype).numpy).tobytes()


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("u8", -1),
        ("u8", np.int64(256)),
        ("s32", 0.5),
        ("s64", np.nan),
        ("bool", 2),
        ("f16", 1e5),
        ("f64", 10**400),
        ("f8_e4m3", np.inf),
        ("f8_e4m3", 500),
        ("f32", 1j),
        ("c64", 1e300j),
    ],
)
def test_a_fill_that_does_not_fit_is_refused(dtype, fill):
    with pytest.raises(ValueError, match=f"fill is .* does not fit in {dtype}"):
        filled(dtype, fill)


def test_the_fill_is_not_quantized():
    assert filled("u8", 5, dst_quant=Quantization(0.5, 10)) == 5


@pytest.mark.parametrize(
    ("offsets", "fill", "error", "message"),
    [
        ([(0, 0), (1, 2)], None, ValueError, r"source 0 overlaps source 1: .* \(1, 2\)"),
        ([(0, 0), (2, 4)], None, ValueError, "source 1 spans 4 to 7 in dim 1, but dst has size 6"),
        ([(-1, 0), (2, 0)], None, ValueError, "source 0 spans -1 to 1 in dim 0"),
        ([(0, 0)], None, ValueError, "offsets has 1 entries, but must have 2"),
        ([(0, 0), (2,)], None, ValueError, r"offsets\[1\] has 1 entries"),
        ([(0, 0), (2.0, 0)], None, TypeError, r"offsets\[1\] must be a sequence of integers"),
        (None, None, TypeError, "offsets must hold an index"),
        ([(0, 0), (2, 0)], "0", TypeError, "fill must be a number"),
    ],
)
def test_bad_arguments_are_refused_by_name(offsets, fill, error, message):
    with pytest.raises(error, match=message):
        AssembleDesc([MemoryDesc((2, 3), "f32")] * 2, offsets, MemoryDesc((4, 6), "f32"), fill=fill)


def test_a_source_in_its_window_stays_and_one_in_a_gap_is_read_first():
    dst = np.arange(16, dtype=np.int32).reshape(4, 4)
    srcs = [dst[:2, :2], dst[2:, :2]]
    expected = np.full_like(dst, -1)
    expected[:2, :2], expected[1:3, 2:] = srcs
    descs = [MemoryDesc.from_array(x) for x in (*srcs, dst)]
    op = AssembleDesc(descs[:2], [(0, 0), (1, 2)], descs[2], fill=-1)
    bound = op.init().build().bind(srcs, dst)
    bound()
    np.testing.assert_array_equal(dst, expected)
    assert bound.nbytes_moved == 12 * 4
