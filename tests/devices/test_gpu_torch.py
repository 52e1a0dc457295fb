"""The PyTorch integration on CUDA tensors."""

import pytest

from tests.devices.support import need


@pytest.fixture
def routing(torch, monkeypatch):
    """No call is too small to be ours, and none may go to PyTorch."""
    routing = need("torch", "primitives.integrations.torch.routing")
    for name in "_CALL_BYTES", "_TENSOR_BYTES", "_GPU_CALL_BYTES", "_GPU_TENSOR_BYTES":
        monkeypatch.setattr(routing, name, 0)
    monkeypatch.setattr(routing, "pytorch_cat", None)
    return routing


@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
def test_cuda_results_and_gradients_are_those_of_torch_cat(torch, routing, layout):
    parts = [
        torch.rand(4, n, 9, 7, device="cuda", dtype=dtype).to(memory_format=getattr(torch, layout))
        for n, dtype in [(3, torch.float32), (2, torch.float16), (5, torch.float32)]
    ]
    leaves = [x.requires_grad_() for x in parts]
    ours, theirs = routing.cat(parts, 1), torch.cat(parts, 1)
    grad = torch.rand_like(theirs)
    got, expected = (torch.autograd.grad(y, leaves, grad) for y in (ours, theirs))
    assert ours.stride() == theirs.stride()
    torch.testing.assert_close((ours, *got), (theirs, *expected), rtol=0, atol=0)


def test_cuda_temporaries_are_safe_in_the_current_streams_order(torch, routing):
    def join():
        return routing.cat([torch.full((64, n), float(n), device="cuda") for n in (3, 5)], 1)

    with torch.cuda.stream(torch.cuda.Stream()):
        join()  # It builds the kernel.
        torch.cuda._sleep(100_000_000)
        joined = join()
        for n in 3, 5:  # These take the blocks that the sources had.
            torch.zeros(64, n, device="cuda")
        assert joined.tolist() == [[3] * 3 + [5] * 5] * 64


# PyTorch's compiler warns of its own deprecations.
@pytest.mark.filterwarnings("default")
@pytest.mark.usefixtures("routing")
def test_the_operator_runs_in_the_compilers_cuda_graphs(torch):
    from torch._dynamo.utils import counters

    def step(a, b, join=torch.ops.primitives.cat):
        return join([a + 1, b * 2], 1) - 3

    compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True)
    counters.clear()
    for _ in range(4):  # It warms up, records, and then replays.
        a, b = (torch.rand(64, n, device="cuda") for n in (3, 256))
        torch.testing.assert_close(compiled(a, b), step(a, b, torch.cat))
    assert not counters["inductor"]["cudagraph_skips"]
