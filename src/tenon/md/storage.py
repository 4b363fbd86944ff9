"""Saves a potential as a `.tenon` file, and loads it again.

The file holds a graph that the C API runs, and the metadata and tensors from which Python rebuilds
the `PotentialConfig`. `docs/format.md` specifies both.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

import tenon as tn
from tenon import _runtime
from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError, ModelFileError
from tenon.core.tensor import Tensor
from tenon.graph.export import to_export_graph
from tenon.graph.ir import Graph
from tenon.graph.specs import Spec, trace_specs
from tenon.io.model_file import read_parts, write_model
from tenon.md.config import MLP, DenseLayer, EmbeddingTable, PotentialConfig
from tenon.md.network import PotentialNetwork
from tenon.md.tables import unpack_tables
from tenon.md.tabulated import TabulatedNetwork

_INTERFACE_VERSION = "1"
# These three map the keys of the file format, which never change, to fields of `PotentialConfig`.
_JSON_FIELDS = {
    "type_map": "type_map",
    "cutoff": "rcut",
    "smooth_start": "rcut_smth",
    "sel": "sel",
    "axis": "axis_neuron",
    "subtracts_vacuum": "subtracts_vacuum",
}
_METADATA_FIELDS = {"frame_parameters": "numb_fparam", "atom_parameters": "numb_aparam"}
_TENSOR_FIELDS = {
    "mean": "env_mean",
    "deviation": "env_std",
    "excluded": "excluded",
    "bias": "energy_bias",
    "parameter_mean": "parameter_mean",
    "parameter_scale": "parameter_scale",
}
_NET_GROUPS = ("embeddings", "fittings")


def trace_graph(network: PotentialNetwork | TabulatedNetwork, config: PotentialConfig) -> Graph:
    """Traces the graph that gives atoms' energies and their gradients.

    Each atom type has its own inputs and outputs, with one row for each atom. The gradients are
    with respect to the vectors from the atom to its neighbours.
    """
    num_types = len(config.sel)
    num_parameters = len(config.parameter_mean)
    specs = {}
    for atom_type in range(num_types):
        rows = f"rows_{atom_type}"
        specs[f"vectors_{atom_type}"] = Spec((rows, sum(config.sel), 3), tn.float64)
        specs[f"counts_{atom_type}"] = Spec((rows, num_types), tn.int32)
        if num_parameters:
            specs[f"parameters_{atom_type}"] = Spec((rows, num_parameters), tn.float64)

    @tn.no_grad()
    def run(*args: Tensor) -> dict[str, Tensor]:
        inputs = dict(zip(specs, args, strict=True))
        outputs = {}
        for atom_type in range(num_types):
            energies, gradients = network.pair_gradients(
                atom_type,
                inputs[f"vectors_{atom_type}"],
                inputs[f"counts_{atom_type}"],
                inputs.get(f"parameters_{atom_type}"),
            )
            outputs[f"energy_{atom_type}"] = energies
            outputs[f"gradient_{atom_type}"] = gradients
        return outputs

    return to_export_graph(trace_specs(run, specs), len(specs), None)


def write(
    path: str | os.PathLike[str],
    network: PotentialNetwork | TabulatedNetwork,
    config: PotentialConfig,
) -> None:
    """Writes the network's graph and the config that it was built from."""
    if isinstance(network, PotentialNetwork):
        exact = compressed = network
    else:
        exact, compressed = network.exact, network.compressed
    if any(len(name.split()) != 1 for name in config.type_map):
        raise ArgumentError(
            f"a .tenon file needs type names without whitespace, got {list(config.type_map)}. "
            "Rename the type in type_map."
        )
    settings = {key: getattr(config, field) for key, field in _JSON_FIELDS.items()}
    for group in _NET_GROUPS:
        settings[group] = [
            {"activation": net.activation, "skips": [layer.skip for layer in net.layers]}
            for net in getattr(config, group)
        ]
    metadata = {
        "interface": _INTERFACE_VERSION,
        "cutoff": float(config.rcut),
        "sel": " ".join(map(str, config.sel)),
        "type_map": " ".join(config.type_map),
        "precision": config.precision,
        "tabulated": int(bool(compressed.tables or compressed.series)),
        "se_e2_a": json.dumps(settings, default=np.generic.item),
    }
    metadata |= {key: getattr(config, field) for key, field in _METADATA_FIELDS.items()}
    if config.default_fparam:
        metadata["default_fparam"] = " ".join(map(str, config.default_fparam))
    tensors: dict[str, Tensor] = dict(exact.named_parameters())
    tensors |= {key: tn.tensor(getattr(config, field)) for key, field in _TENSOR_FIELDS.items()}
    # Only the tables of a model that came compressed get names. Tables that Tenon built are stored
    # as constants of the graph, and Python builds them again on loading.
    if config.tables:
        for centre, (table, bounds) in enumerate(compressed.tables):
            tensors |= {f"table.{centre}": table, f"bounds.{centre}": bounds}
    # The graph's constants alias these tensors. Passing the same objects stores each one once.
    graph = trace_graph(network, config)
    aliases = {(x.data_ptr(), x._layout): x for x in graph.constants.values()}
    tensors = {name: aliases.get((x.data_ptr(), x._layout), x) for name, x in tensors.items()}
    write_model(path, graph, {f"md.{key}": str(value) for key, value in metadata.items()}, tensors)


def _read_net(name: str, structure: Mapping[str, Any], arrays: Mapping[str, Array]) -> MLP:
    layers = []
    for index, skip in enumerate(structure["skips"]):
        prefix = f"{name}.layers.{index}"
        weight = arrays[f"{prefix}.weight"]
        bias = arrays[f"{prefix}.bias"]
        layers.append(DenseLayer(weight, bias, arrays.get(f"{prefix}.timestep"), bool(skip)))
    return MLP(tuple(layers), structure["activation"])


def _read_config(metadata: Mapping[str, str], arrays: Mapping[str, Array]) -> PotentialConfig:
    settings = json.loads(metadata["md.se_e2_a"])
    fields: dict[str, Any] = {}
    for key, field in _JSON_FIELDS.items():
        value = settings[key]
        fields[field] = tuple(value) if isinstance(value, list) else value
    for number in (*fields["sel"], fields["axis_neuron"]):
        if type(number) is not int:
            raise ValueError(f"expected integers for sel and axis_neuron, got {number!r:.60}")
    fields |= {field: int(metadata[f"md.{key}"]) for key, field in _METADATA_FIELDS.items()}
    fields |= {field: arrays[key] for key, field in _TENSOR_FIELDS.items()}
    fields["default_fparam"] = tuple(map(float, metadata.get("md.default_fparam", "").split()))
    fields["excluded"] = fields["excluded"] != 0
    for group in _NET_GROUPS:
        fields[group] = tuple(
            _read_net(f"{group}.{index}", structure, arrays)
            for index, structure in enumerate(settings[group])
        )
    descriptor_size = len(fields["fittings"][0].layers[0].weight) - len(fields["parameter_mean"])
    tables: list[EmbeddingTable] = []
    for centre in range(len(fields["sel"])):
        if f"table.{centre}" in arrays:
            width = descriptor_size // fields["axis_neuron"]
            tables += unpack_tables(arrays[f"table.{centre}"], arrays[f"bounds.{centre}"], width)
    return PotentialConfig(**fields, precision=metadata["md.precision"], tables=tuple(tables))


def read(path: str) -> tuple[PotentialConfig, bool]:
    """Returns the potential's config, and whether it was saved to run on tables."""
    # The runtime validates the whole file as it loads it.
    _runtime.Model.load(os.fsencode(path), 1, False)
    tensors, metadata = read_parts(path)
    if "md.interface" not in metadata:
        raise ModelFileError(
            f"{path}: expected a potential, got another kind of Tenon model. Run it with "
            "tn.inference.Predictor."
        )
    if metadata["md.interface"] != _INTERFACE_VERSION:
        raise ModelFileError(
            f"{path}: this Tenon reads potentials of interface version {_INTERFACE_VERSION}, and "
            f"the file has the newer version {metadata['md.interface']:.20}. Upgrade Tenon."
        )
    try:
        arrays = {name: x.double().numpy() for name, x in tensors.items()}
        return _read_config(metadata, arrays), metadata["md.tabulated"] == "1"
    except ArgumentError as error:
        raise ModelFileError(f"{path}: the file is damaged: {error}") from None
    except (LookupError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        raise ModelFileError(
            f"{path}: the file is damaged ({error}). Convert or train the potential again."
        ) from None
