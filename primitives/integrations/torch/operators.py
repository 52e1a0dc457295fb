"""Concat and split as operators of PyTorch, for autograd and the compiler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active
from torch.autograd import forward_ad

from memory.common.checks import MAX_DIMS
from primitives.integrations.torch import kernels

_DEVICES = "cpu", "cuda"
_LINE = 64

cat = torch.library.custom_op(
    "primitives::cat", kernels.cat, mutates_args=(), device_types=_DEVICES
)
split = torch.library.custom_op(
    "primitives::split", kernels.split, mutates_args=(), device_types=_DEVICES
)


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode AD is at work. The operators have no rules for them."""
    return bool(_are_functorch_transforms_active() or forward_ad._current_level >= 0)


def _fake_cat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    return kernels.pytorch_cat(list(tensors), dim)


def remember_parts(ctx: Any, inputs: tuple[Sequence[Tensor], int], output: Tensor) -> None:
    """Keep what `cat_backward` needs, which is none of the tensors."""
    tensors, dim = inputs
    # PyTorch skips a tensor of shape (0,), whatever the others' rank and even whatever the dim.
    ctx.dim = dim = dim % output.ndim
    ctx.skipped = [x.ndim != output.ndim for x in tensors]
    ctx.sizes = [x.shape[dim] if x.ndim == output.ndim else 0 for x in tensors]
    ctx.narrowed = [output.is_complex() and not x.is_complex() for x in tensors]


def cat_backward(ctx: Any, grad: Tensor) -> tuple[list[Tensor], None]:
    """The split of `grad`. Views are free, so only parts that share cache lines are moved apart."""
    moves = _is_ordinary(grad) and grad.ndim <= MAX_DIMS and _interleaves(grad, ctx.sizes, ctx.dim)
    parts = (split if moves else torch.split_with_sizes)(grad, ctx.sizes, ctx.dim)
    # Autograd casts each gradient to its tensor's type, but drops no imaginary part.
    parts = [x.real if narrowed else x for x, narrowed in zip(parts, ctx.narrowed, strict=True)]
    # Not `flatten`, for which a batched gradient has no rule.
    return [x.reshape(0) if skip else x for x, skip in zip(parts, ctx.skipped, strict=True)], None


def _interleaves(x: Tensor, sizes: Sequence[int], dim: int) -> bool:
    row = x.shape[dim] * x.stride(dim) * x.itemsize
    # Under the compiler it may be a symbol, which a comparison would pin down.
    return isinstance(row, int) and 0 < row <= _LINE * len(sizes)


def _remember_dim(ctx: Any, inputs: tuple[Tensor, list[int], int], output: list[Tensor]) -> None:
    ctx.dim = inputs[2]


def _split_backward(ctx: Any, grads: list[Tensor]) -> tuple[Tensor, None, None]:
    join = cat if all(map(_is_ordinary, grads)) else kernels.pytorch_cat
    return join(grads, ctx.dim), None, None


def _is_ordinary(grad: Tensor) -> bool:
    """A backward pass may be transformed or batched although its forward pass was not."""
    batched = torch._C._functorch.is_legacy_batchedtensor(grad)
    return grad.layout == torch.strided and not (batched or is_transformed())


cat.register_fake(_fake_cat)
cat.register_autograd(cat_backward, setup_context=remember_parts)
split.register_fake(kernels.empty_parts)
split.register_autograd(_split_backward, setup_context=_remember_dim)
