"""The indexed loop, which repeats the nests that read source 0 once for each index in source 1."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memory import DataType
from memory.common.checks import Array
from memory.geometry.layout import place

#: The source that the indexed nests read, and the one that holds the indices.
MOVED, INDICES = 0, 1


class Walk(NamedTuple):
    """How an offset, or a column of the parameters, follows an index or else that index's place."""

    by_value: bool
    #: The weight and the stride of each digit, lowest first.
    digits: tuple[tuple[int, int], ...]

    def loops(self, indexing: Indexing) -> Iterator[tuple[int, int]]:
        """The size and the stride of each digit, for whole blocks."""
        ends = [weight for weight, _ in self.digits[1:]]
        ends.append(indexing.size if self.by_value else indexing.count)
        for (weight, stride), end in zip(self.digits, ends, strict=True):
            yield -(-end // weight), stride


class Indexing(NamedTuple):
    """Each index is below `size`. A negative one counts from the end, unless it `skips`.

    Of equal indices that lead the destination, the last one counts.
    """

    count: int  # type: ignore[assignment]
    #: The bytes from one index to the next.
    stride: int
    dtype: DataType
    size: int
    skips: bool
    #: For the source's offset, the destination's, and the columns of their scales.
    walks: tuple[Walk, Walk, Walk, Walk]

    def shifts(self, indices: Array) -> list[list[int]]:
        """What each index that counts adds to those four. A bad one is an `IndexError`."""
        values = indices.astype(np.int64)
        if (bad := (values >= self.size) | ((values < -self.size) & (not self.skips))).any():
            raise bad_index(int(bad.argmax()), int(values[bad.argmax()]), self.size)
        taken = [
            (i, x % self.size) for i, x in enumerate(values.tolist()) if x >= 0 or not self.skips
        ]
        return [
            [place(pair[by_value], digits) for by_value, digits in self.walks] for pair in taken
        ]

    def __str__(self) -> str:
        return f"for each of {self.count} indices into {self.size}"


def bad_index(place: int, value: int, size: int) -> IndexError:
    """The native code has the same words."""
    return IndexError(f"index {value} at place {place} is out of bounds for an axis of size {size}")
