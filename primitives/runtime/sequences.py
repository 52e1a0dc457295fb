"""Bound calls, one after another, as one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn

from memory.common.checks import MAX_TENSORS, at_most, require_type
from primitives.engine import Launch, get_engine
from primitives.errors import Unimplemented
from primitives.runtime.bound import Bound, in_turn


def sequence(calls: Iterable[Bound]) -> Bound:
    """One `Bound` that runs bound calls in order, each seeing what the earlier ones wrote.

    They may be sequences themselves, and must share their device and their stream. On the CPU the
    whole is one native call, which keeps a temporary for each source that overlaps a destination.
    """
    if not isinstance(calls, Iterable):
        raise TypeError(f"calls must be a list of bound calls, not a {type(calls).__name__}")
    flat: list[Bound] = []
    for i, call in enumerate(at_most(MAX_TENSORS, calls, "a sequence has up to {:,} calls")):
        require_type(f"call {i}", call, Bound)
        own = call._calls if isinstance(call, _Sequence) else [call]
        if flat and own:
            here, first = own[0]._compiled.engine.device, flat[0]._compiled.engine.device
            if here != first:
                raise ValueError(f"call {i} is on {here}, but those before it are on {first}")
            if own[0]._stream is not flat[0]._stream:
                raise ValueError(f"call {i} is bound to another stream than those before it")
        if len(flat) + len(own) > MAX_TENSORS:
            raise ValueError(f"a sequence has up to {MAX_TENSORS:,} calls, nested ones included")
        flat += own
    return _Sequence(flat)


class _Sequence(Bound):
    __slots__ = ("_calls",)

    _takes_buffers = False
    _is_ordered = True

    def __init__(self, calls: list[Bound]) -> None:
        self.nbytes_moved = sum([call.nbytes_moved for call in calls])
        self._calls, self._contexts = calls, []
        self._stream = calls[0]._stream if calls else None
        self._guards = list(dict.fromkeys([guard for call in calls for guard in call._guards]))
        runs = list(_joined(calls))
        self._run = self._guarded(runs[0] if len(runs) == 1 else functools.partial(in_turn, runs))

    def _launches(self) -> list[Launch]:
        return [launch for call in self._calls for launch in call._launches()]

    def _report(self) -> None:
        in_turn([*self._guards, *[call._report for call in self._calls]])

    def __getstate__(self) -> NoReturn:
        raise TypeError("a sequence cannot be pickled: its calls would no longer share buffers")


def _joined(calls: list[Bound]) -> Iterator[Callable[[], None]]:
    """The calls, with each stretch of native ones as one launch."""

    def native(call: Bound) -> list[Launch]:
        try:
            return call._launches()
        except Unimplemented:
            return []

    pairs = [(call, native(call)) for call in calls]
    for is_native, stretch in itertools.groupby(pairs, lambda pair: bool(pair[1])):
        if is_native:
            yield get_engine()._native.join(tuple([x for _, own in stretch for x in own]))
        else:
            yield from (call._run for call, _ in stretch)
