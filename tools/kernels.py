"""Runs the kernels' tests with each instruction set that this CPU has, on 1, 2 and 7 threads."""

import argparse
import itertools
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Tenon's name for each, and oneDNN's.
INSTRUCTION_SETS = {"baseline": "SSE41", "avx2": "AVX2", "avx512": "ALL"}
THREADS = (1, 2, 7)
TESTS = [
    "tests/conformance/test_backends.py",
    "tests/conformance/test_gradients.py",
    "tests/differential",
    "tests/hard_cases",
    "tests/ops",
    "tests/optim/test_optimizers.py",
    "tests/md/test_ops.py",
]
# It prints the instruction set if that has kernels.
PROBE = """
from tenon._runtime import Backend, instruction_set, kernel_names
print(instruction_set() * ("exp" in kernel_names(Backend.native)))
"""


def settings(name: str, threads: int) -> dict[str, str]:
    return os.environ | {
        "TENON_ISA": name,
        "ONEDNN_MAX_CPU_ISA": INSTRUCTION_SETS[name],
        "TENON_THREADS": str(threads),
        # There may be more threads than cores.
        "OMP_WAIT_POLICY": "passive",
    }


def can_run(name: str) -> bool:
    """Whether both the CPU and the build have it."""
    command = [sys.executable, "-c", PROBE]
    result = subprocess.run(command, env=settings(name, 1), capture_output=True, text=True)
    return result.stdout.strip() == name


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.kernels", description=__doc__)
    help = "a few random calls, with one count of threads for each instruction set"
    parser.add_argument("--quick", action="store_true", help=help)
    parser.add_argument(
        "--threads", type=int, nargs="+", default=THREADS, help="The thread counts of a full run."
    )
    arguments = parser.parse_args()
    names = list(filter(can_run, INSTRUCTION_SETS))
    pairs, tests, draws = list(itertools.product(names, arguments.threads)), TESTS, {}
    if arguments.quick:
        pairs = list(zip(names, itertools.cycle(THREADS[:0:-1])))
        tests, draws = ["tests/differential"], {"TENON_DRAWS": "15"}
    failures = 0
    for name, threads in pairs:
        print(f"{name}, threads={threads}", flush=True)
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
        failures += bool(subprocess.call(command, cwd=ROOT, env=settings(name, threads) | draws))
    if missing := [name for name in INSTRUCTION_SETS if name not in names]:
        print(f"Not run, since this CPU or this build lacks them: {', '.join(missing)}.")
    return int(bool(failures) or not pairs)


if __name__ == "__main__":
    sys.exit(main())
