"""Engines that a machine may lack.

Their tests skip there, unless `PRIMITIVES_TEST_REQUIRE` names them: `sycl`, `nvrtc`, `cuda`,
`torch`, `cupy`, `jax` or `conformance`, with commas between.
"""

import pytest

from tests.devices.host import HostEngine
from tests.devices.support import device_engine


@pytest.fixture(scope="session")
def sycl():
    return device_engine("sycl")


@pytest.fixture(scope="session")
def cuda():
    return device_engine("cuda")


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
