"""Compiles the pair style against a LAMMPS, from the sources that are installed with Tenon."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tenon.core import installed
from tenon.core.errors import ArgumentError, TenonError
from tenon.core.files import replace_atomically

SOURCES = installed.LIBRARY.parent / "lammps"
# LAMMPS loads the first, which loads the second.
PLUGIN, _STYLE = "tenonplugin.so", "libtenon_lammps.so"


def compile_plugin(folder: Path, compiler: str, flags: Sequence[str], version: str) -> None:
    """Write the plug-in to `folder`. `CXX` overrides `compiler`. `version` is as `lmp -h` says."""
    command = shlex.split(os.environ.get("CXX", "")) or [compiler]
    if not shutil.which(command[0]):
        raise TenonError(
            f"the pair style is compiled once for each LAMMPS, and {command[0]} was not found. "
            "Install or load a C++17 compiler, or name one in CXX."
        )
    common = [*command, "-std=c++17", "-O2", "-fPIC", "-shared", "-s", "-Wl,--as-needed"]
    # MPI's C++ bindings would tie the gate to its own MPI, which it would then take for the host's.
    common += ["-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX", f"-I{installed.HEADERS}", *flags]
    gate = SOURCES / "gate.cpp"
    # As one unit, which takes half the time.
    first, *others = sorted(set(SOURCES.glob("*.cpp")) - {gate})
    style = [str(first), *(f"-include{path}" for path in others)]
    library = installed.LIBRARY
    linked = [str(library), "-Xlinker", "-rpath", "-Xlinker", str(library.parent)]
    _run([*common, *style, *linked, "-o", folder / _STYLE])
    _run([*common, f'-DTENON_LAMMPS_VERSION="{version}"', gate, "-ldl", "-o", folder / PLUGIN])


def build_plugin(tree: Path, folder: Path) -> Path:
    """Build the plug-in for a LAMMPS source tree, by `CXX` with `CXXFLAGS`."""
    source = tree / "src" if (tree / "src").is_dir() else tree
    header = source / "version.h"
    text = header.read_text(errors="replace") if header.is_file() else ""
    parts = re.findall(r'^#define LAMMPS_(?:VERSION|UPDATE) +"([^"]+)"', text, re.MULTILINE)
    if not parts:
        raise ArgumentError(f"{tree}: it has no src/version.h. Give the root of LAMMPS's sources.")
    flags = [f"-I{source}", *shlex.split(os.environ.get("CXXFLAGS", ""))]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        compile_plugin(Path(scratch), "mpicxx", flags, " - ".join(parts))
        for name in (_STYLE, PLUGIN):
            with replace_atomically(folder / name) as file:
                file.write(Path(scratch, name).read_bytes())
    return folder.absolute() / PLUGIN


def build_into(build: Path) -> None:
    """Build LAMMPS with the pair style in it, in a folder that CMake has configured for LAMMPS."""
    settings = build / "CMakeCache.txt"
    text = settings.read_text(errors="replace") if settings.is_file() else ""
    cmake = re.search(r"^CMAKE_COMMAND:INTERNAL=(.+)", text, re.MULTILINE)
    if not cmake or "CMAKE_PROJECT_NAME:STATIC=lammps\n" not in text:
        raise ArgumentError(
            f"{build}: it is no CMake build folder of LAMMPS. "
            "Make one with `cmake -S lammps/cmake -B FOLDER` and your own options."
        )
    _run(
        [cmake[1], f"-DCMAKE_PROJECT_lammps_INCLUDE={SOURCES / 'built_in.cmake'}", build.absolute()]
    )
    _run([cmake[1], "--build", build.absolute()])


def _run(command: Sequence[str | Path]) -> None:
    if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
        raise TenonError(
            f"the pair style was not built, for the reason above. "
            f"The command was: {shlex.join(map(str, command))}"
        )
