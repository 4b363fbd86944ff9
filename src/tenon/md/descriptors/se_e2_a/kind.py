"""Reads and writes the se_e2_a descriptor of DeePMD-kit's serialised model."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import MLP, EmbeddingTable, check_sel, exclusion_matrix
from tenon.md.descriptors.base import DescriptorKind, ReadContext, WriteContext
from tenon.md.descriptors.se_e2_a.config import SeE2aConfig
from tenon.md.descriptors.se_e2_a.module import SeE2a
from tenon.md.formats import common, nets
from tenon.md.formats.nets import ModelDict

_KNOWN_KEYS = (
    "type rcut rcut_smth sel neuron axis_neuron resnet_dt trainable type_one_side type_map "
    "exclude_types set_davg_zero activation_function precision embeddings env_mat compress "
    "davg dstd seed ntypes env_protection"
)


def read(tree: ModelDict, context: ReadContext) -> SeE2aConfig:
    options = nets.open_section("descriptor", tree, 3, _KNOWN_KEYS)
    nets.open_section("env_mat", options.get("env_mat", {}), 1, "rcut rcut_smth protection")
    sel = tuple(map(operator.index, options["sel"]))
    check_sel(sel)
    excluded = exclusion_matrix(options["exclude_types"], len(sel))
    embeddings = [
        net and nets.read_net(net, context.precisions) for net in options["embeddings"]["networks"]
    ]
    return SeE2aConfig(
        rcut=float(options["rcut"]),
        rcut_smth=float(options["rcut_smth"]),
        sel=sel,
        axis_neuron=operator.index(options["axis_neuron"]),
        env_mean=common.slots_to_type_pairs("mean", options["davg"], sel, 0.0),
        env_std=common.slots_to_type_pairs("deviation", options["dstd"], sel, 1.0),
        excluded=excluded,
        embeddings=to_centre_major(embeddings, excluded),
        tables=read_tables(options.get("compress"), excluded),
        env_protection=float(options.get("env_protection") or 0),
    )


def to_centre_major(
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


def read_tables(compressed: ModelDict | None, excluded: Array) -> tuple[EmbeddingTable, ...]:
    if not compressed:
        return ()
    arrays = compressed["@variables"]
    pairs = zip(arrays["compress_info"], arrays["compress_data"], strict=True)
    tables: list[MLP | EmbeddingTable | None] = [
        common.parse_table(info, data) if data.size else None for info, data in pairs
    ]
    return to_centre_major(tables, excluded)


def write(config: SeE2aConfig, context: WriteContext) -> tuple[dict[str, Any], dict[str, Any]]:
    num_types = config.num_types
    is_one_side = len(config.embeddings) == num_types
    settings = {
        "type": "se_e2_a",
        "sel": [int(count) for count in config.sel],
        "rcut": float(config.rcut),
        "rcut_smth": float(config.rcut_smth),
        "axis_neuron": int(config.axis_neuron),
        "type_one_side": is_one_side,
        "exclude_types": nets.write_excluded_pairs(config.excluded),
        "env_protection": float(config.env_protection),
        "set_davg_zero": not np.any(config.env_mean),
        "trainable": True,
        **nets.net_options(config.embeddings, context.precision),
    }
    # In the file, the centre atom's type varies fastest.
    embeddings = [
        net for neighbour in range(num_types) for net in config.embeddings[neighbour::num_types]
    ]
    ndim = 1 if is_one_side else 2
    tree = {
        **nets.header("Descriptor", 2),
        **settings,
        "embeddings": nets.write_collection(embeddings, ndim, num_types, context.precision),
        "env_mat": {"rcut": settings["rcut"], "rcut_smth": settings["rcut_smth"]},
        "type_map": list(context.type_map),
        "spin": None,
        # The file holds statistics for each slot, not for each neighbour type.
        "@variables": {
            "davg": np.repeat(config.env_mean, config.sel, axis=1),
            "dstd": np.repeat(config.env_std, config.sel, axis=1),
        },
    }
    return tree, settings


KIND = DescriptorKind(SeE2aConfig, SeE2a, read, write)
