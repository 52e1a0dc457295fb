"""Who takes part. Each contender's module is imported only in its own process."""

import importlib
import os
from pathlib import Path

from benchmarks.contenders.base import Contender

_CLASSES = {
    "ours": "ours.Ours",
    "split": "ours.OursSplitting",
    "flat": "flat.FlatCopy",
    "numpy": "numpy_peer.NumPy",
    "torch": "torch_peer.PyTorch",
    "onednn": "onednn_peer.OneDnn",
}
NAMES = tuple(_CLASSES)
OURS = ("ours", "split")
PEERS = ("numpy", "torch", "onednn")


def load(name: str, threads: int | None = None) -> Contender:
    module, _, attribute = _CLASSES[name].partition(".")
    kind: type[Contender] = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
    return kind(threads)


def onednn_directory() -> Path:
    """The `lib` of the prefix that holds conda-forge's oneDNN."""
    default = Path(__file__).parents[2] / ".venv" / "onednn"
    return Path(os.environ.get("ONEDNN_PREFIX", default)).absolute() / "lib"


def environment(name: str) -> dict[str, str]:
    """What a contender's process needs from its very start."""
    # oneDNN needs its own C++ runtime, but NumPy would have loaded the system's older one by then.
    runtime = onednn_directory() / "libstdc++.so.6"
    return {"LD_PRELOAD": str(runtime)} if name == "onednn" and runtime.exists() else {}
