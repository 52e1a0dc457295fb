"""Problems as plain data. Nothing here uses the library, so it cannot vouch for itself."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import ml_dtypes
import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

Array = NDArray[Any]
Placement = Literal["numpy", "aligned", "unaligned", "odd"]

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
NCHW, NHWC, BLOCKED = "abcd", "acdb", "aBcd16b"
LETTERS = "abcdefghijkl"
DTYPES: dict[str, np.dtype[Any]] = {
    "c128": np.dtype(np.complex128),
    "f64": np.dtype(np.float64),
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8_e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "s32": np.dtype(np.int32),
    "s16": np.dtype(np.int16),
    "s8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
}


@frozen
class Window:
    """How a view walks one dim of its parent. A step of 0 broadcasts, and a negative one flips."""

    step: int = 1
    before: int = 0  # the indices that are cropped off each end
    after: int = 0

    def extent(self, size: int) -> int:
        """The parent's size, if the view's is `size`."""
        return self.before + (size * abs(self.step) or 1) + self.after

    def locate(self, index: int, size: int) -> int:
        """The parent's index for one of the view's."""
        return self.before + (index - (size - 1) * (self.step < 0)) * self.step


WHOLE, FLIP, BROADCAST = Window(), Window(-1), Window(0)


@frozen(slots=False)
class Tensor:
    """Dims in logical order, a oneDNN format tag, and a scale: one, or one for each index of a dim.

    A source may be a view, with a window for each dim. Those of blocked dims are whole.
    """

    dims: tuple[int, ...]
    dtype: str
    tag: str
    scale: float | tuple[float, ...] = 1.0
    scale_axis: int = 1
    view: tuple[Window, ...] = ()

    @property
    def windows(self) -> tuple[Window, ...]:
        return self.view or (WHOLE,) * len(self.dims)

    @property
    def parent(self) -> Tensor:
        """The dense tensor that fills the buffer."""
        if not self.view:
            return self
        return Tensor(tuple(map(Window.extent, self.view, self.dims)), self.dtype, self.tag)

    def locate(self, index: Sequence[int]) -> list[int]:
        """An element's index in the parent."""
        return list(map(Window.locate, self.windows, index, self.dims))

    def through(self, **windows: Window) -> Tensor:
        """The view that has these dims. Windows go by their dims' letters."""
        view = tuple(windows.get(letter, WHOLE) for letter in LETTERS[: len(self.dims)])
        return evolve(self, view=view)

    @property
    def numpy(self) -> np.dtype[Any]:
        return DTYPES[self.dtype]

    @cached_property
    def order(self) -> list[int]:
        """The dims, outermost first."""
        return [LETTERS.index(letter) for letter in self.tag[: len(self.dims)].lower()]

    @cached_property
    def blocks(self) -> list[tuple[int, int]]:
        """The inner blocks as (dim, size), outermost first."""
        found = re.findall(r"(\d+)([a-l])", self.tag)
        return [(LETTERS.index(letter), int(size)) for size, letter in found]

    def blocks_of(self, dim: int) -> list[int]:
        return [size for blocked, size in self.blocks if blocked == dim]

    @cached_property
    def padded_dims(self) -> tuple[int, ...]:
        return tuple(n + -n % math.prod(self.blocks_of(dim)) for dim, n in enumerate(self.dims))

    @property
    def nbytes(self) -> int:
        """The bytes of the elements and the padding. What is broadcast counts once."""
        pairs = zip(self.padded_dims, self.windows, strict=True)
        return math.prod(n for n, window in pairs if window.step) * self.numpy.itemsize

    def scales(self) -> Array:
        """The scale in f32, as a view that has the tensor's dims."""
        values = np.array(self.scale, np.float32)
        if values.ndim:
            values = values.reshape(-1, *[1] * (len(self.dims) - 1 - self.scale_axis))
        return np.broadcast_to(values, self.dims)


@frozen
class Problem:
    name: str
    op: Literal["concat", "split", "reorder"]
    srcs: tuple[Tensor, ...]
    dsts: tuple[Tensor, ...]
    axis: int = 0
    group: str = ""
    placement: Placement = "numpy"

    @property
    def nbytes(self) -> int:
        """The mean of the bytes read and written: the size of the equivalent flat copy."""
        return sum(tensor.nbytes for tensor in self.srcs + self.dsts) // 2

    @property
    def converts(self) -> bool:
        return any(s.dtype != self.dsts[0].dtype or s.scale != 1 for s in self.srcs)

    def scaled(self, *scales: float | tuple[float, ...]) -> Problem:
        """The same problem with a scale for each source."""
        pairs = zip(self.srcs, scales, strict=True)
        return evolve(self, srcs=tuple(evolve(src, scale=scale) for src, scale in pairs))

    def scaled_along(self, axis: int) -> Problem:
        """The same reorder with a scale for each index of a dim."""
        (src,) = self.srcs
        scales = tuple(0.5 + index % 101 / 100 for index in range(src.dims[axis]))
        return evolve(self, srcs=(evolve(src, scale=scales, scale_axis=axis),))

    def through(self, only: int | None = None, **windows: Window) -> Problem:
        """The same problem with every source, or only one, as a view of a larger buffer."""
        srcs = (s.through(**windows) if only in (None, i) else s for i, s in enumerate(self.srcs))
        return evolve(self, srcs=tuple(srcs))

    def to(self, dtype: str) -> Problem:
        """The same problem with another destination type."""
        return evolve(self, dsts=tuple(evolve(dst, dtype=dtype) for dst in self.dsts))

    def undone(self) -> Problem:
        """The split that undoes this concat."""
        return evolve(self, op="split", srcs=self.dsts, dsts=self.srcs)


def concat(
    name: str, dims: Sequence[int | list[int]], dtype: str, *tags: str, dst_tag: str | None = None
) -> Problem:
    """A concat along the one entry of `dims` that is a list: the sources' sizes there.

    The sources cycle through `tags` (row-major if there are none), and the destination takes the
    first unless it has its own.
    """
    ((axis, sizes),) = ((i, n) for i, n in enumerate(dims) if isinstance(n, list))
    tags = tags or (LETTERS[: len(dims)],)

    def tensor(size: int, tag: str) -> Tensor:
        return Tensor(tuple(n if isinstance(n, int) else size for n in dims), dtype, tag)

    srcs = tuple(map(tensor, sizes, itertools.cycle(tags)))
    return Problem(name, "concat", srcs, (tensor(sum(sizes), dst_tag or tags[0]),), axis)


def reorder(name: str, dims: tuple[int, ...], dtype: str, src_tag: str, dst_tag: str) -> Problem:
    src, dst = Tensor(dims, dtype, src_tag), Tensor(dims, dtype, dst_tag)
    return Problem(name, "reorder", (src,), (dst,))


def grouped(groups: dict[str, list[Problem]]) -> list[Problem]:
    return [evolve(p, group=group) for group, problems in groups.items() for p in problems]


def size_name(nbytes: float) -> str:
    """Such as 256B, 6.1M or 1G."""
    for suffix, unit in ("G", GIB), ("M", MIB), ("K", KIB):
        if nbytes >= unit:
            return f"{round(nbytes / unit, 1 if nbytes < 10 * unit else 0):g}{suffix}"
    return f"{nbytes:g}B"
