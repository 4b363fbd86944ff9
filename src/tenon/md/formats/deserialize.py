"""Builds a potential from DeePMD-kit's nested dictionaries, as in `.dp` and `.yaml` files."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError
from tenon.md.config import MLP, DenseLayer, EmbeddingTable, PotentialConfig
from tenon.md.formats import common

ModelDict = Mapping[str, Any]

# For each section: the newest `@version` that Tenon knows, and the keys that it either reads or can
# ignore because they do not affect the result.
_KNOWN_SECTIONS = {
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
        "embedding_width seed bias_atom_e fparam_avg fparam_inv_std aparam_avg aparam_inv_std "
        "default_fparam_tensor",
    ),
    "layer": (2, "bias use_timestep activation_function resnet precision trainable w b idt"),
}


def _open_section(section: str, tree: ModelDict) -> ModelDict:
    """Merges a section's options and arrays. An unknown key is refused unless it is unset."""
    newest, known = _KNOWN_SECTIONS[section]
    options = {**tree, **tree.get("@variables", {})}
    for key, value in options.items():
        is_set = isinstance(value, np.ndarray) or value
        if is_set and key not in known.split() and not key.startswith(("@", "_")):
            raise common.unsupported_option(section, key, value)
    if tree.get("@version", 1) > newest:
        raise common.unsupported_option(section, "@version", tree["@version"])
    return options


def deserialize(tree: ModelDict) -> PotentialConfig:
    """Returns the potential in `tree`, or refuses a model that Tenon does not implement."""
    model = tree["model"]
    # The settings have the names that the user wrote, and some features that `model` lacks.
    common.check_kind(tree.get("model_def_script"))
    common.check_kind(model)
    if "@class" not in model and "fitting" not in model:
        raise ModelFileError(
            "expected a model with weights, got a training input. Run `tenon md train` on it."
        )
    common.check_settings({**model, "fitting_net": model.get("fitting")})
    model = _open_section("model", model)
    descriptor = _open_section("descriptor", model["descriptor"])
    fitting = _open_section("fitting_net", model["fitting"])
    _open_section("env_mat", descriptor.get("env_mat", {}))
    sel = tuple(map(operator.index, descriptor["sel"]))
    num_types = len(sel)
    type_map = common.type_names(model["type_map"], num_types)
    excluded = np.zeros((num_types, num_types), bool)
    for a, b in descriptor["exclude_types"]:
        excluded[int(a), int(b)] = excluded[int(b), int(a)] = True
    precisions: set[str] = set()
    nets = [
        net and _read_net(net, precisions, is_fitting=False)
        for net in descriptor["embeddings"]["networks"]
    ]
    bias = common.to_float64(fitting["bias_atom_e"]).ravel()[:num_types]
    if model.get("out_bias") is not None:
        bias = bias + common.to_float64(model["out_bias"]).ravel()[:num_types]
    has_atom_ener = [energy is not None for energy in fitting.get("atom_ener") or ()]
    return PotentialConfig(
        type_map=type_map,
        rcut=float(descriptor["rcut"]),
        rcut_smth=float(descriptor["rcut_smth"]),
        sel=sel,
        axis_neuron=operator.index(descriptor["axis_neuron"]),
        env_mean=common.slots_to_type_pairs("mean", descriptor["davg"], sel, 0.0),
        env_std=common.slots_to_type_pairs("deviation", descriptor["dstd"], sel, 1.0),
        excluded=excluded,
        embeddings=_to_centre_major(nets, excluded),
        fittings=tuple(
            _read_net(net, precisions, is_fitting=True) for net in fitting["nets"]["networks"]
        ),
        energy_bias=bias,
        # If `atom_ener` sets any energy, the types past its end count as set too.
        subtracts_vacuum=tuple((has_atom_ener + [any(has_atom_ener)] * num_types)[:num_types]),
        numb_fparam=operator.index(fitting["numb_fparam"]),
        numb_aparam=operator.index(fitting["numb_aparam"]),
        parameter_mean=_read_parameter_statistic(fitting, "avg"),
        parameter_scale=_read_parameter_statistic(fitting, "inv_std"),
        default_fparam=_read_default_fparam(fitting),
        precision=max(precisions),
        tables=_read_tables(descriptor.get("compress"), excluded),
    )


def _read_net(tree: ModelDict, precisions: set[str], is_fitting: bool) -> MLP:
    layers = []
    activations = []
    for layer in tree["layers"]:
        options = _open_section("layer", layer)
        weight = common.to_float64(options["w"], precisions)
        inputs, outputs = weight.shape
        bias, timestep = (
            None if options.get(key) is None else common.to_float64(options[key]).ravel()
            for key in ("b", "idt")
        )
        skip = bool(options["resnet"]) and outputs in (inputs, 2 * inputs)
        layers.append(
            DenseLayer(weight, np.zeros(outputs) if bias is None else bias, timestep, skip)
        )
        activations.append(common.parse_activation(options["activation_function"]))
    if (is_fitting and activations.pop() != "none") or len(set(activations)) > 1:
        raise common.unsupported("an activation_function that differs between a net's layers")
    return MLP(tuple(layers), activations[0] if activations else "none")


def _to_centre_major(
    embeddings: list[MLP | EmbeddingTable | None], excluded: Array
) -> tuple[Any, ...]:
    """Reorders embeddings from the file's order, where the centre atom's type varies fastest."""
    num_types = len(excluded)
    if len(embeddings) == num_types**2:
        embeddings = [each for centre in range(num_types) for each in embeddings[centre::num_types]]
    is_present = np.reshape([each is not None for each in embeddings], (-1, num_types))
    if not np.all(is_present | excluded):
        raise ValueError("a pair of types has no embedding net, and is not in exclude_types")
    return common.fill_missing_embeddings(embeddings)


def _read_parameter_statistic(fitting: ModelDict, statistic: str) -> Array:
    """Concatenates one statistic (`avg` or `inv_std`) of the frame and atom parameters."""
    names = [name for name in ("fparam", "aparam") if fitting[f"numb_{name}"]]
    return np.hstack([[], *(common.to_float64(fitting[f"{name}_{statistic}"]) for name in names)])


def _read_default_fparam(fitting: ModelDict) -> tuple[float, ...]:
    default = fitting.get("default_fparam")
    return () if default is None or not fitting["numb_fparam"] else tuple(map(float, default))


def _read_tables(compressed: ModelDict | None, excluded: Array) -> tuple[EmbeddingTable, ...]:
    if not compressed:
        return ()
    arrays = compressed["@variables"]
    pairs = zip(arrays["compress_info"], arrays["compress_data"], strict=True)
    tables: list[MLP | EmbeddingTable | None] = [
        common.parse_table(info, data) if data.size else None for info, data in pairs
    ]
    return _to_centre_major(tables, excluded)
