"""PyTorch's own names and types, where the library reads its own."""

import pytest

import primitives

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("rank", "name"),
    [
        (4, "channels_last"),
        (5, "channels_last_3d"),
        (3, "contiguous_format"),
        (4, "preserve_format"),
    ],
)
def test_memory_formats(rank, name):
    x, format = torch.randn(2, 3, 4, 5, 6)[(0,) * (5 - rank)].mT, getattr(torch, name)
    got = torch.from_dlpack(primitives.reorder(x, format, dtype=torch.half))
    expected = x.to(torch.half, memory_format=format)
    assert torch.equal(got, expected)
    assert got.stride() == expected.stride()


def test_pairs_of_f4():
    data = torch.full((16,), 0x21, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    q = primitives.Quantized("mxfp4", (32,), data, torch.tensor([2.0]).to(torch.float8_e8m0fnu))
    assert primitives.dequantize(q).tolist() == [1, 2] * 16


def test_a_fused_function_is_numpys():
    with pytest.raises(TypeError, match=r"torch\.cat: a fused function is written in NumPy"):
        primitives.fuse(lambda x: torch.cat([x, x]))(torch.ones(2))
