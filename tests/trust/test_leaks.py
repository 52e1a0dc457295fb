"""Memory and reference counts stay level, however many calls and shapes come.

`PRIMITIVES_TEST_LONG=1` makes it a million executions of each kind, and 100,000 shapes.
"""

import contextlib
import ctypes
import gc
import itertools
import os
import sys

import numpy as np
import pytest

import primitives
from memory import Memory, MemoryDesc
from primitives import ConcatDesc, Quantization, cache
from primitives.oneshot import plans

EXECUTIONS, SHAPES = (10**6, 10**5) if os.environ.get("PRIMITIVES_TEST_LONG") else (10**4, 2000)


class MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Each reading collects garbage, and would search all that the other tests have left."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


def footprint():
    """Python's live blocks, the bytes that malloc has handed out, and some reference counts."""
    if not (mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        pytest.skip("needs glibc's count of allocated bytes")
    mallinfo.restype = MallocInfo
    gc.collect()
    _, _, _, _, mapped, _, _, in_use, _, _ = mallinfo().counts
    return np.array([sys.getallocatedblocks(), mapped + in_use, *map(sys.getrefcount, WATCHED)])


def growth(call, times, warm_up):
    for _ in range(warm_up):
        call()
    before = footprint()
    for _ in range(times):
        call()
    return footprint() - before


A, B, OUT = np.ones((4, 3), "f4"), np.ones((4, 5), "f4"), np.ones((4, 8), "f4")
DESCS = [MemoryDesc.from_array(x) for x in (A, B)]
MEMORIES = [Memory(desc) for desc in DESCS]
CONCAT = ConcatDesc(DESCS, 1).init().build()
SCALED = ConcatDesc(DESCS, 1, src_quant=[Quantization(2), None]).init().build()
SCRATCHPAD = Memory(MemoryDesc((CONCAT.pd.scratchpad.nbytes,), "u8"))
WATCHED = A, B, OUT, A.dtype, *DESCS, *MEMORIES, MEMORIES[0].buffer, CONCAT, SCRATCHPAD


def refused(call, *arguments):
    with contextlib.suppress(ValueError):
        call(*arguments)
        pytest.fail("it was not refused")


# The second number divides the calls, for those that take Python's way.
CALLS = {
    "arrays": (lambda: CONCAT.execute([A, B], OUT), 1),
    "memories": (lambda: CONCAT.execute(MEMORIES, OUT, scratchpad=SCRATCHPAD), 1),
    "scaled": (lambda: SCALED.execute([A, B], OUT), 1),
    "allocating": (lambda: CONCAT.execute([A, B]), 1),
    "bound": (CONCAT.bind([A, B], OUT), 1),
    "one-shot": (lambda: primitives.concatenate([A, B], 1), 1),
    "one-shot cast": (lambda: primitives.stack([A, A], dtype="f8"), 1),
    "one-shot into out": (lambda: primitives.concatenate([A, B], 1, OUT), 1),
    "binding": (lambda: CONCAT.bind([A, B], OUT)(), 10),
    "DLPack": (
        lambda: Memory.from_array(np.from_dlpack(MEMORIES[0]).__dlpack__(max_version=(1, 0))),
        10,
    ),
    "refused": (lambda: refused(CONCAT.execute, [B, A], OUT), 10),
    "one-shot refused": (lambda: refused(primitives.concatenate, [A, B]), 10),
}


@pytest.mark.parametrize("kind", CALLS)
def test_executions_leave_nothing_behind(kind):
    call, rarity = CALLS[kind]
    times = EXECUTIONS // rarity
    blocks, nbytes, *references = growth(call, times, warm_up=200)
    assert blocks < 200
    assert nbytes < 8000
    assert not any(references)


def test_the_measure_sees_a_small_leak():
    kept = []
    assert growth(lambda: kept.append(object()), 1000, 0)[0] > 200
    # AddressSanitizer has a malloc of its own.
    if "libasan" not in os.environ.get("LD_PRELOAD", ""):
        assert growth(lambda: ctypes.CDLL(None).malloc(16), 1000, 0)[1] > 8000


def test_shapes_leave_nothing_behind():
    shapes = itertools.product(range(2, 70), range(2, 50), range(2, 40))

    def new_shape():
        dims = next(shapes)
        srcs = [np.zeros(dims, "u1"), np.zeros(dims, "u1", "CF"[sum(dims) % 2])]
        concat = ConcatDesc(map(MemoryDesc.from_array, srcs), 1).init().build()
        concat.bind(srcs, concat.execute(srcs))()
        primitives.concatenate(srcs, 2)

    capacity = cache.info().capacity
    cache.resize(16)
    try:
        # Each reading comes with the caches empty, since their entries differ in size.
        def many_shapes():
            for _ in range(500):
                new_shape()
            cache.clear()
            plans.forget()
            MemoryDesc._strided.cache_clear()

        blocks, nbytes, *references = growth(many_shapes, SHAPES // 500, warm_up=6)
    finally:
        cache.resize(capacity)
    assert blocks < 500
    assert nbytes < 120_000  # NumPy and malloc keep a few freed blocks of each small size.
    assert not any(references)
