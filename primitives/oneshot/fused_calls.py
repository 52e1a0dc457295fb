"""The trace of a fused function for one signature, and the primitives that serve it."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from memory import Memory, MemoryDesc
from memory.common.checks import Array
from primitives.engine import engine_of
from primitives.oneshot import plans
from primitives.oneshot.fused_arguments import Arguments, listed_out, read_out
from primitives.oneshot.tensors import as_destination
from primitives.ops.fused import FusedDesc, destinations
from primitives.problem.chain import Chain
from primitives.problem.runtime_dims import fixed_strides, with_free_gaps
from primitives.runtime.primitive import Primitive
from primitives.tracing import Slot, Trace, mapped
from primitives.tracing.moves import data_type, hollow

_KEPT_PLANS, _TRIED_PLANS = 16, 4


class TracedCall:
    """What a function does to some arguments."""

    def __init__(self, function: Callable[..., Any], arguments: Arguments, form: Hashable) -> None:
        trace, self._signature = Trace(), form
        kinds = [
            (x.desc.dims, x.desc.dtype) if isinstance(x, Memory) else (x.shape, data_type(x.dtype))
            for x in arguments.sources
        ]
        stand_ins = [trace.source(i, *kind) for i, kind in enumerate(kinds)]
        self.whole, self.form = trace.finish(arguments.call(function, stand_ins))
        results = map(self.whole.links.__getitem__, self.whole.results)
        self.results = [(x.shape, x.dtype.numpy) for x in results]
        self._chain, self._views = _peeled(self.whole)
        #: The sources of which the function has seen only a crop. Their own shapes do not matter.
        self.crops = {i: key for i in self._views if (key := trace.crop_of(stand_ins[i]))}
        self._views |= self.crops
        self._shapes = [
            hollow(shape)[self.crops.get(i, ...)].shape for i, (shape, _) in enumerate(kinds)
        ]
        self._plans = _plans_of(self._chain)
        #: Whether the chain has come before, in a call of any fused function.
        self.is_known, self._plans[None] = None in self._plans, None
        self._recent: list[Primitive] = []
        self._is_plain = all(type(x) is np.ndarray for x in arguments.given)

    def holds_for(self, form: Hashable, count: int, srcs: Sequence[Array]) -> bool:
        """Whether a call with other shapes would give this very trace."""
        if (form, count) != self._signature or not self._is_plain:
            return False
        for i, (x, shape) in enumerate(zip(srcs, self._shapes, strict=True)):
            if x.ndim != len(shape) or x[self.crops.get(i, ...)].shape != shape:
                return False
        return True

    def attempt(self, srcs: list[Array], out: Any) -> Any:
        """What the function returns, or None unless a recent primitive takes the arrays at once."""
        if out is None:
            dsts = list(itertools.starmap(np.empty, self.results))
        elif type(out) is np.ndarray and out.shape == self.results[0][0]:
            dsts = [out]
        else:
            return None
        views = self._viewed(srcs) if self._views and self._recent else srcs
        for primitive in self._recent:
            if primitive._attempt(views, dsts):
                return dsts[0] if type(self.form) is Slot else self.returned(dsts)
        return None

    def run(self, srcs: list[Array], out: Any) -> list[Array]:
        """The results: in `out`, unless there is none or it overlaps a source."""
        views = self._viewed(srcs)
        given = None if out is None else read_out(out, self.results)
        if given and self._primitive(views, given)._attempt(views, given):
            return given
        results = list(itertools.starmap(np.empty, self.results))
        if not self._primitive(views, results)._attempt(views, results):
            raise ValueError("a source changed its layout during the call")
        return results

    def returned(self, results: Sequence[Any]) -> Any:
        return mapped(self.form, lambda x: results[x] if type(x) is Slot else x)

    def _viewed(self, srcs: list[Array]) -> list[Array]:
        views = srcs.copy()
        for i, key in self._views.items():
            views[i] = srcs[i][key]
        return views

    def _primitive(self, srcs: Sequence[Array], dsts: Sequence[Array]) -> Primitive:
        """For these layouts, and for all that differ only in the gaps between their rows."""
        descs = list(map(MemoryDesc.from_array, [*srcs, *dsts]))
        key = tuple([(x.dims, x.dtype, fixed_strides(x)) for x in descs])
        if (found := self._plans.get(key)) is None:
            forms = with_free_gaps(descs)
            op = FusedDesc._of(self._chain, forms[: len(srcs)], forms[len(srcs) :])
            found = op.init().build()
            plans.remember(self._plans, key, found, _KEPT_PLANS + 1)  # None is a key too.
        if self._is_plain and found not in self._recent:
            self._recent = [found, *self._recent[: _TRIED_PLANS - 1]]
        return found


@functools.lru_cache(256)
def _plans_of(chain: Chain) -> dict[Hashable, Primitive | None]:
    return {}


def _peeled(chain: Chain) -> tuple[Chain, dict[int, tuple[Any, ...]]]:
    """The chain less the slices that its sources begin with, which NumPy can take as views.

    So a crop has one plan, whatever it is cut from and wherever.
    """
    links, views = list(chain.links), {}
    uses = collections.Counter([*chain.results, *[i for link in links for i in link.inputs]])
    for i, link in enumerate(links):
        if (
            link.move == "slice"
            and (source := chain.links[link.inputs[0]]).move == "source"
            and uses[link.inputs[0]] == 1
        ):
            ends = [
                (start, start + n * step, step)
                for (start, step), n in zip(link.detail, link.shape, strict=True)
            ]
            key = tuple([slice(a, None if b < 0 else b, c) for a, b, c in ends])
            views[source.detail] = key
            links[i] = source._replace(shape=link.shape)
    return Chain(tuple(links), chain.results).pruned(), views


def on_engine(traced: TracedCall, arguments: Arguments, out: Any) -> Any:
    """For sources that are blocked or on a device, or an `out` that is."""
    given = None if out is None else listed_out(out, len(traced.results))
    srcs, dsts = arguments.sources, given and list(map(as_destination, given))
    descs = destinations(traced.whole, tuple([x.desc for x in dsts]) if dsts else None)
    op = FusedDesc._of(traced.whole, [x.desc for x in srcs], descs)
    results = op.init(engine_of(srcs[0].device)).build().execute(srcs, dsts)
    return traced.returned(given or list(map(arguments.like, results)))
