"""A tensor in a low-bit format, together with the bytes that hold it."""

from __future__ import annotations

import sys
from typing import Any, NoReturn

import attrs
import numpy as np

from memory import DataType, Memory, MemoryDesc
from memory.common.checks import Array, Ints, IntsLike, integers
from memory.dtypes import UNPACKED, limits
from memory.interop.buffers import HOST
from primitives.oneshot.relayout import reorder
from primitives.oneshot.tensors import as_memory, as_numpy
from primitives.plan.formats import Format, FormatLike, read_format


@attrs.frozen(init=False, eq=False, repr=False, slots=False)
class Quantized:
    """What `quantize` gives and `dequantize` takes. It borrows what a file holds, without a copy.

    `data` is the codes, and `scales` has an entry for each group. Each may be its bytes as a u8
    array, which is how 4-bit types and GGUF's blocks come. `zero_points` may be any integers that
    fit the codes' type, and `tensor_scale` is NVFP4's, by which decoding multiplies. Each is held
    as a `Memory`, and copied only if it has to be converted or packed.
    """

    format: Format
    shape: Ints
    #: The format's tensors, in the order of a call.
    _tensors: list[Memory]

    #: Why it cannot be an `out`, if a write would not reach the caller's arrays.
    _unwritable = ""
    _where_from = "quantize gives one, and Quantized(format, shape, data) wraps stored bytes"

    def __init__(
        self,
        format: FormatLike,
        shape: IntsLike,
        data: Any,
        scales: Any = None,
        zero_points: Any = None,
        *,
        tensor_scale: Any = None,
    ) -> None:
        format, shape = read_format(format), integers("shape", shape)
        if min(shape, default=0) < 0:
            raise ValueError(f"shape is {shape}, but no size may be negative")
        given = {
            "data": data,
            "scales": scales,
            "zero_points": zero_points,
            "tensor_scale": tensor_scale,
        }
        tensors = read_parts(format, shape, given)
        vars(self).update(format=format, shape=shape, _tensors=tensors)
        for name, held in zip(format._parts, tensors, strict=True):
            x = given[name] if isinstance(given[name], Memory) else as_numpy(given[name])
            if isinstance(x, np.ndarray) and x.size and not np.may_share_memory(x, held.buffer):
                vars(self)["_unwritable"] = (
                    f"its {name} is a converted copy: give {held.dtype}, or contiguous bytes"
                )

    @classmethod
    def _of(cls, format: Format, shape: Ints, tensors: list[Memory]) -> Quantized:
        found = object.__new__(cls)
        vars(found).update(format=format, shape=shape, _tensors=tensors)
        return found

    def _part(self, name: str) -> Memory | None:
        return dict(zip(self.format._parts, self._tensors, strict=True)).get(name)

    @property
    def data(self) -> Memory:
        """The codes, or for GGUF its blocks as rows of u8."""
        return self._tensors[0]

    @property
    def scales(self) -> Memory | None:
        """A scale for each group. GGUF's lie inside `data`."""
        return self._part("scales")

    @property
    def zero_points(self) -> Memory | None:
        """A zero point for each group, in the codes' type, if the format has them."""
        return self._part("zero_points")

    @property
    def tensor_scale(self) -> np.float32 | None:
        """NVFP4's scale for the whole tensor."""
        held = self._part("tensor_scale")
        return None if held is None else np.asarray(held)[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError("a Quantized is no array: dequantize(q) gives its values, q.data its codes")

    def __getstate__(self) -> dict[str, Any]:
        parts = dict(zip(self.format._parts, self._tensors, strict=True))
        return {"format": self.format, "shape": self.shape, **parts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Quantized.__init__(self, **state)

    def __repr__(self) -> str:
        nbytes = sum([x.desc.nbytes for x in self._tensors])
        return f"<Quantized {'x'.join(map(str, self.shape))} {self.format}: {nbytes:,} bytes>"


def read_parts(format: Format, shape: Ints, given: dict[str, Any]) -> list[Memory]:
    """Those of the format's tensors that `given` names, each of which must be there."""
    descs, found = format._descs(shape or (1,)), []
    for name, x in given.items():
        if (x is None) == (name in descs):
            remedy = ": say zero_point=True" * (name == "zero_points" and not format.name)
            lack = f"needs its {name}" if x is None else f"has no {name}{remedy}"
            raise ValueError(f"{format} {lack}")
        if x is not None:
            found.append(
                _read(name, x, descs[name], f"{format} of shape {shape}", bool(format._block))
            )
    return found


def _read(name: str, given: Any, due: MemoryDesc, whole: str, any_shape: bool) -> Memory:
    if isinstance(given, Memory) and (given.desc.dims, given.desc.dtype) == (due.dims, due.dtype):
        return given
    if isinstance(given, Memory) and given.device != HOST:
        raise ValueError(f"{name} is on {given.device}, but low-bit formats are for the host")
    if str(getattr(given, "dtype", "")) == "torch.float4_e2m1fn_x2":
        given = given.view(sys.modules["torch"].uint8)
    is_buffer = isinstance(given, bytes | bytearray)
    x = np.frombuffer(given, np.uint8) if is_buffer else np.asarray(as_numpy(given))
    if x.dtype == np.uint8:
        may_be_bytes = due.dtype.bits == 4 or x.shape == (due.nbytes,)
        if name == "data" or (may_be_bytes and not _has_dims(x, due)):
            return _from_bytes(name, x, due, whole, any_shape)
        x = x.view(due.dtype.numpy) if name == "scales" and due.dtype.bits == 8 else x
    if not _has_dims(x, due):
        raise ValueError(f"{name} has shape {x.shape}, but {whole} calls for {due.dims}")
    if x.dtype != due.dtype.numpy:
        x = _converted(name, x, due.dtype)
    x = x.reshape(due.dims)
    return reorder(x) if x.dtype in UNPACKED else as_memory(x)


def _has_dims(x: Array, due: MemoryDesc) -> bool:
    """Dims of size 1 may be left out."""
    return x.shape == due.dims or (
        x.ndim < due.ndim and [n for n in x.shape if n != 1] == [n for n in due.dims if n != 1]
    )


def _from_bytes(name: str, x: Array, due: MemoryDesc, whole: str, any_shape: bool) -> Memory:
    if x.size != due.nbytes:
        raise ValueError(f"{name} has {x.size} bytes, but {whole} calls for {due.nbytes}")
    if _has_dims(x, due) and due.dtype.bits == 8 and (not any_shape or x.strides[-1] == 1):
        return as_memory(x.view(due.dtype.numpy).reshape(due.dims))
    if x.ndim == due.ndim and x.shape[:-1] != due.dims[:-1] and not any_shape:
        raise ValueError(f"{name} has shape {x.shape}, but {whole} calls for rows of {due.dims}")
    return Memory(due, np.ascontiguousarray(x))


def _converted(name: str, x: Array, dtype: DataType) -> Array:
    is_whole = x.dtype.kind in "iu" or x.dtype in (DataType.s4.numpy, DataType.u4.numpy)
    if name == "data":
        raise TypeError(f"data is {x.dtype}, but must be {dtype}, or its bytes as uint8")
    if name == "zero_points":
        if not is_whole:
            raise TypeError(f"zero_points must be integers, not {x.dtype}")
        x, (lowest, largest) = x if x.dtype.kind in "iu" else x.astype(np.int8), limits(dtype)
        for value in (x.min(), x.max()) if x.size else ():
            if not lowest <= value <= largest:
                raise ValueError(f"zero_points holds {value}, which does not fit in {dtype}")
        return x.astype(dtype.numpy)
    if is_whole and x.itemsize == dtype.itemsize < 4:
        raise TypeError(f"{name} is {x.dtype}: if those are the bits of {dtype}, view them as that")
    if not np.can_cast(x.dtype, np.float64, "same_kind"):
        raise TypeError(f"{name} must be real numbers, not {x.dtype}")
    with np.errstate(all="ignore"):
        stored = x.astype(dtype.numpy)
        lost = np.isfinite(x) & ~np.isfinite(stored)
    if lost.any():
        raise ValueError(f"{name} holds {x[lost][0]}, which does not fit in {dtype}")
    return stored
