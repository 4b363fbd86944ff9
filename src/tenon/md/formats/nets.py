"""Reads and writes the sections and nets of DeePMD-kit's serialised model, for all its parts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError
from tenon.md.config import MLP, DenseLayer
from tenon.md.formats import common

ModelDict = Mapping[str, Any]

_LAYER_KEYS = "bias use_timestep activation_function resnet precision trainable w b idt"


def open_section(section: str, tree: ModelDict, newest_version: int, known_keys: str) -> ModelDict:
    """Merges a section's options and arrays. An unknown key is refused unless it is unset.

    `known_keys` lists the keys that the caller either reads or can ignore because they do not
    affect the result.
    """
    options = {**tree, **tree.get("@variables", {})}
    for key, value in options.items():
        is_set = isinstance(value, np.ndarray) or value
        if is_set and key not in known_keys.split() and not key.startswith(("@", "_")):
            raise common.unsupported_option(section, key, value)
    if tree.get("@version", 1) > newest_version:
        raise common.unsupported_option(section, "@version", tree["@version"])
    return options


def read_layer(tree: ModelDict, precisions: set[str]) -> tuple[DenseLayer, str]:
    """Returns a layer and its activation. A layer without a bias gets zeros."""
    options = open_section("layer", tree, 2, _LAYER_KEYS)
    weight = common.to_float64(options["w"], precisions)
    inputs, outputs = weight.shape
    bias, timestep = (
        None if options.get(key) is None else common.to_float64(options[key]).ravel()
        for key in ("b", "idt")
    )
    skip = bool(options["resnet"]) and outputs in (inputs, 2 * inputs)
    layer = DenseLayer(weight, np.zeros(outputs) if bias is None else bias, timestep, skip)
    return layer, common.parse_activation(options["activation_function"])


def read_net(tree: ModelDict, precisions: set[str], is_fitting: bool = False) -> MLP:
    pairs = [read_layer(layer, precisions) for layer in tree["layers"]]
    activations = [activation for _, activation in pairs]
    if (is_fitting and activations.pop() != "none") or len(set(activations)) > 1:
        raise common.unsupported("an activation_function that differs between a net's layers")
    return MLP(tuple(layer for layer, _ in pairs), activations[0] if activations else "none")


def cannot_store(what: str) -> ModelFileError:
    return ModelFileError(f"DeePMD-kit's format cannot hold {what}. Keep it as a .tenon file.")


def header(class_name: str, version: int) -> dict[str, Any]:
    return {"@class": class_name, "@version": version}


def write_excluded_pairs(excluded: Array) -> list[list[int]]:
    """Converts a (types, types) array of bool to a list such as `exclude_types`."""
    if not np.array_equal(excluded, np.transpose(excluded)):
        raise cannot_store("a pair that is excluded in one direction only")
    pairs: list[list[int]] = np.argwhere(np.triu(excluded)).tolist()
    return pairs


def net_options(nets: Sequence[MLP], precision: str, is_fitting: bool = False) -> dict[str, Any]:
    """Returns the input-file options that describe the nets, which must all be alike."""
    shapes = {(net.activation, *(len(layer.bias) for layer in net.layers)) for net in nets}
    if len(shapes) > 1:
        raise cannot_store("nets that differ between types in their widths or activation")
    activation, *widths = shapes.pop()
    return {
        "neuron": widths[:-1] if is_fitting else widths,
        "activation_function": activation,
        "resnet_dt": any(layer.timestep is not None for net in nets for layer in net.layers),
        "precision": precision,
    }


def write_collection(
    nets: Sequence[MLP], ndim: int, num_types: int, precision: str, is_fitting: bool = False
) -> dict[str, Any]:
    """Returns a `NetworkCollection` of `num_types ** ndim` nets, which are in the file's order."""
    options = net_options(nets, precision, is_fitting)
    return {
        **header("NetworkCollection", 1),
        "ndim": ndim,
        "ntypes": num_types,
        "network_type": "fitting_network" if is_fitting else "embedding_network",
        "networks": [write_net(net, options, is_fitting) for net in nets],
    }


def write_net(net: MLP, options: Mapping[str, Any], is_fitting: bool = False) -> dict[str, Any]:
    """Returns an `EmbeddingNetwork` or a `FittingNetwork`. `options` are from `net_options`."""
    activations = [net.activation] * len(net.layers)
    if is_fitting:
        activations[-1] = "none"
        heading = {**header("FittingNetwork", 1), "out_dim": 1, "bias_out": True}
    else:
        heading = {**header("EmbeddingNetwork", 2), "bias": True}
    return {
        **heading,
        **options,
        "in_dim": len(net.layers[0].weight),
        "layers": [
            write_layer(layer, activation, options["precision"])
            for layer, activation in zip(net.layers, activations, strict=True)
        ],
    }


def write_layer(
    layer: DenseLayer, activation: str, precision: str, has_bias: bool = True
) -> dict[str, Any]:
    def cast(array: Array) -> Array:
        return None if array is None else np.asarray(array, precision)

    arrays = {"w": layer.weight, "b": layer.bias if has_bias else None, "idt": layer.timestep}
    return {
        **header("Layer", 2),
        "bias": has_bias,
        "use_timestep": layer.timestep is not None,
        "activation_function": activation,
        "resnet": bool(layer.skip),
        "precision": precision,
        "trainable": True,
        "@variables": {key: cast(array) for key, array in arrays.items()},
    }
