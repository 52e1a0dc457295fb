"""Engines that a machine may lack.

Their tests skip there, unless `PRIMITIVES_TEST_REQUIRE` names them: `sycl`, `nvrtc`, `cuda`,
`torch`, `cupy`, `jax` or `conformance`, with commas between.
"""

import os

import pytest

from tests.devices import stand_in
from tests.devices.host import HostEngine
from tests.devices.support import device_engine, lacking, need


@pytest.fixture(scope="session")
def sycl():
    return device_engine("sycl")


@pytest.fixture(scope="session")
def cuda():
    engine = device_engine("cuda")
    module = need("nvrtc", type(engine).__module__)
    # The stand-in never runs what NVRTC builds, and a build without optimization is 8 times faster.
    if stand_in.VARIABLE in os.environ and module.nvrtc.nvrtcVersion()[1:] >= (12, 9):
        module._OPTIONS += ("--Ofast-compile=max",)
    return engine


@pytest.fixture
def torch(cuda):
    """PyTorch, with CUDA."""
    torch = need("torch")
    if not torch.cuda.is_available():
        lacking("torch", "this PyTorch has no CUDA")
    return torch


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    """The CUDA branch of the kernel on the host, where a misaligned access fails the test."""
    return HostEngine(tmp_path_factory.mktemp("kernel"))


@pytest.fixture(params=["sycl", "cuda"])
def device(request):
    """Each device engine in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["host", "sycl", "cuda"])
def runner(request):
    """Each thing that can run the kernel."""
    return request.getfixturevalue(request.param)
