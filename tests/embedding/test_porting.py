"""Each row of the porting page's tables is evaluated, after the page's code."""

import re
from pathlib import Path

import numpy as np
import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "porting.md").read_text()
ROWS = [
    line.strip("| ").split(" | ")
    for line in PAGE.splitlines()
    if line.startswith("|") and not line.endswith(("| Gives |", "| --- |"))
]


@pytest.fixture(scope="module")
def page():
    names = {}
    exec("".join(re.findall(r"(?s)```python\n(.*?)```", PAGE)), names)
    return names


@pytest.mark.parametrize(("theirs", "here", "gives"), ROWS, ids=[row[0] for row in ROWS])
def test_row(page, theirs, here, gives):
    assert eval(here.strip("`"), page) == eval(gives.strip("`"), page), theirs


def test_quantized_concat_is_within_a_step_of_tensorflows_formula(page):
    rng, stored = np.random.default_rng(0), np.arange(256, dtype=np.uint8)

    def rounded(x):
        return np.sign(x) * np.floor(np.abs(x) + 0.5)

    for _ in range(50):
        mins = rng.uniform(-5, 2, 3)
        maxes = mins + rng.uniform(6, 9, 3)
        got, low, high = page["quantized_concat"](0, [stored] * 3, mins, maxes)
        steps, step = (maxes - mins)[:, None] / 255, (high - low) / 255
        real = (rounded(mins[:, None] / steps) + stored) * steps
        expected = np.clip(rounded(real / step) - rounded(low / step), 0, 255).ravel()
        assert np.abs(got - expected).max() <= 1
        assert np.mean(got != expected) < 0.01
