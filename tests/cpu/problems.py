"""Seeded problems that are large enough to reach the CPU engine's kernels, a function a family."""

import math
import os
import random

from memory import MemoryDesc, Quantization
from primitives import (
    AssembleDesc,
    ConcatDesc,
    DequantizeDesc,
    Format,
    QuantizeDesc,
    ReorderDesc,
    SplitDesc,
)
from primitives.plan.formats import NAMED
from tests.ops.harness import resized
from tests.strategies import REAL_TYPES

SEEDS = range(int(os.environ.get("PRIMITIVES_TEST_SEEDS", "100")))

_BY_SIZE = ("u8", "u8", "f16", "f16", "f32", "f32", "f64", "c128")
_COMMON = ("f32", "f32", "u8", "s8", "bf16", "f16")
_ACTIVATIONS = ("nchw", "nhwc", "nChw4c", "nChw8c", "nChw16c", "nChw32c", "chwn", "NChw16n16c")
_WEIGHTS = ("oihw", "hwio", "ohwi", "Ohwi16o", "OIhw8i8o", "OIhw16i16o", "OIhw4i16o4i", "OIhw16o4i")


def runs(rng):
    """A few runs in each row, of 1 byte to 64 KiB."""
    dtype = rng.choice(_BY_SIZE)
    longest = rng.choice((40, 200, 1000, 5000, 65536)) // _itemsize(dtype)
    return _rows(rng, [_side(rng, longest) for _ in range(rng.randint(1, 8))], dtype)


def columns(rng):
    """From 2 to 300 narrow columns, of equal widths or not."""
    count = rng.choice((2, 3, 4, 5, 8, 16, _side(rng, 40), _side(rng, 300), _side(rng, 300)))
    widths = rng.choice(([1], [1], [_side(rng, 16)], [1, 1, 1, 2], range(1, 6), range(1, 40)))
    return _rows(rng, rng.choices(widths, k=max(count, 2)), rng.choice(_BY_SIZE))


def transposes(rng):
    """Plain layouts in another order."""
    dtype = rng.choice(_BY_SIZE)
    dims = _dims(rng, rng.choice((2, 2, 3, 3, 4, 5)), dtype)
    return ReorderDesc(*(_plain(rng, dims, dtype) for _ in range(2)))


def slivers(rng):
    """Batches of transposes with a side under a cache line, whose short rows may have gaps."""
    dtype = rng.choice(_BY_SIZE[:-1])
    short, long = rng.randint(2, 64 // _itemsize(dtype)), _side(rng, 3000) + 7
    batch, pitch = rng.choice((1, 2, 3, 40)), short + rng.choice((0, 0, 0, 1, -short % 8))
    dims = batch, long, short
    sides = MemoryDesc(dims, dtype, (long * pitch, pitch, 1)), MemoryDesc(dims, dtype, "acb")
    return ReorderDesc(*rng.sample(sides, 2))


def set_conflicts(rng):
    """Transposes of elements or short runs, whose rows lie about a page apart on some side."""
    dtype = rng.choice(_BY_SIZE[:-2])
    size = _itemsize(dtype)
    rows, columns = (rng.randint(64, 700) // size + 1 for _ in range(2))
    apart = [rng.choice((n, 2048 // size, 4096 // size, 4096 // size + 1)) for n in (columns, rows)]
    run = rng.choice((1, 1, 1, 24 // size, 32 // size))
    dims = rows // run + 16, columns // run + 16, run
    pitches = [run * max(n, m) for n, m in zip(apart, dims[1::-1], strict=True)]
    src = MemoryDesc(dims, dtype, (pitches[0], run, 1))
    return ReorderDesc(src, MemoryDesc(dims, dtype, (run, pitches[1], 1)))


def pixels(rng):
    """Some channels of 8-bit pixels, to planes of floats or to other bytes."""
    step, count = rng.randint(2, 5), _side(rng, 20_000) + 1
    dims = rng.choice((step, rng.randint(1, step))), count
    strides = [stride * rng.choice((1, 1, -1)) for stride in (1, step)]
    offset = sum((n - 1) * -stride for n, stride in zip(dims, strides, strict=True) if stride < 0)
    src = MemoryDesc(dims, rng.choice(("u8", "u8", "s8")), strides, offset=offset)
    target = rng.choice([*_COMMON, *["f32"] * len(_COMMON)])
    dst = MemoryDesc(dims, target, "ba" if _itemsize(target) == 1 else "ab")
    return ReorderDesc(src, dst, src_quant=_quant(rng, dims), dst_quant=_quant(rng, dims))


def blocks(rng):
    """Any pair of the layouts of activations, or of weights."""
    dtype = rng.choice(_BY_SIZE)
    dims, tags = _image(rng, dtype)
    return ReorderDesc(*(MemoryDesc(dims, dtype, tag) for tag in rng.sample(tags, 2)))


def seams(rng):
    """Concats and splits whose cuts lie inside blocks, of one layout or several."""
    dtype = rng.choice(_BY_SIZE)
    return _layouts(rng, [dtype], dtype)


def conversions(rng):
    """Other types and scales, alone and together with each of the moves above."""
    source, target = (rng.choice(rng.choice((_COMMON, _COMMON, REAL_TYPES))) for _ in range(2))
    kind = rng.choice(("flat", "plain", "tags", "rows", "layouts"))
    if kind == "rows":
        widths = [_side(rng, rng.choice((4, 40, 400))) for _ in range(_side(rng, 12))]
        return _rows(rng, widths, source, target)
    if kind == "layouts":
        return _layouts(rng, [source, source, target], target, quantize=True)
    if kind == "tags":
        dims, tags = _image(rng, "f32")
        src, dst = (MemoryDesc(dims, dtype, rng.choice(tags)) for dtype in (source, target))
    else:
        dims = _dims(rng, rng.randint(1, 4), "f32")
        src = _plain(rng, dims, source)
        dst = src.with_dtype(target) if kind == "flat" else _plain(rng, dims, target)
    return ReorderDesc(src, dst, src_quant=_quant(rng, dims), dst_quant=_quant(rng, dims))


def strides(rng):
    """Zero, negative and stepping strides."""
    dtype = rng.choice(_BY_SIZE)
    dims = _dims(rng, rng.randint(1, 4), "c128")
    order = rng.sample(range(len(dims)), len(dims))
    src = _strided(rng, dims, dtype, order, (1, 1, -1, 0, 2, -3))
    if rng.random() < 0.4:
        rng.shuffle(order)
    target = rng.choice(_COMMON) if dtype != "c128" and rng.random() < 0.25 else dtype
    return ReorderDesc(src, _strided(rng, dims, target, order, (1, 1, 1, -1, 2)))


def flips(rng):
    """Transposes of a source that walks some dims backwards, in short rows and in long ones."""
    dtype = rng.choice(_BY_SIZE)
    dims = _dims(rng, rng.choice((2, 2, 3, 4)), dtype)
    src = _strided(rng, dims, dtype, rng.sample(range(len(dims)), len(dims)), (1, -1, -1))
    target = rng.choice(_COMMON) if dtype != "c128" and rng.random() < 0.25 else dtype
    return ReorderDesc(src, _plain(rng, dims, target))


def fills(rng):
    """A tensor with a border around it."""
    dtype = rng.choice(_BY_SIZE)
    dims, tags = _image(rng, dtype)
    inner = [n - rng.randint(0, min(n - 1, rng.choice((0, 2, n)))) for n in dims]
    start = [rng.randint(0, n - m) for n, m in zip(dims, inner, strict=True)]
    src, dst = (MemoryDesc(x, dtype, rng.choice(tags[:3])) for x in (inner, dims))
    return AssembleDesc([src], [start], dst, fill=rng.choice((0, 7, None)))


def halves(rng):
    """Any of those moves in a type of 4 bits, or into one, or out of one."""
    narrow, other = rng.choice(("s4", "u4", "f4_e2m1")), rng.choice((*_COMMON, "e8m0"))
    source, target = rng.choice(
        ((narrow, narrow), (narrow, narrow), (narrow, other), (other, narrow))
    )
    if rng.random() < 0.3:
        return _layouts(rng, [source], target)
    if rng.random() < 0.5:
        return _rows(rng, [_side(rng, 300) for _ in range(_side(rng, 5))], source, target)
    dims = _dims(rng, rng.randint(1, 3), "f64")
    return ReorderDesc(_plain(rng, dims, source), _plain(rng, dims, target))


def formats(rng):
    """Encoding or decoding, with groups from one element to more than a tile holds."""
    dims = [_side(rng, 200), _side(rng, 900)]
    if rng.random() < 0.5:
        format = rng.choice(list(NAMED.values()))
        dims[1] += -dims[1] % format.group[0]
    else:
        codes = rng.choice(("s8", "u8", "s4", "u4", "f8_e4m3", "f4_e2m1"))
        group = rng.choice(((-1,), (128,), (24,), (128, 128), (-1, -1), (-1, 1), (32, 1), (3, 5)))
        format = Format(codes, group, zero_point=codes[0] == "u" and rng.random() < 0.7)
        dims = [330, 333] if group == (-1, -1) and rng.random() < 0.5 else dims
    wide = MemoryDesc(
        dims, rng.choice(("f32", "bf16", "f16")), rng.choice(("ab", "ab", "ba", "Ab8a"))
    )
    if format._rule is None or rng.random() < 0.4:
        return DequantizeDesc(format, wide)
    return QuantizeDesc(wide, format, compute_scales=bool(format.name) or rng.random() < 0.8)


_MOVES = runs, columns, transposes, slivers, set_conflicts, blocks, seams, strides, flips, fills
FAMILIES = {family.__name__: family for family in (*_MOVES, conversions, pixels, halves, formats)}


def problem(family, seed):
    """The same problem for the same two arguments."""
    return FAMILIES[family](random.Random(f"{family} {seed}"))


def _itemsize(dtype):
    return MemoryDesc((1,), dtype).nbytes


def _elements(rng, dtype):
    """As many as make 16 KiB to 4 MiB, and mostly few."""
    return int(2 ** rng.triangular(14, 22, 16)) // _itemsize(dtype)


def _side(rng, most):
    """A size of any magnitude up to `most`. Half are a power of two, or next to one."""
    size = 2 ** rng.uniform(0, math.log2(most + 1))
    if rng.random() < 0.5:
        size = 2 ** round(math.log2(size)) + rng.choice((0, 0, 0, -1, 1))
    return min(max(int(size), 1), max(most, 1))


def _near(rng, size):
    """`size`, or the power of two or the multiple of 16 that is below it."""
    size = max(int(size), 1)
    return rng.choice((size, size, 1 << size.bit_length() - 1, size - size % 16 or size))


def _dims(rng, rank, dtype):
    left, dims = _elements(rng, dtype), []
    for others in range(rank - 1, 0, -1):
        even = left ** (1 / (others + 1))
        dims.append(max(_side(rng, int(2 * even)) if rng.random() < 0.5 else _near(rng, even), 2))
        left /= dims[-1]
    return rng.sample([*dims, _near(rng, left)], rank)


def _image(rng, dtype):
    """Dims, and the tags that suit them."""
    elements = _elements(rng, dtype)
    if rng.random() < 0.3:
        kernel = rng.choice((1, 1, 3, 3, 5))
        side = math.sqrt(elements) / kernel
        return (_near(rng, side), _near(rng, side), kernel, kernel), _WEIGHTS
    batch, channels = rng.choice((1, 1, 2, 3, 8, 17)), rng.choice((3, 16, 64, _side(rng, 300)))
    # Padding must not make a small problem large.
    side = math.sqrt(elements / batch / max(channels, 8))
    return (batch, channels, _near(rng, side), _near(rng, side)), _ACTIVATIONS[: 7 + (batch > 3)]


def _plain(rng, dims, dtype):
    return _strided(rng, dims, dtype, rng.sample(range(len(dims)), len(dims)), (1,))


def _strided(rng, dims, dtype, order, factors):
    """Dims in `order` from the inside out, now and then with gaps between them."""
    steps, step, offset = [0] * len(dims), 1, 0
    gaps = rng.random() < 0.25
    for dim in order:
        steps[dim] = step * rng.choice(factors)
        offset += max(-steps[dim], 0) * (dims[dim] - 1)
        step = max(abs(steps[dim]) * dims[dim], step)
        step += rng.choice((0, 1, 3, -step % 64)) if gaps else 0
    return MemoryDesc(dims, dtype, steps, offset=offset)


def _quant(rng, dims):
    kind, axis = rng.choice(("none", "none", "tensor", "axis")), rng.randrange(len(dims))
    scales = rng.choices((1.0, 0.5, 0.1, 3.0, 1 / 255, -2.0), k=dims[axis])
    zeros = rng.choices(rng.choice(([0], (0, 1, -3, 128, 0.5))), k=dims[axis])
    if kind == "axis":
        return Quantization(scales, zeros, axis)
    return Quantization(scales[0], zeros[0]) if kind == "tensor" else None


def _rows(rng, widths, dtype, whole_type=None):
    """Row-major parts, which lie side by side in the rows of the whole."""
    rows = max(_near(rng, _elements(rng, whole_type or dtype) / sum(widths)), 2)
    batch = min(rng.choice((1, 1, 1, 2, 5)), rows)

    def desc(width, dtype):
        dims = batch, rows // batch, width
        dense = rng.random() < max(0.7, 1 - 1 / len(widths))
        return MemoryDesc(dims, dtype) if dense else _strided(rng, dims, dtype, (2, 1, 0), (1,))

    whole = desc(sum(widths), whole_type or dtype)
    return _joined(rng, [desc(n, dtype) for n in widths], 2, whole, quantize=bool(whole_type))


def _layouts(rng, dtypes, whole_type, *, quantize=False):
    dims, tags = _image(rng, whole_type)
    axis = rng.choice([dim for dim in (0, 1, 1, 1, 1, 2, 3) if dims[dim] > 1] or [1])
    cuts = sorted(rng.choices(range(dims[axis] + 1), k=rng.randint(1, 4)))
    sizes = [stop - start for start, stop in zip([0, *cuts], [*cuts, dims[axis]], strict=True)]
    tags = rng.sample(tags, rng.choice((1, 1, 2, 3)))
    parts = [
        MemoryDesc(resized(dims, axis, n), rng.choice(dtypes), rng.choice(tags)) for n in sizes
    ]
    return _joined(rng, parts, axis, MemoryDesc(dims, whole_type, tags[0]), quantize=quantize)


def _joined(rng, parts, axis, whole, *, quantize):
    """A concat, or the split that undoes it."""
    each = [_quant(rng, part.dims) if part.size else None for part in parts] if quantize else None
    one = _quant(rng, whole.dims) if quantize else None
    if rng.random() < 0.6:
        return ConcatDesc(parts, axis, whole, src_quant=each, dst_quant=one)
    return SplitDesc(whole, axis, parts, src_quant=one, dst_quant=each)
