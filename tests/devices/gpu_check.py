"""What `make gpu-check` runs. Every part runs, whatever becomes of the others."""

import argparse
import os
import re
import signal
import subprocess
import sys
import threading
import time


def _tests(*names, where="not sycl and not host"):
    return ["-m", "pytest", "-q", "-rfEs", *(f"tests/devices/{x}.py" for x in names), "-k", where]


#: Python's arguments. Each part has a process, since a kernel's fault ruins its context for good.
PARTS = {
    "start": ["-m", "benchmarks.gpu", "tiny"],
    "engine": _tests("test_engine", "test_benchmark"),
    "graphs": _tests("test_gpu", where="not torch and not cupy and not jax"),
    "exchange": _tests("test_gpu", where="torch or cupy or jax"),
    "torch": _tests("test_gpu_torch"),
    "kernel": _tests("test_kernel", where="not sycl and not host and not conformance"),
    "conformance": _tests("test_kernel", where="conformance and cuda"),
    "calls": ["-m", "benchmarks.gpu_calls"],
    "benchmark": ["-m", "benchmarks.gpu"],
    "builds": _tests("test_nvrtc"),
}


def run(arguments, limit):
    """Whether a part passed, and its last word. Its output goes by as it comes."""
    command, last, expired = [sys.executable, "-u", *arguments], "", threading.Event()
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    # A group, since a part's own children would keep the pipe open.
    with subprocess.Popen(command, **merged, process_group=0) as process:
        timer = threading.Timer(limit, lambda: (expired.set(), _end(process)))
        timer.start()
        try:
            for line in process.stdout:
                print(line, end="", flush=True)
                last = line.strip() if line[:1].strip() else last
            process.wait()
        finally:
            timer.cancel()
            _end(process)
    if process.returncode < 0:
        signalled = f"ended by {signal.Signals(-process.returncode).name}"
        last = f"stopped after {limit:g} s" if expired.is_set() else signalled
    return process.returncode == 0, last


def _end(process):
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)


def main(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.devices.gpu_check", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="PATTERN", help="the benchmark's problems")
    parser.add_argument("--parts", nargs="*", choices=PARTS, help="by default all")
    parser.add_argument("--limit", type=float, default=900, help="the seconds that a part may take")
    options = parser.parse_args(arguments)
    report, failures = [], 0
    for name in options.parts or PARTS:
        print(f"\n== {name}", flush=True)
        start = time.monotonic()
        passed, last = run(PARTS[name] + options.only * (name == "benchmark"), options.limit)
        verdict = "FAILED" if not passed else "skipped" if re.match(r"\d+ skipped", last) else "ok"
        failures += not passed
        report.append(f"{name:12} {verdict:7} {time.monotonic() - start:4.0f} s  {last}")
    print(f"\n== {failures} of {len(report)} parts failed", *report, sep="\n")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
