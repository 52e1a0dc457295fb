"""Who takes a call: the one-shot concat, the operator, or PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import torch
from torch import Tensor, get_num_threads
from torch._C import _has_torch_function, _is_tracing, _len_torch_dispatch_stack
from torch._C._dynamo import eval_frame
from torch.compiler import is_dynamo_compiling

from memory.common.checks import MAX_DIMS
from memory.interop import _exchange
from memory.interop.dlpack import _NUMPY, host_array
from primitives import concatenate
from primitives.integrations.torch import operators
from primitives.integrations.torch.kernels import ask_for_huge_pages, call_on_threads, pytorch_cat
from primitives.integrations.torch.operators import is_transformed
from primitives.integrations.torch.rules import DTYPES, result_of

# A call costs us more than it costs PyTorch, and so does each tensor. Below this, that decides.
_CALL_BYTES, _TENSOR_BYTES = 512 << 10, 16 << 10
# On a GPU they cost the host 130 us and 10 us. An H100 copies this much in those times, so a kernel
# that is twice as fast as PyTorch's pays them back from here on.
_GPU_CALL_BYTES, _GPU_TENSOR_BYTES = 192 << 20, 16 << 20

_CLASSES = Tensor, torch.nn.Parameter

_P = ParamSpec("_P")


def _compiled_only_inline(function: Callable[_P, Tensor]) -> Callable[_P, Tensor]:
    """As a builtin is. Else a caller that runs eagerly has each of its calls compiled alone."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    # `torch.compile(function)` takes it for a wrapper, and compiles this caller in its place.
    vars(function).update(
        _torchdynamo_orig_callable=lambda *args, **options: function(*args, **options),
        _torchdynamo_wrapper_id=id(function),
    )
    return function


@_compiled_only_inline
def cat(
    tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None, axis: int | None = None
) -> Tensor:
    """`torch.cat`, with its rules, its errors and its gradients.

    Small and compiled calls go to PyTorch, as does all but plain tensors on one CPU or GPU.
    """
    if axis is not None:
        if dim:
            raise TypeError("cat() takes dim or its other name, axis, but not both")
        dim = axis
    # The compiler fuses `torch.cat` with its neighbours, which no kernel of ours can make up for.
    is_ours = not is_dynamo_compiling() and _is_large(tensors) and type(dim) is int
    if is_ours and (joined := _cat_eagerly(tensors, dim, out)) is not None:
        return joined
    return pytorch_cat(tensors, dim) if out is None else pytorch_cat(tensors, dim, out=out)


def _cat_eagerly(tensors: Sequence[Tensor], dim: int, out: Tensor | None) -> Tensor | None:
    if not -MAX_DIMS <= dim < MAX_DIMS or is_transformed():
        return None
    # What records or intercepts operators must see the one that it knows.
    if _has_torch_function(tensors) or _len_torch_dispatch_stack() or _is_tracing():
        return None
    joined = _cat_directly(tensors, dim, out)
    if joined is not None or out is not None or not _are_plain(tensors):
        return joined
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        return _Cat.apply(dim, *tensors)
    return operators.cat(tensors, dim)


class _Cat(torch.autograd.Function):  # type: ignore[misc]
    """The operator's gradient in eager mode, at a fraction of the operator's cost."""

    @staticmethod
    def forward(ctx: Any, dim: int, *tensors: Tensor) -> Tensor:
        joined = cat(tensors, dim)  # Gradients are off in here.
        operators.remember_parts(ctx, (tensors, dim), joined)
        return joined

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, *operators.cat_backward(ctx, grad)[0]


def _is_large(tensors: Sequence[Tensor]) -> bool:
    """Whether these are tensors, of no subclass, that are worth a call of ours."""
    if type(tensors) not in (list, tuple) or not tensors:
        return False
    nbytes = 0
    try:
        for x in tensors:
            if type(x) not in _CLASSES:
                return False
            nbytes += x.nbytes
    except RuntimeError:  # A sparse tensor has no nbytes.
        return False
    if nbytes < _CALL_BYTES + len(tensors) * _TENSOR_BYTES:
        return False
    return not x.is_cuda or nbytes >= _GPU_CALL_BYTES + len(tensors) * _GPU_TENSOR_BYTES


def _are_plain(tensors: Sequence[Tensor]) -> bool:
    return all(
        (x.is_cpu or x.is_cuda)
        and x.layout == torch.strided
        and x.dtype in DTYPES
        and not x.is_nested
        for x in tensors
    )


def _cat_directly(tensors: Sequence[Tensor], dim: int, out: Tensor | None) -> Tensor | None:
    """Past PyTorch's dispatcher, for host tensors that need nothing of it. None for others.

    It spells out `host_array` and makes few calls: the last operation has flushed the caches, so
    each costs several times what it would in a tight loop.
    """
    srcs, layouts = [], []
    for x in tensors:
        if (x.requires_grad and torch.is_grad_enabled()) or x.is_neg():
            return None
        src = _exchange.host_array(x, _NUMPY)
        if src is None or ((dtype := src.dtype).kind == "c" and x.is_conj()):
            return None
        srcs.append(src)
        layouts.append((dtype, src.shape, src.strides))
    if (result := result_of(dim, *layouts)) is None:
        return None
    if out is None:
        out = x.new_empty_strided(result.dims, result.strides, dtype=result.dtype)
        ask_for_huge_pages(out)
    elif _is_writable(out, tensors) and (out.dtype, out.shape, out.stride()) == result:
        torch.autograd.graph.increment_version(out)
    else:
        return None
    call_on_threads(get_num_threads(), concatenate, srcs, dim, _exchange.host_array(out, _NUMPY))
    return out


def _is_writable(out: Tensor, tensors: Sequence[Tensor]) -> bool:
    """Whether PyTorch too would write `out` with no complaint."""
    return (
        type(out) in _CLASSES
        and host_array(out) is not None
        and (torch.is_inference_mode_enabled() or not out.is_inference())
        and not any(torch._C._is_alias_of(out, x) for x in tensors)
    )
