"""The device benchmark's own logic. Speed is not judged here."""

import re

import numpy as np
import pytest

from benchmarks import gpu, gpu_calls
from benchmarks.gpu_contenders import Mirror
from benchmarks.timing import timer
from tests.devices.support import get


def test_it_checks_and_times_a_device(device, capsys):
    assert gpu.main(["--engine", device.name, "tiny"]) == 0
    out = capsys.readouterr().out
    assert re.search(r"result +device +bound +execute +copy.*\ntiny .*B( +\d+\.\d+){4}", out)


def test_it_times_each_way_to_call(device, capsys, monkeypatch):
    monkeypatch.setattr(gpu_calls, "_CALLS", 2)
    assert gpu_calls.main(["--engine", device.name, "--batches", "1"]) == 0
    assert re.search(r"\nexecute, on a stream( +\d+\.\d){2}\n", capsys.readouterr().out)


def test_a_wrong_result_ends_it(device, monkeypatch):
    monkeypatch.setattr(gpu, "our_ways", lambda *_: [timer(lambda: None)] * 2)
    with pytest.raises(SystemExit, match="tiny: our result differs"):
        gpu.main(["--engine", device.name, "tiny"])


def test_each_problem_has_the_targets_of_its_kind():
    times = dict.fromkeys(["torch", "torch.cat", "cupy"], 1.0)
    found = {problem.name: dict(gpu.targets(problem, times)) for problem in gpu.problems()}
    assert found["tiny"] == {"torch": 1, "cupy": 1}
    assert found["many-rows"] == found["xyz-columns"] == {"torch": 1, "cupy": 1, "torch.cat": 2}
    assert all("copy" in targets for name, targets in found.items() if "-x" in name)
    assert (found["two-halves-512M"]["copy"], found["transpose-4096"]["copy"]) == (0.9, 0.7)


def test_peers_get_the_same_views_on_the_device(device):
    buffer, scale = np.arange(96, dtype=np.uint8), np.float32([0.5, 2])
    mirror = Mirror(device, [buffer], [])
    window = buffer.view(np.int16).reshape(6, 8)[1:, 2::3].T
    assert mirror.view(window).ptr == mirror.twin(buffer).ptr + 20
    for array in window, scale:
        assert np.array_equal(get(device, mirror.view(array)), array)
