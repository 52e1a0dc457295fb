"""What the integrations do to a process: its modules, its libraries and its threads."""

import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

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


def run(*sources, file=None, **environment):
    script = "\n".join(map(textwrap.dedent, sources))
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
    if file:
        file.write_text(script)
    subprocess.run(
        [sys.executable, *([file] if file else ["-c", script])], env=env, check=True, timeout=600
    )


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


COUNTING_OPENMP = b"""
extern "C" {
int regions = 0;
void GOMP_parallel(void (*body)(void*), void* data, unsigned, unsigned) { ++regions, body(data); }
}
"""


@needs_torch
@needs_proc
def test_cat_borrows_a_preloaded_openmp_as_pytorch_does(tmp_path):
    library = tmp_path / "openmp.so"
    compiler = [*os.environ.get("CXX", "c++").split(), "-shared", "-fPIC", "-xc++"]
    subprocess.run([*compiler, "-", "-o", library], input=COUNTING_OPENMP, check=True)
    run(
        TORCH_SETUP,
        """
        import ctypes
        regions = ctypes.c_int.in_dll(ctypes.CDLL(None), "regions")
        torch.set_num_threads(3)
        before, regions.value = threads(), 0
        tensors[0].relu()
        assert regions.value == 1
        assert np.array_equal(cat(tensors), expected)
        assert (regions.value, threads()) == (2, before)
        """,
        LD_PRELOAD=f"{os.environ.get('LD_PRELOAD', '')} {library}",
    )


LOADERS = """
import multiprocessing, os, sys, numpy as np
from torch.utils.data import DataLoader

def work(_=None):
    "The threads that two large calls start, and the limit."
    import primitives
    before, x = len(os.listdir("/proc/self/task")), np.ones((2048, 1024), np.float32)
    primitives.concatenate([x, x]), primitives.reorder(x, "ba")
    return len(os.listdir("/proc/self/task")) - before, primitives.get_num_threads()

def set_three(_=None):
    import primitives
    primitives.set_num_threads(3)

def set_three_and_fork(_):
    set_three()
    if not os.fork():
        os._exit(work()[1])
    return os.waitstatus_to_exitcode(os.wait()[1])

def load(collate=work, **options):
    options |= {"num_workers": 1, "multiprocessing_context": os.environ["START"]}
    return list(DataLoader(range(2), collate_fn=collate, **options))
"""


@needs_torch
@needs_proc
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_data_loaders_worker_has_one_thread_unless_it_sets_more(start, tmp_path):
    run(
        LOADERS,
        """
        set_three(), work()  # A spawned process runs this too, before it is a worker.
        if __name__ == "__main__":
            assert load() == [(0, 1), (0, 1)]
            assert [limit for _, limit in load(worker_init_fn=set_three)] == [3, 3]
            assert load(set_three_and_fork) == [3, 3]
            with multiprocessing.get_context(os.environ["START"]).Pool(1) as no_loader:
                assert no_loader.apply(work)[1] == 3
            assert work() == (0, 3)
        """,
        file=tmp_path / "script.py",
        START=start,
    )


@needs_torch
@needs_proc
@pytest.mark.parametrize("start", ["fork", "forkserver"])
def test_a_worker_may_be_the_first_to_import_the_library(start, tmp_path):
    run(
        LOADERS,
        """
        if __name__ == "__main__":
            assert load() == [(0, 1), (0, 1)]
            assert load(worker_init_fn=set_three) == [(2, 3), (0, 3)]
            assert "primitives" not in sys.modules
        """,
        file=tmp_path / "script.py",
        START=start,
    )


def has_huge_pages():
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    return setting.exists() and "[never]" not in setting.read_text()


@needs_torch
@pytest.mark.skipif(not has_huge_pages(), reason="needs transparent huge pages")
def test_large_results_take_few_page_faults_and_stay_ordinary():
    run(
        TORCH_SETUP,
        """
        import resource

        def faults():
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

        x, ops = torch.ones(1 << 22, 3), torch.ops.primitives
        leaf, both = x.clone().requires_grad_(), torch.cat([x, x], 1)
        calls = {
            "cat": lambda: [cat([x, x])],
            "recorded": lambda: [cat([leaf, x]).detach()],
            "operator": lambda: [ops.cat([x, x], 0)],
            "split": lambda: ops.split(both, [3, 3], 1),
            "gradient": lambda: torch.autograd.grad(cat([leaf, x], 1), leaf, both),
        }
        for name, call in calls.items():
            call()  # Imports and plans take faults too.
            before, results = faults(), call()
            assert faults() - before < both.nbytes // resource.getpagesize() // 4, name
            for y in results:
                size = y.numel()
                assert y.resize_(size + 1).share_memory_()[:size].eq(1).all(), name
        """,
    )
