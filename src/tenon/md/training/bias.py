"""Changes a model's energy bias, the constant energy of an atom of each type.

Labels from another DFT code or pseudopotential differ from the model's by such constants.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import PotentialConfig
from tenon.md.potential import Potential
from tenon.md.training.data import System
from tenon.md.training.errors import InputError
from tenon.md.training.evaluation import predict_chunks


def set_bias(model: PotentialConfig, bias: Sequence[float] | Array) -> PotentialConfig:
    """Returns the model with the given energy for each type."""
    if len(bias) != len(model.type_map):
        raise InputError(
            f"expected {len(model.type_map)} biases, got {len(bias)}. Give one for each of the "
            f"model's types, in the order {' '.join(model.type_map)}."
        )
    return _with_explicit_bias(model).replace_fitting(energy_bias=np.array(bias, np.float64))


def fit_bias(
    model: PotentialConfig, systems: Sequence[System], from_labels_alone: bool = False
) -> PotentialConfig:
    """Returns the model with the bias that minimises its squared energy errors on `systems`.

    With `from_labels_alone` the nets' outputs count as zero, as they do for a new model. A type
    keeps its bias if no system has it, or if `atom_ener` fixed it.
    """
    labelled = [
        system.labelled_frames("energy").with_type_map(model.type_map)
        for system in systems
        if "energy" in system.all_arrays
    ]
    if not labelled:
        raise InputError(
            f"system {systems[0].describe_missing('energy')}, and no other system has energies. "
            "Give labelled data to fit the energy bias."
        )
    model = _with_explicit_bias(model)
    bias = model.fitting.energy_bias.copy()
    counts = np.array([np.bincount(system.types, minlength=len(bias)) for system in labelled])
    is_free = counts.any(0) & np.logical_not(model.fitting.subtracts_vacuum)
    if from_labels_alone:
        bias[is_free] = 0
        predicted = counts @ bias
    else:
        potential = Potential(model)
        predicted = np.array([_mean_energy(potential, system) for system in labelled])
    labels = np.array([system.arrays["energy"].mean(dtype=np.float64) for system in labelled])
    # With these weights, a fit to the systems' means equals a fit to all their frames.
    weights = np.sqrt([system.frames for system in labelled])
    residuals = weights * (labels - predicted)
    bias[is_free] += np.linalg.lstsq(weights[:, None] * counts[:, is_free], residuals)[0]
    return model.replace_fitting(energy_bias=bias)


def describe_change(old: PotentialConfig, new: PotentialConfig) -> Iterator[str]:
    biases = _with_explicit_bias(old).fitting.energy_bias, new.fitting.energy_bias
    for name, before, after in zip(new.type_map, *biases, strict=True):
        yield f"The energy bias of {name} goes from {before:.6f} to {after:.6f} eV."


def _mean_energy(potential: Potential, system: System) -> float:
    energies = [chunk["energy"] for chunk in predict_chunks(potential, system)]
    return float(np.concatenate(energies).mean())


def _with_explicit_bias(model: PotentialConfig) -> PotentialConfig:
    """Moves the bias into `energy_bias` from the last layers, where TensorFlow models keep it."""
    if len(model.fitting.nets) < model.num_types:
        return model
    bias = model.fitting.energy_bias.copy()
    fittings = list(model.fitting.nets)
    for atom_type, net in enumerate(model.fitting.nets):
        if not bias[atom_type] and not model.fitting.subtracts_vacuum[atom_type]:
            *hidden, last = net.layers
            bias[atom_type] = last.bias[0]
            layers = (*hidden, dataclasses.replace(last, bias=np.zeros(1)))
            fittings[atom_type] = dataclasses.replace(net, layers=layers)
    return model.replace_fitting(energy_bias=bias, nets=tuple(fittings))
