"""Run the kernel tests with each instruction set that this CPU has, on 1, 2 and 7 threads."""

import argparse
import itertools
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Tenon's name for each instruction set, and oneDNN's name for the same limit.
INSTRUCTION_SETS = {"baseline": "SSE41", "avx2": "AVX2", "avx512": "ALL"}
THREADS = (1, 2, 7)
QUICK_THREADS = (7, 2)
TESTS = [
    "tests/conformance/test_backends.py",
    "tests/conformance/test_gradients.py",
    "tests/differential",
    "tests/hard_cases",
    "tests/ops",
    "tests/optim/test_optimizers.py",
    "tests/md/test_ops.py",
]
# This script prints the instruction set in use, or nothing if the build has no kernels for it.
PROBE = """
from tenon._runtime import Backend, instruction_set, kernel_names
if "exp" in kernel_names(Backend.native):
    print(instruction_set())
"""


def environment_for(name: str, threads: int) -> dict[str, str]:
    """The environment variables that select an instruction set and a number of threads."""
    return os.environ | {
        "TENON_ISA": name,
        "ONEDNN_MAX_CPU_ISA": INSTRUCTION_SETS[name],
        "TENON_THREADS": str(threads),
        # There may be more threads than cores.
        "OMP_WAIT_POLICY": "passive",
    }


def is_supported(name: str) -> bool:
    """Whether both this CPU and this build support the instruction set."""
    command = [sys.executable, "-c", PROBE]
    result = subprocess.run(command, env=environment_for(name, 1), capture_output=True, text=True)
    return result.stdout.strip() == name


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.kernels", description=__doc__)
    parser.add_argument(
        "--quick",
        action="store_true",
        help="Run only a few random calls, with one thread count for each instruction set.",
    )
    parser.add_argument(
        "--threads", type=int, nargs="+", default=THREADS, help="The thread counts of a full run."
    )
    arguments = parser.parse_args()
    names = list(filter(is_supported, INSTRUCTION_SETS))
    if arguments.quick:
        runs = list(zip(names, itertools.cycle(QUICK_THREADS)))
        tests = ["tests/differential"]
        draws = {"TENON_DRAWS": "15"}
    else:
        runs = list(itertools.product(names, arguments.threads))
        tests = TESTS
        draws = {}
    failures = 0
    for name, threads in runs:
        print(f"{name}, threads={threads}", flush=True)
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
        status = subprocess.call(command, cwd=ROOT, env=environment_for(name, threads) | draws)
        failures += status != 0
    if missing := [name for name in INSTRUCTION_SETS if name not in names]:
        print(f"Skipped, because this CPU or this build lacks them: {', '.join(missing)}.")
    return int(bool(failures) or not runs)


if __name__ == "__main__":
    sys.exit(main())
