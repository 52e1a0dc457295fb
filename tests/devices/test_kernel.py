"""The kernel against the reference. `check` also starts each buffer an element and a byte in."""

import itertools
import os
import random
import subprocess
import sys

import numpy as np
import pytest

from memory import DataType, Memory, MemoryDesc, Quantization
from memory.dtypes import REALS
from primitives import AssembleDesc, ConcatDesc, FusedDesc, GatherDesc, ReorderDesc, testing
from primitives.engines.device import nests
from primitives.engines.device.source import Arithmetic
from primitives.engines.device.tables import launches
from tests import model
from tests.cpu.problems import SEEDS
from tests.devices.support import columns, get, lacking, put, relaid, undone

_REALS = [dtype for dtype in DataType if dtype in REALS]


def _per_channel(n, axis=1):
    return Quantization(np.linspace(0.3, 3, n), np.arange(n) % 5 - 1.5, axis=axis)


def _image(channels, dtype="f32", tag="nChw16c"):
    return MemoryDesc((2, channels, 9, 11), dtype, tag)


def _patches(dtype, fill):
    srcs = [MemoryDesc((90, width), dtype) for width in (3, 40)]
    return AssembleDesc(srcs, [(2, 1), (2, 7)], MemoryDesc((100, 50), dtype), fill=fill)


CONCATS = {
    "3 beside 256": columns(64, [3, 256]),
    "256 beside 3": columns(64, [256, 3]),
    "rgb and alpha": columns(5003, [3, 1], "u8"),
    "xyz": columns(2100, [1, 1, 1]),
    "odd bytes": columns(700, [3, 1, 7, 2, 5, 33], "u8"),
    "odd halves": columns(700, [5, 2, 9], "f16"),
    "complex": columns(300, [1, 3, 2], "c128"),
    "doubles": columns(900, [1, 1, 3], "f64"),
    "more columns than a table holds": columns(40, [1 + i % 37 for i in range(200)], "u8"),
    "long rows with ragged ends": columns(3, [20001, 16384, 16383], "u8"),
    "one long row": columns(1, [20001, 30002], "u8"),
    "ragged blocks": ConcatDesc([_image(58), _image(58), _image(3)], 1),
    "mixed layouts": ConcatDesc([_image(5, "s16", tag) for tag in ("nhwc", "nchw", "nChw8c")], 1),
}
PROBLEMS = {
    **CONCATS,
    **{f"{name}, split": undone(concat) for name, concat in CONCATS.items()},
    **{
        f"transpose {dtype} {dims}": relaid(dims, dtype, "ab", "ba")
        for dtype in ("u8", "f16", "f32", "f64", "c128")
        for dims in ((256, 144), (131, 67), (3, 2048), (2050, 3))
    },
    "weights": relaid((40, 36, 3, 3), "s8", "oihw", "OIhw4i16o4i"),
    "to planar": relaid((2, 3, 40, 48), "u8", "nhwc", "nchw", "f32", src_quant=_per_channel(3)),
    "quantize": relaid((2, 64, 8, 10), "f32", "nchw", "nhwc", "s8", dst_quant=_per_channel(64)),
    "scales on two axes": relaid(
        (70, 96),
        "f64",
        "ab",
        "ba",
        "u16",
        src_quant=_per_channel(70, 0),
        dst_quant=_per_channel(96),
    ),
    "requantize": columns(
        300, [16, 3, 48], "u8", src_quant=[Quantization(0.7, 3), _per_channel(3), None]
    ),
    "cast a ragged row": relaid((20003,), "f32", "a", "a", "bf16"),
    "fill": _patches("f32", -1.5),
    "fill complex": _patches("c128", 1 + 2j),
    "backwards": ReorderDesc(
        MemoryDesc((70, 90), "f32", (-1, -70), offset=6299), MemoryDesc((70, 90), "f32")
    ),
    "broadcast": ReorderDesc(MemoryDesc((70, 90), "u8", (1, 0)), MemoryDesc((70, 90), "u8")),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_each_path(runner, name):
    testing.check(PROBLEMS[name], runner)


def test_the_engine_test_kit_passes(runner):
    testing.check_engine(runner, count=max(len(SEEDS), 48))


def _large_problem(rng):
    """Larger than the test kit's, so that most have several tiles and ragged edges."""
    sizes = (1, 2, 3, 4, 6, 16, 17, 32, 48, 100, 130)
    dims = [rng.choice(sizes) for _ in range(rng.choice((2, 3, 4)))]
    while not 1500 < np.prod(dims) < 40000:
        dims[rng.randrange(len(dims))] = rng.choice(sizes)
    axis, converts, common = rng.randrange(len(dims)), rng.random() < 0.4, rng.choice(_REALS)
    letters = "abcd"[: len(dims)]

    def desc(size, tag=None):
        if tag is None:
            tag, blocked = "".join(rng.sample(letters, len(dims))), rng.choice(letters + "--")
            if blocked in tag:
                tag = f"{tag.replace(blocked, blocked.upper())}{rng.choice((4, 8, 16))}{blocked}"
        own = [size if dim == axis else n for dim, n in enumerate(dims)]
        return MemoryDesc(own, rng.choice(_REALS) if converts else common, tag)

    cuts = sorted({0, dims[axis], *(rng.randrange(dims[axis]) for _ in range(rng.randrange(4)))})
    whole = desc(dims[axis])
    parts = [desc(b - a, rng.choice((whole.tag, None))) for a, b in itertools.pairwise(cuts)]
    dim = rng.randrange(len(dims))
    quant = rng.choice((None, Quantization(0.3, 2), _per_channel(dims[dim], dim)))
    concat = ConcatDesc(parts, axis, whole, dst_quant=quant if converts else None)
    return rng.choice((concat, undone(concat)))


def test_large_random_problems(runner):
    rng = random.Random(0)
    for _ in range(int(os.environ.get("PRIMITIVES_TEST_EXAMPLES", "40"))):
        testing.check(_large_problem(rng), runner)


def _edges(dtype):
    """Every value of a small type. Of a large one, those at which some target's rounding turns."""
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype.numpy)
    if dtype.numpy.kind in "iu":
        near = [
            s * (2**n + 2**m + d)
            for n in range(65)
            for m in (0, max(n - 24, 0), max(n - 53, 0))
            for d in (-2, -1, 0, 1)
            for s in (1, -1)
        ]
        limits = np.iinfo(dtype.numpy)
        return np.array([x for x in near if limits.min <= x <= limits.max], dtype.numpy)
    # The bits of bf16 and f16, and one more, are those of every small float and its ties.
    halves = np.arange(1 << 15, dtype=np.uint16).view(np.float16).astype(np.float64)
    brains = (np.arange(1 << 16, dtype=np.uint32) << 15).view(np.float32)[::3]
    wholes = np.add.outer(2.0 ** np.arange(66), [-1.5, -1, -0.5, 0, 0.5]).ravel()
    with np.errstate(all="ignore"):
        ties = (halves[1:] + halves[:-1]) / 2
        x = np.concatenate([halves[::32], ties, [65520, 1e300], brains, wholes]).astype(dtype.numpy)
        x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
    return np.concatenate([x, -x])


@pytest.mark.parametrize("source", _REALS, ids=str)
def test_every_cast_at_its_edges(runner, source):
    with np.errstate(invalid="ignore"):
        values = _edges(source)
    src = put(runner, values)
    for target in _REALS:
        op = ReorderDesc(src.desc, src.desc.with_dtype(target))
        expected = np.asarray(op.init("reference").build().execute(values))
        model.assert_same(get(runner, op.init(runner).build().execute(src)), expected, any_nan=True)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_arithmetic_is_neither_fused_nor_flushed(runner, dtype):
    rng = np.random.default_rng(0)
    values = model.random_values((4, 2000), dtype)
    src, dst = (Quantization(*rng.uniform(0.01, 9, (2, 2000)), axis=1) for _ in range(2))
    for quants in (src, dst), (Quantization(1e-30), Quantization(1e9)):
        op = relaid(values.shape, dtype, "ab", "ab", src_quant=quants[0], dst_quant=quants[1])
        got = get(runner, op.init(runner).build().execute(put(runner, values)))
        model.assert_same(got, model.convert(values, dtype, *quants), any_nan=True)


@pytest.mark.parametrize("of", ["u8", "s32", "f32"])
@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_a_chain_computes_in_its_own_precision(runner, of, real):
    mean, rows = np.linspace(0.1, 9, 37, dtype=real), np.linspace(-3, 5, 70, dtype=real)[:, None]

    def chain(x):
        return (7 / (rows - (x.astype(real) / 255 - mean)) * mean + 0.3).astype(np.float32).T

    op = FusedDesc(chain, [MemoryDesc((70, 37), of)])
    testing.check(op, runner, expected=chain)
    variants = {launch.variant for launch in op.init(runner).build().kernel._aligned}
    assert variants == {Arithmetic.IN_F32 if real is np.float32 else Arithmetic.IN_F64}


@pytest.mark.parametrize(("of", "to"), [("f32", "f8_e4m3"), ("u8", "f32"), ("s32", "bf16")])
@pytest.mark.parametrize("tag", ["ab", "ba"])
def test_only_multipliers_beyond_f32_work_in_f64(runner, of, to, tag):
    scales = np.resize([0.3, 3e-30, 7.1, 7e25], 48)
    for dst_quant in Quantization(1e-40), Quantization(scales, 1.1, axis=1):
        src, dst = MemoryDesc((48, 48), of), MemoryDesc((48, 48), to, tag)
        op = ReorderDesc(src, dst, src_quant=Quantization(scales, axis=0), dst_quant=dst_quant)
        testing.check(op, runner)


def test_strides_beyond_32_bits(runner):
    rows = model.random_values((3, 1000), "u8")
    # Only the pages that hold the rows are ever touched.
    far = runner.allocate(MemoryDesc(rows.shape, "u8", (2**31 + 16, 1)), zeroed=False)
    near = put(runner, rows)
    ReorderDesc(near.desc, far.desc).init(runner).build().execute(near, far)
    last = far.view(MemoryDesc((1000,), "u8"), byte_offset=2**32 + 32)
    model.assert_same(get(runner, last), rows[2])
    back = ReorderDesc(far.desc, near.desc).init(runner).build().execute(far)
    model.assert_same(get(runner, back), rows)


@pytest.mark.parametrize("name", ["xyz", "quantize", "backwards", "one long row", "fill"])
def test_nests_that_are_cut_to_fit_the_indices(host, monkeypatch, name):
    monkeypatch.setattr(nests, "INDEX_LIMIT", 9000)
    # A twin has its own entries in the cache.
    twin = object.__new__(type(host))
    vars(twin).update(vars(host))
    testing.check(PROBLEMS[name], twin)


@pytest.mark.parametrize("width", [2, 4, 8, 16])
@pytest.mark.parametrize("side", [0, 1])
def test_the_host_notices_a_misaligned_access(host, width, side):
    desc = MemoryDesc((width,), "u8")
    plan = ReorderDesc(desc, desc).init("reference").plan
    (launch,) = launches(plan, [0, 0], host.capacities)
    buffers = [Memory(MemoryDesc((64,), "u8")) for _ in range(2)]
    addresses = [buffer.ptr for buffer in buffers]
    addresses[side] += width // 2
    program = host._program(Arithmetic.NO_ARITHMETIC)
    with pytest.raises(AssertionError, match="misaligned"):
        host._launcher(program, launch.filled(addresses), launch.blocks, None)()


def test_conformance(device):
    script = os.environ.get("PRIMITIVES_CONFORMANCE")
    if not script:
        lacking("conformance", "PRIMITIVES_CONFORMANCE does not name the script")
    run = subprocess.run([sys.executable, script, "--engine", device.name], capture_output=True)
    assert not run.returncode, (run.stdout + run.stderr).decode()


def test_a_bad_index_is_skipped_and_reported_at_the_wait(runner):
    table, indices = np.arange(12.0).reshape(4, 3), np.array([2, 2**40 + 1, -1])
    srcs, stream = [runner.upload(Memory.from_array(x)) for x in (table, indices)], runner.stream()
    gather = GatherDesc(srcs[0].desc, srcs[1].desc, 0).init(runner).build()
    gather.execute(srcs, dst := runner.allocate(gather.pd.dst), stream=stream)
    with pytest.raises(IndexError, match=f"index {2**40 + 1} at place 1 .* axis of size 4"):
        stream.wait()
    stream.wait()
    assert np.asarray(runner.download(dst)).tolist() == [[6, 7, 8], [0, 0, 0], [9, 10, 11]]
