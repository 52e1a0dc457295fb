"""A primitive together with its arguments."""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

from memory import DataType, MemoryDesc
from memory.common.checks import integer
from memory.interop.buffers import HOST
from primitives import log
from primitives.engine import Call, Kernel, Launch, get_engine
from primitives.errors import Unimplemented
from primitives.runtime.compiled import Compiled, Variant

MAX_PARTS = 1 << 16

_CFunction = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


class Bound:
    """What `primitive.bind` returns. It executes when called, and keeps its arguments alive."""

    _where_from = "primitive.bind(srcs, dst) gives one"

    __slots__ = (
        "_call",
        "_compiled",
        "_contexts",
        "_guards",
        "_pd",
        "_run",
        "_stream",
        "_variant",
        "nbytes_moved",
    )

    def __init__(self, pd: Any, compiled: Compiled, variant: Variant, call: Call) -> None:
        #: The bytes that a call writes to the destinations. What lies in place does not count.
        self.nbytes_moved = variant.nbytes
        self._pd, self._compiled, self._variant, self._call = pd, compiled, variant, call
        self._stream = call.stream
        self._contexts: list[Launch] = []
        if variant.overlap_copy or _lacks_scratchpad(compiled, variant.kernel, call):
            run: Callable[[], None]
            run = functools.partial(_run_with_temporaries, compiled, variant, call)
        else:
            run = variant.kernel.bind(call)
        tensors = *call.srcs, *call.dsts, *filter(None, [call.scratchpad])
        self._guards = [tensor._guard for tensor in tensors if tensor._guard]
        self._run = self._guarded(run)

    def __call__(self) -> None:
        if self._stream is not None:
            self._stream.submit(self._report if log.on else self._run)
        elif log.on:
            self._report()
        else:
            run = self._run  # Python reads a slot faster than it calls one.
            run()

    def c_call(self) -> tuple[Any, int]:
        """A ctypes function `int (*)(void* context, void* const* buffers)`, and its context.

        Both are valid while this object lives. The function needs no GIL and no Python thread, and
        a context runs on one thread at a time. `buffers` is NULL for the bound ones, or else lists
        the address of element zero of each source and then of each destination. Nothing checks
        those: they must have the bound sizes and strides, and none may overlap a destination.

        The function returns 0; or 1, having done nothing, if it takes only NULL, as a sequence and
        a call in place or on overlapping buffers do; 2 if memory has run out; or 3 for a bad index.
        """
        if self._stream is not None:
            raise Unimplemented("a call from C runs at once, so it cannot keep a stream's order")
        in_turn(self._guards)
        if not self._contexts:
            self._contexts.append(get_engine()._native.join(tuple(self._launches())))
        function, context = self._contexts[0].c_call(self._takes_buffers)
        return _CFunction(function), context

    @property
    def _takes_buffers(self) -> bool:
        return not (self._variant.overlap_copy or self._variant.leaves_in_place)

    def _launches(self) -> list[Launch]:
        """Its work as native launches, which own their temporaries."""
        kernel, call, runs = self._variant.kernel, self._call, []
        if self._compiled.engine.device == HOST:
            if copy := self._variant.overlap_copy:
                run, call = copy.bind(call)
                runs.append(run)
            runs.append(kernel.bind(_with_scratchpad(self._compiled, kernel, call)))
        launches = [run for run in runs if isinstance(run, get_engine()._native)]
        if not runs or len(launches) < len(runs):
            raise Unimplemented(f"only the CPU engine's kernels run without Python, not {self._pd}")
        return launches

    def parts(self, n: SupportsIndex) -> Sequence[Callable[[], None]]:
        """At most `n` callables that together do one call's work, in any order, on any threads.

        Each uses only the thread that calls it. Work that has an order stays in one part: that on
        a stream, and that on overlapping buffers.
        """
        n = min(integer("n", n), MAX_PARTS)
        if n < 1:
            raise ValueError(f"n is {n}, but the work takes 1 part or more")
        if self._is_ordered:
            return [self]
        kernel = self._variant.kernel
        parts = kernel.parts(_with_scratchpad(self._compiled, kernel, self._call), n)
        runs = enumerate(map(self._guarded, parts))
        return [functools.partial(self._part, i, len(parts), run) for i, run in runs]

    @property
    def _is_ordered(self) -> bool:
        return bool(self._variant.overlap_copy) or self._stream is not None

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, {"_pd": self._pd, "_call": self._call}

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        pd, (srcs, dsts, scratchpad, _, stream) = state[1]["_pd"], state[1]["_call"]
        twin = pd.build().bind(srcs, dsts, scratchpad=scratchpad, stream=stream)
        Bound.__init__(self, pd, twin._compiled, twin._variant, twin._call)

    def _guarded(self, run: Callable[[], None]) -> Callable[[], None]:
        return functools.partial(in_turn, [*self._guards, run]) if self._guards else run

    def _part(self, index: int, count: int, run: Callable[[], None]) -> None:
        if log.on:
            self._timed(f"{self._pd}, part {index} of {count}", self.nbytes_moved // count, run)
        else:
            run()

    def _report(self) -> None:
        copy = self._variant.overlap_copy
        copies = f", {len(copy)} overlapping copied aside" if copy else ""
        self._timed(f"{self._pd}{copies}", self.nbytes_moved, self._run)

    def _timed(self, subject: str, nbytes: int, run: Callable[[], None]) -> None:
        self._variant.kernel.finish(self._call)  # Earlier work on the device is not this call's.
        start = time.perf_counter()
        run()
        self._variant.kernel.finish(self._call)
        log.report("execute", subject, log.speed(nbytes, time.perf_counter() - start))


def in_turn(calls: Sequence[Callable[[], None]]) -> None:
    for call in calls:
        call()


def _lacks_scratchpad(compiled: Compiled, kernel: Kernel, call: Call) -> bool:
    return kernel.needs_scratchpad and call.scratchpad is None and len(compiled.scratchpad) > 0


def _with_scratchpad(compiled: Compiled, kernel: Kernel, call: Call) -> Call:
    if not _lacks_scratchpad(compiled, kernel, call):
        return call
    desc = MemoryDesc((compiled.scratchpad.nbytes,), DataType.u8)
    return call._replace(scratchpad=compiled.engine._allocate_unzeroed(desc))


def _run_with_temporaries(compiled: Compiled, variant: Variant, call: Call) -> None:
    # Temporaries belong to a call and not to the binding, since calls may run at once.
    if variant.overlap_copy:
        copy, call = variant.overlap_copy.bind(call)
        copy()
    variant.kernel.run(_with_scratchpad(compiled, variant.kernel, call))
