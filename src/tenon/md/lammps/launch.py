"""Starts the LAMMPS of the `md` extra, with the pair style loaded."""

import contextlib
import importlib.metadata
import os
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from tenon.core import installed
from tenon.core.errors import TenonError
from tenon.core.extras import require
from tenon.core.host import usable_cpus
from tenon.md.lammps import build
from tenon.md.lammps.cache import cached

# Where MPICH's launcher, and then Slurm, say how many ranks this machine has.
_LOCAL_RANKS = ("MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE")


def launch(flags: Sequence[str], keywords: Sequence[str]) -> NoReturn:
    """Become LAMMPS. Every `pair_style` of Tenon's in the script gets the `keywords` too."""
    program, environment = prepare(os.environ, keywords)
    # Python ignores these, and a program inherits that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(program, [str(program), *flags], environment)


def prepare(own: Mapping[str, str], keywords: Sequence[str]) -> tuple[Path, dict[str, str]]:
    """LAMMPS's program, and the environment `own` with all that it needs."""
    package = Path(require("lammps", "md", "tenon lammps").__path__[0])
    libraries = _file_of_mpich("libmpi.so.12").parent
    if own.get("OMPI_COMM_WORLD_SIZE", "1") != "1":
        raise TenonError(
            "this is Open MPI's mpirun, under which each rank of this LAMMPS would run alone. "
            f"Use {_file_of_mpich('mpirun')}."
        )

    def extended(name: str, folder: Path) -> str:
        return os.pathsep.join(filter(None, [own.get(name), str(folder)]))

    converter = [sys.executable, "-P", "-m", "tenon.md.lammps.convert"]
    return package / "lmp", {
        **own,
        **thread_settings(own, usable_cpus(), _bound_share()),
        "LD_LIBRARY_PATH": extended("LD_LIBRARY_PATH", libraries),
        "LAMMPS_PLUGIN_PATH": extended("LAMMPS_PLUGIN_PATH", stock_plugin(package)),
        "TENON_LAMMPS_CONVERTER": "\n".join(converter),
        "TENON_LAMMPS_KEYWORDS": " ".join([own.get("TENON_LAMMPS_KEYWORDS", ""), *keywords]),
    }


def stock_plugin(package: Path) -> Path:
    """The folder of the plug-in for the LAMMPS in that Python package, compiled on first use."""

    def make(folder: Path) -> None:
        print("tenon: compiling the pair style, this once.", file=sys.stderr, flush=True)
        banner = re.search(rb"Parallel Simulator - (.+)", (package / "liblammps.so").read_bytes())
        if not banner:
            raise TenonError(f"{package}: its library has no version. Install the md extra again.")
        headers = [package / "include" / "lammps", _file_of_mpich("mpi.h").parent]
        flags = ["-DLAMMPS_SMALLBIG", *(f"-I{path}" for path in headers)]
        build.compile_plugin(folder, "c++", flags, banner[1].decode())

    files = [*build.SOURCES.iterdir(), *installed.HEADERS.glob("tenon/*")]
    versions = [importlib.metadata.version(name) for name in ("lammps", "mpich")]
    key = (str(installed.LIBRARY), versions, [path.read_bytes() for path in sorted(files)])
    return cached("lammps", key, make)


def thread_settings(environment: Mapping[str, str], cores: int, share: float) -> dict[str, str]:
    """Variables for a rank that may use `cores`, which are that `share` of its machine's job."""
    counts = (environment.get(name, "") for name in _LOCAL_RANKS)
    # Slurm gives each machine's count, as in `4(x2),3`.
    ranks = max(map(int, re.findall(r"(?<![x\d])\d+", next(filter(None, counts), ""))), default=1)
    fair = min(cores, int(cores / share / max(ranks, 1)))
    asked = environment.get("TENON_THREADS") or environment.get("OMP_NUM_THREADS", "").split(",")[0]
    if not asked.strip().isdecimal():
        return {"TENON_THREADS": str(max(fair, 1))}
    # A thread that spins would keep another rank from its core.
    is_crowded = int(asked) > fair and "OMP_WAIT_POLICY" not in environment
    return {"OMP_WAIT_POLICY": "passive"} if is_crowded else {}


def _bound_share() -> float:
    """Less than 1 if the launcher has bound this rank to some of its own CPUs."""
    with contextlib.suppress(OSError):
        return min(1, len(os.sched_getaffinity(0)) / len(os.sched_getaffinity(os.getppid())))
    return 1


def _file_of_mpich(name: str) -> Path:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("mpich") or ():
            if file.name == name:
                return Path(os.path.normpath(str(file.locate())))
    raise TenonError(
        f"tenon lammps needs {name} of the mpich package, which the md extra installs. "
        "For a LAMMPS from elsewhere, use --build-plugin."
    )
