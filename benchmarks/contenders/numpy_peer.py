"""NumPy, with `out=`."""

from functools import partial
from operator import setitem

import numpy as np

from benchmarks.contenders.array_library import ArrayLibrary, Step
from benchmarks.problem import Array


class NumPy(ArrayLibrary[Array]):
    def __init__(self, threads: int | None) -> None:
        self.version = f"NumPy {np.__version__}"

    def wrap(self, array: Array) -> Array:
        return array

    def concatenate(self, srcs: list[Array], axis: int, dst: Array) -> Step:
        if all(np.can_cast(src.dtype, dst.dtype, "same_kind") for src in srcs):
            return partial(np.concatenate, srcs, axis, dst)  # keywords would cost time
        return partial(np.concatenate, srcs, axis, dst, casting="unsafe")

    def copy(self, src: Array, dst: Array) -> Step:
        return partial(setitem, dst, ..., src)

    def multiply(self, src: Array, scale: Array, dst: Array) -> Step:
        return partial(np.multiply, src, scale, dst, dtype=dst.dtype)

    def round_and_clip(self, values: Array, low: int, high: int) -> list[Step]:
        return [partial(np.rint, values, values), partial(values.clip, low, high, values)]

    def zero(self, dst: Array) -> Step:
        return partial(dst.fill, 0)
