"""Converts a potential to DeePMD-kit's nested dictionaries, which `deserialize.py` reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError
from tenon.md.config import MLP, DenseLayer, PotentialConfig


def _cannot_store(what: str) -> ModelFileError:
    return ModelFileError(f"DeePMD-kit's format cannot hold {what}. Keep it as a .tenon file.")


def serialize(config: PotentialConfig) -> dict[str, Any]:
    """Returns the content of a `.dp` or `.yaml` file for the potential."""
    if not config.embeddings:
        raise _cannot_store("a compressed model that has tables and no embedding nets")
    if not np.array_equal(config.excluded, np.transpose(config.excluded)):
        raise _cannot_store("a pair that is excluded in one direction only")
    num_types = len(config.sel)
    type_map = list(config.type_map)
    descriptor = {
        "type": "se_e2_a",
        "sel": [int(count) for count in config.sel],
        "rcut": float(config.rcut),
        "rcut_smth": float(config.rcut_smth),
        "axis_neuron": int(config.axis_neuron),
        "type_one_side": len(config.embeddings) == num_types,
        "exclude_types": np.argwhere(np.triu(config.excluded)).tolist(),
        "env_protection": 0.0,
        "set_davg_zero": not np.any(config.env_mean),
        "trainable": True,
        **_net_options(config.embeddings, config.precision, is_fitting=False),
    }
    energies = zip(map(float, config.energy_bias), config.subtracts_vacuum, strict=True)
    atom_ener = [energy if is_given else None for energy, is_given in energies]
    fitting = {
        "type": "ener",
        "numb_fparam": int(config.numb_fparam),
        "numb_aparam": int(config.numb_aparam),
        "atom_ener": atom_ener if any(config.subtracts_vacuum) else [],
        **_net_options(config.fittings, config.precision, is_fitting=True),
    }
    if config.default_fparam:
        fitting["default_fparam"] = list(config.default_fparam)
    model = {
        **_header("Model", 2),
        "type": "standard",
        "type_map": type_map,
        "descriptor": _serialize_descriptor(config, descriptor),
        "fitting": _serialize_fitting(config, fitting),
        "atom_exclude_types": [],
        "pair_exclude_types": [],
        "rcond": None,
        "preset_out_bias": None,
        "@variables": {
            "out_bias": np.zeros((1, num_types, 1)),
            "out_std": np.ones((1, num_types, 1)),
        },
    }
    settings = {"type_map": type_map, "descriptor": descriptor, "fitting_net": fitting}
    return {"software": "deepmd-kit", "model": model, "model_def_script": settings}


def _header(class_name: str, version: int) -> dict[str, Any]:
    return {"@class": class_name, "@version": version}


def _net_options(nets: tuple[MLP, ...], precision: str, is_fitting: bool) -> dict[str, Any]:
    """Returns the input-file options that describe the nets, which must all be alike."""
    shapes = {(net.activation, *(len(layer.bias) for layer in net.layers)) for net in nets}
    if len(shapes) > 1:
        raise _cannot_store("nets that differ between types in their widths or activation")
    activation, *widths = shapes.pop()
    return {
        "neuron": widths[:-1] if is_fitting else widths,
        "activation_function": activation,
        "resnet_dt": any(layer.timestep is not None for net in nets for layer in net.layers),
        "precision": precision,
    }


def _serialize_descriptor(config: PotentialConfig, options: dict[str, Any]) -> dict[str, Any]:
    num_types = len(config.sel)
    # In the file, the centre atom's type varies fastest.
    nets = [
        net for neighbour in range(num_types) for net in config.embeddings[neighbour::num_types]
    ]
    header = {**_header("EmbeddingNetwork", 2), "bias": True}
    networks = [{**header, **_serialize_net(net, options, is_fitting=False)} for net in nets]
    # The file holds statistics for each slot, not for each neighbour type.
    mean = np.repeat(config.env_mean, config.sel, axis=1)
    std = np.repeat(config.env_std, config.sel, axis=1)
    return {
        **_header("Descriptor", 2),
        **options,
        "embeddings": _serialize_collection("embedding_network", networks, num_types),
        "env_mat": {"rcut": options["rcut"], "rcut_smth": options["rcut_smth"]},
        "type_map": list(config.type_map),
        "spin": None,
        "@variables": {"davg": mean, "dstd": std},
    }


def _serialize_fitting(config: PotentialConfig, options: dict[str, Any]) -> dict[str, Any]:
    header = {**_header("FittingNetwork", 1), "out_dim": 1, "bias_out": True}
    networks = [
        {**header, **_serialize_net(net, options, is_fitting=True)} for net in config.fittings
    ]
    variables = {"bias_atom_e": np.reshape(config.energy_bias, (-1, 1)), "case_embd": None}
    for name, values in (("avg", config.parameter_mean), ("inv_std", config.parameter_scale)):
        fparam, aparam = np.split(values, [config.numb_fparam])
        variables[f"fparam_{name}"] = fparam if len(fparam) else None
        variables[f"aparam_{name}"] = aparam if len(aparam) else None
    return {
        **_header("Fitting", 4),
        **dict.fromkeys(("default_fparam", "rcond", "layer_name", "spin")),
        **options,
        **dict.fromkeys(("mixed_types", "tot_ener_zero", "use_aparam_as_mask"), False),
        "var_name": "energy",
        "ntypes": len(config.sel),
        "dim_descrpt": len(config.fittings[0].layers[0].weight) - len(config.parameter_mean),
        "dim_out": 1,
        "dim_case_embd": 0,
        "trainable": [True] * len(config.fittings[0].layers),
        "exclude_types": [],
        "nets": _serialize_collection("fitting_network", networks, len(config.sel)),
        "type_map": list(config.type_map),
        "@variables": variables,
    }


def _serialize_collection(
    network_type: str, networks: list[dict[str, Any]], num_types: int
) -> dict[str, Any]:
    shape = {"ndim": 1 if len(networks) == num_types else 2, "ntypes": num_types}
    return {
        **_header("NetworkCollection", 1),
        **shape,
        "network_type": network_type,
        "networks": networks,
    }


def _serialize_net(net: MLP, options: dict[str, Any], is_fitting: bool) -> dict[str, Any]:
    activations = [net.activation] * len(net.layers)
    if is_fitting:
        activations[-1] = "none"
    layers = zip(net.layers, activations, strict=True)
    shared_keys = ("neuron", "activation_function", "resnet_dt", "precision")
    return {
        **{key: options[key] for key in shared_keys},
        "in_dim": len(net.layers[0].weight),
        "layers": [
            _serialize_layer(layer, activation, options["precision"])
            for layer, activation in layers
        ],
    }


def _serialize_layer(layer: DenseLayer, activation: str, precision: str) -> dict[str, Any]:
    def cast(array: Array) -> Array:
        return None if array is None else np.asarray(array, precision)

    arrays = {"w": layer.weight, "b": layer.bias, "idt": layer.timestep}
    return {
        **_header("Layer", 2),
        "bias": True,
        "use_timestep": layer.timestep is not None,
        "activation_function": activation,
        "resnet": bool(layer.skip),
        "precision": precision,
        "trainable": True,
        "@variables": {key: cast(array) for key, array in arrays.items()},
    }
