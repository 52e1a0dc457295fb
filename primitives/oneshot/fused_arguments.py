"""The arguments of a fused function: its sources, its constants, and `out`."""

from __future__ import annotations

import importlib
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from memory import Memory, MemoryDesc
from memory.common.checks import MAX_DIMS, Array, Ints, require_unmasked
from memory.interop import dlpack
from primitives.oneshot.tensors import (
    as_destination,
    as_memory,
    as_numpy,
    describable,
    needs_primitive,
)
from primitives.problem.validation import require_writable
from primitives.runtime.aliasing import find_overlap
from primitives.tracing import Slot, StandIn, mapped

_PLAIN = frozenset([int, str, bool, type(None)])


def _is_source(x: object) -> bool:
    return isinstance(x, np.ndarray) or (not isinstance(x, type) and dlpack.is_producer(x))


def signature(values: Iterable[Any], srcs: list[Any], shapes: list[Any]) -> tuple[Any, ...]:
    """The constants and the sources' types, as a key. It lists the sources and their shapes."""
    key: list[Any] = []
    for x in values:
        if (kind := type(x)) is np.ndarray:
            key.append(x.dtype)
            srcs.append(x)
            shapes.append(x.shape)
        elif kind in _PLAIN:
            key += kind, x
        elif (
            kind is dict
            or kind is list
            or kind is tuple
            or (issubclass(kind, tuple) and hasattr(x, "_make"))
        ):
            key += kind, signature(x.items() if kind is dict else x, srcs, shapes)
        elif kind is slice:
            key += kind, *[n if n is None else operator.index(n) for n in (x.start, x.stop, x.step)]
        elif _is_source(x):
            desc = x.desc if isinstance(x, Memory) else None
            key += kind, desc.dtype if desc else getattr(x, "dtype", None)
            srcs.append(x)
            shapes.append(desc.dims if desc else tuple(getattr(x, "shape", [object()])))
        elif isinstance(x, Hashable):  # 0.0 equals -0.0, and a NaN does not equal itself.
            key += kind, repr(x) if isinstance(x, float | complex | np.inexact) else x
        else:
            raise TypeError(
                f"a constant is part of a key, so it cannot be a {kind.__name__}: "
                "if that holds data, pass np.asarray of it"
            )
    return tuple(key)


class Arguments:
    """A call's arguments, with its sources as arrays, or as memories if any needs an engine."""

    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], srcs: list[Any], out: Any
    ) -> None:
        self.args, self.kwargs, self.given, self.sources = args, kwargs, srcs, srcs
        others = [x for x in (*srcs, *_outs(out)) if type(x) is not np.ndarray and x is not None]
        self.has_stand_ins = StandIn in map(type, others)
        self.needs_engine = any(map(needs_primitive, others))
        self._has_tensors = bool(others) and any(_is_tensor(x) for x in srcs)
        if not srcs:
            raise TypeError("a fused function takes one array at least")
        if not self.has_stand_ins:
            self.sources = list(map(as_memory if self.needs_engine else _as_array, srcs))

    def call(self, function: Callable[..., Any], sources: Iterable[Any]) -> Any:
        """Call `function` with others in the sources' places."""
        others = iter(sources)

        def replaced(x: Any) -> Any:
            return next(others) if type(x) is np.ndarray or _is_source(x) else x

        args = [mapped(x, replaced) for x in self.args]
        return function(*args, **(self.kwargs and mapped(self.kwargs, replaced)))

    def like(self, result: Any) -> Any:
        """A result as a tensor, if the sources are PyTorch's."""
        if not self._has_tensors:
            return result
        torch = importlib.import_module("torch")
        if isinstance(result, Memory):
            return torch.from_dlpack(result)
        if result.dtype.kind in "biufc" and result.dtype.isbuiltin == 1:
            return torch.from_numpy(result)
        return torch.from_numpy(result.view(f"i{result.itemsize}")).view(
            getattr(torch, result.dtype.name)
        )


def _is_tensor(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def _as_array(x: Any) -> Array:
    if type(x) is not np.ndarray:
        if not isinstance(array := as_numpy(x), np.ndarray):
            array = as_memory(x)  # It says why it cannot.
        require_unmasked(array)
        x = np.asarray(array)
    if x.ndim > MAX_DIMS:
        raise ValueError(f"a tensor has up to {MAX_DIMS} dims, not {x.ndim}")
    return describable(x)


def _outs(out: Any) -> Sequence[Any]:
    return out if isinstance(out, list | tuple) else [out]


def read_out(out: Any, results: Sequence[tuple[Ints, np.dtype[Any]]]) -> list[Array]:
    """`out` as an array for each result."""
    given = listed_out(out, len(results))
    arrays = [x if type(x) is np.ndarray else np.asarray(as_destination(x)) for x in given]
    for j, (x, (shape, dtype)) in enumerate(zip(arrays, results, strict=True)):
        name = "out" if len(arrays) == 1 else f"out[{j}]"
        if x.shape != shape and (x.shape, shape) != ((1,), ()):
            raise ValueError(f"{name} has shape {x.shape}, but the result has {shape}")
        if x.dtype != dtype:
            raise ValueError(f"{name} has type {x.dtype}, but the result has {dtype}")
        if not x.flags.writeable:
            raise ValueError(f"{name} is read-only")
        require_writable(name, MemoryDesc.from_array(x))
    if arrays[1:] and (pair := find_overlap(list(map(Memory.from_array, arrays)))):
        raise ValueError(f"out[{pair[0]}] overlaps out[{pair[1]}]")
    return arrays


def write_out(out: Any, form: Any, results: Sequence[Array]) -> Any:
    """What the function returns, with `out` in the results' places, to which any that differ go."""
    given = listed_out(out, len(results))
    if any(map(operator.is_not, given, results)):
        for dst, x in zip(
            read_out(out, [(x.shape, x.dtype) for x in results]), results, strict=True
        ):
            if not np.may_share_memory(dst, x):
                np.copyto(dst, x)
    return mapped(form, lambda x: given[x] if type(x) is Slot else x)


def listed_out(out: Any, count: int) -> list[Any]:
    given = list(_outs(out))
    if len(given) != count:
        raise ValueError(f"out has {len(given)} arrays, but the function has {count} results")
    return given
