"""Calls from C, on threads that Python never made, while the GIL is held. `.ci/sanitize` also runs
this under ThreadSanitizer, whose flag for the C program is then the argument."""

import ctypes
import faulthandler
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import primitives
from memory import MemoryDesc

example = runpy.run_path(str(Path(__file__).parents[2] / "examples/graph_runner.py"))
faulthandler.dump_traceback_later(300, exit=True)  # A call that wanted the GIL would never end.
primitives.set_num_threads(3)
holding_the_gil = example["c_program"](*sys.argv[1:])
without_it = ctypes.CFUNCTYPE(ctypes.c_int, *holding_the_gil.argtypes)(
    ctypes.cast(holding_the_gil, ctypes.c_void_p).value
)


def graph(program, build):
    runner = example["Runner"](network := example[build]())
    runner.input[...] = x = np.arange(runner.input.size, dtype="f").reshape(runner.input.shape) % 7
    assert program(*runner.run.c_call(), 5) == 0
    result = np.asarray(primitives.reorder(runner.output, None))
    assert np.array_equal(result, example["run_plainly"](network, x))


def in_place(program, side):
    x = np.arange(side * side, dtype=np.float32).reshape(side, side)
    expected, descs = x.T.copy(), map(MemoryDesc.from_array, (x.T, x))
    transpose = primitives.ReorderDesc(*descs).init().build().bind(x.T, x)
    assert program(*transpose.c_call(), 5) == 0
    assert np.array_equal(x, expected)


jobs = [(graph, "densenet"), (graph, "unet"), (in_place, 700), (in_place, 700)]
for job, argument in jobs:
    job(holding_the_gil, argument)
with ThreadPoolExecutor(len(jobs)) as threads:  # Contexts that share kernels and the pool.
    for done in [threads.submit(job, without_it, argument) for job, argument in jobs]:
        done.result()
print("no call waited for the GIL")
