"""Runs the tests of counted.py in a process in which every allocation is counted."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the counter wraps glibc's malloc")
def test_calls_allocate_no_more_than_they_promise(tmp_path):
    counter = tmp_path / "counter.so"
    flags = ["-std=c++20", "-O1", "-Wall", "-Werror", "-shared", "-fPIC", "-fno-builtin"]
    compile_ = ["c++", *flags, HERE / "allocation_counter.cpp", "-o", counter]
    subprocess.run(compile_, env=os.environ | {"LD_PRELOAD": ""}, check=True)
    environment = os.environ | {
        "LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {counter}",
        "PYTHONMALLOC": "malloc",  # So that Python's small objects count too.
        "PYTEST_ADDOPTS": "",
    }
    command = [sys.executable, "-m", "pytest", "-q", "--capture=sys", HERE / "counted.py"]
    command += ["-p", "no:cacheprovider", "--basetemp", tmp_path / "inner"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
