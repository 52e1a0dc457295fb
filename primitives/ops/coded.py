"""Quantize and dequantize: between a tensor of floats and a low-bit format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from memory import MemoryDesc
from memory.common.checks import require_type
from memory.dtypes import INTEGERS, REALS
from primitives.dispatch.operation import OpDesc, trusted
from primitives.errors import Unimplemented
from primitives.ops.impl.coded import Coded
from primitives.plan.formats import Coding, Format, FormatLike, groups_in, read_format
from primitives.problem.problem import Problem
from primitives.problem.runtime_dims import Tie
from primitives.problem.validation import require_writable


class _CodedDesc(OpDesc):
    implementations = (Coded,)

    format: Format
    _coding: Coding

    def _set(self, coding: Coding, wide: MemoryDesc, **given: MemoryDesc | None) -> None:
        side, format = "src" if coding.encodes else "dst", coding.format
        require_type(side, wide, MemoryDesc)
        if wide.dtype not in REALS - INTEGERS:
            raise ValueError(
                f"{side} is {wide.dtype}, but must be a float type of 8 bits or more: "
                "reorder converts between any real types"
            )
        tensors = format._descs(wide.dims)
        for name, desc in given.items():
            if desc is not None:
                tensors[name] = _checked(name, desc, tensors.get(name), format)
        tensors["wide"] = wide
        descs = tuple([tensors[name] for name in coding.names])
        count = 1 if coding.computes else len(descs) - 1
        for name in coding.names[count:]:
            require_writable("dst" if name == "wide" else name, tensors[name])
        problem = Problem(descs[:count], descs[count:], coding, (), None)
        self._hold(problem, None, format=format, _coding=coding)

    def __getstate__(self) -> dict[str, Any]:
        return arguments_of(self._coding, self.srcs + self.dsts)

    def _ties(self) -> tuple[Tie, None]:
        rank, names = self.srcs[0].ndim, self._coding.names
        groups, grouped = self.format._groups(rank), [x for x in names if x != "tensor_scale"]

        def tie(dim: int, sizes: Sequence[int]) -> Sequence[int]:
            if self.format._block and dim == rank - 1:
                raise Unimplemented(f"run-time dim {dim} is blocked in {self.format}")
            count = groups_in(sizes[0], groups[dim])
            return [sizes[0] if name in ("wide", "data") else count for name in grouped]

        return tie, None

    def _own_dim(self, tensor: int, dim: int) -> int | None:
        return None if self._coding.names[tensor] == "tensor_scale" else dim


def arguments_of(coding: Coding, descs: Sequence[MemoryDesc]) -> dict[str, Any]:
    """What the operation's constructor takes, for the tensors of a call in their order."""
    tensors = dict(zip(coding.names, descs, strict=True))
    wide, _ = tensors.pop("wide"), tensors.pop("tensor_scale", None)
    own = {"src": wide, "compute_scales": coding.computes} if coding.encodes else {"dst": wide}
    return {**tensors, "format": coding.format, **own}


def _checked(name: str, desc: MemoryDesc, due: MemoryDesc | None, format: Format) -> MemoryDesc:
    require_type(name, desc, MemoryDesc)
    if due is None:
        raise ValueError(f"{name} is given, but {format} has no such tensor")
    if desc.dims != due.dims:
        raise ValueError(f"{name} has dims {desc.dims}, but {format} calls for {due.dims}")
    if desc.dtype is not due.dtype:
        raise ValueError(f"{name} is {desc.dtype}, but {format} calls for {due.dtype}")
    if not desc.is_plain:
        raise ValueError(f"{name} is blocked ({desc}): describe it with strides, and reorder it")
    if format._block and desc.strides[-1] != 1 and desc.size:
        raise ValueError(f"the rows of {name} must be contiguous, but it is {desc}")
    return desc


@trusted
class QuantizeDesc(_CodedDesc):
    """Encode `src`, of any layout and float type, in a `Format` or a named one.

    The call is `execute(src, [data, scales])`, with `zero_points` or NVFP4's `tensor_scale` last
    where the format has them, and with `[data]` alone for GGUF. With `compute_scales=False` it is
    `execute([src, scales], [data])`, and zero points follow the scales. The format's tensors are
    row-major, unless they are described with other strides. `dsts` and `srcs` describe them.
    """

    name = "quantize"
    many_dsts = True

    def __init__(
        self,
        src: MemoryDesc,
        format: FormatLike,
        *,
        data: MemoryDesc | None = None,
        scales: MemoryDesc | None = None,
        zero_points: MemoryDesc | None = None,
        compute_scales: bool = True,
    ) -> None:
        coding = Coding(read_format(format), True, bool(compute_scales))
        coding.format._require_encoder(coding.computes)
        self._set(coding, src, data=data, scales=scales, zero_points=zero_points)

    @property
    def src(self) -> MemoryDesc:
        """The tensor of floats."""
        return self.srcs[0]

    @property
    def compute_scales(self) -> bool:
        """Whether the scales are results, and not arguments."""
        return self._coding.computes


@trusted
class DequantizeDesc(_CodedDesc):
    """Decode a format into `dst`, of any layout and float type.

    The call is `execute([data, scales], dst)`, with the tensors that `QuantizeDesc` gives.
    """

    name = "dequantize"

    def __init__(
        self,
        format: FormatLike,
        dst: MemoryDesc,
        *,
        data: MemoryDesc | None = None,
        scales: MemoryDesc | None = None,
        zero_points: MemoryDesc | None = None,
    ) -> None:
        coding = Coding(read_format(format), False)
        self._set(coding, dst, data=data, scales=scales, zero_points=zero_points)
