"""Operation descriptors, and the dispatch to their implementations."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, NoReturn, SupportsIndex, TypeVar

import numpy as np

from memory import MemoryDesc, Quantization
from memory.checks import integer
from primitives.arithmetic import Arithmetic, Placement, QuantLike, read_quantizations
from primitives.caching import cache
from primitives.engine import Engine, get_engine, read_engine
from primitives.errors import Unimplemented
from primitives.plan import Action
from primitives.primitive_desc import PrimitiveDesc

__all__ = ["OpDesc", "Placement", "register_implementation"]

MAX_TENSORS = 1_000_000


class OpDesc:
    """What to do, checked and immutable. `init()` finds out how.

    A subclass's constructor checks its arguments and ends by calling `describe`. A pickle holds
    the constructor's arguments, which it reads from the attributes of the same names.
    """

    #: The operation's name, for messages.
    name: ClassVar[str]
    #: The primitive descriptors to try, in order.
    implementations: ClassVar[tuple[type[PrimitiveDesc], ...]] = ()
    #: Whether `execute` returns a list of destinations, even of one.
    many_dsts: ClassVar[bool] = False

    srcs: tuple[MemoryDesc, ...]
    dsts: tuple[MemoryDesc, ...]
    src_quant: tuple[Quantization | None, ...]
    dst_quant: tuple[Quantization | None, ...]
    #: None where every element moves bit for bit.
    arithmetic: Arithmetic | None
    #: All that a plan may depend on. Offsets and scale values are no part of it.
    key: Hashable

    def describe(
        self,
        srcs: Sequence[MemoryDesc],
        dsts: Sequence[MemoryDesc],
        *,
        src_quant: QuantLike = None,
        dst_quant: QuantLike = None,
        **parameters: Hashable,
    ) -> None:
        """Set the tensors, and as attributes the `parameters`, which join the cache's key."""
        srcs, dsts = read_descs("source", srcs), read_descs("destination", dsts)
        for i, dst in enumerate(dsts):
            require_writable(f"destination {i}" if self.many_dsts else "the destination", dst)
        vars(self).update(parameters, srcs=srcs, dsts=dsts)
        structure = tuple([dst.structure for dst in dsts]), tuple(parameters.items())
        converts = len({desc.dtype for desc in srcs + dsts}) > 1
        self._seal(structure, len(dsts), converts, src_quant, dst_quant)

    def _seal(
        self,
        structure: Hashable,
        n_dsts: int,
        converts: bool,
        src_quant: QuantLike,
        dst_quant: QuantLike,
    ) -> None:
        srcs, fields, arithmetic = self.srcs, vars(self), None
        if converts or src_quant is not None or dst_quant is not None:
            ins = fields["src_quant"] = read_quantizations("src_quant", src_quant, len(srcs))
            outs = fields["dst_quant"] = read_quantizations("dst_quant", dst_quant, n_dsts)
            arithmetic = Arithmetic(srcs, self.dsts, self.placements(), ins, outs)
            if not converts and set(arithmetic.actions) == {Action.COPY}:
                arithmetic = None
        else:
            fields["src_quant"], fields["dst_quant"] = (None,) * len(srcs), (None,) * n_dsts
        fields["arithmetic"] = arithmetic
        fields["key"] = structure, arithmetic and arithmetic.key, *[src.structure for src in srcs]

    @property
    def src(self) -> MemoryDesc:
        """The source, where there is just one."""
        return self._only("srcs", "sources")

    @property
    def dst(self) -> MemoryDesc:
        """The destination, where there is just one."""
        return self._only("dsts", "destinations")

    def _only(self, field: str, role: str) -> MemoryDesc:
        descs: tuple[MemoryDesc, ...] = getattr(self, field)
        if len(descs) != 1:
            raise AttributeError(f"this {self.name} has {len(descs)} {role}: see {field}")
        return descs[0]

    def placements(self) -> Iterator[Placement]:
        """The boxes that it moves. They are disjoint in the destinations."""
        return iter(())

    def action(self, placement: int) -> Action:
        """What happens to the elements of the placement with this index."""
        return self.arithmetic.actions[placement] if self.arithmetic else Action.COPY

    @cached_property
    def windows(self) -> tuple[tuple[Placement, MemoryDesc, MemoryDesc], ...]:
        """Each bit copy that is a view on both sides, with those views: it may lie in place."""
        return tuple(
            (box, src, dst)
            for i, box in enumerate(self.placements())
            if self.action(i) is Action.COPY
            and (src := window(self.srcs[box.src], box.dims, box.src_start))
            and (dst := window(self.dsts[box.dst], box.dims, box.dst_start))
        )

    def init(self, engine: Engine | str | None = None) -> PrimitiveDesc:
        """The primitive descriptor of the first implementation that accepts the problem."""
        engine = get_engine() if engine is None else read_engine(engine)
        key: tuple[object, ...] = engine, type(self), self.implementations, self.key
        cached: PrimitiveDesc | None = cache._get(key)
        if cached is not None:
            return cached._for(self)
        refusals: list[tuple[str, str]] = []
        for implementation in self.implementations:
            pd = implementation(self, engine)
            try:
                pd.init()
            except Unimplemented as refusal:
                refusals.append((pd.name, str(refusal)))
                continue
            pd._accept(tuple(refusals))
            cache._put(key, pd, len(self.srcs) + len(self.dsts))
            return pd
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in refusals)
        raise Unimplemented(f"no implementation takes this {self.name} on {engine.name}:{reasons}")

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} is immutable")

    def __getstate__(self) -> dict[str, Any]:
        try:
            return {name: getattr(self, name) for name in self._parameters()}
        except AttributeError as error:
            raise TypeError(
                f"a {type(self).__name__} cannot be pickled: it needs an attribute for each "
                f"argument of its constructor, or its own __getstate__ ({error})"
            ) from None

    def __setstate__(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, **state)

    @classmethod
    def _parameters(cls) -> list[str]:
        return list(inspect.signature(cls.__init__).parameters)[1:]

    def _fields(self) -> tuple[object, ...]:
        # An argument that has left no attribute has at least left its mark on the key.
        arguments = [getattr(self, name, self.key) for name in self._parameters()]
        return self.srcs, self.dsts, self.src_quant, self.dst_quant, arguments

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash((type(self), self.srcs, self.dsts))

    def __repr__(self) -> str:
        return f"<{self.name} {_listed(self.srcs)} -> {_listed(self.dsts)}>"


Implementation = TypeVar("Implementation", bound=type[PrimitiveDesc])


def register_implementation(
    operation: type[OpDesc], implementation: Implementation
) -> Implementation:
    """Have `operation` try `implementation` ahead of those that it has."""
    for name, given, base in [
        ("operation", operation, OpDesc),
        ("implementation", implementation, PrimitiveDesc),
    ]:
        if not (isinstance(given, type) and issubclass(given, base)):
            raise TypeError(f"{name} must be a subclass of {base.__name__}, not {given!r}")
    others = (known for known in operation.implementations if known is not implementation)
    operation.implementations = (implementation, *others)
    return implementation


def read_descs(role: str, descs: Iterable[MemoryDesc]) -> tuple[MemoryDesc, ...]:
    """The descriptors of an operation's sources or destinations, one at least."""
    try:
        found = tuple(descs)
    except TypeError:
        raise TypeError(
            f"the {role}s must be a sequence of MemoryDesc, not {type(descs).__name__}"
        ) from None
    if not 1 <= len(found) <= MAX_TENSORS:
        raise ValueError(f"an operation has 1 to {MAX_TENSORS:,} {role}s, not {len(found):,}")
    for i, desc in enumerate(found):
        if not isinstance(desc, MemoryDesc):
            name = f"{role} {i}" if len(found) > 1 else f"the {role}"
            raise TypeError(f"{name} must be a MemoryDesc, not {type(desc).__name__}")
    return found


def read_axis(axis: SupportsIndex, rank: int) -> int:
    """An axis as a dim, counted from the end if it is negative."""
    axis = integer("axis", axis)
    if not -rank <= axis < rank:
        raise np.exceptions.AxisError(axis, rank)
    return axis % rank


def require_dims(
    name: str, dims: Sequence[int], other: str, expected: Sequence[int], free: int | None = None
) -> None:
    """Refuse `dims` that differ from those `expected`, except in the dim `free`."""
    if len(dims) != len(expected):
        raise ValueError(f"{name} has {len(dims)} dims, but {other} has {len(expected)}")
    for dim, (n, wanted) in enumerate(zip(dims, expected, strict=True)):
        if n != wanted and dim != free:
            raise ValueError(f"{name} has size {n} in dim {dim}, but {other} has {wanted}")


def require_writable(name: str, dst: MemoryDesc) -> None:
    """Refuse a destination in which two indices share an address."""
    if dst.overlaps_itself:
        raise ValueError(f"{name} overlaps itself: dims {dst.dims} have strides {dst.strides}")


def window(desc: MemoryDesc, dims: Sequence[int], start: Sequence[int]) -> MemoryDesc | None:
    """A box as a view, or None where it cuts through a block."""
    if dims == desc.dims:
        return desc
    try:
        return desc.submemory(dims, start)
    except ValueError:
        return None


def _listed(descs: Sequence[MemoryDesc]) -> str:
    return ", ".join(map(str, descs[:4])) + f" and {len(descs) - 4} more" * (len(descs) > 4)
