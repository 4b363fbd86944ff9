"""Describes an existing model in the input file's terms, and reorders its atom types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import MLP, PotentialConfig


def excluded_pairs(excluded: Array) -> tuple[tuple[int, ...], ...]:
    return tuple(map(tuple, np.argwhere(np.triu(excluded)).tolist()))


def architecture_keys(model: PotentialConfig) -> dict[str, dict[str, Any]]:
    """Returns the keys of `descriptor` and `fitting_net` that describe a model with its nets."""

    def net_keys(net: MLP, num_hidden: int) -> dict[str, Any]:
        return {
            "neuron": tuple(len(layer.bias) for layer in net.layers[:num_hidden]),
            "activation_function": net.activation,
        }

    se_e2_a: Any = model.descriptor
    embedding, fitting = se_e2_a.embeddings[0], model.fitting.nets[0]
    atom_ener = tuple(
        float(energy) if is_fixed else None
        for energy, is_fixed in zip(
            model.fitting.energy_bias, model.fitting.subtracts_vacuum, strict=True
        )
    )
    descriptor = {
        "type": "se_e2_a",
        "sel": se_e2_a.sel,
        # A frozen TensorFlow graph stores these two as float32.
        "rcut": round(se_e2_a.rcut, 5),
        "rcut_smth": round(se_e2_a.rcut_smth, 5),
        "axis_neuron": se_e2_a.axis_neuron,
        "exclude_types": excluded_pairs(se_e2_a.excluded),
        **net_keys(embedding, len(embedding.layers)),
    }
    # With one type, the two arrangements of the embedding nets are the same.
    if len(se_e2_a.sel) > 1:
        descriptor["type_one_side"] = len(se_e2_a.embeddings) == len(se_e2_a.sel)
    fitting_net = {
        "numb_fparam": model.fitting.numb_fparam,
        "numb_aparam": model.fitting.numb_aparam,
        "atom_ener": atom_ener if any(model.fitting.subtracts_vacuum) else (),
        **net_keys(fitting, len(fitting.layers) - 1),
    }
    if model.fitting.default_fparam:
        fitting_net["default_fparam"] = model.fitting.default_fparam
    return {"descriptor": descriptor, "fitting_net": fitting_net}


def with_types_first(model: PotentialConfig, names: Sequence[str]) -> PotentialConfig:
    """Returns the same potential with the types `names` first, in that order, and no tables.

    The other types follow. They cannot be dropped, because a type's empty slots add to every
    descriptor, even in a system without that type.
    """
    order = [model.type_map.index(name) for name in dict.fromkeys([*names, *model.type_map])]
    return model.without_tables().reorder_types(order)
