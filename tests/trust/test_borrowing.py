"""Whatever becomes of a buffer after `bind()`, the call is right or refused."""

import gc
import mmap

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import primitives
from memory import Memory, MemoryDesc
from primitives import ReorderDesc
from tests.cpu.processes import run

# The system takes back a block as large as this when it is freed, so a later access is a crash.
SIZE = 40 << 20
BYTES = MemoryDesc((SIZE,), "u8")

VIEWS = {
    "itself": lambda x: x,
    "a slice": lambda x: x[:][:],
    "a subclass": lambda x: x.view(np.recarray),
    "as_strided": as_strided,
    "frombuffer": lambda x: np.frombuffer(x, np.uint8),
    "a memoryview": lambda x: Memory(BYTES, memoryview(x)),
    "a memory": lambda x: np.asarray(Memory.from_array(x)),
}


@pytest.fixture
def copy(engine):
    return ReorderDesc(BYTES, BYTES).init(engine).build()


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("engine", ["cpu"])
def test_a_bound_array_is_not_resized_until_the_binding_is_gone(copy, view):
    src, dst = np.ones(SIZE, np.uint8), np.zeros(SIZE, np.uint8)
    bound = copy.bind(VIEWS[view](src), VIEWS[view](dst))
    for array in src, dst:
        with pytest.raises(ValueError, match="cannot resize"):
            array.resize(1, refcheck=False)
    bound()
    assert dst.all()
    del bound
    src.resize(1, refcheck=False)


def test_a_bound_array_may_be_dropped_or_reshaped(copy):
    src, dst = np.ones(SIZE, np.uint8), np.zeros(SIZE, np.uint8)
    srcs = [src]
    bound = copy.bind(srcs, dst)
    src.resize((2, SIZE // 2))
    dst.resize((SIZE // 4, 4))
    srcs.clear()
    del src
    gc.collect()
    bound()
    assert dst.all()


@pytest.mark.parametrize(
    ("make", "free"), [(bytearray, bytearray.clear), (lambda n: mmap.mmap(-1, n), mmap.mmap.close)]
)
def test_the_buffer_under_a_bound_array_is_not_freed(copy, make, free):
    buffer = make(SIZE)
    bound = copy.bind(np.ones(SIZE, np.uint8), np.ndarray(SIZE, np.uint8, buffer))
    with pytest.raises(BufferError):
        free(buffer)
    bound()
    assert buffer[SIZE - 1] == 1
    del bound
    free(buffer)


@pytest.mark.parametrize("nbytes", [0, 2 * SIZE])
def test_a_tensor_whose_storage_has_moved_is_refused(torch, copy, nbytes):
    tensor, dst = torch.ones(SIZE, dtype=torch.uint8), np.zeros(SIZE, np.uint8)
    bound, memory = copy.bind(tensor, dst), Memory.from_array(tensor).view(BYTES)
    uses = bound, *bound.parts(2), memory.__array__, memory.__dlpack__
    tensor.untyped_storage().resize_(nbytes)
    for use in *uses, lambda: copy.execute(memory, dst):
        with pytest.raises(ValueError, match="storage was resized"):
            use()
    assert not dst.any()


def test_a_bound_tensor_may_take_another_storage(torch, copy):
    tensor, dst = torch.ones(SIZE, dtype=torch.uint8), np.zeros(SIZE, np.uint8)
    bound = copy.bind(tensor, dst)
    tensor.set_()
    bound()
    assert dst.all()


@pytest.mark.usefixtures("torch")
def test_pytorch_is_refused_the_negative_strides_that_would_abort_it():
    script = """
        import numpy as np, pytest, torch
        from memory import Memory, MemoryDesc
        x = np.arange(6).reshape(2, 3)
        for copy in None, False, True:
            with pytest.raises(BufferError, match="negative stride"):
                torch.from_dlpack(Memory.from_array(x[::-1]), copy=copy)
        for dims in (1, 3), (2, 0):
            print(torch.from_dlpack(Memory(MemoryDesc(dims, "u8", (-3, 1)))).tolist())
    """
    assert run(script) == "[[0, 0, 0]]\n[[], []]\n"


@pytest.mark.parametrize("join", [primitives.concatenate, primitives.stack])
def test_an_argument_that_resizes_the_inputs_while_it_is_read(join):
    arrays = [np.ones(4, np.uint8), np.ones(4, np.uint8)]

    class Meddler:
        @property
        def dtype(self):
            for array in arrays:
                array.resize(SIZE, refcheck=False)
            return np.dtype(np.uint8)

    assert np.array_equal(join(arrays, dtype=Meddler()), getattr(np, join.__name__)(arrays))


@pytest.mark.parametrize("first", [0, 2])
def test_a_tensor_whose_storage_is_gone_is_refused(first):
    tensor = pytest.importorskip("torch").ones(4, 8)[first:]
    tensor.untyped_storage().resize_(0)
    for call in lambda: primitives.reorder(tensor, "ba"), lambda: Memory.from_array(tensor):
        with pytest.raises(ValueError, match="storage"):
            call()
