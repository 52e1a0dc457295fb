"""The yardstick: one contiguous copy of as many bytes, by whichever method is fastest."""

import ctypes
import hashlib
import os
import shlex
import subprocess
from functools import partial
from itertools import product
from pathlib import Path

from attrs import evolve

from benchmarks import hardware
from benchmarks.contenders.base import Contender
from benchmarks.problem import Array, Problem, reorder
from benchmarks.timing import Timer

_SOURCE = Path(__file__).with_name("flat_copy.cpp")
_FLAGS = ("-std=c++17", "-O2", "-march=native", "-shared", "-fPIC", "-pthread")
# As in the source's kMethods.
_METHODS = ("memcpy", "vector stores", "streaming stores")
_PATTERNS = ("as a transpose", "in two passes")


class FlatCopy(Contender):
    def __init__(self, threads: int | None) -> None:
        self._threads = threads or hardware.core_count()
        self._library = ctypes.CDLL(str(_compiled()))
        self._time = self._library.time_flat_copy
        self._time.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_size_t] * 4
        self._time.restype = ctypes.c_double
        self.version = f"flat copy, up to {self._threads} threads"

    def restate(self, problem: Problem) -> Problem:
        copy = reorder(problem.name, (problem.nbytes,), "u8", "a", "a")
        return evolve(copy, placement=problem.placement)

    def ways(self, problem: Problem, srcs: list[Array], dsts: list[Array]) -> dict[str, Timer]:
        copy = partial(self._time, dsts[0].ctypes.data, srcs[0].ctypes.data, problem.nbytes)
        return {
            f"{method} x{threads}": partial(copy, _METHODS.index(method), threads)
            for threads, method in product(sorted({1, self._threads}), _METHODS)
        }

    def patterns(self, src: Array, dst: Array) -> dict[str, Timer]:
        """Timers of copies that go as a kernel must, but shuffle nothing."""
        copy = partial(self._time, dst.ctypes.data, src.ctypes.data, src.nbytes)
        numbered = enumerate(_PATTERNS, len(_METHODS))
        return {name: partial(copy, method, self._threads) for method, name in numbered}

    def instructions(self) -> dict[str, Timer]:
        """Timers of what kernels are made of, on this machine's widest vectors."""
        timers = {"access": self._library.time_accesses, "shuffle": self._library.time_shuffles}
        for run in timers.values():
            run.argtypes, run.restype = [ctypes.c_size_t], ctypes.c_double
        return dict(timers)


def _compiled() -> Path:
    """The shared library, built once for each source, compiler and processor."""
    command = [*shlex.split(os.environ.get("CXX", "c++")), *_FLAGS]
    recipe = (_SOURCE.read_text(), command, hardware.cpu_field("(?:flags|Features)"))
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
    library = _SOURCE.parent / "__pycache__" / f"flat_copy-{digest}.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        unfinished = library.with_suffix(f".{os.getpid()}")
        subprocess.run([*command, str(_SOURCE), "-o", str(unfinished)], check=True)
        unfinished.replace(library)
    return library
