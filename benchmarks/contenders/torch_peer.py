"""PyTorch in eager mode, with `out=`."""

from functools import partial

import torch
from torch import Tensor

from benchmarks.contenders.array_library import ArrayLibrary, Step
from benchmarks.problem import Array


class PyTorch(ArrayLibrary[Tensor]):
    def __init__(self, threads: int | None) -> None:
        if threads:
            torch.set_num_threads(threads)
        self.version = f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads"

    def wrap(self, array: Array) -> Tensor:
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
