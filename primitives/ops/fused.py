"""Fused: any NumPy function that only moves data, as one operation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from memory import DataType, MemoryDesc
from memory.common.checks import MAX_DIMS, name_among
from primitives.dispatch.operation import OpDesc, trusted
from primitives.ops.impl.chains import Lowering
from primitives.ops.impl.fused import Fused, Staged
from primitives.problem.chain import Chain, Link
from primitives.problem.problem import Problem
from primitives.problem.validation import read_descs, require_dims, require_writable
from primitives.tracing import Trace


@trusted
class FusedDesc(OpDesc):
    """What `function` does to NumPy's arrays, done to tensors of any layout, to the bit.

    It calls the function once, on one stand-in for each of `srcs`, and keeps what that did. With
    no `dsts`, the destinations are row-major. `execute` returns a list if the function returns one.
    """

    name = "fused"
    implementations = (Fused, Staged)

    _chain: Chain
    _lowering: Lowering

    def __init__(
        self,
        function: Callable[..., Any],
        srcs: Iterable[MemoryDesc],
        dsts: Iterable[MemoryDesc] | MemoryDesc | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"function must be callable, not a {type(function).__name__}")
        srcs, trace = read_descs("source", srcs), Trace()
        returned = function(*[trace.source(i, x.dims, x.dtype) for i, x in enumerate(srcs)])
        chain, _ = trace.finish(returned)
        dsts = [dsts] if isinstance(dsts, MemoryDesc) else dsts
        given = None if dsts is None else read_descs("destination", dsts)
        self._set(chain, srcs, destinations(chain, given), isinstance(returned, list | tuple))

    @classmethod
    def _of(cls, chain: Chain, srcs: Sequence[MemoryDesc], dsts: Sequence[MemoryDesc]) -> FusedDesc:
        op = object.__new__(cls)
        op._set(chain, tuple(srcs), tuple(dsts), True)
        return op

    def _set(
        self, chain: Chain, srcs: tuple[MemoryDesc, ...], dsts: tuple[MemoryDesc, ...], many: bool
    ) -> None:
        lowering = Lowering(chain, srcs, dsts)
        parameters = lowering.parameters
        parameters.flags.writeable = False
        problem, many = Problem(srcs, dsts, chain, (), None), many or len(dsts) > 1
        self._hold(problem, parameters, many_dsts=many, _chain=chain, _lowering=lowering)

    def __getstate__(self) -> dict[str, Any]:
        links = [(*x[:3], x.dtype.name, *x[4:]) for x in self._chain.links]
        tensors = {"srcs": self.srcs, "dsts": self.dsts, "many": self.many_dsts}
        return {"links": links, "results": self._chain.results, **tensors}

    def __setstate__(self, state: dict[str, Any]) -> None:
        links = tuple([Link(a, b, c, DataType(t), d, e) for a, b, c, t, d, e in state["links"]])
        self._set(Chain(links, state["results"]), state["srcs"], state["dsts"], state["many"])


def destinations(chain: Chain, given: tuple[MemoryDesc, ...] | None) -> tuple[MemoryDesc, ...]:
    """The `given` ones if they suit the chain's results, or else row-major ones."""
    results = [chain.links[i] for i in chain.results]
    if (rank := max([len(x.shape) for x in results])) > MAX_DIMS:
        raise ValueError(f"a result has {rank} dims, but a tensor has up to {MAX_DIMS}")
    if given is None:
        return tuple([MemoryDesc(x.shape or (1,), x.dtype) for x in results])
    if len(given) != len(results):
        raise ValueError(f"there are {len(given)} destinations, but {len(results)} results")
    for j, (dst, result) in enumerate(zip(given, results, strict=True)):
        name = name_among("destination", j, given)
        require_dims(name, dst.dims, "its result", result.shape or (1,))
        require_writable(name, dst)
        if dst.dtype is not result.dtype:
            raise ValueError(f"{name} is {dst.dtype}, but its result is {result.dtype}: cast that")
    return given
