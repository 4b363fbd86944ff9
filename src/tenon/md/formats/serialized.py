"""Reads DeePMD-kit's own description of a model: the nested dictionaries of `.dp` and `.yaml`."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError
from tenon.md.description import Description, Layer, Net, Table
from tenon.md.formats import parts

Tree = Mapping[str, Any]

# For each part: the newest version that is known, and the keys that are read or change no result.
_KNOWN = {
    "model": (2, "type type_map descriptor fitting rcond preset_out_bias out_bias out_std"),
    "descriptor": (
        3,
        "type rcut rcut_smth sel neuron axis_neuron resnet_dt trainable type_one_side type_map "
        "exclude_types set_davg_zero activation_function precision embeddings env_mat compress "
        "davg dstd seed ntypes",
    ),
    "env_mat": (1, "rcut rcut_smth"),
    "fitting_net": (
        4,
        "type var_name ntypes dim_descrpt dim_out neuron resnet_dt numb_fparam numb_aparam rcond "
        "default_fparam trainable atom_ener activation_function precision layer_name nets type_map "
        "embedding_width seed bias_atom_e fparam_avg fparam_inv_std aparam_avg aparam_inv_std",
    ),
    "layer": (2, "bias use_timestep activation_function resnet precision trainable w b idt"),
}


def _opened(part: str, tree: Tree) -> Tree:
    """The options and the arrays of a part, together. One that is not known must be unset."""
    newest, known = _KNOWN[part]
    options = {**tree, **tree.get("@variables", {})}
    for key, value in options.items():
        is_set = isinstance(value, np.ndarray) or value
        if is_set and key not in known.split() and not key.startswith(("@", "_")):
            raise parts.refuse_option(part, key, value)
    if tree.get("@version", 1) > newest:
        raise parts.refuse_option(part, "@version", tree["@version"])
    return options


def read_tree(tree: Tree) -> Description:
    model = tree["model"]
    if "@class" not in model and "fitting" not in model:
        raise ModelFileError(
            "this is an input for training, and holds no weights. Train it with `tenon md train`."
        )
    settings = tree.get("model_def_script") or {}
    parts.check_options("model", {"modifier": settings.get("modifier")})
    parts.check_settings({**model, "fitting_net": model.get("fitting")})
    model = _opened("model", model)
    descriptor = _opened("descriptor", model["descriptor"])
    fitting = _opened("fitting_net", model["fitting"])
    _opened("env_mat", descriptor.get("env_mat", {}))
    sel = tuple(map(operator.index, descriptor["sel"]))
    type_map, types = parts.type_names(model["type_map"], len(sel)), len(sel)
    excluded = np.zeros((types, types), bool)
    for a, b in descriptor["exclude_types"]:
        excluded[int(a), int(b)] = excluded[int(b), int(a)] = True
    precisions: set[str] = set()
    nets = [net and _net(net, precisions, False) for net in descriptor["embeddings"]["networks"]]
    bias = parts.widen(fitting["bias_atom_e"]).ravel()[:types]
    if model.get("out_bias") is not None:
        bias = bias + parts.widen(model["out_bias"]).ravel()[:types]
    given = [energy is not None for energy in fitting.get("atom_ener") or ()]
    return Description(
        type_map=type_map,
        cutoff=float(descriptor["rcut"]),
        smooth_start=float(descriptor["rcut_smth"]),
        sel=sel,
        axis=operator.index(descriptor["axis_neuron"]),
        mean=parts.by_pair("mean", descriptor["davg"], sel, 0.0),
        deviation=parts.by_pair("deviation", descriptor["dstd"], sel, 1.0),
        excluded=excluded,
        embeddings=_by_centre(nets, excluded),
        fittings=tuple(_net(net, precisions, True) for net in fitting["nets"]["networks"]),
        bias=bias,
        # Types past the end of `atom_ener` count as given.
        subtracts_vacuum=tuple((given + [any(given)] * types)[:types]),
        frame_parameters=operator.index(fitting["numb_fparam"]),
        atom_parameters=operator.index(fitting["numb_aparam"]),
        parameter_mean=_parameters(fitting, "avg"),
        parameter_scale=_parameters(fitting, "inv_std"),
        precision=max(precisions),
        tables=_tables(descriptor.get("compress"), excluded),
    )


def _net(tree: Tree, precisions: set[str], is_fitting: bool) -> Net:
    layers, activations = [], []
    for options in (_opened("layer", layer) for layer in tree["layers"]):
        weight = parts.widen(options["w"], precisions)
        before, after = weight.shape
        bias, timestep = (
            None if options.get(key) is None else parts.widen(options[key]).ravel()
            for key in ("b", "idt")
        )
        skip = bool(options["resnet"]) and after in (before, 2 * before)
        layers.append(Layer(weight, np.zeros(after) if bias is None else bias, timestep, skip))
        activations.append(parts.activation_named(options["activation_function"]))
    if (is_fitting and activations.pop() != "none") or len(set(activations)) > 1:
        raise parts.unsupported("an activation_function that differs between a net's layers")
    return Net(tuple(layers), activations[0] if activations else "none")


def _by_centre(embeddings: list[Net | Table | None], excluded: Array) -> tuple[Any, ...]:
    """In a file, the centre's type varies fastest."""
    types = len(excluded)
    if len(embeddings) == types**2:
        embeddings = [each for centre in range(types) for each in embeddings[centre::types]]
    is_present = np.reshape([each is not None for each in embeddings], (-1, types))
    if not np.all(is_present | excluded):
        raise ValueError("a pair that is not excluded has no embedding")
    return parts.fill_absent(embeddings)


def _parameters(fitting: Tree, statistic: str) -> Array:
    kinds = [kind for kind in ("fparam", "aparam") if fitting[f"numb_{kind}"]]
    return np.hstack([[], *(parts.widen(fitting[f"{kind}_{statistic}"]) for kind in kinds)])


def _tables(compressed: Tree | None, excluded: Array) -> tuple[Table, ...]:
    if not compressed:
        return ()
    arrays = compressed["@variables"]
    pairs = zip(arrays["compress_info"], arrays["compress_data"], strict=True)
    return _by_centre(
        [parts.table_from(*pair) if pair[1].size else None for pair in pairs], excluded
    )
