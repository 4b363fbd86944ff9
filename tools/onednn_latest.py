"""Builds Tenon against the oneDNN of a conda environment, and runs the kernels' tests on it."""

import argparse
import os
import shlex
import sys
from pathlib import Path

from tools.side_build import ROOT, build_package, run

BUILD = ROOT / "build" / "onednn-latest"

# A build that finds no usable oneDNN succeeds without one, and the tests would then prove nothing.
CHECK_BUILD = """
import sys
from tenon import _runtime

site, expected = sys.argv[1:]
assert _runtime.__file__.startswith(site), f"Python imported {_runtime.__file__}."
loaded = _runtime.backend_facts(_runtime.Backend.onednn).get("version", "none")
assert f"{loaded}.".startswith(f"{expected}."), f"Expected oneDNN {expected}, got {loaded}."
print(f"Testing with oneDNN {loaded}.")
"""


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tools.onednn_latest",
        description=__doc__,
        epilog="Other arguments go to tools.kernels. The variable CMAKE_ARGS goes to CMake.",
    )
    parser.add_argument("prefix", type=Path, help="The conda environment that holds oneDNN.")
    parser.add_argument("version", help="The release of oneDNN that it holds, such as 3.13.")
    parser.add_argument(
        "--isas", default="baseline;avx2;avx512", help="The instruction sets to compile."
    )
    arguments, test_arguments = parser.parse_known_args()
    libraries = arguments.prefix.resolve() / "lib"

    options = {
        "CMAKE_BUILD_TYPE": "Release",
        "TENON_INSTRUCTION_SETS": arguments.isas,
        # A search path into the environment would make CMake warn about its second libgomp.
        "CMAKE_BUILD_WITH_INSTALL_RPATH": "ON",
        "dnnl_DIR": libraries / "cmake" / "dnnl",
    }
    site = build_package(BUILD, options, *shlex.split(os.environ.get("CMAKE_ARGS", "")))

    # conda-forge's oneDNN needs a newer libstdc++ than many systems have. The environment holds
    # one, and the loader must find it before NumPy loads the system's.
    library_path = filter(None, [str(libraries), os.environ.get("LD_LIBRARY_PATH")])
    environment = {
        "LD_LIBRARY_PATH": os.pathsep.join(library_path),
        "PYTHONPATH": os.pathsep.join([str(site), str(ROOT)]),
    }
    run(sys.executable, "-c", CHECK_BUILD, site, arguments.version, **environment)
    run(sys.executable, "-m", "tools.kernels", *test_arguments, **environment)


if __name__ == "__main__":
    main()
