"""Reads and writes the `zbl` model of DeePMD-kit's serialised format.

That model holds two others, a standard model and a `pairtab` model, and each of the three has an
`out_bias`. The two weights add up to 1, so the outer bias can be added to both inner ones.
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
    switch = map(float, (smin_alpha, sw_rmin, sw_rmax))
    return ShortRangeConfig(start, step, coefficients.copy(), np.array(energy_bias), *switch)


def _out_bias(model: ModelDict, num_types: int) -> Array:
    bias = model.get("out_bias")
    return np.zeros(num_types) if bias is None else common.to_float64(bias).ravel()[:num_types]


def read(
    model: ModelDict, read_standard: Callable[[ModelDict], PotentialConfig]
) -> PotentialConfig:
    """Returns the potential in a `zbl` model."""
    known = " ".join([_COMMON_KEYS, "models weights", *_SWITCH_KEYS, *_EXCLUSION_KEYS])
    outer = nets.open_section("model", model, 2, known)
    standard, pairtab = outer["models"]
    pairtab = nets.open_section("pairtab model", pairtab, 2, f"{_COMMON_KEYS} tab rcut sel")
    table = nets.open_section("pairtab table", pairtab["tab"], 1, _TABLE_KEYS)
    for key in _EXCLUSION_KEYS:
        if standard.get(key):
            raise common.unsupported(f"{key} for the net of a ZBL model alone")
    if (
        len({tuple(part["type_map"]) for part in (outer, standard, pairtab) if "type_map" in part})
        > 1
    ):
        raise common.unsupported("a ZBL table and a net with different type maps")
    config = read_standard({**standard, **{key: outer.get(key) for key in _EXCLUSION_KEYS}})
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


def write(
    config: PotentialConfig, standard: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Wraps a serialised standard model. Also returns the keys to add to its training input."""
    term, *others = config.pair_terms
    if others or not isinstance(term, ShortRangeConfig):
        raise nets.cannot_store("pair terms other than one use_srtab table")
    rcut, sel, mixed_types, _ = config.layout
    if not mixed_types:
        raise nets.cannot_store("a use_srtab table unless the descriptor is or has an se_atten")
    num_types, _, intervals, _ = term.coefficients.shape

    def section(model_type: str, bias: Array) -> dict[str, Any]:
        return {
            **nets.header("Model", 2),
            "type": model_type,
            "type_map": list(config.type_map),
            **{key: [] for key in _EXCLUSION_KEYS},
            "rcond": None,
            "preset_out_bias": None,
            "@variables": {
                "out_bias": bias.reshape(1, -1, 1),
                "out_std": np.ones((1, num_types, 1)),
            },
        }

    # The rows of the text file are the splines' values at the ends of the intervals.
    splines = term.coefficients[np.triu_indices(num_types)]
    energies = np.concatenate([splines[..., 0], splines[:, -1:].sum(2)], 1)
    distances = term.start + term.step * np.arange(intervals + 1)
    table = {
        **nets.header("PairTab", 1),
        "rmin": term.start,
        "rmax": term.end,
        "hh": term.step,
        "ntypes": num_types,
        "rcut": float(rcut),
        "nspline": intervals,
        "@variables": {
            "vdata": np.column_stack([distances, energies.T]),
            "tab_info": np.array([term.start, term.step, intervals, num_types], np.float64),
            "tab_data": term.coefficients[..., ::-1].flatten(),
        },
    }
    pairtab = {
        **section("pairtab", term.energy_bias),
        "tab": table,
        "rcut": float(rcut),
        "sel": int(sel[0]),
    }
    switch = {key: float(getattr(term, key)) for key in _SWITCH_KEYS}
    model = {
        **section("zbl", np.zeros(num_types)),
        **{key: standard[key] for key in _EXCLUSION_KEYS},
        "models": [{**standard, **{key: [] for key in _EXCLUSION_KEYS}}, pairtab],
        **switch,
    }
    # DeePMD-kit takes the table from the model, so the file's name is only a record.
    return model, {"use_srtab": "table.txt", **switch}
