"""What a model takes from the data before it is trained."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenon.core.arrays import Array
from tenon.md.geometry import environment, neighbour_counts
from tenon.md.training.batches import Batches
from tenon.md.training.data import System
from tenon.md.training.settings import ModelSettings

_MIN_DEVIATION = 0.01


def sample_of(batches: Batches, count: int) -> list[System]:
    """`count` batches of each system."""
    return [
        system.part(np.concatenate([batches.frames(place, number) for number in range(count)]))
        for place, system in enumerate(batches.systems)
    ]


def most_neighbours(system: System, cutoff: float, type_count: int) -> Array:
    """For each type, the most atoms of it that any atom has within the cutoff."""

    def most(chunk: dict[str, Array]) -> Array:
        counts = neighbour_counts(
            chunk["coord"], chunk.get("box"), system.types, cutoff, type_count
        )
        return np.asarray(counts.max((0, 1)))

    return np.asarray(np.max([*system.map(most)], 0))


def _sums(system: System, model: ModelSettings, sel: Sequence[int], excluded: Array) -> Array:
    """(types, 3, 2): the sums of the powers 0 to 2 of the rows' radial and angular parts."""
    counted = np.repeat(~excluded, sel, axis=1)

    def of(chunk: dict[str, Array]) -> Array:
        frames = chunk["coord"], chunk.get("box"), system.types
        matrix = environment(*frames, model.rcut, model.rcut_smth, sel)
        sums = np.zeros((len(sel), 3, 2))
        for kind in np.unique(system.types):
            rows = (matrix[:, system.types == kind] * counted[kind, :, None]).reshape(-1, 4)
            totals = np.stack([(rows**power).sum(0) for power in range(3)])
            sums[kind] = np.c_[totals[:, 0], totals[:, 1:].mean(1)]
        return sums

    return np.asarray(sum(system.map(of)))


def environment_statistics(
    sample: Sequence[System], model: ModelSettings, sel: Sequence[int], excluded: Array
) -> tuple[Array, Array]:
    """The mean and the deviation of the rows around each type of centre, both (types, types, 4).

    They are taken over all slots, whatever their type. Empty and excluded ones count as zeros.
    """
    sums = np.sum([_sums(system, model, sel, excluded) for system in sample], 0)
    seen, means, squares = (sums / np.maximum(sums[:, :1], 1)).transpose(1, 0, 2)
    deviation = np.sqrt(np.maximum(squares - means**2, _MIN_DEVIATION**2))
    deviation = np.where(seen, deviation, 1 / model.rcut)[:, None, [0, 1, 1, 1]]
    # With any other mean than 0, the energy would jump as an excluded atom crossed the cutoff.
    mean = (means[:, :1] * ~excluded)[..., None] * [not model.set_davg_zero, 0, 0, 0]
    return mean, deviation.repeat(len(sel), 1)


def energy_bias(sample: Sequence[System], model: ModelSettings, type_count: int) -> Array:
    """The energy of each type that best fits the frames' energies. `atom_ener` fixes some."""
    given = np.full(type_count, np.nan)
    given[: len(model.atom_ener)] = np.array(model.atom_ener, np.float64)
    free, bias = np.isnan(given), np.nan_to_num(given)
    labelled = [system for system in sample if "energy" in system.arrays]
    if labelled and free.any():
        counts = np.array([np.bincount(system.types, minlength=type_count) for system in labelled])
        energies = [system.arrays["energy"].mean(dtype=np.float64) for system in labelled]
        weights = np.sqrt([system.frames for system in labelled])
        rest = weights * (energies - counts @ bias)
        bias[free] = np.linalg.lstsq(weights[:, None] * counts[:, free], rest, model.rcond)[0]
    return bias


def parameter_statistics(sample: Sequence[System], model: ModelSettings) -> tuple[Array, Array]:
    """The mean and the scale of the frames' parameters, and then of the atoms'."""
    means, scales = [np.zeros(0)], [np.zeros(0)]
    for name, width in (("fparam", model.numb_fparam), ("aparam", model.numb_aparam)):
        if width:
            parts = [system.arrays[name].reshape(-1, width) for system in sample]
            values = np.concatenate(parts, dtype=np.float64)
            means.append(values.mean(0))
            scales.append(1 / np.maximum(values.std(0), model.data_stat_protect))
    return np.concatenate(means), np.concatenate(scales)
