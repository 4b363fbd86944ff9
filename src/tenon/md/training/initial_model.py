"""Builds the model that training starts from: a new one, or an existing one."""

from __future__ import annotations

import dataclasses
import itertools
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import MAX_NEIGHBOURS, MLP, DenseLayer, FittingConfig, PotentialConfig
from tenon.md.descriptors.se_e2_a.config import SeE2aConfig
from tenon.md.training import statistics
from tenon.md.training.architecture import architecture_keys, excluded_pairs
from tenon.md.training.batches import FrameSampler
from tenon.md.training.data import System, common_type_map
from tenon.md.training.errors import InputError
from tenon.md.training.input_parser import format_value
from tenon.md.training.settings import ModelSettings, NetSettings, TrainingSettings
from tenon.md.training.tf_random import random_normal

_MAX_WEIGHTS = 1 << 30


def resolve_type_map(
    settings: TrainingSettings, systems: Sequence[System], initial: PotentialConfig | None
) -> tuple[str, ...]:
    """Returns the model's type names, and checks the settings that list types against them."""
    model = settings.model
    names = model.type_map or (initial.type_map if initial else common_type_map(systems))
    if names is None:
        num_types = max(int(system.types.max()) + 1 for system in systems)
        num_types = len(model.sel) if isinstance(model.sel, tuple) else num_types
        names = tuple(map(str, range(num_types)))
    mismatches: dict[str, Any] = {}
    if isinstance(model.sel, tuple) and len(model.sel) != len(names):
        mismatches["descriptor.sel"] = model.sel
    if np.max(model.exclude_types, initial=0) >= len(names):
        mismatches["descriptor.exclude_types"] = model.exclude_types
    if len(model.atom_ener) > len(names):
        mismatches["fitting_net.atom_ener"] = model.atom_ener
    for key, value in mismatches.items():
        raise InputError(
            f"{settings.file}: model.{key} is {format_value(value)}, which does not fit the "
            f"model's {len(names)} types ({', '.join(names)}). Correct it, or correct "
            "model.type_map."
        )
    return names


def new_model(
    settings: TrainingSettings,
    type_map: tuple[str, ...],
    batches: FrameSampler,
    max_neighbours: Sequence[int],
) -> PotentialConfig:
    """Returns a model with random weights, and with statistics from the data.

    `max_neighbours` holds, for each type, the most neighbours of that type that any atom has.
    """
    model = settings.model
    num_types = len(type_map)
    sample = statistics.sample_systems(batches, model.data_stat_nbatch)
    if isinstance(model.sel, tuple):
        sel = model.sel
    else:
        # `auto` scales the counts, and rounds them up to a multiple of 4.
        sel = tuple((int(max_count * model.sel) + 3) // 4 * 4 for max_count in max_neighbours)
    if not 0 < sum(sel) <= MAX_NEIGHBOURS:
        raise InputError(
            f"{settings.file}: model.descriptor.sel comes to {list(sel)}, expected a sum of 1 to "
            f"{MAX_NEIGHBOURS}. Check sel and rcut, and that the coordinates are in Å."
        )
    excluded = _exclusion_matrix(model, num_types)
    mean, deviation = statistics.environment_statistics(sample, model, sel, excluded)
    parameter_mean, parameter_scale = statistics.parameter_statistics(sample, model)
    inputs = model.descriptor.neuron[-1] * model.axis_neuron + len(parameter_mean)
    embeddings = num_types if model.type_one_side else num_types**2
    descriptor = SeE2aConfig(
        rcut=model.rcut,
        rcut_smth=model.rcut_smth,
        sel=sel,
        axis_neuron=model.axis_neuron,
        env_mean=mean,
        env_std=deviation,
        excluded=excluded,
        embeddings=_new_nets(settings, model.descriptor, embeddings, 1, is_fitting=False),
    )
    fitting = FittingConfig(
        nets=_new_nets(settings, model.fitting_net, num_types, inputs, is_fitting=True),
        energy_bias=statistics.energy_bias(sample, model, num_types),
        subtracts_vacuum=_subtracts_vacuum(model, num_types),
        numb_fparam=model.numb_fparam,
        numb_aparam=model.numb_aparam,
        parameter_mean=parameter_mean,
        parameter_scale=parameter_scale,
        default_fparam=model.default_fparam,
    )
    return PotentialConfig(type_map, descriptor, fitting, _precision(model))


def check_has_nets(model: PotentialConfig) -> PotentialConfig:
    if not model.descriptor.has_nets:
        raise InputError(
            "the starting model is compressed, and has no embedding nets to train. Start from "
            "the model from before compression."
        )
    return model


def check_initial_model(
    settings: TrainingSettings, type_map: tuple[str, ...], initial: PotentialConfig
) -> PotentialConfig:
    """Checks that the settings describe the architecture of `initial`.

    Returns that model with its own weights, statistics and biases, in the precision that the
    settings ask for.
    """
    model = settings.model
    num_types = len(type_map)
    actual = architecture_keys(check_has_nets(initial))
    expected: dict[str, dict[str, Any]] = {
        "descriptor": {
            **vars(model),
            **vars(model.descriptor),
            "sel": model.sel if isinstance(model.sel, tuple) else initial.layout.sel,
            "rcut": round(model.rcut, 5),
            "rcut_smth": round(model.rcut_smth, 5),
            "exclude_types": excluded_pairs(_exclusion_matrix(model, num_types)),
            "type": "se_e2_a",
        },
        "fitting_net": {**vars(model), **vars(model.fitting_net)},
    }
    # For each key, the value in the settings and the value in the model.
    pairs: dict[str, tuple[Any, Any]] = {"type_map": (type_map, initial.type_map)}
    for section, keys in actual.items():
        pairs |= {f"{section}.{key}": (expected[section][key], x) for key, x in keys.items()}
    pairs["fitting_net.atom_ener"] = (
        _subtracts_vacuum(model, num_types),
        initial.fitting.subtracts_vacuum,
    )
    pairs.pop("fitting_net.default_fparam", None)
    for key, (in_file, in_model) in pairs.items():
        if in_file != in_model:
            raise InputError(
                f"{settings.file}: model.{key} gives {format_value(in_file)}, and the starting "
                f"model has {format_value(in_model)}. Make them agree, or use --finetune, which "
                "takes the architecture from the model."
            )
    default_fparam = model.default_fparam or initial.fitting.default_fparam
    initial = initial.without_tables().replace_fitting(default_fparam=default_fparam)
    return dataclasses.replace(initial, precision=_precision(model))


def _precision(model: ModelSettings) -> str:
    return max(model.descriptor.precision, model.fitting_net.precision)


def _exclusion_matrix(model: ModelSettings, num_types: int) -> Array:
    excluded = np.zeros((num_types, num_types), bool)
    for first, second in model.exclude_types:
        excluded[first, second] = excluded[second, first] = True
    return excluded


def _subtracts_vacuum(model: ModelSettings, num_types: int) -> tuple[bool, ...]:
    is_set = [energy is not None for energy in model.atom_ener]
    return tuple((is_set + [False] * num_types)[:num_types])


def _new_nets(
    settings: TrainingSettings,
    net_settings: NetSettings,
    num_nets: int,
    inputs: int,
    is_fitting: bool,
) -> tuple[MLP, ...]:
    widths = (inputs, *net_settings.neuron, 1) if is_fitting else (inputs, *net_settings.neuron)
    shapes = list(itertools.pairwise(widths))
    num_weights = num_nets * sum(fan_in * fan_out for fan_in, fan_out in shapes)
    if num_weights > _MAX_WEIGHTS:
        section = "fitting_net" if is_fitting else "descriptor"
        raise InputError(
            f"{settings.file}: the nets of model.{section} would have {num_weights:,} weights, "
            f"and the limit is {_MAX_WEIGHTS:,}. Lower the widths in neuron."
        )
    first_seed = secrets.randbits(31) if net_settings.seed is None else net_settings.seed

    def layer(net: int, index: int, fan_in: int, fan_out: int) -> DenseLayer:
        # DeePMD-kit uses three seeds for each layer, and skips three before each embedding net.
        seed = first_seed + 3 * (net * len(shapes) + index + (0 if is_fitting else net + 1))
        weight = random_normal(seed, fan_in, fan_out) / (fan_in + fan_out) ** 0.5
        if is_fitting:
            skip = 0 < index < len(shapes) - 1 and fan_out == fan_in
        else:
            skip = fan_out in (fan_in, 2 * fan_in)
        timestep = (0.1 if is_fitting else 1) + 0.001 * random_normal(seed + 2, fan_out)
        return DenseLayer(
            weight,
            random_normal(seed + 1, fan_out),
            timestep if skip and net_settings.resnet_dt else None,
            skip,
        )

    return tuple(
        MLP(
            tuple(layer(net, index, *shape) for index, shape in enumerate(shapes)),
            net_settings.activation_function,
        )
        for net in range(num_nets)
    )
