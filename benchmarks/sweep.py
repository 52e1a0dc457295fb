"""What the drawn problems leave out: other sizes, types and addresses, and the known cliffs."""

import math
from collections.abc import Iterator
from itertools import permutations, product

from attrs import evolve

from benchmarks.cliffs import cliffs
from benchmarks.naming import named
from benchmarks.problem import (
    DTYPES,
    GIB,
    KIB,
    MIB,
    NCHW,
    NHWC,
    Placement,
    Problem,
    concat,
    grouped,
    reorder,
    size_name,
)

# Large enough to drown the call and to pay for threads, small enough for a last-level cache,
# where main memory cannot hide a slow kernel.
_NBYTES = 4 * MIB


def _count(nbytes: int, dtype: str, *dims: int) -> int:
    """How many tensors of `dims` fill `nbytes`."""
    return max(1, nbytes // (DTYPES[dtype].itemsize * math.prod(dims)))


def _columns(name: str, widths: list[int], dtype: str, nbytes: int = _NBYTES) -> Problem:
    return concat(name, (_count(nbytes, dtype, sum(widths)), widths), dtype)


def wide_elements() -> Iterator[Problem]:
    for dtype in "f64", "c128":
        for widths in [1, 1], [1, 1, 1], [3, 1], [5, 2, 9]:
            yield _columns("", widths, dtype)
        yield reorder("", (_count(_NBYTES, dtype, 64, 28, 28), 64, 28, 28), dtype, NCHW, NHWC)
        yield reorder("", (_count(_NBYTES, dtype, 1000), 1000), dtype, "ab", "ba")
    for (src, dst), tag in product(permutations(("f32", "f64")), (NCHW, NHWC)):
        cast = reorder("", (8, 64, 56, 56), src, NCHW, tag).to(dst)
        yield from (cast, cast.scaled(0.7), cast.scaled_along(1))


def _one_of_each_kernel(nbytes: int) -> list[Problem]:
    side = math.isqrt(_count(nbytes, "f32"))
    return [
        concat("halves", ([_count(nbytes, "f32", 2)] * 2,), "f32"),
        _columns("rows", [32, 32], "f32", nbytes),
        _columns("columns", [3, 1], "f32", nbytes),
        reorder("transpose", (side, side), "f32", "ab", "ba"),
        reorder("to-bf16", (side, side), "f32", "ab", "ab").to("bf16"),
    ]


def pointers() -> Iterator[Problem]:
    placements: tuple[Placement, ...] = ("aligned", "numpy", "unaligned", "odd")
    for nbytes in _NBYTES, 16 * _NBYTES:
        for problem, placement in product(_one_of_each_kernel(nbytes), placements):
            name = f"{problem.name}:{size_name(nbytes)}:{placement}"
            yield evolve(problem, name=name, placement=placement)


def sizes() -> Iterator[Problem]:
    steps = [4 * KIB, 16 * KIB, 64 * KIB, 64 * MIB, 256 * MIB]
    for kind in zip(*map(_one_of_each_kernel, steps), strict=True):
        for nbytes, problem in zip(steps, kind, strict=True):
            yield evolve(problem, name=f"{problem.name}:{size_name(nbytes)}")
    # Past the caches nothing changes but the time that the check takes, so one kind goes on.
    yield concat("halves:1G", ([_count(GIB, "f32", 2)] * 2,), "f32")


def sweep() -> list[Problem]:
    families = {
        "cliffs": cliffs(),
        "wide-elements": map(named, wide_elements()),
        "pointers": pointers(),
        "sizes": sizes(),
    }
    return grouped({name: list(family) for name, family in families.items()})
