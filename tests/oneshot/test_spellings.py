"""The names that people type, and the remedies for what they get wrong."""

import importlib.metadata

import numpy as np
import pytest

import memory
import primitives
from memory import DataType, Memory, MemoryDesc
from primitives import ConcatDesc, ReorderDesc, dequantize, fuse, quantize, reorder, stack_padded

X = np.arange(2 * 3 * 4 * 32, dtype=np.float32).reshape(2, 3, 4, 32)
DESC = MemoryDesc.from_array(X)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("fp16", "f16"), ("half", "f16"), ("fp32", "f32"), ("BF16", "bf16"), ("fp8_e4m3", "f8_e4m3")],
)
def test_types(name, dtype):
    assert MemoryDesc((1,), name).dtype is reorder(X, dtype=name).dtype is DataType[dtype]


@pytest.mark.parametrize(
    ("name", "tag"),
    [
        *[(name, "abcd") for name in ("NCHW", "contiguous", "C")],
        *[(name, "acdb") for name in ("NHWC", "channels_last")],
        ("F", "dcba"),
    ],
)
def test_layouts(name, tag):
    result = reorder(X, name)
    assert result.desc == MemoryDesc(X.shape, "f32", name) == MemoryDesc(X.shape, "f32", tag)
    assert np.array_equal(result, X)
    assert reorder(X, src_layout=name).desc == reorder(X, src_layout=tag).desc


def test_a_name_never_reads_the_axes_of_out_in_another_order():
    square = X[0, 0, :, :4]
    assert np.array_equal(reorder(square, "F", out=np.empty((4, 4), np.float32, "F")), square)
    with pytest.raises(ValueError, match="stride"):
        reorder(square, "F", out=np.empty((4, 4), np.float32))


def test_preserve_format_follows_the_source():
    assert reorder(X.transpose(0, 2, 1, 3), "preserve_format", dtype="f16").desc.tag == "acbd"


def test_reorder_needs_no_layout():
    result = reorder(X.T, dtype="f16")
    assert (result.shape, result.dtype, result.desc.tag) == (X.T.shape, DataType.f16, "abcd")
    out = np.empty(X.shape, result.dtype, "F")
    reorder(X, out=out)
    assert np.array_equal(out, X)


def test_the_package_has_the_descriptors_and_its_version():
    assert (primitives.Memory, primitives.MemoryDesc) == (memory.Memory, memory.MemoryDesc)
    assert primitives.__version__ == importlib.metadata.version("tensor-primitives")


def test_numpys_signatures_keep_its_reading():
    assert primitives.concatenate([[1]], dtype="u8", casting="unsafe").dtype == np.uint64
    assert stack_padded([[1]], dtype="u8").dtype == np.uint64


def copy():
    return ReorderDesc(DESC, DESC).init().build()


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda: reorder(X, (0, 2, 3, 1)), r"tag 'acdb'.*x\.transpose\(0, 2, 3, 1\)"),
        (lambda: reorder(X[0], "channels_last"), "'hwc' for an image"),
        (lambda: reorder(X, "f16"), "pass it as dtype="),
        (lambda: reorder(X, np.float16), "pass it as dtype="),
        (lambda: reorder(X, dtype="float"), "say f32 or f64"),
        (lambda: stack_padded([X], dtype="f16"), "'f16' is float128: say 'float16'"),
        (lambda: stack_padded([[1.0]], dtype="bf16"), "say 'bfloat16'"),
        (lambda: stack_padded([X], dtype="u8"), "NumPy reads 'u8' as uint64"),
        (lambda: MemoryDesc((-1, 3), "f32"), "runtime_dims"),
        (lambda: Memory(X), r"Memory\.from_array"),
        (lambda: ConcatDesc([X], 0), r"MemoryDesc\.from_array"),
        (lambda: copy().execute(X[:1]), "runtime_dims"),
        (lambda: copy().execute(np.asfortranarray(X)), "or reorder it"),
        (lambda: primitives.sequence([copy()]), r"primitive\.bind"),
        (lambda: fuse(lambda x: x.permute(1, 0))(X), "written in NumPy"),
        (lambda: fuse(lambda x: x.astype("f16"))(X), r"np\.float16"),
        (lambda: quantize(X, np.int8), r"Format\('s8'"),
        (lambda: quantize(quantize(X, "q8_0"), "q4_0"), r"dequantize\(q\)"),
        (lambda: dequantize(X), r"Quantized\(format, shape, data\)"),
    ],
)
def test_a_mistake_gets_its_remedy(mistake, remedy):
    with pytest.raises((TypeError, ValueError, AttributeError), match=remedy):
        mistake()
