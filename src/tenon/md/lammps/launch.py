"""Starts the LAMMPS that the `md` extra installs, with the pair style loaded."""

import contextlib
import importlib.metadata
import os
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from tenon.core import install_paths
from tenon.core.cache import cached_folder
from tenon.core.errors import TenonError
from tenon.core.extras import require
from tenon.core.host import usable_cpus
from tenon.md.lammps import build

# MPICH's launcher and Slurm give the number of ranks on this machine in these variables.
_LOCAL_RANK_VARIABLES = ("MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE")
# Launchers give the size of the whole job in these variables.
_JOB_SIZE_VARIABLES = ("PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
# MPICH finds the other ranks through one of these, and runs alone without them.
_PMI_VARIABLES = ("PMI_FD", "PMI_PORT")


def launch(flags: Sequence[str], keywords: Sequence[str]) -> NoReturn:
    """Replaces this process with LAMMPS. Every `pair_style tenon` gets the `keywords` too."""
    program, environment = prepare(os.environ, keywords)
    # Python ignores these signals, and LAMMPS would inherit that.
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(signal_number, signal.SIG_DFL)
    os.execve(program, [str(program), *flags], environment)


def prepare(environment: Mapping[str, str], keywords: Sequence[str]) -> tuple[Path, dict[str, str]]:
    """Returns the LAMMPS executable, and `environment` with the variables that it needs added."""
    package = Path(require("lammps", "md", "tenon lammps").__path__[0])
    libraries = _find_mpich_file("libmpi.so.12").parent
    _check_launcher(environment)

    def append_path(name: str, folder: Path) -> str:
        return os.pathsep.join(filter(None, [environment.get(name), str(folder)]))

    converter = [sys.executable, "-P", "-m", "tenon.md.lammps.convert"]
    return package / "lmp", {
        **environment,
        **thread_settings(environment, usable_cpus(), _bound_cpu_share()),
        "LD_LIBRARY_PATH": append_path("LD_LIBRARY_PATH", libraries),
        "LAMMPS_PLUGIN_PATH": append_path("LAMMPS_PLUGIN_PATH", _find_stock_plugin(package)),
        "TENON_LAMMPS_CONVERTER": "\n".join(converter),
        "TENON_LAMMPS_KEYWORDS": " ".join(
            [environment.get("TENON_LAMMPS_KEYWORDS", ""), *keywords]
        ),
    }


def _check_launcher(environment: Mapping[str, str]) -> None:
    """Refuses a launcher under which each rank would run the whole script, into the same files."""
    if environment.get("OMPI_COMM_WORLD_SIZE", "1") != "1":
        raise TenonError(
            "this LAMMPS needs MPICH's mpirun, and was started by Open MPI's, under which each "
            f"rank would run alone. Use {_find_mpich_file('mpirun')}."
        )
    size = next(filter(None, map(environment.get, _JOB_SIZE_VARIABLES)), "1")
    if size != "1" and not any(map(environment.get, _PMI_VARIABLES)):
        raise TenonError(
            f"the launcher started {size} ranks without the PMI interface that this LAMMPS needs, "
            "so each would run alone and write the same files. Use `srun --mpi=pmi2`, or "
            f"{_find_mpich_file('mpirun')}."
        )


def prebuilt_plugin_folder() -> Path:
    """Returns where a portable wheel keeps the plug-in for the installed LAMMPS."""
    return install_paths.LIBRARY.parent / f"lammps-{importlib.metadata.version('lammps')}"


def compile_stock_plugin(package: Path, folder: Path) -> None:
    """Compiles the plug-in for the LAMMPS in `package` into `folder`."""
    banner = re.search(rb"Parallel Simulator - (.+)", (package / "liblammps.so").read_bytes())
    if not banner:
        raise TenonError(
            f"{package}: found no version string in liblammps.so. Reinstall the md extra."
        )
    headers = [package / "include" / "lammps", _find_mpich_file("mpi.h").parent]
    flags = ["-DLAMMPS_SMALLBIG", "-DTENON_STOCK_LAMMPS", *(f"-I{path}" for path in headers)]
    build.compile_plugin(folder, "c++", flags, banner[1].decode())


def _find_stock_plugin(package: Path) -> Path:
    """Returns the plug-in's folder. If Tenon came without one, the first call compiles it."""
    if (prebuilt := prebuilt_plugin_folder()).is_dir():
        return prebuilt

    def build_into(folder: Path) -> None:
        print("tenon: compiling the pair style (only once).", file=sys.stderr, flush=True)
        compile_stock_plugin(package, folder)

    files = [*build.SOURCES.iterdir(), *install_paths.HEADERS.glob("tenon/*")]
    versions = [importlib.metadata.version(name) for name in ("lammps", "mpich")]
    key = (str(install_paths.LIBRARY), versions, [path.read_bytes() for path in sorted(files)])
    return cached_folder("lammps", key, build_into)


def thread_settings(environment: Mapping[str, str], cores: int, share: float) -> dict[str, str]:
    """Returns the threading variables for a rank that may run on `cores` CPUs.

    `share` is the fraction of the job's CPUs on this machine that those `cores` make up.
    """
    values = (environment.get(name, "") for name in _LOCAL_RANK_VARIABLES)
    ranks_text = next(filter(None, values), "")
    # Slurm lists a count for each machine, as in `4(x2),3`. The repeat counts are skipped.
    ranks = max(map(int, re.findall(r"(?<![x\d])\d+", ranks_text)), default=1)
    fair_threads = min(cores, int(cores / share / max(ranks, 1)))
    requested = (
        environment.get("TENON_THREADS") or environment.get("OMP_NUM_THREADS", "").split(",")[0]
    )
    if not requested.strip().isdecimal():
        return {"TENON_THREADS": str(max(fair_threads, 1))}
    # With more threads than cores, a spinning thread would keep another rank off its core.
    is_oversubscribed = int(requested) > fair_threads and "OMP_WAIT_POLICY" not in environment
    return {"OMP_WAIT_POLICY": "passive"} if is_oversubscribed else {}


def _bound_cpu_share() -> float:
    """Returns the fraction of the launcher's CPUs to which this rank is bound."""
    with contextlib.suppress(OSError):
        return min(1, len(os.sched_getaffinity(0)) / len(os.sched_getaffinity(os.getppid())))
    return 1


def _find_mpich_file(name: str) -> Path:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("mpich") or ():
            if file.name == name:
                return Path(os.path.normpath(str(file.locate())))
    raise TenonError(
        f"tenon lammps needs {name} of the mpich package, which the md extra installs. "
        "For a LAMMPS from elsewhere, use --build-plugin."
    )
