"""A primitive together with its arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, SupportsIndex

from memory import DataType, Memory, MemoryDesc
from memory.checks import integer
from memory.dtypes import Array
from primitives.arguments import Arguments
from primitives.engine import Call, Kernel
from primitives.plan import Plan, Run, RunTable
from primitives.stream import Stream

if TYPE_CHECKING:
    from primitives.primitive_desc import PrimitiveDesc


class Shortened(NamedTuple):
    """A kernel that leaves out what lies in place, and the bytes that it writes."""

    kernel: Kernel
    nbytes: int


class Bound:
    """Executes when called. It keeps its arguments alive."""

    def __init__(
        self,
        pd: PrimitiveDesc,
        work: Shortened,
        arguments: Arguments,
        operands: Array | None,
        stream: Stream | None,
    ) -> None:
        #: The bytes that a call writes to the destinations. What lies in place does not count.
        self.nbytes_moved = work.nbytes
        self._engine, self._kernel = pd.engine, work.kernel
        self._call = Call(arguments.srcs, arguments.dsts, arguments.scratchpad, operands, stream)
        self._rescues = [(i, self._span_copier(arguments.srcs[i])) for i in arguments.overlapping]
        lacking = work.kernel.needs_scratchpad and arguments.scratchpad is None
        self._own_scratch = pd.scratchpad.nbytes if lacking else 0

    def __call__(self) -> None:
        if self._call.stream is None:
            self._run()
        else:
            self._call.stream.submit(self._run)

    def parts(self, n: SupportsIndex) -> Sequence[Callable[[], None]]:
        """At most `n` callables that together do one call's work, in any order and on any threads."""
        n = integer("n", n)
        if n < 1:
            raise ValueError(f"n is {n}, but the work takes 1 part or more")
        # Temporaries and streams order the work, so it cannot be dealt out.
        if self._rescues or self._own_scratch or self._call.stream is not None:
            return [self]
        return self._kernel.parts(self._call, n)

    def _run(self) -> None:
        # Temporaries belong to a call and not to the binding, since calls may run at once.
        call = self._call
        if self._own_scratch:
            call = call._replace(scratchpad=self._bytes(self._own_scratch))
        if self._rescues:
            srcs = list(call.srcs)
            for i, copier in self._rescues:
                srcs[i] = self._rescue(srcs[i], copier)
            call = call._replace(srcs=srcs)
        self._kernel.run(call)

    def _span_copier(self, src: Memory) -> Kernel:
        first, end = src.desc.reach
        table = RunTable((), (Run(0, 0, first, 0, end - first, (), ()),))
        return self._engine.compile(Plan((src.desc,), (_flat(end - first),), (table,)))

    def _rescue(self, src: Memory, copier: Kernel) -> Memory:
        """A copy of a source that a destination is about to overwrite."""
        desc = src.desc
        first, end = desc.reach
        span = self._bytes(end - first)
        copier.run(Call([src], [span], stream=self._call.stream))
        offset = -first // desc.dtype.itemsize
        return span.view(desc._of(desc.dims, desc.dtype, desc.strides, desc.inner_blocks, offset))

    def _bytes(self, nbytes: int) -> Memory:
        return self._engine.allocate(_flat(nbytes), zeroed=False)


def _flat(nbytes: int) -> MemoryDesc:
    return MemoryDesc((nbytes,), DataType.u8)
