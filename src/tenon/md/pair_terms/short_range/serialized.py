"""Reads and writes the `zbl` model of DeePMD-kit's serialised format.

That model holds two others, a standard model and a `pairtab` model, and each of the three has an
`out_bias`. The outer bias counts for both inner models, since their weights add up to 1. The
PyTorch backend adds the inner biases too, and the NumPy backend ignores them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import PotentialConfig
from tenon.md.formats import common, nets
from tenon.md.formats.nets import ModelDict
from tenon.md.pair_terms.short_range.config import ShortRangeConfig

_SWITCH_KEYS = ("smin_alpha", "sw_rmin", "sw_rmax")
_EXCLUSION_KEYS = ("atom_exclude_types", "pair_exclude_types")
_COMMON_KEYS = "type type_map rcond preset_out_bias out_bias out_std"
_TABLE_KEYS = "rmin rmax hh ntypes rcut nspline vdata tab_info tab_data"
# The NumPy backend, and the one that runs its definitions.
_IGNORE_INNER_BIASES = ("dpmodel", "jax")


def from_spline(
    tab_info: Array,
    tab_data: Array,
    energy_bias: Array,
    smin_alpha: float,
    sw_rmin: float,
    sw_rmax: float,
) -> ShortRangeConfig:
    """Builds the term from DeePMD-kit's arrays. The table may have more types than the bias."""
    start, step, intervals, table_types = common.to_float64(tab_info).tolist()
    shape = round(table_types), round(table_types), round(intervals), 4
    num_types = len(energy_bias)
    coefficients = common.to_float64(tab_data).reshape(shape)[:num_types, :num_types, :, ::-1]
    switch = float(smin_alpha), float(sw_rmin), float(sw_rmax)
    return ShortRangeConfig(start, step, coefficients.copy(), np.array(energy_bias), *switch)


def _out_bias(model: ModelDict, num_types: int) -> Array:
    bias = model.get("out_bias")
    return np.zeros(num_types) if bias is None else common.to_float64(bias).ravel()[:num_types]


def read(tree: ModelDict, deserialize: Callable[[ModelDict], PotentialConfig]) -> PotentialConfig:
    """Returns the potential in a file's `tree`. `deserialize` reads one with a standard model."""
    known = " ".join([_COMMON_KEYS, "models weights", *_SWITCH_KEYS, *_EXCLUSION_KEYS])
    outer = nets.open_section("model", tree["model"], 2, known)
    standard, pairtab = outer["models"]
    if standard.get("type") == "zbl":
        raise common.unsupported("a ZBL model inside another")
    if str(tree.get("backend")).lower() in _IGNORE_INNER_BIASES:
        standard, pairtab = ({**model, "@variables": {}} for model in (standard, pairtab))
    pairtab = nets.open_section("pairtab model", pairtab, 2, f"{_COMMON_KEYS} tab rcut sel")
    table = nets.open_section("pairtab table", pairtab["tab"], 1, _TABLE_KEYS)
    for key in _EXCLUSION_KEYS:
        if standard.get(key):
            raise common.unsupported(f"{key} for the net of a ZBL model alone")
    type_maps = {tuple(x["type_map"]) for x in (outer, standard, pairtab) if "type_map" in x}
    if len(type_maps) > 1:
        raise common.unsupported("a ZBL table and a net with different type maps")
    exclusions = {key: outer.get(key) for key in _EXCLUSION_KEYS}
    config = deserialize({**tree, "model": {**standard, **exclusions}})
    rcut, sel, *_ = config.layout
    if pairtab["rcut"] != rcut or np.sum(pairtab["sel"]) != sum(sel):
        raise common.unsupported("a ZBL table whose rcut or sel differs from the descriptor's")
    shared_bias = _out_bias(outer, config.num_types)
    term = from_spline(
        table["tab_info"],
        table["tab_data"],
        _out_bias(pairtab, config.num_types) + shared_bias,
        *(outer[key] for key in _SWITCH_KEYS),
    )
    config = config.replace_fitting(energy_bias=config.fitting.energy_bias + shared_bias)
    return dataclasses.replace(config, pair_terms=(term,))


def _write_model(model_type: str, config: PotentialConfig, bias: Array) -> dict[str, Any]:
    """Returns the keys that every serialised model has."""
    bias = bias.reshape(1, -1, 1)
    return {
        **nets.header("Model", 2),
        "type": model_type,
        "type_map": list(config.type_map),
        **{key: [] for key in _EXCLUSION_KEYS},
        "rcond": None,
        "preset_out_bias": None,
        "@variables": {"out_bias": bias, "out_std": np.ones_like(bias)},
    }


def _write_table(term: ShortRangeConfig, rcut: float) -> dict[str, Any]:
    num_types, _, intervals, _ = term.coefficients.shape
    # The rows of the text file are the splines' values at the ends of the intervals.
    splines = term.coefficients[np.triu_indices(num_types)]
    energies = np.concatenate([splines[..., 0], splines[:, -1:].sum(2)], 1)
    distances = term.start + term.step * np.arange(intervals + 1)
    return {
        **nets.header("PairTab", 1),
        "rmin": term.start,
        "rmax": term.end,
        "hh": term.step,
        "ntypes": num_types,
        "rcut": rcut,
        "nspline": intervals,
        "@variables": {
            "vdata": np.column_stack([distances, energies.T]),
            "tab_info": np.array([term.start, term.step, intervals, num_types], np.float64),
            "tab_data": term.coefficients[..., ::-1].flatten(),
        },
    }


def write(
    config: PotentialConfig, serialize: Callable[[PotentialConfig], dict[str, Any]]
) -> dict[str, Any]:
    """Returns a file's tree. `serialize` gives that of a potential without pair terms."""
    term, *others = config.pair_terms
    if others or not isinstance(term, ShortRangeConfig):
        raise nets.cannot_store("pair terms other than one use_srtab table")
    rcut, sel, mixed_types, _ = config.layout
    if not mixed_types:
        raise nets.cannot_store("a use_srtab table unless the descriptor is or has an se_atten")
    if term.rcut is not None or term.sel:
        raise nets.cannot_store("a use_srtab table with fewer neighbours than the descriptor")
    # The table's bias becomes the outer one, which all backends add.
    net = config.replace_fitting(energy_bias=config.fitting.energy_bias - term.energy_bias)
    tree = serialize(dataclasses.replace(net, pair_terms=()))
    standard = tree["model"]
    pairtab = {
        **_write_model("pairtab", config, np.zeros(config.num_types)),
        "tab": _write_table(term, float(rcut)),
        "rcut": float(rcut),
        "sel": int(sel[0]),
    }
    switch = {key: float(getattr(term, key)) for key in _SWITCH_KEYS}
    model = {
        **_write_model("zbl", config, term.energy_bias),
        **{key: standard[key] for key in _EXCLUSION_KEYS},
        "models": [{**standard, **{key: [] for key in _EXCLUSION_KEYS}}, pairtab],
        **switch,
    }
    # DeePMD-kit takes the table from the model, so the file's name is only a record.
    settings = {**tree["model_def_script"], "use_srtab": "table.txt", **switch}
    return {**tree, "model": model, "model_def_script": settings}
