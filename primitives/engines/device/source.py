"""The kernel's text, and the constants that it shares with Python."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from importlib import resources

from primitives.plan.terms import Operation

WARP, WARPS = 32, 8
THREADS = WARP * WARPS
#: The units that a thread has in flight. A warp's are a chunk.
UNITS = 4
CHUNK = WARP * UNITS
#: The widest unit, in bytes.
WIDEST = 16
#: A block's shared memory: one widest chunk for each warp.
STAGE_BYTES = WARPS * CHUNK * WIDEST
#: The fixed parts of the records in a table.
TABLE_WORDS, GROUP_WORDS, MOVE_WORDS, SHAPE_WORDS, LOOP_WORDS = 2, 6, 6, 6, 4


class Space(enum.IntEnum):
    """Where one side of a move is."""

    #: In device memory, on a multiple of the unit's width.
    ALIGNED = 0
    #: In device memory, off that alignment.
    LOOSE = 1
    STAGE = 2
    #: In the table, for a fill.
    CONSTANT = 3


class Arithmetic(enum.IntEnum):
    """How a move converts. A kernel that is built for one can also do those before it."""

    NO_ARITHMETIC = 0
    IN_INTEGERS = 1
    IN_F32 = 2
    IN_F64 = 3


class Kind(enum.IntEnum):
    """With its size, how an element is coded."""

    UNSIGNED = 0
    SIGNED = 1
    FLOAT = 2
    BF16 = 3
    F16 = 4
    F8_E4M3 = 5
    F8_E5M2 = 6


#: The builds of the kernel. Copies get the fewest registers, and only f64 needs a device's fp64.
VARIANTS = Arithmetic.NO_ARITHMETIC, Arithmetic.IN_F32, Arithmetic.IN_F64

_CONSTANTS = {
    "WARP": WARP,
    "WARPS": WARPS,
    "THREADS": THREADS,
    "UNITS": UNITS,
    "STAGE_BYTES": STAGE_BYTES,
    "TABLE_WORDS": TABLE_WORDS,
    "GROUP_WORDS": GROUP_WORDS,
    "MOVE_WORDS": MOVE_WORDS,
    "SHAPE_WORDS": SHAPE_WORDS,
    "LOOP_WORDS": LOOP_WORDS,
    **Space.__members__,
    **Arithmetic.__members__,
    **Kind.__members__,
    **{f"TERM_{name}": value for name, value in Operation.__members__.items()},
}
_FILES = "dialect.h", "units.h", "codecs.h", "convert.h", "indices.h", "main.h"


def entry_point(capacity: int) -> str:
    """The name of the kernel whose table has `capacity` bytes."""
    return f"run{capacity}"


def kernel_source(variant: Arithmetic, capacities: Iterable[int], indexed: bool = False) -> str:
    """One text for NVRTC and for OpenCL C. It holds no shape, type or scale."""
    constants = {**_CONSTANTS, "ARITHMETIC": variant, "INDEXED": indexed}
    folder = resources.files(__package__) / "code"
    return "\n".join(
        [
            *(f"#define {name} {value:d}" for name, value in constants.items()),
            *((folder / name).read_text("utf-8") for name in _FILES),
            *(f"DEFINE_KERNEL({capacity})" for capacity in capacities),
        ]
    )
