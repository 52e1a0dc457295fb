"""A picture says what the offset function says."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from memory import MemoryDesc
from primitives import testing
from tests import model

IMAGES = Path(__file__).parents[2] / "docs" / "images"
PICTURED = {
    "nchw": MemoryDesc((1, 3, 2, 4), "f32", "nchw"),
    "nhwc": MemoryDesc((1, 3, 2, 2), "f32", "nhwc"),
    "nChw4c": MemoryDesc((1, 6, 2, 2), "f32", "nChw4c"),
    "AB2b4a2b": MemoryDesc((6, 3), "s8", "AB2b4a2b"),
    "window": MemoryDesc((4, 8), "f32").submemory((3, 4), (1, 2)),
}
DESCS = [desc for op in testing.problems(count=40) for desc in op.srcs[:2] if desc.size]


def cells(text):
    """Each cell's offset and label, read as a person would."""
    _, header, *rows = text.splitlines()
    shifts = [int(word) for word in header.split()]
    for row in rows:
        start, *labels = re.sub(r"[][]|\.\.\.|gap of \d+", " ", row).split() or [None]
        if labels:
            yield from zip([int(start) + shift for shift in shifts], labels, strict=True)


def test_each_cell_lies_where_the_picture_says():
    for desc in DESCS:
        offsets, padded = model.offsets(desc), model.offsets(desc, padded=True)
        padding = padded[tuple(np.indices(padded.shape))]
        padding[tuple(map(slice, desc.dims))] = -1
        found = list(cells(desc.draw()))
        for offset, label in found:
            if label == "pad":
                assert offset in padding
            else:
                assert offsets[tuple(map(int, label.split(",")))] == offset
        assert "..." in desc.draw() or len(found) == padded.size


def test_the_svg_shows_the_same_cells():
    for desc in DESCS:
        picture = ElementTree.fromstring(desc.svg())
        labels = [e.text for e in picture if e.get("text-anchor") == "middle"]
        shown = [label for label in labels if label != "..." and label[0] != "+"]
        assert shown == [label for _, label in cells(desc.draw())]


def test_blocks_padding_and_gaps_are_marked():
    assert MemoryDesc((2, 3), "u8", "aB2b", offset=1).draw().splitlines() == [
        "2x3 u8 aB2b +1, padded to 2x4: 9 bytes",
        "      +0   +1   +2   +3",
        "  1 [0,0  0,1][0,2  pad]",
        "  5 [1,0  1,1][1,2  pad]",
    ]
    assert PICTURED["window"].draw().count("gap of 4") == 2
    assert PICTURED["nChw4c"].svg().count('fill="none"') == 8


@pytest.mark.parametrize(
    "desc",
    [
        MemoryDesc((2**58,), "u8"),
        MemoryDesc((20,) * 12, "u8"),
        MemoryDesc((5, 3), "f32", "Ab1000000007a"),
        MemoryDesc((0, 3), "f32", "aB4b"),
        MemoryDesc((1,), "f32"),
    ],
    ids=str,
)
def test_any_tensor_gives_a_small_picture(desc):
    assert len(desc.draw()) < 5_000
    assert len(desc._repr_svg_()) < 100_000
    assert ElementTree.fromstring(desc._repr_svg_())[0].text.startswith(str(desc))


@pytest.mark.parametrize("name", PICTURED)
def test_the_manuals_pictures_are_current(name):
    assert (IMAGES / f"layout-{name}.svg").read_text() == PICTURED[name].svg()
