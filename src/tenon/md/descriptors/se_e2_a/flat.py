"""The flat record of a plain se_e2_a potential, as in `md.se_e2_a` and checkpoints of format 1."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from tenon.core.arrays import Array
from tenon.md.config import MLP, DenseLayer, EmbeddingTable, FittingConfig, PotentialConfig
from tenon.md.descriptors.packed_tables import pack_tables, unpack_tables
from tenon.md.descriptors.se_e2_a.config import SeE2aConfig

# These map the record's keys, which never change, to fields.
_DESCRIPTOR_FIELDS = {
    "cutoff": "rcut",
    "smooth_start": "rcut_smth",
    "sel": "sel",
    "axis": "axis_neuron",
    "mean": "env_mean",
    "deviation": "env_std",
    "excluded": "excluded",
    "embeddings": "embeddings",
    "tables": "tables",
}
_FITTING_FIELDS = {
    "fittings": "nets",
    "bias": "energy_bias",
    "subtracts_vacuum": "subtracts_vacuum",
    "frame_parameters": "numb_fparam",
    "atom_parameters": "numb_aparam",
    "parameter_mean": "parameter_mean",
    "parameter_scale": "parameter_scale",
}
# A `.tenon` file holds these keys as JSON, as tensors, and as nets.
_JSON_KEYS = ("type_map", "cutoff", "smooth_start", "sel", "axis", "subtracts_vacuum")
_ARRAY_KEYS = ("mean", "deviation", "excluded", "bias", "parameter_mean", "parameter_scale")
_NET_KEYS = ("embeddings", "fittings")


def to_flat(config: PotentialConfig) -> dict[str, Any] | None:
    """Returns the record, which lacks `nearest_overall`, or None if it cannot hold the rest."""
    descriptor, fitting = config.descriptor, config.fitting
    if (
        type(descriptor) is not SeE2aConfig
        or descriptor.env_protection
        or config.pair_terms
        or config.pair_exclude_types
        or config.atom_exclude_types
        or len(fitting.nets) != config.num_types
        or len(fitting.case_embedding)
        or fitting.excluded_types
        or fitting.num_kept_in_vacuum
    ):
        return None
    flat: dict[str, Any] = {"type_map": config.type_map, "precision": config.precision}
    flat |= {key: getattr(descriptor, field) for key, field in _DESCRIPTOR_FIELDS.items()}
    flat |= {key: getattr(fitting, field) for key, field in _FITTING_FIELDS.items()}
    if fitting.default_fparam:
        flat["default_fparam"] = fitting.default_fparam
    return flat


def from_flat(flat: Mapping[str, Any]) -> PotentialConfig:
    descriptor = SeE2aConfig(**{field: flat[key] for key, field in _DESCRIPTOR_FIELDS.items()})
    fitting = FittingConfig(
        **{field: flat[key] for key, field in _FITTING_FIELDS.items()},
        default_fparam=flat.get("default_fparam", ()),
    )
    return PotentialConfig(flat["type_map"], descriptor, fitting, flat["precision"])


def encode(flat: Mapping[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    """Returns the JSON of a `.tenon` file's `md.se_e2_a`, and adds its tensors to `arrays`."""
    settings = {key: flat[key] for key in _JSON_KEYS}
    for group in _NET_KEYS:
        settings[group] = []
        for index, net in enumerate(flat[group]):
            skips = [layer.skip for layer in net.layers]
            settings[group].append({"activation": net.activation, "skips": skips})
            for depth, layer in enumerate(net.layers):
                for name in ("weight", "bias", "timestep"):
                    if getattr(layer, name) is not None:
                        arrays[f"{group}.{index}.layers.{depth}.{name}"] = getattr(layer, name)
    arrays |= {key: flat[key] for key in _ARRAY_KEYS}
    packed = pack_tables(flat["tables"], len(flat["sel"]), flat["precision"])
    for centre, (table, bounds) in enumerate(packed):
        arrays[f"table.{centre}"] = table.astype(flat["precision"])
        arrays[f"bounds.{centre}"] = bounds
    return settings


def _decode_net(name: str, structure: Mapping[str, Any], arrays: Mapping[str, Array]) -> MLP:
    layers = []
    for index, skip in enumerate(structure["skips"]):
        prefix = f"{name}.layers.{index}"
        weight = arrays[f"{prefix}.weight"]
        bias = arrays[f"{prefix}.bias"]
        layers.append(DenseLayer(weight, bias, arrays.get(f"{prefix}.timestep"), bool(skip)))
    return MLP(tuple(layers), structure["activation"])


def decode(metadata: Mapping[str, str], arrays: Mapping[str, Array]) -> dict[str, Any]:
    """Returns the record in a `.tenon` file's metadata and tensors."""
    settings = json.loads(metadata["md.se_e2_a"])
    flat: dict[str, Any] = {"precision": metadata["md.precision"]}
    for key in _JSON_KEYS:
        flat[key] = tuple(settings[key]) if isinstance(settings[key], list) else settings[key]
    for number in (*flat["sel"], flat["axis"]):
        if type(number) is not int:
            raise ValueError(f"expected integers for sel and axis_neuron, got {number!r:.60}")
    flat |= {key: int(metadata[f"md.{key}"]) for key in ("frame_parameters", "atom_parameters")}
    flat |= {key: arrays[key] for key in _ARRAY_KEYS}
    flat["default_fparam"] = tuple(map(float, metadata.get("md.default_fparam", "").split()))
    flat["excluded"] = flat["excluded"] != 0
    for group in _NET_KEYS:
        flat[group] = tuple(
            _decode_net(f"{group}.{index}", structure, arrays)
            for index, structure in enumerate(settings[group])
        )
    descriptor_size = len(flat["fittings"][0].layers[0].weight) - len(flat["parameter_mean"])
    tables: list[EmbeddingTable] = []
    for centre in range(len(flat["sel"])):
        if f"table.{centre}" in arrays:
            width = descriptor_size // flat["axis"]
            tables += unpack_tables(arrays[f"table.{centre}"], arrays[f"bounds.{centre}"], width)
    return flat | {"tables": tuple(tables)}
