"""Running the CPU engine's work on threads that belong to the caller."""

from __future__ import annotations

import ctypes
from _ctypes import CFuncPtr
from typing import Any

from memory.common.checks import integer
from primitives.engines.cpu import native

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
ParallelFor = ctypes.CFUNCTYPE(None, ctypes.c_int64, _Task, ctypes.c_void_p)
ParallelFor.__doc__ = "The ctypes prototype of a parallel-for. It can decorate a Python function."

# Another thread may still be inside a function that has been replaced, so none is ever let go.
_kept: dict[int, object] = {}


def set_parallel_for(function: Any) -> None:
    """Have the CPU engine share out large jobs through `function`, and None restore its own pool.

    It is a ctypes function, or the address of a C function of this type:

        void parallel_for(int64_t n, void (*task)(void* context, int64_t i), void* context);

    It calls `task(context, i)` for each `i` below `n`, on any threads, and returns when they have
    all returned. `n` is at most `get_num_threads()`. A false address crashes the interpreter.
    """
    if isinstance(function, CFuncPtr):
        address = ctypes.cast(function, ctypes.c_void_p).value or 0
        _kept[address] = function
    elif callable(function) or isinstance(function, bool):
        raise TypeError(f"{function!r} is no C function: wrap a Python one in ParallelFor")
    else:
        address = 0 if function is None else integer("function, if no ctypes one,", function)
    if not 0 <= address < 2**64:
        raise ValueError(f"{address:#x} is no address")
    native.set_parallel_for(address)
