"""The caller owns the threads: a C parallel-for, parts on an executor, and streams."""

import ctypes
import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from memory import Memory, MemoryDesc
from primitives import (
    ConcatDesc,
    ParallelFor,
    ReorderDesc,
    get_engine,
    set_parallel_for,
)
from tests import model
from tests.embedding.toys import ToyEngine, matrices

PTHREADS = """
#include <cstdint>
#include <thread>
#include <vector>
extern "C" {
std::int64_t tasks = 0;
void parallel_for(std::int64_t n, void (*task)(void*, std::int64_t), void* context) {
  std::vector<std::thread> threads;
  for (std::int64_t i = 0; i < n; ++i) threads.emplace_back(task, context, i);
  for (std::thread& thread : threads) thread.join();
  tasks += n;
}
}
"""


@pytest.fixture
def large_concat(four_threads):
    """Runs a job that is worth sharing, and checks its result."""
    descs, arrays = matrices(300, 724, rows=512)
    concat = ConcatDesc(descs, 1).init().build()
    yield lambda: assert_array_equal(concat.execute(arrays), np.hstack(arrays))
    set_parallel_for(None)


@pytest.mark.parametrize("as_address", [False, True])
def test_a_c_parallel_for_runs_the_work(large_concat, tmp_path, as_address):
    compiler = [*os.environ.get("CXX", "c++").split(), "-shared", "-fPIC", "-pthread", "-xc++"]
    subprocess.run([*compiler, "-", "-o", tmp_path / "p.so"], input=PTHREADS.encode(), check=True)
    library = ctypes.CDLL(str(tmp_path / "p.so"))
    function, tasks = library.parallel_for, ctypes.c_int64.in_dll(library, "tasks")
    set_parallel_for(ctypes.cast(function, ctypes.c_void_p).value if as_address else function)
    large_concat()
    assert tasks.value == 4
    set_parallel_for(None)
    large_concat()
    assert tasks.value == 4


def test_the_tasks_do_all_the_work_and_their_callback_is_kept_alive(large_concat):
    descs, arrays = matrices(300, 724, rows=512)
    dst, snapshots = np.zeros((512, 1024), np.float32), []

    def share(n, task, context):
        snapshots.append(dst.copy())
        with ThreadPoolExecutor(2) as executor:
            list(executor.map(task, [context] * n, range(n)))
        snapshots.append(dst.copy())

    set_parallel_for(ParallelFor(share))
    gc.collect()
    ConcatDesc(descs, 1).init().build().execute(arrays, dst)
    before, after = snapshots
    assert not before.any()
    assert_array_equal(after, np.hstack(arrays))


@pytest.mark.parametrize(
    ("given", "error"),
    [(print, TypeError), ("0x10", TypeError), (True, TypeError), (-1, ValueError)],
)
def test_what_is_no_c_function_is_refused(given, error):
    with pytest.raises(error, match=r"function|address"):
        set_parallel_for(given)


@pytest.mark.parametrize("n", [1, 2, 7, 100])
@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nChw16c"])
def test_parts_do_the_work_on_any_executor(engine, layout, n):
    srcs = [MemoryDesc((3, c, 30, 31), "f32") for c in (5, 19)]
    memories = [model.random_memory(src, seed) for seed, src in enumerate(srcs)]
    dst = model.poisoned(MemoryDesc((3, 24, 30, 31), "f32", layout))
    parts = ConcatDesc(srcs, 1, dst.desc).init(engine).build().bind(memories, dst).parts(n)
    assert 1 <= len(parts) <= n
    with ThreadPoolExecutor(3) as executor:
        for future in [executor.submit(part) for part in reversed(parts)]:
            future.result()
    model.assert_written(dst, np.concatenate([model.unpack(x) for x in memories], 1))


def test_parts_share_the_bytes_evenly_and_write_none_twice():
    descs, arrays = matrices(300, 724, rows=512)
    dst, written = np.zeros((512, 1024), np.float32), []
    for part in ConcatDesc(descs, 1).init().build().bind(arrays, dst).parts(4):
        dst[...] = 0
        part()
        written.append(dst != 0)
    assert (sum(written) == 1).all()
    assert all(0.2 < share.mean() < 0.3 for share in written)


def test_overlapping_work_stays_in_one_part(engine):
    x = np.arange(100_000, dtype=np.float32)
    desc = MemoryDesc.from_array(x[1:])
    bound = ReorderDesc(desc, desc).init(engine).build().bind(x[:-1], x[1:])
    (part,) = bound.parts(4)
    part()
    assert_array_equal(x[1:], np.arange(99_999))
    with pytest.raises(ValueError, match="n is 0"):
        bound.parts(0)


def test_the_same_code_streams_on_host_and_device(any_engine):
    descs, arrays = matrices(3, 5)
    concat = ConcatDesc(descs, 1).init(any_engine).build()
    halve = ReorderDesc(concat.pd.dst, MemoryDesc((4, 8), "f16", "ba")).init(any_engine).build()
    stream = any_engine.stream()
    srcs = [any_engine.upload(Memory.from_array(x), stream=stream) for x in arrays]
    result = halve.execute(concat.execute(srcs, stream=stream), stream=stream)
    result = any_engine.download(result, stream=stream)
    stream.wait()
    assert_array_equal(result, np.hstack(arrays))


def test_work_runs_in_order_and_apart_from_the_caller(engine):
    descs, arrays = matrices(3, 5)
    stream, gate, seen = engine.stream(), threading.Event(), []
    stream.submit(gate.wait)
    dst = np.asarray(ConcatDesc(descs, 1).init(engine).build().execute(arrays, stream=stream))
    dst[...] = 0
    stream.submit(lambda: seen.append(dst.copy()))
    expected, arrays[:] = np.hstack(arrays), []
    gate.set()
    stream.wait()
    assert_array_equal(seen[0], expected)


def test_wait_raises_the_first_failure_once_and_skips_what_was_behind_it(engine):
    stream, done = engine.stream(), []
    for work in lambda: done.append(1), lambda: 1 / 0, lambda: [][0], lambda: done.append(2):
        stream.submit(work)
    with pytest.raises(ZeroDivisionError):
        stream.wait()
    stream.submit(lambda: done.append(3))
    stream.wait()
    assert done == [1, 3]


def test_work_may_submit_to_its_own_stream_and_wait_for_it(engine):
    stream, done = engine.stream(), []
    stream.submit(lambda: (stream.submit(lambda: done.append(1)), stream.wait(), done.append(2)))
    stream.submit(lambda: done.append(3))
    stream.wait()
    assert done == [1, 2, 3]


def test_bad_arguments_are_refused_when_they_are_submitted():
    descs, arrays = matrices(3, 5)
    concat, stream = ConcatDesc(descs, 1).init().build(), get_engine().stream()
    with pytest.raises(ValueError, match="source 0 has size 5"):
        concat.execute(arrays[::-1], stream=stream)
    with pytest.raises(ValueError, match="the stream is on toy:0, but the engine is on cpu"):
        concat.execute(arrays, stream=ToyEngine().stream())
    with pytest.raises(TypeError, match=r"engine.stream\(\)"):
        concat.execute(arrays, stream=0)
    with pytest.raises(TypeError, match="callable"):
        stream.submit(None)
    with pytest.raises(ValueError, match="source 0 is on cpu, but the engine is on toy:0"):
        ConcatDesc(descs, 1).init(ToyEngine()).build().execute(arrays)


def test_a_stream_works_in_a_forked_child_and_ends_its_work_at_exit():
    script = """if True:
        import os, primitives
        stream = primitives.get_engine().stream()
        stream.submit(int), stream.wait()
        if not os.fork():
            stream.submit(lambda: print("child", flush=True)), stream.wait(), os._exit(0)
        os.wait()
        stream.submit(lambda: print("parent"))
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300)
    assert (done.returncode, done.stdout.split()) == (0, [b"child", b"parent"])
