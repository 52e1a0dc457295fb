"""Types and quantizations, parted into what shapes a plan and what is only its operand."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from memory import MemoryDesc, Quantization
from memory.checks import Ints, name_among, read_axis
from memory.dtypes import INTEGERS, REALS, Array
from memory.quantization import Values
from primitives.placements import Placement
from primitives.plan import Action, Scales

QuantLike: TypeAlias = Quantization | Iterable[Quantization | None] | None

_IDENTITY = Quantization()
_WIDE_INTEGERS = frozenset(dtype for dtype in INTEGERS if dtype.itemsize >= 4)
_F32_MAX = float(np.finfo(np.float32).max)
_F32_TINY = float(np.finfo(np.float32).smallest_subnormal)


class _Tensor(NamedTuple):
    name: str
    argument: str
    desc: MemoryDesc
    quant: Quantization
    axis: int | None


class Arithmetic:
    """What happens to the elements of each placement."""

    def __init__(
        self,
        srcs: Sequence[MemoryDesc],
        dsts: Sequence[MemoryDesc],
        placements: Iterable[Placement],
        src_quant: Sequence[Quantization | None],
        dst_quant: Sequence[Quantization | None],
    ) -> None:
        ins = _tensors("source", "src_quant", srcs, src_quant)
        outs = _tensors("destination", "dst_quant", dsts, dst_quant)
        self.actions = tuple([_action(ins[box.src], outs[box.dst], box) for box in placements])
        columns: tuple[list[float], list[float]] = [], []
        self.src_scales = tuple([_append(columns, tensor, 0.0) for tensor in ins])
        # An absent term is skipped. Adding -0.0 does just that, where +0.0 would change a -0.0.
        self.dst_scales = tuple([_append(columns, tensor, -0.0) for tensor in outs])
        self.key: Hashable = self.actions, self.src_scales, self.dst_scales
        self.operands: Array = np.array(columns, np.float64)
        self.operands.flags.writeable = False


def read_quantizations(
    argument: str, given: QuantLike, count: int
) -> tuple[Quantization | None, ...]:
    """One entry for each of `count` tensors. A lone quantization serves them all."""
    if given is None or isinstance(given, Quantization):
        return (given,) * count
    if not isinstance(given, Iterable):
        raise TypeError(f"{argument} must be a Quantization or several, not {type(given).__name__}")
    entries = tuple(given)
    if len(entries) != count:
        raise ValueError(f"{argument} has {len(entries)} entries, but must have {count}")
    for i, entry in enumerate(entries):
        if not isinstance(entry, Quantization | None):
            raise TypeError(
                f"{argument}[{i}] must be a Quantization or None, not {type(entry).__name__}"
            )
    return entries


def _tensors(
    role: str, argument: str, descs: Sequence[MemoryDesc], quants: Sequence[Quantization | None]
) -> list[_Tensor]:
    tensors = []
    for i, (desc, quant) in enumerate(zip(descs, quants, strict=True)):
        entry, quant = f"{argument}[{i}]" if len(descs) > 1 else argument, quant or _IDENTITY
        axis = _varying_axis(entry, desc, quant)
        tensors.append(_Tensor(name_among(role, i, descs), entry, desc, quant, axis))
    return tensors


def _varying_axis(argument: str, desc: MemoryDesc, quant: Quantization) -> int | None:
    if quant.axis is None:
        return None
    axis, varies = read_axis(quant.axis, desc.ndim, argument), False
    for field, values in ("scale", quant.scale), ("zero_point", quant.zero_point):
        if isinstance(values, tuple):
            varies = True
            if len(values) != desc.dims[axis]:
                raise ValueError(
                    f"{argument}.{field} has {len(values)} values, "
                    f"but dim {axis} has size {desc.dims[axis]}"
                )
    return axis if varies else None


def _action(src: _Tensor, dst: _Tensor, box: Placement) -> Action:
    ins, outs = _within(src, box.src_start, box.dims), _within(dst, box.dst_start, box.dims)
    if src.desc.dtype is dst.desc.dtype and (ins == outs or 0 in box.dims):
        return Action.COPY
    for tensor in src, dst:
        if tensor.desc.dtype not in REALS:
            raise ValueError(
                f"{src.name} ({src.desc.dtype}) differs from {dst.name} ({dst.desc.dtype}) in type "
                f"or quantization, but {tensor.desc.dtype} can only be moved as it is"
            )
    if ins == outs == (1, 0):
        # A dynamic scale that happens to be 1 keeps its plan, unless a float would cost exactness.
        absent = src.quant is dst.quant is _IDENTITY
        if absent or {src.desc.dtype, dst.desc.dtype} <= _WIDE_INTEGERS:
            return Action.CAST
    if max(src.desc.dtype.itemsize, dst.desc.dtype.itemsize) < 8:
        _require_f32(src.argument, *ins)
        _require_f32(dst.argument, *outs)
    return Action.QUANTIZE


_Local: TypeAlias = float | tuple[int, tuple[float, ...]]


def _within(tensor: _Tensor, start: Ints, dims: Ints) -> tuple[_Local, _Local]:
    """The scale and zero point inside a box: each one value, or its axis and its values."""

    def local(values: Values) -> _Local:
        if tensor.axis is None or not isinstance(values, tuple):
            return values  # type: ignore[return-value]
        values = values[start[tensor.axis] : start[tensor.axis] + dims[tensor.axis]]
        uniform = values and values.count(values[0]) == len(values)
        return values[0] if uniform else (tensor.axis, values)

    return local(tensor.quant.scale), local(tensor.quant.zero_point)


def _require_f32(argument: str, scale: _Local, zero_point: _Local) -> None:
    for field, local, least in ("scale", scale, _F32_TINY), ("zero_point", zero_point, 0):
        values = local[1] if isinstance(local, tuple) else (local,)
        for value in (min(values, key=abs), max(values, key=abs)) if values else ():
            if not least <= abs(value) <= _F32_MAX:
                raise ValueError(
                    f"{argument}.{field} holds {value}, which is zero or not finite in f32, "
                    "the type of this arithmetic"
                )


def _append(columns: tuple[list[float], list[float]], tensor: _Tensor, absent: float) -> Scales:
    scales, zeros = columns
    first, count = len(scales), 1 if tensor.axis is None else tensor.desc.dims[tensor.axis]
    scale, zero = tensor.quant.scale, tensor.quant.zero_point
    if not any(zero if isinstance(zero, tuple) else (zero,)):
        zero = absent
    scales += scale if isinstance(scale, tuple) else (scale,) * count
    zeros += zero if isinstance(zero, tuple) else (zero,) * count
    return Scales(first, tensor.axis)
