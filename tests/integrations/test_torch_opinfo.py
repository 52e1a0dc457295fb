"""PyTorch's own samples for `cat`, with no call too small to be ours."""

import warnings

import pytest

pytest.importorskip("torch")
pytest.importorskip("expecttest")  # PyTorch's samples import it.

import torch

from primitives.integrations.torch import cat, kernels, routing
from primitives.integrations.torch.rules import DTYPES
from tests.integrations.test_torch import outcome

JOINS = pytest.mark.parametrize(
    "join", [cat, lambda tensors, dim=0: torch.ops.primitives.cat(tensors, dim)], ids=["cat", "op"]
)


@pytest.fixture(scope="module")
def info():
    # The import would forbid the tests that follow to set PyTorch's flags.
    with warnings.catch_warnings(action="ignore"), torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
    return next(op for op in op_db if op.name == "cat")


@pytest.fixture(autouse=True)
def runs(monkeypatch):
    """The calls that reached the kernels."""
    calls, call_on_threads = [], kernels.call_on_threads

    def spy(*args):
        calls.append(args)
        return call_on_threads(*args)

    for module in routing, kernels:
        monkeypatch.setattr(module, "call_on_threads", spy)
    monkeypatch.setattr(routing, "_CALL_BYTES", 0)
    monkeypatch.setattr(routing, "_TENSOR_BYTES", 0)
    return calls


def is_ours(tensors):
    """PyTorch keeps a skipped `(0,)`, and some promotions."""
    return len({(x.ndim, x.dtype) for x in tensors}) == 1


@JOINS
@pytest.mark.filterwarnings("ignore:ComplexHalf support is experimental")
def test_results(info, join, runs):
    reached = 0
    for dtype in info.supported_dtypes("cpu"):
        for sample in info.reference_inputs("cpu", dtype):
            args = sample.input, *sample.args
            runs.clear()
            assert outcome(join, *args, **sample.kwargs) == outcome(
                torch.cat, *args, **sample.kwargs
            )
            if dtype in DTYPES and is_ours(sample.input):
                assert runs, sample
                reached += 1
    assert reached > 100


def test_errors(info, runs):
    cases = list(info.error_inputs("cpu"))
    for case in cases:
        sample = case.sample_input
        with pytest.raises(case.error_type, match=case.error_regex):
            cat(sample.input, *sample.args, **sample.kwargs)
    assert len(cases) > 10
    assert not runs


@JOINS
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
def test_gradients(info, join, dtype, runs):
    reached = 0
    for sample in info.sample_inputs("cpu", dtype, requires_grad=True):

        def joined(*tensors, sample=sample):
            return join(tensors, *sample.args, **sample.kwargs)

        runs.clear()
        options = {"check_batched_grad": True}
        torch.autograd.gradcheck(joined, sample.input, check_forward_ad=join is cat, **options)
        torch.autograd.gradgradcheck(joined, sample.input, **options)
        assert runs or not is_ours(sample.input), sample
        reached += bool(runs)
    assert reached > 5


@JOINS
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64])
def test_batched_gradients(info, join, dtype):
    for sample in info.reference_inputs("cpu", dtype):
        leaves = [x.detach().requires_grad_() for x in sample.input]
        ours, theirs = (f(leaves, *sample.args, **sample.kwargs) for f in (join, torch.cat))
        grads = torch.randn(3, *theirs.shape, dtype=theirs.dtype)
        got, expected = (
            torch.autograd.grad(y, leaves, grads, is_grads_batched=True) for y in (ours, theirs)
        )
        torch.testing.assert_close(got, expected, rtol=0, atol=0)
