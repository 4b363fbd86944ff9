"""Compiles the pair style against a LAMMPS, from the sources that are installed with Tenon."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tenon.core import install_paths
from tenon.core.errors import ArgumentError, TenonError
from tenon.core.files import replace_atomically

SOURCES = install_paths.LIBRARY.parent / "lammps"
# LAMMPS loads PLUGIN, which checks that LAMMPS matches and then loads the pair style's library.
PLUGIN = "tenonplugin.so"
PAIR_LIBRARY = "libtenon_lammps.so"


def compile_plugin(folder: Path, compiler: str, flags: Sequence[str], version: str) -> None:
    """Compiles both libraries of the plug-in into `folder`.

    The variable `CXX` overrides `compiler`. `version` is LAMMPS's version as `lmp -h` prints it.
    """
    command = shlex.split(os.environ.get("CXX", "")) or [compiler]
    if not shutil.which(command[0]):
        raise TenonError(
            f"the pair style is compiled once for each LAMMPS, and {command[0]} was not found. "
            "Install or load a C++17 compiler, or name one in CXX."
        )
    common = [*command, "-std=c++17", "-O2", "-fPIC", "-shared", "-s", "-Wl,--as-needed"]
    # MPI's C++ bindings would link the loader to the MPI that it is compiled with, and the loader
    # would then mistake that MPI for the one that LAMMPS uses.
    common += ["-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX", f"-I{install_paths.HEADERS}", *flags]
    loader = SOURCES / "loader.cpp"
    # The pair style is compiled as one translation unit, which takes half the time.
    others = [SOURCES / "registration.cpp", *sorted(SOURCES.glob("tenon_*.cpp"))]
    sources = [str(SOURCES / "pair_tenon.cpp"), *(f"-include{path}" for path in others)]
    library = install_paths.LIBRARY
    link_flags = [str(library), "-Xlinker", "-rpath", "-Xlinker", str(library.parent)]
    _run([*common, *sources, *link_flags, "-o", folder / PAIR_LIBRARY])
    _run([*common, f'-DTENON_LAMMPS_VERSION="{version}"', loader, "-ldl", "-o", folder / PLUGIN])


def build_plugin(tree: Path, folder: Path) -> Path:
    """Builds the plug-in for a LAMMPS source tree, using the variables `CXX` and `CXXFLAGS`."""
    source = tree / "src" if (tree / "src").is_dir() else tree
    header = source / "version.h"
    text = header.read_text(errors="replace") if header.is_file() else ""
    version_parts = re.findall(r'^#define LAMMPS_(?:VERSION|UPDATE) +"([^"]+)"', text, re.MULTILINE)
    if not version_parts:
        raise ArgumentError(
            f"{tree}: expected LAMMPS's source tree, but this folder has no src/version.h with a "
            "LAMMPS_VERSION. Give the root folder of LAMMPS's sources."
        )
    flags = [f"-I{source}", *shlex.split(os.environ.get("CXXFLAGS", ""))]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        compile_plugin(Path(scratch), "mpicxx", flags, " - ".join(version_parts))
        for name in (PAIR_LIBRARY, PLUGIN):
            with replace_atomically(folder / name) as file:
                file.write(Path(scratch, name).read_bytes())
    return folder.absolute() / PLUGIN


def build_into(build: Path) -> None:
    """Builds LAMMPS with the pair style linked in, in an already configured CMake build folder."""
    cache_file = build / "CMakeCache.txt"
    text = cache_file.read_text(errors="replace") if cache_file.is_file() else ""
    cmake = re.search(r"^CMAKE_COMMAND:INTERNAL=(.+)", text, re.MULTILINE)
    if not cmake or "CMAKE_PROJECT_NAME:STATIC=lammps\n" not in text:
        raise ArgumentError(
            f"{build}: expected a CMake build folder of LAMMPS, but it has no CMakeCache.txt of "
            "that project. Create one with `cmake -S lammps/cmake -B FOLDER` and your own options."
        )
    _run(
        [cmake[1], f"-DCMAKE_PROJECT_lammps_INCLUDE={SOURCES / 'built_in.cmake'}", build.absolute()]
    )
    _run([cmake[1], "--build", build.absolute()])


def _run(command: Sequence[str | Path]) -> None:
    if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
        raise TenonError(
            f"building the pair style failed; see the output above. "
            f"The command was: {shlex.join(map(str, command))}"
        )
