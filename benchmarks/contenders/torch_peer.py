"""PyTorch in eager mode, with `out=`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from attrs import evolve
from torch import Tensor

from benchmarks.contenders.array_library import ArrayLibrary, Step
from benchmarks.contenders.base import UnsupportedError
from benchmarks.contenders.views import Move
from benchmarks.problem import Array


class PyTorch(ArrayLibrary[Tensor]):
    def __init__(self, threads: int | None) -> None:
        if threads:
            torch.set_num_threads(threads)
        self.version = f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads"

    def wrap(self, array: Array) -> Tensor:
        if _flipped_axes(array):
            raise UnsupportedError("PyTorch has no negative strides")
        # from_numpy knows neither bf16 nor f8, so those cross as integers.
        bits = array if array.dtype.isbuiltin == 1 else array.view(f"i{array.itemsize}")
        return torch.from_numpy(bits).view(getattr(torch, array.dtype.name))

    def concatenate(self, srcs: list[Tensor], axis: int, dst: Tensor) -> Step:
        return partial(torch.cat, srcs, axis, out=dst)

    def copy(self, src: Tensor, dst: Tensor) -> Step:
        return partial(dst.copy_, src)

    def multiply(self, src: Tensor, scale: Tensor, dst: Tensor) -> Step:
        return partial(torch.mul, src, scale, out=dst)

    def round_and_clip(self, values: Tensor, low: int, high: int) -> list[Step]:
        return [values.round_, partial(values.clamp_, low, high)]

    def zero(self, dst: Tensor) -> Step:
        return dst.zero_

    def _assign(self, move: Move, cast_first: bool) -> Iterator[Step]:
        """A flip is `torch.flip`, which cannot help allocating, and then the rest."""
        if not (axes := _flipped_axes(move.src)):
            yield from super()._assign(move, cast_first)
            return
        copies = move.src.dtype == move.dst.dtype and move.scale is None
        flipped = move.dst if copies else np.ones_like(move.src)
        bits = f"i{flipped.itemsize}"  # flip lacks some of the types
        src, dst = (self.wrap(x.view(bits)) for x in (np.flip(move.src, axes), flipped))
        yield lambda: dst.copy_(torch.flip(src, axes))
        if not copies:
            yield from super()._assign(evolve(move, src=flipped), cast_first)


def _flipped_axes(array: Array) -> list[int]:
    return [axis for axis, stride in enumerate(array.strides) if stride < 0]
