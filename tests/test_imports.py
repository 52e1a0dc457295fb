"""Imports run one way."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("memory", "primitives")
    for path in sorted(ROOT.glob(f"{package}/**/*.py"))
}
#: From the bottom up. A module may import from its own part, and from any on a lower level.
LEVELS = [
    {"memory"},
    {"errors"},
    {"plan"},
    {"the base classes"},
    {"ops", "engines"},
    {"oneshot", "testing"},
    {"the public names"},
    {"integrations", "cli"},
    {"__main__"},
]
LEVEL = {part: level for level, parts in enumerate(LEVELS) for part in parts}


def part_of(module):
    package, *inner = module.split(".")
    if package == "memory":
        return package
    if not inner:
        return "the public names"
    return inner[0] if inner[0] in LEVEL else "the base classes"


def imports(module):
    """The project's modules that it imports, be it only in a function or for its annotations."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            members = [f"{node.module}.{alias.name}" for alias in node.names]
            names = [member if member in FILES else node.module for member in members]
        yield from (name for name in names if name.split(".")[0] in FILES)


@pytest.mark.parametrize("part", sorted(LEVEL))
def test_a_part_imports_only_from_below(part):
    modules = [module for module in FILES if part_of(module) == part]
    assert modules
    upward = [
        f"{module} imports {name}"
        for module in modules
        for name in imports(module)
        if part_of(name) != part and LEVEL[part_of(name)] >= LEVEL[part]
    ]
    assert upward == []
