"""`cat` against `torch.cat`: results, errors, gradients and the compiler."""

import random

import pytest

pytest.importorskip("torch")

import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from memory import DataType
from primitives.integrations.torch import cat, kernels, routing
from primitives.integrations.torch.rules import DTYPES

OPS = torch.ops.primitives
FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.complex64]


@pytest.fixture
def declined(monkeypatch):
    """The calls that were left to PyTorch."""
    calls = []

    def spy(*args, **options):
        calls.append(args)
        return torch.cat(*args, **options)

    for module in routing, kernels:
        monkeypatch.setattr(module, "pytorch_cat", spy)
    return calls


@pytest.fixture
def any_size(monkeypatch):
    """No call is too small to be ours."""
    monkeypatch.setattr(routing, "_CALL_BYTES", 0)
    monkeypatch.setattr(routing, "_TENSOR_BYTES", 0)


def values(*dims, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    drawn = torch.randn(dims, generator=generator, dtype=torch.complex128) * 100
    if dtype == torch.int64:
        return (drawn.real * 2**50).to(dtype)
    return (drawn if dtype.is_complex else drawn.real).to(dtype, copy=True)


def random_tensor(rng, dims, dtype, order):
    """With its dims in `order`, and perhaps gaps, an offset, a zero stride or a lazy flag."""
    steps = [rng.choice([1] * 6 + [2]) for _ in dims]
    parent = values(*[dims[d] * steps[d] for d in order], dtype=dtype, seed=rng.randrange(99))
    x = parent.permute([order.index(d) for d in range(len(dims))])
    x = x[tuple(slice(step - 1, None, step) for step in steps)]
    twist = rng.randrange(24)
    if twist == 0 and dims:
        return x[:1].expand(dims)
    if twist == 1 and dtype in FLOATS:
        return torch._neg_view(x)
    return x.conj() if twist < 8 else x


def random_call(seed, dtypes):
    """About a fifth of them are invalid."""
    rng = random.Random(seed)
    rank = rng.choice([1, 2, 3, 4, 4, 4, 5, 5]) if seed % 50 else rng.choice([0, 13])
    dims = [rng.choice([1, 1, 2, 3, 4] if rank < 6 else [1, 1, 2]) for _ in range(rank)]
    dim = rng.randrange(-rank, rank) if rank and rng.random() < 0.95 else rng.choice([rank, -20])
    last = [0, *range(2, rank), 1] if rank > 1 else list(range(rank))
    dtype, order, tensors = rng.choice(dtypes), rng.choice([last, last, sorted(last)]), []
    for _ in range(rng.randrange(1, 5) if seed % 97 else 0):
        own = list(dims)
        if rank:
            own[dim % rank if rng.random() < 0.95 else rng.randrange(rank)] = rng.randrange(6)
        if rng.random() < 0.05:
            own = rng.choice([[0], [0], [*own, 1], own[1:]])
        shuffled = rng.sample(range(len(own)), len(own))
        own_order = order if len(own) == rank and rng.random() < 0.85 else shuffled
        own_dtype = dtype if rng.random() < 0.85 else rng.choice(dtypes)
        tensors.append(random_tensor(rng, own, own_dtype, own_order))
    return rng.choice([list, tuple])(tensors), dim


def outcome(function, *args, **options):
    """All that a caller can tell of a result or an error."""
    try:
        y = function(*args, **options)
    except Exception as error:
        return type(error), str(error)
    bits = y.detach().resolve_conj().clone(memory_format=torch.contiguous_format)
    bits = bits.as_strided([y.numel()], [1]).view(torch.uint8).tolist()
    return type(y), y.dtype, y.shape, y.stride(), y.requires_grad, bits


@pytest.mark.parametrize("ours", [cat, OPS.cat], ids=["function", "operator"])
def test_results_and_errors_are_those_of_torch_cat(ours, any_size, declined):
    errors = 0
    for seed in range(3000):
        tensors, dim = random_call(seed, [*DTYPES, *FLOATS])
        if tensors or ours is cat:
            expected = outcome(torch.cat, tensors, dim)
            assert outcome(ours, tensors, dim) == expected, seed
            errors += expected[0] is not torch.Tensor
    assert 300 < errors < len(declined) < 1300


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("join", [cat, OPS.cat], ids=["function", "operator"])
def test_gradients_are_those_of_torch_cat(join, batched, any_size):
    compared = 0
    for seed in range(400):
        tensors, dim = random_call(seed, FLOATS)
        if outcome(torch.cat, tensors, dim)[0] is torch.Tensor:
            leaves = [x.requires_grad_() for i, x in enumerate(tensors) if i != 1]
            ours, theirs = join(tensors, dim), torch.cat(tensors, dim)
            order = sorted(range(ours.ndim), key=ours.stride)[:: -1 if seed % 3 else 1]
            grad = random_tensor(random.Random(seed), ours.shape, ours.dtype, order)
            grad = torch.stack([grad, -grad]) if batched else grad
            got, expected = (
                torch.autograd.grad(y, leaves, grad, is_grads_batched=batched)
                for y in (ours, theirs)
            )
            torch.testing.assert_close((ours, *got), (theirs, *expected), rtol=0, atol=0)
            compared += 1
    assert compared > 250


@pytest.mark.parametrize("empty", [(0,), (512, 0)])
def test_a_vectorized_jacobian_passes_an_empty_tensor(empty):
    def jacobian(join):
        inputs = torch.empty(empty), values(512, 512)
        return torch.autograd.functional.jacobian(
            lambda *tensors: join(tensors, 1)[0, :3], inputs, vectorize=True
        )

    torch.testing.assert_close(jacobian(cat), jacobian(torch.cat), rtol=0, atol=0)


def test_every_pair_of_types_promotes_alike(any_size):
    for first in DTYPES:
        for second in DTYPES:
            tensors = [values(64, dtype=first), values(64, dtype=second, seed=1)]
            expected = outcome(torch.cat, tensors)
            assert outcome(cat, tensors) == outcome(OPS.cat, tensors, 0) == expected


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_large_calls_are_ours_and_small_ones_are_not(layout, dtype, declined):
    tensors = [values(4, c, 56, 56, dtype=dtype).to(memory_format=layout) for c in (64, 3, 29)]
    for _ in range(40):  # Some structures get a plan only once they have come often.
        joined = cat(tensors, 1)
        assert torch.equal(joined, torch.cat(tensors, 1))
    assert joined.is_contiguous(memory_format=layout)
    assert not declined
    cat([x[:1, :, :2] for x in tensors], 1)
    assert len(declined) == 1


@pytest.mark.parametrize(
    ("count", "mebibytes", "is_ours"), [(2, 111, False), (2, 112, True), (64, 16, False)]
)
def test_on_a_gpu_only_far_larger_calls_are_ours(count, mebibytes, is_ours, monkeypatch):
    tensors = [torch.empty(mebibytes << 18, device="meta")] * count
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(routing, "_cat_eagerly", lambda *_: X)
    assert (cat(tensors) is X) == is_ours


X, Y = values(2, 3), values(2, 3, seed=1)


@pytest.mark.parametrize(
    ("args", "options"),
    [
        (([X, Y],), {"axis": 1}),
        (([X, Y], 1), {"axis": 1}),
        ((), {"tensors": [X, Y], "dim": -1}),
        (([X, Y], torch.tensor(1)), {}),
        (([X, Y], True), {}),
        (([X, Y], 1.0), {}),
        (([X, Y], None), {}),
        (([X, Y], 2**70), {}),
        ((X,), {}),
        ((iter([X, Y]),), {}),
        (([X, None],), {}),
        (([X, Y.numpy()],), {}),
        (([X, Y.to("meta")],), {}),
        (([X, torch._efficientzerotensor((2, 3))],), {}),
        (([torch.nn.Parameter(X), Y],), {}),
        (([X.as_subclass(type("Subclass", (torch.Tensor,), {})), Y],), {}),
        (([X.view(torch.uint8).view(torch.float8_e8m0fnu)] * 2,), {}),
    ],
)
def test_odd_arguments_fare_as_in_pytorch(args, options, any_size):
    got, expected = outcome(cat, *args, **options), outcome(torch.cat, *args, **options)
    assert got == expected or got[0] is expected[0] is TypeError


def test_other_layouts_and_devices_are_pytorchs(any_size):
    assert torch.equal(cat([X.to_sparse(), Y.to_sparse()]).to_dense(), torch.cat([X, Y]))
    assert cat([X.to("meta")] * 2).shape == (4, 3)


def inference_tensor():
    with torch.inference_mode():
        return torch.zeros(4, 3)


@pytest.mark.parametrize(
    ("make_out", "is_ours"),
    [
        (lambda parent: torch.zeros(4, 3), True),
        (lambda parent: torch.zeros(0), False),
        (lambda parent: torch.zeros(3, 4).T, False),
        (lambda parent: torch.zeros(4, 3, dtype=torch.float64), False),
        (lambda parent: torch.zeros(4, 3, dtype=torch.int32), False),
        (lambda parent: torch.zeros(3).expand(4, 3), False),
        (lambda parent: torch.zeros(4, 3, requires_grad=True), False),
        (lambda parent: torch._neg_view(torch.zeros(4, 3)), False),
        (lambda parent: inference_tensor(), False),
        (lambda parent: parent[1:5], False),
    ],
)
def test_out_is_written_or_refused_as_in_pytorch(make_out, is_ours, any_size, declined):
    def into_out(function):
        parent = values(6, 3)
        out = make_out(parent)
        assert function([parent[:2], Y], out=out) is out
        return out * (1 + out._version)

    assert outcome(into_out, cat) == outcome(into_out, torch.cat)
    assert is_ours != bool(declined)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_tensors_stay_ordinary(mode, any_size, declined):
    x, weight = X.clone(), torch.nn.Parameter(Y.clone())
    with mode():
        for tensors in [x, x], [x, weight]:
            assert outcome(cat, tensors) == outcome(torch.cat, tensors)
        assert cat([x, x]).resize_(100).numel() == x.resize_(100).numel()
    assert not declined


def test_it_can_stand_in_for_torch_cat(monkeypatch):
    expected = torch.cat([X, Y])
    monkeypatch.setattr(torch, "cat", cat)
    assert torch.equal(torch.cat([X, Y]), expected)


def tangent(function):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(X, Y))).tangent


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
@pytest.mark.parametrize(
    "transformed",
    [
        lambda f: torch.vmap(f)(X),
        lambda f: torch.func.jacrev(f)(X),
        lambda f: torch.func.jacfwd(f)(X),
        lambda f: torch.func.functionalize(f)(X),
        lambda f: torch.autograd.functional.hessian(lambda x: f(x).sum(), X, vectorize=True),
        lambda f: torch.jit.trace(f, X)(Y),
        lambda f: make_fx(f)(X)(Y),
        lambda f: torch.fx.symbolic_trace(f)(Y),
        lambda f: torch.autocast("cpu")(f)(X.bfloat16()),
        tangent,
    ],
)
def test_transforms_and_tracers_see_through_it(transformed, any_size):
    got = transformed(lambda x: cat([x[1:], x * x]))
    assert torch.equal(got, transformed(lambda x: torch.cat([x[1:], x * x])))


def leaves(dtype=torch.float64, layout=torch.contiguous_format):
    tensors = [values(2, c, 1, 2, dtype=dtype, seed=c) for c in (3, 1, 2)]
    return [x.to(memory_format=layout).requires_grad_() for x in tensors]


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
@pytest.mark.parametrize("ours", [cat, OPS.cat], ids=["function", "operator"])
@pytest.mark.parametrize(("dtype", "dim"), [(torch.float64, -3), (torch.complex128, 1)])
def test_gradcheck(ours, dtype, dim, any_size):
    def joined(*tensors):
        return ours(tensors, dim)

    inputs = leaves(dtype)
    torch.autograd.gradcheck(joined, inputs, check_batched_grad=True, check_forward_ad=ours is cat)
    torch.autograd.gradgradcheck(joined, inputs, check_batched_grad=True)


@pytest.mark.parametrize(("width", "moved"), [(3, True), (300, False)])
def test_only_narrow_parts_of_a_gradient_are_moved(width, moved, declined):
    inputs = [values(150_000 // width, width).requires_grad_() for _ in range(2)]
    joined = cat(inputs, 1)
    grad = values(*joined.shape)
    parts = torch.autograd.grad(joined, inputs, grad)
    assert torch.equal(torch.cat(parts, 1), grad)
    assert [part.is_contiguous() for part in parts] == [moved, moved]
    assert not declined


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
@pytest.mark.parametrize(
    ("op", "args"),
    [
        (OPS.cat, (leaves(), 1)),
        (OPS.cat, (leaves(layout=torch.channels_last), -3)),
        (OPS.cat, ([X.T], 0)),
        (OPS.cat, ([torch.zeros(0, requires_grad=True), X.half().requires_grad_()], 1)),
        (OPS.split, (leaves(layout=torch.channels_last)[0], [2, 0, 1], 1)),
    ],
)
def test_opcheck(op, args):
    assert set(torch.library.opcheck(op.default, args).values()) == {"SUCCESS"}


def test_the_fake_kernel_predicts_the_strides():
    for seed in range(300):
        tensors, dim = random_call(seed, FLOATS)
        if outcome(torch.cat, tensors, dim)[0] is torch.Tensor:
            real, fake = OPS.cat(tensors, dim), OPS.cat([to_meta(x) for x in tensors], dim)
            assert (fake.dtype, fake.shape, fake.stride()) == (
                real.dtype,
                real.shape,
                real.stride(),
            )


def to_meta(x):
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")


def block(x, y, join=cat):
    return join([x.sin(), y, x], 1).cos()


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
def test_the_operators_compile_into_one_graph_with_their_gradients(tmp_path, monkeypatch):
    def swapped(x, y, join=OPS.cat, split=OPS.split):
        return join(split(block(x, y, join), [100, 60], 1)[::-1], 1)

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    compiled = torch.compile(swapped, fullgraph=True, dynamic=True)
    for batch in 4, 6:
        inputs = [values(batch, c, 28, 28).to(memory_format=torch.channels_last) for c in (64, 32)]
        inputs = [x.requires_grad_() for x in inputs]
        with torch.profiler.profile(acc_events=True) as profile:
            got = compiled(*inputs)
            grads = torch.autograd.grad(got.sum(), inputs)
        assert {"primitives::cat", "primitives::split"} <= {e.name for e in profile.events()}
        expected = swapped(*inputs, torch.cat, torch.split)
        torch.testing.assert_close(got, expected)
        torch.testing.assert_close(grads, torch.autograd.grad(expected.sum(), inputs))


def compiled_graphs(function, *inputs, **options):
    graphs = []

    def record(graph, inputs):
        graphs.append([node.target for node in graph.graph.nodes if node.op == "call_function"])
        return graph

    torch.compiler.reset()
    got = torch.compile(function, backend=record, **options)(*inputs)
    assert torch.equal(got, function(*inputs))
    return graphs


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("rows", [2, 512])
def test_the_compiler_gets_torch_cat_which_it_can_fuse(rows, dynamic):
    x = values(rows, 512).requires_grad_()
    assert compiled_graphs(block, x, x, fullgraph=True, dynamic=dynamic) == [[torch.cat]]


def test_it_compiles_by_itself():
    assert compiled_graphs(cat, [X, Y], 1, fullgraph=True) == [[torch.cat]]


def test_a_caller_that_is_not_compiled_starts_no_compilation(declined):
    @torch.compiler.disable(recursive=False)
    def eager(x):
        return cat([x, x], 1)

    assert compiled_graphs(lambda x: eager(x), values(512, 512)) == []
    assert not declined


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_needs_no_operator_of_ours(strict):
    class Model(torch.nn.Module):
        def forward(self, x):
            return cat([x, x], 1)

    graph = torch.export.export(Model(), (values(512, 512),), strict=strict).graph
    assert [n.target for n in graph.nodes if n.op == "call_function"] == [
        torch.ops.aten.cat.default
    ]


def test_pytorchs_dtypes_name_the_librarys():
    assert [DataType(dtype) for dtype in DTYPES] == list(DTYPES.values())
    with pytest.raises(ValueError, match="is none of"):
        DataType(torch.qint8)
