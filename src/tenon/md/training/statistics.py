"""The statistics that a new model takes from the training data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import MAX_RCUT
from tenon.md.geometry import count_neighbours, environment_matrix, find_neighbours
from tenon.md.training.batches import FrameSampler
from tenon.md.training.data import System
from tenon.md.training.settings import ModelSettings

_MIN_STD = 0.01


def sample_systems(batches: FrameSampler, count: int) -> list[System]:
    """Returns each system reduced to the frames of its first `count` batches."""
    return [
        system.select_frames(
            np.concatenate([batches.frames(index, number) for number in range(count)])
        )
        for index, system in enumerate(batches.systems)
    ]


def max_neighbours(system: System, cutoff: float, num_types: int) -> Array:
    """Returns, for each type, the most neighbours of that type that any atom has."""

    def chunk_maximum(chunk: dict[str, Array]) -> Array:
        counts = count_neighbours(chunk["coord"], chunk.get("box"), system.types, cutoff, num_types)
        return np.asarray(counts.max((0, 1)))

    return np.asarray(np.max([*system.map_chunks(chunk_maximum)], 0))


def min_distance(system: System, cutoff: float) -> float:
    """Returns the smallest distance between two atoms, even if it is beyond `cutoff`."""

    def chunk_minimum(chunk: dict[str, Array]) -> float:
        # With one type and one slot, each atom keeps only its nearest neighbour.
        found = find_neighbours(chunk["coord"], chunk.get("box"), 0 * system.types, cutoff, [1])
        distances = np.linalg.norm(found.vectors.numpy(), axis=-1)
        return float(distances[found.atoms.numpy() >= 0].min(initial=np.inf))

    distance = min(system.map_chunks(chunk_minimum))
    if np.isfinite(distance) or cutoff >= MAX_RCUT:
        return distance
    return min_distance(system, min(2 * cutoff, MAX_RCUT))


def _power_sums(system: System, model: ModelSettings, sel: Sequence[int], excluded: Array) -> Array:
    """Sums the powers 0, 1 and 2 of the environment matrix's radial and angular columns.

    The result has the shape (centre types, 3 powers, 2 kinds of column).
    """
    counted = np.repeat(~excluded, sel, axis=1)

    def chunk_sums(chunk: dict[str, Array]) -> Array:
        frames = chunk["coord"], chunk.get("box"), system.types
        matrix = environment_matrix(*frames, model.rcut, model.rcut_smth, sel)
        sums = np.zeros((len(sel), 3, 2))
        for atom_type in np.unique(system.types):
            rows = (matrix[:, system.types == atom_type] * counted[atom_type, :, None]).reshape(
                -1, 4
            )
            totals = np.stack([(rows**power).sum(0) for power in range(3)])
            sums[atom_type] = np.c_[totals[:, 0], totals[:, 1:].mean(1)]
        return sums

    return np.asarray(sum(system.map_chunks(chunk_sums)))


def environment_statistics(
    sample: Sequence[System], model: ModelSettings, sel: Sequence[int], excluded: Array
) -> tuple[Array, Array]:
    """Returns the environment matrix's mean and standard deviation, each (types, types, 4).

    They are computed for each type of centre atom over all its slots, whatever the neighbour's
    type. Empty and excluded slots count as zeros.
    """
    sums = np.sum([_power_sums(system, model, sel, excluded) for system in sample], 0)
    has_samples, means, squares = (sums / np.maximum(sums[:, :1], 1)).transpose(1, 0, 2)
    std = np.sqrt(np.maximum(squares - means**2, _MIN_STD**2))
    std = np.where(has_samples, std, 1 / model.rcut)[:, None, [0, 1, 1, 1]]
    # An excluded pair needs a mean of 0, or the energy would jump as the neighbour crossed the
    # cutoff.
    mean = (means[:, :1] * ~excluded)[..., None] * [not model.set_davg_zero, 0, 0, 0]
    return mean, std.repeat(len(sel), 1)


def energy_bias(sample: Sequence[System], model: ModelSettings, num_types: int) -> Array:
    """Fits an energy for each type to the frames' energies. `atom_ener` fixes some of them."""
    atom_ener = np.full(num_types, np.nan)
    atom_ener[: len(model.atom_ener)] = np.array(model.atom_ener, np.float64)
    free = np.isnan(atom_ener)
    bias = np.nan_to_num(atom_ener)
    labelled = [s.labelled_frames("energy") for s in sample if "energy" in s.all_arrays]
    if labelled and free.any():
        counts = np.array([np.bincount(system.types, minlength=num_types) for system in labelled])
        energies = [system.arrays["energy"].mean(dtype=np.float64) for system in labelled]
        weights = np.sqrt([system.frames for system in labelled])
        residuals = weights * (energies - counts @ bias)
        bias[free] = np.linalg.lstsq(weights[:, None] * counts[:, free], residuals, model.rcond)[0]
    return bias


def parameter_statistics(sample: Sequence[System], model: ModelSettings) -> tuple[Array, Array]:
    """Returns the mean and inverse standard deviation of `fparam` followed by `aparam`."""
    means = [np.zeros(0)]
    scales = [np.zeros(0)]
    for name, width in (("fparam", model.numb_fparam), ("aparam", model.numb_aparam)):
        if width:
            parts = [system.arrays[name].reshape(-1, width) for system in sample]
            values = np.concatenate(parts, dtype=np.float64)
            means.append(values.mean(0))
            scales.append(1 / np.maximum(values.std(0), model.data_stat_protect))
    return np.concatenate(means), np.concatenate(scales)
