"""One call of a fused function: its arguments, its trace, and the primitive that serves it."""

from __future__ import annotations

import collections
import functools
import importlib
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from memory import Memory, MemoryDesc
from memory.common.checks import MAX_DIMS, Array, Ints, require_unmasked
from memory.interop import dlpack
from primitives.engine import engine_of
from primitives.oneshot.tensors import (
    as_destination,
    as_memory,
    as_numpy,
    describable,
    needs_primitive,
)
from primitives.ops.fused import FusedDesc, destinations
from primitives.problem.chain import Chain
from primitives.problem.runtime_dims import fixed_strides, with_free_gaps
from primitives.problem.validation import require_writable
from primitives.runtime.aliasing import find_overlap
from primitives.runtime.primitive import Primitive
from primitives.tracing import Slot, StandIn, Trace, mapped
from primitives.tracing.moves import data_type

_KEPT_PLANS = 16


class Arguments:
    """A call's arguments, parted into sources and a signature."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> None:
        self.args, self.kwargs = args, kwargs
        self.has_stand_ins = self._has_tensors = False
        outs = out if isinstance(out, list | tuple) else [out]
        self.needs_engine = any(type(x) is not np.ndarray and needs_primitive(x) for x in outs)
        #: Arrays, or memories if they need an engine of their own.
        self.sources: list[Any] = []
        self._form = mapped((args, kwargs), self._slot)
        self.signature = self._signature(self._form)
        if self.needs_engine:
            self.sources = list(map(as_memory, self.sources))

    def _slot(self, x: Any) -> Any:
        if type(x) is StandIn:
            self.has_stand_ins = True
        if (
            type(x) is StandIn
            or not (isinstance(x, np.ndarray) or dlpack.is_producer(x))
            or isinstance(x, np.generic)
        ):
            return x
        self._has_tensors |= type(x).__module__.partition(".")[0] == "torch"
        if type(x) is not np.ndarray and needs_primitive(x):
            self.needs_engine, x = True, as_memory(x)
        else:
            x = _as_array(x)
        self.sources.append(x)
        return Slot(len(self.sources) - 1)

    def _signature(self, x: Any) -> object:
        kind = type(x)
        if kind is Slot:
            source = self.sources[x]
            return (
                (source.shape, source.dtype)
                if type(source) is np.ndarray
                else (source.desc.dims, source.desc.dtype.numpy)
            )
        if isinstance(x, list | tuple):
            return kind, *map(self._signature, x)
        if kind is dict or kind is slice:
            return kind, self._signature(
                [*x.items()] if kind is dict else [x.start, x.stop, x.step]
            )
        if kind is StandIn:
            return None
        try:
            hash(x)
        except TypeError:
            raise TypeError(
                f"a constant is part of a key, so it cannot be a {kind.__name__}"
            ) from None
        # 0.0 equals -0.0, and a NaN does not equal itself.
        return kind, repr(x) if isinstance(x, float | complex | np.inexact) else x

    def call(self, function: Callable[..., Any], make: Callable[[int, Any], Any]) -> Any:
        """Call `function` with what `make` gives for each source."""
        args, kwargs = mapped(
            self._form, lambda x: make(int(x), self.sources[x]) if type(x) is Slot else x
        )
        return function(*args, **kwargs)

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


def _as_array(x: Any) -> Array:
    if not isinstance(array := as_numpy(x), np.ndarray):
        array = as_memory(x)  # It says why it cannot.
    require_unmasked(array)
    if (array := np.asarray(array)).ndim > MAX_DIMS:
        raise ValueError(f"a tensor has up to {MAX_DIMS} dims, not {array.ndim}")
    return describable(array)


class Traced:
    """What a function does for one signature."""

    def __init__(self, function: Callable[..., Any], arguments: Arguments) -> None:
        trace = Trace()

        def stand_in(i: int, x: Any) -> StandIn:
            if isinstance(x, Memory):
                return trace.source(i, x.desc.dims, x.desc.dtype)
            return trace.source(i, x.shape, data_type(x.dtype))

        self.whole, self.form = trace.finish(arguments.call(function, stand_in))
        if not arguments.sources:
            raise TypeError("a fused function takes one array at least")
        self.results = [
            (self.whole.links[i].shape, self.whole.links[i].dtype.numpy) for i in self.whole.results
        ]
        self._chain, self._views = _peeled(self.whole)
        self._plans = _plans_of(self._chain)
        #: Whether the chain has come before, in a call of any fused function.
        self.is_known, self._plans[None] = None in self._plans, None

    def viewed(self, sources: list[Array]) -> list[Array]:
        """The sources as the plan takes them. It changes the list."""
        for i, key in self._views:
            sources[i] = sources[i][key]
        return sources

    def allocate(self) -> list[Array]:
        return list(itertools.starmap(np.empty, self.results))

    def returned(self, results: Sequence[Any]) -> Any:
        return mapped(self.form, lambda x: results[x] if type(x) is Slot else x)

    def primitive(self, srcs: Sequence[Array], dsts: Sequence[Array]) -> Primitive:
        """For these layouts, and for all that differ only in the gaps between their rows."""
        descs = list(map(MemoryDesc.from_array, [*srcs, *dsts]))
        key = tuple([(x.dims, x.dtype, fixed_strides(x)) for x in descs])
        if (found := self._plans.get(key)) is None:
            forms = with_free_gaps(descs)
            op = FusedDesc._of(self._chain, forms[: len(srcs)], forms[len(srcs) :])
            if len(self._plans) > _KEPT_PLANS:
                self._plans.clear()
            found = self._plans[key] = op.init().build()
        return found


@functools.lru_cache(256)
def _plans_of(chain: Chain) -> dict[Hashable, Primitive | None]:
    return {}


def _peeled(chain: Chain) -> tuple[Chain, list[tuple[int, tuple[slice, ...]]]]:
    """The chain less the slices that its sources begin with, which NumPy can take as views.

    So a crop has one plan, whatever it is cut from and wherever.
    """
    links, views = list(chain.links), []
    uses = collections.Counter([*chain.results, *[i for link in links for i in link.inputs]])
    for i, link in enumerate(links):
        if (
            link.move == "slice"
            and (source := links[link.inputs[0]]).move == "source"
            and uses[link.inputs[0]] == 1
        ):
            ends = [
                (start, start + n * step, step)
                for (start, step), n in zip(link.detail, link.shape, strict=True)
            ]
            views.append(
                (source.detail, tuple([slice(a, None if b < 0 else b, c) for a, b, c in ends]))
            )
            links[i] = source._replace(shape=link.shape)
    return Chain(tuple(links), chain.results).pruned(), views


def read_out(out: Any, results: Sequence[tuple[Ints, np.dtype[Any]]]) -> list[Array]:
    """`out` as an array for each result."""
    given = _listed(out, len(results))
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
    given = _listed(out, len(results))
    if any(map(operator.is_not, given, results)):
        for dst, x in zip(
            read_out(out, [(x.shape, x.dtype) for x in results]), results, strict=True
        ):
            if not np.may_share_memory(dst, x):
                np.copyto(dst, x)
    return mapped(form, lambda x: given[x] if type(x) is Slot else x)


def on_engine(traced: Traced, arguments: Arguments, out: Any) -> Any:
    """For sources that are blocked or on a device, or an `out` that is."""
    given = None if out is None else _listed(out, len(traced.results))
    srcs, dsts = arguments.sources, given and list(map(as_destination, given))
    descs = destinations(traced.whole, tuple([x.desc for x in dsts]) if dsts else None)
    op = FusedDesc._of(traced.whole, [x.desc for x in srcs], descs)
    results = op.init(engine_of(srcs[0].device)).build().execute(srcs, dsts)
    return traced.returned(given or list(map(arguments.like, results)))


def _listed(out: Any, count: int) -> list[Any]:
    given = list(out) if isinstance(out, list | tuple) else [out]
    if len(given) != count:
        raise ValueError(f"out has {len(given)} arrays, but the function has {count} results")
    return given
