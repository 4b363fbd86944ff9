"""Show the CPU, the instruction set and threads in use, and the paths of the C library."""

import argparse
import platform
from pathlib import Path

import tenon
from tenon import _runtime
from tenon.cli.terminal import escape_controls
from tenon.core import install_paths
from tenon.core.host import cpu_fact
from tenon.inference.precision import why_bfloat16_is_slower


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no options."""


def run(arguments: argparse.Namespace) -> int:
    flags = _runtime.current_flags()
    onednn = _runtime.backend_facts(_runtime.Backend.onednn)
    version = onednn.get("version", "not built")
    reason = why_bfloat16_is_slower(flags.use_onednn)
    facts = {
        "Tenon": tenon.__version__,
        "Python": platform.python_version(),
        "CPU": cpu_fact("model name") or platform.machine(),
        "instruction set": _runtime.instruction_set(),
        "VNNI": _runtime.backend_facts(_runtime.Backend.native).get("vnni", "no"),
        "oneDNN": version if flags.use_onednn or not onednn else f"{version}, switched off",
        "bfloat16": f"slower than float32: {reason}" if reason else "faster than float32",
        "threads": str(flags.threads),
        "package": str(Path(tenon.__file__).parent),
        "C headers": str(install_paths.HEADERS),
        "C library": str(install_paths.LIBRARY),
        "CMake package": str(install_paths.CMAKE_PACKAGE),
    }
    width = max(map(len, facts))
    for name, value in facts.items():
        print(f"{name:{width}}  {escape_controls(value)}")
    return 0
