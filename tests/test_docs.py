"""The manual's examples run, and its links lead somewhere."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.cpu.processes import run
from tests.devices.support import device_engine

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
#: The modules that a page may import although the tests do not require them.
EXTRAS = {
    "cuda",
    "cupy",
    "dask",
    "distributed",
    "dpctl",
    "einops",
    "gguf",
    "jax",
    "onnx",
    "pandas",
    "safetensors",
    "torch",
}


def program(page):
    """The page with all but its Python blocks blanked, so that a traceback has its line numbers."""
    parts = re.split(r"(?ms)^```python(\n.*?)^```", PAGES[page])
    return "".join(part if i % 2 else "\n" * part.count("\n") for i, part in enumerate(parts))


# tests/embedding/test_porting.py runs that page, and then checks its tables.
@pytest.mark.parametrize("page", [p for p in PAGES if program(p).strip() and "porting" not in p])
def test_the_examples_run(page, tmp_path):
    source = program(page)
    imported = set(re.findall(r"(?m)^\s*(?:from|import) (\w+)", source))
    if missing := [name for name in sorted(imported & EXTRAS) if not find_spec(name)]:
        pytest.skip(f"needs {', '.join(missing)}")
    if 'get_engine("sycl")' in source:
        device_engine("sycl")
    # A process of its own, since examples register implementations, set threads and write files.
    script = tmp_path / f"{Path(page).stem}_page.py"
    script.write_text(source)
    run(
        f"import os, runpy; os.chdir({str(tmp_path)!r})",
        f"runpy.run_path({script.name!r}, run_name='__main__')",
        PYTHONPATH=str(ROOT),
    )


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", PAGES[page])
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [x for x in targets if not (ROOT / page).parent.joinpath(x).exists()] == []
