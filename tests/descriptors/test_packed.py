"""Two elements in a byte: their sizes, and how they cross to NumPy and DLPack."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import primitives
from memory import DataType, Memory, MemoryDesc


def test_bits_are_packed_and_the_itemsize_is_not():
    sizes = {x.name: (x.bits, x.itemsize) for x in map(DataType, ("s4", "f4_e2m1", "e8m0", "f16"))}
    assert sizes == {"s4": (4, 1), "f4_e2m1": (4, 1), "e8m0": (8, 1), "f16": (16, 2)}
    assert DataType(ml_dtypes.uint4) is DataType.u4


@pytest.mark.parametrize(
    ("dims", "layout", "offset", "nbytes"),
    [((3, 3), None, 0, 5), ((3, 3), None, 1, 5), ((2,), None, 1, 2), ((3, 5), "aB4b", 0, 12)],
)
def test_rows_are_not_padded(dims, layout, offset, nbytes):
    desc = MemoryDesc(dims, "u4", layout, offset=offset)
    assert desc.nbytes == nbytes
    assert pickle.loads(pickle.dumps(desc)) == desc


def test_the_first_element_is_the_low_half_and_a_spare_half_is_zero():
    for x in np.array([1, -2, 3], np.int8), np.array([1, -2, 3], ml_dtypes.int4):
        assert primitives.reorder(x, None, dtype="s4").buffer.tobytes() == b"\xe1\x03"


def test_an_array_is_an_unpacked_copy_that_swallows_no_write():
    memory = Memory(MemoryDesc((3,), "s4", offset=1), bytearray(b"\x1f\x3e"))
    array = np.asarray(memory)
    assert (array.dtype, array.tolist()) == (ml_dtypes.int4, [1, -2, 3])
    assert not array.flags.writeable
    assert np.array(memory).flags.writeable
    with pytest.raises(ValueError, match="only be a copy"):
        np.asarray(memory, copy=False)


def test_what_cannot_be_borrowed_names_the_remedy():
    with pytest.raises(ValueError, match=r"reorder\(x\) packs it"):
        Memory.from_array(np.zeros(4, ml_dtypes.int4))
    with pytest.raises(BufferError, match=r"memory\.buffer"):
        np.from_dlpack(Memory(MemoryDesc((4,), "u4")))
