"""`quantize`, `dequantize` and `Quantized`: hard values, ordinary input and mistakes."""

import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from memory import Memory, MemoryDesc
from primitives import Format, Quantized, dequantize, quantize

FORMATS = [
    *[Format(dtype, (32,)) for dtype in ("s8", "s4", "f8_e4m3", "f4_e2m1")],
    Format("s8", (32,), scale_dtype="f16"),
    Format("u4", (32,), zero_point=True),
    *["q8_0", "q4_0", "mxfp4", "mxfp8", "mxfp4_ceil", "mxfp8_ceil", "nvfp4"],
]
ROWS = Format("s8", (-1,))
X = np.random.default_rng(0).standard_normal((6, 64), np.float32)


def codes(memory):
    return np.asarray(memory).astype(np.float32)


@pytest.mark.parametrize("format", FORMATS, ids=str)
@pytest.mark.parametrize("size", [0, 1e-37, 1e-44])
def test_zeros_and_tiny_values_come_back_near_zero(format, size):
    q = quantize(X * np.float32(size), format)
    assert q.scales is None or np.isfinite(codes(q.scales)).all()
    assert (abs(dequantize(q)) <= 8 * size).all()


@pytest.mark.parametrize("format", FORMATS, ids=str)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_spoils_its_own_group(format, value):
    x = X.copy()
    x[2, 40] = value
    expected = dequantize(quantize(X, format))
    expected[... if format == "nvfp4" else np.s_[2, 32:]] = np.nan
    np.testing.assert_array_equal(dequantize(quantize(x, format)), expected)


def test_with_given_scales_everything_saturates():
    x = np.array([1000, -np.inf, np.nan, 2], np.float32)
    f8, s4 = (quantize(x, Format(dtype, (-1,)), scales=1) for dtype in ("f8_e4m3", "s4"))
    np.testing.assert_array_equal(dequantize(f8), [448, -448, np.nan, 2])
    assert dequantize(s4).tolist() == [7, -8, 0, 2]
    assert dequantize(quantize(x, ROWS, scales=0)).tolist() == [0] * 4


def test_the_zero_point_is_added_after_rounding():
    q = quantize([0.5, 1.5, 200.0], Format("u8", (-1,), zero_point=True), scales=1, zero_points=127)
    assert codes(q.data).tolist() == [127, 129, 255]


def test_row_128_is_the_first_of_the_second_group():
    format, scales = Format("s8", (128, -1)), np.arange(1, 9, dtype=np.float32)[:, None]
    x = dequantize(Quantized(format, (1000, 3), np.ones((1000, 3), np.int8), scales))
    assert x[[0, 127, 128, 999], 0].tolist() == [1, 1, 2, 8]
    assert np.array_equal(quantize(127 * x, format).scales, scales)


@pytest.mark.parametrize(
    ("format", "stored"), [("mxfp8", [126, 127, 127]), ("mxfp8_ceil", [126, 127, 128])]
)
def test_the_two_rules_of_mx(format, stored):
    x = np.repeat(np.float32([[150], [448], [449]]), 32, 1)
    assert quantize(x, format).scales.buffer.tolist() == stored


def test_e8m0s_zero_is_a_scale():
    ones = np.ones(32, ml_dtypes.float8_e4m3fn)
    assert dequantize(Quantized("mxfp8", (32,), ones, np.uint8([0])))[0] == 2.0**-127


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_any_layout_pickles_and_out(format):
    expected = dequantize(q := quantize(X, format))
    assert 0 < abs(expected - X).max() < abs(X).max() / 3
    for x in np.asfortranarray(X), X.astype(np.float64), X.tolist(), Memory.from_array(X):
        assert np.array_equal(dequantize(quantize(x, format)), expected)
    assert np.array_equal(dequantize(pickle.loads(pickle.dumps(q))), expected)
    for x in -X, X, np.asfortranarray(-X), X:
        assert quantize(x, format, out=q) is q
        assert np.array_equal(dequantize(q), dequantize(quantize(x.copy(), format)))
    out = np.empty((64, 6), ml_dtypes.bfloat16).T
    assert dequantize(q, out=out) is out
    assert out.tobytes() == expected.astype(out.dtype).tobytes()
    assert dequantize(quantize(X[:0], format)).shape == (0, 64)


def test_given_scales_are_copied_into_out():
    out = quantize(X, ROWS)
    for scale in 0.5, 0.25, 0.125:
        quantize(X, ROWS, scales=np.full((6, 1), scale, np.float32), out=out)
        assert np.array_equal(dequantize(out), np.rint(X / scale) * scale)


def test_a_files_bytes_are_borrowed():
    data = np.zeros(2 * 34, np.uint8)
    q = Quantized("q8_0", (2, 32), data)
    data[:3] = *np.float16([0.5]).view(np.uint8), 6
    assert dequantize(q)[0, 0] == 3
    packed = Quantized(Format("s4", (-1,)), (3,), b"\xe1\x03", [2])
    assert dequantize(packed).tolist() == [2, -4, 6]


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_every_tensor_may_be_its_bytes(format):
    q = quantize(X, format)
    parts = {name: x.buffer.copy() for name, x in zip(q.format._parts, q._tensors, strict=True)}
    stored = Quantized(format, X.shape, **parts)
    assert np.array_equal(dequantize(stored), dequantize(q))
    quantize(-X, format, out=stored)
    assert np.array_equal(parts["data"], quantize(-X, format).data.buffer)


def test_out_never_swallows_a_write():
    quantize(X, ROWS)
    out = Quantized(ROWS, X.shape, np.zeros(X.shape, np.int8), np.zeros((6, 1), np.float64))
    with pytest.raises(ValueError, match="scales is a converted copy: give f32"):
        quantize(X, ROWS, out=out)


def test_the_bits_of_a_scale_are_not_read_as_a_number():
    with pytest.raises(TypeError, match="view them"):
        quantize(X, Format("s8", (-1,), scale_dtype="bf16"), scales=np.ones(6, np.uint16))


def test_a_mapped_source_takes_no_memory_beyond_the_result(tmp_path):
    x = np.memmap(tmp_path / "x", ml_dtypes.bfloat16, "w+", shape=(2048, 2048))
    tracemalloc.start()
    q = quantize(x.T, "q4_0")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < q.data.desc.nbytes + (1 << 20)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: Quantized("q8_0", (2, 32), np.zeros(67, np.uint8)), "67 bytes.*68"),
        (lambda: Quantized("q8_0", (2, 32), Memory(MemoryDesc((69,), "u8"))), "69 bytes.*68"),
        (lambda: quantize(X, ROWS, scales=np.ones((6, 2))), r"\(6, 2\).*\(6, 1\)"),
        (
            lambda: Quantized("mxfp4", (6, 64), np.zeros((32, 6), "u1"), np.ones((6, 2))),
            r"\(32, 6\)",
        ),
        (lambda: quantize(X[:, :50], "q4_0"), "50.*32"),
        (lambda: quantize(X, "q4"), "none of mxfp4"),
        (lambda: quantize(X, Format("s8", (-1,), zero_point=True)), "unsigned"),
        (lambda: quantize(X, ROWS, scales=np.ones(6), zero_points=[0] * 6), "zero_point=True"),
        (
            lambda: quantize(X[0], Format("u4", (-1,), zero_point=True), scales=1, zero_points=16),
            "16",
        ),
        (lambda: quantize(X, "q4_0", out=quantize(X, "q8_0")), "out is q8_0"),
        (lambda: quantize(X[0], Format("s8", (2, 2))), "2 dims.*1"),
        (lambda: dequantize(quantize(X, ROWS), out=X.T.copy()), r"\(64, 6\).*\(6, 64\)"),
        (lambda: Format("s8", (0,)), "positive"),
    ],
)
def test_a_mistake_gives_the_figures(call, complaint):
    with pytest.raises(ValueError, match=complaint):
        call()
