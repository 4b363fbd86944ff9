"""Reads and writes the se_e3 descriptor of DeePMD-kit's serialised model.

The file has a net for each ordered pair of types. That of `a <= b` is at `a + types * b`, and the
others are never used.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import check_sel, exclusion_matrix
from tenon.md.descriptors.base import DescriptorKind, ReadContext, WriteContext
from tenon.md.descriptors.se_e3.config import AngleTable, SeE3Config, type_pairs
from tenon.md.descriptors.se_e3.module import SeE3
from tenon.md.formats import common, nets
from tenon.md.formats.nets import ModelDict

_KNOWN_KEYS = (
    "type rcut rcut_smth sel neuron resnet_dt trainable type_map exclude_types set_davg_zero "
    "activation_function precision embeddings env_mat compress davg dstd seed ntypes env_protection"
)


def parse_table(info: Array, data: Array) -> AngleTable:
    """Builds a table from a compressed model's arrays."""
    lower, upper, limit, fine, coarse = common.table_bounds(info)
    count = int((lower + limit) / coarse) + int((upper - lower) / fine)
    coefficients = common.table_coefficients(data, count + math.ceil((limit - upper) / coarse))
    return AngleTable(lower, upper, limit, fine, coarse, coefficients)


def _used(entries: Sequence[Any], num_types: int) -> list[Any]:
    if len(entries) != num_types**2:
        raise ValueError(f"expected {num_types**2} embeddings for se_e3, got {len(entries)}")
    return [entries[a + num_types * b] for a, b in type_pairs(num_types)]


def read(tree: ModelDict, context: ReadContext) -> SeE3Config:
    options = nets.open_section("descriptor", tree, 3, _KNOWN_KEYS)
    nets.open_section("env_mat", options.get("env_mat", {}), 1, "rcut rcut_smth protection")
    sel = tuple(map(operator.index, options["sel"]))
    check_sel(sel)
    networks = _used(options["embeddings"]["networks"], len(sel))
    tables: tuple[AngleTable, ...] = ()
    if options.get("compress"):
        arrays = options["compress"]["@variables"]
        infos, data = (_used(arrays[f"compress_{key}"], len(sel)) for key in ("info", "data"))
        tables = tuple(map(parse_table, infos, data))
    return SeE3Config(
        rcut=float(options["rcut"]),
        rcut_smth=float(options["rcut_smth"]),
        sel=sel,
        env_mean=common.slots_to_type_pairs("mean", options["davg"], sel, 0.0),
        env_std=common.slots_to_type_pairs("deviation", options["dstd"], sel, 1.0),
        excluded=exclusion_matrix(options.get("exclude_types") or (), len(sel)),
        embeddings=tuple(nets.read_net(net, context.precisions) for net in networks),
        tables=tables,
        env_protection=float(options.get("env_protection") or 0),
    )


def write(config: SeE3Config, context: WriteContext) -> tuple[dict[str, Any], dict[str, Any]]:
    num_types = config.num_types
    settings = {
        "type": "se_e3",
        "sel": [int(count) for count in config.sel],
        "rcut": float(config.rcut),
        "rcut_smth": float(config.rcut_smth),
        "exclude_types": nets.write_excluded_pairs(config.excluded),
        "env_protection": float(config.env_protection),
        "set_davg_zero": not np.any(config.env_mean),
        "trainable": True,
        **nets.net_options(config.embeddings, context.precision),
    }
    by_pair = dict(zip(type_pairs(num_types), config.embeddings, strict=True))
    types = range(num_types)
    embeddings = [by_pair[min(a, b), max(a, b)] for b in types for a in types]
    tree = {
        **nets.header("Descriptor", 2),
        **settings,
        "embeddings": nets.write_collection(embeddings, 2, num_types, context.precision),
        "env_mat": {"rcut": settings["rcut"], "rcut_smth": settings["rcut_smth"]},
        "type_map": list(context.type_map),
        # The file holds statistics for each slot, not for each neighbour type.
        "@variables": {
            "davg": np.repeat(config.env_mean, config.sel, axis=1),
            "dstd": np.repeat(config.env_std, config.sel, axis=1),
        },
    }
    return tree, settings


KIND = DescriptorKind(SeE3Config, SeE3, read, write)
