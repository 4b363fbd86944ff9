"""Water in LAMMPS, with Tenon and with DeePMD-kit. Times are per atom and per step."""

import contextlib
import functools
import itertools
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from benchmarks import md_models, water
from benchmarks.harness import TENON, Entrant, Row, Work
from benchmarks.md_models import BACKENDS, CELL_ATOMS, MODELS, SMALL_CELL_ATOMS
from benchmarks.worker import resident_bytes

DEEPMD = "DeePMD-kit"
# The script rebuilds its neighbour lists every so many steps. If time allows, a measurement spans a
# whole number of these periods.
_REBUILD_PERIOD = 10
_MIN_MEASURED_SECONDS = 0.5
# The largest difference from DeePMD-kit's recorded forces, in eV/Å.
_FORCE_TOLERANCES = {"float64": 1e-10, "float32": 1e-3}
# The potentials have learnt too little to keep atoms apart, so the time step is tiny.
_SCRIPT = """
units metal
read_data cell.lmp
replicate {copies} {copies} {copies}
mass * 16
{hydrogen_masses}
pair_style deepmd "{file}"
pair_coeff * * {elements}
neighbor 2.0 bin
neigh_modify every 10 delay 0 check no
velocity all create 330.0 23456789
timestep 1e-8
fix 1 all nvt temp 330.0 330.0 0.5
thermo_style custom step pe ke etotal temp press vol
thermo 10
run 0 post no
write_dump all custom forces fx fy fz modify sort id header no format float %.17g
run 0 pre no post no
"""


def _write_script(folder: Path, model: str, file: Path, cell_atoms: int, copies: int) -> None:
    elements = MODELS[model][0]
    coord, edge, types = md_models.cell(model, cell_atoms)
    (folder / "cell.lmp").write_text(water.lammps_data(coord, edge, types, len(elements)))
    script = _SCRIPT.format(
        copies=copies,
        hydrogen_masses="\n".join(f"mass {n + 1} 2" for n in set(types[cell_atoms // 3 :])),
        file=file,
        elements=" ".join(elements),
    )
    (folder / "in.water").write_text(script)


class Water:
    """A running LAMMPS whose first forces have been checked. Each measurement runs more steps.

    The times are LAMMPS's own. Its ranks spin while they wait, so they are stopped between
    measurements.
    """

    def __init__(
        self, command: Sequence[str | Path], model: str, file: Path, atoms: int, threads: int
    ) -> None:
        cores = int(os.environ["TENON_THREADS"])
        threads = math.gcd(threads, cores)
        counts = ("TENON_THREADS", "OMP_NUM_THREADS", "DP_INTRA_OP_PARALLELISM_THREADS")
        settings = dict.fromkeys(counts, str(threads)) | {"DP_INTER_OP_PARALLELISM_THREADS": "1"}
        cell_atoms = min(atoms, CELL_ATOMS)
        copies = round((atoms / cell_atoms) ** (1 / 3))
        launcher = [_program("mpirun"), "-n", str(cores // threads)]
        with tempfile.TemporaryDirectory() as folder:
            _write_script(Path(folder), model, file, cell_atoms, copies)
            self.process = subprocess.Popen(
                [*launcher, *command, "-nonbuf", "-log", "none"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                cwd=folder,
                env=os.environ | settings,
            )
            # The script has two runs, and writes the forces between them.
            self._loop_seconds("include in.water")
            self._loop_seconds("")
            forces = np.loadtxt(Path(folder, "forces")).reshape(-1, cell_atoms, 3)
        self.force_error = abs(forces - md_models.recorded_forces(file, cell_atoms)).max()
        tolerance = _FORCE_TOLERANCES["float32" if "float32" in command else "float64"]
        if not self.force_error <= tolerance:
            raise RuntimeError(
                f"{file}: the forces differ from DeePMD-kit's by {self.force_error:.1e} eV/Å, "
                f"expected at most {tolerance:g}."
            )
        self.atoms = atoms
        self.steps = 1
        self.ranks = list(_descendant_ranks(self.process.pid))
        assert len(self.ranks) == cores // threads
        self._signal(signal.SIGSTOP)

    def measure(self, seconds: float) -> tuple[float, int]:
        """Returns the seconds per atom and step, and the sum of the ranks' peak memory."""
        self._signal(signal.SIGCONT)
        step = self._loop_seconds(f"run {self.steps} pre no post no") / self.steps
        self._signal(signal.SIGSTOP)
        steps = math.ceil(max(seconds, _MIN_MEASURED_SECONDS) / step)
        self.steps = (
            steps
            if steps < _REBUILD_PERIOD / 2
            else _REBUILD_PERIOD * math.ceil(steps / _REBUILD_PERIOD)
        )
        return step / self.atoms, sum(resident_bytes("VmHWM", rank) for rank in self.ranks)

    def _loop_seconds(self, command: str) -> float:
        assert self.process.stdin
        assert self.process.stdout
        print(command, file=self.process.stdin, flush=True)
        lines = []
        for line in self.process.stdout:
            if found := re.match(r"Loop time of (\S+)", line):
                return float(found[1])
            lines.append(line)
        raise RuntimeError("LAMMPS ended early:\n" + "".join(lines[-20:]))

    def _signal(self, number: int) -> None:
        for rank in self.ranks:
            os.kill(rank, number)


def _program(name: str) -> Path:
    return Path(sys.executable).with_name(name)


def _descendant_ranks(ancestor: int) -> Iterator[int]:
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"\nPPid:\t{ancestor}\n" in status.read_text():
                process = int(status.parent.name)
                if (status.parent / "exe").readlink().name == "lmp":
                    yield process
                yield from _descendant_ranks(process)


class Case(NamedTuple):
    """A model, how each side runs it, the target speedup, and the numbers of atoms to time."""

    title: str
    model: str
    speedup: float
    sizes: Sequence[int]
    flags: Sequence[str] = ()
    # The sides that read the compressed file.
    compressed: Sequence[str] = ()
    weigh_memory: bool = False


_SIZES = (SMALL_CELL_ATOMS, CELL_ATOMS, 27 * CELL_ATOMS)
_FLOAT32 = ("--tabulate", "--precision", "float32")
CASES = (
    Case("se_e2_a", "water", 10, (*_SIZES, 125 * CELL_ATOMS), weigh_memory=True),
    Case("se_e2_a, against compressed", "water", 5, _SIZES[1:], compressed=[DEEPMD]),
    Case("se_e2_a, exact", "water", 5, _SIZES[1:], ["--exact"]),
    Case("se_e2_a, float32", "water", 20, _SIZES[1:], _FLOAT32),
    Case("five elements", "five-elements", 5, _SIZES, compressed=[DEEPMD], weigh_memory=True),
    Case("DPA-1 compressed", "dpa1", 5, _SIZES, compressed=[TENON, DEEPMD]),
    # DeePMD-kit needs many gigabytes for attention on thousands of atoms.
    Case("DPA-1 with attention", "dpa1-attention", 4, _SIZES[:2]),
)


def tenon_water(
    _: ModuleType,
    model: str,
    backend: str,
    compressed: bool,
    atoms: int,
    threads: int,
    flags: Sequence[str],
) -> Water:
    file = md_models.model_file(model, backend, compressed)
    run = Water([sys.executable, "-m", "tenon", "lammps", *flags], model, file, atoms, threads)
    name = file.relative_to(md_models.CACHE)
    print(f"{name}, {atoms} atoms: forces within {run.force_error:.0e} eV/Å of DeePMD-kit's")
    sys.stdout.flush()
    return run


def deepmd_water(
    _: ModuleType, model: str, backend: str, compressed: bool, atoms: int, threads: int
) -> Water:
    file = md_models.model_file(model, backend, compressed)
    return Water([_program("lmp")], model, file, atoms, threads)


def _entrants(case: Case, atoms: int, splits: list[int]) -> Iterator[Entrant]:
    """Yields each program for each number of threads per rank in `splits`. 0 means one rank."""
    # All entrants of a row are in memory at once, and each backend needs gigabytes for many atoms.
    backends = md_models.installed_backends() if atoms <= CELL_ATOMS else ["TensorFlow"]
    for threads in splits:
        split = {0: "one rank", 1: "a rank on each core"}.get(threads, f"{threads} threads a rank")
        options = {"model": case.model, "atoms": atoms, "threads": threads}
        ours = {"backend": "TensorFlow", "compressed": TENON in case.compressed}
        yield Entrant(TENON, "tenon", tenon_water, options | ours | {"flags": case.flags}, split)
        compressed = DEEPMD in case.compressed
        for backend in backends:
            theirs = options | {"backend": backend, "compressed": compressed}
            variant = f"{backend}, {'compressed, ' if compressed else ''}{split}"
            python = str(BACKENDS[backend].python)
            yield Entrant(DEEPMD, "deepmd", deepmd_water, theirs, variant, python)


def work(tabulated: bool, is_float64: bool, atoms: int = CELL_ATOMS) -> Work:
    """Returns the work for one atom's energy and forces: the water model's matmuls, both ways."""
    embedding, fitting = (
        sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))
        for widths in ((1, 25, 50, 100), (1600, 240, 240, 240, 1))
    )
    neighbours = 87
    # These count the multiply-adds for one neighbour.
    sums = 12 * 100
    polynomials = 9 * 100
    per_neighbour = sums + (polynomials if tabulated else 2 * embedding)
    weights = 2 * (embedding + fitting) * (8 if is_float64 else 4)
    return Work(2 * (2 * fitting + neighbours * per_neighbour), weights / atoms, is_float64)


def rows() -> Iterator[Row]:
    splits = [0, 1, *(n for n in (2, 4) if n < len(os.sched_getaffinity(0)))]
    for case in CASES:
        is_tabulated, is_float64 = "--exact" not in case.flags, "float32" not in case.flags
        for atoms in case.sizes:
            # All entrants of a row are in memory at once, so the largest system gets only one
            # split.
            entrants = list(_entrants(case, atoms, splits if atoms <= max(_SIZES) else [1]))
            water_work = functools.partial(work, is_tabulated, is_float64, atoms)
            yield Row(
                f"water in LAMMPS, {case.title}, {atoms:,} atoms, per atom",
                entrants,
                {DEEPMD: case.speedup},
                weigh_memory=case.weigh_memory,
                memory_share=0.25,
                work=water_work if case.model == "water" else None,
            )
