"""Problems that are known to have been slow, each with a few siblings of its kind."""

from collections.abc import Iterator
from itertools import cycle, islice

from benchmarks.naming import named
from benchmarks.problem import (
    BROADCAST,
    FLIP,
    KIB,
    MIB,
    NCHW,
    NHWC,
    Problem,
    Window,
    concat,
    reorder,
)


def _short_inner_runs() -> Iterator[Problem]:
    yield reorder("", (16, 14, 7, 10, 5), "f32", "abcde", "cbdae")
    yield reorder("", (64, 28, 14, 10, 3), "f32", "abcde", "cbdae")
    yield reorder("", (32, 28, 14, 20, 5), "u8", "abcde", "cbdae")
    yield reorder("", (582, 75, 16, 80), "f32", "abcd", "cbad")
    yield reorder("", (58, 75, 16, 80), "f32", "abcd", "cbad")
    yield reorder("", (291, 75, 16, 24), "f16", "abcd", "cbad")


def _plain_casts() -> Iterator[Problem]:
    for nbytes in 256 * KIB, MIB, 4 * MIB, 20_000_000:
        yield reorder("", (nbytes // 3,), "f32", "a", "a").to("f16")
    yield reorder("", (MIB,), "f16", "a", "a").to("f32")


def _image_crops() -> Iterator[Problem]:
    rows, columns = Window(1, 16, 16), Window(1, 58, 58)
    for batch in 1, 8:
        dense = reorder("", (batch, 3, 224, 224), "u8", NHWC, NCHW).to("f32").scaled(1 / 255)
        yield dense
        yield dense.through(c=rows, d=columns)
        yield dense.through(c=rows, d=Window(-1, 58, 58))
        yield dense.through(b=FLIP, c=rows, d=columns)


def _zero_and_negative_strides() -> Iterator[Problem]:
    for columns in concat("", (100_000, [8, 1]), "f32"), concat("", (4096, [192, 64]), "f32"):
        yield columns.through(1, a=BROADCAST, b=BROADCAST)
        yield columns.through(0, b=BROADCAST)
        yield columns.through(a=FLIP)
        yield columns.through(b=FLIP)
    yield concat("", (1080, 1920, [3, 1]), "u8").through(1, a=BROADCAST, b=BROADCAST)


def _steps() -> Iterator[Problem]:
    yield concat("", (1, [3] * 4, 320, 320), "f32").through(c=Window(2), d=Window(2))
    for dtype, step in ("f32", 2), ("f32", 3), ("u8", 2):
        yield reorder("", (1024, 1024), dtype, "ab", "ab").through(b=Window(step))


def _scales_on_a_short_outer_axis() -> Iterator[Problem]:
    yield reorder("", (3, 640, 640), "u8", "abc", "abc").to("f32").scaled_along(0)
    yield reorder("", (3, 640, 640), "u8", "bca", "abc").to("f32").scaled_along(0)
    yield reorder("", (4, 262_144), "f32", "ab", "ab").to("s8").scaled_along(0)
    yield reorder("", (65_536, 4, 4), "f32", "abc", "abc").to("s8").scaled_along(1)


def _transposes() -> Iterator[Problem]:
    for dims in (2048, 2048), (4096, 4096), (5001, 6007):
        yield reorder("", dims, "u8", "ab", "ba")
    for src, dst in ("f32", "bf16"), ("f32", "s8"), ("u8", "bf16"):
        yield reorder("", (1536, 1536), src, "ab", "ba").to(dst)


def _many_columns() -> Iterator[Problem]:
    for dtype, parts in ("u8", 24), ("u8", 64), ("u8", 300), ("f32", 48):
        widths = list(islice(cycle([3, 1, 4, 2, 1]), parts))
        problem = concat("", (MIB // parts, widths), dtype)
        yield from (problem, problem.undone())


def _vnni_packing() -> Iterator[Problem]:
    for dtype, packed in ("s8", "BA16a64b4a"), ("bf16", "BA16a64b2a"):
        for tag in "ab", "ba":
            yield reorder("", (2048, 2048), dtype, tag, packed)
    yield reorder("", (512, 256, 3, 3), "s8", NCHW, "ABcd4b16a4b")
    yield reorder("", (512, 256, 3, 3), "s8", "ABcd4b16a4b", NCHW)


def _around_streaming() -> Iterator[Problem]:
    """Reads and writes of 24 to 40 MiB, around the size of a last-level cache."""
    for batch in 24, 29, 32, 40:
        yield concat("", (batch, [64, 64], 32, 32), "f32")


def cliffs() -> list[Problem]:
    kinds = (
        _short_inner_runs,
        _plain_casts,
        _image_crops,
        _zero_and_negative_strides,
        _steps,
        _scales_on_a_short_outer_axis,
        _transposes,
        _many_columns,
        _vnni_packing,
        _around_streaming,
    )
    return [named(problem) for kind in kinds for problem in kind()]
