"""Builds the model that training starts from: a new one, or an existing one."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.md.config import FittingConfig, PotentialConfig
from tenon.md.pair_terms.short_range.table_file import read_table
from tenon.md.training import bias
from tenon.md.training.architecture import architecture_keys, exclusion_keys, find_differences
from tenon.md.training.data import System, common_type_map
from tenon.md.training.descriptor_settings import describe_type_mismatch
from tenon.md.training.errors import InputError
from tenon.md.training.input_parser import format_value
from tenon.md.training.settings import ModelSettings, TrainingSettings
from tenon.md.training.statistics import DataStatistics


def resolve_type_map(
    settings: TrainingSettings, systems: Sequence[System], initial: PotentialConfig | None
) -> tuple[str, ...]:
    """Returns the model's type names, and checks the settings that list types against them."""
    model = settings.model
    parts = model.descriptor.parts
    names = model.type_map or (initial.type_map if initial else common_type_map(systems))
    if names is None:
        lists = [x.sel for x in parts if isinstance(x.sel, tuple) and not x.mixed_types]
        num_types = len(lists[0]) if lists else max(int(s.types.max()) + 1 for s in systems)
        names = tuple(map(str, range(num_types)))
    for part in parts:
        part.check_types(names)
    for key in ("pair_exclude_types", "atom_exclude_types"):
        if np.max(getattr(model, key), initial=0) >= len(names):
            mismatch = describe_type_mismatch(key, getattr(model, key), names)
            raise InputError(f"{settings.file}: model.{mismatch}")
    if len(model.atom_ener) > len(names):
        raise model.fitting_net.error(describe_type_mismatch("atom_ener", model.atom_ener, names))
    return names


def new_model(settings: TrainingSettings, data: DataStatistics) -> PotentialConfig:
    """Returns a model with random weights, and with statistics from the data."""
    model = settings.model
    descriptor = model.descriptor.initialise(data)
    parameter_mean, parameter_scale = data.parameters()
    subtracts_vacuum = _subtracts_vacuum(model, data.num_types)
    shares_net = any(part.has_type_embedding for part in model.descriptor.parts)
    fitting = FittingConfig(
        nets=model.fitting_net.new_fittings(
            1 if shares_net else data.num_types, descriptor.output_size + len(parameter_mean)
        ),
        energy_bias=data.energy_bias(),
        subtracts_vacuum=subtracts_vacuum,
        numb_fparam=model.numb_fparam,
        numb_aparam=model.numb_aparam,
        parameter_mean=parameter_mean,
        parameter_scale=parameter_scale,
        default_fparam=model.default_fparam,
        num_kept_in_vacuum=_num_kept_in_vacuum(model) if any(subtracts_vacuum) else 0,
    )
    config = PotentialConfig(
        type_map=tuple(data.type_map),
        descriptor=descriptor,
        fitting=fitting,
        precision=_precision(model),
        pair_exclude_types=model.pair_exclude_types,
        atom_exclude_types=model.atom_exclude_types,
    )
    return _with_short_range_table(model, config)


def with_new_fitting_nets(
    model: ModelSettings, config: PotentialConfig, data: DataStatistics
) -> PotentialConfig:
    """Returns `config` with random weights in its fitting nets, and a new model's energy bias."""
    old_nets = config.fitting.nets
    nets = model.fitting_net.new_fittings(len(old_nets), len(old_nets[0].layers[0].weight))
    return bias.set_bias(config, data.energy_bias()).replace_fitting(nets=nets)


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
    settings ask for, and with their short-range table if they have one.
    """
    model = settings.model
    num_types = len(type_map)
    descriptor = model.descriptor.architecture(num_types)
    actual = {"type_map": initial.type_map, **architecture_keys(check_has_nets(initial))}
    actual["fitting_net"]["atom_ener"] = initial.fitting.subtracts_vacuum
    expected: dict[str, Any] = {
        "type_map": type_map,
        "descriptor": descriptor,
        "fitting_net": {
            **vars(model.fitting_net),
            "numb_fparam": model.numb_fparam,
            "numb_aparam": model.numb_aparam,
            "atom_ener": _subtracts_vacuum(model, num_types),
        },
        **exclusion_keys(model.pair_exclude_types, model.atom_exclude_types, num_types),
    }
    if "type_embedding" in descriptor and "type_embedding" in actual:
        expected["type_embedding"] = descriptor["type_embedding"]
    else:
        expected["type_embedding"] = "type_embedding" in descriptor
        actual["type_embedding"] = "type_embedding" in actual
    for key, in_file, in_model in find_differences(expected, actual, "model"):
        raise InputError(
            f"{settings.file}: {key} gives {format_value(in_file)}, and the starting model has "
            f"{format_value(in_model)}. Make them agree, or use --finetune, which takes the "
            "architecture from the model."
        )
    default_fparam = model.default_fparam or initial.fitting.default_fparam
    initial = initial.without_tables().replace_fitting(default_fparam=default_fparam)
    initial = dataclasses.replace(initial, precision=_precision(model))
    return _with_short_range_table(model, initial)


def _with_short_range_table(model: ModelSettings, config: PotentialConfig) -> PotentialConfig:
    table = model.short_range
    if table is None:
        return config
    config = bias.with_explicit_bias(config)
    term = read_table(
        table.use_srtab,
        config.num_types,
        config.layout.rcut,
        config.fitting.energy_bias * table.srtab_add_bias,
        table.smin_alpha,
        table.sw_rmin,
        table.sw_rmax,
    )
    return dataclasses.replace(config, pair_terms=(term,))


def _precision(model: ModelSettings) -> str:
    return max(net.precision for net in (*model.descriptor.parts, model.fitting_net))


def _subtracts_vacuum(model: ModelSettings, num_types: int) -> tuple[bool, ...]:
    is_set = [energy is not None for energy in model.atom_ener]
    return tuple((is_set + [False] * num_types)[:num_types])


def _num_kept_in_vacuum(model: ModelSettings) -> int:
    *others, last = model.descriptor.parts
    if any(part.tebd_size for part in others):
        raise model.fitting_net.error(
            "atom_ener needs the type embedding at the end of the descriptor. List only one DPA-1 "
            "part in the hybrid descriptor, and list it last."
        )
    return last.tebd_size
