"""Scripts in a process of their own, for what would outlast a test or end the interpreter.

Importing ml_dtypes takes longer than most scripts. So each is forked from an interpreter that has
done just that, and then runs and exits as under `python -c`.
"""

import atexit
import functools
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_FORKER = """
def next_script():
    import json, os, signal, sys, ml_dtypes
    for request in sys.stdin:
        script, *outputs = json.loads(request)
        if not (child := os.fork()):
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            for descriptor, path in enumerate(outputs, 1):
                os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
            signal.alarm(600)
            return script
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()

exec(next_script())
"""


@functools.cache
def _forker(environment):
    """One for each environment, which the interpreter and the C library read as they start."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    forker = subprocess.Popen(
        [sys.executable, "-c", _FORKER], cwd=_ROOT, env=dict(environment), **pipes
    )
    atexit.register(forker.communicate)
    return forker


def run(*sources, status=0, **environment):
    """The output of a script. It must end with `status`, and write no error."""
    # NumPy's own pool would not outlive the fork.
    alike = {"OPENBLAS_NUM_THREADS": "1", "PYTEST_CURRENT_TEST": ""}
    forker = _forker(frozenset((os.environ | alike | environment).items()))
    script = "\n".join(map(textwrap.dedent, sources))
    with tempfile.TemporaryDirectory() as folder:
        out, errors = Path(folder, "out"), Path(folder, "errors")
        os.mkfifo(errors)  # It ends only when the script's own children have ended too.
        try:
            print(json.dumps([script, str(out), str(errors)]), file=forker.stdin, flush=True)
            complaint, ended = errors.read_text(), int(forker.stdout.readline())
        except BaseException:
            _forker.cache_clear()  # Its next answer would be for this script.
            raise
        assert (ended, complaint) == (status, ""), (ended, complaint)
        return out.read_text()
