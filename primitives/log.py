"""The logger `primitives`, which reports at level DEBUG. `PRIMITIVES_VERBOSE=1` prints it."""

from __future__ import annotations

import logging
import os
import time

import numpy as np

logger = logging.getLogger("primitives")
#: Whether the logger listens. Hot paths test this flag, and do nothing else while it is False.
on = False


class _Levels(dict[int, bool]):
    """The logger's cache of levels, which `logging` clears whenever any level changes.

    That keeps `on` up to date. Asking `isEnabledFor` instead would slow a tiny call by a third.
    """

    def clear(self) -> None:
        global on
        super().clear()
        on = max(logger.getEffectiveLevel(), logger.manager.disable + 1) <= logging.DEBUG


def report(event: str, subject: object, detail: str) -> None:
    """One line. Its record also has `event` as an attribute, for filters."""
    logger.debug("%s %s: %s", event, subject, detail, extra={"event": event})


def report_result(function: str, result: object, start: float) -> None:
    """For a one-shot call that began at `start`. It may have run no primitive to report it."""
    if on and isinstance(result, np.ndarray):
        seconds = time.perf_counter() - start
        report(
            "execute",
            f"{function} into {result.shape} {result.dtype}",
            speed(result.nbytes, seconds),
        )


def speed(nbytes: int, seconds: float) -> str:
    """The bytes written, the time that they took, and the rate."""
    return f"{nbytes:,} bytes in {duration(seconds)}, {nbytes / max(seconds, 1e-9) / 1e9:.2f} GB/s"


def duration(seconds: float) -> str:
    """A time in the unit that suits it."""
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def _start() -> None:
    levels = vars(logger)["_cache"] = _Levels()
    levels.clear()
    if os.environ.get("PRIMITIVES_VERBOSE", "").lower() not in ("", "0", "false", "none", "off"):
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("primitives: %(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)


_start()
