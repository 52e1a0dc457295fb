"""Gather and scatter beside NumPy's and PyTorch's fastest ways, into destinations that exist."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np

import primitives
from benchmarks.problem import Array
from benchmarks.racing import flat_copies, race, set_up
from benchmarks.report import Table, duration
from benchmarks.timing import timer
from memory import Memory, MemoryDesc

#: Calls take turns among so many sets of indices, so that a table's rows are seldom in the cache.
_SETS = 8


class Job(NamedTuple):
    name: str
    table: tuple[int, ...]
    dtype: str
    axis: int
    indices: int
    #: Whether it scatters f32 keys into a cache of [page, head, position, feature].
    pages: bool = False


_CACHE = 16384, 8, 128
JOBS = [
    Job("embeddings, 512 of 3 KiB", (50257, 768), "f4", 0, 512),
    Job("embeddings, 4,096 of 512 B", (200_000, 256), "f2", 0, 4096),
    Job("short rows, 64 B", (500_000, 16), "f4", 0, 50_000),
    Job("short rows, 12 B", (100_000, 3), "f4", 0, 200_000),
    Job("chosen columns", (4000, 300), "f4", 1, 100),
    Job("beams", (12, 8, 12, 100, 64), "f2", 1, 8),
    *[
        Job(f"paged write, {n:,} token" + "s" * (n > 1), _CACHE, "f2", 0, n, True)
        for n in (1, 32, 2000)
    ],
]


def _in_turn(call: Callable[[Any], object], sets: Sequence[Any]) -> Callable[[], object]:
    turns = itertools.cycle(sets)
    return lambda: call(next(turns))


def _gathers(job: Job, torch: Any) -> Iterator[tuple[str, Callable[[], object], Array]]:
    rng, axis = np.random.default_rng(0), job.axis
    table = rng.integers(0, 999, job.table, np.int16).astype(job.dtype)
    sets = list(rng.integers(0, job.table[axis], (_SETS, job.indices)))
    out = table.take(sets[0], axis)
    descs = list(map(MemoryDesc.from_array, (table, sets[0])))
    execute = primitives.GatherDesc(*descs, axis).init(runtime_dims=[axis]).build().execute
    yield "ours", _in_turn(lambda x: execute([table, x], out), sets), out
    # Its default mode would go through a buffer.
    yield "numpy", _in_turn(lambda x: table.take(x, axis, out, "wrap"), sets), out
    if torch:
        select = partial(
            torch.index_select, torch.from_numpy(table), axis, out=torch.from_numpy(out)
        )
        yield "torch", _in_turn(select, list(map(torch.from_numpy, sets))), out


def _writes(job: Job, torch: Any) -> Iterator[tuple[str, Callable[[], object], Array]]:
    rng, (slots, heads, features) = np.random.default_rng(0), job.table
    cache = Memory(MemoryDesc(job.table, "f16", f"AbC16a{features}c"))
    pages = cache.buffer.view(job.dtype).reshape(-1, heads, 16, features)
    keys = rng.random((job.indices, heads, features), np.float32)
    sets = [rng.permutation(slots)[: job.indices] for _ in range(_SETS)]
    descs = MemoryDesc((2048, heads, features), "f32"), MemoryDesc((2048,), "s64")
    execute = primitives.ScatterDesc(*descs, 0, cache.desc).init(runtime_dims=[0]).build().execute
    yield "ours", _in_turn(lambda x: execute([keys, x], cache), sets), pages
    places = [(x // 16, slice(None), x % 16) for x in sets]  # Worked out beforehand, for the peers.
    yield "numpy", _in_turn(lambda x: pages.__setitem__(x, keys), places), pages
    if torch:
        theirs, new = torch.from_numpy(pages), torch.from_numpy(keys)
        places = [(torch.from_numpy(a), b, torch.from_numpy(c)) for a, b, c in places]
        yield "torch", _in_turn(lambda x: theirs.__setitem__(x, new.half()), places), pages


def run(
    contenders: Sequence[str], threads: int | None, seconds: float, rounds: int, markdown: bool
) -> bool:
    """Print the table, and return whether all results were the same."""
    torch = set_up(contenders, threads)
    peers, right, shares = ["numpy", *["torch"] * bool(torch)], True, []
    table = Table([-28, *[8] * (4 + len(peers))], markdown)
    table.header("job", "ours", "flat", *peers, "to flat", "to peer")
    for job in JOBS:
        timers, results = {}, []
        for name, call, result in (_writes if job.pages else _gathers)(job, torch):
            result[...] = 0
            call()
            results.append(result.tobytes())
            timers[name] = timer(call)
        right &= (same := len(set(results)) == 1)
        moved = job.indices * result.itemsize * int(np.prod(job.table)) // job.table[job.axis]
        times = race(
            timers | flat_copies(moved * (3 if job.pages else 2) // 2, threads), seconds, rounds
        )
        flat = times["flat"]
        shares.append((flat / times["ours"], min(map(times.__getitem__, peers)) / times["ours"]))
        cells = map(duration, [times["ours"], flat, *map(times.__getitem__, peers)])
        table.row(job.name, *cells, *[f"{x:.2f}" if same else "WRONG" for x in shares[-1]])
    for label, summary in ("geometric mean", geometric_mean), ("least", min):
        table.row(label, *[""] * (3 + len(peers)), f"{summary(x for _, x in shares):.2f}")
    return right
