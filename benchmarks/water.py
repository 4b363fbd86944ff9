"""Liquid water from a classical force field, which stands in for DFT. It needs only NumPy.

The force field has the charges and the Lennard-Jones term of SPC/Fw, a shifted-force cutoff, and a
spring between each pair of atoms in a molecule. The oxygens come first, then the first hydrogen of
each molecule, and then the second. Units are eV, Å and ps.

`python benchmarks/water.py IN OUT` labels the frames of a system in DeePMD-kit's NumPy format.
"""

import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

MOLECULES = 64
EDGE = 12.4447
TYPES = np.repeat([0, 1, 1], MOLECULES)
_SYSTEM = Path(__file__).resolve().parents[1] / "build" / "benchmarks" / "water"
_CUTOFF = 6.0
# DFT's energies have an offset of this order, which a potential must keep in its biases.
_MOLECULE_ENERGY = -467.0
_COULOMB_CONSTANT = 14.399645
_EPSILON = 0.00674
_SIGMA = 3.1655
# One eV/Å on one atomic mass unit, in Å/ps².
_ACCELERATION = 9648.5
_THERMAL_ENERGY = 8.6173e-5 * 330
_TIMESTEP = 1e-3
_EQUILIBRATION_STEPS = 400
_STEPS_BETWEEN_FRAMES = 20
_FRAMES = 10


def energy_and_forces(coord: np.ndarray) -> tuple[float, np.ndarray]:
    first, second = np.triu_indices(len(TYPES), 1)
    vectors = coord[first] - coord[second]
    vectors -= EDGE * np.round(vectors / EDGE)
    distances = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    is_near = distances < _CUTOFF
    first, second, vectors, r = (x[is_near] for x in (first, second, vectors, distances))
    hydrogens = TYPES[first] + TYPES[second]

    charges = _COULOMB_CONSTANT * np.take([0.82**2, -0.82 * 0.41, 0.41**2], hydrogens)
    power = np.where(hydrogens == 0, (_SIGMA / r) ** 6, 0)
    energy = charges * (1 / r - 2 / _CUTOFF + r / _CUTOFF**2) + 4 * _EPSILON * power * (power - 1)
    slope = charges * (1 / _CUTOFF**2 - 1 / r**2) + 24 * _EPSILON * power * (1 - 2 * power) / r

    is_bonded = (second - first) % MOLECULES == 0
    stiffness = np.where(hydrogens == 1, 45.9, 10.6)
    stretch = r - np.where(hydrogens == 1, 1.0, 1.63)
    energy = np.where(is_bonded, stiffness * stretch**2 / 2, energy)
    slope = np.where(is_bonded, stiffness * stretch, slope)

    pulls = slope / r * vectors.T
    count = len(TYPES)
    forces = [np.bincount(second, x, count) - np.bincount(first, x, count) for x in pulls]
    return energy.sum() + MOLECULES * _MOLECULE_ENERGY, np.transpose(forces)


def _simulate() -> np.ndarray:
    """Returns frames of Langevin dynamics, which starts from a lattice of turned molecules."""
    random = np.random.default_rng(0)
    sites = np.array(list(itertools.product(range(4), repeat=3))) * EDGE / 4
    rotations = np.linalg.qr(random.normal(size=(MOLECULES, 3, 3)))[0]
    bonds = [0, 0, 0], [0.58, 0.815, 0], [0.58, -0.815, 0]
    coord = np.concatenate([sites + rotations @ bond for bond in bonds])
    mobility = _ACCELERATION / np.take([16, 2], TYPES)[:, None]
    velocity, kept, frames = np.zeros_like(coord), 0.97, []
    for _ in range(_EQUILIBRATION_STEPS + _FRAMES * _STEPS_BETWEEN_FRAMES):
        kick = np.sqrt((1 - kept**2) * _THERMAL_ENERGY * mobility) * random.normal(size=coord.shape)
        velocity = kept * velocity + kick + _TIMESTEP * mobility * energy_and_forces(coord)[1]
        coord = (coord + _TIMESTEP * velocity) % EDGE
        frames.append(coord)
    return np.array(frames[_EQUILIBRATION_STEPS::_STEPS_BETWEEN_FRAMES])


def frames(system: Path) -> np.ndarray:
    return np.load(system / "set.000" / "coord.npy").reshape(-1, len(TYPES), 3)


def _label(system: Path) -> None:
    energies, forces = zip(*map(energy_and_forces, frames(system)), strict=True)
    np.save(system / "set.000" / "energy.npy", energies)
    np.save(system / "set.000" / "force.npy", np.reshape(forces, (len(energies), -1)))


def system() -> Path:
    """Returns a folder of labelled frames in DeePMD-kit's NumPy format, made on first use."""
    if not _SYSTEM.exists():
        _SYSTEM.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_SYSTEM.parent) as scratch:
            made = Path(scratch, "made")
            (made / "set.000").mkdir(parents=True)
            np.savetxt(made / "type.raw", TYPES, "%d")
            (made / "type_map.raw").write_text("O\nH\n")
            np.save(made / "set.000" / "coord.npy", _simulate().reshape(_FRAMES, -1))
            np.save(made / "set.000" / "box.npy", np.tile(EDGE * np.eye(3).ravel(), (_FRAMES, 1)))
            _label(made)
            try:
                os.rename(made, _SYSTEM)
            except OSError:
                # Another process may have made it meanwhile.
                if not _SYSTEM.exists():
                    raise
    return _SYSTEM


def lammps_data(coord: np.ndarray, edge: float, types: np.ndarray, type_count: int) -> str:
    """Returns the text of a LAMMPS data file for atoms in a cube."""
    lines = ["water", f"{len(types)} atoms", f"{type_count} atom types"]
    lines += [f"0 {edge!r} {axis}lo {axis}hi" for axis in "xyz"]
    lines += ["", "Atoms # atomic", ""]
    for index, (x, y, z) in enumerate(coord.tolist()):
        lines.append(f"{index + 1} {types[index] + 1} {x!r} {y!r} {z!r}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    _label(Path(shutil.copytree(*sys.argv[1:], dirs_exist_ok=True)))
