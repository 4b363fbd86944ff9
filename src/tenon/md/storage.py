"""A potential as a `.tenon` file: a graph for C to run, and what Python needs to rebuild it.

`docs/format.md` specifies both.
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
from tenon.graph.ir import Graph
from tenon.graph.specs import Spec, trace_specs
from tenon.io.model_file import read_parts, standing_alone, write_model
from tenon.md.description import Description, Layer, Net
from tenon.md.network import Network
from tenon.md.tables import unstacked
from tenon.md.tabulated import Tabulated

_INTERFACE = "1"
_SETTINGS = ("type_map", "cutoff", "smooth_start", "sel", "axis", "subtracts_vacuum")
_COUNTS = ("frame_parameters", "atom_parameters")
_ARRAYS = ("mean", "deviation", "excluded", "bias", "parameter_mean", "parameter_scale")
_NETS = ("embeddings", "fittings")


def graph_of(network: Network | Tabulated, fixed: Description) -> Graph:
    """From rows of atoms of each type to their energies and the gradients at their vectors."""
    types, width, specs = len(fixed.sel), len(fixed.parameter_mean), {}
    for kind in range(types):
        specs[f"vectors_{kind}"] = Spec((f"rows_{kind}", sum(fixed.sel), 3), tn.float64)
        specs[f"counts_{kind}"] = Spec((f"rows_{kind}", types), tn.int32)
        if width:
            specs[f"parameters_{kind}"] = Spec((f"rows_{kind}", width), tn.float64)

    @tn.no_grad()
    def run(*inputs: Tensor) -> dict[str, Tensor]:
        named, results = dict(zip(specs, inputs, strict=True)), dict[str, Tensor]()
        for kind in range(types):
            rows = named[f"vectors_{kind}"], named[f"counts_{kind}"]
            energy, pairs = network.pair_gradients(kind, *rows, named.get(f"parameters_{kind}"))
            results |= {f"energy_{kind}": energy, f"gradient_{kind}": pairs}
        return results

    return standing_alone(trace_specs(run, specs), len(specs), None)


def write(path: str | os.PathLike[str], network: Network | Tabulated, fixed: Description) -> None:
    exact, tabled = (network, network) if isinstance(network, Network) else network.parts
    if any(len(name.split()) != 1 for name in fixed.type_map):
        raise ArgumentError(f"a name of {list(fixed.type_map)} holds a blank. Rename the type.")
    settings: dict[str, Any] = {name: getattr(fixed, name) for name in _SETTINGS}
    for group in _NETS:
        settings[group] = [
            {"activation": net.activation, "skips": [layer.skip for layer in net.layers]}
            for net in getattr(fixed, group)
        ]
    metadata = {
        "interface": _INTERFACE,
        "cutoff": float(fixed.cutoff),
        "sel": " ".join(map(str, fixed.sel)),
        "type_map": " ".join(fixed.type_map),
        "precision": fixed.precision,
        "tabulated": int(bool(tabled.tables)),
        "se_e2_a": json.dumps(settings, default=np.generic.item),
    } | {name: getattr(fixed, name) for name in _COUNTS}
    tensors: dict[str, Tensor] = dict(exact.named_parameters())
    tensors |= {name: tn.tensor(getattr(fixed, name)) for name in _ARRAYS}
    # Tables that Tenon made are the graph's alone. Python makes them again.
    for centre, (table, bounds) in enumerate(tabled.tables if fixed.tables else ()):
        tensors |= {f"table.{centre}": table, f"bounds.{centre}": bounds}
    texts = {f"md.{key}": str(value) for key, value in metadata.items()}
    # The graph holds aliases of these tensors, and each is to be stored once.
    graph = graph_of(network, fixed)
    aliases = {(x.data_ptr(), x._layout): x for x in graph.constants.values()}
    tensors = {name: aliases.get((x.data_ptr(), x._layout), x) for name, x in tensors.items()}
    write_model(path, graph, texts, tensors)


def _net(name: str, form: Mapping[str, Any], arrays: Mapping[str, Array]) -> Net:
    layers = []
    for place, skip in enumerate(form["skips"]):
        own = f"{name}.layers.{place}"
        weight, bias = arrays[f"{own}.weight"], arrays[f"{own}.bias"]
        layers.append(Layer(weight, bias, arrays.get(f"{own}.timestep"), bool(skip)))
    return Net(tuple(layers), form["activation"])


def _description(metadata: Mapping[str, str], arrays: Mapping[str, Array]) -> Description:
    settings = json.loads(metadata["md.se_e2_a"])
    fields = {name: settings[name] for name in _SETTINGS}
    fields = {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}
    if not all(type(number) is int for number in (*fields["sel"], fields["axis"])):
        raise ValueError("sel or axis is no integer")
    fields |= {name: int(metadata[f"md.{name}"]) for name in _COUNTS}
    fields |= {name: arrays[name] for name in _ARRAYS} | {"excluded": arrays["excluded"] != 0}
    for group in _NETS:
        forms = enumerate(settings[group])
        fields[group] = tuple(_net(f"{group}.{place}", form, arrays) for place, form in forms)
    inputs = len(fields["fittings"][0].layers[0].weight) - len(fields["parameter_mean"])
    tables = [
        table
        for centre in range(len(fields["sel"]))
        if f"table.{centre}" in arrays
        for table in unstacked(
            arrays[f"table.{centre}"], arrays[f"bounds.{centre}"], inputs // fields["axis"]
        )
    ]
    return Description(**fields, precision=metadata["md.precision"], tables=tuple(tables))


def read(path: str) -> tuple[Description, bool]:
    """The potential, and whether it runs on tables."""
    _runtime.Model.load(os.fsencode(path), 1, False)
    tensors, metadata = read_parts(path)
    if "md.interface" not in metadata:
        raise ModelFileError(f"{path}: this model is no potential. Run it with a Predictor.")
    if metadata["md.interface"] != _INTERFACE:
        raise ModelFileError(f"{path}: this potential is newer than this Tenon reads. Upgrade it.")
    try:
        arrays = {name: x.double().numpy() for name, x in tensors.items()}
        return _description(metadata, arrays), metadata["md.tabulated"] == "1"
    except (LookupError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        raise ModelFileError(
            f"{path}: its potential is damaged ({error}). Convert or train it again."
        ) from None
