"""One thread in a worker of PyTorch's `DataLoader`, as PyTorch itself has there."""

from __future__ import annotations

import os
import sys

from primitives.engines.cpu import _tensor_primitives as native


def follow_data_loaders() -> None:
    """A worker announces itself to nobody, so each process asks when it first needs its limit."""
    native.ask_if_worker(_is_worker)
    os.register_at_fork(after_in_child=_ask_anew)


def _ask_anew() -> None:
    if not _is_worker():  # A worker's own child keeps the limit that the user may have set there.
        native.ask_if_worker(_is_worker)


def _is_worker() -> bool | None:
    """None while a spawned process is loading its script and its task, when it cannot yet tell."""
    if getattr(_call("multiprocessing", "current_process"), "_inheriting", False):
        return None
    return _call("torch.utils.data", "get_worker_info") is not None


def _call(module: str, function: str) -> object:
    """None unless something else has imported the module."""
    return getattr(sys.modules.get(module), function, lambda: None)()
