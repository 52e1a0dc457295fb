"""From what size each one-shot call pays, beside the NumPy that it replaces. Both allocate."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

import primitives
from benchmarks import hardware
from benchmarks.chart import Canvas
from benchmarks.problem import Array, size_name
from benchmarks.racing import race, set_up
from benchmarks.report import Table
from benchmarks.timing import timer

#: The bytes of a result, or of what is quantized.
SIZES = [1 << power for power in range(10, 27, 2)]
_MEAN, _STD = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
_ROWS = primitives.Format("s8", (-1,))


def _normalise(image: Array) -> Array:
    return ((image.astype(np.float32) / 255 - _MEAN) / _STD).transpose(2, 0, 1)


def _padded(arrays: list[Array]) -> Array:
    batch = np.zeros((len(arrays), max(map(len, arrays))), arrays[0].dtype)
    for row, x in zip(batch, arrays, strict=True):
        row[: len(x)] = x
    return batch


def _codes(x: Array) -> Array:
    return np.rint(x / (abs(x).max(1, keepdims=True) / 127)).astype(np.int8)


def jobs(nbytes: int) -> Iterator[tuple[str, Callable[[], Any], Callable[[], Any]]]:
    """A name, our call and NumPy's. Sides are uneven, since a power of two is NumPy's worst."""
    rng, count = np.random.default_rng(0), nbytes // 4
    columns = math.isqrt(count) + 3
    x = rng.standard_normal((count // columns, columns), np.float32)

    def both(name: str, *arguments: Any) -> list[Callable[[], Any]]:
        return [partial(getattr(library, name), *arguments) for library in (primitives, np)]

    yield "concatenate, rows", *both("concatenate", [x[::2].copy(), x[1::2].copy()])
    yield "stack, columns", *both("stack", list(rng.random((3, count // 3), np.float32)), 1)
    yield "ascontiguousarray(x.T)", *both("ascontiguousarray", x.T)
    to_half = partial(primitives.reorder, x, dtype="f16")
    yield "reorder to f16", to_half, partial(x.astype, np.float16)
    table = rng.random((max(count // 64, 4096), 64), np.float32)
    yield "take, rows", *both("take", table, rng.integers(0, len(table), count // 64), 0)
    ragged = [x.ravel()[:n] for n in rng.integers(count // 32, count // 16, 16)]
    yield "stack_padded", partial(primitives.stack_padded, ragged), partial(_padded, ragged)
    image = rng.integers(0, 256, (count // 3 // columns, columns, 3), np.uint8)
    ours = partial(primitives.fuse(_normalise), image)
    yield "fuse, an image", ours, lambda: np.ascontiguousarray(_normalise(image))
    yield "quantize, rows", lambda: primitives.quantize(x, _ROWS).data, partial(_codes, x)


def pays_from(speeds: Sequence[float]) -> int | None:
    """The least size from which ours is faster at every one."""
    return next((size for k, size in enumerate(SIZES) if min(speeds[k:]) > 1), None)


def draw(speeds: dict[str, list[float]], note: str) -> str:
    """A panel for each call, on the same logarithmic axes."""
    canvas, width, height = Canvas(math.ceil(len(speeds) / 4) * 200 + 76), 190, 130
    octaves = [math.log2(x) for row in speeds.values() for x in row]
    low, high = math.floor(min([-1, *octaves])), math.ceil(max([1, *octaves]))
    title = "Times NumPy's speed, by the tensor's size"
    canvas.text(16, 20, title, font_size="14", font_weight="bold")
    for k, (name, row) in enumerate(speeds.items()):
        left, top = 44 + k % 4 * 232, 76 + k // 4 * 200
        xs = [left + width * i / (len(SIZES) - 1) for i in range(len(SIZES))]
        level = partial(np.interp, xp=(low, high), fp=(top + height, top))
        canvas.text(left, top - 18, name, font_weight="bold")
        for octave in range(low + low % 2, high + 1, 2):
            y, colour = level(octave), "#e3e6ea" if octave else "#59636e"
            canvas.add("line", x1=left, x2=left + width, y1=y, y2=y, stroke=colour)
            canvas.text(left - 6, y, f"{2.0**octave:g}", "#59636e", text_anchor="end")
        for x, size in list(zip(xs, SIZES, strict=True))[::2]:
            canvas.text(x, top + height + 14, size_name(size), "#59636e", text_anchor="middle")
        ys = level(np.log2(row))
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        canvas.add("polyline", points=points, fill="none", stroke="#2f74b5", stroke_width=2)
        for x, y, speed in zip(xs, ys, row, strict=True):
            canvas.add("circle", cx=x, cy=y, r=3, fill="#2f74b5" if speed > 1 else "#cf3c2a")
    canvas.text(16, math.ceil(len(speeds) / 4) * 200 + 56, note, "#59636e", font_size="11")
    return canvas.source()


def run(
    threads: int | None, seconds: float, rounds: int, markdown: bool, chart: Path | None
) -> bool:
    """Print the table, and return whether all of our results were NumPy's."""
    set_up((), threads)
    speeds: dict[str, list[float]] = {}
    wrong = set()
    for nbytes in SIZES:
        for name, ours, numpy in jobs(nbytes):
            times = race({"ours": timer(ours), "numpy": timer(numpy)}, seconds, rounds)
            speeds.setdefault(name, []).append(times["numpy"] / times["ours"])
            wrong |= set() if np.array_equal(ours(), numpy()) else {name}
    table = Table([-22, *[6] * len(SIZES), 9, 9], markdown)
    table.header("times NumPy's speed", *map(size_name, SIZES), "pays from", "from then")
    for name, row in speeds.items():
        least = pays_from(row)
        paying = (
            [size_name(least), f"{geometric_mean(row[SIZES.index(least) :]):.1f}"]
            if least
            else ["-", "-"]
        )
        table.row(name, *["WRONG" if name in wrong else f"{x:.2f}" for x in row], *paying)
    if chart:
        chart.write_text(draw(speeds, hardware.describe()), encoding="utf-8")
    return not wrong
