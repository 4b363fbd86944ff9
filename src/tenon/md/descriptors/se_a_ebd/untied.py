"""Rewrites a descriptor whose types share one embedding net as se_e2_a, with one for each pair."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.md.config import MLP, DenseLayer, PotentialConfig
from tenon.md.descriptors.se_a_ebd.config import SeAEbdConfig
from tenon.md.descriptors.se_e2_a.config import SeE2aConfig
from tenon.md.layers import MLPModule, to_numpy


def evaluate_net(net: MLP, inputs: Array) -> Array:
    return to_numpy(MLPModule(net, tn.float64)(tn.tensor(inputs)))


def type_pairs(config: SeAEbdConfig) -> list[tuple[int, int]]:
    """Returns the centre type and the neighbour type of each embedding of the untied descriptor."""
    types = range(config.num_types)
    centres = types[:1] if config.type_one_side else types
    return [(centre, neighbour) for centre in centres for neighbour in types]


def fold_inputs(net: MLP, start: int, values: Array) -> MLP:
    """Returns the net with the inputs from index `start` fixed at `values`, and no first skip."""
    first, *others = net.layers
    rows = range(start, start + len(values))
    bias = first.bias + values @ first.weight[rows]
    folded = DenseLayer(np.delete(first.weight, rows, 0), bias, first.timestep)
    return dataclasses.replace(net, layers=(folded, *others))


def untie(config: SeAEbdConfig) -> SeE2aConfig:
    """Returns the se_e2_a descriptor that equals this one if `types_shift_bias` holds.

    Otherwise its nets lack the gate or the first skip connection, and its tables treat an empty
    slot like a filled one. It never appends the centre's type vector.
    """
    vectors = evaluate_net(config.type_embedding, config.type_features)
    nets, tables = [], []
    for centre, neighbour in type_pairs(config):
        if config.embedding is not None:
            pair = vectors[[neighbour, centre]].ravel()
            size = len(config.embedding.layers[0].weight) - 1
            nets.append(fold_inputs(config.embedding, 1, pair[:size]))
        elif config.table is not None and config.gate_table is not None:
            coefficients = config.table.coefficients * (1 + config.gate_table[centre, neighbour])
            tables.append(dataclasses.replace(config.table, coefficients=coefficients))
    shared = ("rcut", "rcut_smth", "sel", "axis_neuron", "env_mean", "env_std", "excluded")
    fields = {name: getattr(config, name) for name in shared}
    return SeE2aConfig(**fields, embeddings=tuple(nets), tables=tuple(tables))


def without_appended_types(config: PotentialConfig) -> PotentialConfig:
    """Moves the type vector that this kind of descriptor appends into the fitting nets' biases.

    A potential with no such descriptor is returned as it is.
    """
    descriptor: Any = config.descriptor
    parts = list(getattr(descriptor, "parts", [descriptor]))
    appends = [isinstance(part, SeAEbdConfig) and part.concat_output_tebd for part in parts]
    nets = config.fitting.nets
    if not any(appends) or any(net.layers[0].skip for net in nets):
        return config
    index = appends.index(True)
    part = parts[index]
    parts[index] = dataclasses.replace(part, concat_output_tebd=False)
    start = sum(each.output_size for each in parts[: index + 1])
    vectors = evaluate_net(part.type_embedding, part.type_features)
    folded = [fold_inputs(nets[c % len(nets)], start, row) for c, row in enumerate(vectors)]
    fitting = dataclasses.replace(config.fitting, nets=tuple(folded), num_kept_in_vacuum=0)
    is_hybrid = hasattr(descriptor, "parts")
    descriptor = dataclasses.replace(descriptor, parts=tuple(parts)) if is_hybrid else parts[0]
    return dataclasses.replace(config, descriptor=descriptor, fitting=fitting)
