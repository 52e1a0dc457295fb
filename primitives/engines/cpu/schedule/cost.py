"""What a pass over one tile costs, in counts that can be checked against its kernel."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from primitives.engines.cpu.schedule.processor import LINE

#: Loops on one side, each a stride and a size.
Rows: TypeAlias = list[tuple[int, int]]

#: L1 has so many ways, and addresses that are a multiple of a page apart share a set.
WAYS, PAGE = 8, 4096


class Cost(NamedTuple):
    """The first touch of the tensors' own lines is left out, since every candidate has it."""

    #: Lines that are touched again, or in the staging buffer. In L2 those count twice.
    lines: float = 0
    #: Loads and stores.
    moves: float = 0
    #: Shuffles, and in a conversion any other operation on a vector.
    shuffles: float = 0
    calls: float = 0
    #: Accesses that miss L1, because too many rows that are in use at once share their sets.
    conflicts: float = 0

    @property
    def cycles(self) -> float:
        """The one cost function."""
        lines, moves, shuffles, calls, conflicts = self
        return 0.6 * (lines + moves) + 0.4 * shuffles + 70 * calls + 5 * conflicts

    def __str__(self) -> str:
        terms = [f"{n:.0f} {name}" for name, n in zip(self._fields, self, strict=True) if n >= 0.5]
        return f"{self.cycles:.0f} cycles ({', '.join(terms)})"


def total(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))


def windows(rows: Rows, width: int, window: int) -> int:
    """How many loads of `window` bytes cover the rows, which have `width` bytes."""
    clusters = 1
    for stride, size in sorted([(abs(stride), size) for stride, size in rows]):
        if stride <= width or (stride < window and clusters == 1 and 2 * width <= window):
            width += (size - 1) * stride
        else:
            clusters *= size
    return clusters * -(-width // window)


def overflow(rows: Rows, most: int = 1 << 30) -> float:
    """The share of the first `most` rows that L1 cannot hold at once."""
    lines = sets = 1
    for stride, whole in reversed(rows):
        size, most = min(whole, most), -(-most // whole)
        if abs(stride) >= LINE:
            drift = min(stride % PAGE, -stride % PAGE)  # By less than a line, rows still collide.
            sets *= min(size, PAGE // max(math.gcd(stride, PAGE), LINE), 1 + drift * size // LINE)
            lines *= size
    return max(1 - WAYS * min(sets, PAGE // LINE) / lines, 0)
