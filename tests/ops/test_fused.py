"""A fused chain gives NumPy's bits, so each function is its own oracle."""

import pickle
from functools import partial

import numpy as np
import pytest

from benchmarks import chains
from memory import MemoryDesc
from memory.dtypes import REALS
from primitives import Engine, FusedDesc, Unimplemented, get_engine, testing
from primitives.plan import Plan
from primitives.plan.check import checked
from primitives.problem.chain import why_no_cast
from primitives.testing import samples
from tests.cpu.problems import SEEDS
from tests.cpu.processors import ENGINES
from tests.model import assert_same, random_values

X = np.arange(120, dtype=np.float32).reshape(4, 5, 6)


def fused(function, *arrays, engine=None):
    pd = FusedDesc(function, map(MemoryDesc.from_array, arrays)).init(engine)
    with np.errstate(all="ignore"):
        expected, got = function(*arrays), pd.build().execute(list(arrays))
    many = isinstance(expected, list | tuple)
    for ours, numpys in zip(*((got, expected) if many else ([got], [expected])), strict=True):
        assert_same(np.asarray(ours), np.atleast_1d(numpys), any_nan=True)
    return pd


@pytest.mark.parametrize("seed", SEEDS)
def test_random_chains_in_any_layouts(engine, seed):
    for op, function in samples.fused(count=2, seed=seed):
        testing.check(pd := op.init(engine), seed=seed, expected=function)
        if pd.plan:  # The library trusts its own plans, so here they meet the check for all others.
            checked(Plan(pd.srcs, pd.dsts, pd.plan.steps))


@pytest.mark.parametrize("isa", ENGINES)
def test_random_chains_on_every_processor(isa):
    for i, (op, function) in enumerate(samples.fused(count=len(SEEDS), seed=1000)):
        testing.check(op, ENGINES[isa][i % len(ENGINES[isa])], expected=function)


@pytest.mark.parametrize("case", chains.CASES, ids=lambda case: case.function.__name__)
def test_the_moves_of_models_take_one_pass_and_few_nests(case):
    pd = fused(partial(case.function, chains.NUMPY), *case.arrays())
    assert (pd.passes, pd.scratchpad.nbytes) == (1, 0)
    assert len(pd.plan.steps) <= 9


SPELLINGS = [
    lambda x: x[1, None, ::-2, ..., np.int64(-1)],
    lambda x: x[1, 2, 3],
    lambda x: x[3:1],
    lambda x: [x.flatten(), x.ravel("F"), x.reshape((6, -1), order="F"), np.reshape(x, -1)],
    lambda x: np.squeeze(np.expand_dims(x, (0, 2)), 0).squeeze(),
    lambda x: (x.T, x.mT, x.transpose(), x.transpose((1, 0, 2)), np.transpose(a=x, axes=(0, 2, 1))),
    lambda x: (np.flip(x), np.fliplr(x), np.flipud(x), np.rot90(x, 3, (2, 0)), np.rollaxis(x, 2)),
    lambda x: (x.repeat(2), x.repeat([3], axis=-1), np.tile(x, 2), np.tile(x[0, 0], (2, 1, 0))),
    lambda x: np.roll(x, (1, -7, 40), (0, 2, 2)),
    lambda x: [
        f([x[0], x[1]]) for f in (np.hstack, np.vstack, np.dstack, np.column_stack, np.stack)
    ],
    lambda x: [f([x[0, 0], x[1, 1]]) for f in (np.hstack, np.vstack, np.dstack, np.column_stack)],
    lambda x: (np.concatenate(x), np.concatenate([x, x[0]], None), np.stack(x, -1, dtype="f8")),
    lambda x: np.concatenate([x, np.zeros((4, 1, 6)), np.full_like(x, 7)], axis=1),
    lambda x: np.block([[[x[0]], [x[1]]], [[x[2]], [np.ones((5, 6), "f")]]]),
    lambda x: np.block([x[0, 0], 1, x[1, 1]]),
    lambda x: [
        *np.split(x, 2),
        *np.hsplit(x, [1, 4]),
        *np.dsplit(x, 3),
        *np.unstack(x, axis=1),
        *x,
    ],
    lambda x: np.pad(x, ((1, 0), (0, 2), (2, 1)), constant_values=((1, 2), (3, 4), (5, 6))),
    lambda x: [np.pad(x[0], (13, 17), mode) for mode in ("edge", "reflect", "symmetric", "wrap")],
    lambda x: np.pad(x[0], [[1], [2]], "reflect"),
    lambda x: np.pad(x[:0], 1),
    lambda x: np.block([[x[0, :, :3], x[1, :, :3]], [x[2]]]),
    lambda x: np.concatenate([x, 0], axis=None),
    lambda x: (x[:0] - x[0, 0], x[0, 0, :1] * x[1, 1, :1], np.linalg.matrix_transpose(x)),
    lambda x: (xp := x.__array_namespace__()).astype(xp.concat([x, xp.copy(x)]), xp.float16),
    lambda x: (1 - x / 3, 2 / (x + 0.1) * np.float64(3), -x.astype("f2"), +x, np.negative(x)),
    lambda x: np.multiply(x.astype("f2"), 0.1, dtype="f4"),
    lambda x: x[:, :1] * np.linspace(1, 2, 5)[:, None] + np.ones_like(x[0, 0]).astype("f8"),
    lambda x: np.pad(x, 1, constant_values=3) / np.arange(8, dtype="f") - np.arange(7)[:, None],
    lambda x: np.atleast_3d(x[0]).reshape(len(x[0]), x.shape[-1] * x.ndim // 3),
]


@pytest.mark.parametrize("function", SPELLINGS)
def test_each_spelling_traces(engine, function):
    fused(function, X, engine=engine)


@pytest.mark.parametrize("source", sorted(REALS, key=str))
def test_every_cast_is_numpys_or_refused(engine, source):
    x = random_values((3000,), source)
    if source.itemsize > 2:  # Ties of a second rounding.
        x[:64] = [(1 << 30) + (1 << n) + k for n in (6, 19, 22, 26) for k in range(-8, 8)]
    for middle in REALS:
        if why_no_cast(source, middle) and source is not middle:
            with pytest.raises(TypeError, match=f"cannot fuse astype from {source.numpy}"):
                fused(lambda x, t=middle: x.astype(t.numpy), x)
            continue
        for target in (t for t in REALS if not why_no_cast(middle, t)):
            fused(lambda x, a=middle, b=target: x.astype(a.numpy).astype(b.numpy), x, engine=engine)


def test_a_mask_becomes_any_real_type(engine):
    for target in REALS:
        assert fused(lambda x, t=target: x.T.astype(t.numpy), X % 3 == 0, engine=engine).passes == 1
    fused(lambda x: 1 - x.astype("f4") * 0.1, X % 3 == 0, engine=engine)


def test_each_step_rounds_as_numpys_does(engine):
    x = random_values((40, 70), "f32")
    weights = np.linspace(0.1, 3, 70, dtype="f")
    assert not np.array_equal(weights / 255, weights * np.float32(1 / 255))
    for function in (
        lambda x: x / 255,
        lambda x: x * weights + weights,
        lambda x: ((x / 3 - weights.astype("d")) / 7).astype("f") * 0.1,
        lambda x: (x * 0 - 0.0) * -1e-42,
    ):
        assert fused(function, x, engine=engine).passes == 1


def test_an_operand_is_read_on_each_call(engine):
    def normalise(x, mean, std):
        return (x - mean[:, None]) / (std * 2)

    mean, std = np.arange(5, dtype="f"), np.arange(1, 7, dtype="f")
    pd = fused(normalise, X, mean, std, engine=engine)
    bound = pd.build().bind([X, mean, std], out := np.empty_like(X))
    mean[:], std[:] = 9, 3
    bound()
    assert_same(out, normalise(X, mean, std))
    assert pd.passes == 1


def test_several_passes_run_from_c():
    def function(x, scale):
        return (x.astype("f2").astype("f4") * scale).T

    scale, out = np.ones(6, "f"), np.empty(X.shape[::-1], "f")
    bound = fused(function, X, scale).build().bind([X, scale], out)
    call, context = bound.c_call()
    scale[:] = range(6)
    assert call(context, None) == 0
    assert_same(out, function(X, scale))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.T.reshape(200, 201).T, "reshape, since its factors do not nest"),
        (lambda x: x.astype("f2").astype("f4"), "astype, since a value that was rounded"),
        (
            lambda x: (
                (x[:8, :8].reshape(4, 4, 4) * [1, 2, 3, 4] + np.arange(4)[:, None])
                - np.arange(4)[:, None, None]
            ),
            "subtract, since its operand runs along a third axis",
        ),
    ],
)
def test_explain_says_which_step_forced_a_tensor_in_between(engine, function, reason):
    pd = fused(function, random_values((200, 201), "f32"), engine=engine)
    assert pd.passes == 2
    assert pd.scratchpad.nbytes
    assert f"stage 0: a tensor in between is forced by {reason}" in pd.explain()


def test_the_plan_grows_with_the_chain_and_not_with_the_elements():
    def function(x):
        return np.pad(np.roll(x, 5, 0)[::-3].reshape(-1, 2, x.shape[1] // 2), 3, "reflect")

    sizes = [
        len(FusedDesc(function, [MemoryDesc((n, n), "u8")]).init().plan.steps)
        for n in (60, 60 << 14)
    ]
    assert sizes[0] == sizes[1]


def in_place(x):
    x += 1


def assign(x):
    x[0] = 1


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: x.sum(), "sum"),
        (lambda x: np.mean(x, 0), "mean"),
        (lambda x: np.add.reduce(x), "add.reduce"),
        (lambda x: x + x, "add of two tensors"),
        (lambda x: x[0, 0] * x[0, 1], "multiply of two tensors"),
        (lambda x: x * X, "multiply of two tensors"),
        (lambda x: x if x[0, 0, 0] else -x, "a branch on a value"),
        (lambda x: x > 0, "greater"),
        (np.exp, "exp"),
        (lambda x: x @ x.mT, "matmul"),
        (in_place, "add in place"),
        (assign, "an assignment in place"),
        (lambda x: x[[0, 1]], "indexing by an array"),
        (lambda x: x.astype("u1"), "astype from float32 to uint8"),
        (lambda x: x.astype("f2") * 2, "multiply in float16"),
        (np.ascontiguousarray, "np.asarray, np.array or np.ascontiguousarray"),
        (lambda x: np.pad(x, 1, "mean"), "pad with mode 'mean'"),
        (lambda x: x.repeat([1, 2, 1, 1], 0), "repeat by an array"),
        (lambda x: np.roll(x, x[0, 0]), "roll by an array"),
        (lambda x: np.stack([x, X]), "stack: an array that it captures"),
    ],
)
def test_anything_else_is_a_type_error_that_names_it(function, name):
    with pytest.raises(TypeError, match=f"cannot fuse {name}"):
        FusedDesc(function, [MemoryDesc.from_array(X)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[4],
        lambda x: x[0, 0, 0, 0],
        lambda x: x[1.5],
        lambda x: x[::0],
        lambda x: x.reshape(7, -1),
        lambda x: x.transpose(0, 0, 1),
        lambda x: np.flip(x, 3),
        lambda x: np.roll(x, 1, 3),
        lambda x: x.squeeze(0),
        lambda x: np.broadcast_to(x, (5, 6)),
        lambda x: np.concatenate([x, x[:, 1:]]),
        lambda x: np.concatenate([x, x], 3),
        lambda x: np.stack([x, x.T]),
        lambda x: np.block([[x], x]),
        lambda x: np.split(x, 3),
        lambda x: np.pad(x, -1),
        lambda x: np.pad(x, [(1, 1)] * 2),
        lambda x: np.pad(x[:0], 1, "edge"),
        lambda x: np.pad(x, 1, "mirror"),
        lambda x: np.tile(x, -1),
        lambda x: x - np.ones(5, "f"),
    ],
)
def test_a_wrong_shape_gets_numpys_kind_of_error(function):
    with pytest.raises((ValueError, IndexError)) as numpys:
        function(X)
    with pytest.raises(numpys.type):
        FusedDesc(function, [MemoryDesc.from_array(X)])


def test_destinations_must_suit_the_results():
    src = MemoryDesc((4, 6), "f32")
    for dsts, complaint in [
        (src, "the destination has size 4 in dim 0, but its result has 6"),
        ([MemoryDesc((6, 4), "f16")], "is f16, but its result is f32"),
        ([src, src], "2 destinations, but 1 results"),
        ([MemoryDesc((6, 4), "f32", (0, 1))], "overlaps itself"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            FusedDesc(np.transpose, [src], dsts)


def test_it_pickles_as_what_the_function_did():
    mean = np.arange(6.0)
    primitive = fused(function := lambda x: np.split((x - mean).astype("f2").T, 2), X).build()
    twin = pickle.loads(pickle.dumps(primitive))
    assert twin.pd.op == primitive.pd.op
    for got, expected in zip(twin.execute(X), function(X), strict=True):
        assert_same(np.asarray(got), expected)


def test_an_engine_gets_terms_only_if_it_takes_them():
    class Released(Engine):
        def compile(self, plan):
            return get_engine("reference").compile(plan)

    fused(lambda x: np.pad(x, 1).astype("f2"), X, engine=Released())
    with pytest.raises(Unimplemented, match="'Released' does not take terms"):
        fused(lambda x: x / 3, X, engine=Released())
    testing.check_engine(Released(), count=40)


@pytest.mark.parametrize("isa", ENGINES)
def test_a_division_by_a_constant_has_numpys_bits(isa):
    rng = np.random.default_rng(0)
    exponents = np.sort(rng.uniform(-150, 128, (300, 1)), 0) + rng.uniform(-1, 0, (300, 999))
    x = (np.exp2(exponents) * rng.choice((-1, 0, 1, 1), exponents.shape)).astype(np.float32)
    divisors = np.exp2(rng.uniform(-60, 60, (300, 1))).astype(np.float32)
    divisors.view(np.int32)[::3] |= 0x7FFFFF  # The hardest reciprocals.
    op = FusedDesc(lambda x: -x / divisors, [MemoryDesc.from_array(x)])
    with np.errstate(all="ignore"):
        expected = -x / divisors
    assert np.asarray(op.init(ENGINES[isa][0]).build().execute([x])).tobytes() == expected.tobytes()
