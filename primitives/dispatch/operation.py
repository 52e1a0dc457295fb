"""Operation descriptors, and the dispatch to their implementations."""

from __future__ import annotations

import functools
import inspect
import operator
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NoReturn, Self, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from memory import MemoryDesc, Quantization
from memory.common.checks import Array, Ints, IntsLike
from primitives import log
from primitives.dispatch.caching import cache
from primitives.dispatch.primitive_desc import PrimitiveDesc
from primitives.engine import Engine, get_engine, read_engine
from primitives.errors import Unimplemented
from primitives.plan import Action, Scales
from primitives.problem.arithmetic import QuantLike, read_arithmetic, read_quantizations
from primitives.problem.placements import Placement, require_placements
from primitives.problem.problem import Problem
from primitives.problem.runtime_dims import RuntimeDims, Tie, read_runtime_dims, resized
from primitives.problem.validation import read_descs, require_writable

_NO_SCALES = Scales(), Scales()
_dtype = operator.attrgetter("dtype")
_FIXED: Ints = ()
_default_engine = functools.cache(get_engine)
_trusted: set[type] = set()

_Choices: TypeAlias = Sequence[type[PrimitiveDesc]]
Class = TypeVar("Class", bound=type)


def trusted(cls: Class) -> Class:
    """Marks an operation or an implementation, but no subclass of it, as needing no checks.

    A plan is checked unless both its operation and its implementation have this mark.
    """
    _trusted.add(cls)
    return cls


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
    #: Whether a call leaves some of the destination as it was, so that it must be given one.
    _keeps_dst = False
    _problem: Problem
    #: The values of the scales and zero points, which are no part of the problem.
    _quant_params: Array | None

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
        srcs, dsts = read_descs("source", srcs), read_descs("destination", dsts)
        for i, dst in enumerate(dsts):
            require_writable(f"destination {i}" if self.many_dsts else "the destination", dst)
        key = tuple(map(_keyed, parameters, parameters.values()))
        self._pose(srcs, dsts, src_quant, dst_quant, parameters, key)

    def _pose(
        self,
        srcs: tuple[MemoryDesc, ...],
        dsts: tuple[MemoryDesc, ...],
        src_quant: QuantLike,
        dst_quant: QuantLike,
        attributes: dict[str, Any],
        key: Hashable,
        placements: Iterable[Placement] | None = None,
    ) -> None:
        """`describe`, for tensors that have been checked."""
        if "_problem" in self.__dict__:
            raise ValueError(f"this {self.name} is described already, and immutable")
        ins: tuple[Quantization | None, ...] = (None,) * len(srcs)
        outs: tuple[Quantization | None, ...] = (None,) * len(dsts)
        if quantizes := src_quant is not None or dst_quant is not None:
            ins = read_quantizations("src_quant", src_quant, len(srcs))
            outs = read_quantizations("dst_quant", dst_quant, len(dsts))
        fields = self.__dict__
        fields.update(attributes, srcs=srcs, dsts=dsts, src_quant=ins, dst_quant=outs)
        if type(self) not in _trusted:
            require_placements(placements := tuple(self.placements()), srcs, dsts)
        elif placements is None:
            placements = tuple(self.placements())
        arithmetic = quant_params = None
        if (quantizes and any(ins + outs)) or len({*map(_dtype, srcs + dsts)}) > 1:
            arithmetic, quant_params = read_arithmetic(srcs, dsts, placements, ins, outs)
        fields["_problem"] = Problem(srcs, dsts, key, placements, arithmetic)
        fields["_quant_params"] = quant_params

    def _hold(self, problem: Problem, quant_params: Array | None, **attributes: Any) -> None:
        """`_pose`, for an operation with no placements, which makes its own problem."""
        srcs, dsts, fields = problem.srcs, problem.dsts, vars(self)
        fields.update(srcs=srcs, dsts=dsts, _problem=problem, _quant_params=quant_params)
        fields.update(src_quant=(None,) * len(srcs), dst_quant=(None,) * len(dsts))
        fields.update(attributes)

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
        return self._problem.action(placement)

    def scales(self, box: Placement) -> tuple[Scales, Scales]:
        """Where the scales of a box's source and destination lie, as `lower_move` takes them."""
        if (arithmetic := self._problem.arithmetic) is None:
            return _NO_SCALES
        return arithmetic.src_scales[box.src], arithmetic.dst_scales[box.dst]

    def _ties(self) -> tuple[Tie, int | None]:
        """How its tensors' sizes hang together in a run-time dim, and its axis if it has one.

        An operation has run-time dims once it says this, if its placements follow its tensors.
        """
        raise Unimplemented(f"{self.name} has no run-time dims")

    def _own_dim(self, tensor: int, dim: int) -> int | None:
        """Which of a tensor's dims a run-time dim is, if any. Sources count first."""
        return dim

    def init(
        self, engine: Engine | str | None = None, *, runtime_dims: IntsLike | SupportsIndex = _FIXED
    ) -> PrimitiveDesc:
        """The primitive descriptor of the first implementation that accepts the problem.

        In `runtime_dims` each call has its own sizes, up to the described ones. Its strides are
        its own too, in those dims and in all that lie outside them in memory, except a stride of 1.
        """
        engine = _default_engine() if engine is None else read_engine(engine)
        if "_problem" not in self.__dict__:
            raise TypeError(f"the constructor of {self.name} has not called describe()")
        if runtime_dims is _FIXED:
            return self._init(engine)
        return self._init(engine, read_runtime_dims(runtime_dims, self.srcs[0].ndim))

    def _init(self, engine: Engine, dims: Ints = (), pitched: Ints = ()) -> PrimitiveDesc:
        """`pitched` are dims with fixed sizes, whose strides are as free as a run-time dim's."""
        key: tuple[object, ...] = (
            engine,
            type(self),
            self.implementations,
            self._problem._key,
            dims,
            pitched,
        )
        pd: PrimitiveDesc | None = cache._get(key)
        if pd is not None:
            pd = pd._for(self)
            if log.on:
                log.report("cache hit", pd, "nothing to plan")
            return pd
        start = time.perf_counter()
        pd = self._dispatch(engine, self.implementations, dims, pitched)
        if log.on:
            log.report("create", pd, f"planned in {log.duration(time.perf_counter() - start)}")
        # A kernel of an implementation's own may have taken in scale values, which the key lacks.
        quantizes = self._problem.arithmetic and any(self.src_quant + self.dst_quant)
        if not (quantizes and pd._has_own_kernel):
            steps = len(pd.plan.steps) if pd.plan else 0
            # Without its operation, which holds the scales.
            cache._put(key, pd._for(None), len(self.srcs) + len(self.dsts) + steps)
        return pd

    def _dispatch(
        self, engine: Engine, choices: _Choices, dims: Ints = (), pitched: Ints = ()
    ) -> PrimitiveDesc:
        """With run-time dims it plans the tight form, and the loose one too if that differs."""
        if not dims + pitched:
            return self._first(engine, choices, dims)
        if "runtime_dims" not in engine.takes:
            raise Unimplemented(f"engine {engine.name!r} does not take run-time dims")
        runtime = RuntimeDims(self._problem, dims, pitched, *self._ties(), self._own_dim)
        dims += pitched
        pd = self._over(runtime.tight)._first(engine, choices, dims)
        loose = self._over(runtime.loose)
        runtime.placements, pd._runtime = loose._problem.placements, runtime
        if loose._problem != pd.op._problem:
            pd._loose = loose._first(
                engine, [*dict.fromkeys([*choices, *self.implementations])], dims
            )._for(None)
        return pd._for(self)

    def _resized(self, dims: Iterable[int], size: Callable[[int, int], int]) -> Self:
        """The same operation with other sizes in `dims`. `size` takes a dim and a present size."""
        descs, (tie, _) = self.srcs + self.dsts, self._ties()
        shapes = [list(desc.dims) for desc in descs]
        for dim in dims:
            places = [
                (x, own) for i, x in enumerate(shapes) if (own := self._own_dim(i, dim)) is not None
            ]
            for (shape, own), n in zip(
                places, tie(dim, [size(dim, x[own]) for x, own in places]), strict=True
            ):
                shape[own] = n
        return self._over(tuple(map(resized, descs, map(tuple, shapes))))

    def _over(self, tensors: tuple[MemoryDesc, ...]) -> Self:
        """The same operation on other forms of its tensors."""
        twin, count, problem = object.__new__(type(self)), len(self.srcs), self._problem
        vars(twin).update(vars(self), srcs=tensors[:count], dsts=tensors[count:])
        boxes = tuple(twin.placements())
        posed = Problem(twin.srcs, twin.dsts, problem.parameters, boxes, problem.arithmetic)
        vars(twin).update(_problem=posed)
        return twin

    def _first(self, engine: Engine, choices: _Choices, runtime_dims: Ints) -> PrimitiveDesc:
        refusals: list[tuple[str, str]] = []
        for implementation in choices:
            pd = implementation(self, engine)
            try:
                pd._admit(runtime_dims)
                pd.init()
            except Unimplemented as refusal:
                refusals.append((pd.name, str(refusal)))
                if log.on:
                    log.report("refuse", pd, str(refusal))
                continue
            pd._accept(tuple(refusals), trust=type(self) in _trusted and implementation in _trusted)
            return pd
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in refusals)
        reasons = reasons or " its `implementations` are empty"
        raise Unimplemented(f"no implementation takes this {self.name} on {engine.name}:{reasons}")

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        # An attribute that went past `describe` would be missing from the cache's key.
        hint = "" if hasattr(self, "_problem") else f": pass {name} to describe()"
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
        # An argument that has left no attribute has at least left its mark on the problem.
        arguments = [getattr(self, name, self._problem) for name in self._parameters()]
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


def _keyed(name: str, value: Hashable) -> Hashable:
    try:
        hash(value)
    except TypeError:
        raise TypeError(f"{name} joins the cache's key, so it cannot be {value!r}") from None
    # 0.0 equals -0.0, and a NaN does not equal itself.
    return name, repr(value) if isinstance(value, float | complex | np.inexact) else value


def _listed(descs: Sequence[MemoryDesc]) -> str:
    return ", ".join(map(str, descs[:4])) + f" and {len(descs) - 4} more" * (len(descs) > 4)
