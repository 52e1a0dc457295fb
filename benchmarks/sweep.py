"""Families of problems that each vary one thing, to show the cliffs between the workloads."""

import math
from collections.abc import Iterator
from itertools import permutations, product

from attrs import evolve

from benchmarks.problem import (
    BLOCKED,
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

_IMAGE_LAYOUTS = {"nchw": NCHW, "nhwc": NHWC, "8c": "aBcd8b", "16c": BLOCKED}
_WEIGHT_LAYOUTS = {
    "oihw": NCHW,
    "ohwi": NHWC,
    "hwio": "cdba",
    "16i": BLOCKED,
    "16i16o": "ABcd16b16a",
    "4i16o4i": "ABcd4b16a4b",
}


def _shape(dims: tuple[int, ...]) -> str:
    return "x".join(map(str, dims))


def _count(nbytes: int, dtype: str, *dims: int) -> int:
    """How many tensors of `dims` fill `nbytes`."""
    return max(1, nbytes // (DTYPES[dtype].itemsize * math.prod(dims)))


def _columns(name: str, widths: list[int], dtype: str, nbytes: int = _NBYTES) -> Problem:
    return concat(name, (_count(nbytes, dtype, sum(widths)), widths), dtype)


def _transpose(rows: int, columns: int, dtype: str) -> Problem:
    return reorder(f"{dtype}:{rows}x{columns}", (rows, columns), dtype, "ab", "ba")


def runs() -> Iterator[Problem]:
    powers = [1 << exponent for exponent in range(17)]
    others = [3, 5, 7, 12, 15, 17, 24, 31, 33, 48, 63, 65, 100, 127, 129, 255, 1000, 4097, 65535]
    for length in sorted(powers + others):
        yield _columns(f"2x{length}B", [length] * 2, "u8")


def sources() -> Iterator[Problem]:
    patterns = {
        "u8": {"1": [1], "1..7": [3, 1, 7, 2, 5]},
        "f32": {"1": [1], "4": [4], "16": [16], "1..40": [5, 1, 40, 2, 13, 24, 3]},
    }
    for dtype, named in patterns.items():
        for (label, cycle), count in product(named.items(), (2, 3, 5, 8, 17, 64, 300)):
            widths = [cycle[i % len(cycle)] for i in range(count)]
            yield _columns(f"{dtype}:{count}x{label}", widths, dtype)


def elements() -> Iterator[Problem]:
    for dtype in "u8", "f16", "f32", "f64", "c128":
        for widths in [1, 1], [1, 1, 1], [3, 1], [5, 2, 9]:
            yield _columns(f"{dtype}:{'+'.join(map(str, widths))}", widths, dtype)
        dims = (_count(_NBYTES, dtype, 64, 28, 28), 64, 28, 28)
        yield reorder(f"{dtype}:nchw>nhwc", dims, dtype, NCHW, NHWC)
        yield _transpose(_count(_NBYTES, dtype, 1000), 1000, dtype)


def transposes() -> Iterator[Problem]:
    squares = [(n, n) for n in (64, 255, 256, 1000, 1023, 1024, 1025, 2048, 3001)]
    slivers = [(n, (1 << 20) // n) for n in (2, 3, 7, 16, 33)]
    shapes = squares + slivers + [(columns, rows) for rows, columns in slivers]
    for dtype, (rows, columns) in product(("u8", "f16", "f32"), shapes):
        yield _transpose(rows, columns, dtype)


def _layout_pairs(
    layouts: dict[str, str], dtype: str, shapes: list[tuple[int, ...]]
) -> Iterator[Problem]:
    for dims, (src, dst) in product(shapes, permutations(layouts, 2)):
        yield reorder(f"{_shape(dims)}:{src}>{dst}", dims, dtype, layouts[src], layouts[dst])


def images(dtype: str) -> Iterator[Problem]:
    """Channels that fill their blocks and channels that do not, in small and large images."""
    planes = [(256, 7, 7), (250, 7, 7), (64, 112, 112), (58, 112, 112), (3, 112, 112)]
    return _layout_pairs(
        _IMAGE_LAYOUTS,
        dtype,
        [(_count(_NBYTES, dtype, max(c, 16), h, w), c, h, w) for c, h, w in planes],
    )


def weights(dtype: str) -> Iterator[Problem]:
    return _layout_pairs(_WEIGHT_LAYOUTS, dtype, [(512, 256, 3, 3), (500, 250, 3, 3)])


def seams() -> Iterator[Problem]:
    """Concats whose sources meet inside a block, or come in different layouts."""
    layouts = [("16c",), ("8c",), ("8c", "16c"), ("nchw", "nhwc"), ("16c", "nchw")]
    for dtype, names, widths in product(("f32", "u8"), layouts, ([64, 64], [58, 58], [3, 24, 37])):
        dims = (_count(_NBYTES, dtype, sum(widths), 28, 28), widths, 28, 28)
        name = f"{dtype}:{'+'.join(map(str, widths))}:{','.join(names)}"
        yield concat(name, dims, dtype, *(_IMAGE_LAYOUTS[n] for n in names))


def conversions(dst_layout: str) -> Iterator[Problem]:
    dims = (8, 64, 56, 56)
    scales: dict[str, float | tuple[float, ...]] = {
        "unscaled": 1.0,
        "per-tensor": 0.7,
        "per-axis": tuple(0.5 + channel / 100 for channel in range(dims[1])),
    }
    others = ("f64", "f16", "bf16", "f8_e4m3", "s32", "s8", "u8")
    pairs = [pair for other in others for pair in (("f32", other), (other, "f32"))]
    pairs += [("f16", "bf16"), ("bf16", "s8"), ("u8", "bf16"), ("s32", "s8"), ("u8", "s8")]
    for (src, dst), (label, scale) in product(pairs, scales.items()):
        problem = reorder(f"{src}>{dst}:{label}", dims, src, NCHW, _IMAGE_LAYOUTS[dst_layout])
        yield problem.to(dst).scaled(scale)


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
    steps = [4 * KIB << 2 * step for step in range(9)]
    for kind in zip(*map(_one_of_each_kernel, steps), strict=True):
        for nbytes, problem in zip(steps, kind, strict=True):
            yield evolve(problem, name=f"{problem.name}:{size_name(nbytes)}")
    # Past the caches nothing changes but the time that the check takes, so one kind goes on.
    yield concat("halves:1G", ([_count(GIB, "f32", 2)] * 2,), "f32")


def batches() -> Iterator[Problem]:
    def problems(n: int) -> list[Problem]:
        return [
            concat("concat-nchw", (n, [64, 64], 56, 56), "f32", NCHW),
            concat("concat-nhwc", (n, [64, 64], 56, 56), "f32", NHWC),
            concat("concat-ragged", (n, [58, 58], 56, 56), "f32", BLOCKED),
            concat("rgb-alpha", (n, 512, 512, [3, 1]), "u8"),
            reorder("nchw>nhwc", (n, 128, 56, 56), "f32", NCHW, NHWC),
            reorder("nhwc>nchw", (n, 128, 56, 56), "f32", NHWC, NCHW),
            reorder("nchw>16c", (n, 128, 56, 56), "f32", NCHW, BLOCKED),
            reorder("to-planar", (n, 3, 384, 384), "u8", NHWC, NCHW).to("f32").scaled(1 / 255),
        ]

    for pair in zip(problems(1), problems(8), strict=True):
        for problem in pair:
            yield evolve(problem, name=f"{problem.name}:batch-{problem.srcs[0].dims[0]}")


def sweep() -> list[Problem]:
    families = {
        "runs": runs(),
        "sources": sources(),
        "split-runs": map(Problem.undone, runs()),
        "split-sources": map(Problem.undone, sources()),
        "elements": elements(),
        "transposes": transposes(),
        "images-f32": images("f32"),
        "images-u8": images("u8"),
        "weights-f32": weights("f32"),
        "weights-u8": weights("u8"),
        "seams": seams(),
        "convert": conversions("nchw"),
        "convert-to-nhwc": conversions("nhwc"),
        "pointers": pointers(),
        "sizes": sizes(),
        "batches": batches(),
    }
    return grouped({name: list(family) for name, family in families.items()})
