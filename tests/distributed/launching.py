"""Runs Python under mpirun, for the tests that need several ranks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.needs import unavailable

ROOT = Path(__file__).parents[2]


def launcher():
    path = shutil.which("mpirun", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    return path or unavailable("mpirun is not installed")


def mpirun(ranks, *arguments, **variables):
    """Run Python on `ranks` processes, with these environment variables. None unsets a variable."""
    environment = {k: v for k, v in (os.environ | variables).items() if v is not None}
    command = [launcher(), "-n", str(ranks), sys.executable, *map(str, arguments)]
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            out, errors = process.communicate(timeout=240)
        finally:
            # The launcher forwards SIGTERM to its ranks, whereas SIGKILL would leave them running.
            process.terminate()
    return subprocess.CompletedProcess(command, process.returncode, out, errors)
