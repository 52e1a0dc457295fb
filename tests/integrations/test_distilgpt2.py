"""The example, on the real model."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "distilgpt2.py"


@pytest.mark.skipif(os.environ.get("PRIMITIVES_TEST_HUB") != "1", reason="downloads a model")
def test_the_cache_grows_through_the_library_and_the_logits_stay_equal():
    pytest.importorskip("transformers")
    command = [sys.executable, EXAMPLE, "--tokens=4"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    # Keys and values, in 6 layers, for each token after the first.
    assert int(re.search(r"ran (\d+) concats", printed)[1]) >= 2 * 6 * 3
    assert "to the bit" in printed
