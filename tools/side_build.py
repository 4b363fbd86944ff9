"""Builds a second copy of Tenon with other CMake options, and runs commands on that copy."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nanobind

ROOT = Path(__file__).resolve().parent.parent

# An editable install finds the checkout's own package before anything on the path.
STARTUP = """
import sys

sys.meta_path[:] = [f for f in sys.meta_path if "editable" not in type(f).__module__]
"""


def run(*command: object, **environment: str) -> None:
    """Run a command in the checkout with extra environment variables, and exit if it fails."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, **environment}
    if status := subprocess.call(list(map(str, command)), cwd=ROOT, env=environment):
        sys.exit(status if status > 0 else 1)


def compile_project(folder: Path, options: dict[str, object], *cmake_arguments: str) -> None:
    """Configure the CMake project in `folder`, and compile it."""
    options = {
        "CMAKE_INSTALL_MESSAGE": "NEVER",
        "Python_EXECUTABLE": sys.executable,
        **options,
    }
    definitions = [f"-D{name}={value}" for name, value in options.items()]
    run("cmake", "-B", folder, "-G", "Ninja", "--log-level=WARNING", *definitions, *cmake_arguments)
    run("ninja", "-C", folder, "--quiet", "-k", 0, "-j", len(os.sched_getaffinity(0)))


def build_package(folder: Path, options: dict[str, object], *cmake_arguments: str) -> Path:
    """Compile in `folder`, and return a directory for `PYTHONPATH` that holds the package."""
    compile_project(folder, {"nanobind_DIR": nanobind.cmake_dir(), **options}, *cmake_arguments)
    site = folder / "site"
    shutil.rmtree(site, ignore_errors=True)
    built_files = shutil.ignore_patterns("*.so", "*.so.*", "lib", "include")
    shutil.copytree(ROOT / "src" / "tenon", site / "tenon", ignore=built_files)
    run("cmake", "--install", folder, "--prefix", site)
    (site / "sitecustomize.py").write_text(STARTUP)
    return site
