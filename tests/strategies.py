"""Hypothesis strategies for descriptors of every kind, and for their quantizations."""

import math

from hypothesis import strategies as st

from memory import DataType, MemoryDesc, Quantization
from memory.dtypes import REALS

#: In a fixed order, so that seeded runs repeat.
REAL_TYPES = tuple(dtype for dtype in DataType if dtype in REALS)

#: Those whose arrays a descriptor can borrow. tests/ops/test_packed.py has the others.
BYTE_TYPES = tuple(dtype for dtype in DataType if dtype.bits > 4)

dtypes = st.sampled_from(BYTE_TYPES)
real_dtypes = st.sampled_from(REAL_TYPES)

_SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 33)
_BLOCK_SIZES = (2, 3, 4, 8, 16, 5, 6, 1)
_MAX_TILE = 256


@st.composite
def shapes(draw, min_rank=1, max_rank=5, max_size=3000, empty=True):
    """Dims of up to `max_size` elements, near the usual block sizes, now and then with a zero."""
    dims = []
    for _ in range(draw(st.integers(min_rank, max_rank))):
        dims.append(draw(st.sampled_from([n for n in _SIZES if n * math.prod(dims) <= max_size])))
    if empty and draw(st.integers(0, 15)) == 7:
        dims[0] = 0
    return tuple(draw(st.permutations(dims)))


@st.composite
def inner_blocks(draw, rank):
    """Up to three blocks: nested in one dim, in several dims, of sizes that need not divide."""
    blocks, tile = [], 1
    for _ in range(draw(st.integers(0, 3))):
        size = draw(st.sampled_from([n for n in _BLOCK_SIZES if n * tile <= _MAX_TILE]))
        blocks.append((draw(st.integers(0, rank - 1)), size))
        tile *= size
    return tuple(blocks)


@st.composite
def tags(draw, rank, blocks=None):
    """A format tag in the letters `abc`."""
    blocks = draw(inner_blocks(rank)) if blocks is None else blocks
    letters, blocked = "abcdefghijkl", {dim for dim, _ in blocks}
    order = draw(st.permutations(range(rank)))
    head = [letters[dim].upper() if dim in blocked else letters[dim] for dim in order]
    return "".join(head + [f"{size}{letters[dim]}" for dim, size in blocks])


@st.composite
def descs(draw, dims=None, dtype=None, *, writable=False, plain=False):
    """A descriptor from a tag, from strides, or as a view of a larger one.

    Strides have gaps and either sign. They may be zero or overlap, unless it must be `writable`.
    """
    dims = draw(shapes()) if dims is None else tuple(dims)
    dtype = draw(dtypes) if dtype is None else dtype
    blocks = () if plain else draw(inner_blocks(len(dims)))
    tag = draw(tags(len(dims), blocks))
    tagged = MemoryDesc(dims, dtype, tag)
    return draw(st.one_of(st.just(tagged), _strided(tagged, writable), _boxes(tagged, tag)))


@st.composite
def _strided(draw, like, writable):
    strides, step, offset = [0] * like.ndim, like.tile, draw(st.integers(0, 5))
    factors = (1, 1, -1) if writable else (1, 1, 1, -1, -1, 0, 0.5)
    for dim in draw(st.permutations(range(like.ndim))):
        step += draw(st.sampled_from((0, 0, 0, 1, 3)))
        strides[dim] = int(step * draw(st.sampled_from(factors)))
        count = max(like.outer_dims[dim], 1)
        offset += max(-strides[dim], 0) * (count - 1)
        step *= count
    return MemoryDesc(like.dims, like.dtype, strides, inner_blocks=like.inner_blocks, offset=offset)


@st.composite
def _boxes(draw, like, tag):
    """A box of a parent that is larger in up to two dims."""
    dims, start = list(like.dims), [0] * like.ndim
    for dim in draw(st.sets(st.integers(0, like.ndim - 1), max_size=2)):
        block = math.prod(size for blocked, size in like.inner_blocks if blocked == dim)
        start[dim] = block * draw(st.integers(0, 1))
        # Only the parent's own last block may be part-filled.
        dims[dim] += start[dim] + (0 if dims[dim] % block else draw(st.integers(0, 2)))
    return MemoryDesc(dims, like.dtype, tag).submemory(like.dims, start)


@st.composite
def cuts(draw, length, max_parts=4):
    """Sizes that add up to `length`. Some may be zero."""
    inner = sorted(draw(st.lists(st.integers(0, length), max_size=max_parts - 1)))
    return [stop - start for start, stop in zip([0, *inner], [*inner, length], strict=True)]


@st.composite
def quantizations(draw, dims):
    """None, or a scale and a zero point for the tensor or along one of its dims."""
    scales = st.sampled_from((1.0, 0.5, 0.1, 3.0, 1 / 255, -2.0))
    zeros = st.sampled_from((0, 1, -3, 128, 0.5, 300))
    kind = draw(st.sampled_from(("none", "tensor", "axis")))
    if kind == "none":
        return None
    if kind == "tensor":
        return Quantization(draw(scales), draw(zeros))
    axis = draw(st.integers(-len(dims), len(dims) - 1))

    def along(values):
        if draw(st.integers(0, 3)) == 3:
            return draw(values)
        cycle = draw(st.lists(values, min_size=2, max_size=5))
        return [cycle[i % len(cycle)] for i in range(dims[axis])]

    return Quantization(along(scales), along(zeros), axis)
