"""Describes a potential in DeePMD-kit's own terms, as `serialized.py` reads them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError
from tenon.md.description import Description, Layer, Net


def _inexpressible(what: str) -> ModelFileError:
    return ModelFileError(f"DeePMD-kit's format cannot hold {what}. Keep it as a .tenon file.")


def tree_of(description: Description) -> dict[str, Any]:
    d = description
    if not d.embeddings:
        raise _inexpressible("a compressed model that has tables and no embedding nets")
    if not np.array_equal(d.excluded, np.transpose(d.excluded)):
        raise _inexpressible("a pair that is excluded in one direction only")
    types, type_map = len(d.sel), list(d.type_map)
    descriptor = {
        "type": "se_e2_a",
        "sel": [int(count) for count in d.sel],
        "rcut": float(d.cutoff),
        "rcut_smth": float(d.smooth_start),
        "axis_neuron": int(d.axis),
        "type_one_side": len(d.embeddings) == types,
        "exclude_types": np.argwhere(np.triu(d.excluded)).tolist(),
        "env_protection": 0.0,
        "set_davg_zero": not np.any(d.mean),
        "trainable": True,
        **_shape_of(d.embeddings, d.precision, is_fitting=False),
    }
    energies = zip(map(float, d.bias), d.subtracts_vacuum, strict=True)
    atom_ener = [energy if is_given else None for energy, is_given in energies]
    fitting = {
        "type": "ener",
        "numb_fparam": int(d.frame_parameters),
        "numb_aparam": int(d.atom_parameters),
        "atom_ener": atom_ener if any(d.subtracts_vacuum) else [],
        **_shape_of(d.fittings, d.precision, is_fitting=True),
    }
    model = {
        **_header("Model", 2),
        "type": "standard",
        "type_map": type_map,
        "descriptor": _descriptor(d, descriptor),
        "fitting": _fitting(d, fitting),
        "atom_exclude_types": [],
        "pair_exclude_types": [],
        "rcond": None,
        "preset_out_bias": None,
        "@variables": {"out_bias": np.zeros((1, types, 1)), "out_std": np.ones((1, types, 1))},
    }
    settings = {"type_map": type_map, "descriptor": descriptor, "fitting_net": fitting}
    return {"software": "deepmd-kit", "model": model, "model_def_script": settings}


def _header(kind: str, version: int) -> dict[str, Any]:
    return {"@class": kind, "@version": version}


def _shape_of(nets: tuple[Net, ...], precision: str, is_fitting: bool) -> dict[str, Any]:
    shapes = {(net.activation, *(len(layer.bias) for layer in net.layers)) for net in nets}
    if len(shapes) > 1:
        raise _inexpressible("nets that differ between types in their widths or activation")
    activation, *widths = shapes.pop()
    return {
        "neuron": widths[:-1] if is_fitting else widths,
        "activation_function": activation,
        "resnet_dt": any(layer.timestep is not None for net in nets for layer in net.layers),
        "precision": precision,
    }


def _descriptor(d: Description, options: dict[str, Any]) -> dict[str, Any]:
    types = len(d.sel)
    nets = [net for neighbour in range(types) for net in d.embeddings[neighbour::types]]
    header = {**_header("EmbeddingNetwork", 2), "bias": True}
    networks = [{**header, **_net(net, options, is_fitting=False)} for net in nets]
    mean, deviation = (np.repeat(pairs, d.sel, axis=1) for pairs in (d.mean, d.deviation))
    return {
        **_header("Descriptor", 2),
        **options,
        "embeddings": _collection("embedding_network", networks, types),
        "env_mat": {"rcut": options["rcut"], "rcut_smth": options["rcut_smth"]},
        "type_map": list(d.type_map),
        "spin": None,
        "@variables": {"davg": mean, "dstd": deviation},
    }


def _fitting(d: Description, options: dict[str, Any]) -> dict[str, Any]:
    header = {**_header("FittingNetwork", 1), "out_dim": 1, "bias_out": True}
    networks = [{**header, **_net(net, options, is_fitting=True)} for net in d.fittings]
    variables = {"bias_atom_e": np.reshape(d.bias, (-1, 1)), "case_embd": None}
    for name, values in (("avg", d.parameter_mean), ("inv_std", d.parameter_scale)):
        for kind, part in zip("fa", np.split(values, [d.frame_parameters]), strict=True):
            variables[f"{kind}param_{name}"] = part if len(part) else None
    return {
        **_header("Fitting", 4),
        **options,
        **dict.fromkeys(("default_fparam", "rcond", "layer_name", "spin")),
        **dict.fromkeys(("mixed_types", "tot_ener_zero", "use_aparam_as_mask"), False),
        "var_name": "energy",
        "ntypes": len(d.sel),
        "dim_descrpt": len(d.fittings[0].layers[0].weight) - len(d.parameter_mean),
        "dim_out": 1,
        "dim_case_embd": 0,
        "trainable": [True] * len(d.fittings[0].layers),
        "exclude_types": [],
        "nets": _collection("fitting_network", networks, len(d.sel)),
        "type_map": list(d.type_map),
        "@variables": variables,
    }


def _collection(kind: str, networks: list[dict[str, Any]], types: int) -> dict[str, Any]:
    shape = {"ndim": 1 if len(networks) == types else 2, "ntypes": types}
    return {**_header("NetworkCollection", 1), **shape, "network_type": kind, "networks": networks}


def _net(net: Net, options: dict[str, Any], is_fitting: bool) -> dict[str, Any]:
    activations = [net.activation] * (len(net.layers) - is_fitting) + ["none"] * is_fitting
    layers = zip(net.layers, activations, strict=True)
    return {
        **{
            key: options[key] for key in ("neuron", "activation_function", "resnet_dt", "precision")
        },
        "in_dim": len(net.layers[0].weight),
        "layers": [_layer(layer, activation, options["precision"]) for layer, activation in layers],
    }


def _layer(layer: Layer, activation: str, precision: str) -> dict[str, Any]:
    def rounded(array: Array) -> Array:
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
        "@variables": {key: rounded(array) for key, array in arrays.items()},
    }
