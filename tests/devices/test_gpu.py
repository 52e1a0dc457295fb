"""What CUDA alone has: contexts, graph replay, and exchange with PyTorch, CuPy and JAX."""

import contextlib
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primitives
from memory import Memory, MemoryDesc, Quantization
from primitives import ConcatDesc, FusedDesc, GatherDesc, ScatterDesc
from tests import model
from tests.devices.support import columns, get, need, put, relaid

#: Some tens of milliseconds, so that the host gets well ahead of a stream.
_SLEEP_CYCLES = 100_000_000


class _Graph:
    """A capture of one stream, in the mode that forbids the most."""

    def __init__(self, engine):
        self.driver = need("cuda", "cuda.bindings.driver")
        self.stream, self._call = engine.stream(), engine._context.call

    @contextlib.contextmanager
    def capture(self):
        driver, handle = self.driver, self.stream.handle
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
        self._call(driver.cuStreamBeginCapture, handle, mode)
        try:
            yield self.stream
        finally:
            graph = self._call(driver.cuStreamEndCapture, handle)
        self._executable = self._call(driver.cuGraphInstantiate, graph, 0)

    def replay(self):
        self._call(self.driver.cuGraphLaunch, self._executable, self.stream.handle)


def _values(op, seed):
    return [model.random_values(src.dims, src.dtype, seed + i) for i, src in enumerate(op.srcs)]


@pytest.mark.parametrize(
    "op",
    [
        columns(64, [3, 256]),
        ConcatDesc([MemoryDesc((1, 24), "f16")] * 3000, 0),
        relaid((70, 90), "u8", "ab", "ba", "f32", src_quant=Quantization(0.37, 3)),
        relaid((70, 90), "u8", "ab", "ba", "f32", src_quant=Quantization(range(1, 91), axis=1)),
    ],
    ids=["narrow", "several launches", "one scale", "scales along an axis"],
)
def test_a_graph_replays_on_new_values(cuda, op):
    primitive, graph = op.init(cuda).build(), _Graph(cuda)
    srcs, dst = [cuda.allocate(src) for src in op.srcs], cuda.allocate(op.dsts[0])
    with graph.capture() as stream:
        primitive.execute(srcs, dst, stream=stream)
    assert not get(cuda, dst).any()

    for seed in 1, 2:
        # Neither other calls nor the loss of every cache may disturb what was captured.
        primitive.execute([put(cuda, x) for x in _values(op, 9)])
        cuda._resident.cache_clear()
        gc.collect()
        values = _values(op, seed)
        for src, x in zip(srcs, values, strict=True):
            cuda.upload(Memory.from_array(x), src)
        graph.replay()
        graph.stream.wait()
        expected = op.init("reference").build().execute(values)
        model.assert_same(get(cuda, dst), np.asarray(expected))


def test_a_graph_of_a_gather_a_chain_and_a_scatter_replays_on_new_indices(cuda):
    x, graph = np.arange(45, dtype=np.float32).reshape(9, 5), _Graph(cuda)
    table, indices = put(cuda, x), put(cuda, np.zeros(3, np.int32))
    rows, scaled = (cuda.allocate(MemoryDesc((3, 5), "f32")) for _ in range(2))
    gather = GatherDesc(table.desc, indices.desc, 0).init(cuda).build()
    chain = FusedDesc(lambda y: y[:, ::-1] / 3 + 1, [rows.desc]).init(cuda).build()
    scatter = ScatterDesc(scaled.desc, indices.desc, 0, table.desc).init(cuda).build()
    with graph.capture() as stream:
        gather.execute([table, indices], rows, stream=stream)
        chain.execute([rows], scaled, stream=stream)
        scatter.execute([scaled, indices], table, stream=stream)
    for chosen in [7, 0, 2], [2, -1, 4]:
        cuda.upload(Memory.from_array(np.int32(chosen)), indices)
        graph.replay()
        graph.stream.wait()
        x[chosen] = x[chosen, ::-1] / 3 + 1
        model.assert_same(get(cuda, table), x)


def test_a_graph_keeps_its_temporary(cuda):
    x = model.random_values((96, 96), "s32")
    op, square, graph = relaid(x.shape, "s32", "ab", "ba"), put(cuda, x), _Graph(cuda)
    transpose = op.init(cuda).build()
    with graph.capture() as stream:
        transpose.execute(square, square.view(op.dsts[0]), stream=stream)
    gc.collect()
    bystander = cuda.allocate(square.desc)
    for expected in x.T, x:
        graph.replay()
        graph.stream.wait()
        model.assert_same(get(cuda, square), expected)
    assert not get(cuda, bystander).any()


def test_other_work_does_not_ruin_a_capture(cuda):
    concat, graph, other = columns(64, [3, 256]).init(cuda).build(), _Graph(cuda), cuda.stream()
    values = _values(concat.pd.op, 0)
    srcs, dst = [put(cuda, x) for x in values], cuda.allocate(concat.pd.dst)
    concat.execute(srcs, stream=other)
    with graph.capture() as stream:
        concat.execute(srcs, stream=other)  # It allocates, queries an event, and may free.
        concat.execute(srcs, dst, stream=stream)
    graph.replay()
    graph.stream.wait()
    model.assert_same(get(cuda, dst), np.hstack(values))


def test_a_thread_keeps_its_context_and_its_capture_mode(cuda):
    driver = need("cuda", "cuda.bindings.driver")
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL

    def use_the_engine():
        x = put(cuda, np.arange(6))
        assert get(cuda, primitives.concatenate([x, x])).tolist() == [*range(6)] * 2
        with pytest.raises(MemoryError):
            cuda.allocate(MemoryDesc((2**60,), "u8"))
        return int(driver.cuCtxGetCurrent()[1]), driver.cuThreadExchangeStreamCaptureMode(mode)[1]

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(use_the_engine).result() == (0, mode)


def test_a_stream_may_be_given_by_its_handle(cuda):
    stream = cuda.stream()
    assert cuda.stream(stream).handle == cuda.stream(stream.handle).handle == stream.handle
    assert cuda.dlpack_stream(cuda.stream(0)) == cuda.dlpack_stream(None) == 1
    with pytest.raises(ValueError, match="forbids stream 0"):
        cuda.allocate(MemoryDesc((4,), "f32")).__dlpack__(stream=0)


def test_torch_tensors_come_and_go_in_stream_order(cuda, torch):
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    concat, stream = columns(64, [3, 256]).init(cuda).build(), cuda.stream()
    parts = [torch.zeros(64, width, device="cuda") for width in (3, 256)]
    dst = cuda.allocate(concat.pd.dst)
    torch.cuda.synchronize()
    with torch.cuda.stream(producer):
        torch.cuda._sleep(_SLEEP_CYCLES)
        for value, part in enumerate(parts, 1):
            part.fill_(value)
        concat.execute(parts, dst, stream=stream)
    with torch.cuda.stream(consumer):
        got = torch.from_dlpack(dst).cpu()
    assert got.tolist() == [[1] * 3 + [2] * 256] * 64


def test_execution_does_not_wait_for_the_callers_stream(cuda, torch):
    concat, side = columns(64, [3, 256]).init(cuda).build(), torch.cuda.Stream()
    parts, out = [torch.rand(64, n, device="cuda") for n in (3, 256)], torch.empty(64, 259).cuda()
    call = concat.bind(parts, out, stream=cuda.stream(side))
    call()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10 * _SLEEP_CYCLES)
    call()
    assert not side.query()
    side.synchronize()
    assert torch.equal(out, torch.cat(parts, 1))


def test_a_torch_graph_replays(cuda, torch):
    concat, graph = columns(64, [3, 256]).init(cuda).build(), torch.cuda.CUDAGraph()
    parts, out = [torch.zeros(64, n, device="cuda") for n in (3, 256)], torch.empty(64, 259).cuda()
    with torch.cuda.graph(graph):
        concat.execute(parts, out, stream=cuda.stream(torch.cuda.current_stream()))
    for part in parts:
        part.normal_()
    graph.replay()
    assert torch.equal(out, torch.cat(parts, 1))


def test_cupy_arrays_come_and_go(cuda):
    cupy, x = need("cupy"), model.random_values((700, 9), "s32")
    with cupy.cuda.Stream(non_blocking=True):
        parts = [cupy.asarray(x) + 1, cupy.asarray(x)[::-1, 1::2]]
        got = cupy.from_dlpack(primitives.concatenate(parts, 1)).get()
    model.assert_same(got, np.hstack([x + 1, x[::-1, 1::2]]))


def test_jax_arrays_come_and_go(cuda, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp, x = need("jax", "jax.numpy"), model.random_values((700, 9), "s32")
    joined = primitives.concatenate([jnp.asarray(x) + 1, jnp.asarray(x)], 1)
    assert joined.device == cuda.device
    model.assert_same(np.asarray(jnp.from_dlpack(joined)), np.hstack([x + 1, x]))
