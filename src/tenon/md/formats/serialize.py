"""Converts a potential to DeePMD-kit's nested dictionaries, which `deserialize.py` reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenon.md import descriptors
from tenon.md.config import PotentialConfig
from tenon.md.descriptors.base import WriteContext
from tenon.md.descriptors.se_a_ebd.untied import without_appended_types
from tenon.md.formats import nets
from tenon.md.pair_terms.short_range import serialized as zbl


def serialize(config: PotentialConfig) -> dict[str, Any]:
    """Returns the content of a `.dp` or `.yaml` file for the potential."""
    if config.pair_terms:
        return zbl.write(config, serialize)
    if not config.descriptor.has_nets:
        raise nets.cannot_store("a compressed model that has tables and no embedding nets")
    config = without_appended_types(config)
    type_map = list(config.type_map)
    context = WriteContext(type_map, config.precision)
    descriptor, descriptor_settings = descriptors.write(config.descriptor, context)
    fitting, fitting_settings = _write_fitting(config)
    exclusions = {
        "atom_exclude_types": [int(atom_type) for atom_type in config.atom_exclude_types],
        "pair_exclude_types": [[int(a), int(b)] for a, b in config.pair_exclude_types],
    }
    model = {
        **nets.header("Model", 2),
        "type": "standard",
        "type_map": type_map,
        "descriptor": descriptor,
        "fitting": fitting,
        **exclusions,
        "rcond": None,
        "preset_out_bias": None,
        "@variables": {
            "out_bias": np.zeros((1, config.num_types, 1)),
            "out_std": np.ones((1, config.num_types, 1)),
        },
    }
    settings = {
        "type_map": type_map,
        "descriptor": descriptor_settings,
        "fitting_net": fitting_settings,
        **{key: types for key, types in exclusions.items() if types},
    }
    tree = {"software": "deepmd-kit", "model": model, "model_def_script": settings}
    if config.nearest_overall:
        tree["backend"] = "PyTorch"
    return tree


def _write_fitting(config: PotentialConfig) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the serialised fitting net, and its section of a training input."""
    fitting, num_types = config.fitting, config.num_types
    is_mixed = len(fitting.nets) < num_types or (config.layout.mixed_types and num_types == 1)
    if fitting.excluded_types:
        # On loading, DeePMD-kit replaces that list with `atom_exclude_types`.
        raise nets.cannot_store("a fitting net's exclude_types other than atom_exclude_types")
    if fitting.num_kept_in_vacuum and any(fitting.subtracts_vacuum):
        raise nets.cannot_store("the TensorFlow backend's atom_ener with a type embedding")
    if is_mixed and len(set(fitting.subtracts_vacuum)) > 1:
        raise nets.cannot_store("an atom_ener for only some of the types that share a fitting net")
    energies = zip(map(float, fitting.energy_bias), fitting.subtracts_vacuum, strict=True)
    atom_ener = [energy if is_given else None for energy, is_given in energies]
    settings = {
        "type": "ener",
        "numb_fparam": int(fitting.numb_fparam),
        "numb_aparam": int(fitting.numb_aparam),
        "atom_ener": atom_ener if any(fitting.subtracts_vacuum) else [],
        **nets.net_options(fitting.nets, config.precision, is_fitting=True),
    }
    if fitting.default_fparam:
        settings["default_fparam"] = list(fitting.default_fparam)
    if len(fitting.case_embedding):
        settings["dim_case_embd"] = len(fitting.case_embedding)
    variables = {
        "bias_atom_e": fitting.energy_bias.reshape(-1, 1),
        "case_embd": fitting.case_embedding if len(fitting.case_embedding) else None,
    }
    for name, values in (("avg", fitting.parameter_mean), ("inv_std", fitting.parameter_scale)):
        fparam, aparam = np.split(values, [fitting.numb_fparam])
        variables[f"fparam_{name}"] = fparam if len(fparam) else None
        variables[f"aparam_{name}"] = aparam if len(aparam) else None
    ndim = 0 if is_mixed else 1
    tree = {
        **nets.header("Fitting", 4),
        **dict.fromkeys(("default_fparam", "rcond", "layer_name", "spin")),
        **settings,
        **dict.fromkeys(("tot_ener_zero", "use_aparam_as_mask"), False),
        "mixed_types": is_mixed,
        "var_name": "energy",
        "ntypes": num_types,
        "dim_descrpt": config.descriptor.output_size,
        "dim_out": 1,
        "dim_case_embd": len(fitting.case_embedding),
        "trainable": [True] * len(fitting.nets[0].layers),
        "exclude_types": [],
        "nets": nets.write_collection(
            fitting.nets, ndim, num_types, config.precision, is_fitting=True
        ),
        "type_map": list(config.type_map),
        "@variables": variables,
    }
    return tree, settings
