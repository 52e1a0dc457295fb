"""The element types."""

from __future__ import annotations

import enum
import reprlib
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np


class DataType(enum.Enum):
    """An element type. `DataType(x)` takes a member, its name, or NumPy's or PyTorch's dtype."""

    numpy: np.dtype[Any]
    itemsize: int

    f64 = "f64", np.float64
    f32 = "f32", np.float32
    f16 = "f16", np.float16
    bf16 = "bf16", ml_dtypes.bfloat16
    f8_e4m3 = "f8_e4m3", ml_dtypes.float8_e4m3fn
    f8_e5m2 = "f8_e5m2", ml_dtypes.float8_e5m2
    s64 = "s64", np.int64
    s32 = "s32", np.int32
    s16 = "s16", np.int16
    s8 = "s8", np.int8
    u64 = "u64", np.uint64
    u32 = "u32", np.uint32
    u16 = "u16", np.uint16
    u8 = "u8", np.uint8
    bool = "bool", np.bool_
    c64 = "c64", np.complex64
    c128 = "c128", np.complex128

    def __new__(cls, name: DataTypeLike, scalar: Any = None) -> DataType:
        member = object.__new__(cls)
        member._value_ = name
        member.numpy = np.dtype(scalar)
        member.itemsize = member.numpy.itemsize
        return member

    @classmethod
    def _missing_(cls, value: Any) -> DataType:
        # Of NumPy's spellings only the long ones pass: its "f8" is f64, and its "i8" is s64.
        found = None
        if isinstance(value, str):
            found = _BY_NUMPY_NAME.get(value)
        elif isinstance(value, np.dtype | type):
            found = BY_NUMPY.get(np.dtype(value))
        elif type(value).__module__ == "torch":
            found = _BY_NUMPY_NAME.get(str(value).removeprefix("torch."))
        if found is None:
            names, remedy = " ".join(cls.__members__), _remedy(value)
            raise ValueError(f"dtype {reprlib.repr(value)} is none of {names}{remedy}")
        return found

    # Members are singletons, and Enum's own hash is a Python call in every cache lookup.
    __hash__ = object.__hash__

    def __str__(self) -> str:
        return self.name

    __repr__ = __str__


def _remedy(dtype: object) -> str:
    """What to do with an array of a NumPy type that is no `DataType`."""
    if not isinstance(dtype, np.dtype):
        return ""
    if dtype.names:
        return f". Move one field at a time, as x[{dtype.names[0]!r}]"
    if not dtype.isnative and dtype.newbyteorder("=") in BY_NUMPY:
        return f". Convert it to this machine's byte order, as x.astype({dtype.name!r})"
    if dtype.kind in "mMSUV" and dtype.itemsize in (1, 2, 4, 8):
        return f". Move its bits as x.view('int{8 * dtype.itemsize}'), and view the result back"
    return ". Convert it to one of those with x.astype, or leave it to NumPy"


DataTypeLike: TypeAlias = DataType | str | np.dtype[Any] | type

INTEGERS = frozenset(dtype for dtype in DataType if dtype.numpy.kind in "iu")
REALS = frozenset(DataType) - {DataType.bool, DataType.c64, DataType.c128}

BY_NUMPY = {dtype.numpy: dtype for dtype in DataType}
_BY_NUMPY_NAME = {dtype.numpy.name: dtype for dtype in DataType}
