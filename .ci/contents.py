"""Checks that an sdist and a wheel hold what they must, and nothing else."""

import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

EXTENSIONS = {"memory/interop/_exchange.so", "primitives/engines/cpu/native/_tensor_primitives.so"}


def checked_out(*paths):
    """The files under `paths` that git does not ignore, less hidden ones."""
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", *paths]
    names = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    return {name for name in names.splitlines() if "/." not in name}


def differences(archive, found, expected):
    yield from (f"{archive} lacks {name}" for name in sorted(expected - found))
    yield from (f"{archive} should not hold {name}" for name in sorted(found - expected))


def main(sdist, wheel):
    packages = checked_out("memory", "primitives")
    with tarfile.open(sdist) as archive:
        found = {name.partition("/")[2] for name in archive.getnames()}
    rest = checked_out("docs", "examples", "CMakeLists.txt", "LICENSE", "README.md")
    faults = [*differences(sdist, found, packages | rest | {"PKG-INFO", "pyproject.toml"})]

    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
    found = {re.sub(r"^[^/]*(?=\.dist-info)|\.cpython-[^.]*", "", name) for name in names}
    metadata = {
        f".dist-info/{name}" for name in ("METADATA", "RECORD", "WHEEL", "licenses/LICENSE")
    }
    installed = {name for name in packages if not name.endswith((".cpp", ".hpp", ".txt"))}
    faults += differences(wheel, found, installed | EXTENSIONS | metadata)
    return "\n".join(faults) or 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
