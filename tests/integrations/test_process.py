"""What the integrations do to a process: its modules, its libraries and its threads."""

import importlib.util
import os
import subprocess
import sys
import textwrap

import pytest

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

TORCH_SETUP = """
import os, threading, numpy as np, torch, primitives
from primitives.integrations.torch import cat

def threads():
    return len(os.listdir("/proc/self/task"))

arrays = [np.arange(1 << 20, dtype=np.float32) + i for i in range(3)]
tensors, expected = list(map(torch.from_numpy, arrays)), np.concatenate(arrays)
primitives.set_num_threads(8)
"""


def run(*sources):
    script = "\n".join(map(textwrap.dedent, sources))
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=env, check=True, timeout=600)


def test_the_library_imports_no_framework():
    run("""
        import sys, numpy as np, primitives, primitives.integrations
        primitives.concatenate([np.ones(3), np.ones(3)])
        frameworks = {"torch", "dask", "distributed", "onnx", "jax", "cupy", "dpctl", "cuda"}
        assert not frameworks & set(sys.modules)
    """)


@needs_proc
def test_the_extension_loads_neither_pytorch_nor_openmp():
    run("""
        import primitives
        libraries = open("/proc/self/maps").read()
        assert "_tensor_primitives" in libraries
        assert not any(name in libraries for name in ("libtorch", "libgomp", "libomp", "libiomp"))
    """)


@needs_torch
@needs_proc
def test_cat_runs_on_pytorchs_threads_and_other_calls_on_the_pool():
    run(
        TORCH_SETUP,
        """
        torch.set_num_threads(1)
        alone = threads()
        assert np.array_equal(cat(tensors), expected) and threads() == alone

        torch.set_num_threads(3)
        before = threads()
        assert np.array_equal(cat(tensors), expected) and threads() == before + 2
        cat([x.clone().requires_grad_() for x in tensors]).sum().backward()
        assert threads() == before + 2, "PyTorch's own operations use the same team"

        assert np.array_equal(primitives.concatenate(arrays), expected) and threads() > before + 2
        """,
    )


@needs_torch
@needs_proc
def test_cat_works_on_many_threads_and_in_a_forked_child():
    run(
        TORCH_SETUP,
        """
        import signal
        from concurrent.futures import ThreadPoolExecutor

        def works(_=None):
            both = cat(tensors), primitives.concatenate(arrays)
            return all(np.array_equal(joined, expected) for joined in both)

        torch.set_num_threads(2)
        with ThreadPoolExecutor(4) as executor:
            assert all(executor.map(works, range(16)))
        assert works()
        if not os.fork():
            signal.alarm(300)
            os._exit(not works())
        assert os.wait()[1] == 0
        """,
    )
