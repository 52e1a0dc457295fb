"""Format tags: `aBcd16b`, and the domain forms such as `nChw16c`.

A tag lists the dims outermost first, blocked ones in capitals, and then the inner blocks.
"""

from __future__ import annotations

import functools
import re
import reprlib
from typing import TypeAlias

from memory.common.checks import MAX_BLOCKS, MAX_DIMS, Ints

Blocks: TypeAlias = tuple[tuple[int, int], ...]

LETTERS = "abcdefghijkl"

_BLOCK = r"([1-9][0-9]{0,17})([a-z])"
_TAG = re.compile(rf"([a-zA-Z]{{1,{MAX_DIMS}}})((?:{_BLOCK}){{0,{MAX_BLOCKS}}})")

# Each alphabet spells its dims in logical order. The letters of a tag say which one it uses.
_ALPHABETS = {
    frozenset(alphabet): alphabet
    for alphabet in (
        *(head + space for head in ("nc", "oi", "goi") for space in ("", "w", "hw", "dhw")),
        *("x", "chw", "cdhw", "tn", "tnc", "ldnc", "ldio", "ldgo", "ldigo"),
        *(LETTERS[:rank] for rank in range(1, MAX_DIMS + 1)),
    )
}

# oneDNN gives these names to layouts that their letters do not spell.
_MISNOMERS = {
    "OhwI24o": "Ohwi24o",
    "OhwI32o": "Ohwi32o",
    "gOhwI24o": "gOhwi24o",
    "gOhwI32o": "gOhwi32o",
    "gIOhw2i8o16i2o": "gOIhw2i8o16i2o",
    "gIOdhw2i8o16i2o": "gOIdhw2i8o16i2o",
}


#: What NumPy and PyTorch call their layouts.
NAMES = (
    "C",
    "F",
    "contiguous",
    "contiguous_format",
    "channels_last",
    "channels_last_3d",
    "preserve_format",
)
_SOME_NAMES = "'contiguous', 'channels_last', 'C' and 'F'"


def name_of(layout: object) -> str | None:
    """A layout's tag or name, if it is a string or one of PyTorch's memory formats."""
    if isinstance(layout, str):
        return layout
    return str(layout).removeprefix("torch.") if type(layout).__name__ == "memory_format" else None


def tag_for(name: str, rank: int) -> str:
    """The tag for one of the `NAMES`. Any other `name` is a tag itself."""
    if name not in NAMES:
        return name
    letters = LETTERS[:rank]
    if name in ("C", "contiguous", "contiguous_format"):
        return letters
    if name == "F":
        return letters[::-1]
    if name == "preserve_format":
        raise ValueError("preserve_format needs a tensor to follow, as reorder's dst_layout has")
    if rank == 5 or (rank, name) == (4, "channels_last"):
        return f"a{letters[2:]}b"
    remedy = ": say 'hwc' for an image, or 'nwc' for a batch" if rank == 3 else ""
    raise ValueError(f"{name} is for a batch of images or volumes, not for {rank} dims{remedy}")


@functools.lru_cache(maxsize=1024)
def parse_tag(tag: str) -> tuple[Ints, Blocks]:
    """The dims outermost first, and the inner blocks."""
    match = _TAG.fullmatch(_MISNOMERS.get(tag, tag.lower() if tag.isupper() else tag))
    if not match:
        raise ValueError(
            f"tag {reprlib.repr(tag)} is not 1 to {MAX_DIMS} letters and then up to "
            f"{MAX_BLOCKS} blocks, as in 'aBcd16b' or 'nChw16c', nor one of {_SOME_NAMES}"
        )
    head, letters = match[1], match[1].lower()
    if len(set(letters)) < len(letters):
        raise ValueError(f"tag {tag!r} names dim {max(letters, key=letters.count)!r} twice")
    alphabet = _ALPHABETS.get(frozenset(letters))
    if alphabet is None:
        raise ValueError(
            f"tag {tag!r} is no order of {LETTERS[: len(letters)]!r}, nor of a domain's letters "
            f"(such as 'nchw', 'goihw' or 'tnc'), nor one of {_SOME_NAMES}"
        )
    blocks = re.findall(_BLOCK, match[2])
    capitals = {letter.lower() for letter in head if letter.isupper()}
    if odd := capitals ^ {letter for _, letter in blocks}:
        hint = "" if blocks else f". With no blocks, write {letters!r}"
        raise ValueError(f"tag {tag!r}: dim {min(odd)!r} needs both a capital and a block{hint}")
    return (
        tuple(map(alphabet.index, letters)),
        tuple((alphabet.index(letter), int(size)) for size, letter in blocks),
    )


def spell_tag(order: Ints, blocks: Blocks) -> str:
    """The inverse of `parse_tag`, in the letters `abc`."""
    blocked = {dim for dim, _ in blocks}
    head = "".join(LETTERS[dim].upper() if dim in blocked else LETTERS[dim] for dim in order)
    return head + "".join(f"{size}{LETTERS[dim]}" for dim, size in blocks)
