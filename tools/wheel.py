"""Builds a wheel that installs and runs without a compiler, and prints its path.

The wheel includes the LAMMPS plug-in for the `md` extra's LAMMPS, and OpenMP's runtime. It works
on any Linux whose glibc is at least as new as this machine's. If it is built with Python 3.12 or
later, it works on all of those versions of Python.
"""

import argparse
import importlib.resources
import sys
import tempfile
from pathlib import Path

from tenon.core import install_paths
from tenon.core.files import replace_atomically
from tenon.md.lammps import build, launch
from tools.side_build import run


def _only_entry(folder: Path) -> Path:
    (entry,) = folder.iterdir()
    return entry


def _add_lammps_plugin(package: Path) -> None:
    """Compile the plug-in into an unpacked wheel's `tenon` folder."""
    libraries = package / install_paths.LIBRARY.parent.name
    folder = libraries / launch.prebuilt_plugin_folder().name
    folder.mkdir()
    launch.compile_stock_plugin(Path(str(importlib.resources.files("lammps"))), folder)
    run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/..", folder / build.PAIR_LIBRARY)


def build_wheel(destination: Path, isas: str) -> Path:
    settings = [
        # The checkout's own build folder already has most of the objects.
        "build-dir=build/runtime",
        "wheel.py-api=cp312",
        "cmake.define.TENON_ONEDNN=ON",
        f"cmake.define.TENON_INSTRUCTION_SETS={isas}",
    ]
    pip_wheel = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
    with tempfile.TemporaryDirectory() as scratch:
        built, unpacked, packed, repaired = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(4))
        run(*pip_wheel, "--no-build-isolation", *(f"-C{s}" for s in settings), "-w", built, ".")
        run("wheel", "unpack", _only_entry(built), "--dest", unpacked)
        _add_lammps_plugin(_only_entry(unpacked) / "tenon")
        run("wheel", "pack", _only_entry(unpacked), "--dest-dir", packed)
        run("auditwheel", "repair", _only_entry(packed), "--wheel-dir", repaired)
        wheel = destination / _only_entry(repaired).name
        destination.mkdir(parents=True, exist_ok=True)
        with replace_atomically(wheel) as file:
            file.write(_only_entry(repaired).read_bytes())
    return wheel


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.wheel", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the wheel goes")
    parser.add_argument("--isas", required=True, help="the instruction sets to compile")
    arguments = parser.parse_args()
    print(build_wheel(arguments.folder, arguments.isas))


if __name__ == "__main__":
    main()
