"""What a pass over one tile costs, in counts that can be checked against its kernel."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from primitives.engines.cpu.schedule.processor import LINE
from primitives.plan import Loop
from primitives.plan.loops import new

#: L1 has so many ways, and addresses that are a multiple of a page apart share a set.
WAYS, PAGE = 8, 4096


class Cost(NamedTuple):
    """The first touch of the tensors' own lines is left out, since every candidate has it."""

    cycles: float = 0
    #: Lines that are touched again, or in the staging buffer. In L2 those count twice.
    lines: float = 0
    #: Loads and stores.
    moves: float = 0
    #: Shuffles, and in a conversion any other operation on a vector.
    shuffles: float = 0
    calls: float = 0
    #: Accesses that miss L1, because too many rows that are in use at once share their sets.
    conflicts: float = 0

    def __str__(self) -> str:
        terms = [f"{n:.0f} {name}" for name, n in zip(self._fields, self, strict=True) if n >= 0.5]
        return f"{self.cycles:.0f} cycles ({', '.join(terms[1:])})"


def priced(lines: float, moves: float, shuffles: float, calls: float, conflicts: float = 0) -> Cost:
    """The one cost function."""
    cycles = 0.6 * (lines + moves) + 0.3 * shuffles + 100 * calls + 10 * conflicts
    return new(Cost, (cycles, lines, moves, shuffles, calls, conflicts))


def total(costs: Iterable[Cost]) -> Cost:
    return new(Cost, map(sum, zip(*costs, strict=True)))


def windows(rows: list[tuple[int, int]], width: int, window: int) -> int:
    """How many loads of `window` bytes cover runs of `width`, under these strides and sizes."""
    clusters = 1
    for stride, size in sorted(rows):
        if stride <= width or (stride < window and clusters == 1 and 2 * width <= window):
            width += (size - 1) * stride
        else:
            clusters *= size
    return clusters * -(-width // window)


def overflow(loops: Sequence[Loop], side: int, most: int = 1 << 30) -> float:
    """The share of the first `most` rows on one side that L1 cannot hold at once."""
    lines = sets = 1
    for loop in reversed(loops):
        stride, size = loop[side], loop.size if loop.size < most else most
        most = -(-most // size)
        if size > 1 and not -LINE < stride < LINE:
            sets *= min(size, PAGE // math.gcd(stride, PAGE))
            lines *= size
    held = WAYS * (sets if sets < PAGE // LINE else PAGE // LINE) / lines
    return 0 if held >= 1 else 1 if sets == 1 and held <= 0.5 else 1 - held  # One set thrashes.
