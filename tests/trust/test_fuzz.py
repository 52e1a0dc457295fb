"""Any input gives a right result or a clear exception.

`PRIMITIVES_TEST_SEEDS=5000` makes it search longer. The native builder has its turn in `tests/cpu`.
"""

# ruff: noqa: PT017

import itertools
import math
import random
import string
import warnings

import numpy as np
import pytest

import primitives
from memory import Memory, MemoryDesc
from primitives import ConcatDesc, Quantization, testing
from primitives.cli import problems
from primitives.engines.cpu import native
from primitives.plan import Action, Loop, Nest, Run, RunTable
from tests import model
from tests.cpu.problems import SEEDS
from tests.cpu.processors import ENGINES
from tests.embedding.toys import ByHand

EXTREMES = -1, 0, 1, 2**31, 2**32 + 1, 2**61, 2**62, 2**63 - 1, -(2**63), 2**64, 10**30
JUNK = None, "", "x", b"\0", 1.5, math.nan, (), [()], {}, object(), np.ones(2), ..., True


def cases(per_seed):
    for seed in SEEDS:
        yield from itertools.repeat(random.Random(seed), per_seed)


def garbled(text, rng):
    letters = list(text)
    for _ in range(rng.choice((0, 1, 1, 2, 4))):
        at = rng.randrange(len(letters) + 1)
        pool = rng.choice((text, text, text.swapcase(), string.printable + "\0é²٣\ud800İ"))
        letters[at : at + rng.randint(0, 1)] = rng.choice(pool or " ") * rng.choice((0, 1, 1, 30))
    return "".join(letters)


def random_tag(rng, rank):
    blocks = rng.choices("abcdefghijkl"[:rank], k=rng.choice((0, 0, 1, 2, 3)))
    order = rng.sample("abcdefghijkl"[:rank], rank)
    head = "".join(letter.upper() if letter in blocks else letter for letter in order)
    return head + "".join(f"{rng.choice((1, 2, 3, 4, 16))}{letter}" for letter in blocks)


def offset_by_tag(tag, dims, index):
    """A tag is a number system: its letters and then its blocks are the digits."""
    head = tag[: len(dims)].lower()
    pieces = ["".join(piece) for _, piece in itertools.groupby(tag[len(dims) :], str.isdigit)]
    index, dims = (dict(zip(sorted(head), x, strict=True)) for x in (index, dims))
    digits = [*((None, letter) for letter in head), *zip(pieces[::2], pieces[1::2], strict=True)]
    offset, weight = 0, 1
    for size, letter in reversed(digits):
        base = int(size or dims[letter])
        index[letter], digit = divmod(index[letter], base)
        dims[letter] = -(-dims[letter] // base)
        offset, weight = offset + digit * weight, weight * base
    return offset


def test_a_tag_is_refused_or_places_elements_as_it_reads():
    accepted = refused = 0
    for rng in cases(100):
        dims = [rng.randint(1, 40) for _ in range(rng.randint(1, 8))]
        valid = random_tag(rng, len(dims))
        tag, index = garbled(valid, rng), [rng.randrange(n) for n in dims]
        try:
            desc = MemoryDesc(dims, "u8", tag)
        except ValueError as error:
            assert tag != valid
            assert "tag" in str(error) or "2**62" in str(error)
            refused += 1
        else:
            assert desc.offset_of(index) == offset_by_tag(tag, dims, index), tag
            accepted += 1
    assert min(accepted, refused) > len(SEEDS)


def test_a_problem_is_refused_or_has_the_dims_that_it_spells():
    accepted = refused = 0
    for rng in cases(40):
        words = {"stag": rng.choice(("abx", "aBx4b", "nwc")), "dtag": rng.choice(("any", "axb"))}
        words |= {"sdt": rng.choice(("f32", "s8")), "ddt": rng.choice(("bf16", "u8"))}
        if rng.random() < 0.5:
            parse = problems.concat
            words |= {"problem": "2x5x3:2x4x3", "axis": "1", "attr_scales": "msrc1:common:2.5"}
        else:
            parse = problems.reorder
            words |= {"problem": "2x5x3_nname", "strides": rng.choice((":", "20x1x6:"))}
            words |= {"attr_scales": "dst:common:1e-2", "attr_zero_points": "src:common:-12"}
        for name in rng.sample(list(words), 2):
            words[name] = garbled(words[name], rng)
        try:
            op = parse(**words)
            op.init()
        except (TypeError, ValueError):
            refused += 1
            continue
        spelled = [text.split("x") for text in words["problem"].split("_n")[0].split(":")]
        assert [list(src.dims) for src in op.srcs] == [list(map(int, dims)) for dims in spelled]
        if sum(desc.nbytes for desc in op.srcs + op.dsts) < 1 << 16 and rng.random() < 0.1:
            testing.check(op)
        accepted += 1
    assert min(accepted, refused) > len(SEEDS)


def spoiled(value, rng):
    """`value` with one of its leaves, or one of its branches, replaced."""
    if isinstance(value, tuple) and value and rng.random() < 0.95:
        items, at = list(value), rng.randrange(len(value))
        items[at] = spoiled(items[at], rng)
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    near = (value + 4, value - 4, value - 1, -value, value // 2) if type(value) is int else Action
    return rng.choice(rng.choice((list(near), list(near), EXTREMES, JUNK)))


def test_a_hand_made_plan_is_refused_or_runs_as_on_the_reference():
    src, accepted, refused = MemoryDesc((64, 48), "f32"), 0, 0
    x = model.random_values(src.dims, "s16").astype("f4")
    for rng in cases(30):
        action = rng.choice((Action.COPY, Action.CAST, Action.QUANTIZE))
        dst = src.with_dtype("f32" if action is Action.COPY else "s32")
        loops = Loop(1, 0, 0), Loop(24, 4, 256, 1, 0), Loop(64, 192, 4)
        runs = Run(0, 0, 0, 6144, 12, (192,), (40,)), Run(0, 0, 12, 6156, 28, (192,), (40,))
        fill = Nest(Action.FILL, None, 0, 0, 9000, (Loop(9, 0, 80), Loop(7, 0, 4)), value=b"abcd")
        steps = [Nest(action, 0, 0, 0, 0, loops), RunTable((64,), runs), fill]
        steps.append(spoiled(steps.pop(rng.randrange(3)), rng))
        quant = Quantization(np.arange(1.0, 49.0), axis=1)
        engine = rng.choice(rng.choice(list(ENGINES.values())))
        try:
            pd = ByHand(src, dst, steps, quant).init(engine)
        except (TypeError, ValueError) as error:
            assert "plan" in str(error), steps
            refused += 1
            continue
        got, expected = Memory(dst), Memory(dst)
        pd.build().execute(x, got)
        pd.op.init("reference").build().execute(x, expected)
        assert got.buffer.tobytes() == expected.buffer.tobytes(), steps
        accepted += 1
    assert min(accepted, refused) > len(SEEDS)


def test_a_builder_that_has_failed_builds_nothing():
    desc = MemoryDesc((64,), "u8")
    builder = native.Builder(0, (desc,), (desc,), 0, 1, b"")
    builder.begin([1], 0, 64, False, [-1] * 5)
    good = Run(0, 0, 0, 0, 32, (0,), (0,))
    with pytest.raises(ValueError, match="no bytes"):
        builder.runs([good, good._replace(nbytes=0)])
    with pytest.raises(ValueError, match="no loop group has begun"):
        builder.runs([good])
    with pytest.raises(ValueError, match="has failed"):
        builder.finish()


def disguised(x, rng):
    """Something like the array `x`, which may or may not do in its place."""
    unaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    unaligned[...] = x
    ways = [
        lambda: unaligned,
        lambda: np.asfortranarray(x),
        lambda: np.flip(np.flip(x).copy()),
        lambda: np.repeat(x, 2, -1)[..., ::2],
        lambda: np.broadcast_to(x[:1], x.shape) if len(x) else x,
        lambda: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda: x.astype(rng.choice([x.dtype.newbyteorder(), object, "c16", "u1", "U3", "M8[s]"])),
        lambda: x.view([("field", x.dtype)]),
        lambda: x.view(np.recarray),
        lambda: rng.choice([x[1:], x[..., 1:], x[None], x.ravel(), x[:0], x.T]),
        lambda: x.reshape(x.shape + (1,) * (64 - x.ndim)),
        lambda: x.tolist(),
        lambda: rng.choice(JUNK + EXTREMES),
    ]
    return rng.choice(ways)() if rng.random() < 0.3 else x


def random_arrays(rng):
    dims = [rng.choice((0, 1, 2, 3, 3, 17, 40)) for _ in range(rng.randint(1, 3))]
    axis, dtype, arrays = rng.randrange(len(dims)), rng.choice(("u1", "i2", "f4", "f8")), []
    for _ in range(rng.choice((1, 2, 3, 9))):
        dims[axis] = rng.choice((0, 1, 2, 5, 33))
        values = np.frombuffer(rng.randbytes(math.prod(dims)), np.uint8)
        arrays.append(values.reshape(dims).astype(dtype))
    return arrays, axis


def test_execute_is_right_or_refuses_before_it_writes():
    accepted = refused = 0
    for rng in cases(30):
        arrays, axis = random_arrays(rng)
        pd = ConcatDesc(map(MemoryDesc.from_array, arrays), axis).init()
        out, srcs = np.asarray(Memory(pd.dst)), [disguised(x, rng) for x in arrays]
        dst = disguised(out, rng)
        scratchpad = disguised(np.zeros(pd.scratchpad.nbytes, np.uint8), rng)
        try:
            result = pd.build().execute(srcs, dst, scratchpad=scratchpad)
        except (TypeError, ValueError) as error:
            assert any(word in str(error) for word in ("source", "destination", "scratchpad"))
            assert not out.any()
            refused += 1
            continue
        parts = [np.asarray(x).reshape(y.shape) for x, y in zip(srcs, arrays, strict=True)]
        assert np.asarray(result).tobytes() == np.concatenate(parts, axis).tobytes()
        accepted += 1
    assert min(accepted, refused) > len(SEEDS)


def outcome(join, seed):
    rng = random.Random(seed)
    arrays, axis = random_arrays(rng)
    options = {"axis": axis}
    if join.__name__ == "stack":
        arrays = [arrays[0] + 1] * len(arrays)
    if rng.random() < 0.3:
        options["out"] = disguised(getattr(np, join.__name__)(arrays, axis) * 0, rng)
    if rng.random() < 0.3:
        option = rng.choice(("axis", "dtype", "casting"))
        options[option] = rng.choice((*JUNK, *EXTREMES, "f8", "no"))
    arrays = [disguised(x, rng) for x in arrays]
    try:
        with warnings.catch_warnings(action="ignore"):
            result = join(arrays, **options)
    except Exception as error:
        return type(error)
    return result.dtype, result.shape, repr(result.tolist())


@pytest.mark.parametrize("name", ["concatenate", "stack"])
def test_a_one_shot_function_answers_as_numpy_does(name):
    for rng in cases(15):
        seed = rng.random()
        assert outcome(getattr(primitives, name), seed) == outcome(getattr(np, name), seed), seed
