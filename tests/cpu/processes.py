"""Scripts in a process of their own, for what would outlast a test or end the interpreter."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

_ROOT = Path(__file__).parents[2]


def run(*sources, status=0, **environment):
    """The output of a script. It must end with `status`, and write no error."""
    command = [sys.executable, "-c", "\n".join(map(textwrap.dedent, sources))]
    done = subprocess.run(
        command, cwd=_ROOT, env=os.environ | environment, capture_output=True, timeout=600
    )
    assert (done.returncode, done.stderr) == (status, b""), (done.returncode, done.stderr.decode())
    return done.stdout.decode()
