"""What calls allocate, in Python or natively, on any thread. test_allocations.py runs these."""

import ctypes
import functools
import gc
import itertools
import sys

import numpy as np
import pytest

from memory import Memory, MemoryDesc, Quantization
from primitives import SplitDesc, concatenate, get_num_threads, set_num_threads, stack
from tests.cpu.problems import FAMILIES, problem
from tests.cpu.processors import ENGINES
from tests.oneshot.test_dlpack import Producer
from tests.ops.test_execute import concat_of, matrices

PROCESS = ctypes.CDLL(None)
held_bytes, peak_bytes, restart_peak = PROCESS.held_bytes, PROCESS.peak_bytes, PROCESS.restart_peak
held_bytes.restype = peak_bytes.restype = restart_peak.restype = ctypes.c_long


def peak_of(call):
    before = restart_peak()
    call()
    return peak_bytes() - before


def usual_peak_of(call):
    """Without what a thread allocates once, in whichever call first gives it work."""
    return min(peak_of(call) for _ in range(get_num_threads() + 2))


@pytest.fixture(autouse=True)
def two_threads():
    set_num_threads(2)


def test_the_counter_sees_operator_new():
    runtime = ctypes.CDLL("libstdc++.so.6")
    new, delete = runtime._Znwm, runtime._ZdlPv
    new.restype, delete.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    assert 100_000 <= usual_peak_of(lambda: delete(new(100_000))) < 110_000
    before = held_bytes()
    block = new(100_000)
    assert held_bytes() - before > 90_000
    delete(block)
    assert held_bytes() - before < 10_000


def test_the_counter_sees_the_extension_allocate():
    # For more than a few tensors, the binding's two tables of pointers go on the heap.
    srcs = [np.zeros((2, 1), np.uint8)] * 5000
    concat, dst = concat_of(srcs, "cpu"), np.empty((2, 5000), np.uint8)
    assert 16 * len(srcs) <= usual_peak_of(lambda: concat.execute(srcs, dst)) < 64 * len(srcs)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_kernel_allocates_nothing_that_grows_with_the_tensors(family):
    for seed, engine in itertools.product(range(4), itertools.chain(*ENGINES.values())):
        op = problem(family, seed)
        primitive = op.init(engine).build()
        srcs, dsts = ([Memory(desc) for desc in side] for side in (op.srcs, op.dsts))
        scratchpad = np.empty(primitive.pd.scratchpad.nbytes, np.uint8)
        execute = functools.partial(primitive.execute, srcs, dsts, scratchpad=scratchpad)
        # A few words for each tensor, and for each of up to some hundred pieces of the plan.
        assert usual_peak_of(execute) < 64 * len(srcs + dsts) + 8192, primitive.pd.explain()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dst": MemoryDesc((4096, 256), "s32", "Ba24b")},
        {"dtype": "bf16", "src_quant": Quantization(np.arange(1, 4097), axis=0)},
    ],
    ids=["simple", "general", "quantizing"],
)
def test_the_cpu_engine_allocates_nothing_that_grows_with_the_tensors(options):
    srcs = matrices(4096, 100, 156)
    concat = concat_of(srcs, "cpu", **options)
    dst, scratchpad = Memory(concat.pd.dst), np.empty(concat.pd.scratchpad.nbytes, np.uint8)
    assert usual_peak_of(lambda: concat.execute(srcs)) > dst.desc.nbytes
    assert usual_peak_of(lambda: concat.execute(srcs, dst, scratchpad=scratchpad)) < 4096


def test_disjoint_windows_of_one_parent_need_no_temporary():
    (parent,) = matrices(4096, 512)
    expected = parent[:, :256].copy()
    src, dsts = parent[:, :256], [parent[:, 256:300], parent[:, 300:]]
    op = SplitDesc(MemoryDesc.from_array(src), 1, map(MemoryDesc.from_array, dsts))
    split = op.init("cpu").build()
    assert usual_peak_of(lambda: split.execute(src, dsts)) < src.nbytes // 100
    assert np.array_equal(parent, np.hstack([expected, expected]))


@pytest.mark.parametrize("new_dtype", [np.float16, np.float32])
@pytest.mark.parametrize("heads_last", [False, True])
def test_an_input_in_place_is_not_touched(tmp_path, new_dtype, heads_last):
    # Pages that are written become blocks of the file, so a sparse file shows what was touched.
    path = tmp_path / "cache"
    cache = np.memmap(path, np.float16, "w+", shape=(4, 1 << 18, 64))
    new = np.ones((64, 2, 4), new_dtype).T if heads_last else np.ones((4, 2, 64), new_dtype)
    n = 200_000
    for whole in cache, np.asarray(cache):
        append = functools.partial(concatenate, [whole[:, :n], new], 1, out=whole[:, : n + 2])
        assert peak_of(append) < 1 << 20
    cache.flush()
    assert (cache[:, n - 1 : n + 3, 5] == [0, 1, 1, 0]).all()
    assert path.stat().st_blocks * 512 < cache.nbytes // 4


def test_memory_stays_level_on_a_stream_of_new_shapes():
    x, small = np.zeros((40_000, 2), np.uint8), np.zeros(3, np.float32)

    def stream(sizes):
        for rows in sizes:
            concatenate([x[:rows], x[:rows, :1]], 1)
            stack([small, [1, 2, 3]], dtype=np.float32)
            concatenate([small[:1], small[:2]], None, small)
            with pytest.raises(ValueError, match="dimension"):
                concatenate([small, x])
        gc.collect()
        return sys.getrefcount(x), sys.getrefcount(small), held_bytes()

    before, after = stream(range(30_000, 30_600)), stream(range(31_000, 32_500))
    assert after[:2] == before[:2]
    assert after[2] - before[2] < 30_000


def test_nothing_leaks_whether_a_tensor_is_taken_or_refused():
    x, too_deep = np.zeros(4), np.zeros((1,) * 13)

    def exchange(times):
        for _ in range(times):
            np.from_dlpack(Memory.from_array(Producer(x)))
            with pytest.raises(ValueError, match="dims"):
                Memory.from_array(Producer(too_deep))
        gc.collect()
        return sys.getrefcount(x), sys.getrefcount(too_deep), held_bytes()

    before, after = exchange(100), exchange(2000)
    assert after[:2] == before[:2]
    assert after[2] - before[2] < 20_000
