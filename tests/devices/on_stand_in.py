"""Tests that need the stand-in driver itself. `test_stand_in.py` runs them."""

import ctypes
import os
import weakref

import numpy as np
import pytest
from cuda.bindings import driver, nvrtc

from memory import MemoryDesc
from primitives import ConcatDesc, EngineUnavailable, get_engine, testing
from primitives.engines.device.cuda import CudaEngine
from primitives.engines.device.source import THREADS, VARIANTS, Arithmetic
from tests import model
from tests.devices import stand_in
from tests.devices.support import columns, get, held_back, put

_CALLS = ctypes.c_long.in_dll(ctypes.CDLL(os.environ[stand_in.VARIABLE]), "stand_in_calls")


def test_every_kind_of_operation_goes_through_the_driver(cuda, monkeypatch):
    """The kit passes over what an engine refuses, so this also looks at what was launched."""
    launched, launcher = [], cuda._launcher
    monkeypatch.setattr(cuda, "_launcher", lambda *x: (launched.append(x[0]), launcher(*x))[1])
    testing.check_engine(cuda, count=24)
    builds = {key for key, program in cuda._programs.items() if program in launched}
    assert {variant for variant, indexed in builds if not indexed} == set(VARIANTS)
    assert {indexed for _, indexed in builds} == {False, True}


def test_each_device_works_in_its_own_context(cuda):
    second, x = get_engine("cuda", device=1), model.random_values((8, 3), "s32")
    concat = columns(8, [3, 3], "s32").init(second).build()
    # As if another library had left the first device current.
    joined = cuda._context.within(lambda: get(second, concat.execute([put(second, x)] * 2)))
    model.assert_same(joined, np.hstack([x, x]))
    with pytest.raises(ValueError, match="not in the primary context of cuda:1"):
        second.stream(cuda.stream())


@pytest.mark.parametrize(("has_stream", "expected"), [(False, 4), (True, 5)])
def test_a_bound_call_makes_few_calls_to_the_driver(cuda, has_stream, expected):
    concat, stream = columns(8, [3, 5]).init(cuda).build(), cuda.stream() if has_stream else None
    *srcs, dst = map(cuda.allocate, concat.pd.srcs + concat.pd.dsts)
    call, counts = concat.bind(srcs, dst, stream=stream), []
    cuda._ledger.drain()
    for _ in range(9):  # The sweeper may make calls meanwhile.
        before = _CALLS.value
        call()
        counts.append(_CALLS.value - before)
    assert min(counts) == expected


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("ARCHITECTURE", 61, "device 0 is sm_61, but the kernel needs sm_70"),
        ("ARCHITECTURE", 990, r"sm_990, which NVRTC 1\d\.\d+ cannot target. Run pip install --upg"),
        ("VERSION", 12000, r"driver for CUDA 12.0. Install NVIDIA's driver for .* or later$"),
    ],
)
def test_an_unfit_machine_is_refused_with_the_remedy(monkeypatch, setting, value, message):
    monkeypatch.setenv(f"STAND_IN_{setting}", str(value))
    with pytest.raises(EngineUnavailable, match=message):
        CudaEngine()


@pytest.mark.parametrize(("setting", "value"), [("ARCHITECTURE", 70), ("VERSION", 12080)])
def test_an_older_machine_takes_cuda_12(monkeypatch, setting, value):
    monkeypatch.setenv(f"STAND_IN_{setting}", str(value))
    if nvrtc.nvrtcVersion()[1] == 12:
        assert CudaEngine()._program(Arithmetic.NO_ARITHMETIC)
    else:
        with pytest.raises(EngineUnavailable, match=r"pip install 'tensor-primitives\[cuda12\]'"):
            CudaEngine()


def test_the_pytorch_integration_holds_no_tensor(cuda):
    """Here a tensor of the processor's can pass for one of the device's."""
    torch = pytest.importorskip("torch")
    from primitives.integrations.torch.kernels import enqueue

    srcs, dst = [torch.ones(4), torch._neg_view(torch.ones(4))], torch.zeros(8)
    op, stream = ConcatDesc([MemoryDesc((4,), "f32")] * 2, 0), cuda.stream()
    storages = [weakref.ref(x.untyped_storage()) for x in (*srcs, dst)]
    op.init(cuda).build()
    with held_back(cuda, stream):
        enqueue(op, srcs, [dst], cuda, stream.handle)
        assert dst.tolist() == [1] * 4 + [-1] * 4
        del srcs, dst
        assert cuda._ledger._pending
        assert not any(ref() for ref in storages)
    stream.wait()


def test_the_stand_in_refuses_what_a_driver_does(cuda):
    call, table = cuda._context.call, np.zeros(512, np.uint64)
    kernel, live = cuda._program(Arithmetic.NO_ARITHMETIC)[4096], cuda.stream()
    parameters, memory = np.array([table.ctypes.data]), cuda.allocate(MemoryDesc((4,), "u8"))

    def launch(blocks, on, context=cuda._context):
        arguments = blocks, 1, 1, THREADS, 1, 1, 0, on, parameters.ctypes.data, 0
        return context.within(driver.cuLaunchKernel, kernel, *arguments)[0].name

    assert driver.cuMemAlloc(4)[0].name == "CUDA_ERROR_INVALID_CONTEXT"
    assert launch(0, live.handle) == launch(2**31, live.handle) == "CUDA_ERROR_INVALID_VALUE"
    assert launch(1, live.handle + 1) == "CUDA_ERROR_INVALID_HANDLE"
    assert launch(1, 1, get_engine("cuda", device=1)._context) == "CUDA_ERROR_INVALID_HANDLE"
    with pytest.raises(RuntimeError, match="INVALID_VALUE"):
        call(driver.cuMemsetD8Async, memory.ptr, 0, 5, live.handle)

    strict = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
    call(driver.cuStreamBeginCapture, live.handle, strict)
    driver.cuCtxPushCurrent(cuda._context.handle)
    assert driver.cuMemAlloc(4)[0].name == "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"
    driver.cuCtxPopCurrent()
    with pytest.raises(RuntimeError, match="CAPTURE_INVALIDATED"):
        call(driver.cuStreamEndCapture, live.handle)
