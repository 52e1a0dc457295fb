"""`fuse` beside NumPy, eager PyTorch and `torch.compile`, with the result's allocation included."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np

import primitives
from benchmarks import chains
from benchmarks.problem import Array
from benchmarks.racing import flat_copies, race, set_up
from benchmarks.report import Table, duration
from benchmarks.timing import timer
from memory import MemoryDesc


def _peers(case: chains.Case, arrays: list[Array], torch: Any) -> dict[str, Callable[[], object]]:
    calls = {"numpy": lambda: np.ascontiguousarray(case.function(chains.NUMPY, *arrays))}
    if torch:
        xp, tensors = chains.for_torch(torch), list(map(torch.from_numpy, arrays))

        def eager(*tensors: Any) -> Any:
            return case.function(xp, *tensors).contiguous()

        torch.compiler.reset()
        compiled = torch.compile(eager, dynamic=False)
        compiled(*tensors)
        calls |= {"torch": partial(eager, *tensors), "compiled": partial(compiled, *tensors)}
    return calls


def _streams() -> Iterator[tuple[str, Callable[[Callable[..., Any]], Callable[[], object]]]]:
    """Jobs, each for a way to wrap a function: `fuse`, or a plain call that also takes `out`."""
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, 500 * 2000 * 3, np.uint8)

    def prepare(image: Array) -> Array:
        x = image[16:240, 16:240, ::-1].astype(np.float32)
        return ((x / 255 - chains.MEAN) / chains.STD).transpose(2, 0, 1)

    def crops(wrap: Callable[..., Any]) -> Callable[[], object]:
        function, batch = wrap(prepare), np.empty((32, 3, 224, 224), np.float32)
        sizes = itertools.cycle(itertools.product(range(250, 500), range(250, 2000)))

        def call() -> None:
            for out, (h, w) in zip(batch, sizes, strict=False):
                function(pixels[: h * w * 3].reshape(h, w, 3), out=out)

        return call

    def lengths(wrap: Callable[..., Any]) -> Callable[[], object]:
        function, x = wrap(partial(chains.rotate_half, chains.NUMPY)), rng.random((4096, 64), "f")
        rows = itertools.cycle(range(1024, 2048))
        return lambda: function(x[: next(rows)])

    def constants(wrap: Callable[..., Any]) -> Callable[[], object]:
        function, x = wrap(lambda x, scale: x.T * scale), rng.random((256, 256), "f")
        return lambda: function(x, rng.random())

    yield "32 crops of new widths into a batch", crops
    yield "ever new lengths, from 256 KiB", lengths
    yield "ever new constants, 256 KiB", constants


def _plainly(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, out: Array | None = None) -> object:
        result = function(*arguments)
        return np.ascontiguousarray(result) if out is None else np.copyto(out, result)

    return call


def run(
    contenders: Sequence[str], threads: int | None, seconds: float, rounds: int, markdown: bool
) -> bool:
    """Print the tables, and return whether all of our results were NumPy's."""
    torch = set_up(contenders, threads)
    peers = ["numpy", *["torch", "compiled"] * bool(torch)]
    table, right, shares = Table([-16, *[8] * (3 + len(peers)), 8, 8], markdown), True, []
    table.header("chain", "first", "ours", "flat", *peers, "to flat", "to peer")
    for case in chains.CASES:
        arrays, fused = case.arrays(), primitives.fuse(partial(case.function, chains.NUMPY))
        start = time.perf_counter()
        result = fused(*arrays)
        first, calls = time.perf_counter() - start, _peers(case, arrays, torch)
        right &= (same := np.array_equal(result, calls["numpy"]()))
        timers = {
            name: timer(call) for name, call in {"ours": partial(fused, *arrays), **calls}.items()
        }
        moved = (sum(x.nbytes for x in arrays) + result.nbytes) // 2
        times = race(timers | flat_copies(moved, threads), seconds, rounds)
        flat, best = times["flat"], min(map(times.__getitem__, peers))
        shares.append((flat / times["ours"], best / times["ours"]))
        cells = map(duration, [first, times["ours"], flat, *map(times.__getitem__, peers)])
        table.row(
            case.function.__name__, *cells, *[f"{x:.2f}" if same else "WRONG" for x in shares[-1]]
        )
    for label, summary in ("geometric mean", geometric_mean), ("least", min):
        table.row(
            label,
            *[""] * (3 + len(peers)),
            *[f"{summary(x):.2f}" for x in zip(*shares, strict=True)],
        )

    table = Table([-36, 8, 8, 8], markdown)
    table.header("job", "ours", "other", "speed")
    jobs = {name: (job(primitives.fuse), job(_plainly)) for name, job in _streams()}
    x, function = np.ones((1, 4, 8, 8), np.float32), partial(chains.merge_heads, chains.NUMPY)
    move = primitives.FusedDesc(function, [MemoryDesc.from_array(x)]).init().build()
    jobs["a tiny call, beside its move alone"] = (
        partial(primitives.fuse(function), x),
        partial(move.execute, x, function(x)),
    )
    for name, (ours, other) in jobs.items():
        times = race({"ours": timer(ours), "other": timer(other)}, 4 * seconds, 2 * rounds)
        table.row(name, *map(duration, times.values()), f"{times['other'] / times['ours']:.2f}")
    return right
