"""Reads and writes the se_e2_r descriptor of DeePMD-kit's serialised model.

It is stored like se_e2_a, without `axis_neuron` and with one column of statistics.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from tenon.md.descriptors.base import DescriptorKind, ReadContext, WriteContext
from tenon.md.descriptors.se_e2_a import kind as se_e2_a
from tenon.md.descriptors.se_e2_r.config import SeE2RConfig
from tenon.md.descriptors.se_e2_r.module import SeE2R
from tenon.md.formats import common
from tenon.md.formats.nets import ModelDict

_STATISTICS = ("davg", "dstd")


def read(tree: ModelDict, context: ReadContext) -> SeE2RConfig:
    variables = {**tree, **tree.get("@variables", {})}
    widened = {key: np.reshape(variables[key], (-1, 1)).repeat(4, 1) for key in _STATISTICS}
    tree = {**tree, "axis_neuron": 1, "@variables": {**tree.get("@variables", {}), **widened}}
    return SeE2RConfig.from_se_e2_a(se_e2_a.read(tree, context))


def write(config: SeE2RConfig, context: WriteContext) -> tuple[dict[str, Any], dict[str, Any]]:
    if config.omits_excluded and config.excluded.any():
        # A net of zeros omits its pair of types in every backend.
        embeddings = [
            None if is_excluded else config.embeddings[pair % len(config.embeddings)]
            for pair, is_excluded in enumerate(config.excluded.flat)
        ]
        config = dataclasses.replace(
            config, embeddings=common.fill_missing_embeddings(embeddings), tables=()
        )
    tree, settings = se_e2_a.write(config.to_se_e2_a(), context)
    del tree["axis_neuron"], settings["axis_neuron"]
    variables = {key: tree["@variables"][key][..., :1].copy() for key in _STATISTICS}
    return {**tree, "type": "se_r", "@variables": variables}, {**settings, "type": "se_e2_r"}


KIND = DescriptorKind(SeE2RConfig, SeE2R, read, write)
