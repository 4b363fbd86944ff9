"""Compiles C and C++ programs against the installed package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tenon.core import install_paths
from tests.needs import unavailable

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{install_paths.HEADERS}"]


def find_program(name: str) -> str:
    """The path of a program. The test is skipped or fails, as `unavailable` decides, without it."""
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return shutil.which(name, path=folders) or unavailable(f"{name} is not installed")


def run(name: str, *arguments: object) -> str:
    """Run a tool, assert that it succeeds, and return its standard output."""
    result = subprocess.run(
        [find_program(name), *map(str, arguments)], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_plugin(source: Path, library: Path, *flags: str) -> Path:
    shared = ["-std=c99", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,--no-undefined"]
    run("cc", *STRICT, *shared, *flags, source, "-o", library)
    return library


def build_with_cmake(
    source: Path, folder: Path, package: Path = install_paths.CMAKE_PACKAGE
) -> Path:
    flags = [f"-DCMAKE_{language}_FLAGS=-Wall -Wextra -Werror" for language in ("C", "CXX")]
    run("cmake", "-S", source, "-B", folder, f"-Dtenon_DIR={package}", *flags)
    run("cmake", "--build", folder)
    return folder
