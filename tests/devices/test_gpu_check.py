"""The runner of `make gpu-check`, on parts that need no GPU."""

import re

from tests.devices import gpu_check


def test_every_part_runs_and_is_reported(monkeypatch, capsys):
    scripts = {
        "fails": "exit('a wrong result')",
        "crashes": "import os; os.kill(os.getpid(), 15)",
        "skips": "print('4 skipped in 0.15s')",
        "benchmark": "import sys; print('timed', *sys.argv[1:]); print('  a detail')",
    }
    monkeypatch.setattr(gpu_check, "PARTS", {name: ["-c", x] for name, x in scripts.items()})
    assert gpu_check.main(["narrow"]) == 1
    assert re.search(
        r"a detail\n\n== 2 of 4 parts failed\n"
        r"fails +FAILED .* a wrong result\n"
        r"crashes +FAILED .* ended by SIGTERM\n"
        r"skips +skipped .*\n"
        r"benchmark +ok .* timed narrow\n$",
        capsys.readouterr().out,
    )
    assert gpu_check.main(["--parts", "benchmark"]) == 0


def test_a_part_that_hangs_is_stopped_with_its_children():
    hangs = ["-c", "import os, signal; os.fork(); signal.pause()"]
    assert gpu_check.run(hangs, 0.3) == (False, "stopped after 0.3 s")
