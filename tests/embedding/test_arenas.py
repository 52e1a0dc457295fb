"""The caller owns the memory: arenas, nested scratchpads, raw pointers and sliding windows."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from memory import Memory, MemoryDesc, Scratchpad
from primitives import (
    ConcatDesc,
    Kernel,
    PrimitiveDesc,
    Quantization,
    ReorderDesc,
    SplitDesc,
    cache,
    register_implementation,
    testing,
)
from tests.embedding.toys import download, matrices, upload


@pytest.mark.parametrize("skew", [0, 1, 37])
def test_one_arena_serves_every_scratchpad_of_a_graph(any_engine, skew):
    descs, arrays = matrices(3, 5, 2)
    concat = ConcatDesc(descs, 1).init(any_engine)
    split = SplitDesc(concat.dst, 1, [6, 4]).init(any_engine)
    nbytes = max(concat.scratchpad.nbytes, split.scratchpad.nbytes)
    whole = upload(any_engine, np.full(skew + nbytes + 64, 0xA5, np.uint8))
    arena = whole.view(MemoryDesc((nbytes,), "u8"), byte_offset=skew)

    joined = concat.build().execute([upload(any_engine, x) for x in arrays], scratchpad=arena)
    _, right = split.build().execute(joined, scratchpad=arena)

    assert_array_equal(download(any_engine, right), np.hstack(arrays)[:, 6:])
    after = download(any_engine, whole)
    assert {*after[:skew], *after[skew + nbytes :]} == {0xA5}


@pytest.mark.parametrize("skew", [0, 1, 63])
def test_nested_slots_are_aligned_apart_and_inside(skew):
    child, empty, parent = Scratchpad(), Scratchpad(), Scratchpad()
    child.book("table", 24, 8)
    child.book("page", 100, 256)
    parent.book("flag", 1, 1)
    parent.book("child", child, 1)
    parent.book("empty", empty)
    parent.book("tail", 7)
    buffer = np.empty(skew + parent.nbytes, np.uint8)[skew:]

    outer = parent.grant(buffer)
    slots = {**child.grant(outer.pop("child")), **empty.grant(outer.pop("empty")), **outer}

    spans = sorted((slot.ptr, slot.ptr + slot.desc.nbytes) for slot in slots.values())
    edges = [buffer.ctypes.data, *np.ravel(spans), buffer.ctypes.data + buffer.size]
    assert edges == sorted(edges)
    assert (slots["table"].ptr % 8, slots["page"].ptr % 256, slots["tail"].ptr % 64) == (0, 0, 0)
    with pytest.raises(ValueError, match="sealed"):
        child.book("late", 1)


class TwoSteps(PrimitiveDesc):
    """A concat composed of a plain concat and a reorder, with a tensor between them."""

    def init(self):
        op = self.op
        self.join = ConcatDesc(op.srcs, op.axis, dtype="f32", src_quant=op.src_quant)
        self.join = self.join.init("reference" if self.engine.device == "cpu" else self.engine)
        self.pack = ReorderDesc(self.join.dst, op.dst).init(self.engine)
        self.scratchpad.book("between", self.join.dst.nbytes)
        self.scratchpad.book("join", self.join.scratchpad)
        self.scratchpad.book("pack", self.pack.scratchpad)

    def create_kernel(self):
        return TwoStepsKernel(self)


class TwoStepsKernel(Kernel):
    def __init__(self, pd):
        self.pd, self.join, self.pack = pd, pd.join.build(), pd.pack.build()

    def run(self, call):
        slots = self.pd.scratchpad.grant(call.scratchpad)
        between = slots["between"].view(self.pd.join.dst)
        self.join.execute(call.srcs, between, scratchpad=slots["join"], stream=call.stream)
        self.pack.execute(between, call.dsts, scratchpad=slots["pack"], stream=call.stream)


class Composed(ConcatDesc):
    implementations = (TwoSteps, *ConcatDesc.implementations)


def test_a_composed_primitive_books_its_childrens_scratchpads(any_engine):
    descs, _ = matrices(16, 5)
    pd = Composed(descs, 1, MemoryDesc((4, 21), "bf16", "aB8b")).init(any_engine)
    assert pd.name == "TwoSteps"
    assert pd.scratchpad["join"].nbytes == pd.join.scratchpad.nbytes > 0
    testing.check(pd)


def test_a_composed_primitive_never_gets_another_problems_scales():
    descs, arrays = matrices(2, 3)
    for scale in 2, 3:
        pd = Composed(descs, 1, src_quant=Quantization(scale)).init()
        assert_array_equal(pd.build().execute(arrays), scale * np.hstack(arrays))


def test_a_kernel_sees_its_descriptors_dims(registry):
    seen = []

    class Spy(PrimitiveDesc, Kernel):
        def init(self):
            pass

        def create_kernel(self):
            return self

        def run(self, call):
            seen.extend(np.asarray(x).shape for x in (*call.srcs, *call.dsts))

    register_implementation(ReorderDesc, Spy)
    desc = MemoryDesc((1, 6, 1), "f32")
    ReorderDesc(desc, desc).init().build().execute(np.zeros(6, "f"), np.zeros((6, 1), "f"))
    assert seen == [(1, 6, 1)] * 2


def test_a_raw_pointer_keeps_its_owner_alive_through_views_and_bindings():
    owner = (ctypes.c_float * 24)(*range(24))
    alive, desc = weakref.ref(owner), MemoryDesc((2, 3), "f32")
    whole = Memory.from_pointer(desc, ctypes.addressof(owner), ctypes.sizeof(owner), owner)
    dst = np.empty((2, 3), np.float32)
    bound = ReorderDesc(desc, desc).init().build().bind(whole.view(desc, byte_offset=72), dst)
    del owner, whole
    gc.collect()
    bound()
    assert dst.ravel().tolist() == [18, 19, 20, 21, 22, 23]
    assert alive() is not None
    del bound
    assert alive() is None


def test_one_allocation_is_carved_into_many_on_any_device(any_engine):
    descs, arrays = matrices(3, 5)
    pd = ConcatDesc(descs, 1).init(any_engine)
    block = any_engine.allocate(MemoryDesc((512,), "u8"))
    a, b, dst = (block.view(d, byte_offset=128 * i) for i, d in enumerate([*descs, pd.dst]))
    for array, memory in zip(arrays, (a, b), strict=True):
        any_engine.upload(Memory.from_array(array), memory)
    pd.build().execute([a, b], dst)
    assert (dst.device, dst.ptr) == (any_engine.device, block.ptr + 256)
    assert_array_equal(download(any_engine, block)[256:384].view("f"), np.hstack(arrays).ravel())
    with pytest.raises(ValueError, match="has 112 bytes"):
        block.view(pd.dst, byte_offset=400)


@pytest.mark.parametrize("layout", ["abcd", "acbd", "aBcd4b"])
def test_a_decode_loop_slides_one_primitive_and_plans_nothing(any_engine, layout):
    whole, token = MemoryDesc((2, 3, 40, 8), "f16", layout), MemoryDesc((2, 3, 1, 8), "f32")
    values = np.arange(whole.size, dtype=np.float32).reshape(whole.dims)
    kv = any_engine.allocate(whole)
    append = ReorderDesc(token, whole.submemory(token.dims, (0, 0, 0, 0))).init(any_engine).build()
    before = cache.info()
    for t in range(40):
        window = kv.view(whole.submemory(token.dims, (0, 0, t, 0)))
        append.execute(upload(any_engine, values[:, :, t : t + 1].copy()), window)
    assert cache.info() == before

    # A caller who describes each step anew plans nothing either.
    ReorderDesc(token, window.desc).init(any_engine)
    assert cache.info().misses == before.misses
    unpack = ReorderDesc(whole, MemoryDesc(whole.dims, "f32")).init(any_engine).build()
    assert_array_equal(download(any_engine, unpack.execute(kv)), values)
