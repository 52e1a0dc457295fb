"""`fuse`: a NumPy function that only moves data, in one pass."""

from __future__ import annotations

import functools
import inspect
import time
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from memory.common.checks import Array
from primitives import log
from primitives.oneshot import plans
from primitives.oneshot.fused_arguments import Arguments, signature, write_out
from primitives.oneshot.fused_calls import TracedCall, on_engine
from primitives.oneshot.joins import ascontiguousarray
from primitives.tracing import Slot, mapped

_KEPT = 256
#: The most calls that go to NumPy between two traces that find no plan.
_LONGEST_WAIT = 64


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


class _Fused:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        #: By the arguments' signature. None says that it has come once, and gone to NumPy.
        self._traces: dict[Hashable, TracedCall | None] = {}
        #: The last trace that holds for other shapes too, as that of a fixed crop does.
        self._cropping: TracedCall | None = None
        self._wait, self._next_wait = -1, 1
        #: Whether a trace has returned a captured array, and whether one has returned a 0-d one.
        self._returns_captured = self._returns_scalars = False

    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        srcs: list[Any] = []
        shapes: list[Any] = []
        form = signature((*args, kwargs) if kwargs else args, srcs, shapes)
        traced = self._traces.get(key := (form, len(args), *shapes))
        if not traced and (crop := self._cropping) and crop.holds_for(form, len(args), srcs):
            traced = crop
        if traced and not log.on and (result := traced.attempt(srcs, out)) is not None:
            return result
        return self._slowly(Arguments(args, kwargs, srcs, out), key, out)

    def _slowly(self, arguments: Arguments, key: tuple[Any, ...], out: Any) -> Any:
        if arguments.has_stand_ins:  # Within another fused function.
            if out is not None:
                raise TypeError("cannot fuse a call with out=: nothing may be written in place")
            return self._function(*arguments.args, **arguments.kwargs)
        start = time.perf_counter()
        if (traced := self._traced(arguments, key)) is None:
            form, results = self._by_numpy(arguments)
        elif arguments.needs_engine:
            return on_engine(traced, arguments, out)
        else:
            form, results = traced.form, traced.run(arguments.sources, out)
        if log.on:
            log.report_result(f"fused {getattr(self, '__name__', 'function')}", results[0], start)
        if out is None:
            return mapped(form, lambda x: arguments.like(results[x]) if type(x) is Slot else x)
        return write_out(out, form, results)

    def _traced(self, arguments: Arguments, key: tuple[Any, ...]) -> TracedCall | None:
        """None if NumPy had better do a call that may never come again."""
        if traced := self._traces.get(key):
            return traced
        is_due = self._wait < 0 or key in self._traces or arguments.needs_engine
        if is_due or not self._wait:
            traced = TracedCall(self._function, arguments, key[:2])
            made = [traced.whole.links[i] for i in traced.whole.results]
            self._returns_captured |= any(x.move == "constant" for x in made)
            self._returns_scalars |= any(not x.shape for x in made)
            # New shapes may come to a known chain, as crops of other images do. While they do not,
            # a trace is tried ever more rarely.
            if is_due or traced.is_known:
                self._wait, self._next_wait = 0, 1
                self._cropping = traced if traced.crops else self._cropping
            else:
                traced, self._wait = None, self._next_wait
                self._next_wait = min(2 * self._next_wait, _LONGEST_WAIT)
        else:
            self._wait -= 1
        plans.remember(self._traces, key, traced, _KEPT)
        return traced

    @np.errstate(all="ignore")
    def _by_numpy(self, arguments: Arguments) -> tuple[Any, list[Array]]:
        def slot(x: Any) -> Any:
            if not (
                isinstance(x, np.ndarray) or (self._returns_scalars and isinstance(x, np.generic))
            ):
                return x
            # What is writable is no view of a source, but it may be one of another result.
            result = ascontiguousarray(x) if x.ndim else np.array(x)
            shared = self._returns_captured or (
                results and any(np.may_share_memory(result, y) for y in results)
            )
            results.append(result.copy() if shared or not result.flags.writeable else result)
            return Slot(len(results) - 1)

        results: list[Array] = []
        views = [x.view() for x in arguments.sources]
        for view in views:
            view.setflags(False)
        return mapped(arguments.call(self._function, views), slot), results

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
