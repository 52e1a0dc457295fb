"""Seeded problems, chosen to meet what goes wrong: ragged blocks, odd strides, empty sources."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from memory import DataType, MemoryDesc, Quantization
from memory.common.checks import Ints
from memory.dtypes import CARRIERS, REALS
from memory.geometry.layout import outer_dims
from memory.geometry.tags import spell_tag
from primitives.dispatch.operation import OpDesc
from primitives.dispatch.primitive_desc import PrimitiveDesc
from primitives.ops.assemble import AssembleDesc
from primitives.ops.coded import DequantizeDesc, QuantizeDesc
from primitives.ops.concat import ConcatDesc
from primitives.ops.fused import FusedDesc
from primitives.ops.indexed import GatherDesc, ScatterDesc
from primitives.ops.reorder import ReorderDesc
from primitives.ops.split import SplitDesc
from primitives.plan.formats import NAMED, Format, read_format
from primitives.plan.formulas import is_fixed
from primitives.testing.chains import chain

_SIZES = (1, 1, 2, 3, 4, 5, 7, 8, 16, 17, 33, 64, 70)
_BLOCKS = (2, 3, 4, 8, 16)
_REALS = [dtype for dtype in DataType if dtype in REALS]
_WHOLE_BYTES = [dtype for dtype in DataType if dtype not in CARRIERS]
_FLOATS = ["f32", "f32", "f32", "bf16", "bf16", "f16", "f64", "f8_e4m3"]


def problems(
    operation: type[OpDesc] | None = None, *, count: int = 200, seed: int = 0
) -> Iterator[OpDesc]:
    """`count` problems of one built-in operation, or of each that every engine takes in turn."""
    if operation is FusedDesc:
        return (op for op, _ in fused(count=count, seed=seed))
    if operation is not None and operation not in _MAKERS | _DECLARED:
        raise ValueError(f"{operation!r} is no built-in operation, so bring its problems")
    rng = random.Random(seed)
    makers = itertools.cycle(
        _MAKERS.values() if operation is None else [(_MAKERS | _DECLARED)[operation]]
    )
    return (make(_Draw(rng)) for make in itertools.islice(makers, count))


def narrow(*, count: int, seed: int) -> Iterator[OpDesc]:
    """The moves of `problems`, with 4-bit types and e8m0."""
    rng, makers = random.Random(seed), itertools.cycle(_MAKERS.values())
    return (make(_Draw(rng, narrow=True)) for make in itertools.islice(makers, count))


def fused(*, count: int, seed: int) -> Iterator[tuple[FusedDesc, Callable[..., Any]]]:
    """Random chains in any layouts, each with its function."""
    rng = random.Random(seed)
    for _ in range(count):
        draw = _Draw(rng)
        srcs = [draw.desc(draw.dims) for _ in range(rng.choice((1, 1, 2)))]
        arrays = [np.zeros(x.dims, x.dtype.numpy) for x in srcs]
        function, dsts = chain(rng, arrays, 20_000), []
        for dst in FusedDesc(function, srcs).dsts:
            draw = _Draw(rng)
            draw.dims, draw.axis, draw.dtype = list(dst.dims), 0, dst.dtype
            draw.converts, draw.mixes = False, True
            dsts.append(rng.choice((dst, draw.desc(dst.dims, written=True))))
        yield FusedDesc(function, srcs, dsts), function


def call(pd: PrimitiveDesc, rng: random.Random) -> OpDesc:
    """The fixed problem of a call to a primitive with run-time dims, from empty to the largest."""
    assert pd._runtime

    def size(_: int, n: int) -> int:
        return rng.choice((n, rng.randint(0, n), rng.randint(n // 2, n), rng.randint(0, min(n, 3))))

    op: OpDesc = pd.op._resized(pd.runtime_dims, size)
    strays, descs = rng.choice((0, 0, 0.3, 1)), []
    for i, (desc, described) in enumerate(zip(op.srcs + op.dsts, pd.srcs + pd.dsts, strict=True)):
        if rng.random() < strays:
            descs.append(_strayed(pd._runtime.loose[i], desc.dims, i >= len(pd.srcs), rng))
        else:  # Without the room that it no longer needs, or as a window of the described one.
            descs.append(rng.choice((desc, described.submemory(desc.dims, [0] * desc.ndim))))
    return op._over(tuple(descs))


def _strayed(form: MemoryDesc, dims: Ints, written: bool, rng: random.Random) -> MemoryDesc:
    """The strides that are a call's own get any order, direction and gaps."""
    strides, outer = list(form.strides), outer_dims(dims, form.inner_blocks)
    free = [dim for dim, stride in enumerate(strides) if not is_fixed(stride)]
    span = form.tile + sum(
        [abs(s) * max(n - 1, 0) for s, n in zip(strides, outer, strict=True) if is_fixed(s)]
    )
    free.sort(key=lambda dim: abs(strides[dim]))
    for dim in rng.sample(free, len(free)) if rng.random() < 0.3 else free:
        step = span + rng.choice((0, 0, 1, 5))
        strides[dim] = step * rng.choice((1, 1, -1) if written else (1, 1, 1, -1, -1, 0))
        span = step * max(outer[dim], 1)
    return form._with(dims, tuple(strides))


class _Draw:
    """The tensors of one problem. They have much in common, or the special paths would not run."""

    def __init__(self, rng: random.Random, narrow: bool = False) -> None:
        self.rng = rng
        self.dims = [rng.choice(_SIZES) for _ in range(rng.choice((1, 2, 2, 3, 4, 4, 4, 5, 7)))]
        while math.prod(self.dims) > 8000:
            self.dims[rng.randrange(len(self.dims))] = rng.choice((1, 2, 3))
        self.axis = rng.randrange(len(self.dims))
        self.converts, self.quantizes, self.mixes = (rng.random() < p for p in (0.4, 0.6, 0.6))
        common = DataType.f32 if rng.random() < 0.3 else rng.choice(_WHOLE_BYTES)
        self.dtype, self.tag = rng.choice([*CARRIERS]) if narrow else common, self._tag()
        self.convertible = _REALS + [*CARRIERS] * 4 * narrow

    def sizes(self) -> list[int]:
        """The parts' sizes along the axis, which make up `dims`."""
        rng, unit = self.rng, self.rng.choice((1, 1, 16))
        choices = (0, 1, 1, 2, 3) if unit > 1 else (0, 1, 1, 2, 3, 5, 8, 19)
        sizes = [unit * rng.choice(choices) for _ in range(rng.choice((1, 2, 2, 3, 4, 9)))]
        self.dims[self.axis] = sum(sizes)
        return sizes

    def part(self, size: int) -> list[int]:
        return [size if dim == self.axis else n for dim, n in enumerate(self.dims)]

    def desc(self, dims: Sequence[int], *, written: bool = False) -> MemoryDesc:
        rng = self.rng
        dtype = rng.choice(self.convertible) if self.converts else self.dtype
        if not self.mixes:
            return MemoryDesc(dims, dtype, self.tag)
        desc = MemoryDesc(dims, dtype, self._tag())
        if rng.random() < 0.6:
            return desc
        # A window of a larger tensor, walked backwards along a dim or not at all.
        parent = MemoryDesc([n + rng.choice((0, 0, 1, 3)) for n in dims], dtype, desc.tag)
        strides, dim = list(parent.strides), rng.randrange(len(dims))
        offset = rng.randrange(4) + strides[dim] * max(desc.outer_dims[dim] - 1, 0)
        strides[dim] *= rng.choice((1, -1) if written else (1, -1, 0))
        return MemoryDesc(dims, dtype, strides, inner_blocks=desc.inner_blocks, offset=offset)

    def quant(self, desc: MemoryDesc) -> Quantization | None:
        rng = self.rng
        if not (self.converts and self.quantizes) or rng.random() < 0.3:
            return None
        axis = rng.randrange(desc.ndim)
        if rng.random() < 0.5 or not desc.size:
            return Quantization(rng.choice((0.5, 0.1, 3.0)), rng.choice((0, -3, 127.5)))
        scales = [rng.uniform(0.05, 4) for _ in range(desc.dims[axis])]
        return Quantization(scales, [rng.randrange(-9, 9) for _ in scales], axis)

    def _tag(self) -> str:
        rng, order = self.rng, list(range(len(self.dims)))
        if rng.random() < 0.5:
            rng.shuffle(order)
        count = rng.choice((0, 0, 0, 1, 1, 2))
        blocks = [(rng.choice((self.axis, *order)), rng.choice(_BLOCKS)) for _ in range(count)]
        return spell_tag(tuple(order), tuple(blocks))


def _concat(draw: _Draw) -> OpDesc:
    srcs = [draw.desc(draw.part(size)) for size in draw.sizes()]
    dst = draw.desc(draw.dims, written=True)
    quants = [draw.quant(src) for src in srcs]
    return ConcatDesc(srcs, draw.axis, dst, src_quant=quants, dst_quant=draw.quant(dst))


def _split(draw: _Draw) -> OpDesc:
    dsts = [draw.desc(draw.part(size), written=True) for size in draw.sizes()]
    src = draw.desc(draw.dims)
    quants = [draw.quant(dst) for dst in dsts]
    return SplitDesc(src, draw.axis, dsts, src_quant=draw.quant(src), dst_quant=quants)


def _reorder(draw: _Draw) -> OpDesc:
    draw.mixes = True
    src, dst = draw.desc(draw.dims), draw.desc(draw.dims, written=True)
    return ReorderDesc(src, dst, src_quant=draw.quant(src), dst_quant=draw.quant(dst))


def _assemble(draw: _Draw) -> OpDesc:
    """Each source lies somewhere in a slab of its own."""
    rng, srcs, offsets, slab = draw.rng, [], [], 0
    for size in draw.sizes():
        room = draw.part(size)
        dims = [rng.choice((n, n, rng.randint(n // 2, n))) for n in room]
        start = [rng.randint(0, whole - n) for whole, n in zip(room, dims, strict=True)]
        start[draw.axis] += slab
        slab += size
        srcs.append(draw.desc(dims))
        offsets.append(start)
    dst, fill = draw.desc(draw.dims, written=True), rng.choice((None, 0, 1))
    fill = 1 if dst.dtype is DataType.e8m0 and fill == 0 else fill  # It has no zero.
    return AssembleDesc(srcs, offsets, dst, fill=fill, src_quant=[draw.quant(s) for s in srcs])


def _indexed(scatters: bool, draw: _Draw) -> OpDesc:
    rng, axis = draw.rng, draw.axis
    count = rng.randint(0, draw.dims[axis] if scatters else 20)
    sides = [draw.dims, draw.part(count)][:: -1 if scatters else 1]
    src, dst = draw.desc(sides[0]), draw.desc(sides[1], written=True)
    indices = MemoryDesc((count,), rng.choice(("s32", "s64")), (rng.choice((1, 1, 3)),))
    quant = draw.quant(dst)
    if draw.converts and rng.random() < 0.3:
        quant = attrs.evolve(quant or Quantization(), saturate=True)
    options: Any = {
        "negative": rng.choice(("wrap", "skip")),
        "src_quant": draw.quant(src),
        "dst_quant": quant,
    }
    return (ScatterDesc if scatters else GatherDesc)(src, indices, axis, dst, **options)


def _coded(encodes: bool, draw: _Draw) -> OpDesc:
    rng, dims = draw.rng, draw.dims
    if rng.random() < 0.5:
        format = read_format(rng.choice([x for x in NAMED if NAMED[x]._rule or not encodes]))
        if format._block or rng.random() < 0.7:
            dims[-1] = format.group[0] * rng.choice((1, 2, 3))
            dims[:-3] = [1] * len(dims[:-3])
    else:
        codes = rng.choice(["s8", "u8", "s4", "u4", "f8_e4m3", "f8_e5m2", "f4_e2m1", "s16", "u16"])
        sizes = (1, 1, 2, 3, 4, 16, 20, 32, 64, -1, -1)
        format = Format(
            codes,
            [rng.choice(sizes) for _ in range(rng.randint(0, min(len(dims), 3)))],
            scale_dtype=rng.choice(["f32", "f32", "f16", "bf16", "f8_e4m3", "e8m0"]),
            zero_point=codes[0] != "f" and rng.random() < 0.5,
        )
    draw.converts, draw.dtype = False, DataType(rng.choice(_FLOATS))
    wide, tensors = draw.desc(dims, written=not encodes), {}
    for name, desc in format._descs(tuple(dims)).items():
        if name != "tensor_scale" and rng.random() < 0.3:
            order = rng.sample(range(desc.ndim), desc.ndim)
            tag = spell_tag(tuple(sorted(order) if format._block else order), ())
            strides = MemoryDesc(
                [n + rng.choice((0, 1)) for n in desc.dims], desc.dtype, tag
            ).strides
            tensors[name] = MemoryDesc(desc.dims, desc.dtype, strides, offset=rng.randrange(4))
    if not encodes:
        return DequantizeDesc(format, wide, **tensors)
    with contextlib.suppress(ValueError):  # Some formats only compute scales, and some never do.
        return QuantizeDesc(wide, format, compute_scales=rng.random() < 0.7, **tensors)
    return QuantizeDesc(wide, format, compute_scales=bool(format.name), **tensors)


#: An engine has to declare that it takes these.
_DECLARED: dict[type[OpDesc], Callable[[_Draw], OpDesc]] = {
    GatherDesc: functools.partial(_indexed, False),
    ScatterDesc: functools.partial(_indexed, True),
    QuantizeDesc: functools.partial(_coded, True),
    DequantizeDesc: functools.partial(_coded, False),
}
_MAKERS: dict[type[OpDesc], Callable[[_Draw], OpDesc]] = {
    ConcatDesc: _concat,
    SplitDesc: _split,
    ReorderDesc: _reorder,
    AssembleDesc: _assemble,
}
