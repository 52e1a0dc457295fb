"""The tiles, passes and streaming that the scheduler chooses, where another choice is a cliff."""

import math
import re

import numpy as np
import pytest

from memory import MemoryDesc
from primitives import ConcatDesc, ReorderDesc
from primitives.engines.cpu.engine import CpuEngine
from primitives.engines.cpu.schedule.processor import Processor
from primitives.engines.cpu.schedule.tiling import MAX_TILE
from tests.cpu.processors import ENGINES

needs_avx2 = pytest.mark.skipif("avx2" not in ENGINES, reason="the prices are those of AVX2")


def kernels(op, processor):
    return "\n".join(op.init(CpuEngine(processor=processor)).build().kernel.describe())


def loop_groups(op, processor=None):
    return op.init(CpuEngine(processor=processor or Processor("portable"))).build().kernel._groups


def loop_group(op):
    (group,) = loop_groups(op)
    return group


@pytest.mark.parametrize("isa", ENGINES)
def test_the_cheapest_candidate_runs_and_the_others_are_shown(isa):
    dims = 512, 256, 3, 3
    op = ReorderDesc(MemoryDesc(dims, "u8", "OIhw4i16o4i"), MemoryDesc(dims, "u8", "oihw"))
    (group,) = op.init(ENGINES[isa][0]).build().kernel.describe()
    listed = re.findall(r"candidate \d+: (.*): (\d+) cycles \(.*moves.*calls", group)
    cycles = [int(n) for _, n in listed]
    assert cycles == sorted(cycles)
    assert len(listed) > 2
    assert any(" + " in kernels for kernels, _ in listed)
    assert group.startswith(listed[0][0].split(" + ")[0])


def test_a_large_l2_does_not_cut_a_tiles_contiguous_loop():
    src = MemoryDesc((4, 319, 5, 202), "f32")
    op = ReorderDesc(src, MemoryDesc(src.dims, "f32", "badc"))
    assert "202 rows" not in kernels(op, Processor("portable", 48 << 10, 2 << 20, 300 << 20))


def test_runs_of_16_bytes_stream_by_way_of_the_staging_buffer():
    src = MemoryDesc((64, 256, 24, 24), "bf16", "acdb")
    op = ReorderDesc(src, MemoryDesc(src.dims, "bf16", "aBcd8b"))
    assert ", stream" in kernels(op, Processor("portable"))


@pytest.mark.parametrize("isa", ENGINES)
def test_rows_that_crowd_a_set_are_staged_unless_their_tiles_have_a_buffer(isa):
    def is_staged(dtype):
        src = MemoryDesc((8192, 192), dtype)
        op = ReorderDesc(src, MemoryDesc(src.dims, dtype, "ba"))
        return bool(re.match(r"transpose[a-z ]*, copy", kernels(op, Processor(isa))))

    assert is_staged("f32")
    assert is_staged("u8") == (isa == "avx512")


def test_threads_part_a_small_transpose_between_the_rows_that_it_writes():
    src = MemoryDesc((512, 192), "f32")
    group = loop_group(ReorderDesc(src, MemoryDesc(src.dims, "f32", "ba")))
    assert group.counts == (192,)


def test_gaps_that_no_neighbour_fills_do_not_keep_a_tile_to_one_row():
    view = MemoryDesc.from_array(np.empty((3, 640, 640), np.float32)[:, ::2, ::2])
    assert {group.counts for group in loop_groups(ConcatDesc([view] * 4, 0))} == {(960,)}


def test_a_broadcast_is_gathered_once_for_a_tile():
    x = np.broadcast_to(np.arange(512, dtype=np.uint16).reshape(64, 8)[:, :3], (5000, 64, 3))
    op = ReorderDesc(MemoryDesc.from_array(x), MemoryDesc(x.shape, "u16"))
    assert len(loop_group(op).passes) == 2
    assert np.array_equal(op.init().build().execute(x), x)


def test_a_slow_move_weighs_more_than_its_bytes():
    src = MemoryDesc((512, 512), "u8")
    group = loop_group(ReorderDesc(src, MemoryDesc(src.dims, "u8", "ba")))
    assert math.prod(group.counts) * group.row_bytes > src.nbytes


def test_the_weight_of_the_largest_problems_does_not_overflow():
    src = MemoryDesc((2**30, 2**31), "u8")
    op = ReorderDesc(src, MemoryDesc(src.dims, "u8", "ba"))
    assert "transpose" in kernels(op, Processor("portable"))


def test_a_crowded_last_level_is_bypassed_sooner():
    server = Processor("portable", 48 << 10, 2 << 20, 300 << 20)
    src = MemoryDesc((2048, 2048), "f32")
    for dst in ("f32", "ab"), ("f32", "ba"), ("s32", "ab"):
        op = ReorderDesc(src, MemoryDesc(src.dims, *dst))
        assert "stream" in kernels(op, server)
        assert "stream" not in kernels(op, server._replace(last_level=48 << 20))


def test_a_broadcast_counts_once_against_the_cache():
    dst, small = MemoryDesc((768, 1024), "f32"), Processor("portable", last_level=4 << 20)
    assert "stream" in kernels(ReorderDesc(dst, dst), small)
    assert "stream" not in kernels(ReorderDesc(MemoryDesc(dst.dims, "f32", (0, 1)), dst), small)


def test_a_splat_into_whole_lines_streams_from_the_buffer():
    src, small = MemoryDesc((20_000, 64), "f32", (1, 0)), Processor("portable", last_level=1 << 16)
    assert kernels(ReorderDesc(src, MemoryDesc(src.dims, "f32")), small).startswith("weave, stream")


def test_a_narrowing_streams_only_out_of_order():
    src, small = MemoryDesc((2048, 2048), "f32"), Processor("portable", last_level=1 << 20)
    assert "stream" not in kernels(ReorderDesc(src, MemoryDesc(src.dims, "f16")), small)
    assert "stream" in kernels(ReorderDesc(src, MemoryDesc(src.dims, "f16", "ba")), small)


def test_rows_that_share_one_set_are_written_from_the_buffer():
    def passes(rows):
        src = MemoryDesc((rows, 384), "f32")
        group = loop_group(ReorderDesc(src, MemoryDesc(src.dims, "f32", "ba")))
        return [step.method for step in group.passes]

    assert passes(1024) == ["transpose", "copy"]
    assert passes(1040) == ["transpose"]


@pytest.mark.parametrize("isa", ENGINES)
def test_narrow_vectors_do_not_keep_a_conversion_from_its_transpose(isa):
    src = MemoryDesc((64, 2048), "f32")
    op = ReorderDesc(src, MemoryDesc(src.dims, "bf16", "ba"))
    assert "transpose" in kernels(op, Processor(isa))


def test_converted_channels_are_woven_with_their_padding():
    src = MemoryDesc((2, 4, 96, 96), "u8")
    passes = loop_group(ReorderDesc(src, MemoryDesc(src.dims, "s8", "aBcd8b"))).passes
    assert (passes[-1].method, len(passes[-1].arguments[0])) == ("weave", 2)


def test_a_long_splat_is_not_transposed():
    src = MemoryDesc((4096, 192), "f32", (1, 0))
    passes = loop_group(ReorderDesc(src, MemoryDesc(src.dims, "f32"))).passes
    assert {step.method for step in passes} == {"weave"}


@pytest.mark.parametrize("isa", ENGINES)
def test_a_remainder_does_not_crowd_a_transpose_out_of_the_buffer(isa):
    src = MemoryDesc((5510, 2894), "u8")
    op = ReorderDesc(src, MemoryDesc(src.dims, "s8", "ba"))
    groups = loop_groups(op, Processor(isa, 32 << 10, 512 << 10, 32 << 20))
    methods = [step.method for group in groups for step in group.passes]
    assert methods.count("transpose") == methods.count("convert")


@pytest.mark.parametrize("isa", ENGINES)
def test_a_conversion_is_not_given_the_long_tile_of_its_narrow_remainder(isa):
    src = MemoryDesc((1455, 258, 3, 3), "bf16")
    op = ReorderDesc(src, MemoryDesc(src.dims, "f8_e4m3", "aBcd16b"))
    groups = loop_groups(op, Processor(isa, 32 << 10, 512 << 10, 32 << 20))
    largest = max(groups, key=lambda group: math.prod(group.counts) * group.row_bytes)
    assert largest.tile * 256 * 9 * 2 <= MAX_TILE


@pytest.mark.parametrize("isa", ENGINES)
def test_a_flipped_row_is_transposed_in_one_pass(isa):
    src = MemoryDesc((9000, 48), "bf16", (48, -1), offset=47)
    (group,) = loop_groups(ReorderDesc(src, MemoryDesc(src.dims, "bf16", "ba")), Processor(isa))
    assert [step.method for step in group.passes] == ["transpose"]


@needs_avx2
def test_the_more_runs_a_row_has_the_longer_they_must_be_to_go_row_by_row():
    def is_tiled(sources, nbytes):
        op = ConcatDesc([MemoryDesc((1024, nbytes), "u8")] * sources, 1)
        return "tiles" in kernels(op, Processor("avx2"))

    assert [is_tiled(n, 64) for n in (2, 16, 24)] == [False, False, True]
    assert [is_tiled(n, 160) for n in (24, 40)] == [False, True]
    assert not is_tiled(300, 256)


@needs_avx2
def test_small_matrices_are_woven_whole():
    src = MemoryDesc((40_000, 3, 5), "f32")
    (group,) = loop_groups(ReorderDesc(src, MemoryDesc(src.dims, "f32", "acb")), Processor("avx2"))
    assert [(step.method, step.arguments[3]) for step in group.passes] == [("weave", 2)]


@needs_avx2
def test_more_sources_than_a_set_has_ways_are_not_woven():
    def kernel(sources):
        return kernels(ConcatDesc([MemoryDesc((65536, 3), "u8")] * sources, 1), Processor("avx2"))

    assert kernel(8).startswith("weave")
    assert not kernel(12).startswith("weave")


@needs_avx2
def test_narrow_loads_down_rows_that_share_a_set_are_staged():
    src = MemoryDesc((256, 1024), "f32")
    op = ReorderDesc(src, MemoryDesc(src.dims, "f32", "ba"))
    assert kernels(op, Processor("avx2", l2=512 << 10)).startswith("copy, transpose")


@needs_avx2
def test_a_broadcast_does_not_hide_the_cheapest_pair():
    src = MemoryDesc((128, 768, 3, 3), "bf16", (6912, 0, 0, 768))
    op = ReorderDesc(src, MemoryDesc(src.dims, "bf16", "cdba"))
    assert kernels(op, Processor("avx2", l2=512 << 10)).startswith("weave, copy")


def test_small_savings_on_many_sources_add_up():
    src = MemoryDesc((1, 3, 8, 8), "u8")
    op = ConcatDesc([src] * 64, 0, MemoryDesc((64, 3, 8, 8), "f32", "nhwc"))
    methods = {step.method for group in loop_groups(op) for step in group.passes}
    assert methods > {"convert"}
