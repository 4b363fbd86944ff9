"""Runs LAMMPS as a user would, on a small system whose answers are known."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from tenon.md import Potential
from tests.capi.building import tool
from tests.md.reference import random_description

TENON = [sys.executable, "-m", "tenon", "lammps"]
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
    f"create_atoms {kind + 1} single {x!r} {y!r} {z!r}\n"
    for kind, (x, y, z) in zip(TYPES, COORD.tolist(), strict=True)
)
ENERGY = 'run 0\nprint "energy $(pe:%.15g)"\n'


def start(folder, *flags, script=None, ranks=1, program=TENON, **variables):
    """The status and all the output. A `script` comes from standard input."""
    launcher = [tool("mpirun"), "-n", str(ranks)] if ranks > 1 else []
    settings = {"TENON_THREADS": "1"} | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(
        [*launcher, *program, *map(str, flags)],
        input=script.replace("; ", "\n") + "\n" if script else "",
        cwd=folder,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=500,
    )
    return result.returncode, result.stdout


def lammps(folder, *flags, **options):
    status, output = start(folder, *flags, **options)
    assert status == 0, output
    return output


def energies(output):
    return [float(line.split()[1]) for line in output.splitlines() if line.startswith("energy ")]


def model(path: Path, seed=0, **options):
    """Save a small random potential, and return its description."""
    description = random_description(seed, **options)
    Potential(description).save(path)
    return description
