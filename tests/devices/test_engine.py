"""The device engines as a caller meets them: memory, streams, errors and DLPack."""

import os
import pickle
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import attrs
import numpy as np
import pytest

import primitives
from memory import Memory, MemoryDesc, Quantization
from primitives import Call, ConcatDesc, EngineUnavailable, SplitDesc, get_engine
from primitives.engines.device.source import Arithmetic
from tests import model
from tests.devices import stand_in
from tests.devices.support import columns, get, held_back, need, put, relaid


def test_low_bit_types_and_formats_are_refused_with_the_reason(device):
    wide = MemoryDesc((4, 32), "f32")
    for op in primitives.QuantizeDesc(wide, "q8_0"), ConcatDesc([wide], 0, dtype="s4"):
        with pytest.raises(primitives.Unimplemented, match="have not run on a GPU"):
            op.init(device)


def _parts(rows=64, widths=(3, 256)):
    return [model.random_values((rows, width), "s32", width) for width in widths]


def _concat(engine, parts):
    return ConcatDesc(list(map(MemoryDesc.from_array, parts)), 1).init(engine).build()


class _Tensor:
    """Another library's tensor, which notes the streams that it is told."""

    def __init__(self, memory):
        self.memory, self.streams = memory, []
        self.__dlpack_device__ = memory.__dlpack_device__

    def __dlpack__(self, *, stream=None, **options):
        self.streams.append(stream)
        return self.memory.__dlpack__(stream=stream, **options)


def test_transfers_copy_the_whole_buffer(device):
    data = np.arange(200, dtype=np.uint8)
    data.flags.writeable = False
    memory = device.upload(Memory(MemoryDesc((10,), "f32", offset=2), data))
    assert (memory.device, memory.buffer.nbytes) == (device.device, 200)
    model.assert_same(device.download(memory).buffer, data)
    rest = memory.view(MemoryDesc((1,), "u8"), byte_offset=7)
    model.assert_same(device.download(rest).buffer, data[7:])
    assert get(device, put(device, np.empty((0, 3)))).shape == (0, 3)


def _read_behind_a_gate(device, first, then):
    """What a download on `then` finds in the result of a concat that is held back on `first`."""
    parts = _parts()
    concat, srcs = _concat(device, parts), [put(device, part) for part in parts]
    joined = device.allocate(concat.pd.dst)
    with held_back(device, first):
        concat.execute(srcs, joined, stream=first)
    seen = device.download(joined, stream=then)
    device._ledger.drain()
    return np.asarray(seen)


@pytest.mark.parametrize("first", [None, "stream"])
@pytest.mark.parametrize("then", [None, "stream"])
def test_work_keeps_its_order(device, first, then):
    streams = {None: None, "stream": device.stream()}
    seen = _read_behind_a_gate(device, streams[first], streams[then])
    model.assert_same(seen, np.hstack(_parts()))


def test_work_that_does_not_wait_overtakes(device):
    """It shows that the tests of order can fail."""
    if device.name == "cuda" and stand_in.VARIABLE in os.environ:
        pytest.skip("the stand-in does all work at once")
    assert not _read_behind_a_gate(device, device.stream(), device.stream()).any()


def test_streams_wait_for_one_another_only_where_promised(device, monkeypatch):
    """A device may keep an order by luck, so this looks at the waits themselves."""
    concat, a, b = _concat(device, _parts()), device.stream(), device.stream()
    srcs, dst = [device.allocate(src) for src in concat.pd.srcs], device.allocate(concat.pd.dst)
    device._ledger.drain()
    waits, follow = [], type(a)._follow
    monkeypatch.setattr(sys.modules[type(a).__module__]._Event, "has_passed", lambda _: False)
    monkeypatch.setattr(type(a), "_follow", lambda *both: (waits.append(both), follow(*both)))
    for stream in a, b, None, a:
        concat.execute(srcs, dst, stream=stream)
    dst.__dlpack__(stream=b.handle)
    dst.__dlpack__(stream=-1)
    (first, again), (second,), (unnamed,) = (
        [event for event, _ in entries.values()] for entries in device._ledger._pending.values()
    )
    assert [(stream.handle, events) for stream, events in waits if events] == [
        (device.dlpack_stream(None), [first, second]),
        (a.handle, [unnamed]),
        (b.handle, [again, second, unnamed]),
    ]


@pytest.mark.parametrize("waits", [True, False], ids=["at a wait", "with no further call"])
@pytest.mark.parametrize("is_bound", [True, False], ids=["bound", "executed"])
def test_buffers_live_until_the_work_ends_and_no_longer(device, is_bound, waits):
    parts, stream = _parts(), device.stream()
    concat, srcs = _concat(device, parts), [put(device, part) for part in parts]
    lenders = [_Tensor(src) for src in srcs]
    alive = [weakref.ref(lender) for lender in lenders]
    lent = [
        Memory.from_pointer(x.memory.desc, x.memory.ptr, owner=x, device=device.device)
        for x in lenders
    ]
    joined = device.allocate(concat.pd.dst)
    with held_back(device, stream):
        if is_bound:
            concat.bind(lent, joined, stream=stream)()
        else:
            concat.execute(lent, joined, stream=stream)
        del lenders, lent
        device._ledger.settle()
        assert all(ref() for ref in alive)
    if waits:
        stream.wait()
    deadline = time.monotonic() + (0 if waits else 10)
    while any(ref() for ref in alive) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not any(ref() for ref in alive)
    model.assert_same(get(device, joined), np.hstack(parts))


def test_bound_calls_that_come_again_do_not_pile_up(device):
    concat, stream = _concat(device, _parts()), device.stream()
    srcs, dst = [device.allocate(src) for src in concat.pd.srcs], device.allocate(concat.pd.dst)
    calls = [concat.bind(srcs, dst, stream=stream) for _ in range(2)]
    with held_back(device, stream):
        for call in calls * 10:
            call()
        assert len(device._ledger._pending[stream.handle]) == 2
    stream.wait()


def test_the_shortcut_takes_only_what_is_plainly_right(runner, monkeypatch):
    x = model.random_values((2, 8), "s32")
    split = SplitDesc(MemoryDesc.from_array(x), 0, [MemoryDesc((1, 8), "s32")] * 2)
    primitive, row, whole = split.init(runner).build(), split.dsts[0], split.srcs[0]
    arena = put(runner, np.vstack([x, x + 1, x + 2]))
    rows = [arena.view(row, byte_offset=32 * i) for i in range(6)]
    src, frozen = arena.view(whole, byte_offset=64), attrs.evolve(rows[0].buffer, readonly=True)
    for stream in None, runner.stream():
        for srcs, dsts, message in [
            (src, [rows[0], arena.view(row, byte_offset=28)], "overlaps destination 1"),
            (src, [rows[1], Memory(row, frozen)], "destination 1 is read-only"),
            (src, [rows[0], Memory(row)], "destination 1 is on cpu"),
            (src, [rows[0], arena.view(row.with_dtype("f32"))], "has type f32"),
            ([src, rows[0]], [rows[1]], "number of sources"),
            (src, rows[:1], "number of destinations"),
        ]:
            with pytest.raises(ValueError, match=message):
                primitive.execute(srcs, dsts, stream=stream)
        # The rows change places, which needs a copy aside. Twice restores them.
        primitive.execute(src, [rows[3], rows[2]], stream=stream)
        expected = (x + 1)[:: 1 if stream else -1]
        model.assert_same(get(runner, src), expected)

    monkeypatch.setattr(type(primitive), "bind", None)
    primitive.execute(src, [rows[4], rows[1]])
    primitive.execute([src], (rows[0], rows[5]), stream=runner.stream())
    model.assert_same(get(runner, arena), (x + 1)[[0, 1, 0, 1, 0, 1]])


def test_numpy_gets_a_downloaded_copy(device):
    parts, stream = _parts(), device.stream()
    concat, srcs = _concat(device, parts), [put(device, part) for part in parts]
    joined, expected = device.allocate(concat.pd.dst), np.hstack(parts)
    with held_back(device, stream):
        concat.execute(srcs, joined, stream=stream)
    for copy in None, True:
        model.assert_same(np.from_dlpack(joined, device="cpu", copy=copy), expected)
    backwards = joined.view(MemoryDesc((3, 4), "s32", (-259, 2), offset=259 * 9 + 1))
    model.assert_same(np.from_dlpack(backwards, device="cpu"), expected[9:6:-1, 1:9:2])
    assert np.from_dlpack(put(device, np.empty((0, 3))), device="cpu").shape == (0, 3)
    with pytest.raises(BufferError, match="if `copy` allows"):
        np.from_dlpack(joined, device="cpu", copy=False)
    with pytest.raises(ValueError, match="host memory takes None"):
        joined.__dlpack__(dl_device=(1, 0), stream=stream.handle)
    with pytest.raises(BufferError, match="call get_engine first"):
        np.from_dlpack(Memory.from_pointer(joined.desc, 64, device="cuda:99"), device="cpu")


def test_many_threads_share_a_primitive(device):
    concat = _concat(device, _parts())

    def work(seed):
        parts = [model.random_values(src.dims, "s32", seed) for src in concat.pd.srcs]
        stream = device.stream() if seed % 2 else None
        joined = concat.execute([put(device, part) for part in parts], stream=stream)
        model.assert_same(get(device, joined), np.hstack(parts))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(40)))


def test_new_shapes_types_and_scales_compile_nothing(device, monkeypatch):
    for variant in Arithmetic.IN_F32, Arithmetic.IN_F64:
        device._program(variant)
    monkeypatch.setattr(device, "_build", None)
    for n, dtype in (5, "f16"), (700, "s8"), (31, "f64"):
        values, quant = model.random_values((9, n), "u8"), Quantization(np.arange(n) + 0.5, axis=1)
        op = relaid((9, n), "u8", "ab", "ba", dtype, src_quant=quant)
        got = get(device, op.init(device).build().execute(put(device, values)))
        model.assert_same(got, model.convert(values, dtype, quant))


@pytest.mark.parametrize("axis", [None, 1])
def test_primitives_that_share_a_kernel_keep_their_own_scales(device, axis):
    values = model.random_values((4, 6), "s8")
    quants = [Quantization(k if axis is None else k + np.arange(6), axis=axis) for k in (2, 3)]
    built = [
        relaid((4, 6), "s8", "ab", "ab", "f32", src_quant=q).init(device).build() for q in quants
    ]
    assert built[0].kernel is built[1].kernel
    results = [primitive.execute(put(device, values)) for primitive in built]
    for result, quant in zip(results, quants, strict=True):
        model.assert_same(get(device, result), model.convert(values, "f32", quant))


def test_memory_and_streams_of_another_device_are_refused_by_name(device):
    parts = _parts()
    concat, srcs = _concat(device, parts), [put(device, part) for part in parts]
    with pytest.raises(
        ValueError, match=f"source 1 is on cpu, but the engine is on {device.device}"
    ):
        concat.execute([srcs[0], parts[1]])
    with pytest.raises(
        ValueError, match=f"source 0 is on {device.device}, but the engine is on cpu"
    ):
        _concat("cpu", parts).execute(srcs)
    with pytest.raises(ValueError, match=f"stream is on cpu, but the engine is on {device.device}"):
        device.download(srcs[0], stream=get_engine().stream())
    with pytest.raises(TypeError, match="stream"):
        device.stream("default")
    with pytest.raises(EngineUnavailable, match="99"):
        get_engine(device.name, device=99)
    with pytest.raises(MemoryError):
        device.allocate(MemoryDesc((2**60,), "u8"))


def test_a_kernel_checks_its_reach_before_any_launch(runner):
    kernel = columns(4, [3, 5]).init(runner).build().kernel
    a, b, short, dst = (runner.allocate(MemoryDesc((4, n), "f32")) for n in (3, 5, 7, 8))
    with pytest.raises(ValueError, match=r"destination 0 has 112 bytes, but .* from 0 to 128"):
        kernel.run(Call([a, b], [short]))
    with pytest.raises(ValueError, match="source 1 has 48 bytes"):
        kernel.run(Call([a, a], [dst]))
    with pytest.raises(ValueError, match="source 0 is on cpu"):
        kernel.run(Call([Memory(a.desc), b], [dst]))
    with pytest.raises(ValueError, match="takes 2 sources"):
        kernel.run(Call([a], [dst]))
    scaled = columns(4, [8], src_quant=Quantization(2)).init(runner).build().kernel
    with pytest.raises(ValueError, match="columns of operands"):
        scaled.run(Call([dst], [dst]))


def test_a_dlpack_producer_is_told_the_stream_and_orders_its_work(device):
    parts, producer, consumer = _parts(), device.stream(), device.stream()
    concat, srcs = _concat(device, parts), [put(device, part) for part in parts]
    joined, copy = device.allocate(concat.pd.dst), _concat(device, [np.hstack(parts)])
    tensor, seen = _Tensor(joined), device.allocate(concat.pd.dst)
    with held_back(device, producer):
        concat.execute(srcs, joined, stream=producer)
        copy.execute([tensor], seen, stream=consumer)
    back = device.download(seen, stream=consumer)
    consumer.wait()
    assert tensor.streams == [consumer.handle]
    model.assert_same(np.asarray(back), np.hstack(parts))


def test_one_shot_functions_follow_their_inputs(device):
    a, b = _parts(5, (7, 7))
    x, y = (_Tensor(put(device, part)) for part in (a, b))
    for result, expected in [
        (primitives.concatenate([x, y], 1), np.hstack([a, b])),
        (primitives.stack([x, y], -1), np.stack([a, b], -1)),
        (primitives.stack_padded([x, y]), np.stack([a, b])),
        (primitives.reorder(x, "ba", dtype="f64"), a.astype(np.float64)),
    ]:
        assert result.device == device.device
        model.assert_same(get(device, result), expected)


def test_a_primitive_pickles_with_its_engine(device):
    parts = _parts()
    concat = pickle.loads(pickle.dumps(_concat(device, parts)))
    joined = concat.execute([put(device, part) for part in parts])
    model.assert_same(get(device, joined), np.hstack(parts))


def test_the_callers_queue_may_be_out_of_order(sycl):
    dpctl, parts = need("sycl", "dpctl"), _parts(4096)
    queue = dpctl.SyclQueue(dpctl.get_devices()[0])
    assert not queue.is_in_order
    concat, stream = _concat(sycl, parts), sycl.stream(queue)
    srcs = [sycl.upload(Memory.from_array(part), stream=stream) for part in parts]
    back = sycl.download(concat.execute(srcs, stream=stream), stream=stream)
    queue.wait()
    model.assert_same(np.asarray(back), np.hstack(parts))


@pytest.mark.parametrize(
    ("name", "module", "hidden", "advice"),
    [
        ("sycl", "dpctl", {"ONEAPI_DEVICE_SELECTOR": "!*:*"}, "pip install intel-opencl-rt"),
        ("cuda", "cuda.bindings", {"CUDA_VISIBLE_DEVICES": ""}, "Install NVIDIA's driver"),
    ],
)
def test_with_no_device_the_error_says_what_to_install(name, module, hidden, advice):
    need("nvrtc" if name == "cuda" else name, module)
    script = f"""
import numpy, primitives
try:
    primitives.get_engine({name!r})
except primitives.EngineUnavailable as error:
    print(error, primitives.concatenate([numpy.arange(2)] * 2))
"""
    said = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | hidden, text=True
    )
    assert advice in said
    assert said.endswith("[0 1 0 1]\n")
