"""DLPack, in both directions and with no copy."""

from __future__ import annotations

import functools
from types import FrameType
from typing import Any

from memory import _exchange
from memory.buffers import HOST, DeviceBuffer, Guard, array_at
from memory.checks import Ints
from memory.desc import MemoryDesc
from memory.dtypes import Array, DataType

_READ_ONLY, _COPIED = 1, 2
_IMMUTABLE = "jax", "jaxlib", "tensorflow"

_KINDS = {HOST: 1, "cuda": 2, "sycl": 14}
# Pinned memory is the host's, and managed memory is its GPU's.
_ENGINES = {kind: engine for engine, kind in _KINDS.items()} | {3: HOST, 11: HOST, 13: "cuda"}

_CODES = {"i": 0, "u": 1, "f": 2, "bf16": 4, "c": 5, "b": 6, "f8_e4m3": 10, "f8_e5m2": 12}
_ENCODED = {t: (_CODES.get(t.name) or _CODES[t.numpy.kind], 8 * t.itemsize, 1) for t in DataType}
_DECODED = {encoded: dtype for dtype, encoded in _ENCODED.items()}
_NUMPY = {encoded: dtype.numpy for encoded, dtype in _DECODED.items()}


class ExchangeError(BufferError, ValueError):
    """A tensor cannot cross. DLPack calls that a `BufferError`, and this library a `ValueError`."""


def is_producer(x: object) -> bool:
    """Whether `x` is a DLPack tensor, or a capsule that may hold one."""
    return hasattr(x, "__dlpack__") or type(x).__name__ == "PyCapsule"


def device_of(x: Any) -> str:
    """A producer's device, as `Memory.device` names it."""
    return _device_name(*x.__dlpack_device__())


def encode_device(device: str) -> tuple[int, int]:
    """DLPack's numbers for a `Memory.device`."""
    engine, _, index = device.partition(":")
    if engine not in _KINDS:
        raise ExchangeError(f"DLPack has no number for the device {device}")
    return _KINDS[engine], int(index or 0)


def consume(x: Any, stream: Any) -> tuple[MemoryDesc, Array | DeviceBuffer, Guard]:
    """A producer's layout, its bytes, which keep it alive, and a guard if they may yet move."""
    try:
        capsule, resolved = _request(x, stream) if hasattr(x, "__dlpack__") else (x, False)
        owner, origin, where, encoded, dims, strides, flags = _exchange.open_capsule(capsule)
    except (BufferError, RuntimeError) as error:
        raise ExchangeError(f"the {type(x).__name__} cannot cross DLPack: {error}") from None
    desc, device = _describe(dims, strides, encoded), _device_name(*where)
    if desc.size and not origin:
        raise ExchangeError(f"the {type(x).__name__} has no storage")
    ptr = origin + desc.reach[0]
    # A write to a copy would be lost.
    readonly = resolved or bool(flags & (_READ_ONLY | _COPIED)) or _is_immutable(type(x))
    guard = _guard(x.untyped_storage()) if hasattr(x, "untyped_storage") else None
    if device == HOST:
        return desc, array_at(ptr, (desc.nbytes,), owner=owner, readonly=readonly), guard
    return desc, DeviceBuffer(ptr, desc.nbytes, device, owner, readonly), guard


def host_array(x: Any) -> Array | None:
    """A shortcut: a plain PyTorch tensor on the host as an array, or None for anything else.

    DLPack's C exchange table is several times faster than a capsule, but refuses nothing.
    """
    if getattr(x, "requires_grad", True) or _is_lazy(x):
        return None
    return _exchange.host_array(x, _NUMPY)


def produce(
    desc: MemoryDesc,
    origin: int,
    device: str,
    owner: object,
    *,
    versioned: bool,
    readonly: bool,
    copied: bool,
) -> object:
    """A capsule that keeps `owner` alive until its consumer lets go."""
    if not desc.is_plain:
        raise ExchangeError(f"{desc} is blocked, and a DLPack tensor cannot be: reorder it first")
    if readonly and not versioned:
        raise ExchangeError("the memory is read-only, which DLPack before 1.0 cannot say")
    flags = readonly * _READ_ONLY | copied * _COPIED if versioned else None
    # A stride that addresses nothing loses its sign, so that every consumer takes it.
    pairs = zip(desc.dims, desc.strides, strict=True)
    strides = tuple([stride if desc.size and n > 1 else abs(stride) for n, stride in pairs])
    return _exchange.make_capsule(
        owner, origin, encode_device(device), _ENCODED[desc.dtype], desc.dims, strides, flags
    )


def require_safe_for(consumer: FrameType | None, desc: MemoryDesc) -> None:
    """Refuse PyTorch a negative stride, on which it aborts the process.

    Other consumers view such a tensor, and DLPack does not say who asks: only the caller tells.
    """
    asker = consumer.f_globals.get("__name__", "") if consumer else ""
    if desc.reach[0] < 0 and asker.partition(".")[0] == "torch":
        raise ExchangeError(f"{desc} has a negative stride, and PyTorch has none: reorder it first")


def _guard(storage: Any) -> Guard:
    """PyTorch's `resize_` frees a storage's bytes, even while they are lent."""
    address, nbytes = storage.data_ptr(), storage.nbytes()

    def require_in_place() -> None:
        if storage.data_ptr() != address or storage.nbytes() < nbytes:
            raise ValueError("a tensor's storage was resized after its bytes were borrowed")

    return require_in_place


def _is_immutable(kind: type) -> bool:
    """These libraries promise that an array never changes, but their capsules have no flags."""
    return any(base.__module__.partition(".")[0] in _IMMUTABLE for base in kind.__mro__)


def _is_lazy(x: Any) -> bool:
    """PyTorch negates and conjugates by flags, which do not cross."""
    return hasattr(x, "resolve_neg") and (x.is_neg() or x.is_conj())


def _request(x: Any, stream: Any) -> tuple[object, bool]:
    """The producer's capsule, and whether it holds a copy."""
    given = x
    if _is_lazy(x):
        x = x.resolve_neg().resolve_conj()
    if stream is not None and device_of(x) == HOST:
        stream = None
    try:
        return x.__dlpack__(stream=stream, max_version=_exchange.VERSION), x is not given
    except TypeError:  # The protocol's way to find a producer that predates versions.
        return x.__dlpack__() if stream is None else x.__dlpack__(stream=stream), x is not given


@functools.lru_cache(256)
def _describe(dims: Ints, strides: Ints | None, encoded: tuple[int, int, int]) -> MemoryDesc:
    if encoded not in _DECODED:
        code, bits, lanes = encoded
        raise ExchangeError(
            f"DLPack's type {code} with {lanes} x {bits} bits "
            f"is none of {' '.join(DataType.__members__)}"
        )
    if not dims or strides is None:
        return MemoryDesc(dims or (1,), _DECODED[encoded])
    # CuPy divides a negative stride as an unsigned number of bytes.
    wrap = 2**64 // _DECODED[encoded].itemsize
    strides = tuple([(stride + wrap // 2) % wrap - wrap // 2 for stride in strides])
    below = [(n - 1) * -stride for n, stride in zip(dims, strides, strict=True) if stride < 0]
    return MemoryDesc(dims, _DECODED[encoded], strides, offset=0 if 0 in dims else sum(below))


def _device_name(kind: int, index: int) -> str:
    if kind not in _ENGINES:
        raise ExchangeError(f"DLPack's device type {int(kind)} is none of {', '.join(_KINDS)}")
    return HOST if _ENGINES[kind] == HOST else f"{_ENGINES[kind]}:{index}"
