"""How a skilled user moves tensors with NumPy or PyTorch, whose recipes differ only in spelling.

Nothing is allocated and no view is made while the clock runs.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Generic, TypeVar

import numpy as np

from benchmarks.contenders.base import Contender, UnsupportedError
from benchmarks.contenders.views import Move, Views
from benchmarks.problem import Array, Problem
from benchmarks.timing import Timer, timer

T = TypeVar("T")
Step = Callable[[], object]

_FEW_COLUMNS = 4


class ArrayLibrary(Contender, Generic[T]):
    """A subclass spells each step, as a call with its arguments bound."""

    @abstractmethod
    def wrap(self, array: Array) -> T:
        """The library's own view of the same memory. It may raise `UnsupportedError`."""

    @abstractmethod
    def concatenate(self, srcs: list[T], axis: int, dst: T) -> Step: ...

    @abstractmethod
    def copy(self, src: T, dst: T) -> Step: ...

    @abstractmethod
    def multiply(self, src: T, scale: T, dst: T) -> Step: ...

    @abstractmethod
    def round_and_clip(self, values: T, low: int, high: int) -> list[Step]: ...

    @abstractmethod
    def zero(self, dst: T) -> Step: ...

    def ways(self, problem: Problem, srcs: list[Array], dsts: list[Array]) -> dict[str, Timer]:
        views = Views(problem, srcs, dsts)
        moves = list(views.moves())
        recipes = {"assign": self._steps(moves)}
        if any(map(_is_narrow, moves)):
            recipes["assign by column"] = self._steps(c for m in moves for c in _columns(m))
        if any(move.scale is not None for move in moves):
            recipes["cast, then scale"] = self._steps(moves, cast_first=True)
        if (
            problem.op == "concat"
            and not any(map(_needs_arithmetic, moves))
            and (arguments := views.for_concatenate())
        ):
            parts, axis, whole = arguments
            with suppress(UnsupportedError):
                step = self.concatenate(list(map(self.wrap, parts)), axis, self.wrap(whole))
                recipes["concatenate"] = [step]
        zeros = [self.zero(self.wrap(view)) for view in views.padding()]
        return {name: timer(_in_order(steps + zeros)) for name, steps in recipes.items()}

    def _steps(self, moves: Iterable[Move], cast_first: bool = False) -> list[Step]:
        return [step for move in moves for step in self._assign(move, cast_first)]

    def _assign(self, move: Move, cast_first: bool) -> Iterator[Step]:
        src, dst = self.wrap(move.src), self.wrap(move.dst)
        if not _needs_arithmetic(move):
            yield self.copy(src, dst)
            return
        real = np.dtype(np.float64 if 8 in (move.src.itemsize, move.dst.itemsize) else np.float32)
        # Filled, so that the first call does not pay for its pages.
        stage = dst if move.dst.dtype == real else self.wrap(np.ones_like(move.src, real))
        # The libraries do not mix 8-bit floats with other types in arithmetic.
        if cast_first or move.scale is None or move.src.dtype.name.startswith("float8"):
            yield self.copy(src, stage)
            src = stage
        if move.scale is not None:
            yield self.multiply(src, self.wrap(move.scale.astype(real)), stage)
        if move.dst.dtype.kind in "iu":
            limits = np.iinfo(move.dst.dtype)
            yield from self.round_and_clip(stage, limits.min, limits.max)
        if stage is not dst:
            yield self.copy(stage, dst)


def _needs_arithmetic(move: Move) -> bool:
    """A plain cast into an integer type would truncate and wrap."""
    into_integer = move.dst.dtype.kind in "iu" and move.src.dtype != move.dst.dtype
    return into_integer or move.scale is not None


def _is_narrow(move: Move) -> bool:
    return move.dst.ndim > 1 and 1 < move.dst.shape[-1] <= _FEW_COLUMNS


def _columns(move: Move) -> list[Move]:
    """A few long strided loops beat very many short ones."""
    if not _is_narrow(move):
        return [move]
    scale = move.scale
    return [
        Move(
            move.src[..., i],
            move.dst[..., i],
            None if scale is None else scale.take(i, -1, mode="wrap"),
        )
        for i in range(move.dst.shape[-1])
    ]


def _in_order(steps: list[Step]) -> Step:
    def run() -> None:
        for step in steps:
            step()

    return steps[0] if len(steps) == 1 else run
