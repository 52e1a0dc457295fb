"""Operators for `onnx.reference` that move or quantize data, and plan once to run often.

Use them with `ReferenceEvaluator(model, new_ops=OPS)`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto
from onnx.helper import tensor_dtype_to_np_dtype
from onnx.reference.op_run import OpRun
from onnx.reference.ops import load_op

from memory import DataType, MemoryDesc
from memory.common.checks import Array, Ints, integers, read_axis
from memory.dtypes import is_integer
from primitives import (
    ConcatDesc,
    Format,
    OpDesc,
    Primitive,
    Quantized,
    ReorderDesc,
    SplitDesc,
    dequantize,
    quantize,
    take,
)
from primitives.plan.formats import CODES

__all__ = ["OPS", "Concat", "DequantizeLinear", "Gather", "QuantizeLinear", "Split", "Transpose"]

# Elements only move here, so their width is all that counts: int4 and every f8 travel as bytes.
_CARRIERS = {np.dtype(code).itemsize: np.dtype(code) for code in ("u1", "u2", "u4", "u8", "c16")}


class _Node(OpRun):  # type: ignore[misc]
    """Keeps the primitive of its last run, and plans again only when the problem changes."""

    op_domain = ""
    _planned: tuple[object, Primitive] | None = None
    #: The operation for these inputs' descriptors and these attributes.
    _describe: Callable[..., OpDesc]

    def _move(self, inputs: Sequence[Array], *attributes: Hashable) -> tuple[Array, ...]:
        """Run the operation, into new row-major arrays."""
        dtype = inputs[0].dtype
        if dtype.kind in "OSTU":
            return self._move_strings(inputs, attributes)
        for i, x in enumerate(inputs):
            if x.dtype != dtype:
                raise ValueError(f"input {i} is {x.dtype}, but input 0 is {dtype}")
            if not x.ndim:
                raise ValueError(f"input {i} is a scalar, which has no axis")
        srcs = [x.view(_CARRIERS[dtype.itemsize]) for x in inputs]

        problem = dtype, attributes, [(x.shape, x.strides) for x in srcs]
        planned = self._planned  # Read once, since threads may share an evaluator.
        if planned is None or planned[0] != problem:
            op = self._describe([MemoryDesc.from_array(x) for x in srcs], *attributes)
            planned = self._planned = problem, op.init().build()
        primitive = planned[1]

        dsts = [np.empty(dst.dims, dst.dtype.numpy) for dst in primitive.pd.dsts]
        primitive.execute(srcs, dsts)
        return tuple([dst.view(dtype) for dst in dsts])

    def _move_strings(
        self, inputs: Sequence[Array], attributes: tuple[Hashable, ...]
    ) -> tuple[Array, ...]:
        """Strings have no fixed width, so their indices move in their place."""
        strings = np.concatenate(inputs, axis=None)
        indices = np.split(
            np.arange(strings.size), np.cumsum([x.size for x in inputs[:-1]], 0, int)
        )
        shaped = [index.reshape(x.shape) for index, x in zip(indices, inputs, strict=True)]
        return tuple([strings[moved] for moved in self._move(shaped, *attributes)])


class Concat(_Node):
    """ONNX's Concat."""

    def _run(self, *inputs: Array, axis: int) -> tuple[Array, ...]:
        return self._move(inputs, axis)

    def _describe(self, srcs: list[MemoryDesc], axis: int) -> OpDesc:
        joined = ConcatDesc(srcs, axis)
        return ConcatDesc(srcs, axis, MemoryDesc(joined.dims, joined.dtype))


class Gather(OpRun):  # type: ignore[misc]
    """ONNX's Gather, which is NumPy's `take`."""

    op_domain = ""

    def _run(self, data: Array, indices: Array, *, axis: int) -> tuple[Array, ...]:
        carrier = _CARRIERS.get(data.itemsize) if data.dtype.kind not in "OSTU" else None
        taken = take(data if carrier is None else data.view(carrier), indices, axis)
        return (np.asarray(taken, data.dtype if carrier is None else carrier).view(data.dtype),)


class Split(_Node):
    """ONNX's Split in every opset: its sizes are an attribute, an input, or left to it."""

    def _run(
        self,
        data: Array,
        sizes: Array | None = None,
        *,
        axis: int,
        split: list[int] | None = None,
        num_outputs: int | None = None,
    ) -> tuple[Array, ...]:
        given = split if sizes is None else sizes
        count = len(self.output)
        if num_outputs not in (None, count):
            raise ValueError(f"num_outputs is {num_outputs}, but the node has {count} outputs")
        if given is not None and len(given) != count:
            raise ValueError(f"split has {len(given)} sizes, but the node has {count} outputs")
        return self._move([data], axis, None if given is None else integers("split", given))

    def _describe(self, srcs: list[MemoryDesc], axis: int, sizes: Ints | None) -> OpDesc:
        (src,) = srcs
        if sizes is None:
            sizes = _even_sizes(src.dims[read_axis(axis, src.ndim)], len(self.output))
        parts = SplitDesc(src, axis, sizes).dsts
        return SplitDesc(src, axis, [MemoryDesc(part.dims, part.dtype) for part in parts])


class Transpose(_Node):
    """ONNX's Transpose. Its result is row-major, where NumPy's is a strided view."""

    def _run(self, data: Array, *, perm: list[int] | None) -> tuple[Array, ...]:
        view = data.transpose(perm or None)
        return self._move([view]) if view.ndim else (view,)

    def _describe(self, srcs: list[MemoryDesc]) -> OpDesc:
        (src,) = srcs
        return ReorderDesc(src, MemoryDesc(src.dims, src.dtype))


class QuantizeLinear(load_op("", "QuantizeLinear")):  # type: ignore[misc]
    """ONNX's QuantizeLinear. Its own runs for other types, and to divide in any type but f32."""

    op_domain = ""

    def _run(
        self, x: Array, scale: Array, zero: Array | None = None, **given: Any
    ) -> tuple[Array, ...]:
        asked = given.get("output_dtype") and tensor_dtype_to_np_dtype(given["output_dtype"])
        codes = np.dtype(asked or (np.uint8 if zero is None else zero.dtype))
        format = _format(codes, x, scale, zero, given)
        if not (
            format
            and format.dtype is not DataType.s32
            and (zero is None or format.dtype is not DataType.f4_e2m1)  # Adding it turns -0 to 0.
            and x.dtype == scale.dtype == np.float32
            and given.get("precision") in (None, 0, TensorProto.FLOAT)
            and given.get("saturate", True)
        ):
            return super()._run(x, scale, zero, **given)  # type: ignore[no-any-return]
        q = quantize(x, format, scales=scale, zero_points=zero if format.zero_point else None)
        return (np.require(q.data, requirements="W").reshape(x.shape),)


class DequantizeLinear(load_op("", "DequantizeLinear")):  # type: ignore[misc]
    """ONNX's DequantizeLinear. Its own runs for the types that a `Format` lacks."""

    op_domain = ""

    def _run(
        self, x: Array, scale: Array, zero: Array | None = None, **given: Any
    ) -> tuple[Array, ...]:
        if not (format := _format(x.dtype, x, scale, zero, given)):
            return super()._run(x, scale, zero, **given)  # type: ignore[no-any-return]
        asked = given.get("output_dtype") and tensor_dtype_to_np_dtype(given["output_dtype"])
        q = Quantized(format, x.shape, x, scale, zero if format.zero_point else None)
        return (dequantize(q, asked or scale.dtype),)


def _format(
    codes: np.dtype[Any], x: Array, scale: Array, zero: Array | None, given: dict[str, Any]
) -> Format | None:
    """That of a node's tensors, if there is one."""
    dtype = next((known for known in CODES if known.numpy == codes), None)
    if not dtype or (zero is not None and zero.dtype != codes):
        return None
    adds = zero is not None and bool(zero.astype(np.float32).any())
    if adds and (dtype is DataType.s32 or not is_integer(dtype)):
        return None
    block = given.get("block_size") or 0
    group = [1 if block and scale.size != 1 else -1] * x.ndim
    if scale.size != 1:
        group[read_axis(given.get("axis", 1), x.ndim)] = block or 1
    return Format(dtype, group, zero_point=adds)


#: For `ReferenceEvaluator`'s `new_ops`.
OPS: list[type[OpRun]] = [Concat, Split, Transpose, Gather, QuantizeLinear, DequantizeLinear]


def _even_sizes(length: int, count: int) -> Ints:
    """Equal parts, of which the last ones take what is left."""
    size = -(-length // count)
    return tuple([min(size, max(length - i * size, 0)) for i in range(count)])
