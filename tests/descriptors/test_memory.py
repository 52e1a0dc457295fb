"""Memory over its own and over borrowed bytes, and whether two of them overlap."""

import gc
import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory import Memory, MemoryDesc
from primitives.runtime import aliasing
from tests import model, strategies

MATRIX = MemoryDesc((3, 4), "s16")


@pytest.mark.parametrize("size", [1, 63, 1000, 1 << 20])
def test_its_own_allocation_is_zeroed_and_aligned(size):
    memory = Memory(MemoryDesc((size,), "u8"))
    assert (memory.ptr % 64, memory.device) == (0, "cpu")
    assert (memory.buffer.dtype, memory.buffer.shape) == (np.uint8, (size,))
    assert not memory.buffer.any()


@pytest.mark.parametrize("kind", [bytearray, memoryview, np.asarray])
def test_it_borrows_without_a_copy_or_a_write(kind):
    storage = bytearray(b"\x07" * 100)
    buffer = storage if kind is bytearray else kind(memoryview(storage))
    memory = Memory(MemoryDesc((1, 3, 2), "u8", "aBc16b"), buffer)
    assert storage == b"\x07" * 100
    memory.buffer[99] = 1
    assert storage[99] == 1


@given(strategies.descs(plain=True))
def test_arrays_and_memories_view_each_other(desc):
    memory = model.random_memory(desc)
    array = np.asarray(memory)
    model.assert_same(array, model.unpack(memory))
    back = Memory.from_array(array)
    assert back.desc.matches(desc)
    assert not desc.size or back.origin == memory.origin


def test_it_keeps_what_it_borrows_alive():
    memory = Memory.from_array(np.arange(100_000)[::-2])
    gc.collect()
    np.full(100_000, -1)
    assert np.array_equal(memory, np.arange(100_000)[::-2])


def test_a_view_shares_the_bytes():
    memory = Memory.from_array(np.arange(12, dtype=np.int16).reshape(3, 4))
    column = memory.view(MATRIX.submemory((3, 1), (0, 2)))
    shifted = memory.view(MemoryDesc((2,), "s16"), byte_offset=20)
    np.asarray(column)[2] = -1
    assert np.asarray(shifted).tolist() == [-1, 11]
    with pytest.raises(ValueError, match=r"has 2 bytes, but .* needs 4"):
        memory.view(shifted.desc, byte_offset=22)


def test_a_pointer_is_borrowed_too():
    owner = np.arange(12, dtype=np.int16)
    memory = Memory.from_pointer(MATRIX, owner.ctypes.data, owner=owner)
    assert np.shares_memory(np.asarray(memory), owner)
    with pytest.raises(ValueError, match="no range of addresses"):
        Memory.from_pointer(MATRIX, 0)


def test_a_pickle_holds_the_layout_and_the_values():
    memory = model.random_memory(MemoryDesc((2, 5, 3), "bf16", "aBc4b", offset=3))
    twin = pickle.loads(pickle.dumps(memory))
    assert twin.desc == memory.desc
    model.assert_same(model.unpack(twin), model.unpack(memory))


@pytest.mark.parametrize(
    ("buffer", "error", "cause"),
    [
        (bytearray(23), ValueError, r"has 23 bytes, but .* needs 24"),
        (np.zeros(48, np.uint8)[::2], ValueError, "not contiguous"),
        (np.zeros(24, object), TypeError, "holds objects"),
        ([0] * 24, TypeError, "list"),
    ],
)
def test_a_buffer_that_cannot_hold_it_is_refused(buffer, error, cause):
    with pytest.raises(error, match=cause):
        Memory(MATRIX, buffer)


def test_a_blocked_tensor_is_no_array():
    with pytest.raises(ValueError, match="blocked"):
        np.asarray(Memory(MemoryDesc((2, 8), "f32", "aB4b")))


@st.composite
def windows(draw, parent):
    """A strided slice of an array, of either direction in each dim."""
    index = []
    for n in parent.shape:
        start = draw(st.integers(0, n - 1))
        index.append(slice(start, start + draw(st.integers(1, 3)), draw(st.integers(1, 2))))
    return parent[tuple(index)][:: draw(st.sampled_from((1, -1)))]


@given(st.data())
def test_overlap_among_windows_is_found_exactly(data):
    buffer = np.zeros(130, np.int16)
    parents = buffer[:120].reshape(3, 5, 8), buffer[5:125].reshape(3, 5, 8), buffer.reshape(10, 13)
    arrays = data.draw(st.lists(st.one_of(*map(windows, parents)), min_size=2, max_size=8))
    pairs = itertools.combinations(range(len(arrays)), 2)
    sharing = [(i, j) for i, j in pairs if np.shares_memory(arrays[i], arrays[j])]
    assert aliasing.find_overlap([Memory.from_array(x) for x in arrays]) in (sharing or [None])


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_windows_side_by_side_are_not_compared_pair_by_pair(axis, monkeypatch):
    parent = np.zeros([200 if dim == axis else 3 for dim in range(3)], np.float32)
    memories = [Memory.from_array(x) for x in np.split(parent, 200, axis)]
    compared = []
    monkeypatch.setattr(aliasing, "overlap", lambda *pair: compared.append(pair))
    aliasing.find_overlap(memories)
    assert len(compared) < 200


def test_a_blocked_memory_gives_its_own_descriptor():
    desc = MemoryDesc((2, 5), "u8", "aB4b")
    assert MemoryDesc.from_array(Memory(desc)) == desc
