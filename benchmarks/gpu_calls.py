"""What a call costs the host, in each way to make one. It checks no result: `gpu.py` does."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import primitives
from benchmarks.timing import timer
from memory import MemoryDesc

Ways = dict[str, Callable[[], object]]

#: Few enough for a driver's queue, so that no call waits for the device.
_CALLS = 100


def _ways(engine: Any, stream: Any, sources: int) -> Ways:
    op = primitives.ConcatDesc([MemoryDesc((4, 8), "f32")] * sources, 1)
    concat = op.init(engine).build()
    *srcs, dst = map(engine.allocate, concat.pd.srcs + concat.pd.dsts)
    return {
        "bound": concat.bind(srcs, dst),
        "bound, on a stream": concat.bind(srcs, dst, stream=stream),
        "execute": partial(concat.execute, srcs, dst),
        "execute, on a stream": partial(concat.execute, srcs, dst, stream=stream),
        "concatenate, with out": partial(primitives.concatenate, srcs, 1, out=dst),
        "concatenate": partial(primitives.concatenate, srcs, 1),
    }


def _microseconds(ways: Ways, engine: Any, batches: int) -> dict[str, float]:
    """For one call to return, in the median batch. The ways take turns, so all meet any noise."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(batches):
        for name, call in ways.items():
            call()
            engine._ledger.drain()
            times[name].append(timer(call)(_CALLS))
    return {name: 1e6 * median(seconds) / _CALLS for name, seconds in times.items()}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_calls", description=__doc__)
    parser.add_argument("--engine", choices=("cuda", "sycl"), default="cuda")
    parser.add_argument("--batches", type=int, default=101)
    options = parser.parse_args(arguments)
    try:
        engine = primitives.get_engine(options.engine)
    except primitives.EngineUnavailable as error:
        sys.exit(str(error))
    stream = engine.stream()
    few, many = (_microseconds(_ways(engine, stream, n), engine, options.batches) for n in (2, 16))
    print(f"{'A concat, in us on the host':28}{'2 sources':>12}{'16 sources':>12}")
    for name in few:
        print(f"{name:28}{few[name]:12.1f}{many[name]:12.1f}")
    print(f"\nWith 2 sources: {few['bound']:.1f} us bound, {few['execute']:.1f} us for execute")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
