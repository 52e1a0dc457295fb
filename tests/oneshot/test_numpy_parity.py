"""Seeded calls, valid or not, have the outcome that they have in NumPy."""

import collections
import inspect
import itertools
import math
import random
import warnings

import numpy as np
import pytest

import primitives
from memory import DataType
from memory.dtypes import REALS
from primitives.oneshot.casting import casts_like_numpy

NUMBERS = [dtype.numpy for dtype in DataType] + [np.dtype(np.longlong)]
ODDITIES = [*map(np.dtype, [">f4", ">i2", "O", "U3", "S2", "M8[s]", "m8[ms]", "i2,u1"])]
ODDITIES.append(np.dtype(np.float32, metadata={"unit": "m"}))
CASTINGS = ["no", "equiv", "safe", "same_kind", "unsafe", "unsafe", "same_value", "any", None]


class Tagged(np.ndarray):
    __array_priority__ = 1


def array(rng, shape, dtype, order=None):
    """Random values in a random layout: permuted, and at times sliced, reversed or unaligned."""
    rank = len(shape)
    order = rng.sample(range(rank), rank) if order is None else order
    steps = [rng.choice([2, -1]) if rng.random() < 0.06 else 1 for _ in shape]
    stored = [shape[d] * abs(steps[d]) + (rng.random() < 0.1) for d in order]
    values = np.random.default_rng(rng.getrandbits(32)).uniform(-300, 300, stored)
    with warnings.catch_warnings(action="ignore"):
        x = (values if dtype.kind in "fcV" else values.astype(np.int64)).astype(dtype)
    if not dtype.hasobject and rng.random() < 0.05:
        x = np.ndarray(stored, dtype, bytearray(b"\0" + x.tobytes()), 1)
    x = x.transpose(np.argsort(order))[*[slice(None, None, step) for step in steps], ...]
    return x[*map(slice, shape), ...]


def disguise(rng, x):
    match rng.randrange(60):
        case 0 | 1:
            return x.tolist()
        case 2:
            return x.view(Tagged)
        case 3 if x.size:
            return np.broadcast_to(x[*[slice(rng.choice([1, None])) for _ in x.shape]], x.shape)
        case 4:
            return x[..., None]
        case 5:
            return x.T
        case 6:
            return rng.choice([1, 2.5, None, "a", np.float32(3), [], [[1], [2, 3]]])
    return x


def call(seed, stacked, large):
    rng = random.Random(seed)
    rank = rng.randint(2, 4) if large else rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 5])
    shape = [
        rng.choice([1, 2, 3, 5] if large else [0, 1, 1, 1, 2, 2, 3, 3, 4, 17]) for _ in range(rank)
    ]
    axis = rng.randrange(rank + stacked) if rank else 0
    if large:
        dim = rng.choice([d for d in range(rank) if stacked or d != axis])
        shape[dim] *= 40_000 // math.prod(shape) + rng.randrange(9)
    pool = NUMBERS if large or rng.random() < 0.85 else ODDITIES
    types = [rng.choice(pool)] + [rng.choice(NUMBERS)] * (rng.random() < 0.3)
    order = rng.choice([None, list(range(rank)), rng.sample(range(rank), rank)])

    arrays, whole = [], list(shape)
    for _ in range(rng.choice([1, 2, 2, 3, 5] if large else [0, 1, 1, 2, 2, 2, 2, 3, 3, 4, 40])):
        if rank and not stacked:
            shape[axis] = rng.choice([0, 1, 1, 2, 3])
        arrays.append(array(rng, shape, rng.choice(types), order))
    if stacked:
        whole.insert(axis, len(arrays))
    elif rank:
        whole[axis] = sum(x.shape[axis] for x in arrays)

    options = {"axis": rng.choice([axis, axis - len(whole), np.int8(axis)])}
    if rng.random() < 0.08:
        options["axis"], whole = None, [math.prod(whole)]
    if rng.random() < 0.25:
        dims = whole if rng.random() < 0.9 else rng.choice([whole[1:], [*whole[:-1], 7]])
        out = array(rng, dims, rng.choice([*types, *types, rng.choice(NUMBERS)]))
        out.flags.writeable = rng.random() < 0.95
        options["out"] = out if large else disguise(rng, out)
    if rng.random() < (0.05 if "out" in options else 0.2):
        options["dtype"] = rng.choice(NUMBERS if large else [*NUMBERS, *ODDITIES, "u8", float, "x"])
    if rng.random() < 0.25:
        options["casting"] = rng.choice(CASTINGS)
    if large:
        return arrays, options
    if rng.random() < 0.06:
        options["axis"] = rng.choice([rank + 1, -rank - 2, 1.0, True, "0", 2**70, -(2**31), (0,)])
    containers = [list] * 9 + [tuple] * 4 + [iter, collections.deque, lambda xs: (*xs, None)[0]]
    return rng.choice(containers)([disguise(rng, x) for x in arrays]), options


def outcome(function, arrays, options):
    try:
        result = function(arrays, **options)
    except Exception as error:
        # Older NumPy only warns of the TypeError that an unsafe cast with axis=None gets.
        return TypeError if "with `axis=None` will use same-kind" in str(error) else type(error)
    values = repr(result.tolist()) if result.dtype.hasobject else result.tobytes()
    flags = result.flags.owndata, result.flags.writeable, result is options.get("out")
    dtype = result.dtype, result.dtype.char, result.dtype.metadata
    return type(result), result.shape, result.strides, dtype, flags, values


def compare(name, seeds, large):
    failures = 0
    for seed in seeds:
        ours, theirs = (
            outcome(getattr(library, name), *call(seed, name == "stack", large))
            for library in (primitives, np)
        )
        same = ours == theirs
        assert same, (seed, str(ours)[:300], str(theirs)[:300])
        failures += isinstance(theirs, type)
    return failures / len(seeds)


@pytest.mark.parametrize("name", ["concatenate", "stack"])
def test_small_calls(name):
    assert 0.2 < compare(name, range(5000), large=False) < 0.7


@pytest.mark.parametrize("name", ["concatenate", "stack"])
def test_large_calls(name, planned):
    primitives.cache.clear()
    assert compare(name, range(150), large=True) < 0.4
    assert (primitives.cache.info().misses > 20) == planned


@pytest.mark.parametrize("name", ["concatenate", "stack"])
def test_the_signature_is_numpys(name):
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    if np.lib.NumpyVersion(np.__version__) < "2.4.0":
        pytest.skip("NumPy's C functions have no signatures yet")
    assert parameters(getattr(primitives, name)) == parameters(getattr(np, name))


def test_each_cast_left_to_a_primitive_gives_numpys_values():
    bits = np.random.default_rng(0).integers(0, 2**64, 4096, np.uint64)
    pairs = [pair for pair in itertools.permutations(REALS, 2) if casts_like_numpy(*pair)]
    assert len(pairs) > 40
    for source, target in pairs:
        x = bits.view(source.numpy)
        with np.errstate(invalid="ignore"):  # Signalling NaNs.
            expected = x.astype(target.numpy)
            got = np.asarray(primitives.reorder(x, None, dtype=target))
            same = (got == expected) | ((got != got) & (expected != expected))
        assert same.all(), (source, target)


def test_casts_truncate_wrap_and_warn_at_any_size(planned):
    x = np.full((50_000, 2), [-1.7, 300.9])
    got = primitives.concatenate([x, x], 1, dtype=np.int16, casting="unsafe")
    assert (got == [-1, 300, -1, 300]).all()
    assert (primitives.concatenate([got, got], 1, dtype=np.int8) == [-1, 44] * 4).all()
    with pytest.warns(RuntimeWarning, match="overflow"):
        primitives.concatenate([x * 1e3, x], 1, dtype=np.float16)


def test_other_array_types_keep_their_own_dispatch():
    class Duck:
        def __array_function__(self, function, types, args, kwargs):
            return function.__name__

    assert primitives.concatenate([np.zeros(2), Duck()]) == "concatenate"
    assert primitives.stack([np.zeros(2), Duck()], out=np.zeros((2, 2))) == "stack"
