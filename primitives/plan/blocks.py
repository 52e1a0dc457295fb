"""GGUF's blocks, as data: where the bits of each number lie. One more type is one more entry."""

from __future__ import annotations

from typing import NamedTuple


class Bits(NamedTuple):
    """`width` bits of a block's `byte`, from `shift` up, which go into a number from `place` up."""

    byte: int
    shift: int
    width: int
    place: int = 0


class Field(NamedTuple):
    """Small integers. Each has bits in one or two `parts`, and `bias` is taken from it."""

    parts: tuple[tuple[Bits, ...], ...]
    bias: int = 0
    signed: bool = False

    @property
    def size(self) -> int:
        return len(self.parts[0])


class Block(NamedTuple):
    """An element is `code * d + m`, or with scales and mins `code * (d * scale) - m * min`."""

    nbytes: int
    codes: Field
    #: The bytes at which those two f16 lie.
    d: int = 0
    m: int | None = None
    #: Each of these serves an equal share of the codes.
    scales: Field | None = None
    mins: Field | None = None


def _runs(start: int, count: int, width: int, run: int, place: int = 0) -> tuple[Bits, ...]:
    """A run of numbers takes the low bits of as many bytes, and the next run the next bits."""
    turns = 8 // width
    return tuple(
        Bits(start + i // (run * turns) * run + i % run, i // run % turns * width, width, place)
        for i in range(count)
    )


def _six_bits(start: int, shift: int) -> Field:
    """Four have a byte each. The others have half of a byte, and what those four leave."""
    low = [Bits(start + i, 0, 6) for i in range(4)] + [Bits(12 + i, shift, 4) for i in range(4)]
    high = [Bits(start, 0, 0)] * 4 + [Bits(start + i, 6, 2, 4) for i in range(4)]
    return Field((tuple(low), tuple(high)))


_Q2_K, _Q4_K = _runs(0, 32, 4, 16), (_six_bits(4, 0), _six_bits(8, 4))

BLOCKS = {
    "q8_0": Block(34, Field((_runs(2, 32, 8, 1),), signed=True)),
    "q4_0": Block(18, Field((_runs(2, 32, 4, 16),), 8)),
    "q4_1": Block(20, Field((_runs(4, 32, 4, 16),)), 0, 2),
    "q5_0": Block(22, Field((_runs(6, 32, 4, 16), _runs(2, 32, 1, 1, 4)), 16)),
    "q5_1": Block(24, Field((_runs(8, 32, 4, 16), _runs(4, 32, 1, 1, 4))), 0, 2),
    "q2_k": Block(
        84, Field((_runs(16, 256, 2, 32),)), 80, 82, Field((_Q2_K[:16],)), Field((_Q2_K[16:],))
    ),
    "q3_k": Block(
        110,
        Field((_runs(32, 256, 2, 32), _runs(0, 256, 1, 32, 2)), 4),
        108,
        scales=Field((_runs(96, 16, 4, 8), _runs(104, 16, 2, 4, 4)), 32),
    ),
    "q4_k": Block(144, Field((_runs(16, 256, 4, 32),)), 0, 2, *_Q4_K),
    "q5_k": Block(176, Field((_runs(48, 256, 4, 32), _runs(16, 256, 1, 32, 4))), 0, 2, *_Q4_K),
    "q6_k": Block(
        210,
        Field((_runs(0, 256, 4, 64), _runs(128, 256, 2, 32, 4)), 32),
        208,
        scales=Field((_runs(192, 16, 8, 1),), signed=True),
    ),
}
