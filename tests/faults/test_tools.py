"""A quick cut of each long command of docs/testing.md."""

import re
import subprocess
import sys
from pathlib import Path


def output_of(tool, *arguments):
    command, root = [sys.executable, "-m", f"tools.{tool}", *arguments], Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_mutants_are_read_or_refused():
    total = output_of("fuzz", "--mutants", "700").splitlines()[-1]
    _, read, refused, faults = map(int, re.findall(r"\d+", total)[:4])
    assert (read > 50, refused > 300, faults) == (True, True, 0)


def test_the_kernels_on_other_instruction_sets_and_threads():
    assert " passed" in output_of("kernels", "--quick")
