"""Whatever kernels a problem gets, on any processor, it gives the reference's bytes.

`PRIMITIVES_TEST_SEEDS=1000` makes it search longer. A kernel that leaves a buffer crashes the
interpreter, and then `pytest -v` shows on which problem.
"""

import itertools
import random
import re
import signal
import sys

import numpy as np
import pytest

from memory import MemoryDesc, Quantization
from primitives import ConcatDesc, Format, ReorderDesc, SplitDesc, dequantize, quantize
from primitives.engines.cpu.engine import CpuEngine
from primitives.engines.cpu.schedule.processor import Processor
from primitives.testing.arena import Arena
from tests.cpu.fences import Fenced
from tests.cpu.problems import FAMILIES, SEEDS, problem
from tests.cpu.processes import run
from tests.cpu.processors import ENGINES, TINY


def placements(descs, rng):
    """Where each buffer starts, and in how many parts the work is done."""
    yield "against the first fence", [0] * len(descs), None
    yield "against the last fence", [-1] * len(descs), None
    skews = [(0, 1, desc.dtype.itemsize, 16, 32, 48) for desc in descs]
    yield "misaligned", [rng.choice(choices) for choices in skews], rng.choice((None, 3))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_processor_gives_the_bytes_of_the_reference(family, seed):
    op, rng = problem(family, seed), random.Random(f"{family} {seed}")
    arena = Arena(op, 0)
    slots, count = arena.srcs + arena.dsts, len(arena.srcs)
    expected = arena.fill(seed)
    before, got = expected.buffer.copy(), expected.buffer.copy()
    tensors = [slot.within(expected) for slot in slots]
    op.init("reference").build().execute(tensors[:count], tensors[count:])

    rooms = [Fenced(slot.desc) for slot in slots]
    for engine in itertools.chain(*ENGINES.values()):
        primitive = op.init(engine).build()
        for how, starts, parts in placements(op.srcs + op.dsts, rng):
            tensors = [
                room.place(before[slot.span], start)
                for room, slot, start in zip(rooms, slots, starts, strict=True)
            ]
            bound = primitive.bind(tensors[:count], tensors[count:])
            for part in reversed(bound.parts(parts)) if parts else [bound]:
                part()
            for slot, tensor in zip(slots, tensors, strict=True):
                got[slot.span] = tensor.buffer
            faults = list(arena.differences(got, expected.buffer))
            if not all(room.margins_are_untouched for room in rooms):
                faults.append("bytes next to a buffer were written")
            assert not faults, (
                f"{engine.processor}, {how} {starts[:12]}, in {parts or 1} parts: {faults[:3]}\n"
                f"{primitive.pd.explain()}"
            )


@pytest.mark.parametrize("isa", ENGINES)
@pytest.mark.parametrize(
    ("family", "kernel"),
    [
        ("runs", "runs"),
        ("runs", "streaming runs"),
        ("columns", "weave"),
        ("columns", "transpose"),
        ("transposes", "transpose along dst"),
        ("transposes", "transpose along src"),
        ("set_conflicts", "copy"),
        ("slivers", "transpose folded"),
        ("blocks", "transpose"),
        ("strides", "weave"),
        ("seams", "weave"),
        ("conversions", "convert"),
        ("conversions", "transpose"),
        ("conversions", "stream"),
        ("strides", "copy"),
    ],
)
def test_the_problems_reach_each_family_of_kernels(family, kernel, isa):
    explained = (problem(family, seed).init(e).explain() for seed in SEEDS for e in ENGINES[isa])
    assert any(re.search(rf"kernel \d+: .*\b{kernel}\b", text) for text in explained)


@pytest.mark.parametrize(("start", "stray"), [(0, -1), (-1, 100)])
def test_a_read_of_one_byte_past_a_fence_crashes(start, stray):
    script = f"""
        import ctypes, resource
        from memory import MemoryDesc
        from tests.cpu.fences import Fenced

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        memory = Fenced(MemoryDesc((100,), "u8")).place(7, {start})
        print(sum(ctypes.string_at(memory.ptr, 100)), flush=True)
        ctypes.c_uint8.from_address(memory.ptr + {stray}).value
    """
    fault = signal.SIGBUS if sys.platform == "darwin" else signal.SIGSEGV
    assert run(script, status=-fault, PYTHONFAULTHANDLER="") == "700\n"


@pytest.mark.parametrize("isa", ENGINES)
@pytest.mark.parametrize("skew", [0, 1, 16, 63])
@pytest.mark.parametrize("dims", [(1030, 2100), (257, 9000), (515, 3, 1400), (70, 130, 300)])
def test_streamed_rows_that_share_lines_are_written_whole(dims, skew, isa):
    x = np.random.default_rng(0).integers(1, 256, dims, np.uint8).T
    room = np.zeros(x.size + 192, np.uint8)
    start = 64 + (skew - room.ctypes.data) % 64
    out = room[start : start + x.size].reshape(x.shape)
    op = ReorderDesc(MemoryDesc.from_array(x), MemoryDesc.from_array(out))
    pd = op.init(CpuEngine(processor=Processor(isa, *TINY)))
    assert ", stream" in pd.explain()
    pd.build().execute(x, out)
    assert np.array_equal(out, x)
    assert np.count_nonzero(room) == x.size


@pytest.mark.parametrize("isa", ENGINES)
@pytest.mark.parametrize("rows", range(5000, 5012))
def test_a_weave_of_few_rows_to_a_vector_leaves_none_out(rows, isa):
    x = np.random.default_rng(0).integers(1, 256, (rows, 210), np.uint8)[:, ::2]
    parts = [MemoryDesc((rows, n), "u8") for n in (3, 102)]
    pd = SplitDesc(MemoryDesc.from_array(x), 1, parts).init(ENGINES[isa][0])
    assert "weave" in pd.explain()
    assert np.array_equal(pd.build().execute(x)[0], x[:, :3])


@pytest.mark.parametrize("isa", ENGINES)
def test_short_runs_go_along_the_source_where_its_lines_would_be_lost(isa):
    x = np.random.default_rng(0).random((400, 64, 8), np.float32).swapaxes(0, 1)
    op = ReorderDesc(MemoryDesc.from_array(x), MemoryDesc(x.shape, "f32"))
    pd = op.init(CpuEngine(processor=Processor(isa)))
    assert "kernel 0: copy along src" in pd.explain()
    assert np.array_equal(pd.build().execute(x), x)


@pytest.mark.parametrize("isa", ENGINES)
@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
@pytest.mark.parametrize("more", [(0, 0), (1, 0), (0, 5), (0, 8)])
def test_a_batch_of_matrices_of_a_tile_or_two(more, dtype, isa):
    sides = [64 // np.dtype(dtype).itemsize + n for n in more]
    x = np.random.default_rng(0).integers(0, 256, (50, *sides)).astype(dtype).swapaxes(1, 2)
    op = ReorderDesc(MemoryDesc.from_array(x), MemoryDesc(x.shape, x.dtype))
    assert np.array_equal(op.init(ENGINES[isa][0]).build().execute(x), x)


@pytest.mark.parametrize("isa", ENGINES)
@pytest.mark.parametrize("dtype", ["i1", "i4", "i8"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dims", [(2500, 5), (2500, 24), (2500, 70), (40, 2500)])
def test_a_lone_zero_point_among_many_scales_counts(dims, axis, dtype, isa):
    x = np.random.default_rng(0).integers(-99, 99, dims).astype(dtype)
    scales, zeros = 1 + np.arange(dims[axis]) % 3, np.zeros(dims[axis], int)
    zeros[len(zeros) // 2] = 7
    descs = MemoryDesc.from_array(x), MemoryDesc(dims, "f16")
    op = ReorderDesc(*descs, src_quant=Quantization(scales, zeros, axis))
    expected = (x - np.expand_dims(zeros, 1 - axis)) * np.expand_dims(scales, 1 - axis)
    assert np.array_equal(op.init(ENGINES[isa][0]).build().execute(x), expected)


@pytest.mark.parametrize("isa", ENGINES)
@pytest.mark.parametrize("zero", [0, 7])
@pytest.mark.parametrize("dtype", ["i1", "i8"])
def test_scales_that_run_on_from_one_short_row_to_the_next(dtype, zero, isa):
    x = np.random.default_rng(0).integers(-99, 99, (3, 1200, 5)).astype(dtype)
    blocked = ReorderDesc(MemoryDesc.from_array(x), MemoryDesc(x.shape, x.dtype, "aBc16b"))
    scales, zeros = 1 + np.arange(1200) % 7, np.where(np.arange(1200) == 1100, zero, 0)
    dst, quant = MemoryDesc(x.shape, "f32", "acb"), Quantization(scales, zeros, 1)
    op = ReorderDesc(blocked.dsts[0], dst, src_quant=quant)
    got = op.init(ENGINES[isa][0]).build().execute(blocked.init().build().execute(x))
    assert np.array_equal(got, (x - zeros[:, None]) * scales[:, None])


@pytest.mark.parametrize("isa", ENGINES)
@pytest.mark.parametrize(("channels", "step"), [(2, 3), (3, 3), (3, 4), (4, 4), (2, 2)])
@pytest.mark.parametrize("flips", [(), (0,), (1,), (0, 1)])
def test_each_channel_of_some_pixels_keeps_its_own_scale(flips, channels, step, isa):
    image = np.random.default_rng(0).integers(-128, 128, (1500, step), np.int8)
    x, scales = np.flip(image[:, :channels], flips).T, 1 + np.arange(channels)
    descs = MemoryDesc.from_array(x), MemoryDesc(x.shape, "f32")
    op = ReorderDesc(*descs, src_quant=Quantization(scales, scales - 2, 0))
    expected = (x - (scales[:, None] - 2)) * scales[:, None]
    assert np.array_equal(op.init(ENGINES[isa][0]).build().execute(x), expected)


def transposed(candidates):
    return next((x for x in candidates if "transpose" in str(x)), candidates[0])


@pytest.mark.parametrize("isa", ENGINES)
@pytest.mark.parametrize("step", [1, 2, -1])
@pytest.mark.parametrize("rows", [515, 2051])
@pytest.mark.parametrize("widths", [[1, 2, 1, 3] * 5, [2, 6] * 3, [1, 15, 7] * 30, [1] * 513])
def test_columns_of_unequal_widths_go_through_one_transpose(widths, rows, step, isa):
    engine = CpuEngine(processor=Processor(isa), choose=transposed)
    rng = np.random.default_rng(0)
    parts = [rng.integers(0, 256, (rows * abs(step), n), np.uint8)[::step] for n in widths]
    descs = list(map(MemoryDesc.from_array, parts))
    whole = MemoryDesc((rows, sum(widths)), "u8")
    joining, parting = ConcatDesc(descs, 1, whole), SplitDesc(whole, 1, descs)
    for op in joining, parting:
        assert op.init(engine).build().kernel.describe()[0].startswith("transpose")
    expected = np.concatenate(parts, 1)
    assert np.array_equal(joining.init(engine).build().execute(parts), expected)
    parting.init(engine).build().execute(~expected, parts)
    assert np.array_equal(np.concatenate(parts, 1), ~expected)


@pytest.mark.parametrize("isa", ENGINES)
@pytest.mark.parametrize("widths", [(5, 1, 9, 2, 3), (17, 14, 3), (3, 1, 1), (9, 7)])
def test_a_run_spills_only_onto_one_that_comes_later(widths, isa):
    rng = np.random.default_rng(0)
    parts = [rng.integers(1, 256, (200, n), np.uint8) for n in widths]
    room = np.zeros((200, 64), np.uint8)
    out = room[:, : sum(widths)]
    op = ConcatDesc(list(map(MemoryDesc.from_array, parts)), 1, MemoryDesc.from_array(out))
    pd = op.init(ENGINES[isa][0])
    assert "kernel 0: runs, over 200 rows in tiles" in pd.explain()
    pd.build().execute(parts, out)
    assert np.array_equal(out, np.concatenate(parts, 1))
    assert np.count_nonzero(room) == out.size


@pytest.mark.parametrize("isa", ENGINES)
@pytest.mark.parametrize("skew", [0, 16, 1, 60])
@pytest.mark.parametrize(
    ("dtype", "rows"), [("u2", 32), ("u2", 64), ("u4", 16), ("u4", 48), ("u8", 8)]
)
def test_a_few_long_rows_stream_straight_from_their_transpose(dtype, rows, skew, isa):
    src = np.random.default_rng(rows).integers(0, np.iinfo(dtype).max, (3, rows, 5003), dtype)
    room = Fenced(MemoryDesc(src.shape, src.dtype, "acb"))
    dst = room.place(np.zeros(src.nbytes, np.uint8), skew)
    engine = CpuEngine(processor=Processor(isa, last_level=1 << 18))
    primitive = ReorderDesc(MemoryDesc.from_array(src), dst.desc).init(engine).build()
    for group in primitive.kernel._groups:
        assert group.streaming
        assert [step.method for step in group.passes] == ["transpose"]
    primitive.execute(src, dst)
    assert np.array_equal(np.asarray(dst), src)
    assert room.margins_are_untouched


@pytest.mark.parametrize(("rows", "columns"), [(-1, 1), (1, -1), (-1, -1)])
def test_a_low_bit_transpose_may_flip_either_side(rows, columns):
    x = np.random.default_rng(0).standard_normal((4, 64), np.float32).T[::rows, ::columns]
    codes = quantize(x, Format("s8", (-1,)))
    expected = dequantize(quantize(x.copy(), Format("s8", (-1,))))
    assert np.array_equal(dequantize(codes, out=x), expected)


@pytest.mark.parametrize("isa", ENGINES)
def test_a_row_too_wide_for_a_tile_is_parted(isa):
    rng = np.random.default_rng(0)
    parts = [rng.integers(0, 256, (9, 1 + i % 40), np.uint8) for i in range(3000)]
    op = ConcatDesc(list(map(MemoryDesc.from_array, parts)), 1)
    primitive = op.init(ENGINES[isa][0]).build()
    assert len(primitive.kernel.describe()) > 1
    assert np.array_equal(primitive.execute(parts), np.concatenate(parts, 1))
