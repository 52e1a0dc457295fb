"""What stored values mean."""

from __future__ import annotations

import math
import reprlib
from typing import Any, SupportsIndex, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from memory.checks import integer

Values: TypeAlias = float | tuple[float, ...]


@attrs.frozen(init=False, getstate_setstate=False)
class Quantization:
    """real = (stored - zero_point) * scale.

    With `axis`, the scale and the zero point may each have one value for every index along it.
    A zero point may be fractional, or lie outside the stored type.
    """

    scale: Values
    zero_point: Values
    axis: int | None

    def __init__(
        self,
        scale: npt.ArrayLike = 1.0,
        zero_point: npt.ArrayLike = 0,
        axis: SupportsIndex | None = None,
    ) -> None:
        axis = None if axis is None else integer("axis", axis)
        scales, zeros = _read("scale", scale, axis), _read("zero_point", zero_point, axis)
        if 0 in (scales if isinstance(scales, tuple) else (scales,)):
            where = f"[{scales.index(0)}]" if isinstance(scales, tuple) else ""
            raise ValueError(f"scale{where} is zero")
        self.__attrs_init__(scales, zeros, axis)

    def __reduce__(self) -> tuple[Any, ...]:
        return Quantization, (self.scale, self.zero_point, self.axis)


def _read(name: str, given: npt.ArrayLike, axis: int | None) -> Values:
    values = np.asarray(given)
    if not np.can_cast(values.dtype, np.float64, "same_kind"):
        raise TypeError(f"{name} must be a real number or several, not {reprlib.repr(given)}")
    if values.ndim == 0 or (axis is None and values.size == 1):
        if not math.isfinite(value := float(values.item())):
            raise ValueError(f"{name} is not finite: {value}")
        return value
    if axis is None:
        raise ValueError(f"{name} has {values.size} values, so it needs an axis")
    if values.size not in values.shape:
        raise ValueError(f"{name} has shape {values.shape}, but it runs along one axis only")
    values = values.astype(np.float64).ravel()
    if not (finite := np.isfinite(values)).all():
        raise ValueError(f"{name}[{finite.argmin()}] is not finite: {values[finite.argmin()]}")
    return tuple(values.tolist())
