"""Gather and scatter: slices of a table, chosen by indices that each call brings."""

from __future__ import annotations

from typing import ClassVar, Literal, SupportsIndex

from memory import DataType, MemoryDesc, Quantization
from memory.common.checks import read_axis, require_type
from primitives.dispatch.operation import OpDesc, trusted
from primitives.ops.impl.indexed import Indexed
from primitives.problem.arithmetic import read_arithmetic, read_quantizations
from primitives.problem.problem import Problem
from primitives.problem.runtime_dims import Tie, alike
from primitives.problem.validation import require_dims, require_writable

Negative = Literal["wrap", "skip"]


class _IndexedDesc(OpDesc):
    """The indices point into the *table*. The other side is *dense*, with a slice for each."""

    implementations = (Indexed,)
    _scatters: ClassVar[bool]

    axis: int
    negative: Negative

    def _set(
        self,
        src: MemoryDesc,
        indices: MemoryDesc,
        axis: SupportsIndex,
        dst: MemoryDesc | None,
        negative: Negative,
        src_quant: Quantization | None,
        dst_quant: Quantization | None,
    ) -> None:
        require_type("src", src, MemoryDesc)
        require_type("indices", indices, MemoryDesc)
        axis = read_axis(axis, src.ndim)
        if (
            indices.ndim != 1
            or not indices.is_plain
            or indices.dtype not in (DataType.s32, DataType.s64)
        ):
            raise ValueError(
                f"indices must have one dim, no blocks, and s32 or s64, not be {indices}"
            )
        if negative not in ("wrap", "skip"):
            raise ValueError(f"negative is {negative!r}, but must be 'wrap' or 'skip'")
        if dst is None and not self._scatters:
            dims = (*src.dims[:axis], indices.size, *src.dims[axis + 1 :])
            dst = MemoryDesc(dims, src.dtype)
        require_type("dst", dst, MemoryDesc)
        assert dst
        require_dims("dst", dst.dims, "src", src.dims, axis)
        require_writable("dst", dst)
        name, dense = ("src", src) if self._scatters else ("dst", dst)
        if dense.dims[axis] != indices.size:
            raise ValueError(
                f"{name} has size {dense.dims[axis]} in dim {axis}, "
                f"but there are {indices.size} indices"
            )
        ins = read_quantizations("src_quant", src_quant, 1)
        outs = read_quantizations("dst_quant", dst_quant, 1)
        arithmetic = parameters = None
        if ins[0] or outs[0] or src.dtype is not dst.dtype:
            # Any slice may meet any other, so each side counts with all of its scales.
            arithmetic, parameters = read_arithmetic([src], [dst], None, ins, outs, axis)
        self._hold(
            Problem((src, indices), (dst,), (axis, negative), (), arithmetic),
            parameters,
            src_quant=(*ins, None),
            dst_quant=outs,
            axis=axis,
            negative=negative,
            _keeps_dst=self._scatters or negative == "skip",
        )

    @property
    def src(self) -> MemoryDesc:
        """The source of the elements."""
        return self.srcs[0]

    @property
    def indices(self) -> MemoryDesc:
        """The indices' descriptor."""
        return self.srcs[1]

    def _ties(self) -> tuple[Tie, None]:
        return alike, None

    def _own_dim(self, tensor: int, dim: int) -> int | None:
        if tensor == 1:
            return 0 if dim == self.axis else None
        is_table = (tensor == 2) == self._scatters
        return None if is_table and dim == self.axis else dim

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"src_quant": self.src_quant[0]}


@trusted
class GatherDesc(_IndexedDesc):
    """`dst[.., i, ..] = src[.., indices[i], ..]`, called as `execute([src, indices], dst)`.

    `indices` describes a 1-D tensor of s32 or s64. A negative one counts from the end, or with
    `negative="skip"` leaves its slice alone. A bad one is an `IndexError`. With no `dst`, the
    destination is row-major.
    """

    name = "gather"
    _scatters = False

    def __init__(
        self,
        src: MemoryDesc,
        indices: MemoryDesc,
        axis: SupportsIndex,
        dst: MemoryDesc | None = None,
        *,
        negative: Negative = "wrap",
        src_quant: Quantization | None = None,
        dst_quant: Quantization | None = None,
    ) -> None:
        self._set(src, indices, axis, dst, negative, src_quant, dst_quant)


@trusted
class ScatterDesc(_IndexedDesc):
    """`dst[.., indices[i], ..] = src[.., i, ..]` along `axis`, and nothing else is written.

    Of equal indices the last wins; on a device, one of them for each element. All else is as in
    `GatherDesc`.
    """

    name = "scatter"
    _scatters = True

    def __init__(
        self,
        src: MemoryDesc,
        indices: MemoryDesc,
        axis: SupportsIndex,
        dst: MemoryDesc,
        *,
        negative: Negative = "wrap",
        src_quant: Quantization | None = None,
        dst_quant: Quantization | None = None,
    ) -> None:
        self._set(src, indices, axis, dst, negative, src_quant, dst_quant)
