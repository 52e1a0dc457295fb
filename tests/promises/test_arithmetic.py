"""Conversions and quantization, to the bit."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from memory import DataType, MemoryDesc, Quantization
from primitives import ConcatDesc, ReorderDesc
from tests import model
from tests.ops.harness import check
from tests.strategies import BYTE_TYPES, REAL_TYPES

NARROW = [dtype for dtype in REAL_TYPES if dtype.itemsize <= 2]
WIDE = [dtype for dtype in REAL_TYPES if dtype.itemsize > 2]


def moved(x, to, engine, tag=None, **quants):
    op = ReorderDesc(MemoryDesc.from_array(x), MemoryDesc(x.shape, to, tag), **quants)
    return model.unpack(op.init(engine).build().execute(x))


def agrees(x, to, **quants):
    expected = model.convert(x, to, **quants)
    for engine in "cpu", "reference":
        model.assert_same(moved(x, to, engine, **quants), expected, any_nan=True)


def every_value(dtype):
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype.numpy)


def edge_values(dtype):
    """Values at and next to every type's limits, and to every tie of the narrow float types."""
    powers = [sign * 2**k + d for sign in (1, -1) for k in range(65) for d in range(-3, 4)]
    if dtype.numpy.kind in "iu":
        ties = [2**k + 2 ** (k - p) + d for p in (8, 24, 53) for k in range(p, 64) for d in (0, 1)]
        limits = np.iinfo(dtype.numpy)
        return np.array([n for n in powers + ties if limits.min <= n <= limits.max], dtype.numpy)
    points = [np.array(powers, float), np.array(powers, float) / 2, [np.inf, np.nan, -0.0, 1e300]]
    with np.errstate(all="ignore"):
        for narrow in DataType.f16, DataType.bf16, DataType.f8_e4m3, DataType.f8_e5m2:
            grid = every_value(narrow).astype(float)
            grid = np.unique(grid[np.isfinite(grid) & (grid >= 0)])
            grid = np.append(grid, 2 * grid[-1] - grid[-2])
            ties = (grid[:-1] + grid[1:]) / 2
            points += [ties[:200], ties[::61], ties[-200:]]
        x = np.concatenate(points).astype(dtype.numpy)
        x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
    return np.concatenate([x, -x])


@pytest.mark.parametrize("to", REAL_TYPES)
@pytest.mark.parametrize("of", NARROW)
def test_every_value_of_a_narrow_type(of, to):
    agrees(every_value(of), to)


@pytest.mark.parametrize("to", REAL_TYPES)
@pytest.mark.parametrize("of", WIDE)
def test_the_edge_values_of_a_wide_type(of, to):
    agrees(np.concatenate([edge_values(of), model.random_values([1000], of)]), to)


@pytest.mark.parametrize("scale", [0.5, 1.25, -0.37, 4e6, 1e8, -3e38])
@pytest.mark.parametrize(("of", "to"), list(itertools.product(["s8", "u8"], repeat=2)))
def test_every_byte_requantizes_even_past_the_range_of_a_word(of, to, scale):
    x = np.tile(every_value(DataType[of]), 3)
    agrees(x, to, src_quant=Quantization(scale))
    agrees(x, to, src_quant=Quantization(scale, 100), dst_quant=Quantization(1, -7))


@pytest.mark.parametrize("of", REAL_TYPES)
def test_quantization_between_any_two_real_types(of):
    x = model.random_values((3, 100), of)
    src_quant = Quantization([0.1, 3, -1 / 255], [0.3, 0, 128], axis=0)
    for to in REAL_TYPES:
        agrees(x, to, src_quant=src_quant, dst_quant=Quantization(0.7, -3))
        agrees(x, to, dst_quant=Quantization(np.linspace(0.3, 9, 100), axis=-1))


@pytest.mark.parametrize(
    ("of", "value", "to", "expected"),
    [
        ("s32", 16777217, "s32", 16777217),
        ("s32", 16777217, "u32", 16777217),
        ("s64", 2**53 + 1, "u64", 2**53 + 1),
        ("u64", 2**64 - 1, "s64", 2**63 - 1),
        ("s32", -5, "u8", 0),
        ("f32", 3e9, "s32", 2147483647),
        ("f32", -3e9, "s32", -2147483648),
        ("f32", 2.0**32, "u32", 2**32 - 1),
        ("f64", 2.0**63, "s64", 2**63 - 1),
        ("f32", np.inf, "u64", 2**64 - 1),
        ("f32", np.nan, "s32", 0),
        ("f32", 2.5, "s8", 2),
        ("f32", -3.5, "s8", -4),
        ("f32", 272.01, "f8_e4m3", 288),
        ("f32", 65520, "f16", np.inf),
        ("f32", 2.0**-133, "bf16", 2.0**-133),
        # Through f32 each of these would become a tie, and round the other way.
        ("f64", 1 + 2.0**-8 + 2.0**-40, "bf16", 1 + 2.0**-7),
        ("f64", 1 + 2.0**-11 + 2.0**-40, "f16", 1 + 2.0**-10),
        ("f64", 272 + 2.0**-30, "f8_e4m3", 288),
        ("f64", 1.125 + 2.0**-40, "f8_e5m2", 1.25),
    ],
)
def test_values_worked_out_by_hand(engine, of, value, to, expected):
    x = np.full((5, 40), value, DataType(of).numpy)
    for tag in "ab", "ba", "aB16b":
        assert set(moved(x, to, engine, tag).ravel().tolist()) == {expected}


@pytest.mark.parametrize("dtype", BYTE_TYPES)
@pytest.mark.parametrize("tag", ["ab", "ba", "aB16b"])
def test_a_move_within_one_type_keeps_every_bit(engine, dtype, tag):
    x = model.random_values((40, 50), dtype)
    if dtype in REAL_TYPES and dtype.numpy.kind not in "iu":
        bits, width = x.view(f"u{dtype.itemsize}"), ml_dtypes.finfo(dtype.numpy).nmant
        exponent = 2 ** (8 * dtype.itemsize - 1) - 2**width
        bits[0, :3] = 2 ** (8 * dtype.itemsize - 1), exponent + 1, exponent + 2**width - 1
    model.assert_same(moved(x, dtype, engine, tag), x)
    quant = Quantization(0.1, 3)
    model.assert_same(moved(x, dtype, engine, tag, src_quant=quant, dst_quant=quant), x)


def test_only_sources_with_another_quantization_are_computed(engine):
    x = np.full((2, 3), 16777217, np.int32)
    quants = [Quantization(2), Quantization([3, 5], axis=0), Quantization(1, 0)]
    dst_quant = Quantization([2, 2, 3, 5, 1, 2], axis=0)
    op = ConcatDesc([MemoryDesc.from_array(x)] * 3, 0, src_quant=quants, dst_quant=dst_quant)
    result = np.asarray(op.init(engine).build().execute([x] * 3))
    assert result[:, 0].tolist() == [16777217] * 4 + [16777216, 8388608]


@pytest.mark.parametrize(("of", "to"), [("s32", "u32"), ("u64", "s64")])
def test_the_identity_is_no_quantization(engine, of, to):
    x = edge_values(DataType(of))
    model.assert_same(moved(x, to, engine, src_quant=Quantization(1, 0)), moved(x, to, engine))


def test_the_ratio_is_rounded_once_and_nothing_is_fused(engine):
    x, (a, b, zero) = np.arange(1, 200, dtype=np.float32), np.float32([0.1, 0.3, 0.7])
    expected = x * (a / b) + zero
    fused = (x.astype(float) * float(a / b) + float(zero)).astype(np.float32)
    assert (expected != x * a / b + zero).any()
    assert (expected != fused).any()
    quants = {"src_quant": Quantization(0.1), "dst_quant": Quantization(0.3, 0.7)}
    model.assert_same(moved(x, "f32", engine, **quants), expected)


@pytest.mark.parametrize(
    ("values", "to", "quants", "expected"),
    [
        ([0, 1e-37, -5e-38], "f8_e4m3", (None, Quantization(1e-37 / 448)), [0, 448, -224]),
        ([0, 0, 0], "u8", (None, Quantization(1e-40, 128)), [128] * 3),
        ([2.0**90], "f32", (Quantization(2.0**-80), Quantization(2.0**80)), [2**-70]),
    ],
)
def test_a_multiplier_beyond_f32_works_in_f64(engine, values, to, quants, expected):
    got = moved(np.float32(values), to, engine, src_quant=quants[0], dst_quant=quants[1])
    assert got.tolist() == expected


@pytest.mark.parametrize("of", ["f32", "bf16", "u8", "s32"])
@pytest.mark.parametrize("to", ["f32", "f16", "f8_e4m3", "s8", "u32"])
def test_only_the_elements_with_such_a_multiplier_do(of, to):
    rng, x = np.random.default_rng(0), model.random_values((20, 300), of)
    src, dst = (
        Quantization(rng.choice([0.3, 7.1, 3e-30, 7e25], n), rng.choice([0, 1.1], n), axis)
        for axis, n in enumerate(x.shape)
    )
    for tag in "ab", "ba":
        got = moved(x, to, "cpu", tag, src_quant=src, dst_quant=dst)
        model.assert_same(got, model.convert(x, to, src, dst), any_nan=True)
    agrees(x, to, src_quant=src, dst_quant=dst)
    agrees(x, to, src_quant=src, dst_quant=Quantization(1e-20))


def test_an_absent_zero_point_is_not_added(engine):
    x = np.full(40, -0.0, np.float32)
    assert np.signbit(moved(x, "f32", engine, src_quant=Quantization(2))).all()


def test_zero_points_along_an_axis_are_added_even_where_they_are_zero(engine):
    x, dst_quant = np.full(1, -0.0, np.float32), Quantization(2, [0, 1], axis=0)
    op = ConcatDesc([MemoryDesc.from_array(x)] * 2, 0, dst_quant=dst_quant)
    result = np.asarray(op.init(engine).build().execute([x, x]))
    model.assert_same(result, np.float32([0, 1]))


@pytest.mark.parametrize("dtype", ["bool", "c64", "c128"])
def test_bool_and_complex_only_move(dtype):
    desc = MemoryDesc((5, 7), dtype)
    check(ConcatDesc([desc, MemoryDesc((5, 7), dtype, "Ba4b")], 1))
    others = [desc.with_dtype(other) for other in ("f32", "u8", "c64", "c128") if other != dtype]
    for src, dst in itertools.chain(*([(desc, other), (other, desc)] for other in others)):
        with pytest.raises(ValueError, match="can only be moved"):
            ReorderDesc(src, dst)
    with pytest.raises(ValueError, match=f"{dtype} can only be moved"):
        ReorderDesc(desc, desc, src_quant=Quantization(2))
