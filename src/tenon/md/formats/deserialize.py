"""Builds a potential from DeePMD-kit's nested dictionaries, as in `.dp` and `.yaml` files."""

from __future__ import annotations

import operator

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError
from tenon.md import descriptors
from tenon.md.config import FittingConfig, PotentialConfig
from tenon.md.descriptors.base import ReadContext
from tenon.md.formats import common, nets
from tenon.md.formats.nets import ModelDict
from tenon.md.pair_terms.short_range import serialized as zbl

_MODEL_KEYS = (
    "type type_map descriptor fitting rcond preset_out_bias out_bias out_std pair_exclude_types "
    "atom_exclude_types"
)
_FITTING_KEYS = (
    "type var_name ntypes dim_descrpt dim_out neuron resnet_dt numb_fparam numb_aparam rcond "
    "default_fparam trainable atom_ener activation_function precision layer_name nets type_map "
    "embedding_width seed bias_atom_e fparam_avg fparam_inv_std aparam_avg aparam_inv_std "
    "default_fparam_tensor mixed_types exclude_types dim_case_embd case_embd"
)


def deserialize(tree: ModelDict) -> PotentialConfig:
    """Returns the potential in `tree`, or refuses a model that Tenon does not implement."""
    model = tree["model"]
    # The settings have the names that the user wrote, and some features that `model` lacks.
    common.check_kind(tree.get("model_def_script"))
    common.check_kind(model)
    if model.get("type") == "zbl":
        return zbl.read(tree, deserialize)
    if "@class" not in model and "fitting" not in model:
        raise ModelFileError(
            "expected a model with weights, got a training input. Run `tenon md train` on it."
        )
    common.check_settings({**model, "fitting_net": model.get("fitting")})
    model = nets.open_section("model", model, 2, _MODEL_KEYS)
    context = ReadContext(model["type_map"] or (), set())
    descriptor = descriptors.read(model["descriptor"], context)
    fitting = _read_fitting(model, descriptor.num_types, context.precisions)
    return PotentialConfig(
        type_map=common.type_names(model["type_map"], descriptor.num_types),
        descriptor=descriptor,
        fitting=fitting,
        precision=max(context.precisions),
        pair_exclude_types=tuple(map(_read_types, model.get("pair_exclude_types") or ())),
        atom_exclude_types=_read_types(model.get("atom_exclude_types")),
        # The other backends share the PyTorch backend's neighbour list.
        nearest_overall=str(tree.get("backend") or "TensorFlow").lower() != "tensorflow",
    )


def _read_types(types: Array | None) -> tuple[int, ...]:
    return () if types is None else tuple(map(operator.index, types))


def _read_fitting(model: ModelDict, num_types: int, precisions: set[str]) -> FittingConfig:
    fitting = nets.open_section("fitting_net", model["fitting"], 4, _FITTING_KEYS)
    # DeePMD-kit repeats the model's `atom_exclude_types` in the fitting net.
    repeated = _read_types(model.get("atom_exclude_types"))
    excluded_types = tuple(
        x for x in _read_types(fitting.get("exclude_types")) if x not in repeated
    )
    # The fitting net's `exclude_types` masks its own bias, and leaves the model's.
    bias = common.to_float64(fitting["bias_atom_e"]).ravel()[:num_types]
    bias[np.isin(np.arange(len(bias)), excluded_types)] = 0
    if model.get("out_bias") is not None:
        bias = bias + common.to_float64(model["out_bias"]).ravel()[:num_types]
    # If `atom_ener` sets any energy, the types past its end count as set too. A net for all types
    # subtracts the vacuum for all of them.
    is_set = [energy is not None for energy in fitting.get("atom_ener") or ()]
    listed = [] if fitting.get("mixed_types") else is_set
    has_case = fitting.get("dim_case_embd")
    return FittingConfig(
        nets=tuple(
            nets.read_net(net, precisions, is_fitting=True) for net in fitting["nets"]["networks"]
        ),
        energy_bias=bias,
        subtracts_vacuum=tuple((listed + [any(is_set)] * num_types)[:num_types]),
        numb_fparam=operator.index(fitting["numb_fparam"]),
        numb_aparam=operator.index(fitting["numb_aparam"]),
        parameter_mean=_read_parameter_statistic(fitting, "avg"),
        parameter_scale=_read_parameter_statistic(fitting, "inv_std"),
        default_fparam=_read_default_fparam(fitting),
        case_embedding=common.to_float64(fitting["case_embd"]) if has_case else np.zeros(0),
        excluded_types=excluded_types,
    )


def _read_parameter_statistic(fitting: ModelDict, statistic: str) -> Array:
    """Concatenates one statistic (`avg` or `inv_std`) of the frame and atom parameters."""
    names = [name for name in ("fparam", "aparam") if fitting[f"numb_{name}"]]
    return np.hstack([[], *(common.to_float64(fitting[f"{name}_{statistic}"]) for name in names)])


def _read_default_fparam(fitting: ModelDict) -> tuple[float, ...]:
    default = fitting.get("default_fparam")
    return () if default is None or not fitting["numb_fparam"] else tuple(map(float, default))
