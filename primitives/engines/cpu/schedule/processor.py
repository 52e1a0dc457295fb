"""What the scheduler needs to know of the processor."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import NamedTuple

from primitives.engines.cpu import native

LINE = 64
ISAS = ("portable", "avx2", "avx512")

#: A larger last level serves dozens of cores, and each little faster than memory does.
_CROWDED, _SHARE = 48 << 20, 20 << 20
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


class Figures(NamedTuple):
    """How the scheduler copies plain runs. The one-shot concat is given the same."""

    #: Up to this many runs in all go row by row, since no choice saves what it costs to make.
    few_runs: int
    #: So do runs of these bytes on average, by their number in a row. The last is for any more.
    long_runs: tuple[int, ...]
    #: Shorter runs take turns, each for the rows of so many bytes.
    row_block: int
    #: A job that reads and writes more than this would not leave its result in the cache anyway.
    streaming: int


class Processor(NamedTuple):
    """An instruction set, and the bytes of the data caches that one core sees."""

    isa: str
    l1: int = 32 << 10
    l2: int = 1 << 20
    last_level: int = 16 << 20

    @property
    def vector(self) -> int:
        """The bytes of a vector."""
        return 16 << ISAS.index(self.isa)

    @property
    @functools.cache  # noqa: B019, since there are few processors.
    def figures(self) -> Figures:
        splices = self.isa == "avx512"  # Its masks join short runs into whole lines.
        row_block = self.l1 // (2 if splices else 8)
        # Among as few runs as the prefetcher follows a line will do. Each further one adds bytes.
        few, each = (native.FEW_STREAMS, LINE) if splices else (16, 6)
        long = [LINE if n <= few else min(n * each, 4 * LINE) for n in range(64)]
        streaming = _SHARE if self.last_level > _CROWDED else self.last_level * 7 // 8
        return Figures(256, tuple(long), row_block, streaming)


def detect(caches: Path = _CACHES) -> Processor:
    """This processor, held to the instruction set that `PRIMITIVES_MAX_ISA` names."""
    cap = os.environ.get("PRIMITIVES_MAX_ISA") or ISAS[-1]
    if cap.lower() not in ISAS:
        raise ValueError(f"PRIMITIVES_MAX_ISA is {cap!r}, but must be one of {', '.join(ISAS)}")
    isa = native.ISAS[: ISAS.index(cap.lower()) + 1][-1]
    sizes = {
        int((size.parent / "level").read_text()): int(size.read_text().rstrip("K\n")) << 10
        for size in caches.glob("index*/size")
        if (size.parent / "type").read_text().strip() != "Instruction"
    }
    if not (sizes.get(1) and sizes.get(2)):
        return Processor(isa)
    return Processor(isa, sizes[1], sizes[2], max(sizes.values()))
