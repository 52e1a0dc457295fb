"""How many threads the engine may use: the default, and the ways to set it."""

import os

import numpy as np
import pytest

from primitives import get_num_threads, set_num_threads
from primitives.engines.cpu import native
from primitives.engines.cpu.threads import default_num_threads
from tests.cpu.processes import run

CPUS = 64


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(CPUS), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    before = get_num_threads()
    yield
    set_num_threads(before)


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


QUOTAS = {
    "no control groups": ("", {}, CPUS),
    "v2": ("0::/", {"cpu.max": "400000 100000"}, 4),
    "v2, unlimited": ("0::/", {"cpu.max": "max 100000"}, CPUS),
    "v2, a fraction": ("0::/", {"cpu.max": "250000 100000"}, 3),
    "v2, less than a CPU": ("0::/", {"cpu.max": "1000 100000"}, 1),
    "v2, more than there are": ("0::/", {"cpu.max": "9900000 100000"}, CPUS),
    "v2, its own group": ("0::/a/b", {"a/cpu.max": "9 1", "a/b/cpu.max": "5 1"}, 5),
    "v2, a group above": ("0::/a/b", {"a/cpu.max": "2 1", "a/b/cpu.max": "max 1"}, 2),
    "v2, another group": ("0::/a", {"b/cpu.max": "2 1"}, CPUS),
    "v1": ("5:memory:/a\n4:cpu,cpuacct:/a", version_1("cpu,cpuacct/a", 600_000), 6),
    "v1, in another order": ("4:cpuacct,cpu:/a", version_1("cpu,cpuacct/a", 300_000), 3),
    "v1, in a folder of one name": ("4:cpu,cpuacct:/a", version_1("cpu/a", 300_000), 3),
    "v1, a space": ("4:cpu:/my job", version_1("cpu/my job", 200_000), 2),
    "v1, another controller's path": ("4:cpuset:/a\n3:cpu:/", version_1("cpu/a", 200_000), CPUS),
    "v2, a space and a colon": ("0::/a b:c/d", {"a b:c/cpu.max": "7 1"}, 7),
    "v1, unlimited": ("4:cpu,cpuacct:/", version_1("cpu,cpuacct", -1), CPUS),
    "v1, mounted as the root": ("4:cpu:/docker/1f\n0::/", version_1("cpu", 150_000), 2),
}


@pytest.mark.parametrize(("groups", "files", "count"), QUOTAS.values(), ids=QUOTAS)
def test_the_default_heeds_the_containers_quota(tmp_path, groups, files, count):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups} if groups else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert default_num_threads(tmp_path) == count


@pytest.mark.parametrize(
    ("setting", "count"),
    [("3", 3), (" 8,2", 8), ("1000", CPUS), ("0", CPUS), ("-1", CPUS), ("", CPUS), ("all", CPUS)],
)
def test_the_default_heeds_openmps_setting(monkeypatch, tmp_path, setting, count):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert default_num_threads(tmp_path) == count


REPORT = "import primitives; print(primitives.get_num_threads())"


def test_a_new_process_starts_with_the_default():
    assert run(REPORT, OMP_NUM_THREADS="1") == "1\n"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_heeds_the_affinity():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert run(pin, REPORT) == "1\n"


@pytest.mark.parametrize(("n", "count"), [(1, 1), (np.int8(7), 7), (10**30, native.MAX_THREADS)])
def test_set_num_threads(n, count):
    set_num_threads(n)
    assert get_num_threads() == count


@pytest.mark.parametrize(
    ("n", "error"), [(0, ValueError), (-2, ValueError), (2.0, TypeError), (None, TypeError)]
)
def test_a_bad_count_is_refused_and_changes_nothing(n, error):
    set_num_threads(5)
    with pytest.raises(error, match=r"^n "):
        set_num_threads(n)
    assert get_num_threads() == 5


@pytest.mark.parametrize("user_api", ["tensor_primitives", None])
def test_threadpoolctl_sees_and_limits_the_pool(user_api):
    threadpoolctl = pytest.importorskip("threadpoolctl")
    set_num_threads(5)
    (ours,) = (x for x in threadpoolctl.threadpool_info() if x["user_api"] == "tensor_primitives")
    assert ours["num_threads"] == 5
    with threadpoolctl.threadpool_limits(1, user_api):
        assert get_num_threads() == 1
    assert get_num_threads() == 5
