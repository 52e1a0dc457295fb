"""Low-bit formats beside the packages that define them, byte for byte, at each instruction set."""

import warnings

import ml_dtypes
import numpy as np
import pytest

from memory import DataType, Memory, MemoryDesc
from primitives import DequantizeDesc, Format, QuantizeDesc
from primitives.plan.blocks import BLOCKS
from tests.cpu.processors import ENGINES
from tests.model import assert_same

_rng = np.random.default_rng(0)
#: A checkpoint's values are bf16's, which land on ties.
X = (_rng.standard_normal((256, 384)) * np.exp(_rng.uniform(-7, 3, (256, 1)))).astype(
    ml_dtypes.bfloat16
)
WIDE = X.astype(np.float32)
pytestmark = pytest.mark.parametrize("on", ["reference", *ENGINES])


def engine_for(on):
    return ENGINES[on][0] if on in ENGINES else on


def assert_encodes(on, format, *expected, given=()):
    for x in X, WIDE:
        op = QuantizeDesc(MemoryDesc.from_array(x), format, compute_scales=not given)
        srcs = [x, *map(Memory, op.srcs[1:], given)]
        for got, wanted in zip(
            op.init(engine_for(on)).build().execute(srcs), expected, strict=True
        ):
            assert_same(got.buffer, np.frombuffer(wanted, np.uint8))


def assert_decodes(on, format, expected, *stored):
    for dtype in "f32", "bf16":
        op = DequantizeDesc(format, MemoryDesc(expected.shape, dtype))
        got = op.init(engine_for(on)).build().execute(list(map(Memory, op.srcs, stored)))
        assert_same(np.asarray(got), expected.astype(DataType(dtype).numpy), any_nan=True)


@pytest.mark.parametrize("name", BLOCKS)
def test_gguf(on, name):
    gguf = pytest.importorskip("gguf")
    kind = gguf.GGMLQuantizationType[name.upper()]
    if name in ("q8_0", "q4_0"):
        assert_encodes(on, name, gguf.quantize(WIDE, kind).tobytes())
    data = np.random.default_rng(1).integers(0, 256, (50, 3 * BLOCKS[name].nbytes), np.uint8)
    with np.errstate(all="ignore"):
        assert_decodes(on, name, gguf.dequantize(data, kind), data)


@pytest.fixture(scope="module")
def torch():
    with warnings.catch_warnings(action="ignore"):
        pytest.importorskip("torchao.prototype.mx_formats")
    return pytest.importorskip("torch")


def raw(tensor):
    return Memory.from_array(tensor.contiguous().reshape(-1)).buffer.tobytes()


@pytest.mark.parametrize("name", ["mxfp4", "mxfp8", "mxfp4_ceil", "mxfp8_ceil"])
def test_mx(on, torch, name):
    from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_dtype, to_mx

    dtype = torch.float4_e2m1fn_x2 if "4" in name else torch.float8_e4m3fn
    mode = ScaleCalculationMode["RCEIL" if "ceil" in name else "FLOOR"]
    scales, data = to_mx(torch.from_numpy(WIDE), dtype, 32, mode)
    assert_encodes(on, name, raw(data), raw(scales))
    expected = to_dtype(data, scales, dtype, 32, torch.float32).numpy()
    assert_decodes(on, name, expected, raw(data), raw(scales))


def test_nvfp4(on, torch):
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

    x = torch.from_numpy(WIDE)
    q = NVFP4Tensor.to_nvfp4(x, per_tensor_scale=per_tensor_amax_to_scale(x.abs().max()))
    stored = raw(q.qdata), raw(q.scale), raw(q.per_tensor_scale)
    assert_encodes(on, "nvfp4", *stored)
    assert_decodes(on, "nvfp4", q.dequantize(torch.float32).numpy(), *stored)


def test_fp8_in_blocks(on, torch):
    from torchao.quantization import quant_primitives as theirs

    x, format = torch.from_numpy(WIDE), Format("f8_e4m3", (128, 128))
    scales = theirs._choose_scale_float8(x, [128, 128])
    data = theirs._quantize_affine_float8(x, scales)
    assert_encodes(on, format, raw(data), raw(scales))
    expected = theirs._dequantize_affine_float8(data, scales).numpy()
    assert_decodes(on, format, expected, raw(data), raw(scales))


def packed(x):
    return pytest.importorskip("onnx.numpy_helper").from_array(x).raw_data


@pytest.mark.parametrize("dtype", ["s8", "u8", "s4", "u4", "f8_e4m3", "f8_e5m2", "f4_e2m1"])
@pytest.mark.parametrize("group", [(1, 32), (50, 1)])
def test_onnx_in_blocks(on, dtype, group):
    onnx, ops = pytest.importorskip("onnx"), pytest.importorskip("onnx.reference.ops")
    rng, codes, axis = np.random.default_rng(2), DataType(dtype).numpy, int(group[0] == 1)
    shape = [-(-n // size) for n, size in zip(X.shape, group, strict=True)]
    scales = rng.choice(np.float32([1 / 32, 0.1, 3]), shape)
    zeros = [rng.integers(0, 8, shape).astype(codes)] * (dtype[0] != "f")
    where = {"axis": axis, "block_size": group[axis]}
    kind = onnx.helper.np_dtype_to_tensor_dtype(codes)
    data = ops.load_op("", "QuantizeLinear").eval(WIDE, scales, *zeros, output_dtype=kind, **where)
    format, given = (
        Format(dtype, group, zero_point=bool(zeros)),
        list(map(packed, [scales, *zeros])),
    )
    assert_encodes(on, format, packed(data), given=given)
    expected = ops.load_op("", "DequantizeLinear").eval(data, scales, *zeros, **where)
    assert_decodes(on, format, expected, packed(data), *given)


def test_onnx_with_computed_zero_points(on):
    dynamic = pytest.importorskip("onnx.reference.ops").load_op("", "DynamicQuantizeLinear")
    rows = zip(*map(dynamic.eval, WIDE), strict=True)
    assert_encodes(on, Format("u8", (-1,), zero_point=True), *[np.array(x).tobytes() for x in rows])
