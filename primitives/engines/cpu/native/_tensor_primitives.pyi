from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import DTypeLike

from memory import Memory, MemoryDesc
from memory.common.checks import Array
from primitives.plan import Loop, Run
from primitives.plan.formulas import Table
from primitives.plan.indexing import Walk
from primitives.plan.terms import Term

_Scales: TypeAlias = tuple[int, int, Sequence[int], Sequence[int], Sequence[Term], bool]

ISAS: tuple[str, ...]
STAGING: int
CONSTANTS: int
RANGES: int
SPARE_GROUPS: int
STAGING_BYTES: int
FEW_STREAMS: int
MAX_LISTED: int
MAX_WINDOWS: int
MAX_THREADS: int

class Launch:
    def __call__(self) -> None: ...
    def run_part(self, part: int, parts: int, /) -> None: ...
    @staticmethod
    def join(launches: tuple[Launch, ...], /) -> Launch: ...
    def c_call(self, takes_buffers: bool, /) -> tuple[int, int]: ...

class Executable:
    def shortcut(self) -> Callable[[object, object, object, Array | None], bool]: ...
    def bind(
        self,
        srcs: Sequence[Memory],
        dsts: Sequence[Memory],
        scratchpad: Memory | None,
        quant_params: Array | None,
        /,
    ) -> Launch: ...

class Builder:
    def __init__(
        self,
        isa: int,
        srcs: tuple[MemoryDesc, ...],
        dsts: tuple[MemoryDesc, ...],
        scratchpad_bytes: int,
        scratchpad_alignment: int,
        constants: bytes,
        /,
        table: Table | None = None,
    ) -> None: ...
    def begin(
        self, counts: Sequence[int], tile: int, cost: int, streaming: bool, slots: Sequence[int], /
    ) -> None: ...
    def runs(self, runs: Sequence[Run], /) -> None: ...
    def row_blocks(self, runs: Sequence[Run], row_block: int, /) -> None: ...
    def copy(
        self, run: Run, loops: Sequence[Loop], rows_at: int, listed: int, streaming: bool, /
    ) -> None: ...
    def convert(
        self,
        run: Run,
        loops: Sequence[Loop],
        rows_at: int,
        source: int,
        target: int,
        scales: _Scales | None,
    ) -> None: ...
    def transpose(
        self, run: Run, loops: Sequence[Loop], rows_at: int, along: int, across: int, method: int, /
    ) -> None: ...
    def columns(
        self,
        runs: Sequence[Run],
        gathers: bool,
        method: int,
        itemsize: int,
        start: int,
        /,
    ) -> None: ...
    def weave(
        self, runs: Sequence[Run], loops: Sequence[Loop], rows_at: int, depth: int, period: int, /
    ) -> None: ...
    def indices(
        self,
        count: int,
        stride: int,
        itemsize: int,
        size: int,
        skips: bool,
        walks: Sequence[Walk],
        /,
    ) -> None: ...
    def indexed(self) -> None: ...
    def barrier(self) -> None: ...
    # The steps of `passes/low_bit.hpp` take what the functions there do.
    def packing(self, *arguments: object) -> None: ...
    def fields(self, *arguments: object) -> None: ...
    def fold(self, *arguments: object) -> None: ...
    def merge(self, *arguments: object) -> None: ...
    def range(self, *arguments: object) -> None: ...
    def scaled(self, *arguments: object) -> None: ...
    def scale(self, *arguments: object) -> None: ...
    def finish(self) -> Executable: ...

def get_num_threads() -> int: ...
def set_num_threads(n: int, /) -> None: ...
def set_parallel_for(address: int, /) -> None: ...
def wakeups() -> int: ...
def call_on_openmp(
    parallel: int, threads: int, work: Callable[..., object], /, *args: object
) -> object: ...
def set_prelude(prelude: Callable[[], None] | None, /) -> None: ...
def digests(
    srcs: list[Any], dst: object, new_dim: int, few: int, /
) -> tuple[int, int, tuple[int, int], float] | None: ...
def set_up_joins(
    isa: int,
    few_runs: int,
    long_runs: tuple[int, ...],
    row_block: int,
    streaming: int,
    share_bytes: Callable[[Array, Array], bool],
    run_planned: Callable[[float, list[Array], int, Array], bool],
    make_contiguous: Callable[..., Array],
    /,
) -> None: ...
def join(
    arrays: object, axis: object, out: object, dtype: object, casting: object, stacked: bool, /
) -> Array | None: ...
def ascontiguousarray(
    a: object, dtype: DTypeLike | None = None, *, like: object = None
) -> Array: ...
