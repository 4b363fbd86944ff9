"""Describes an existing model in the input file's terms, and reorders its atom types."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import MLP, PotentialConfig

T = TypeVar("T")


def excluded_pairs(excluded: Array) -> tuple[tuple[int, ...], ...]:
    return tuple(map(tuple, np.argwhere(np.triu(excluded)).tolist()))


def architecture_keys(model: PotentialConfig) -> dict[str, dict[str, Any]]:
    """Returns the keys of `descriptor` and `fitting_net` that describe a model with its nets."""

    def net_keys(net: MLP, num_hidden: int) -> dict[str, Any]:
        return {
            "neuron": tuple(len(layer.bias) for layer in net.layers[:num_hidden]),
            "activation_function": net.activation,
        }

    embedding, fitting = model.embeddings[0], model.fittings[0]
    atom_ener = tuple(
        float(energy) if is_fixed else None
        for energy, is_fixed in zip(model.energy_bias, model.subtracts_vacuum, strict=True)
    )
    descriptor = {
        "type": "se_e2_a",
        "sel": model.sel,
        # A frozen TensorFlow graph stores these two as float32.
        "rcut": round(model.rcut, 5),
        "rcut_smth": round(model.rcut_smth, 5),
        "axis_neuron": model.axis_neuron,
        "exclude_types": excluded_pairs(model.excluded),
        **net_keys(embedding, len(embedding.layers)),
    }
    # With one type, the two arrangements of the embedding nets are the same.
    if len(model.sel) > 1:
        descriptor["type_one_side"] = len(model.embeddings) == len(model.sel)
    fitting_net = {
        "numb_fparam": model.numb_fparam,
        "numb_aparam": model.numb_aparam,
        "atom_ener": atom_ener if any(model.subtracts_vacuum) else (),
        **net_keys(fitting, len(fitting.layers) - 1),
    }
    if model.default_fparam:
        fitting_net["default_fparam"] = model.default_fparam
    return {"descriptor": descriptor, "fitting_net": fitting_net}


def with_types_first(model: PotentialConfig, names: Sequence[str]) -> PotentialConfig:
    """Returns the same potential with the types `names` first, in that order, and no tables.

    The other types follow. They cannot be dropped, because a type's empty slots add to every
    descriptor, even in a system without that type.
    """
    order = [model.type_map.index(name) for name in dict.fromkeys([*names, *model.type_map])]
    pairs = np.ix_(order, order)

    def by_type(values: Sequence[T]) -> tuple[T, ...]:
        return tuple(values[index] for index in order)

    if len(model.embeddings) == len(order):
        embeddings = by_type(model.embeddings)
    else:
        indices = np.arange(len(model.embeddings)).reshape(len(order), len(order))[pairs]
        embeddings = tuple(model.embeddings[index] for index in indices.ravel())
    return dataclasses.replace(
        model,
        type_map=by_type(model.type_map),
        sel=by_type(model.sel),
        env_mean=model.env_mean[pairs],
        env_std=model.env_std[pairs],
        excluded=model.excluded[pairs],
        embeddings=embeddings,
        fittings=by_type(model.fittings),
        energy_bias=model.energy_bias[order],
        subtracts_vacuum=by_type(model.subtracts_vacuum),
        tables=(),
    )
