from collections.abc import Sequence
from typing import Any

import numpy as np

from memory.common.checks import Array, Ints

VERSION: tuple[int, int]

def open_capsule(
    capsule: object, /
) -> tuple[object, int, tuple[int, int], tuple[int, int, int], Ints, Ints | None, int]: ...
def make_capsule(
    owner: object,
    address: int,
    device: tuple[int, int],
    dtype: tuple[int, int, int],
    dims: Ints,
    strides: Ints,
    flags: int | None,
    /,
) -> object: ...
def address_of(x: Array, /) -> int: ...
def array_at(
    address: int, dims: Sequence[int], strides: Sequence[int], owner: object, readonly: bool, /
) -> Array: ...
def host_array(x: object, dtypes: dict[tuple[int, int, int], np.dtype[Any]], /) -> Array | None: ...
def measure(
    dims: Ints, steps: Ints, itemsize: int, /
) -> tuple[Ints, int, tuple[int, int]] | None: ...
def span_of(x: Array, first: int, end: int, /) -> Array | None: ...
def allocate(nbytes: int, alignment: int, zeroed: bool, /) -> Array: ...
