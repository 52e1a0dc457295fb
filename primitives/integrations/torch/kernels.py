"""Primitives on PyTorch's tensors, threads and streams. Nothing here records a gradient."""

from __future__ import annotations

import ctypes
import functools
import mmap
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from memory import Memory, MemoryDesc
from memory.interop.dlpack import host_array
from primitives import ConcatDesc, OpDesc, SplitDesc, get_engine
from primitives.engines.cpu.native import call_on_openmp
from primitives.integrations.torch.rules import DTYPES, is_channels_last, result_of

#: Bound now, since a caller may put ours in its place.
pytorch_cat = torch.cat

_PROCESS = ctypes.CDLL(None)

# The runtime that PyTorch itself calls. As for the loader, a global one, such as a preloaded one,
# comes before the one that PyTorch links against.
_OPENMP = _PROCESS if hasattr(_PROCESS, "GOMP_parallel") else ctypes.CDLL(torch._C.__file__)
_PARALLEL = ctypes.cast(_OPENMP.GOMP_parallel, ctypes.c_void_p).value or 0

#: Takes a count of threads, a function and its arguments. Two pools would slow each other down.
call_on_threads = functools.partial(call_on_openmp, _PARALLEL)

# From here on a tensor holds a whole huge page, wherever it starts.
_LARGE_BYTES = 4 << 20


def cat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    """`torch.cat` of strided tensors on one device."""
    result = None
    if len({x.device for x in tensors}) == 1 and all(x.dtype in DTYPES for x in tensors):
        result = result_of(dim, *[(DTYPES[x.dtype].numpy, x.shape, x.stride()) for x in tensors])
    if result is None:
        return pytorch_cat(list(tensors), dim)
    out = tensors[0].new_empty_strided(result.dims, result.strides, dtype=result.dtype)
    _execute(ConcatDesc(map(_describe, tensors), dim, _describe(out)), tensors, [out])
    return out


def split(x: Tensor, sizes: Sequence[int], dim: int) -> list[Tensor]:
    """The parts of `x`, as new tensors."""
    parts = empty_parts(x, sizes, dim)
    _execute(SplitDesc(_describe(x), dim, map(_describe, parts)), [x], parts)
    return parts


def empty_parts(x: Tensor, sizes: Sequence[int], dim: int) -> list[Tensor]:
    """What `split` returns, unwritten. The parts are channels-last if `x` is."""
    layout = torch.contiguous_format
    if is_channels_last(x.shape, x.stride()):
        layout = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
    return [torch.empty_like(view, memory_format=layout) for view in x.split_with_sizes(sizes, dim)]


def ask_for_huge_pages(new: Tensor) -> None:
    """As NumPy does and PyTorch does not. A fault for each 4 KiB takes longer than the copy."""
    if new.nbytes >= _LARGE_BYTES and new.is_cpu and hasattr(mmap, "MADV_HUGEPAGE"):
        head = new.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(new.data_ptr() - head), ctypes.c_size_t(head + new.nbytes)
        _PROCESS.madvise(start, length, mmap.MADV_HUGEPAGE)  # A refusal costs only time.


def _describe(x: Tensor) -> MemoryDesc:
    return _described(x.shape, x.dtype, x.stride())


@functools.lru_cache(1024)
def _described(dims: torch.Size, dtype: torch.dtype, strides: tuple[int, ...]) -> MemoryDesc:
    if dtype not in DTYPES:
        raise TypeError(f"{dtype} is none of the library's types")
    return MemoryDesc(dims, DTYPES[dtype], strides)


def _execute(op: OpDesc, srcs: Sequence[Tensor], dsts: Sequence[Tensor]) -> None:
    device = srcs[0].device
    engine: Any = get_engine(device.type, device=device.index or 0)
    if device.type != "cpu":
        return enqueue(op, srcs, dsts, engine, torch.cuda.current_stream(device).cuda_stream)
    execute = op.init(engine).build().execute
    ins, outs = list(map(_argument, srcs)), list(map(_argument, dsts))
    for dst in dsts:
        ask_for_huge_pages(dst)
    call_on_threads(torch.get_num_threads(), execute, ins, outs)


def enqueue(
    op: OpDesc, srcs: Sequence[Tensor], dsts: Sequence[Tensor], engine: Any, stream: int
) -> None:
    """Run on PyTorch's current stream, and hold no tensor, like one of its own kernels.

    Its allocator reuses a block only in that stream's order, and its CUDA graphs refuse a tensor
    that outlives its last use.
    """
    srcs = [x.resolve_conj().resolve_neg() for x in srcs]
    ins, outs = (
        [Memory.from_pointer(_describe(x), x.data_ptr(), device=engine.device) for x in tensors]
        for tensors in (srcs, dsts)
    )
    op.init(engine).build().execute(ins, outs, stream=engine.stream(stream))


def _argument(x: Tensor) -> object:
    array = host_array(x := x.detach())
    return x if array is None else array
