"""A descriptor together with the bytes that it describes."""

from __future__ import annotations

import sys
from typing import Any, SupportsIndex

import attrs
import numpy as np

from memory.common.checks import Array, Ints, integer
from memory.common.lazy import set_fields
from memory.desc import MemoryDesc
from memory.dtypes import DataType, require_packed
from memory.geometry.footprints import reach
from memory.geometry.halves import read_halves
from memory.interop import dlpack
from memory.interop.buffers import (
    DOWNLOADS,
    FENCES,
    HOST,
    DeviceBuffer,
    Guard,
    address_of,
    allocate,
    array_at,
    span_of,
)
from memory.interop.dlpack import ExchangeError


@attrs.frozen(init=False, repr=False, eq=False, slots=False)
class Memory:
    """A tensor in a buffer.

    It borrows `buffer` (a NumPy array, or any object with the buffer protocol) without a copy or
    a write. With no buffer it allocates zeroed, 64-byte-aligned host memory.
    """

    # `_argument` has all that native code reads of an argument.
    __slots__ = ("__dict__", "__weakref__", "_argument")

    desc: MemoryDesc
    #: All of the bytes: a flat `uint8` array on the host, a `DeviceBuffer` elsewhere.
    buffer: Any
    #: The address of the buffer's first byte.
    ptr: int
    #: `"cpu"`, or an engine and an index such as `"cuda:0"`.
    device: str
    _guard: Guard

    def __init__(self, desc: MemoryDesc, buffer: Any = None) -> None:
        if not isinstance(desc, MemoryDesc):
            raise TypeError(
                f"desc must be a MemoryDesc, not {type(desc).__name__}: "
                "Memory.from_array(x) wraps an array"
            )
        if buffer is None:
            buffer = allocate(desc.nbytes)
        elif not isinstance(buffer, DeviceBuffer):
            buffer = _borrow(buffer, desc)
        made: Any = Memory._of(desc, buffer)
        vars(self).update(vars(made))
        set_fields(self, "_argument", made._argument)

    @classmethod
    def _of(cls, desc: MemoryDesc, buffer: Array | DeviceBuffer, guard: Guard = None) -> Memory:
        """The constructor, for a buffer that is flat and private already."""
        if buffer.nbytes < desc.nbytes:
            raise ValueError(
                f"the buffer has {buffer.nbytes} bytes, but {desc} needs {desc.nbytes}"
            )
        if isinstance(buffer, np.ndarray):
            ptr, device = address_of(buffer), HOST
        else:
            ptr, device = buffer.ptr, buffer.device
        memory, dtype = object.__new__(cls), desc.dtype
        fields = {"desc": desc, "buffer": buffer, "ptr": ptr, "device": device, "_guard": guard}
        set_fields(memory, "__dict__", fields)
        start = desc.offset * dtype.bits // 8
        set_fields(memory, "_argument", (desc._structure, dtype.numpy, buffer, start, guard))
        return memory

    @classmethod
    def from_array(cls, x: Any, *, stream: Any = None) -> Memory:
        """The memory of a NumPy array or a DLPack tensor, in its own layout and with no copy.

        A producer on a device is told `stream`, in DLPack's terms, as the one that will use it.
        """
        if isinstance(x, np.ndarray):
            desc = MemoryDesc.from_array(x)
            return cls._of(desc, span_of(x, *desc.reach))
        layout, origin, device, owner, readonly, guard = dlpack.consume(x, stream)
        desc = MemoryDesc._strided(*layout)
        ptr, nbytes = origin + desc.reach[0], desc.nbytes
        if device == HOST:
            return cls._of(desc, array_at(ptr, (nbytes,), owner=owner, readonly=readonly), guard)
        return cls._of(desc, DeviceBuffer(ptr, nbytes, device, owner, readonly), guard)

    @classmethod
    def from_pointer(
        cls,
        desc: MemoryDesc,
        ptr: SupportsIndex,
        nbytes: SupportsIndex | None = None,
        owner: object = None,
        *,
        device: str = HOST,
        readonly: bool = False,
    ) -> Memory:
        """The `nbytes` bytes at `ptr` (by default `desc.nbytes`), valid while `owner` lives.

        Nothing can check that the bytes are there: a false pointer crashes the interpreter.
        """
        ptr = integer("ptr", ptr)
        nbytes = desc.nbytes if nbytes is None else integer("nbytes", nbytes)
        if nbytes < 0 or not (1 if nbytes else 0) <= ptr < 2**64 - nbytes:
            raise ValueError(f"{nbytes} bytes at {ptr:#x} are no range of addresses")
        if device != HOST:
            return cls(desc, DeviceBuffer(ptr, nbytes, device, owner, readonly))
        if not nbytes:
            return cls(desc, bytearray())
        return cls(desc, array_at(ptr, (nbytes,), owner=owner, readonly=readonly))

    @property
    def shape(self) -> Ints:
        """The logical dims, whatever the layout."""
        return self.desc.dims

    @property
    def dtype(self) -> DataType:
        """The type of its elements."""
        return self.desc.dtype

    @property
    def origin(self) -> int:
        """The address of the element at index zero, or of the byte that it shares."""
        return self.ptr + self.desc.offset * self.desc.dtype.bits // 8

    @property
    def readonly(self) -> bool:
        """Whether the buffer may not be written."""
        if isinstance(self.buffer, DeviceBuffer):
            return self.buffer.readonly
        return not self.buffer.flags.writeable

    def view(self, desc: MemoryDesc, *, byte_offset: SupportsIndex = 0) -> Memory:
        """The same bytes, from `byte_offset` on, under another descriptor."""
        if not isinstance(desc, MemoryDesc):
            raise TypeError(f"desc must be a MemoryDesc, not {type(desc).__name__}")
        start, nbytes = integer("byte_offset", byte_offset), self.buffer.nbytes
        if not 0 <= start <= nbytes:
            raise ValueError(f"byte_offset {start} is outside the buffer of {nbytes} bytes")
        if isinstance(self.buffer, DeviceBuffer):
            rest = attrs.evolve(self.buffer, ptr=self.ptr + start, nbytes=nbytes - start)
            return self._of(desc, rest, self._guard)
        return self._of(desc, self.buffer[start:], self._guard)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        desc = self.desc
        self._require_host("is no NumPy array")
        if not desc.is_plain:
            raise ValueError(f"{desc} is blocked, and an array cannot be: reorder it first")
        if desc.dtype.bits == 4:
            return self._unpacked(dtype, copy)
        itemsize = desc.dtype.itemsize
        strides = [stride * itemsize if desc.size else 0 for stride in desc.strides]
        start = desc.offset * itemsize if desc.size else 0
        view: Array = np.ndarray(desc.dims, desc.dtype.numpy, self.buffer, start, strides)
        return np.array(view, dtype, copy=copy)

    def _unpacked(self, dtype: Any, copy: bool | None) -> Array:
        desc = self.desc
        if copy is False:
            raise ValueError(f"{desc} has two elements in a byte, so an array can only be a copy")
        values = read_halves(self.buffer, desc.offset, desc.dims, desc.strides)
        array = values.view(desc.dtype.numpy).astype(dtype or desc.dtype.numpy)
        array.flags.writeable = bool(copy)  # A write to what passes for a view would be lost.
        return array

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.encode_device(self.device)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        self._require_in_place()
        leaves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if leaves and (copy is False or tuple(dl_device or ()) != dlpack.encode_device(HOST)):
            raise ExchangeError(
                f"memory on {self.device} is not on device {dl_device}, and it is copied only "
                "to the host, if `copy` allows"
            )
        if copy and not leaves and self.device != HOST:
            raise ExchangeError(f"memory on {self.device} is only lent there, and never copied")
        if (leaves or self.device == HOST) and stream not in (None, -1):
            raise ValueError(f"stream is {stream!r}, but host memory takes None")
        desc = self.desc
        if not desc.is_plain:
            raise ExchangeError(
                f"{desc} is blocked, and a DLPack tensor cannot be: reorder it first"
            )
        if desc.dtype.bits == 4:
            raise ExchangeError(
                f"{desc} has two elements in a byte, which consumers of DLPack cannot view: "
                "lend its bytes, as memory.buffer, or reorder it to a wider type"
            )
        # Other consumers view such a tensor, but PyTorch aborts the process.
        if desc.reach[0] < 0 and dlpack.is_pytorch(sys._getframe().f_back):
            raise ExchangeError(
                f"{desc} has a negative stride, and PyTorch has none: reorder it first"
            )
        if leaves:
            lent, copy = self._downloaded(), True
        else:
            if fence := FENCES.get(self.device):
                fence(stream)
            lent = _restore(desc, self.buffer[: desc.nbytes]) if copy else self
        layout = desc.dims, tuple([s * desc.dtype.itemsize for s in desc.strides]), desc.dtype.numpy
        loan = dlpack.Loan(layout, lent.origin, lent.device, lent, lent.readonly, None)
        versioned = max_version is not None and max_version[0] >= 1
        return dlpack.produce(loan, versioned=versioned, copied=bool(copy))

    def _downloaded(self) -> Memory:
        """A copy on the host, of no more bytes than the tensor spans."""
        if (download := DOWNLOADS.get(self.device)) is None:
            raise ExchangeError(f"memory on {self.device} needs its engine: call get_engine first")
        first, end = self.desc.reach
        span = attrs.evolve(self.buffer, ptr=self.origin + first, nbytes=end - first)
        return self._of(self.desc._at(-first // self.desc.dtype.itemsize), download(span))

    def __reduce__(self) -> tuple[Any, ...]:
        self._require_host("cannot be pickled")
        return _restore, (self.desc, self.buffer[: self.desc.nbytes])

    def __repr__(self) -> str:
        return f"<Memory {self.desc} on {self.device}>"

    def _require_host(self, consequence: str) -> None:
        if self.device != HOST:
            raise TypeError(f"memory on {self.device} {consequence}: download it first")
        self._require_in_place()

    def _require_in_place(self) -> None:
        if self._guard:
            self._guard()


def _restore(desc: MemoryDesc, data: Array) -> Memory:
    """Pickles name this function, so it keeps its name, its module and its arguments."""
    buffer = allocate(data.nbytes, zeroed=False)
    buffer[:] = data
    return Memory._of(desc, buffer)


def _borrow(buffer: Any, desc: MemoryDesc) -> Array:
    if not isinstance(buffer, np.ndarray):
        try:
            buffer = np.asarray(memoryview(buffer))
        except TypeError:
            raise TypeError(
                f"buffer must be a NumPy array or bytes-like, not {type(buffer).__name__}"
            ) from None
    if buffer.dtype.hasobject:
        raise TypeError(f"a buffer of dtype {buffer.dtype} holds objects, not bytes")
    require_packed(buffer.dtype)
    span = span_of(buffer, *reach(buffer.shape, buffer.strides, buffer.itemsize))
    # The gaps of a strided array are not its to lend, so only its own layout may go over it.
    if span.nbytes != buffer.nbytes and MemoryDesc.from_array(buffer)._signature != desc._signature:
        raise ValueError(
            f"the buffer is not contiguous (its strides are {buffer.strides} bytes), "
            f"and {desc} is not its layout"
        )
    return span
