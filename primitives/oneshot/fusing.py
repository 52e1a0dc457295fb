"""`fuse`: a NumPy function that only moves data, in one pass."""

from __future__ import annotations

import functools
import inspect
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from memory.common.checks import Array
from primitives import log
from primitives.oneshot.fused_calls import Arguments, Traced, on_engine, read_out, write_out
from primitives.oneshot.joins import ascontiguousarray
from primitives.runtime.primitive import Primitive
from primitives.tracing import Slot, mapped

_KEPT = 256
#: The most calls that go to NumPy between two traces that find no plan.
_LONGEST_WAIT = 64
_PLAIN = frozenset([int, str, bool, type(None)])


def fuse(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as one pass over its data, with the same results as on NumPy's arrays, to the bit.

    The callable has the function's own arguments, and `out=`. Arrays, and lists or tuples of them,
    are its sources. Any other argument is a constant, and each new one is traced anew. What the
    function captures must not change. Results are new and row-major: arrays, or tensors if the
    sources are PyTorch's. What does not only move data is a `TypeError` on the first call.
    """
    if not callable(function):
        raise TypeError(f"function must be callable, not a {type(function).__name__}")
    return _Fused(function)


class _Ready(NamedTuple):
    """All that a call needs whose arrays have known layouts."""

    traced: Traced
    primitive: Primitive


class _Fused:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        #: By the arguments' shapes, types and constants. None says that they have come once.
        self._traces: dict[object, Traced | None] = {}
        #: By those and their strides, for plain arrays and constants in their places.
        self._ready: dict[Hashable, _Ready] = {}
        self._has_traced, self._wait, self._next_wait = False, 0, 1

    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        key, srcs = _quick_key(args, kwargs, out)
        if (ready := self._ready.get(key)) and not log.on:
            traced, primitive = ready
            dsts = traced.allocate() if out is None else [out]
            if primitive._attempt(traced.viewed(srcs), dsts):
                return dsts[0] if type(traced.form) is Slot else traced.returned(dsts)
        return self._slowly(Arguments(args, kwargs, out), out, key)

    def _slowly(self, arguments: Arguments, out: Any, key: Hashable) -> Any:
        if arguments.has_stand_ins:  # Within another fused function.
            if out is not None:
                raise TypeError("cannot fuse a call with out=: nothing may be written in place")
            return self._function(*arguments.args, **arguments.kwargs)
        start = time.perf_counter()
        traced = self._traced(arguments)
        if arguments.needs_engine:
            assert traced
            return on_engine(traced, arguments, out)
        if traced is None:
            form, results = self._by_numpy(arguments)
        else:
            form, srcs = traced.form, traced.viewed(arguments.sources)
            given = None if out is None else read_out(out, traced.results)
            if (
                given
                and (primitive := traced.primitive(srcs, given))
                and primitive._attempt(srcs, given)
            ):
                results = given
            else:  # So also where `out` overlaps a source.
                results, key = traced.allocate(), None if given else key
                primitive = traced.primitive(srcs, results)
                if not primitive._attempt(srcs, results):
                    raise ValueError("a source changed its layout during the call")
            if key:
                _keep(self._ready, key, _Ready(traced, primitive))
        log.report_result(f"fused {getattr(self, '__name__', 'function')}", results[0], start)
        if out is None:
            return mapped(form, lambda x: arguments.like(results[x]) if type(x) is Slot else x)
        return write_out(out, form, results)

    def _traced(self, arguments: Arguments) -> Traced | None:
        """None if NumPy had better do a call that may never come again."""
        signature = arguments.signature
        if traced := self._traces.get(signature):
            return traced
        is_due = signature in self._traces or not self._has_traced or arguments.needs_engine
        if is_due or self._wait <= 0:
            traced = Traced(self._function, arguments)
            self._has_traced = True
            # New shapes may come to a known chain, as crops of other images do. While they do not,
            # a trace is tried ever more rarely.
            if is_due or traced.is_known:
                self._next_wait = 1
            else:
                traced, self._wait = None, self._next_wait
                self._next_wait = min(2 * self._next_wait, _LONGEST_WAIT)
        else:
            self._wait -= 1
        _keep(self._traces, signature, traced)
        return traced

    def _by_numpy(self, arguments: Arguments) -> tuple[Any, list[Array]]:
        def read_only(_: int, x: Array) -> Array:
            view = x.view()
            view.flags.writeable = False
            return view

        def slot(x: Any) -> Any:
            if not isinstance(x, np.ndarray | np.generic):
                return x
            # What is writable is no view of a source, but it may be one of another result.
            result = ascontiguousarray(x).reshape(x.shape)
            is_new = result.flags.writeable and not any(
                np.may_share_memory(result, y) for y in results
            )
            results.append(result if is_new else result.copy())
            return Slot(len(results) - 1)

        results: list[Array] = []
        with np.errstate(all="ignore"):
            return mapped(arguments.call(self._function, read_only), slot), results

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __reduce__(self) -> Any:
        # As a decorator it has taken the function's name, under which that is no longer found.
        found: Any = inspect.getmodule(self._function)
        for part in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, part, None)
        return self.__qualname__ if found is self else (fuse, (self._function,))

    def __repr__(self) -> str:
        return f"fuse({self._function!r})"


def _quick_key(
    args: tuple[Any, ...], kwargs: dict[str, Any], out: Any
) -> tuple[Hashable, list[Array]]:
    """A call's key and sources, if it has only arrays, lists of them and the plainest constants."""
    key: list[Any] = [*kwargs]
    srcs: list[Array] = []
    for x in (*args, *kwargs.values()) if kwargs else args:
        if (kind := type(x)) is np.ndarray:
            key += x.shape, x.strides, x.dtype
            srcs.append(x)
        elif kind in _PLAIN:
            key += kind, x
        elif kind is float:
            key += kind, x.hex()
        elif kind is list or kind is tuple:
            inner, arrays = _quick_key(x, {}, None)
            if inner is None:
                return None, srcs
            key += kind, inner
            srcs += arrays
        else:
            return None, srcs
    if out is None:
        return (len(kwargs), *key), srcs
    return (out.shape, out.strides, out.dtype, len(kwargs), *key) if type(
        out
    ) is np.ndarray else None, srcs


def _keep(cache: dict[Any, Any], key: object, value: object) -> None:
    if len(cache) >= _KEPT:
        cache.clear()
    cache[key] = value
