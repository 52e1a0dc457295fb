"""DLPack in both directions, with NumPy and PyTorch on the other side."""

import gc
import threading
import weakref

import numpy as np
import pytest

from memory import DataType, Memory, MemoryDesc
from memory.interop import _exchange, buffers, dlpack
from primitives import ReorderDesc
from tests.strategies import BYTE_TYPES

NUMPY_TYPES = [t for t in DataType if t.numpy.isbuiltin == 1]


class Producer:
    """Offers DLPack and nothing else."""

    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


class LegacyProducer:
    def __init__(self, x):
        self.x, self.__dlpack_device__ = x, x.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.x.__dlpack__(stream=stream)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def copier(dims, dtype):
    return ReorderDesc(MemoryDesc(dims, dtype), MemoryDesc(dims, dtype)).init().build()


@pytest.mark.parametrize("wrap", [Producer, LegacyProducer, lambda x: x.__dlpack__()])
@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_views_cross_both_ways_without_a_copy(dtype, wrap):
    base = np.arange(60).astype(dtype.numpy).reshape(3, 4, 5)
    for x in base, base.T, base[1:, ::-2, 3:], base[:, :0], base[2, 1, 1, ...]:
        memory = Memory.from_array(wrap(x))
        assert memory.desc.matches(MemoryDesc.from_array(x))
        back = np.from_dlpack(memory)
        np.testing.assert_array_equal(back, np.atleast_1d(x), strict=True)
        assert not x.size or back.ctypes.data == memory.origin == x.ctypes.data


@pytest.mark.parametrize("dtype", BYTE_TYPES)
def test_every_type_crosses_to_pytorch_and_back(torch, dtype):
    x = np.arange(12).astype(dtype.numpy).reshape(3, 4)[1:, 1:].T
    tensor = torch.from_dlpack(Memory.from_array(x))
    assert tensor.dtype == getattr(torch, dtype.numpy.name)
    assert (tensor.data_ptr(), tensor.stride()) == (x.ctypes.data, (1, 4))
    np.testing.assert_array_equal(np.asarray(Memory.from_array(tensor)), x, strict=True)
    np.testing.assert_array_equal(dlpack.host_array(tensor), x, strict=True)
    assert dlpack.host_array(tensor).ctypes.data == x.ctypes.data


def test_tensors_are_arguments_of_execute(torch):
    src = torch.arange(6.0).reshape(2, 3)
    dst = torch.empty(3, 2, dtype=torch.bfloat16).T
    op = ReorderDesc(MemoryDesc((2, 3), "f32"), MemoryDesc((2, 3), "bf16", "ba"))
    assert op.init().build().execute(src, dst) is dst
    assert torch.equal(dst, src.bfloat16())


def test_lazy_views_are_read_by_value_and_never_written(torch):
    z = torch.tensor([1 + 2j, 3 - 4j])
    for lazy, values in (z.conj(), [1 - 2j, 3 + 4j]), (z.conj().imag, [-2, 4]):
        assert dlpack.host_array(lazy) is None
        memory = Memory.from_array(lazy)
        assert np.asarray(memory).tolist() == values
        with pytest.raises(ValueError, match="the destination is read-only"):
            copier((2,), memory.desc.dtype).execute(Memory(memory.desc), lazy)


def test_what_pytorch_cannot_lend_is_refused(torch):
    for tensor, reason in [
        (torch.ones(2, requires_grad=True), "detach"),
        (torch.ones(2).to_sparse(), "layout"),
        (torch.empty(2, device="meta"), "meta"),
        (torch._efficientzerotensor(2), "no storage"),
        (torch.empty(2, dtype=torch.float8_e4m3fnuz), "type 11 with 1 x 8 bits"),
    ]:
        assert dlpack.host_array(tensor) is None
        with pytest.raises(ValueError, match=f"the source: .*{reason}"):
            copier((2,), "f32").execute(tensor)


def test_the_read_only_flag_crosses_both_ways():
    x = np.zeros(4, np.float32)
    x.flags.writeable = False
    memory = Memory.from_array(Producer(x))
    with pytest.raises(ValueError, match="the destination is read-only"):
        copier((4,), "f32").execute(np.ones(4, np.float32), Producer(x))
    assert not np.from_dlpack(memory).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        memory.__dlpack__()


def test_a_copy_is_made_only_on_request_and_is_no_destination():
    x = np.arange(4.0)
    memory = Memory.from_array(x[::-1])
    assert np.shares_memory(np.from_dlpack(memory, copy=False), x)
    copy = np.from_dlpack(memory, copy=True)
    assert not np.shares_memory(copy, x)
    assert copy.tolist() == [3, 2, 1, 0]
    assert Memory.from_array(memory.__dlpack__(max_version=(1, 0), copy=True)).readonly


@pytest.mark.parametrize(
    "borrow",
    [
        lambda x: Memory.from_array(Producer(x)).buffer[1:],
        lambda x: Memory.from_array(LegacyProducer(x)),
        lambda x: np.from_dlpack(Memory.from_array(x)),
        lambda x: np.from_dlpack(LegacyProducer(Memory.from_array(x))),
        lambda x: Memory.from_array(x).__dlpack__(),
        lambda x: Memory.from_array(x).__dlpack__(max_version=(1, 0)),
    ],
)
def test_the_owner_lives_as_long_as_its_borrower(borrow):
    x = np.arange(8.0)
    owner, borrowers = weakref.ref(x), [borrow(x)]
    del x
    gc.collect()
    assert owner() is not None
    thread = threading.Thread(target=borrowers.clear)
    thread.start()
    thread.join()
    assert owner() is None


def test_a_capsule_serves_once():
    capsule = np.zeros(2).__dlpack__()
    Memory.from_array(capsule)
    with pytest.raises(ValueError, match="has been used"):
        Memory.from_array(capsule)


def test_what_cannot_be_lent_is_refused():
    plain = Memory(MemoryDesc((4,), "f32"))
    with pytest.raises(BufferError, match="blocked"):
        np.from_dlpack(Memory(MemoryDesc((4, 4), "f32", "aB4b")))
    with pytest.raises(BufferError, match="not on device"):
        plain.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="stream"):
        plain.__dlpack__(stream=5)
    with pytest.raises(TypeError, match="or a DLPack tensor, not list"):
        Memory.from_array([1.0])
    with pytest.raises(ValueError, match="device type 8"):
        Memory.from_array(_exchange.make_capsule(plain, 64, (8, 0), (2, 32, 1), (4,), (1,), 0))


@pytest.mark.parametrize(("device", "numbers"), [("cuda:1", (2, 1)), ("sycl:0", (14, 0))])
def test_device_memory_crosses_behind_its_engines_fence(monkeypatch, device, numbers):
    streams = []
    monkeypatch.setitem(buffers.FENCES, device, streams.append)
    desc = MemoryDesc((2, 3), "bf16", (-3, 1), offset=3)
    lender = Memory.from_pointer(desc, 4096, device=device)
    borrower = Memory.from_array(lender, stream=77)
    assert (lender.__dlpack_device__(), streams) == (numbers, [77])
    assert (borrower.desc, borrower.device, borrower.ptr) == (desc, device, 4096)


def test_a_host_producer_is_told_no_stream():
    assert Memory.from_array(Producer(np.zeros(2)), stream=77).device == "cpu"
