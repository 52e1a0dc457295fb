"""Problems drawn from a seed, so that nobody chooses the shapes. Tune on some, report on others."""

import math
from collections.abc import Callable, Sequence
from itertools import count, cycle, islice, permutations
from random import Random

from benchmarks.naming import named
from benchmarks.problem import (
    BLOCKED,
    BROADCAST,
    FLIP,
    KIB,
    LETTERS,
    MIB,
    NCHW,
    NHWC,
    Problem,
    Window,
    concat,
    grouped,
    reorder,
)

Family = Callable[[Random, float], Problem]
"""Draws a problem of about so many elements."""

SMALLEST, LARGEST = 256 * KIB, 48 * MIB
HUGE, HUGE_BYTES = "200MB", 200_000_000

_TYPES = ("u8", "s8", "f16", "bf16", "f32", "f32")  # a third for each size
_FLOATS, _INTEGERS = ("f32", "f16", "bf16"), ("s32", "s8", "u8")
# f8 goes with floats only: integers overflow it, and the contenders disagree on what comes of that.
_CASTS = [
    *permutations(_FLOATS + _INTEGERS, 2),
    *(pair for other in _FLOATS for pair in permutations((other, "f8_e4m3"))),
]
_IMAGE_TAGS = (NCHW, NHWC, "aBcd8b", BLOCKED)
_WEIGHT_TAGS = (NCHW, NHWC, "cdba", BLOCKED, "ABcd8b8a", "ABcd16b16a", "ABcd4b16a4b")
_ROUND = sorted([1 << n for n in range(1, 31)] + [3 << n for n in range(3, 29)])
_MOST_SCALES = 1 << 16  # the flat copy does not count their bytes
_FITTING_STEPS = 5


def _log_uniform(random: Random, low: float, high: float) -> float:
    return low * (high / low) ** random.random()


def _distance(a: float, b: float) -> float:
    return max(a / b, b / a)


def _dim(random: Random, about: float) -> int:
    """Half are round: a power of two or, from 24 on, three times one. The others are not."""
    if random.random() < 0.5:
        return min(_ROUND, key=lambda size: _distance(size, about))
    near = range(max(3, int(about) - 1), int(about) + 4)
    return min((size for size in near if size not in _ROUND), key=lambda size: abs(size - about))


def _any_dim(random: Random, low: float, high: float) -> int:
    return _dim(random, _log_uniform(random, low, high))


def _dims(random: Random, elements: float, rank: int) -> tuple[int, ...]:
    """Every way to share out the logarithm is as likely, so slivers come as well as cubes."""
    shares, dims = [random.expovariate(1) for _ in range(rank)], []
    for done, share in enumerate(shares):
        spare = elements / math.prod(dims) / 2 ** (rank - done)  # a dim is 2 at least
        dims.append(_dim(random, 2 * spare ** (share / sum(shares[done:]))))
    random.shuffle(dims)
    return tuple(dims)


def _batch(random: Random, elements: float, channels: int) -> tuple[int, int, int]:
    """The number, height and width of images."""
    pixels = elements / channels
    images = max(1, round(_log_uniform(random, 1, max(1, min(256, pixels / 49)))))
    height = _dim(random, math.sqrt(pixels / images * _log_uniform(random, 0.5, 2)))
    return images, height, _dim(random, pixels / images / height)


def _transpose(random: Random, elements: float) -> Problem:
    return reorder("", _dims(random, elements, 2), random.choice(_TYPES), "ab", "ba")


def _permutation(random: Random, elements: float, types: Sequence[str] = _TYPES) -> Problem:
    rank = random.randint(3, 6)
    src, *others = map("".join, permutations(LETTERS[:rank]))
    dtype, dst = random.choice(types), random.choice(others)
    return reorder("", _dims(random, elements, rank), dtype, src, dst)


def _image(random: Random, elements: float) -> Problem:
    channels = _any_dim(random, 2, 1024)
    images, height, width = _batch(random, elements, channels)
    dims = images, channels, height, width
    return reorder("", dims, random.choice(_TYPES), *random.sample(_IMAGE_TAGS, 2))


def _weights(random: Random, elements: float) -> Problem:
    side = random.choice((1, 3, 3, 5, 7))
    filters = elements / side**2
    outputs = _dim(random, math.sqrt(filters * _log_uniform(random, 1 / 8, 8)))
    dims = outputs, _dim(random, filters / outputs), side, side
    return reorder("", dims, random.choice(_TYPES), *random.sample(_WEIGHT_TAGS, 2))


def _converted(random: Random, dims: tuple[int, ...], src_tag: str, dst_tag: str) -> Problem:
    src, dst = random.choice(_CASTS)
    problem = reorder("", dims, src, src_tag, dst_tag).to(dst)
    scaling = random.choice(("none", "one", "axis"))
    axes = [axis for axis, size in enumerate(dims) if 1 < size <= _MOST_SCALES]
    if scaling == "axis" and axes:
        return problem.scaled_along(random.choice(axes))
    return problem.scaled(0.7) if scaling == "one" else problem


def _cast(random: Random, elements: float) -> Problem:
    tag = LETTERS[: random.randint(2, 4)]
    return _converted(random, _dims(random, elements, len(tag)), tag, tag)


def _cast_with_layout(random: Random, elements: float) -> Problem:
    moved = random.choice((_transpose, _permutation, _image, _weights))(random, elements)
    return _converted(random, moved.srcs[0].dims, moved.srcs[0].tag, moved.dsts[0].tag)


def _either_way(random: Random, problem: Problem) -> Problem:
    return problem.undone() if random.random() < 0.5 else problem


def _columns(random: Random, elements: float) -> Problem:
    """2 to 64 parts of 1 to 16 elements. Up to 6 widths take turns, which keeps the name short."""
    parts, widest = round(_log_uniform(random, 2, 64)), round(_log_uniform(random, 1, 16))
    turn = [random.randint(1, widest) for _ in range(random.randint(1, 6))]
    widths = list(islice(cycle(turn), parts))
    dims = _dim(random, elements / sum(widths)), widths
    return _either_way(random, concat("", dims, random.choice(_TYPES)))


def _channels(random: Random, elements: float) -> Problem:
    """In a third of them, each tensor's layout is drawn on its own."""
    widths = [_any_dim(random, 2, 256) for _ in range(random.randint(2, 6))]
    images, height, width = _batch(random, elements, sum(widths))
    joined, *tags = random.choices(_IMAGE_TAGS, k=1 + len(widths))
    tags = tags if random.random() < 1 / 3 else [joined]
    dims = images, widths, height, width
    return _either_way(random, concat("", dims, random.choice(_TYPES), *tags, dst_tag=joined))


_DENSE: dict[str, Family] = {
    "transposes": _transpose,
    "permutations": _permutation,
    "images": _image,
    "weights": _weights,
    "casts": _cast,
    "layout-casts": _cast_with_layout,
    "columns": _columns,
    "channels": _channels,
}


def _window(random: Random, kind: str, size: int) -> Window:
    if kind == "crop":
        margin = math.ceil(size * _log_uniform(random, 0.02, 1))
        before = round(margin * random.random())
        return Window(1, before, margin - before)
    return {"flip": FLIP, "step": Window(random.choice((2, 2, 3))), "broadcast": BROADCAST}[kind]


def _view(random: Random, elements: float) -> Problem:
    """A problem of any other family, with one or two dims of one source or of all in a window."""
    kind, several = random.choice(("crop", "flip", "step", "broadcast")), random.randint(1, 2)
    family, alone = random.choice(list(_DENSE.values())), random.random() < 0.5
    while True:
        problem = family(random, elements)
        index = random.randrange(len(problem.srcs))
        srcs = [problem.srcs[index]] if alone else problem.srcs
        free = [
            (LETTERS[dim], size)
            for dim, size in enumerate(problem.srcs[index].dims)
            if size > 1 and not any(src.blocks_of(dim) for src in srcs)
        ]
        if free:
            chosen = random.sample(free, min(several, len(free)))
            windows = {letter: _window(random, kind, size) for letter, size in chosen}
            return problem.through(index if alone else None, **windows)


FAMILIES = _DENSE | {"views": _view}


def _fitted(family: Family, key: str, nbytes: float, low: float, high: float) -> Problem:
    """A problem of `low` to `high` bytes, and as near `nbytes` as it comes.

    The same choices are replayed with a better count of elements. To draw afresh until one fits
    would favour problems without padding or broadcasts, whose size is easy to foresee.
    """
    attempts = count()
    while True:
        choices, elements, fitting = f"{key}/{next(attempts)}", nbytes / 2, []
        for _ in range(_FITTING_STEPS):
            problem = family(Random(choices), elements)
            if low <= problem.nbytes <= high:
                fitting.append(problem)
            elements *= nbytes / problem.nbytes
        if fitting:
            return named(min(fitting, key=lambda problem: _distance(problem.nbytes, nbytes)))


def _ordinary(family: Family, key: str) -> Problem:
    nbytes = _log_uniform(Random(key), SMALLEST, LARGEST)
    return _fitted(family, key, nbytes, max(SMALLEST, nbytes / 1.5), min(LARGEST, nbytes * 1.5))


def _huge(key: str) -> Problem:
    def family(random: Random, elements: float) -> Problem:
        return _permutation(random, elements, ["f32"])

    return _fitted(family, key, HUGE_BYTES, 0.8 * HUGE_BYTES, 1.2 * HUGE_BYTES)


def draw(seed: int, count: int) -> list[Problem]:
    """`count` problems of each family. A larger count adds to those of a smaller one."""
    groups = {
        name: [_ordinary(family, f"{seed}/{name}/{index}") for index in range(count)]
        for name, family in FAMILIES.items()
    }
    return grouped(groups | {HUGE: [_huge(f"{seed}/{HUGE}/{index}") for index in range(count)]})
