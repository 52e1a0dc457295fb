"""Chunked concats and conversions, in this process and on a cluster of processes."""

import collections
import os

import numpy as np
import pytest

pytest.importorskip("dask.array")

import dask.array as da

import primitives
from memory import DataType, MemoryDesc, Quantization
from primitives import ConcatDesc
from primitives.integrations.dask import concatenate, convert
from tests import model

ONES = da.ones((4, 6), chunks=(2, 3), dtype=np.float32)


def random_chunks(rng, dims):
    """Uneven, and some of them empty."""
    edges = [[0, *np.sort(rng.integers(0, n + 1, rng.integers(0, 4))), n] for n in dims]
    return tuple(tuple(np.diff(along).tolist()) for along in edges)


def random_quantization(rng, dims):
    axis = int(rng.integers(-len(dims), len(dims)))
    per_index = Quantization(rng.uniform(0.1, 3, dims[axis]), rng.integers(9), axis)
    return [None, Quantization(0.25, 3), per_index][rng.integers(3)]


def assert_chunked(got, chunks, expected):
    assert (got.chunks, got.dtype) == (chunks, expected.dtype)
    for place in np.ndindex(got.numblocks):
        block = got.blocks[place]
        assert block.compute(scheduler="sync").shape == block.shape
    model.assert_same(got.compute(scheduler="sync"), expected, any_nan=True)


@pytest.mark.parametrize("seed", range(60))
def test_any_chunks_types_and_quantizations_give_the_whole_arrays_result(seed):
    rng = np.random.default_rng(seed)
    dims = rng.integers(seed % 5 > 0, 8, rng.integers(1, 4)).tolist()
    axis, dtypes = int(rng.integers(-len(dims), len(dims))), ["u8", "s32", "bf16", "f32", "f64"]
    arrays = []
    for i in range(rng.integers(1, 4)):
        dims[axis] = int(rng.integers(0, 8))
        arrays.append(model.random_values(dims[::-1], rng.choice(dtypes), seed + i).T)
    dims[axis], dtype = sum(x.shape[axis] for x in arrays), str(rng.choice(dtypes))
    src_quant = [random_quantization(rng, x.shape) for x in arrays]
    dst_quant, chunks = random_quantization(rng, dims), random_chunks(rng, dims)
    options = {"dtype": dtype, "src_quant": src_quant, "dst_quant": dst_quant}

    chunked = [da.from_array(x, random_chunks(rng, x.shape)) for x in arrays]
    whole = ConcatDesc(map(MemoryDesc.from_array, arrays), axis, **options).init("reference")
    expected = model.unpack(whole.build().execute(arrays))
    assert_chunked(concatenate(chunked, axis, chunks=chunks, **options), chunks, expected)


@pytest.mark.parametrize(
    "chunks", [None, 5, -1, "auto", "64B", (3, -1), (None, 4), {-1: 7}, {0: "auto"}, [[1, 3], [12]]]
)
def test_chunks_are_read_as_rechunk_reads_them(chunks):
    expected = da.concatenate([ONES, ONES], 1).rechunk(chunks or {})
    assert concatenate([ONES, ONES], 1, chunks=chunks).chunks == expected.chunks


@pytest.mark.parametrize(
    "dtypes", [("i4", "f4"), ("u1", "i1"), ("?", "?"), ("?", "f2"), ("f8", "c8")]
)
def test_types_promote_as_in_numpy(dtypes):
    first, second = (np.arange(6).astype(dtype) for dtype in dtypes)
    got = concatenate([da.from_array(first, 4), second], chunks=5)
    assert_chunked(got, ((5, 5, 2),), np.concatenate([first, second]))


def test_convert_rounds_and_saturates():
    x = da.from_array(np.array([0.5, 1.5, 300, -7, np.nan], np.float32), 2)
    assert_chunked(convert(x, "u8", chunks=3), ((3, 2),), np.array([0, 2, 255, 0, 0], np.uint8))


def test_each_chunk_is_one_task_and_only_parts_are_cut():
    got = concatenate([ONES, ONES + 1], 1, chunks=(4, (4, 8)))
    tasks = collections.Counter(key[0] for key in got.dask.layers[got.name])
    assert tasks == {got.name: 2, f"cut-{got.name}": 4}


def test_the_name_follows_every_argument():
    variants = [{}, {"axis": 1}, {"chunks": 3}, {"dtype": "f16"}]
    variants += [{key: Quantization(s)} for key in ("src_quant", "dst_quant") for s in (2, 3)]
    names = [concatenate([ONES, ONES], **options).name for options in variants]
    assert len(set(names)) == len(names)
    assert concatenate([ONES, ONES]).name == names[0]


@pytest.mark.parametrize(
    ("arrays", "options", "error", "message"),
    [
        ([], {}, ValueError, "sources, not 0"),
        ([ONES, ONES.T], {}, ValueError, "source 1 has size 4 in dim 1"),
        ([ONES], {"axis": 2}, np.exceptions.AxisError, "axis 2"),
        ([ONES], {"chunks": ((1, 1), (6,))}, ValueError, "do not add up"),
        ([ONES], {"chunks": {2: 1}}, np.exceptions.AxisError, "axis 2"),
        ([ONES], {"dtype": "bool"}, ValueError, "can only be moved"),
        ([ONES], {"src_quant": Quantization([1, 2], axis=0)}, ValueError, "has 2 values"),
        ([ONES.astype(object)], {}, ValueError, "is none of"),
        ([ONES[ONES > 0]], {}, ValueError, "source 0 has chunks of unknown size"),
        ([ONES, da.ma.masked_less(ONES, 0)], {}, TypeError, "source 1 .* MaskedArray"),
    ],
)
def test_a_bad_call_is_refused_before_any_task_runs(arrays, options, error, message):
    with pytest.raises(error, match=message):
        concatenate(arrays, **options)


@pytest.fixture(scope="module")
def client():
    """Two worker processes on loopback, held to other kernels than this process has."""
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
            env={"PRIMITIVES_MAX_ISA": "portable"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_cluster_builds_the_chunks(client):
    arrays = [model.random_values((300, n), dtype) for n, dtype in [(70, "u8"), (130, "f32")]]
    quants = [Quantization(np.linspace(1, 2, 300), 128, axis=0), None]
    chunked = [da.from_array(x, chunks) for x, chunks in zip(arrays, [64, (90, 50)], strict=True)]
    got = concatenate(chunked, 1, chunks=(128, 60), dtype="bf16", src_quant=quants)
    parts = [model.convert(x, "bf16", quant) for x, quant in zip(arrays, quants, strict=True)]
    model.assert_same(got.compute(scheduler=client), np.concatenate(parts, 1), any_nan=True)


def test_a_worker_rebuilds_a_primitive_for_its_own_processor(client):
    def execute(primitive, srcs):
        return primitive.execute(srcs), primitive.pd.engine.isa, os.getpid()

    descs = [MemoryDesc((2, 24, 5, 5), DataType.f32, tag) for tag in ("nChw16c", "nhwc")]
    srcs = [model.random_memory(desc, seed) for seed, desc in enumerate(descs)]
    dst, isa, pid = client.submit(execute, ConcatDesc(descs, 1).init().build(), srcs).result()
    assert isa == "portable"
    assert pid != os.getpid()
    model.assert_same(model.unpack(dst), np.concatenate([model.unpack(src) for src in srcs], 1))


@pytest.mark.parametrize("name", ["concatenate", "stack"])
@pytest.mark.parametrize("options", [{}, {"axis": 1}])
def test_numpys_functions_give_what_numpy_gives(name, options):
    arrays = [da.ones((4, 6), chunks=2), np.zeros((4, 6))]
    ours, theirs = (getattr(library, name)(arrays, **options) for library in (primitives, np))
    assert (type(ours), ours.chunks) == (da.Array, theirs.chunks)
    np.testing.assert_array_equal(ours.compute(), theirs.compute(), strict=True)


def test_chunks_may_be_big_endian_or_packed_fields():
    records = np.zeros((4, 6), [("flag", "u1"), ("value", "<f4")])
    records["value"] = x = np.arange(24, dtype=np.float32).reshape(4, 6)
    sources = da.from_array(x.astype(">f4"), 3), da.from_array(records, 3)["value"]
    np.testing.assert_array_equal(concatenate(sources).compute(), np.vstack([x, x]), strict=True)
    np.testing.assert_array_equal(convert(sources[0], "s8").compute(), x.astype("i1"), strict=True)
