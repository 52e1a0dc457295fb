"""The machine that a measurement belongs to."""

import os
import platform
import re
from pathlib import Path


def core_count() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cpu_field(name: str) -> str:
    """A field of Linux's description of the processor, or nothing."""
    found = re.search(rf"^{name}\s*: (.*)$", _read(Path("/proc/cpuinfo")), re.MULTILINE)
    return found[1] if found else ""


def describe() -> str:
    processor = cpu_field("model name") or platform.processor() or platform.machine()
    if family := cpu_field("cpu family"):  # a virtual machine's model name says little
        processor += f" (family {family}, model {cpu_field('model')})"
    caches = [
        f"L{_read(cache / 'level')} {_read(cache / 'size')}"
        for cache in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"))
        if _read(cache / "type") != "Instruction"
    ]
    software = [platform.system(), f"Python {platform.python_version()}"]
    return ", ".join([processor, f"{core_count()} cores", *caches, *software])


def _read(path: Path) -> str:
    return path.read_text().strip() if path.exists() else ""
