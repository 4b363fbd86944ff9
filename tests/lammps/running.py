"""Runs LAMMPS as a user would, on a small system whose answers are known."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from tenon.md import Potential
from tenon.md.lammps.launch import prepare
from tests.capi.building import find_program
from tests.md.reference import random_config

TENON = [sys.executable, "-m", "tenon", "lammps"]
# There may be more ranks than cores, so a waiting rank must sleep instead of spinning.
SETTINGS = {
    "TENON_THREADS": "1",
    "OMP_WAIT_POLICY": "passive",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "8",
}
EDGE = 7.0
# Sixteen atoms, in a corner of the box, so that a second rank owns none of them.
TYPES = np.arange(16) % 2
COORD = np.random.default_rng(0).uniform(0.1, 0.6, (16, 3)) + np.stack(
    np.meshgrid([0, 2], [0, 2], [0, 1.5, 3, 4.5]), -1
).reshape(16, 3)
BOX = np.diag([2 * EDGE, EDGE, EDGE]).ravel()
SYSTEM = f"""
units metal
atom_modify map yes
region box block 0 {2 * EDGE} 0 {EDGE} 0 {EDGE}
create_box 2 box
mass * 10
""" + "".join(
    f"create_atoms {atom_type + 1} single {x!r} {y!r} {z!r}\n"
    for atom_type, (x, y, z) in zip(TYPES, COORD.tolist(), strict=True)
)
ENERGY = 'run 0\nprint "energy $(pe:%.15g)"\n'


def start(folder, *flags, script=None, ranks=1, program=None, **variables):
    """Runs LAMMPS, and returns its exit status and output. `script` is sent to standard input.

    Without `program`, LAMMPS gets the environment of `tenon lammps`, but no new Python is started.
    """
    launcher = [find_program("mpirun"), "-n", str(ranks)] if ranks > 1 else []
    environment = os.environ | SETTINGS | {name: str(value) for name, value in variables.items()}
    if not program:
        *program, environment = prepare(environment, [])
    result = subprocess.run(
        [*launcher, *program, *map(str, flags)],
        input=script.replace("; ", "\n") + "\n" if script else "",
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=500,
    )
    return result.returncode, result.stdout


def lammps(folder, *flags, **options):
    """Runs LAMMPS, asserts that it succeeds, and returns its output."""
    status, output = start(folder, *flags, **options)
    assert status == 0, output
    return output


def energies(output):
    return [float(line.split()[1]) for line in output.splitlines() if line.startswith("energy ")]


def model(path: Path, seed=0, **options):
    """Save a small random potential, and return its description."""
    config = random_config(seed, **options)
    Potential(config).save(path)
    return config
