"""The model that training starts from: a new one, or a given one that fits the settings."""

from __future__ import annotations

import dataclasses
import itertools
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import MAX_NEIGHBOURS, MLP, DenseLayer, PotentialConfig
from tenon.md.training import statistics
from tenon.md.training.batches import Batches
from tenon.md.training.data import System, common_names
from tenon.md.training.errors import InputError
from tenon.md.training.input_parser import shown
from tenon.md.training.settings import ModelSettings, NetSettings, Settings
from tenon.md.training.tf_random import normals

_MAX_WEIGHTS = 1 << 30


def type_map_of(
    settings: Settings, systems: Sequence[System], given: PotentialConfig | None
) -> tuple[str, ...]:
    """The names of the model's types. The keys that list types are checked against them."""
    model = settings.model
    names = model.type_map or (given.type_map if given else common_names(systems))
    if names is None:
        count = max(int(system.types.max()) + 1 for system in systems)
        count = len(model.sel) if isinstance(model.sel, tuple) else count
        names = tuple(map(str, range(count)))
    wrong = {
        "descriptor.sel": isinstance(model.sel, tuple) and len(model.sel) != len(names),
        "descriptor.exclude_types": np.max(model.exclude_types, initial=0) >= len(names),
        "fitting_net.atom_ener": len(model.atom_ener) > len(names),
    }
    for key in filter(wrong.get, wrong):
        raise InputError(
            f"{settings.file}: model.{key} does not fit the {len(names)} types "
            f"({', '.join(names)}). Correct it, or model.type_map."
        )
    return names


def new_model(
    settings: Settings, type_map: tuple[str, ...], batches: Batches, neighbours: Sequence[int]
) -> PotentialConfig:
    """`neighbours` has the most of each type that any atom has."""
    model, count = settings.model, len(type_map)
    sample = statistics.sample_of(batches, model.data_stat_nbatch)
    if isinstance(model.sel, tuple):
        sel = model.sel
    else:
        sel = tuple((int(most * model.sel) + 3) // 4 * 4 for most in neighbours)
    if not 0 < sum(sel) <= MAX_NEIGHBOURS:
        raise InputError(
            f"{settings.file}: model.descriptor.sel comes to {list(sel)}, and may add up to 1 to "
            f"{MAX_NEIGHBOURS}. Check it and rcut, and that the data is in Å."
        )
    excluded = _excluded(model, count)
    mean, deviation = statistics.environment_statistics(sample, model, sel, excluded)
    parameter_mean, parameter_scale = statistics.parameter_statistics(sample, model)
    inputs = model.descriptor.neuron[-1] * model.axis_neuron + len(parameter_mean)
    embeddings = count if model.type_one_side else count**2
    return PotentialConfig(
        type_map=type_map,
        rcut=model.rcut,
        rcut_smth=model.rcut_smth,
        sel=sel,
        axis_neuron=model.axis_neuron,
        env_mean=mean,
        env_std=deviation,
        excluded=excluded,
        embeddings=_new_nets(settings, model.descriptor, embeddings, 1, fits=False),
        fittings=_new_nets(settings, model.fitting_net, count, inputs, fits=True),
        energy_bias=statistics.energy_bias(sample, model, count),
        subtracts_vacuum=_subtracts_vacuum(model, count),
        numb_fparam=model.numb_fparam,
        numb_aparam=model.numb_aparam,
        parameter_mean=parameter_mean,
        parameter_scale=parameter_scale,
        precision=_precision(model),
    )


def given_model(
    settings: Settings, type_map: tuple[str, ...], given: PotentialConfig
) -> PotentialConfig:
    """`given` with its weights, statistics and biases, if the settings describe that very model."""
    model, count = settings.model, len(type_map)
    if not given.embeddings:
        raise InputError("the starting model is compressed. Start from the one it was made of.")
    pairs: dict[str, tuple[Any, Any]] = {
        "type_map": (type_map, given.type_map),
        "descriptor.sel": (model.sel if isinstance(model.sel, tuple) else given.sel, given.sel),
        # A frozen TensorFlow graph holds these as float32.
        "descriptor.rcut": (round(model.rcut, 5), round(given.rcut, 5)),
        "descriptor.rcut_smth": (round(model.rcut_smth, 5), round(given.rcut_smth, 5)),
        "descriptor.axis_neuron": (model.axis_neuron, given.axis_neuron),
        "descriptor.type_one_side": (
            model.type_one_side,
            len(given.embeddings) == count if count > 1 else model.type_one_side,
        ),
        "descriptor.exclude_types": (_pairs(_excluded(model, count)), _pairs(given.excluded)),
        "fitting_net.numb_fparam": (model.numb_fparam, given.numb_fparam),
        "fitting_net.numb_aparam": (model.numb_aparam, given.numb_aparam),
        "fitting_net.atom_ener": (_subtracts_vacuum(model, count), given.subtracts_vacuum),
    }
    for key, keys, net, hidden in (
        ("descriptor", model.descriptor, given.embeddings[0], given.embeddings[0].layers),
        ("fitting_net", model.fitting_net, given.fittings[0], given.fittings[0].layers[:-1]),
    ):
        pairs[f"{key}.neuron"] = keys.neuron, tuple(len(layer.bias) for layer in hidden)
        pairs[f"{key}.activation_function"] = keys.activation_function, net.activation
    for key, (asked, found) in pairs.items():
        if asked != found:
            raise InputError(
                f"{settings.file}: model.{key} gives {shown(asked)}, and the starting model has "
                f"{shown(found)}. Make them agree."
            )
    return dataclasses.replace(given, precision=_precision(model), tables=())


def _precision(model: ModelSettings) -> str:
    return max(model.descriptor.precision, model.fitting_net.precision)


def _excluded(model: ModelSettings, count: int) -> Array:
    excluded = np.zeros((count, count), bool)
    for first, second in model.exclude_types:
        excluded[first, second] = excluded[second, first] = True
    return excluded


def _pairs(excluded: Array) -> Any:
    return np.argwhere(np.triu(excluded)).tolist()


def _subtracts_vacuum(model: ModelSettings, count: int) -> tuple[bool, ...]:
    return tuple(energy is not None for energy in (*model.atom_ener, *[None] * count)[:count])


def _new_nets(
    settings: Settings, keys: NetSettings, count: int, inputs: int, fits: bool
) -> tuple[MLP, ...]:
    shapes = list(itertools.pairwise((inputs, *keys.neuron, *[1] * fits)))
    if count * sum(before * after for before, after in shapes) > _MAX_WEIGHTS:
        raise InputError(f"{settings.file}: the nets have over 2^30 weights. Lower neuron.")
    first = secrets.randbits(31) if keys.seed is None else keys.seed

    def layer(net: int, place: int, before: int, after: int) -> DenseLayer:
        # DeePMD-kit gives each layer three seeds, and passes over three before each embedding net.
        seed = first + 3 * (net * len(shapes) + place + (0 if fits else net + 1))
        weight = normals(seed, before, after) / (before + after) ** 0.5
        is_inner = 0 < place < len(shapes) - 1
        skip = is_inner and after == before if fits else after in (before, 2 * before)
        timestep = (0.1 if fits else 1) + 0.001 * normals(seed + 2, after)
        return DenseLayer(
            weight, normals(seed + 1, after), timestep if skip and keys.resnet_dt else None, skip
        )

    return tuple(
        MLP(
            tuple(layer(net, place, *shape) for place, shape in enumerate(shapes)),
            keys.activation_function,
        )
        for net in range(count)
    )
