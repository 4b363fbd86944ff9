"""Changes a model's energy bias, the constant energy of an atom of each type.

Labels from another DFT code or pseudopotential differ from the model's by such constants.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import PotentialConfig
from tenon.md.pair_terms.short_range.config import ShortRangeConfig
from tenon.md.potential import Potential
from tenon.md.training.data import System
from tenon.md.training.errors import InputError
from tenon.md.training.evaluation import predict_chunks
from tenon.md.training.statistics import count_types


def set_bias(model: PotentialConfig, bias: Sequence[float] | Array) -> PotentialConfig:
    """Returns the model with the given energy for each type."""
    if len(bias) != len(model.type_map):
        raise InputError(
            f"expected {len(model.type_map)} biases, got {len(bias)}. Give one for each of the "
            f"model's types, in the order {' '.join(model.type_map)}."
        )
    model = with_explicit_bias(model)
    new_bias = np.array(bias, np.float64)
    # A short-range table with `srtab_add_bias` has its own copy of the bias.
    pair_terms = tuple(
        dataclasses.replace(
            term, energy_bias=term.energy_bias - model.fitting.energy_bias + new_bias
        )
        if isinstance(term, ShortRangeConfig) and term.energy_bias.any()
        else term
        for term in model.pair_terms
    )
    return dataclasses.replace(model, pair_terms=pair_terms).replace_fitting(energy_bias=new_bias)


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
    model = with_explicit_bias(model)
    bias = model.fitting.energy_bias.copy()
    counts = count_types(labelled, model.num_types, model.atom_exclude_types)
    is_free = counts.any(0) & np.logical_not(model.fitting.subtracts_vacuum)
    if from_labels_alone:
        bias[is_free] = 0
        predicted = counts @ bias
    else:
        potential = Potential(model)
        chunks = (chunk for system in labelled for chunk in predict_chunks(potential, system))
        predicted = np.concatenate([chunk["energy"] for chunk in chunks])
    labels = np.concatenate([system.arrays["energy"] for system in labelled], dtype=np.float64)
    bias[is_free] += np.linalg.lstsq(counts[:, is_free], labels - predicted)[0]
    return set_bias(model, bias)


def describe_change(old: PotentialConfig, new: PotentialConfig) -> Iterator[str]:
    biases = with_explicit_bias(old).fitting.energy_bias, new.fitting.energy_bias
    for name, before, after in zip(new.type_map, *biases, strict=True):
        if before != after:
            yield f"The energy bias of {name} goes from {before:.6f} to {after:.6f} eV."


def with_explicit_bias(model: PotentialConfig) -> PotentialConfig:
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
