"""Operation descriptors, and the dispatch to their implementations."""

from __future__ import annotations

import functools
import inspect
import operator
import time
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NoReturn, TypeVar

import numpy as np

from memory import MemoryDesc, Quantization
from memory.lazy import cached_property
from primitives import log
from primitives.arithmetic import Arithmetic, QuantLike, read_quantizations
from primitives.caching import cache
from primitives.engine import Engine, get_engine, read_engine
from primitives.errors import Unimplemented
from primitives.placements import Placement, require_placements
from primitives.plan import Action, Scales
from primitives.primitive_desc import PrimitiveDesc
from primitives.validation import read_descs, require_writable
from primitives.windows import Window, find_windows

_NO_SCALES = Scales(), Scales()
_default_engine = functools.cache(get_engine)
_structure = operator.attrgetter("_structure")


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
    _arithmetic: Arithmetic | None
    #: All that a plan may depend on. Offsets and scale values are no part of it.
    _key: Hashable

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = getattr(cls, "name", cls.__name__)
        if "implementations" in vars(cls):
            cls.implementations = tuple(cls.implementations)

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
        if "_key" in vars(self):
            raise ValueError(f"this {self.name} is described already, and immutable")
        srcs, dsts = read_descs("source", srcs), read_descs("destination", dsts)
        for i, dst in enumerate(dsts):
            require_writable(f"destination {i}" if self.many_dsts else "the destination", dst)
        vars(self).update(parameters, srcs=srcs, dsts=dsts)
        if not _is_built_in(self):
            require_placements(self)
        structure = (
            tuple([dst._structure for dst in dsts]),
            *map(_keyed, parameters, parameters.values()),
        )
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
        fields["_arithmetic"] = arithmetic
        fields["_key"] = structure, arithmetic and arithmetic.key, *map(_structure, srcs)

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
        """All the boxes that it moves, or none. They are disjoint in the destinations."""
        return iter(())

    def action(self, placement: int) -> Action:
        """What happens to the elements of the placement with this index."""
        return self._arithmetic.actions[placement] if self._arithmetic else Action.COPY

    def scales(self, box: Placement) -> tuple[Scales, Scales]:
        """Where the scales of a box's source and destination lie, as `lower_move` takes them."""
        if self._arithmetic is None:
            return _NO_SCALES
        return self._arithmetic.src_scales[box.src], self._arithmetic.dst_scales[box.dst]

    @cached_property
    def _windows(self) -> dict[tuple[int, int], Window]:
        return find_windows(self)

    def init(self, engine: Engine | str | None = None) -> PrimitiveDesc:
        """The primitive descriptor of the first implementation that accepts the problem."""
        engine = _default_engine() if engine is None else read_engine(engine)
        try:
            key: tuple[object, ...] = engine, type(self), self.implementations, self._key
        except AttributeError:
            raise TypeError(f"the constructor of {self.name} has not called describe()") from None
        pd: PrimitiveDesc | None = cache._get(key)
        if pd is not None:
            pd = pd._for(self)
            if log.on:
                log.report("cache hit", pd, "nothing to plan")
            return pd
        pd = self._dispatch(engine, self.implementations)
        # A kernel of an implementation's own may have taken in scale values, which the key lacks.
        if not (self._arithmetic and pd._has_own_kernel and any(self.src_quant + self.dst_quant)):
            steps = len(pd.plan.steps) if pd.plan else 0
            # Without its operation, which holds the scales.
            cache._put(key, pd._for(None), len(self.srcs) + len(self.dsts) + steps)
        return pd

    def _dispatch(
        self, engine: Engine, implementations: Iterable[type[PrimitiveDesc]]
    ) -> PrimitiveDesc:
        start = time.perf_counter() if log.on else None
        refusals: list[tuple[str, str]] = []
        for implementation in implementations:
            pd = implementation(self, engine)
            try:
                pd.init()
            except Unimplemented as refusal:
                refusals.append((pd.name, str(refusal)))
                if log.on:
                    log.report("refuse", pd, str(refusal))
                continue
            pd._accept(tuple(refusals), trust=_is_built_in(self) and _is_built_in(pd))
            if start is not None:
                log.report("create", pd, f"planned in {log.duration(time.perf_counter() - start)}")
            return pd
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in refusals)
        reasons = reasons or " its `implementations` are empty"
        raise Unimplemented(f"no implementation takes this {self.name} on {engine.name}:{reasons}")

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        # An attribute that went past `describe` would be missing from the cache's key.
        hint = "" if "_key" in vars(self) else f": pass {name} to describe()"
        raise AttributeError(f"a {type(self).__name__} is immutable{hint}")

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
        arguments = [getattr(self, name, self._key) for name in self._parameters()]
        return self.srcs, self.dsts, self.src_quant, self.dst_quant, arguments

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash((type(self), self.srcs, self.dsts))

    def __str__(self) -> str:
        return f"{self.name} {_listed(self.srcs)} -> {_listed(self.dsts)}"

    def __repr__(self) -> str:
        return f"<{self}>"


Implementation = TypeVar("Implementation", bound=type[PrimitiveDesc])


def register_implementation(
    operation: type[OpDesc], implementation: Implementation
) -> Implementation:
    """Have `operation` try `implementation` ahead of those that it has.

    It counts from the next `init()` on, whatever the cache holds.
    """
    for name, given, base in [
        ("operation", operation, OpDesc),
        ("implementation", implementation, PrimitiveDesc),
    ]:
        if not (isinstance(given, type) and issubclass(given, base)):
            raise TypeError(f"{name} must be a subclass of {base.__name__}, not {given!r}")
    if inspect.isabstract(implementation):
        raise TypeError(f"{implementation.__name__} has no init()")
    others = (known for known in operation.implementations if known is not implementation)
    operation.implementations = (implementation, *others)
    return implementation


def _is_built_in(instance: object) -> bool:
    return type(instance).__module__.startswith("primitives.ops.")


def _keyed(name: str, value: Hashable) -> Hashable:
    try:
        hash(value)
    except TypeError:
        raise TypeError(f"{name} joins the cache's key, so it cannot be {value!r}") from None
    # 0.0 equals -0.0, and a NaN does not equal itself.
    return name, repr(value) if isinstance(value, float | complex | np.inexact) else value


def _listed(descs: Sequence[MemoryDesc]) -> str:
    return ", ".join(map(str, descs[:4])) + f" and {len(descs) - 4} more" * (len(descs) > 4)
