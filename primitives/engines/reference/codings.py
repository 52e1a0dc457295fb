"""What each low-bit format means, in NumPy. All arithmetic is in f32."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from memory import DataType, Memory, MemoryDesc
from memory.common.checks import Array, Ints
from memory.dtypes import CARRIERS, is_integer, limits
from primitives.engine import Call
from primitives.engines.reference.elements import Loops, narrowed, read, rounded, write
from primitives.plan import lower_move
from primitives.plan.blocks import Block, Field
from primitives.plan.formats import TENSOR_LARGEST, Coding, Format, Rule

#: With this payload, every instruction set narrows it to the same bits.
_NAN = np.uint32(0x7FFFFFFF).view(np.float32)
_f32 = np.float32


def run_coding(coding: Coding, call: Call) -> None:
    tensors = dict(zip(coding.names, [*call.srcs, *call.dsts], strict=True))
    given = {name: _load(tensors[name]) for name in coding.names[: len(call.srcs)]}
    with np.errstate(all="ignore"):
        if coding.encodes:
            results = _encoded(coding, given.pop("wide").astype(_f32), **given)
        else:
            results = {"wide": _decoded(coding.format, **given)}
        for name in coding.names[len(call.srcs) :]:
            dtype = tensors[name].desc.dtype
            _store(
                tensors[name], narrowed(rounded(results[name], CARRIERS.get(dtype, dtype)), dtype)
            )


def _encoded(
    coding: Coding, x: Array, scales: Array | None = None, zero_points: Array | None = None
) -> dict[str, Array]:
    format, rule = coding.format, coding.rule
    groups, largest = format._groups(x.ndim), _f32(limits(format.dtype)[1])
    spread = functools.partial(_spread, groups=groups, dims=x.shape)
    if format._block:
        return {"data": _blocks(rule, x)}
    above, below, tensor_scale = _most(x, groups), _most(-x, groups), None
    most = np.maximum(above, below)
    if rule is Rule.LARGEST:
        scales = _stored(most / largest, format)
    elif rule is Rule.RANGE:
        span = (above + below) / largest
        span = np.where(np.isinf(span), above / largest + below / largest, span)
        scales = _stored(np.where(most == 0, _f32(1), span), format)
        zero_points = np.rint(np.minimum(below / scales, largest))
        zero_points = np.where(np.isfinite(most) & (scales > 0), zero_points, 0)
    elif rule is Rule.FLOOR:
        exponents = np.frexp(most)[1] - np.frexp(largest)[1]
        scales = np.ldexp(_f32(1), np.where(most == 0, -127, np.maximum(exponents, -127)))
    elif rule is Rule.CEIL:
        mantissas, exponents = np.frexp(np.maximum(most / largest, _f32(2.0**-127)))
        scales = np.ldexp(_f32(1), exponents - (mantissas == 0.5))
    elif rule is Rule.NVFP4:
        whole = np.max(most, initial=0, keepdims=True).reshape(1)
        tensor_scale = np.where(np.isfinite(whole), whole / _f32(TENSOR_LARGEST), _NAN)
        scales = _stored(np.fmax(most / largest / tensor_scale, _f32(2.0**-6)), format)
    assert scales is not None
    scales = (
        scales.astype(_f32) if rule is Rule.GIVEN else np.where(np.isfinite(most), scales, _NAN)
    )

    if tensor_scale is None:
        codes = x / spread(np.where(scales == 0, _f32(np.inf), scales))
    else:
        codes = x * spread(_finite(1 / tensor_scale / scales))
    if is_integer(format.dtype):
        codes = np.rint(np.where(codes == codes, codes, 0))
        codes += 0 if zero_points is None else spread(zero_points.astype(_f32))
    else:
        codes = np.where(codes == codes, np.clip(codes, -largest, largest), -_NAN)
        if format.dtype is DataType.f8_e5m2:  # Of its NaNs, the one that E4M3 has too.
            codes = np.where(codes == codes, codes.astype(format.dtype.numpy).view("u1"), 255)
            codes = codes.view(format.dtype.numpy)
    found = {"scales": scales, "zero_points": zero_points, "tensor_scale": tensor_scale}
    return {"data": codes} | {name: x for name, x in found.items() if x is not None}


def _blocks(rule: Rule, x: Array) -> Array:
    """Q8_0 or Q4_0. The codes come from `d` before it is rounded."""
    blocks = x.reshape(*x.shape[:-1], x.shape[-1] // 32, 32)
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1)
    d = np.abs(extreme) / _f32(127) if rule is Rule.Q8_0 else extreme / _f32(-8)
    d = np.where(np.isfinite(d), d, _NAN)
    scaled = blocks * _finite(1 / d)
    if rule is Rule.Q8_0:
        away = np.trunc(scaled.astype(np.float64) + np.copysign(0.5, scaled))
        codes = np.fmax(away, -128).astype(np.int8).view(np.uint8)
    else:
        halves = np.fmin(scaled + _f32(8.5), 15).astype(np.uint8)
        codes = halves[..., :16] | halves[..., 16:] << 4
    return _rows(np.concatenate([np.ascontiguousarray(d, np.float16).view(np.uint8), codes], -1))


def _decoded(
    format: Format,
    data: Array,
    scales: Array | None = None,
    zero_points: Array | None = None,
    tensor_scale: Array | None = None,
) -> Array:
    if format._block:
        return _from_blocks(format._block, data)
    assert scales is not None
    spread = functools.partial(_spread, groups=format._groups(data.ndim), dims=data.shape)
    codes = data.astype(_f32) - (0 if zero_points is None else spread(zero_points.astype(_f32)))
    factors = scales.astype(_f32) * (1 if tensor_scale is None else tensor_scale)
    return np.asarray(codes * spread(factors))


def _from_blocks(block: Block, data: Array) -> Array:
    blocks = data.reshape(*data.shape[:-1], data.shape[-1] // block.nbytes, block.nbytes)

    def numbers(field: Field) -> Array:
        found = np.zeros((*blocks.shape[:-1], field.size), np.uint8)
        for part in field.parts:
            byte, shift, width, place = np.array(part).T
            found |= ((blocks[..., byte] >> shift & (1 << width) - 1) << place).astype(np.uint8)
        values = (found.view(np.int8) if field.signed else found).astype(_f32) - field.bias
        return np.repeat(values, block.codes.size // field.size, -1)

    def factor(at: int, field: Field | None) -> Array:
        half = np.ascontiguousarray(blocks[..., at : at + 2]).view(np.float16).astype(_f32)
        return half * numbers(field) if field else half

    values = numbers(block.codes) * factor(block.d, block.scales)
    if block.m is not None:
        values = (np.subtract if block.mins else np.add)(values, factor(block.m, block.mins))
    return _rows(values)


def _rows(blocks: Array) -> Array:
    return blocks.reshape(*blocks.shape[:-2], blocks.shape[-2] * blocks.shape[-1])


def _most(x: Array, groups: Ints) -> Array:
    """Each group's largest value, 0 at least, or NaN if it has one."""
    for dim, size in enumerate(groups):
        x = np.maximum.reduceat(x, np.arange(0, x.shape[dim], size), dim)
    return np.abs(np.maximum(x, 0))


def _spread(values: Array, groups: Ints, dims: Ints) -> Array:
    """Each group's value for each of its elements."""
    indices = [np.arange(n) // size for n, size in zip(dims, groups, strict=True)]
    return np.asarray(values[np.ix_(*indices)])


def _stored(scales: Array, format: Format) -> Array:
    dtype = format.scale_dtype
    return np.minimum(scales, _f32(limits(dtype)[1])).astype(dtype.numpy).astype(_f32)


def _finite(reciprocals: Array) -> Array:
    """A scale that is too small to have a reciprocal makes codes of zero."""
    return np.where(np.isinf(reciprocals), 0, reciprocals)


def _load(memory: Memory) -> Array:
    desc = memory.desc
    values = np.empty(desc.dims, desc.dtype.numpy)
    for there, here in _pieces(desc, values):
        here[...] = read(memory, desc.dtype, *there)
    return values


def _store(memory: Memory, values: Array) -> None:
    for there, here in _pieces(memory.desc, np.ascontiguousarray(values)):
        write(memory, memory.desc.dtype, *there, here)


def _pieces(desc: MemoryDesc, values: Array) -> Iterator[tuple[tuple[int, Loops], Array]]:
    """The strided pieces of a tensor in any layout, each with its view of the row-major array."""
    for nest in lower_move(desc, MemoryDesc(desc.dims, desc.dtype)):
        sizes, ins, outs = ([loop[k] for loop in nest.loops] for k in range(3))
        here: Array = np.ndarray(sizes, values.dtype, values.view(np.uint8), nest.dst_offset, outs)
        yield (nest.src_offset, list(zip(sizes, ins, strict=True))), here
