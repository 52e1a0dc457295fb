"""The memory descriptor."""

from __future__ import annotations

import functools
import math
import operator
import reprlib
from collections.abc import Hashable, Iterable
from typing import Any, SupportsIndex

import attrs
import numpy as np

from memory.common.checks import (
    MAX_BLOCKS,
    MAX_BYTES,
    MAX_DIMS,
    Ints,
    IntsLike,
    at_most,
    integer,
    integers,
)
from memory.common.lazy import cached_property, set_fields
from memory.drawing.grid import Grid, grid
from memory.drawing.svg import as_svg
from memory.drawing.text import as_text
from memory.dtypes import BY_NUMPY, DataType, DataTypeLike, require_packed
from memory.geometry import footprints, views
from memory.geometry.layout import (
    block_sizes,
    dense_strides,
    digits,
    outer_dims,
    place,
    stride_order,
)
from memory.geometry.tags import Blocks, name_of, parse_tag, spell_tag, tag_for
from memory.interop import dlpack
from memory.interop.buffers import measure


@attrs.frozen(init=False, repr=False, slots=False)
class MemoryDesc:
    """Where each element of a tensor lies in a buffer.

    `layout` is a tag (`"nhwc"`, `"aBcd16b"`), a name (`"channels_last"`, `"F"`), strides in
    elements, or None for row-major. Dims keep their logical order under every tag. `inner_blocks`
    are `(dim, size)` pairs, outermost first; the stride of a blocked dim steps from one block to
    the next.
    """

    dims: Ints
    dtype: DataType
    strides: Ints
    inner_blocks: Blocks
    offset: int

    padded_dims: Ints = attrs.field(eq=False)
    #: The number of blocks along each dim: the dims themselves, in a plain layout.
    outer_dims: Ints = attrs.field(eq=False)
    #: The elements in one tile of the inner blocks.
    tile: int = attrs.field(eq=False)
    #: The number of elements, without padding.
    size: int = attrs.field(eq=False)
    #: The bytes that the tensor spans, counted from its element at index zero: `(first, end)`.
    reach: tuple[int, int] = attrs.field(eq=False)
    #: The least buffer that holds the tensor, offset included.
    nbytes: int = attrs.field(eq=False)
    #: 1 if the element at index zero lies in the high half of a byte.
    _half: int = attrs.field(eq=False)
    #: Every field but the offset, of which plans depend on `_half` alone.
    _structure: tuple[Ints, DataType, Ints, Blocks, int] = attrs.field(eq=False)

    _where_from = "MemoryDesc(dims, dtype, layout) makes one, as does MemoryDesc.from_array(x)"

    def __init__(
        self,
        dims: IntsLike,
        dtype: DataTypeLike,
        layout: str | IntsLike | None = None,
        *,
        inner_blocks: Iterable[IntsLike] = (),
        offset: SupportsIndex = 0,
    ) -> None:
        dims = integers("dims", dims)
        rank = len(dims)
        if not 1 <= rank <= MAX_DIMS:
            raise ValueError(f"a tensor has 1 to {MAX_DIMS} dims, not {rank}")
        if min(dims) < 0:
            remedy = ". For a size that varies, give the largest, and runtime_dims to init()"
            raise ValueError(f"dim {dims.index(min(dims))} is negative: {min(dims)}{remedy}")
        blocks, is_dense = _read_blocks(inner_blocks, rank), True
        if layout is None:
            strides = dense_strides(dims, range(rank), blocks)
        elif (name := name_of(layout)) is not None:
            order, tag_blocks = parse_tag(tag_for(name, rank))
            if len(order) != rank:
                raise ValueError(f"tag {layout!r} has {len(order)} dims, but {dims} has {rank}")
            if blocks and blocks != tag_blocks:
                raise ValueError(f"inner_blocks {blocks} contradict the tag {layout!r}")
            strides, blocks = dense_strides(dims, order, tag_blocks), tag_blocks
        else:
            strides, is_dense = integers("strides", layout, rank), False  # type: ignore[arg-type]
        if not isinstance(dtype, DataType):
            dtype = DataType(dtype)
        self._derive(dims, dtype, strides, blocks, integer("offset", offset), is_dense)

    @classmethod
    def _of(
        cls, dims: Ints, dtype: DataType, strides: Ints, blocks: Blocks, offset: int = 0
    ) -> MemoryDesc:
        """The constructor, for fields that are known to be well formed."""
        desc = object.__new__(cls)
        desc._derive(dims, dtype, strides, blocks, offset)
        return desc

    @classmethod
    def _dense(cls, dims: Ints, dtype: DataType, order: Ints | range, blocks: Blocks) -> MemoryDesc:
        """`_of`, for the layout without gaps that has its dims in `order`."""
        desc = object.__new__(cls)
        desc._derive(dims, dtype, dense_strides(dims, order, blocks), blocks, 0, True)
        return desc

    def _with(self, dims: Ints, strides: Ints) -> MemoryDesc:
        """Other dims and strides, at the least offset that has the same half of a byte."""
        blocks, offset = self.inner_blocks, 0
        if min(strides) < 0:
            offset = -footprints.reach(outer_dims(dims, blocks), strides, 1)[0]
        if self.dtype.bits == 4:
            offset += (offset ^ self._half) & 1
        return self._of(dims, self.dtype, strides, blocks, offset)

    def _derive(
        self,
        dims: Ints,
        dtype: DataType,
        strides: Ints,
        blocks: Blocks,
        offset: int,
        is_dense: bool = False,
    ) -> None:
        outer, padded, tile = dims, dims, 1
        if blocks:
            sizes = block_sizes(len(dims), blocks)
            outer, tile = outer_dims(dims, blocks), math.prod(sizes)
            padded = tuple(map(operator.mul, outer, sizes))
        size, itemsize = math.prod(dims), dtype.itemsize
        first, end = (0, math.prod(padded)) if is_dense else footprints.reach(outer, strides, tile)
        if offset + first < 0:
            raise ValueError(f"offset is {offset}, but strides {strides} need {-first} or more")
        if max(offset + end, size, tile, *padded, *strides, -min(strides)) * itemsize >= MAX_BYTES:
            raise ValueError(f"dims {dims} with strides {reprlib.repr(strides)} exceed 2**62 bytes")
        reach = first * itemsize, end * itemsize
        if dtype.bits == 4 and size:
            reach = (offset % 2 + first) // 2, (offset % 2 + end + 1) // 2
        self._hold(dims, dtype, strides, blocks, offset, padded, outer, tile, size, reach)
        if is_dense:
            vars(self)["overlaps_itself"] = False

    def _hold(
        self,
        dims: Ints,
        dtype: DataType,
        strides: Ints,
        blocks: Blocks,
        offset: int,
        padded: Ints,
        outer: Ints,
        tile: int,
        size: int,
        reach: tuple[int, int],
    ) -> None:
        half = offset % 2 if dtype.bits == 4 else 0
        fields = {
            "dims": dims,
            "dtype": dtype,
            "strides": strides,
            "inner_blocks": blocks,
            "offset": offset,
            "padded_dims": padded,
            "outer_dims": outer,
            "tile": tile,
            "size": size,
            "reach": reach,
            "nbytes": offset * dtype.bits // 8 + reach[1] if size else 0,
            "_half": half,
            "_structure": (dims, dtype, strides, blocks, half),
        }
        set_fields(self, "__dict__", fields)

    @classmethod
    def from_array(cls, x: Any) -> MemoryDesc:
        """The layout of a NumPy array or DLPack tensor. The offset counts from its lowest byte."""
        if isinstance(x, np.ndarray):
            return cls._strided(x.shape, x.strides, x.dtype)
        if isinstance(desc := getattr(x, "desc", None), MemoryDesc):
            return desc
        return cls._strided(*dlpack.consume(x, None).layout)

    @classmethod
    @functools.lru_cache(256)  # Callers bring the same few layouts again and again.
    def _strided(cls, dims: Ints, steps: Ints | None, dtype: np.dtype[Any]) -> MemoryDesc:
        """The layout of an array whose strides are `steps` bytes."""
        require_packed(dtype)
        if not dims or steps is None:
            return cls(dims or (1,), dtype)
        known = BY_NUMPY.get(dtype) or DataType(dtype)
        itemsize = known.itemsize
        if len(dims) <= MAX_DIMS and (measured := measure(dims, steps, itemsize)):
            desc, (whole, size, reach) = object.__new__(cls), measured
            desc._hold(dims, known, whole, (), -reach[0] // itemsize, dims, dims, 1, size, reach)
            return desc
        for dim, (n, step) in enumerate(zip(dims, steps, strict=True)):
            if step % itemsize and n > 1 and all(dims):
                raise ValueError(
                    f"dim {dim} has a stride of {step} bytes, which is not a whole number "
                    f"of {itemsize}-byte elements. Describe a copy, as x.copy() makes"
                )
        strides = [step // itemsize for step in steps]
        return cls(dims, dtype, strides, offset=-footprints.reach(dims, strides, 1)[0])

    # Queries

    @property
    def ndim(self) -> int:
        """The number of dims."""
        return len(self.dims)

    @property
    def is_plain(self) -> bool:
        """Whether strides alone describe the layout, with no inner blocks."""
        return not self.inner_blocks

    @property
    def is_dense(self) -> bool:
        """Whether the elements fill the bytes that they span: no gap, padding or repeat."""
        first, end = footprints.reach(self.outer_dims, self.strides, self.tile)
        return end - first == self.size and not self.overlaps_itself

    @cached_property
    def overlaps_itself(self) -> bool:
        """Whether two indices share an address, as under a stride of zero."""
        return self.size > 0 and footprints.collide(self.outer_dims, self.strides, self.tile)

    @cached_property
    def tag(self) -> str | None:
        """The tag that gives this layout, or None if there is none."""
        order = stride_order(self.strides, self.outer_dims)
        dense = dense_strides(self.dims, order, self.inner_blocks)
        for n, stride, expected in zip(self.outer_dims, self.strides, dense, strict=True):
            if n > 1 and stride != expected:
                return None
        return spell_tag(order, self.inner_blocks)

    @cached_property
    def _signature(self) -> Hashable:
        """Equal for descriptors that `match`."""
        blocked = {dim for dim, size in self.inner_blocks if size > 1}
        kept = [dim for dim, n in enumerate(self.dims) if n != 1 or dim in blocked]
        return (
            self.dtype,
            tuple([self.dims[d] for d in kept]),
            tuple([self.strides[d] if self.size and self.outer_dims[d] > 1 else 0 for d in kept]),
            tuple([(kept.index(d), size) for d, size in self.inner_blocks if size > 1]),
        )

    @cached_property
    def _contiguous_bytes(self) -> int:
        """The bytes from the element at index zero on, or -1 if they are not all the tensor's."""
        is_whole = 8 * self.reach[1] == self.size * self.dtype.bits
        return self.reach[1] if self.is_dense and is_whole else -1

    def matches(self, other: MemoryDesc) -> bool:
        """Equality, but for the offset, dims of size 1 and strides that address nothing."""
        return self._signature == other._signature

    def offset_of(self, index: IntsLike) -> int:
        """Where the element at `index` lies, in elements from the start of the buffer."""
        offset = self.offset
        for dim, i in enumerate(integers("index", index, self.ndim)):
            if not 0 <= i < self.padded_dims[dim]:
                raise ValueError(f"index {i} is outside dim {dim}, of size {self.dims[dim]}")
            offset += place(i, digits(dim, self.strides[dim], self.inner_blocks))
        return offset

    # Views

    def submemory(self, dims: IntsLike, offsets: IntsLike) -> MemoryDesc:
        """The box of `dims` elements that starts at `offsets`. It may not cut through a block."""
        dims, offsets = integers("dims", dims, self.ndim), integers("offsets", offsets, self.ndim)
        shift = views.box_offset(self.dims, self.strides, self.inner_blocks, dims, offsets)
        offset = self.offset + shift
        if 0 in dims:  # An empty box may start one step outside the buffer.
            offset = max(offset, 0)
        return self._of(dims, self.dtype, self.strides, self.inner_blocks, offset)

    def transpose(self, axes: IntsLike | None = None) -> MemoryDesc:
        """The same elements with dim `axes[i]` as dim `i`, as in NumPy."""
        rank = self.ndim
        given = range(rank)[::-1] if axes is None else integers("axes", axes, rank)
        order = [axis + rank if axis < 0 else axis for axis in given]
        if sorted(order) != list(range(rank)):
            raise ValueError(f"axes {given} are no permutation of {rank} dims")
        return self._of(
            tuple(self.dims[dim] for dim in order),
            self.dtype,
            tuple(self.strides[dim] for dim in order),
            tuple((order.index(dim), size) for dim, size in self.inner_blocks),
            self.offset,
        )

    def reshape(self, dims: IntsLike) -> MemoryDesc:
        """The same elements, in the same row-major order, under other dims. One may be -1."""
        dims = views.resolve_dims(integers("dims", dims), self.size)
        if not self.size:
            return MemoryDesc(dims, self.dtype, offset=self.offset)
        strides, blocks = views.reshaped(self.dims, self.strides, self.inner_blocks, dims)
        return MemoryDesc(dims, self.dtype, strides, inner_blocks=blocks, offset=self.offset)

    def with_dtype(self, dtype: DataTypeLike) -> MemoryDesc:
        """The same layout, counted in elements of another type."""
        return self._of(self.dims, DataType(dtype), self.strides, self.inner_blocks, self.offset)

    def _access(self, origin: int = 0, unit: int = 8) -> footprints.Access:
        """What it covers, padding included, in units of so many bits from element zero's."""
        size = self.dtype.bits // unit
        loops = zip([stride * size for stride in self.strides], self.outer_dims, strict=True)
        return footprints.Access.of(origin, loops, self.tile * size)

    def _at(self, offset: int) -> MemoryDesc:
        return self._of(self.dims, self.dtype, self.strides, self.inner_blocks, offset)

    # Pictures, text and pickles

    def draw(self) -> str:
        """The buffer as text, in address order: each element's index, blocks and padding."""
        return as_text(self._grid())

    def svg(self) -> str:
        """The same picture as an SVG document. A notebook shows it for the descriptor itself."""
        return as_svg(self._grid())

    _repr_svg_ = svg

    def _grid(self) -> Grid:
        padded = f", padded to {'x'.join(map(str, self.padded_dims))}"
        title = f"{self}{padded * (self.padded_dims != self.dims)}: {self.nbytes:,} bytes"
        return grid(title, self.dims, self.strides, self.inner_blocks, self.offset)

    def __str__(self) -> str:
        layout = self.tag or f"strides={self.strides}"
        if self.inner_blocks and not self.tag:
            layout += f" blocks={self.inner_blocks}"
        offset = f" +{self.offset}" if self.offset else ""
        return f"{'x'.join(map(str, self.dims))} {self.dtype} {layout}{offset}"

    def __repr__(self) -> str:
        layout = repr(self.tag or self.strides)
        if self.inner_blocks and not self.tag:
            layout += f", inner_blocks={self.inner_blocks}"
        offset = f", offset={self.offset}" if self.offset else ""
        return f"MemoryDesc({self.dims}, {self.dtype.name!r}, {layout}{offset})"

    def __getstate__(self) -> dict[str, Any]:
        # A pickle holds the constructor's arguments, so it lasts as long as the public API does.
        return {
            "dims": self.dims,
            "dtype": self.dtype.name,
            "layout": self.strides,
            "inner_blocks": self.inner_blocks,
            "offset": self.offset,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        MemoryDesc.__init__(self, **state)


def _read_blocks(given: Iterable[IntsLike], rank: int) -> Blocks:
    if type(given) is tuple and not given:
        return ()
    blocks = []
    for block in at_most(MAX_BLOCKS, given, "a layout has up to {:,} inner blocks"):
        pair = integers("each of inner_blocks", block)
        if len(pair) != 2 or not 0 <= pair[0] < rank or pair[1] < 1:
            raise ValueError(f"inner block {pair} is not (one of {rank} dims, a positive size)")
        blocks.append((pair[0], pair[1]))
    return tuple(blocks)
