"""Run a command with a stand-in for NVIDIA's driver: `python -m tests.devices.stand_in COMMAND`.

cuda-bindings and NVRTC are the real ones. It proves nothing about ordering or speed.
With `STAND_IN_KERNELS=0` a launch does nothing, which leaves what a call costs the host.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from primitives.engines.device.source import THREADS
from tests.devices.host import build_kernel

#: Has the stand-in's path, in a process that runs on it.
VARIABLE = "STAND_IN_DRIVER"


def build(folder):
    """The environment of a process that finds the stand-in, which is built in `folder`."""
    for indexed in False, True:
        build_kernel(folder, indexed)
    source, library = Path(__file__).with_suffix(".cpp"), folder / "libcuda.so.1"
    flags = ["-std=c++20", "-O1", "-Wall", "-Werror", "-shared", "-fPIC"]
    constants = f'-DFOLDER="{folder}"', f"-DTHREADS={THREADS}"
    subprocess.run(["g++", *flags, *constants, source, "-o", library], check=True)
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return os.environ | {"LD_LIBRARY_PATH": path, VARIABLE: str(library)}


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as name:
        sys.exit(subprocess.run(sys.argv[1:], env=build(Path(name))).returncode)
