"""Where engines come from: the built-in ones and plug-ins, each imported on first use."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

from primitives.errors import EngineUnavailable

_GROUP = "primitives.engines"
_BUILT_IN = {
    "cpu": "primitives.engines.cpu.engine:CpuEngine",
    "reference": "primitives.engines.reference:ReferenceEngine",
    "cuda": "primitives.engines.device.cuda:CudaEngine",
    "sycl": "primitives.engines.device.sycl:SyclEngine",
}
_EXTRAS = ("cuda", "sycl")


def engine_names() -> list[str]:
    """The names of the built-in engines and the installed plug-ins. None is loaded to find out."""
    return list(dict.fromkeys([*_BUILT_IN, *sorted(_plug_ins())]))


def _plug_ins() -> dict[str, Callable[[], Any]]:
    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    return {point.name: point.load for point in entry_points(group=_GROUP)}


def load_engine(name: str, index: int, kind: type) -> Any:
    """A new engine of that `kind`. Whatever its module or its constructor raises is the reason."""
    if index < 0:
        raise ValueError(f"device is {index}, but must be 0 or more")
    if name in _BUILT_IN:
        find: Callable[[], Any] = functools.partial(pkgutil.resolve_name, _BUILT_IN[name])
    elif name in (plug_ins := _plug_ins()):
        find = plug_ins[name]
    else:
        raise EngineUnavailable(f"there is no engine {name!r}, only {', '.join(engine_names())}")
    try:
        engine = find()(index)
        if not isinstance(engine, kind):
            raise TypeError(f"its entry point returns {type(engine).__name__}, not an Engine")
    except EngineUnavailable:
        raise
    except (Exception, SystemExit) as error:
        reason = f"engine {name!r} failed to load: {type(error).__name__}: {error}"
        if name in _EXTRAS and isinstance(error, ImportError):
            reason += f". Run pip install 'tensor-primitives[{name}]'"
        raise EngineUnavailable(reason) from error
    return engine
