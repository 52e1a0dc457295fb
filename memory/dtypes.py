"""The element types."""

from __future__ import annotations

import enum
import re
import reprlib
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np


class DataType(enum.Enum):
    """An element type. `DataType(x)` takes a member, its name, or NumPy's or PyTorch's dtype.

    Names count bits, so `"u8"` is one byte. `"fp16"`, `"half"` and `"float16"` are all `"f16"`.
    Two elements of a type with 4 `bits` share a byte, the even offset in the low half. Its `numpy`
    and `itemsize` are those of the unpacked type.
    """

    numpy: np.dtype[Any]
    itemsize: int
    bits: int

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
    s4 = "s4", ml_dtypes.int4, 4
    u4 = "u4", ml_dtypes.uint4, 4
    f4_e2m1 = "f4_e2m1", ml_dtypes.float4_e2m1fn, 4
    e8m0 = "e8m0", ml_dtypes.float8_e8m0fnu

    def __new__(cls, name: DataTypeLike, scalar: Any = None, bits: int = 0) -> DataType:
        member = object.__new__(cls)
        member._value_ = name
        member.numpy = np.dtype(scalar)
        member.itemsize = member.numpy.itemsize
        member.bits = bits or 8 * member.itemsize
        return member

    @classmethod
    def _missing_(cls, value: Any) -> DataType:
        # Of NumPy's spellings only the long ones pass: its "f8" is f64, and its "i8" is s64.
        found = None
        if isinstance(value, str):
            found = _BY_NAME.get(value.lower())
        elif isinstance(value, np.dtype | type):
            found = BY_NUMPY.get(np.dtype(value)) or UNPACKED.get(np.dtype(value))
        elif type(value).__module__ == "torch":
            found = _BY_NAME.get(str(value).removeprefix("torch."))
        if found is None:
            names, remedy = " ".join(cls.__members__), _remedy(value)
            raise ValueError(f"dtype {reprlib.repr(value)} is none of {names}{remedy}")
        return found

    @property
    def dtype(self) -> np.dtype[Any]:
        """The same as `numpy`, under the name that lets NumPy's functions take a `DataType`."""
        return self.numpy

    # Members are singletons, and Enum's own hash is a Python call in every cache lookup.
    __hash__ = object.__hash__

    def __str__(self) -> str:
        return self.name

    __repr__ = __str__


_UNCLEAR = {
    "float": "f32 or f64",
    "int": "s32 or s64",
    "i8": "s8 or s64",
    "f4": "f32 or f4_e2m1",
    "f8": "f64, f8_e4m3 or f8_e5m2",
    "fp8": "f8_e4m3 or f8_e5m2",
}


def _remedy(dtype: object) -> str:
    """What to do about a name, or an array of a NumPy type, that is no `DataType`."""
    if isinstance(dtype, str) and (meant := _UNCLEAR.get(dtype.lower())):
        return f". Libraries differ on that name: say {meant}"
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
PACKED = frozenset(dtype for dtype in DataType if dtype.bits == 4)
#: Each of these converts by way of its *carrier*, a real type that holds all of its values.
CARRIERS = {
    DataType.s4: DataType.s8,
    DataType.u4: DataType.u8,
    DataType.f4_e2m1: DataType.f32,
    DataType.e8m0: DataType.f32,
}
REALS = frozenset(DataType) - {DataType.bool, DataType.c64, DataType.c128, *CARRIERS}

#: The types that an array stores as a descriptor does, and those that take a byte for each element.
BY_NUMPY = {dtype.numpy: dtype for dtype in DataType if dtype not in PACKED}
UNPACKED = {dtype.numpy: dtype for dtype in PACKED}
_BY_NAME = {
    name: dtype
    for dtype in DataType
    for name in (dtype.name, dtype.numpy.name, re.sub("^f", "fp", dtype.name))
} | {"half": DataType.f16, "single": DataType.f32, "double": DataType.f64}


def is_integer(dtype: DataType) -> bool:
    return CARRIERS.get(dtype, dtype) in INTEGERS


def limits(dtype: DataType) -> tuple[float, float]:
    """The lowest and the largest finite value."""
    describe: Any = ml_dtypes.iinfo if is_integer(dtype) else ml_dtypes.finfo
    return float(describe(dtype.numpy).min), float(describe(dtype.numpy).max)


def require_packed(dtype: np.dtype[Any]) -> None:
    """Refuse to borrow an array of a 4-bit type."""
    if dtype in UNPACKED:
        raise ValueError(
            f"an array of {dtype} has a byte for each element, but {UNPACKED[dtype]} packs two "
            "into one: reorder(x) packs it"
        )
