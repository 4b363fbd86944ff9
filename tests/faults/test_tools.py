"""A short run of each long check that docs/testing.md describes."""

import re
import subprocess
import sys
from pathlib import Path


def run_tool(tool, *arguments):
    command = [sys.executable, "-m", f"tools.{tool}", *arguments]
    root = Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_fuzzed_files_are_read_or_refused():
    total = run_tool("fuzz", "--mutants", "700").splitlines()[-1]
    _, read, refused, faults = map(int, re.findall(r"\d+", total)[:4])
    assert (read > 50, refused > 300, faults) == (True, True, 0)


def test_the_kernels_pass_on_other_instruction_sets_and_thread_counts():
    assert " passed" in run_tool("kernels", "--quick")
