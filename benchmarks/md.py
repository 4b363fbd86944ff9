"""Water in LAMMPS, with Tenon and with DeePMD-kit. Times are per atom and per step."""

import contextlib
import fcntl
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

from benchmarks.harness import ROOT, TENON, Entrant, Row, Work
from benchmarks.worker import resident_bytes

DEEPMD = "DeePMD-kit"
DEEPMD_PYTHON = ROOT / "build" / "deepmd" / "bin" / "python"
WATER = ROOT.parent / "shared" / "deepmd"
CELL_ATOMS = 192
# The script rebuilds its neighbour lists every so many steps. If time allows, a measurement spans a
# whole number of these periods.
_REBUILD_PERIOD = 10
_MIN_MEASURED_SECONDS = 0.5


class Water:
    """A running LAMMPS that has read the shared script. Each measurement runs more steps.

    The times are LAMMPS's own. Its ranks spin while they wait, so they are stopped between
    measurements.
    """

    def __init__(self, command: Sequence[str | Path], copies: int, threads: int) -> None:
        cores = int(os.environ["TENON_THREADS"])
        threads = math.gcd(threads, cores)
        counts = ("TENON_THREADS", "OMP_NUM_THREADS", "DP_INTRA_OP_PARALLELISM_THREADS")
        settings = dict.fromkeys(counts, str(threads)) | {"DP_INTER_OP_PARALLELISM_THREADS": "1"}
        flags = f"-nonbuf -log none -v copies {copies} -v steps 0".split()
        self.process = subprocess.Popen(
            [_program("mpirun"), "-n", str(cores // threads), *command, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=WATER,
            env=os.environ | settings,
        )
        self.atoms = CELL_ATOMS * copies**3
        self.steps = 1
        self._loop_seconds("include in.lammps")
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


def tenon_water(_: ModuleType, copies: int, threads: int, flags: Sequence[str] = ()) -> Water:
    return Water([sys.executable, "-m", "tenon", "lammps", *flags], copies, threads)


def deepmd_water(_: ModuleType, copies: int, threads: int, compressed: bool = False) -> Water:
    model = _compressed_model() if compressed else WATER / "water.pb"
    return Water([_program("lmp"), "-v", "model", f'"{model}"'], copies, threads)


def _compressed_model() -> Path:
    model = ROOT / "build" / "water-compressed.pb"
    with model.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not model.exists():
            with tempfile.TemporaryDirectory(dir=model.parent) as scratch:
                command = [_program("dp"), "compress", "-i", WATER / "water.pb", "-o", model.name]
                subprocess.run(command, cwd=scratch, check=True)
                Path(scratch, model.name).rename(model)
    return model


def _entrants(copies: int, flags: list[str], compressed: bool, splits: list[int]) -> list[Entrant]:
    """Returns both programs for each number of threads per rank in `splits`. 0 means one rank."""
    entrants = []
    for threads in splits:
        options = {"copies": copies, "threads": threads}
        split = {0: "one rank", 1: "a rank on each core"}.get(threads, f"{threads} threads a rank")
        theirs = options | {"compressed": compressed}
        variant = f"compressed, {split}" if compressed else split
        entrants += [
            Entrant(TENON, "tenon", tenon_water, options | {"flags": flags}, split),
            Entrant(DEEPMD, "deepmd", deepmd_water, theirs, variant, str(DEEPMD_PYTHON)),
        ]
    return entrants


def work(tabulated: bool, is_float64: bool, atoms: int = CELL_ATOMS) -> Work:
    """Returns the work for one atom's energy and forces: the water model's matmuls, both ways."""
    embedding, fitting = (
        sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))
        for widths in ((1, 25, 50, 100), (1600, 240, 240, 240, 1))
    )
    neighbours = 89
    # These count the multiply-adds for one neighbour.
    sums = 12 * 100
    polynomials = 9 * 100
    per_neighbour = sums + (polynomials if tabulated else 2 * embedding)
    weights = 2 * (embedding + fitting) * (8 if is_float64 else 4)
    return Work(2 * (2 * fitting + neighbours * per_neighbour), weights / atoms, is_float64)


def rows() -> Iterator[Row]:
    splits = [0, 1, *(n for n in (2, 4) if n < len(os.sched_getaffinity(0)))]
    for title, flags, compressed, speedup, sizes in (
        ("default", [], False, 10, (1, 3, 5)),
        ("default, against compressed", [], True, 5, (1, 3)),
        ("exact", ["--exact"], False, 5, (1, 3)),
        ("tabulated, float32", ["--tabulate", "--precision", "float32"], False, 20, (1, 3)),
    ):
        for copies in sizes:
            # All entrants of a row are in memory at once, so the largest system gets only one
            # split.
            entrants = _entrants(copies, flags, compressed, splits if copies < 5 else [1])
            atoms = CELL_ATOMS * copies**3
            yield Row(
                f"water in LAMMPS, {title}, {atoms:,} atoms, per atom",
                entrants,
                {DEEPMD: speedup},
                weigh_memory=title == "default",
                memory_share=0.25,
                work=functools.partial(work, "--exact" not in flags, "float32" not in flags, atoms),
            )
