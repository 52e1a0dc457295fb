"""What stored values mean."""

from __future__ import annotations

import math
import reprlib
from typing import Any, SupportsIndex, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from memory.common.checks import Array, integer, require_unmasked

Values: TypeAlias = float | tuple[float, ...]


@attrs.frozen(init=False, eq=False, repr=False, slots=False)
class Quantization:
    """real = (stored - zero_point) * scale.

    With `axis`, the scale and the zero point may each have one value for every index along it.
    A zero point may be fractional, or lie outside the stored type. With `saturate`, what is too
    large for a float destination becomes its largest finite value.
    """

    scale: Values
    zero_point: Values
    axis: int | None
    saturate: bool

    def __init__(
        self,
        scale: npt.ArrayLike = 1.0,
        zero_point: npt.ArrayLike = 0,
        axis: SupportsIndex | None = None,
        saturate: bool = False,
    ) -> None:
        axis = None if axis is None else integer("axis", axis)
        scales, zeros = _read("scale", scale, axis), _read("zero_point", zero_point, axis)
        if not (scales if isinstance(scales, float) else scales.all()):
            where = "" if isinstance(scales, float) else f"[{np.argmin(scales != 0)}]"
            raise ValueError(f"scale{where} is zero")
        if not isinstance(saturate, bool | np.bool_):
            raise TypeError(f"saturate must be True or False, not {reprlib.repr(saturate)}")
        vars(self).update(_held=(scales, zeros), axis=axis, saturate=bool(saturate))

    def __getattr__(self, name: str) -> Any:
        # The library reads `_held`, each a float or an array. Tuples are made for those who ask.
        if name not in ("scale", "zero_point"):
            raise AttributeError(f"'Quantization' object has no attribute {name!r}")
        return vars(self).setdefault(name, _as_values(self._held[name == "zero_point"]))

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        alike = (self.axis, self.saturate) == (other.axis, other.saturate)
        return alike and all(map(np.array_equal, self._held, other._held))

    def __hash__(self) -> int:
        # Adding zero turns -0.0 into the 0.0 that it equals.
        return hash((self.axis, *[np.add(values, 0.0).tobytes() for values in self._held]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Quantization, (*map(_as_values, self._held), self.axis, *[True] * self.saturate)

    def __repr__(self) -> str:
        fields = f"scale={self.scale!r}, zero_point={self.zero_point!r}, axis={self.axis!r}"
        return f"Quantization({fields}{', saturate=True' * self.saturate})"


def _as_values(held: float | Array) -> Values:
    return held if isinstance(held, float) else tuple(held.tolist())


def _read(name: str, given: npt.ArrayLike, axis: int | None) -> float | Array:
    require_unmasked(given, name)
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
    values.flags.writeable = False
    return values
