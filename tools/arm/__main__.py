import argparse
import io
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tools import arm
from tools.arm.cases import Arrays, Case, kept_cases, quantized_cases, wide_cases
from tools.side_build import ROOT, compile_project, run

BUILD = ROOT / "build" / "arm"
COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
# Where Debian installs the C library for Arm.
SYSTEM_ROOT = "/usr/aarch64-linux-gnu"


def build() -> None:
    options = {"TENON_PYTHON": "OFF", "TENON_ONEDNN": "OFF", "CMAKE_BUILD_TYPE": "Release"}
    compile_project(BUILD, options, "--toolchain", "cmake/aarch64.cmake")
    link_flags = [f"-L{BUILD}", "-ltenon", "-Wl,-rpath,$ORIGIN"]
    run(COMPILER, "-Iinclude", "tools/arm/run_model.c", *link_flags, "-o", BUILD / "run_model")


def run_on_arm(case: Case) -> Arrays:
    inputs = b"".join(np.int64(x.shape).tobytes() + x.tobytes() for x in case.inputs.values())
    command = [EMULATOR, "-L", SYSTEM_ROOT, BUILD / "run_model", case.path]
    result = subprocess.run(
        [*command, BUILD / "libtenon_deepmd.so"],
        input=inputs,
        stdout=subprocess.PIPE,
        env=os.environ | {"TENON_THREADS": "3"},
        check=True,
    )
    stream, outputs = io.BytesIO(result.stdout), {}
    for name, like in case.expected.items():
        shape = np.frombuffer(stream.read(8 * like.ndim), np.int64)
        elements = stream.read(math.prod(shape) * like.itemsize)
        outputs[name] = np.frombuffer(elements, like.dtype).reshape(shape)
    return outputs


def main() -> None:
    argparse.ArgumentParser(prog="python -m tools.arm", description=arm.__doc__).parse_args()
    if missing := [name for name in (COMPILER, EMULATOR) if not shutil.which(name)]:
        sys.exit(f"{missing[0]} was not found. Install g++-aarch64-linux-gnu and qemu-user.")
    build()
    with tempfile.TemporaryDirectory() as folder:
        for case in [*kept_cases(), *wide_cases(Path(folder)), *quantized_cases(Path(folder))]:
            for name, array in run_on_arm(case).items():
                np.testing.assert_allclose(
                    array, case.expected[name], 1e-4, 1e-5, err_msg=f"{case.path}: {name}"
                )
            print(f"{case.path.name} gives the expected outputs.", flush=True)


if __name__ == "__main__":
    main()
