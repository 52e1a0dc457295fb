"""The way to the kernels: calls whose sizes change, cheap arguments, and sequences."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import primitives
from benchmarks.problem import Array
from benchmarks.report import Table, duration
from benchmarks.timing import sample, timer
from memory import Memory, MemoryDesc
from primitives import ConcatDesc, ReorderDesc

Call = Callable[[], object]
#: A name, how many jobs each call does, and the ways: ours, the move alone, and NumPy's.
Job = tuple[str, int, Call, Call | None, Call | None]

_describe = MemoryDesc.from_array


def _each(function: Callable[..., object], arguments: Sequence[Sequence[Any]]) -> Call:
    def call() -> None:
        for one in arguments:
            function(*one)

    return call


def _fixed(describe: Callable[..., Any], arguments: Sequence[Sequence[Any]]) -> Call:
    """A fixed primitive for each of the calls, built beforehand."""
    built = [(describe(*one).init().build(), *one) for one in arguments]

    def call() -> None:
        for primitive, srcs, dst in built:
            primitive.execute(srcs, dst)

    return call


def _require_same(ours: Call, numpy: Call, results: Sequence[Array]) -> None:
    numpy()
    expected = [x.copy() for x in results]
    for x in results:
        x[...] = 0
    ours()
    if not all(map(np.array_equal, results, expected)):
        raise AssertionError("our result differs from NumPy's")


def _reorder(src: Array, dst: Array) -> ReorderDesc:
    return ReorderDesc(_describe(src), _describe(dst))


def _concat(axis: int, srcs: Sequence[Array], dst: Array) -> ConcatDesc:
    return ConcatDesc(map(_describe, srcs), axis, _describe(dst))


def _changing(
    name: str,
    describe: Callable[..., Any],
    dims: list[int],
    numpy: Callable[..., object],
    calls: list[Any],
) -> Job:
    """The first of the calls is the largest, and is only described."""
    largest, *calls = calls
    execute = describe(*largest).init(runtime_dims=dims).build().execute
    for one in calls:
        _require_same(partial(execute, *one), partial(numpy, *one), [one[1]])
    return name, len(calls), _each(execute, calls), _fixed(describe, calls), _each(numpy, calls)


def _jobs(rng: np.random.Generator) -> Iterator[Job]:
    lengths = [128, *rng.permutation(np.arange(64, 128))[:16].tolist()]
    keys, halves = rng.random(8 * 128 * 64, np.float32), np.empty(8 * 129 * 64, np.float16)

    def heads(flat: Array, n: int) -> Array:
        return flat[: 8 * n * 64].reshape(1, 8, n, 64)

    def assign(src: Array, dst: Array) -> None:
        dst[...] = src

    calls: list[Any] = [(heads(keys, n), heads(halves, n)) for n in lengths]
    yield _changing("a prompt's keys to f16, a new length", _reorder, [2], assign, calls)

    past, token = keys.astype(np.float16), np.ones((1, 8, 1, 64), np.float16)
    calls = [([heads(past, n), token], heads(halves, n + 1)) for n in lengths]
    grow = partial(_concat, 2)
    yield _changing("grow a KV cache", grow, [2], lambda x, y: np.concatenate(x, 2, y), calls)

    def crops(widths: Sequence[int], mirrors: Sequence[int]) -> list[Array]:
        images = [rng.integers(0, 256, (1, 230, width, 3), np.uint8) for width in widths]
        return [x[:, 3:227, 5:229][:, :, ::step] for x, step in zip(images, mirrors, strict=True)]

    batch = np.empty((32, 224, 224, 3), np.uint8)
    calls = [(crops([640] * 32, [1] * 32), batch)]
    calls += [(crops(rng.integers(230, 640, 32), rng.choice((1, -1), 32)), batch) for _ in range(2)]
    name, collate = "collate 32 crops, some mirrored", partial(_concat, 0)
    yield _changing(name, collate, [1, 2], lambda x, y: np.concatenate(x, 0, y), calls)

    x = rng.random((50, 50), np.float32).T
    move = partial(_reorder(x, y := np.empty(x.shape, x.dtype)).init().build().execute, x, y)
    by_numpy = partial(np.ascontiguousarray, x)
    yield "reorder(x.T) of 10 kB", 1, partial(primitives.reorder, x, None), move, by_numpy

    smalls = [rng.random((1, n), np.float32) for n in rng.integers(4, 40, 136)]
    joined = np.concatenate(smalls, 1)
    move = partial(_concat(1, smalls, joined).init().build().execute, smalls, joined)

    def from_arrays() -> object:
        return ConcatDesc(map(_describe, smalls), 1).init().build().execute(smalls)

    yield (
        "136 small arrays, from describing on",
        1,
        from_arrays,
        move,
        partial(np.concatenate, smalls, 1),
    )

    pairs = list(zip(*rng.random((2, 200, 512), np.float32), strict=True))
    copy = _reorder(*pairs[0]).init().build()
    calls = [copy.bind(*pair) for pair in pairs]
    ours, by_numpy = primitives.sequence(calls), _each(assign, pairs)
    _require_same(ours, by_numpy, [dst for _, dst in pairs])
    yield "a sequence of 200 moves of 2 KiB", 1, ours, None, by_numpy


def _arguments(with_torch: bool) -> Iterator[Job]:
    srcs, dst = [np.ones((4, 8), np.float32) for _ in range(2)], np.empty((4, 16), np.float32)
    concat = _concat(1, srcs, dst).init().build()
    by_numpy = partial(np.concatenate, srcs, 1, dst)
    kinds: dict[str, Callable[[Array], object]] = {
        "arrays": np.asarray,
        "Memory": Memory.from_array,
    }
    if with_torch:
        kinds["PyTorch tensors"] = importlib.import_module("torch").from_numpy
    yield "a tiny concat, bound", 1, concat.bind(srcs, dst), None, by_numpy
    for name, kind in kinds.items():
        ours = partial(concat.execute, list(map(kind, srcs)), kind(dst))
        yield f"a tiny concat of 3 {name}", 1, ours, None, by_numpy
    views = [(np.empty((n, 3, 2), np.float32)[:, 1:],) for n in range(2, 1002)]
    yield "MemoryDesc.from_array, a new shape", len(views), _each(_describe, views), None, None


def _contiguous(rng: np.random.Generator) -> Iterator[Job]:
    """Streams of views whose shapes differ, with about so many bytes each."""
    views: dict[str, Callable[[Array], Array]] = {
        "transposes": lambda x: x.T,
        "crops": lambda x: x[:, 1:],
        "steps": lambda x: x[:, ::2],
        "pixels to planes": lambda x: (
            x[:, : x.shape[1] // 3 * 3].reshape(len(x), -1, 3).transpose(2, 0, 1)
        ),
    }
    for nbytes in 1 << 10, 10 << 10, 100 << 10, 1 << 20, 10 << 20:
        flat, side = rng.random(nbytes, np.float32), (nbytes / 4) ** 0.5
        for name, view in views.items():
            sides = rng.integers(
                0.7 * side, 1.4 * side, (min(max((20 << 20) // nbytes, 6), 300), 2)
            )
            calls = [(view(flat[: m * n].reshape(m, n)),) for m, n in sides]
            if not np.array_equal(primitives.ascontiguousarray(*calls[0]), *calls[0]):
                raise AssertionError("our result differs from NumPy's")
            ours, by_numpy = (_each(x.ascontiguousarray, calls) for x in (primitives, np))
            yield f"ascontiguousarray, {name}, {nbytes >> 10} KiB", len(calls), ours, None, by_numpy


def run(
    contenders: Sequence[str], threads: int | None, seconds: float, rounds: int, markdown: bool
) -> None:
    """The ways of each job take turns."""
    if threads:
        primitives.set_num_threads(threads)
    rng = np.random.default_rng(0)
    table = Table([-48, 8, 8, 8, 8], markdown)
    table.header("job", "ours", "fixed", "NumPy", "to NumPy")
    for jobs in _jobs(rng), _arguments("torch" in contenders), _contiguous(rng):
        for name, count, *ways in jobs:
            turns = [
                [way and median(sample(timer(way), seconds / rounds)) / count for way in ways]
                for _ in range(rounds)
            ]
            times = [duration(median(x)) if x[0] else "" for x in zip(*turns, strict=True)]
            ratio = f"{median(numpy / ours for ours, _, numpy in turns):.2f}" if ways[2] else ""
            table.row(name, *times, ratio)
