"""What the planner decides: units, tiles and launches. No device is needed."""

import struct

import pytest

from memory import MemoryDesc
from primitives import ConcatDesc
from primitives.engines.device import moves
from primitives.engines.device.nests import INDEX_LIMIT, nests_of
from primitives.engines.device.source import Arithmetic
from primitives.engines.device.staging import bundle
from primitives.engines.device.tables import launches
from primitives.plan.loops import count
from tests.devices.support import columns, relaid, undone

_CAPACITIES = 4096, 32760


def _plan(op):
    return op.init("reference").plan


def _launches(op, phases=None):
    return launches(_plan(op), phases or [0] * len(op.srcs + op.dsts), _CAPACITIES)


@pytest.mark.parametrize(
    ("row", "phase", "width"),
    [(512, 0, 16), (520, 0, 8), (516, 0, 4), (514, 0, 2), (513, 0, 1), (512, 4, 4)],
)
def test_units_are_as_wide_as_the_destination_allows(row, phase, width):
    (launch,) = _launches(columns(8, [256, row - 256], "u8"), [0, 0, phase])
    assert launch.summary[0].endswith(f"2 moves, in units of {width} bytes")


def test_ragged_ends_do_not_narrow_a_long_run():
    (nest,) = nests_of(_plan(columns(1, [100_001], "u8")), [3, 5])
    body = max(moves.direct_moves(nest), key=lambda move: move.shape.chunks)
    assert (body.shape.width, body.dst_offset) == (16, 16)


@pytest.mark.parametrize(
    "op",
    [
        relaid((1024, 1024), "f32", "ab", "ba"),
        relaid((1024, 1024), "f16", "ab", "ba"),
        relaid((1024, 1024), "u8", "ab", "ba"),
        relaid((8, 64, 32, 32), "f32", "nchw", "nhwc"),
        relaid((8, 64, 32, 32), "f32", "nchw", "nChw16c"),
        columns(4096, [1] * 32),
        undone(columns(4096, [1] * 32)),
    ],
    ids=str,
)
def test_transposes_are_wide_and_free_of_bank_conflicts(op):
    (found,), direct = bundle(nests_of(_plan(op), [0] * 33), 100)
    (tiling,) = found.tilings()
    legs = [moves.move(*leg) for leg in tiling.filling + tiling.draining]
    swizzle = moves.best_swizzle(legs)
    assert not direct
    assert {leg.shape.width for leg in legs} == {16}
    assert {moves.conflicts(leg.shape.touches, swizzle) for leg in legs} == {1}


def test_short_rows_share_wide_units():
    (launch,) = _launches(columns(1 << 16, [3, 1], "u8"))
    assert launch.summary == [
        "16 blocks of 2 moves into shared memory and 1 out, in units of 16 bytes"
    ]


@pytest.mark.parametrize(
    ("sources", "sizes"), [(160, [4096]), (1360, [32760]), (1500, [32760, 4096])]
)
def test_launches_are_as_few_and_as_small_as_can_be(sources, sizes):
    op = ConcatDesc([MemoryDesc((1, 128), "f32")] * sources, 0)
    assert [8 * len(launch.table) for launch in _launches(op)] == sizes


def test_layouts_types_and_padding_share_one_launch():
    kinds = ("f32", "nchw"), ("u8", "nhwc"), ("bf16", "nChw8c")
    srcs = [MemoryDesc((4, 21, 14, 14), *kind) for kind in kinds]
    (launch,) = _launches(ConcatDesc(srcs, 1, MemoryDesc((4, 63, 14, 14), "f32", "nChw16c")))
    assert launch.variant is Arithmetic.IN_F32


@pytest.mark.parametrize(
    "op",
    [
        columns(1, [5 << 30, 7], "u8"),
        columns(1 << 30, [1, 2]),
        relaid((70001, 90001), "f16", "ab", "ba", "f64"),
    ],
    ids=str,
)
def test_huge_tensors_come_in_nests_that_32_bits_can_index(op):
    found = list(nests_of(_plan(op), [0] * 3))
    assert sum(nest.nbytes for nest in found) == op.dsts[0].nbytes
    for nest in found:
        assert count(nest.loops) < INDEX_LIMIT == 2**31
        for side in 1, 2:
            assert sum((loop.size - 1) * abs(loop[side]) for loop in nest.loops) < 2**31
    assert all(launch.blocks * 256 < 2**31 for launch in _launches(op))


@pytest.mark.parametrize("size", [1, 2, 3, 7, 641, 65535, 65537, 2**30 + 1, 2**31 - 1])
def test_reciprocals_divide_exactly(size):
    _, reciprocal, _, _ = struct.unpack("<IIii", moves._loop(size, 0, 0))
    top = (2**31 - 1) // size * size
    for n in 0, size - 1, size, top - 1, top, 2**31 - 1:
        assert ((n * reciprocal >> 32) + n) % 2**32 >> (size - 1).bit_length() == n // size
