"""How many threads the CPU engine may use."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import SupportsIndex

from memory.common.checks import integer
from primitives.engines.cpu import native


def get_num_threads() -> int:
    """The most threads that one execution on the CPU uses, the caller's included."""
    _follow_data_loader()
    return native.get_num_threads()


def set_num_threads(n: SupportsIndex) -> None:
    """Let each execution on the CPU use up to `n` threads. A small job uses fewer."""
    n = integer("n", n)
    if n < 1:
        raise ValueError(f"n is {n}, but the work takes 1 thread or more")
    _follow_data_loader()
    native.set_num_threads(min(n, native.MAX_THREADS))


def default_num_threads(root: Path = Path("/")) -> int:
    """The least of the CPUs that this process may run on, its quota, and `OMP_NUM_THREADS`."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1, *_quotas(root)]
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if outermost.isdecimal() and int(outermost):
        limits.append(int(outermost))
    return min(limits)


def _quotas(root: Path) -> Iterator[int]:
    """The CPU quota of this process's control group and of each above it, in either version."""
    base = root / "sys/fs/cgroup"
    # Version 1 names a folder for its controllers, in any order.
    mounts = [x for x in base.glob("*") if "cpu" in x.name.split(",")]
    for membership in _text(root / "proc/self/cgroup").split("\n"):
        controllers, _, path = membership.partition(":")[2].partition(":")
        if not path or (controllers and "cpu" not in controllers.split(",")):
            continue
        group = Path(path.lstrip("/"))
        for mount, level in product(mounts if controllers else [base], [group, *group.parents]):
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            words = [word for name in files for word in _text(mount / level / name).split()]
            if len(words) == 2 and words[0].isdecimal():
                yield math.ceil(int(words[0]) / int(words[1]))


def _text(file: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(file.read_bytes())
    return ""


#: Whether this process is a worker of PyTorch's `DataLoader`, once it can tell.
_is_worker: bool | None = None


def _follow_data_loader() -> None:
    """Drop to one thread in a worker, as PyTorch does. Nothing announces one, so it is asked."""
    global _is_worker
    if _is_worker is not None:
        return
    # A spawned process becomes a worker only after it has loaded its script and its task.
    if not getattr(_call("multiprocessing", "current_process"), "_inheriting", False):
        _is_worker = _call("torch.utils.data", "get_worker_info") is not None
        native.set_prelude(None)
        if _is_worker:
            native.set_num_threads(1)


def _call(module: str, function: str) -> object:
    """None unless something else has imported the module."""
    return getattr(sys.modules.get(module), function, lambda: None)()


def _ask_anew() -> None:
    global _is_worker
    if not _is_worker:  # A worker's own child keeps the limit that the user may have set there.
        _is_worker = None
        native.set_prelude(_follow_data_loader)


def _register_with_threadpoolctl() -> None:
    try:
        import threadpoolctl
    except ImportError:
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "tensor_primitives"
        filename_prefixes = ("_tensor_primitives",)
        check_symbols = ("tensor_primitives_get_num_threads",)

        def get_num_threads(self) -> int:
            return get_num_threads()

        def set_num_threads(self, n: int) -> None:
            set_num_threads(n)

        def get_version(self) -> None:
            return None

    threadpoolctl.register(Controller)


native.set_num_threads(min(default_num_threads(), native.MAX_THREADS))
_ask_anew()
os.register_at_fork(after_in_child=_ask_anew)
_register_with_threadpoolctl()
