"""The one-shot functions beside NumPy's and PyTorch's, with the result's allocation included."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np

import primitives
from benchmarks import model
from benchmarks.problem import Array, Problem, Tensor
from benchmarks.racing import race, set_up
from benchmarks.report import Table, duration
from benchmarks.timing import timer
from benchmarks.workloads import WORKLOADS
from memory import Memory

Call = Callable[[], object]
Case = tuple[str, dict[str, Call]]

_LIBRARIES = {"ours": primitives, "numpy": np}
_STEPS = 1000  # More than any cache holds, so a stream that is repeated stays unknown.


def _is_plain_concat(problem: Problem) -> bool:
    tensors = problem.srcs + problem.dsts
    alike = len({tensor.tag for tensor in tensors}) == 1 and not problem.converts
    return problem.op == "concat" and alike and not tensors[0].blocks


def _array(tensor: Tensor, seed: int) -> Array:
    stored = model.source_values(tensor, seed).transpose(tensor.order).copy()
    return stored.transpose(np.argsort(tensor.order))


def _workloads(torch: Any) -> Iterator[Case]:
    for problem in filter(_is_plain_concat, WORKLOADS):
        arrays = [_array(src, seed) for seed, src in enumerate(problem.srcs)]
        calls = _both("concatenate", arrays, problem.axis)
        if torch:
            tensors = [torch.from_dlpack(Memory.from_array(x)) for x in arrays]
            calls["torch"] = partial(torch.cat, tensors, problem.axis)
        yield problem.name, calls


def _both(function: str, *arguments: Any) -> dict[str, Call]:
    return {name: partial(getattr(lib, function), *arguments) for name, lib in _LIBRARIES.items()}


def _tiny() -> Iterator[Case]:
    x = np.arange(32, dtype=np.float32).reshape(4, 8)
    yield "vectors", _both("concatenate", [x[0], x[1]])
    yield "with out", _both("concatenate", [x, x], 1, np.empty((4, 16), np.float32))
    yield "flattened", _both("concatenate", [x, x], None)
    yield "mixed types", _both("concatenate", [x, x.astype(np.int32)], 1)
    yield "strided", _both("concatenate", [x[:, ::2], x.T[:4]], 1)
    yield "lists", _both("concatenate", [[1, 2], [3]])
    yield "strings", _both("concatenate", [np.array(["a", "b"]), np.array(["cd"])])
    yield "stack", _both("stack", [x, x], 1)


def _streams() -> Iterator[Case]:
    """No shape comes twice. A call is a whole stream."""

    def growing(library: Any, row: Array, axis: int) -> Array:
        cache = row
        for _ in range(_STEPS):
            cache = library.concatenate([cache, row], axis)
        return cache

    def lengthening(library: Any, arrays: Sequence[Array]) -> Array:
        for rows in range(len(arrays[0]) - _STEPS, len(arrays[0])):
            result: Array = library.concatenate([x[:rows] for x in arrays], 1)
        return result

    table = np.random.default_rng(0).random((4 * _STEPS, 16), np.float32)
    streams = {
        "growing list": partial(growing, row=table[:1], axis=0),
        "growing kv-cache": partial(growing, row=np.ones((1, 8, 1, 64), np.float16), axis=2),
        "narrow columns": partial(lengthening, arrays=[table[:, :1].copy()] * 8),
        "mixed types": partial(lengthening, arrays=[table, table.astype(np.int16)]),
        "mixed layouts": partial(lengthening, arrays=[table, np.asfortranarray(table)]),
    }
    for label, stream in streams.items():
        yield label, {name: partial(stream, library) for name, library in _LIBRARIES.items()}


def _ragged() -> Iterator[Case]:
    def by_slices(arrays: list[Array]) -> Array:
        shape = map(max, zip(*[x.shape for x in arrays], strict=True))
        batch = np.zeros((len(arrays), *shape), arrays[0].dtype)
        for i, x in enumerate(arrays):
            batch[i, *map(slice, x.shape)] = x
        return batch

    rng = np.random.default_rng(0)
    batches = {
        "token sequences": [np.arange(n) for n in rng.integers(16, 512, 64)],
        "images": [rng.random((3, *hw), np.float32) for hw in rng.integers(200, 400, (8, 2))],
    }
    for label, arrays in batches.items():
        ours = partial(primitives.stack_padded, arrays)
        yield label, {"ours": ours, "numpy": partial(by_slices, arrays)}


def run(
    contenders: Sequence[str], threads: int | None, seconds: float, rounds: int, markdown: bool
) -> bool:
    """Print the tables, and return whether all of our results were NumPy's."""
    torch = set_up(contenders, threads)
    groups = {
        "concatenate": _workloads(torch),
        "tiny arrays": _tiny(),
        f"{_STEPS:,} new shapes": _streams(),
        "stack_padded": _ragged(),
    }
    names = [*_LIBRARIES, *["torch"] * bool(torch)]
    table, right = Table([-18, *[8] * len(names), 11], markdown), True
    for title, cases in groups.items():
        table.header(title, *names, "peer / ours")
        ratios = []
        for label, calls in cases:
            times = race({name: timer(call) for name, call in calls.items()}, seconds, rounds)
            ratios.append(min(t for name, t in times.items() if name != "ours") / times["ours"])
            same = np.array_equal(np.asarray(calls["ours"]()), np.asarray(calls["numpy"]()))
            right &= same
            cells = [duration(times[name]) if name in times else "-" for name in names]
            table.row(label, *cells, f"{ratios[-1]:.2f}" if same else "WRONG")
        for label, summary in ("geometric mean", geometric_mean), ("least", min):
            table.row(label, *[""] * len(names), f"{summary(ratios):.2f}")
    return right
