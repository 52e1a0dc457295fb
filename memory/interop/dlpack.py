"""DLPack, in both directions and with no copy."""

from __future__ import annotations

from types import FrameType
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from memory.common.checks import Array, Ints
from memory.interop import _exchange
from memory.interop.buffers import HOST, Guard

_READ_ONLY, _COPIED = 1, 2
_IMMUTABLE = "jax", "jaxlib", "tensorflow"

_KINDS = {HOST: 1, "cuda": 2, "sycl": 14}
# Pinned memory is the host's, and managed memory is its GPU's.
_ENGINES = {kind: engine for engine, kind in _KINDS.items()} | {3: HOST, 11: HOST, 13: "cuda"}

_CODES: dict[int, list[Any]] = {
    0: ["i1", "i2", "i4", "i8"],
    1: ["u1", "u2", "u4", "u8"],
    2: ["f2", "f4", "f8"],
    4: [ml_dtypes.bfloat16],
    5: ["c8", "c16"],
    6: [bool],
    10: [ml_dtypes.float8_e4m3fn],
    12: [ml_dtypes.float8_e5m2],
    14: [ml_dtypes.float8_e8m0fnu],
}
_NUMPY = {(code, 8 * t.itemsize, 1): t for code in _CODES for t in map(np.dtype, _CODES[code])}
_ENCODED = {dtype: encoded for encoded, dtype in _NUMPY.items()}


class Loan(NamedTuple):
    """A producer's tensor, which `owner` keeps alive."""

    #: Its dims, its strides in bytes or None for row-major, and its type.
    layout: tuple[Ints, Ints | None, np.dtype[Any]]
    origin: int
    device: str
    owner: object
    readonly: bool
    guard: Guard


class ExchangeError(BufferError, ValueError):
    """A tensor cannot cross. DLPack calls that a `BufferError`, and this library a `ValueError`."""


def is_producer(x: object) -> bool:
    """Whether `x` is a DLPack tensor, or a capsule that may hold one."""
    if isinstance(x, np.generic):  # NumPy's scalars are numbers, though from 2.6 on they export.
        return False
    return hasattr(x, "__dlpack__") or type(x).__name__ == "PyCapsule"


def device_of(x: Any) -> str:
    """A producer's device, as `Memory.device` names it."""
    try:
        return _device_name(*x.__dlpack_device__())
    except RuntimeError as error:
        raise ExchangeError(f"the {type(x).__name__} cannot cross DLPack: {error}") from None


def encode_device(device: str) -> tuple[int, int]:
    """DLPack's numbers for a `Memory.device`."""
    engine, _, index = device.partition(":")
    if engine not in _KINDS:
        raise ExchangeError(f"DLPack has no number for the device {device}")
    return _KINDS[engine], int(index or 0)


def consume(x: Any, stream: Any) -> Loan:
    """Borrow a producer's tensor, for use on `stream`."""
    if not is_producer(x):
        raise TypeError(f"expected a NumPy array or a DLPack tensor, not {type(x).__name__}")
    try:
        capsule, resolved = _request(x, stream) if hasattr(x, "__dlpack__") else (x, False)
        owner, origin, where, encoded, dims, strides, flags = _exchange.open_capsule(capsule)
    except (BufferError, RuntimeError) as error:
        raise ExchangeError(f"the {type(x).__name__} cannot cross DLPack: {error}") from None
    if (dtype := _NUMPY.get(encoded)) is None:
        names = " ".join([known.name for known in _ENCODED])
        raise ExchangeError(
            "DLPack's type {0} with {2} x {1} bits is none of ".format(*encoded)
            + names
            + ". View its bytes as uint8, and describe them" * (encoded[1] < 8)
        )
    device = _device_name(*where)
    if all(dims) and not origin:
        raise ExchangeError(f"the {type(x).__name__} has no storage")
    if strides:  # CuPy divides a negative stride as an unsigned number of bytes.
        strides = tuple([(step * dtype.itemsize + 2**63) % 2**64 - 2**63 for step in strides])
    # A write to a copy would be lost.
    readonly = resolved or bool(flags & (_READ_ONLY | _COPIED)) or _is_immutable(type(x))
    guard = None
    if hasattr(x, "untyped_storage"):
        guard = _guard(storage := x.untyped_storage())
        last = sum([(n - 1) * step for n, step in zip(dims, strides or (), strict=False)])
        if all(dims) and not resolved and origin + last >= storage.data_ptr() + storage.nbytes():
            raise ExchangeError(f"the {type(x).__name__} reaches outside its storage")
    return Loan((dims, strides, dtype), origin, device, owner, readonly, guard)


def host_array(x: Any) -> Array | None:
    """A shortcut: a plain PyTorch tensor on the host as an array, or None for anything else.

    DLPack's C exchange table is several times faster than a capsule, but refuses nothing.
    """
    if getattr(x, "requires_grad", True) or _is_lazy(x):
        return None
    return _exchange.host_array(x, _NUMPY)


def produce(loan: Loan, *, versioned: bool, copied: bool) -> object:
    """A capsule that keeps the owner alive until its consumer lets go."""
    if loan.readonly and not versioned:
        raise ExchangeError("the memory is read-only, which DLPack before 1.0 cannot say")
    flags = loan.readonly * _READ_ONLY | copied * _COPIED if versioned else None
    dims, strides, dtype = loan.layout
    # A stride that addresses nothing loses its sign, so that every consumer takes it.
    pairs = zip(dims, strides or (), strict=True)
    steps = tuple(
        [(step if all(dims) and n > 1 else abs(step)) // dtype.itemsize for n, step in pairs]
    )
    device = encode_device(loan.device)
    return _exchange.make_capsule(
        loan.owner, loan.origin, device, _ENCODED[dtype], dims, steps, flags
    )


def is_pytorch(consumer: FrameType | None) -> bool:
    """DLPack does not say who asks: only the caller tells."""
    asker: str = consumer.f_globals.get("__name__", "") if consumer else ""
    return asker.partition(".")[0] == "torch"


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


def _device_name(kind: int, index: int) -> str:
    if kind not in _ENGINES:
        raise ExchangeError(f"DLPack's device type {int(kind)} is none of {', '.join(_KINDS)}")
    return HOST if _ENGINES[kind] == HOST else f"{_ENGINES[kind]}:{index}"
