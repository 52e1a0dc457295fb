"""The CPU engine and its kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from primitives.engine import Call, Engine, Kernel
from primitives.engines.cpu import native
from primitives.engines.cpu.schedule.candidates import Chooser
from primitives.engines.cpu.schedule.processor import Processor, detect
from primitives.engines.cpu.schedule.scheduler import schedule
from primitives.plan import Plan


class CpuEngine(Engine):
    """Runs plans with vector kernels, on a pool of threads."""

    name = "cpu"
    takes = ("runtime_dims", "terms", "saturate", "indices", "low_bit")
    _fills_formulas = True
    _native = native.Launch

    def __init__(
        self, index: int = 0, processor: Processor | None = None, choose: Chooser | None = None
    ) -> None:
        super().__init__(index)
        self.processor = processor or detect()
        #: Tests and the benchmark take other candidates than the cheapest.
        self._choose = choose

    @property
    def isa(self) -> str:
        """The instruction set in use: `"portable"`, `"avx2"` or `"avx512"`."""
        return self.processor.isa

    def compile(self, plan: Plan) -> Kernel:
        return CpuKernel(plan, self.processor, self._choose)


class CpuKernel(Kernel):
    """A native executable."""

    needs_scratchpad = False

    def __init__(self, plan: Plan, processor: Processor, choose: Chooser | None = None) -> None:
        self._executable, self._groups = schedule(plan, processor, choose)
        # The native method itself, since a Python frame would double the cost of a tiny call.
        self._try_run = self._executable.shortcut()  # type: ignore[method-assign, assignment]

    def run(self, call: Call) -> None:
        self.bind(call)()

    def bind(self, call: Call) -> native.Launch:
        return self._executable.bind(call.srcs, call.dsts, call.scratchpad, call.operands)

    def parts(self, call: Call, n: int) -> Sequence[Callable[[], None]]:
        run = self.bind(call).run_part
        return [functools.partial(run, part, n) for part in range(n)]

    def describe(self) -> list[str]:
        return [str(group) for group in self._groups]
