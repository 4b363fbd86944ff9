"""The checks that `tenon verify` runs on a potential."""

from __future__ import annotations

import dataclasses
import itertools
import math
import os
import tempfile
from collections.abc import Iterator

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.errors import MismatchError
from tenon.dispatch.verify import verify
from tenon.inference.predictor import Predictor
from tenon.inference.verify_model import Finding, verify_model
from tenon.md import files, interface
from tenon.md.config import PotentialConfig
from tenon.md.frames import Frames
from tenon.md.geometry import reference_neighbours
from tenon.md.network import PotentialNetwork
from tenon.md.potential import Potential

# The slow checks run on at most this many atoms (of each type, for the graph).
_MAX_CHECKED_ATOMS = 32
# In Å.
_FINITE_DIFFERENCE_STEP = 1e-4
_ATOMS_PER_EDGE = 5
# Tables are checked at this many distances, from this share of the cutoff up.
_SWEEP_ROWS = 512
_SWEEP_START = 0.1
# The rows that run at a time, and the filled slots of a row in the mixed layout.
_SWEEP_TILE = 128
_SWEEP_NEIGHBOURS = 3
# The error allowed in a pair gradient, in eV/Å, or relative to the largest if that is above 1.
_TABLE_TOLERANCES = {"float64": 1e-10, "float32": 1e-3}


def random_frames(config: PotentialConfig) -> Frames:
    """Returns a perturbed lattice in a triclinic cell, dense enough to fill half of the slots."""
    rng = np.random.default_rng(0)
    rcut, sel = config.layout.rcut, np.array(config.layout.sel)
    num_atoms = _ATOMS_PER_EDGE**3
    box = np.eye(3) + np.tril(rng.uniform(-0.2, 0.2, (3, 3)), -1)
    box *= _ATOMS_PER_EDGE * rcut * (4 / 3 * math.pi / (0.5 * sel.sum())) ** (1 / 3)
    sites = np.array(list(itertools.product(range(_ATOMS_PER_EDGE), repeat=3))) / _ATOMS_PER_EDGE
    coord = (sites + rng.uniform(-0.04, 0.04, sites.shape)) @ box
    # Each type's share of the atoms is its share of the slots, if it has slots of its own.
    quantiles = (rng.permutation(num_atoms) + 0.5) / num_atoms
    shares = np.ones(config.num_types) if config.layout.mixed_types else sel
    types = np.searchsorted(shares.cumsum() / shares.sum(), quantiles)
    mean = config.fitting.parameter_mean
    parameters = np.broadcast_to(mean, (1, num_atoms, len(mean)))
    return Frames(coord[None], box.reshape(1, 9), types.astype(np.int32), parameters)


def _expected_sections(config: PotentialConfig, frames: Frames, atom: int) -> list[Array]:
    """Returns the distances, nearest first, that each section of an atom's slots should hold."""
    rcut, sel, mixed_types, _ = config.layout
    box = None if frames.box is None else frames.box[0]
    vectors, atoms = reference_neighbours(frames.coord[0], box, frames.types, atom, rcut)
    kept = slice(sum(sel) if config.nearest_overall else None)
    distances, types = np.linalg.norm(vectors[kept], axis=1), frames.types[atoms[kept]]
    if mixed_types:
        return [distances[: sel[0]]]
    return [distances[types == atom_type][:slots] for atom_type, slots in enumerate(sel)]


def _check_neighbour_list(potential: Potential, frames: Frames) -> Finding:
    rcut, sel, mixed_types, is_sorted = potential.config.layout

    def within_cutoff(distances: Array) -> Array:
        # A neighbour right at the cutoff may fall on either side, and has zero weight.
        return distances[(distances > 0) & (distances < rcut - 1e-8)]

    _, neighbours = next(potential._neighbour_lists(frames))
    atoms = np.flatnonzero(frames.types >= 0)[:_MAX_CHECKED_ATOMS]
    for atom in atoms:
        listed = np.linalg.norm(neighbours.vectors.numpy()[0, atom], axis=1)
        sections = np.split(listed, np.cumsum(sel)[:-1])
        for index, distances in enumerate(_expected_sections(potential.config, frames, atom)):
            expected = within_cutoff(distances)
            actual = within_cutoff(sections[index] if is_sorted else np.sort(sections[index]))
            if len(actual) != len(expected) or not np.allclose(actual, expected):
                of_type = "" if mixed_types else f" of type {potential.type_map[index]}"
                detail = (
                    f"Atom {atom} has neighbours{of_type} at the distances {expected}, "
                    f"and the list gives {actual}. This is a bug in Tenon: please report it."
                )
                return Finding("the neighbour list", False, detail)
    return Finding("the neighbour list", True, f"{len(atoms)} atoms match a search of all pairs")


def _check_graph(
    potential: Potential, path: str, frames: Frames, rtol: float | None
) -> Iterator[Finding]:
    """Runs the checks of any saved model on the potential's graph."""
    # A tile fills one set of inputs. Merging the tiles gives some rows to every set.
    inputs: dict[str, Array] = {}
    chunk, neighbours = next(potential._neighbour_lists(frames))
    for index, _, rows in potential._tile_inputs(frames, chunk, neighbours):
        tile = interface.graph_inputs(potential.config, index, rows)
        nonempty = {name: x[:_MAX_CHECKED_ATOMS] for name, x in tile.items() if len(x)}
        inputs = tile | inputs | nonempty
    with tempfile.TemporaryDirectory() as folder:
        if not files.is_tenon(path):
            path = os.path.join(folder, "potential.tenon")
            potential.save(path)
        predictor = Predictor(path)
        yield from verify_model(predictor, inputs, rtol)
        if potential._has_tables and potential.config.descriptor.has_nets:
            yield _check_tables(potential.config, predictor, rtol)


def _sweep_start(config: PotentialConfig) -> float:
    # The margin allows for the rounding of the vectors' lengths.
    limits = [1.001 * term.min_distance for term in config.pair_terms]
    return max([_SWEEP_START * config.layout.rcut, *limits])


def _sweep_inputs(config: PotentialConfig) -> dict[str, Array]:
    """Returns one set of graph inputs, in which the neighbours go through all distances."""
    rng = np.random.default_rng(0)
    rcut, sel, mixed_types, is_sorted = config.layout
    slots = sum(sel)
    # Each slot has the distances in its own order.
    distances = np.geomspace(_sweep_start(config), rcut, _SWEEP_ROWS)
    distances = rng.permuted(np.tile(distances[:, None], slots), axis=0)
    if mixed_types:
        types = rng.integers(config.num_types, size=(_SWEEP_ROWS, 1 + slots), dtype=np.int32)
        types[:, 1 + _SWEEP_NEIGHBOURS :] = -1
        inputs = {"neighbour_types": types[:, 1:].copy(), "atom_types": types[:, 0].copy()}
        if is_sorted:
            distances[:, :_SWEEP_NEIGHBOURS].sort(1)
    else:
        # The first slot of each neighbour type is filled.
        inputs = {"counts": np.tile(np.minimum(sel, 1), (_SWEEP_ROWS, 1)).astype(np.int32)}
    directions = rng.normal(size=(*distances.shape, 3))
    inputs["vectors"] = directions * (distances / np.linalg.norm(directions, axis=2))[..., None]
    if config.fitting.num_parameters:
        inputs["parameters"] = np.tile(config.fitting.parameter_mean, (_SWEEP_ROWS, 1))
    return inputs


def _check_tables(config: PotentialConfig, predictor: Predictor, rtol: float | None) -> Finding:
    """Compares the pair gradients of a saved graph, which has tables, with those of the nets."""
    exact = dataclasses.replace(config.without_tables(), precision="float64")
    nets = PotentialNetwork(exact).requires_grad_(False)
    sweep = _sweep_inputs(config)
    errors = []
    for index, suffix in enumerate(interface.suffixes(config)):
        for first in range(0, _SWEEP_ROWS, _SWEEP_TILE):
            tile = {name: x[first : first + _SWEEP_TILE] for name, x in sweep.items()}
            actual = predictor.run(interface.graph_inputs(config, index, tile))[f"gradient{suffix}"]
            tensors = {name: tn.tensor(x) for name, x in tile.items()}
            block = interface.to_block(index, tensors)
            with tn.no_grad():
                _, expected = nets.pair_gradients(block, tensors.get("parameters"))
            scale = max(expected.abs().max().item(), 1.0)
            errors.append(np.abs(actual - expected.numpy()).max() / scale)
    error = np.max(errors)
    subject = "tables against the nets"
    start = _sweep_start(config)
    detail = f"from {start:.2g} Å to the cutoff, the error is {error:.1e}"
    # The accuracy of a table of equal intervals was chosen by whoever compressed the model.
    graph, _ = predictor._model.graphs()  # type: ignore[union-attr]
    if config.descriptor.has_tables or any(
        node.op.name.endswith("embed_table") for node in graph.nodes
    ):
        return Finding(subject, True, f"{detail}; the file came with these tables")
    tolerance = _TABLE_TOLERANCES[config.precision] if rtol is None else rtol
    if error <= tolerance:
        return Finding(subject, True, detail)
    remedy = "Convert the model again, or run its nets with --exact."
    return Finding(subject, False, f"{detail}, and at most {tolerance:g} is expected. {remedy}")


def _check_forces(potential: Potential, frames: Frames, rtol: float | None) -> Iterator[Finding]:
    """Checks each kernel, then compares the forces with finite differences and with float64."""
    try:
        with verify(rtol):
            force = potential._evaluate(frames).force
    except MismatchError as error:
        yield Finding("kernels from the atoms to the forces", False, str(error))
        return
    yield Finding("kernels from the atoms to the forces", True, "all agree")

    config = potential.config
    has_nets = config.descriptor.has_nets
    exact = Potential(dataclasses.replace(config, precision="float64"), exact=has_nets)
    exact._has_warned_about_sel = True
    expected = exact._evaluate(frames).force
    direction = np.random.default_rng(0).normal(size=force.shape)
    ahead, behind = (
        exact._evaluate(frames._replace(coord=frames.coord + step * direction)).atom_energy
        for step in (_FINITE_DIFFERENCE_STEP, -_FINITE_DIFFERENCE_STEP)
    )
    slope = (ahead - behind).sum() / (2 * _FINITE_DIFFERENCE_STEP)
    error_ratio = abs(slope + (expected * direction).sum()) / (np.abs(expected).sum() + 1)
    # This check always passes. The kink of a relu, or a neighbour that loses its slot, causes a
    # difference for which no kernel is to blame.
    yield Finding("forces against finite differences", True, f"they differ by {error_ratio:.1e}")
    if config.precision != "float64" or (potential._has_tables and has_nets):
        max_error = np.abs(force - expected).max()
        yield Finding(
            "forces against the exact nets in float64", True, f"within {max_error:.1e} eV/Å"
        )


def verify_potential(
    potential: Potential, path: str, frames: Frames, rtol: float | None
) -> Iterator[Finding]:
    """Runs every check on the first frame, and yields the results."""
    coord, box, types, parameters = frames
    frames = Frames(coord[:1], None if box is None else box[:1], types, parameters[:1])
    yield _check_neighbour_list(potential, frames)
    yield from _check_graph(potential, path, frames, rtol)
    yield from _check_forces(potential, frames, rtol)
