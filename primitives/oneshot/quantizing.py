"""`quantize` and `dequantize`: into a low-bit format, or out of one, in one line."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from memory import DataType, Memory, MemoryDesc
from memory.common.checks import Ints, require_type
from memory.dtypes import DataTypeLike
from memory.interop.buffers import allocate
from primitives import log
from primitives.engine import engine_of
from primitives.oneshot import plans
from primitives.oneshot.quantized import Quantized, read_parts
from primitives.oneshot.tensors import as_destination, as_memory
from primitives.ops.coded import DequantizeDesc, QuantizeDesc, arguments_of
from primitives.ops.reorder import ReorderDesc
from primitives.plan.formats import Coding, Format, FormatLike, read_format
from primitives.runtime.bound import Bound
from primitives.runtime.primitive import Primitive


def quantize(
    x: Any,
    format: FormatLike,
    *,
    scales: Any = None,
    zero_points: Any = None,
    out: Quantized | None = None,
) -> Quantized:
    """`x`, of any layout and float type, in a `Format` or a named one such as `"q8_0"`.

    Scales that are not given are computed in the same pass. `out` is a `Quantized` of that format
    and shape, whose tensors are written.
    """
    format, computes = read_format(format), scales is None and zero_points is None
    if computes and type(x) is np.ndarray and (known := _latest.get((format, x.shape, None))):
        q = _new(format, x.shape) if out is None else out
        fits = type(q) is Quantized and (q.format, q.shape) == (format, x.shape)
        if fits and not (log.on or q._unwritable) and known._attempt(x, q._tensors):
            return q
    src, coding = as_memory(x), Coding(format, True, computes)
    shape = () if getattr(x, "shape", None) == () else src.desc.dims
    format._require_encoder(computes)
    given = []
    if not computes:
        given = read_parts(format, shape, {"scales": scales, "zero_points": zero_points})
    if out is None:
        results = list(map(_allocate, _row_major(format, src.desc.dims)[: None if computes else 1]))
        out = Quantized._of(format, shape, results + given)
    else:
        require_type("out", out, Quantized)
        if (out.format, out.shape) != (format, shape):
            raise ValueError(f"out is {out.format} of shape {out.shape}, not {format} of {shape}")
        if out._unwritable:
            raise ValueError(f"out cannot be written, since {out._unwritable}")
        results = out._tensors[: None if computes else 1]
    kept = [] if computes else list(zip(given, out._tensors[1:], strict=True))
    # Every copy is checked before the first write.
    copies = [_copy(a, b) for a, b in kept if (a.origin, a.desc) != (b.origin, b.desc)]
    primitive = _run(coding, [src, *given], results)
    for copy in copies:
        copy()
    if computes and shape:
        plans.remember(_latest, (format, shape, None), primitive, _KEPT)
    return out


def dequantize(q: Quantized, dtype: DataTypeLike | None = None, *, out: Any = None) -> Any:
    """The values of `q`, as a new array of `dtype` (by default f32), or in `out`.

    It decodes in f32, and rounds once. For a tensor of PyTorch's, pass one as `out`.
    """
    require_type("q", q, Quantized)
    result = out
    if dtype is not None and DataType(dtype).bits == 4:
        raise ValueError(f"dtype is {DataType(dtype)}, but must be a float type of 8 bits or more")
    if out is None:
        result = np.empty(q.shape, np.float32 if dtype is None else DataType(dtype).numpy)
    key = q.format, q.shape, result.dtype if type(result) is np.ndarray else type(result)
    known = (dtype is None or out is None) and not log.on and _latest.get(key)
    if known and getattr(result, "shape", None) == q.shape and known._attempt(q._tensors, result):
        return result
    dst = as_destination(result)
    if dtype is not None and DataType(dtype) is not dst.desc.dtype:
        raise ValueError(f"dtype is {DataType(dtype)}, but out is {dst.desc.dtype}")
    if dst.desc.dims != (q.shape or (1,)):
        raise ValueError(f"out has shape {dst.desc.dims}, but q has {q.shape}")
    plans.remember(_latest, key, _run(Coding(q.format, False), q._tensors, [dst]), _KEPT)
    return result


#: By format, shape and decoded type, since a token has no time for a look at layouts.
_latest: dict[tuple[object, ...], Primitive] = {}
_KEPT = 64


def _new(format: Format, shape: Ints) -> Quantized:
    return Quantized._of(format, shape, list(map(_allocate, _row_major(format, shape))))


def _run(coding: Coding, srcs: list[Memory], dsts: list[Memory]) -> Primitive:
    """Row-major tensors are planned once for each doubling of their outer sizes."""
    wide = srcs[0] if coding.encodes else dsts[0]
    descs, found = tuple([x.desc for x in srcs + dsts]), None
    if structure := _structure(descs, wide.desc):
        found = plans.earned(plans.ALWAYS, _plan, coding, wide.desc.dtype, structure, wide.device)
    primitive = found or _describe(coding, descs).init(engine_of(wide.device)).build()
    primitive.execute(srcs, dsts)
    return primitive


@functools.lru_cache(256)
def _structure(descs: Sequence[MemoryDesc], wide: MemoryDesc) -> Ints | None:
    if not wide.size or not all(x.matches(MemoryDesc(x.dims, x.dtype)) for x in descs):
        return None
    return (*[1 << (n - 1).bit_length() for n in wide.dims[:-1]], wide.dims[-1])


def _plan(coding: Coding, dtype: DataType, dims: Ints, device: str) -> Primitive:
    tensors = coding.format._descs(dims) | {"wide": MemoryDesc(dims, dtype)}
    op = _describe(coding, [tensors[name] for name in coding.names])
    free = [dim for dim, n in enumerate(dims[:-1]) if n > 1]
    return op.init(engine_of(device), runtime_dims=free).build()


def _describe(coding: Coding, descs: Sequence[MemoryDesc]) -> QuantizeDesc | DequantizeDesc:
    return (QuantizeDesc if coding.encodes else DequantizeDesc)(**arguments_of(coding, descs))


@functools.lru_cache(256)
def _row_major(format: Format, dims: Ints) -> list[MemoryDesc]:
    return list(format._descs(dims).values())


def _allocate(desc: MemoryDesc) -> Memory:
    return Memory._of(desc, allocate(desc.nbytes, zeroed=bool(desc.size * desc.dtype.bits % 8)))


def _copy(src: Memory, dst: Memory) -> Bound:
    return ReorderDesc(src.desc, dst.desc).init().build().bind(src, dst)
