"""The CUDA kernels compile, which needs no GPU."""

import re

import pytest

from primitives.engines.device.source import (
    THREADS,
    VARIANTS,
    Arithmetic,
    entry_point,
    kernel_source,
)
from tests.devices.support import need

#: The registers of a multiprocessor.
_REGISTERS = 65536


@pytest.fixture(scope="module")
def module():
    return need("nvrtc", "primitives.engines.device.cuda")


@pytest.mark.parametrize(("architecture", "indexed"), [(80, False), (90, False), (90, True)])
@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.name)
def test_every_kernel_fits_its_registers_with_no_spills(module, variant, architecture, indexed):
    capacities = module.CudaEngine.capacities
    source = kernel_source(variant, capacities, indexed)
    # A build from NVRTC's cache would come with no report.
    uncached = ["--no-cache"] * (module.nvrtc.nvrtcVersion()[1:] >= (12, 9))
    cubin, log = module.compile_cubin(source, architecture, "--ptxas-options=-v", *uncached)
    frames = re.findall(
        r"properties for (\w+)\n.* (\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes",
        log,
    )
    assert sorted(frames) == sorted((entry_point(size), "0", "0", "0") for size in capacities)
    registers = max(map(int, re.findall(r"Used (\d+) registers", log)))
    assert _REGISTERS // (THREADS * registers) >= (4 if variant < Arithmetic.IN_F64 else 2)
    assert cubin.startswith(b"\x7fELF")
    assert "warning" not in log


def test_a_failed_build_gives_the_compilers_words(module):
    with pytest.raises(RuntimeError, match=r"sm_80.*nonsense"):
        module.compile_cubin("nonsense here;", 80)
