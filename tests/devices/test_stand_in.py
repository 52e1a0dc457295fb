"""The CUDA engine on a stand-in for its driver, which proves nothing about ordering or speed."""

import subprocess
import sys
from pathlib import Path

from tests.devices import stand_in
from tests.devices.support import need

_FILES = "on_stand_in.py", "test_benchmark.py", "test_engine.py", "test_gpu.py", "test_kernel.py"
_ELSEWHERE = "sycl", "host", "test_torch", "a_torch", "callers_", "no_device", "cupy", "jax"
#: These cost the most, and `host` runs them on the same build of the kernel and the same tables.
_REPEATS = "each_path", "every_cast", "large_random", "cut_to_fit", "test_kit", "conformance"


def test_the_cuda_engines_tests_pass_on_the_stand_in(tmp_path):
    """A process has one driver, so they run in another."""
    need("nvrtc", "cuda.bindings")
    environment = stand_in.build(tmp_path) | {"PRIMITIVES_TEST_REQUIRE": "cuda"}
    files = [Path(__file__).with_name(name) for name in _FILES]
    chosen = " and ".join(f"not {word}" for word in _ELSEWHERE + _REPEATS)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files, "-k", chosen]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
