"""Types and quantizations, parted into what shapes a plan and the values that it only reads."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from memory import DataType, MemoryDesc, Quantization
from memory.common.checks import Array, Ints, about, name_among, read_axis
from memory.dtypes import CARRIERS, INTEGERS, REALS, is_integer
from primitives.plan import Action, Scales
from primitives.problem.placements import Placement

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
    #: The dim along which its values vary, if they do.
    axis: int | None

    @property
    def likeness(self) -> Hashable:
        return self.desc.dtype, id(self.quant), self.axis

    def part(self, start: Sequence[int], dims: Ints) -> tuple[int, int]:
        """The range of its values that a box takes."""
        axis = self.axis
        return (0, 1) if axis is None else (start[axis], start[axis] + dims[axis])


class Arithmetic(NamedTuple):
    """What happens to the elements of each placement, and where each tensor's scales lie."""

    actions: tuple[Action, ...]
    src_scales: tuple[Scales, ...]
    dst_scales: tuple[Scales, ...]


def read_arithmetic(
    srcs: Sequence[MemoryDesc],
    dsts: Sequence[MemoryDesc],
    placements: Iterable[Placement] | None,
    src_quant: Sequence[Quantization | None],
    dst_quant: Sequence[Quantization | None],
    indexed: int | None = None,
) -> tuple[Arithmetic, Array] | tuple[None, None]:
    """The arithmetic and its quantization parameters, unless bits only move.

    With no placements, any slice of the source along `indexed` may go to any of the destination's.
    """
    ins = _tensors("source", "src_quant", srcs, src_quant)
    outs = _tensors("destination", "dst_quant", dsts, dst_quant)
    known: dict[Hashable, Action] = {}  # Thousands of tensors may share one quantization.
    actions = []
    if placements is None:
        parts = [x.part([0] * x.desc.ndim, x.desc.dims) for x in (*ins, *outs)]
        actions.append(_action(ins[0], parts[0], outs[0], parts[1], False, indexed))
    for box in placements or ():
        src, dst = ins[box.src], outs[box.dst]
        src_part, dst_part = src.part(box.src_start, box.dims), dst.part(box.dst_start, box.dims)
        case = src.likeness, src_part, dst.likeness, dst_part, 0 in box.dims
        if case not in known:
            known[case] = _action(src, src_part, dst, dst_part, 0 in box.dims)
        actions.append(known[case])
    if set(actions) == {Action.COPY} and len({desc.dtype for desc in (*srcs, *dsts)}) == 1:
        return None, None
    src_scales, dst_scales, quant_params = _lay_out(ins, outs)
    return Arithmetic(tuple(actions), src_scales, dst_scales), quant_params


def read_quantizations(
    argument: str, given: QuantLike, count: int
) -> tuple[Quantization | None, ...]:
    """One entry for each of `count` tensors. A lone quantization serves them all."""
    if given is None or isinstance(given, Quantization):
        return (given,) * count
    if not isinstance(given, Iterable):
        raise TypeError(f"{argument} must be a Quantization or several, not {type(given).__name__}")
    entries, found = about(count, given)
    if len(entries) != count:
        raise ValueError(f"{argument} has {found} entries, but must have {count}")
    for i, entry in enumerate(entries):
        if not isinstance(entry, Quantization | None):
            raise TypeError(
                f"{argument}[{i}] must be a Quantization or None, not {type(entry).__name__}"
            )
    return tuple(entries)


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
    for field, values in zip(("scale", "zero_point"), quant._held, strict=True):
        if not isinstance(values, float):
            varies = True
            if len(values) != desc.dims[axis]:
                raise ValueError(
                    f"{argument}.{field} has {len(values)} values, "
                    f"but dim {axis} has size {desc.dims[axis]}"
                )
    return axis if varies else None


def _action(
    src: _Tensor,
    src_part: tuple[int, int],
    dst: _Tensor,
    dst_part: tuple[int, int],
    empty: bool,
    indexed: int | None = None,
) -> Action:
    ins, outs = _within(src, *src_part), _within(dst, *dst_part)
    if src.desc.dtype is dst.desc.dtype and (
        empty or _are_equal(ins, outs, src.axis == dst.axis != indexed)
    ):
        return Action.COPY
    for tensor in src, dst:
        if CARRIERS.get(tensor.desc.dtype, tensor.desc.dtype) not in REALS:
            raise ValueError(
                f"{src.name} ({src.desc.dtype}) differs from {dst.name} ({dst.desc.dtype}) in type "
                f"or quantization, but {tensor.desc.dtype} can only be moved as it is"
            )
    if dst.quant.saturate and dst.desc.dtype is DataType.e8m0:
        raise ValueError(f"{dst.argument} saturates, but {dst.name} is e8m0, which cannot")
    saturates = dst.quant.saturate and not is_integer(dst.desc.dtype)
    # A dynamic scale that happens to be 1 keeps its plan, unless a float would cost exactness.
    if src.quant is dst.quant is _IDENTITY or (
        {src.desc.dtype, dst.desc.dtype} <= _WIDE_INTEGERS
        and _are_equal(ins + outs, [1.0, 0.0] * 2, False)
    ):
        return Action.CAST
    if max(src.desc.dtype.itemsize, dst.desc.dtype.itemsize) < 8:
        _require_f32(src.argument, *ins)
        _require_f32(dst.argument, *outs)
    return Action.SATURATE if saturates else Action.QUANTIZE


_Local: TypeAlias = float | Array


def _within(tensor: _Tensor, start: int, stop: int) -> list[_Local]:
    """The scales and the zero points in a range, each as one value if they are all the same."""
    found = []
    for values in tensor.quant._held:
        if not isinstance(values, float):
            values = values[start:stop]
            if values.size and (values == values[0]).all():
                values = float(values[0])
        found.append(values)
    return found


def _are_equal(ins: list[_Local], outs: list[_Local], same_axis: bool) -> bool:
    return all(
        a == b if type(a) is type(b) is float else same_axis and np.array_equal(a, b)
        for a, b in zip(ins, outs, strict=True)
    )


def _require_f32(argument: str, scale: _Local, zero_point: _Local) -> None:
    for field, local, least in ("scale", scale, _F32_TINY), ("zero_point", zero_point, 0):
        if isinstance(local, float):
            extremes = [local]
        else:
            sizes = np.abs(local)
            extremes = [local[sizes.argmin()], local[sizes.argmax()]] if local.size else []
        for value in extremes:
            if not least <= abs(value) <= _F32_MAX:
                raise ValueError(
                    f"{argument}.{field} holds {value}, which is zero or not finite in f32, "
                    "the type of this arithmetic"
                )


def _lay_out(
    ins: Sequence[_Tensor], outs: Sequence[_Tensor]
) -> tuple[tuple[Scales, ...], tuple[Scales, ...], Array]:
    """Each tensor's columns, and their values. Tensors that share many values share columns."""
    firsts: dict[Hashable, int] = {}
    blocks, places, end = [], [], 0
    for i, tensor in enumerate([*ins, *outs]):
        is_dst = i >= len(ins)
        owner = i if tensor.axis is None else (id(tensor.quant), is_dst)
        if owner not in firsts:
            first = firsts[owner] = end
            end += 1 if tensor.axis is None else tensor.desc.dims[tensor.axis]
            blocks.append((slice(first, end), is_dst, tensor.quant))
        places.append(Scales(firsts[owner], tensor.axis))
    quant_params = np.empty((2, end))
    for columns, is_dst, quant in blocks:
        scale, zero = quant._held
        # An absent term is skipped. Adding -0.0 does just that, where +0.0 would change a -0.0.
        if not (zero if isinstance(zero, float) else zero.any()):
            zero = -0.0 if is_dst else 0.0
        quant_params[0, columns], quant_params[1, columns] = scale, zero
    quant_params.setflags(write=False)
    return tuple(places[: len(ins)]), tuple(places[len(ins) :]), quant_params
