"""What a traced function gets in place of each array."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from memory import DataType
from memory.common.checks import Ints
from primitives.problem.chain import Chain
from primitives.tracing.functions import FUNCTIONS, apply_ufunc, index
from primitives.tracing.moves import Recorder, Traced, refusal

#: NumPy's own code for these only reads shapes and slices, so it runs on stand-ins as it is.
_AS_THEY_ARE = {
    np.split,
    np.array_split,
    np.hsplit,
    np.vsplit,
    np.dsplit,
    np.unstack,
    np.shape,
    np.ndim,
    np.size,
}
_OF_MANY = {np.atleast_1d, np.atleast_2d, np.atleast_3d}


class Slot(int):
    """In what a function returns, the place of its result with this index."""


def mapped(x: Any, leaf: Callable[[Any], Any]) -> Any:
    """`x` with `leaf` applied to all that its lists, tuples and dicts hold."""
    if (kind := type(x)) is np.ndarray:
        return leaf(x)
    if kind is tuple or kind is list:
        return kind([mapped(y, leaf) for y in x])
    if kind is dict:
        return {name: mapped(y, leaf) for name, y in x.items()}
    if issubclass(kind, tuple) and hasattr(x, "_make"):
        return x._make([mapped(y, leaf) for y in x])
    return leaf(x)


def _unwrapped(x: Any) -> Any:
    return x._seen() if type(x) is StandIn else x


def _wrapped(x: Any) -> Any:
    return StandIn(x) if type(x) is Traced else x


def _method(function: Any) -> Callable[..., Any]:
    def method(self: StandIn, *args: Any, **kwargs: Any) -> Any:
        return self.__array_function__(function, (), (self, *args), kwargs)

    return method


def _refusing(operation: str, reason: str) -> Callable[..., NoReturn]:
    def method(self: StandIn, *args: Any, **kwargs: Any) -> NoReturn:
        raise refusal(operation, reason)

    return method


_NUMPYS = "a fused function is written in NumPy, even for PyTorch's tensors"


class StandIn(NDArrayOperatorsMixin):
    """It has an array's shape, type and methods, but no values."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: Traced) -> None:
        self._tensor = tensor

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that code which asks `isinstance`, as einops does, takes it for an array."""
        return np.ndarray

    def _seen(self, key: Any = None) -> Traced:
        tensor = self._tensor
        tensor.recorder.uses[tensor.index].append(key)
        return tensor

    shape = property(lambda self: self._seen().shape)
    dtype = property(lambda self: self._tensor.dtype.numpy)
    ndim = property(lambda self: len(self._tensor.shape))
    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    device = "cpu"
    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))

    astype, copy, repeat = _method(np.astype), _method(np.copy), _method(np.repeat)
    ravel = flatten = _method(np.ravel)
    squeeze, swapaxes = _method(np.squeeze), _method(np.swapaxes)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return _method(np.reshape)(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return _method(np.transpose)(self, axes[0] if len(axes) == 1 else axes or None)

    def __getitem__(self, key: Any) -> StandIn:
        self._tensor.recorder.label = "indexing"
        return StandIn(index(self._seen(key), key))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self._tensor.shape[0]

    def __iter__(self) -> Iterator[StandIn]:
        return map(self.__getitem__, range(len(self)))

    def __copy__(self, memo: object = None) -> StandIn:
        return self

    __deepcopy__ = __copy__

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _AS_THEY_ARE:
            return function.__wrapped__(*args, **kwargs)
        if function in (np.result_type, np.can_cast):
            return function(*[x.dtype if type(x) is StandIn else x for x in args], **kwargs)
        if function not in FUNCTIONS:
            raise refusal(function.__name__)
        for x in (*args, *kwargs.values())[1:] if args and function not in _OF_MANY else ():
            if type(x) is StandIn and x is not kwargs.get("out"):
                reason = "an array argument has no values here, so pass a number or a tuple"
                raise refusal(f"{function.__name__} by an array", reason)
        recorder = self._tensor.recorder
        recorder.label = function.__name__
        made = FUNCTIONS[function](
            recorder, function, *mapped(args, _unwrapped), **(kwargs and mapped(kwargs, _unwrapped))
        )
        return mapped(made, _wrapped)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> StandIn:
        name = ufunc.__name__
        if method != "__call__":
            raise refusal(f"{name}.{method}")
        if "out" in kwargs:
            raise refusal(f"{name} in place", "nothing may be written, so make a new array")
        if others := kwargs.keys() - {"dtype"}:
            raise refusal(f"{name} with {min(others)}=")
        self._tensor.recorder.label = name
        return StandIn(
            apply_ufunc(self._tensor.recorder, ufunc, *map(_unwrapped, inputs), **kwargs)
        )

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise refusal(name)
        raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}: {_NUMPYS}")

    @classmethod
    def __torch_function__(cls, function: Any, *_: Any, **__: Any) -> NoReturn:
        raise refusal(f"torch.{function.__name__}", _NUMPYS)

    def __repr__(self) -> str:
        return f"<stand-in for an array of shape {self.shape} and type {self.dtype}>"

    __setitem__ = _refusing("an assignment in place (setitem)", "nothing may be written")
    __bool__ = _refusing("a branch on a value (bool)", "a stand-in has no values")
    __int__ = __float__ = __index__ = __complex__ = _refusing(
        "a conversion to a number", "a stand-in has no values"
    )
    __array__ = _refusing(
        "np.asarray, np.array or np.ascontiguousarray",
        "NumPy lets nothing stand in there, so use x itself, x.copy() or x.astype()",
    )


class Trace:
    """One call of a function on stand-ins."""

    def __init__(self) -> None:
        self._recorder = Recorder()

    def source(self, index: int, shape: Ints, dtype: DataType) -> StandIn:
        return StandIn(self._recorder.add("source", (), shape, dtype, index))

    def crop_of(self, source: StandIn) -> tuple[Any, ...] | None:
        """The slices that a source was indexed by, if the function has seen nothing else of it."""
        uses = self._recorder.uses[source._tensor.index]
        key = uses[0] if len(uses) == 1 else None
        key = key if type(key) is tuple else (key,)
        return key if key and all(type(x) is slice or x is ... for x in key) else None

    def finish(self, returned: Any) -> tuple[Chain, Any]:
        """The chain, and what the function has returned with a `Slot` for each of its results."""
        results: list[int] = []
        self._recorder.label = "the result"

        def slot(x: Any) -> Any:
            if type(x) is not StandIn and not isinstance(x, np.ndarray):
                return x
            tensor = x._seen() if type(x) is StandIn else self._recorder.constant(np.asarray(x))
            if tensor.recorder is not self._recorder:
                raise TypeError("a stand-in was kept from another call of a fused function")
            results.append(tensor.index)
            return Slot(len(results) - 1)

        form = mapped(returned, slot)
        self._recorder.is_open = False
        if not results:
            raise TypeError(f"a fused function must return arrays, not {type(returned).__name__}")
        return Chain(tuple(self._recorder.links), tuple(results)).pruned(), form
