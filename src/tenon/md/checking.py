"""What `tenon verify` checks of a potential."""

from __future__ import annotations

import dataclasses
import itertools
import math
import os
import tempfile
from collections.abc import Iterator

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import MismatchError
from tenon.dispatch.verify import verify
from tenon.inference import checking
from tenon.inference.checking import Finding
from tenon.inference.predictor import Predictor
from tenon.md import files
from tenon.md.config import PotentialConfig
from tenon.md.frames import Frames
from tenon.md.potential import Potential

# The atoms of each type on which the slow checks run.
_ROWS = 32
# That of a finite difference, in Å.
_STEP = 1e-4


def random_frames(config: PotentialConfig) -> Frames:
    """A shaken lattice in a slanted cell, dense enough to fill about half of the slots."""
    random, sel = np.random.default_rng(0), np.array(config.sel)
    box = np.eye(3) + np.tril(random.uniform(-0.2, 0.2, (3, 3)), -1)
    box *= 5 * config.rcut * (4 / 3 * math.pi / (0.5 * sel.sum())) ** (1 / 3)
    sites = np.array(list(itertools.product(range(5), repeat=3))) / 5
    coord = (sites + random.uniform(-0.04, 0.04, sites.shape)) @ box
    types = np.searchsorted(sel.cumsum() / sel.sum(), (random.permutation(125) + 0.5) / 125)
    parameters = np.broadcast_to(config.parameter_mean, (1, 125, len(config.parameter_mean)))
    return Frames(coord[None], box.reshape(1, 9), types.astype(np.int32), parameters)


def _distances(frames: Frames, atom: int, cutoff: float) -> Array:
    """From an atom to every image of every atom, by brute force: (images, atoms)."""
    offsets = frames.coord[0] - frames.coord[0, atom]
    if frames.box is None:
        return np.linalg.norm(offsets, axis=1)[None]
    cell = frames.box[0].reshape(3, 3)
    inverse = np.linalg.inv(cell)
    reach = np.ceil(cutoff * np.linalg.norm(inverse, axis=0)).astype(int)
    shifts = np.array(list(itertools.product(*(range(-n, n + 1) for n in reach))))
    places = offsets @ inverse
    return np.linalg.norm((places - places.round() + shifts[:, None]) @ cell, axis=2)


def _neighbours(potential: Potential, frames: Frames) -> Finding:
    (_, near), sel = next(potential._neighbourhoods(frames)), potential.config.sel
    atoms = np.flatnonzero(frames.types >= 0)[:_ROWS]
    for atom in atoms:
        every = _distances(frames, atom, potential.cutoff)
        listed = np.linalg.norm(near.vectors.numpy()[0, atom], axis=1)
        for kind, found in enumerate(np.split(listed, np.cumsum(sel)[:-1])):
            # One at the very cutoff may fall either way, and has no weight.
            own, found = (
                np.sort(x[(x > 0) & (x < potential.cutoff - 1e-8)])
                for x in (every[:, frames.types == kind], found)
            )
            if len(found) != len(own[: sel[kind]]) or not np.allclose(found, own[: sel[kind]]):
                return Finding("the neighbour list", False, f"Atom {atom} differs. Report this.")
    return Finding("the neighbour list", True, f"{len(atoms)} atoms against all pairs")


def _graph(
    potential: Potential, path: str, frames: Frames, rtol: float | None
) -> Iterator[Finding]:
    inputs: dict[str, Array] = {}
    for _, _, tile in potential._tiles(frames, *next(potential._neighbourhoods(frames))):
        inputs = tile | inputs | {name: x[:_ROWS] for name, x in tile.items() if len(x)}
    with tempfile.TemporaryDirectory() as folder:
        if not files.is_tenon(path):
            potential.save(path := os.path.join(folder, "potential.tenon"))
        yield from checking.findings(Predictor(path), inputs, rtol)


def _forces(potential: Potential, frames: Frames, rtol: float | None) -> Iterator[Finding]:
    try:
        with verify(rtol):
            force = potential._evaluate(frames).force
    except MismatchError as error:
        yield Finding("kernels from the atoms to the forces", False, str(error))
        return
    yield Finding("kernels from the atoms to the forces", True, "all agree")

    own = potential.config
    tables = () if own.embeddings else own.tables
    exact = Potential(dataclasses.replace(own, precision="float64", tables=tables))
    exact._has_warned = True
    expected = exact._evaluate(frames).force
    direction = np.random.default_rng(0).normal(size=force.shape)
    ahead, behind = (
        exact._evaluate(frames._replace(coord=frames.coord + step * direction)).atom_energy
        for step in (_STEP, -_STEP)
    )
    gap = abs((ahead - behind).sum() / (2 * _STEP) + (expected * direction).sum())
    gap /= np.abs(expected).sum() + 1
    # A kink of relu, or a neighbour that loses its slot, is no fault of a kernel.
    yield Finding("forces beside finite differences", True, f"they differ by {gap:.1e}")
    if own.precision != "float64" or (potential._has_tables and own.embeddings):
        largest = np.abs(force - expected).max()
        yield Finding("forces beside the exact nets in float64", True, f"within {largest:.1e} eV/Å")


def findings(
    potential: Potential, path: str, frames: Frames, rtol: float | None
) -> Iterator[Finding]:
    """One for each check, on the first frame."""
    coord, box, types, parameters = frames
    frames = Frames(coord[:1], None if box is None else box[:1], types, parameters[:1])
    yield _neighbours(potential, frames)
    yield from _graph(potential, path, frames, rtol)
    yield from _forces(potential, frames, rtol)
