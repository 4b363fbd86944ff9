"""Builds the C++ with the address and undefined-behaviour sanitizers, and runs tests on it."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from tools.side_build import ROOT, build_package, run

BUILD = ROOT / "build" / "sanitize"
# A copy of the package, with the sanitized libraries in it.
SITE = BUILD / "site"

TESTS = [
    "tests/runtime",
    "tests/capi/test_functions.py",
    "tests/plugins",
    "tests/differential",
    "tests/ops/test_quantized_activations.py",
    "tests/ops/test_quantized_conv.py",
    "tests/ops/test_quantized_linear.py",
    "tests/inference/test_kv_cache.py",
    "tests/md/test_ops.py",
]
# The other readers are written in Python, and some set RLIMIT_AS, which breaks the sanitizer.
FUZZ = ["-m", "tools.fuzz", "--only", "tenon", "--mutants", "400"]
# These tests measure process memory, which the sanitizer's quarantine inflates, or need several
# instruction sets, and this build has one.
SKIPPED = ["levels_off", "instruction_sets"]


def instruction_set() -> str:
    return "avx2" if "avx2" in Path("/proc/cpuinfo").read_text().split() else "baseline"


def build() -> None:
    options = {
        "TENON_SANITIZE": "ON",
        "TENON_INSTRUCTION_SETS": instruction_set(),
        "CMAKE_BUILD_TYPE": "None",
    }
    build_package(BUILD, options)


def environment() -> dict[str, str]:
    compiler = os.environ.get("CXX", "c++")
    # Python links neither library. ASan must load first, and needs libstdc++ to intercept `throw`.
    libraries = [
        subprocess.check_output([compiler, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    return {
        "LD_PRELOAD": " ".join(libraries),
        # Python frees little at exit, so leaks are left to the soak test.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=4",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "PYTHONPATH": os.pathsep.join([str(SITE), str(ROOT)]),
        "TENON_ISA": instruction_set(),
        "TENON_DRAWS": os.environ.get("TENON_DRAWS", "15"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.sanitize", description=__doc__)
    help = "Run python with these arguments instead of the tests, as in `-- -m tools.fuzz`."
    parser.add_argument("arguments", nargs="*", metavar="-- ARGUMENT", help=help)
    skipped = " and ".join(f"not {words}" for words in SKIPPED)
    # A sanitizer report aborts the process, so pytest must not capture the output.
    tests = ["-m", "pytest", "-q", "--capture=sys", "-k", skipped, *TESTS]
    given = parser.parse_args().arguments
    build()
    check = f"import tenon; assert tenon._runtime.__file__.startswith({str(SITE)!r})"
    run(sys.executable, "-c", check, **environment())
    for arguments in [given] if given else [tests, FUZZ]:
        run(sys.executable, *arguments, **environment())


if __name__ == "__main__":
    main()
