"""Reads and writes the hybrid descriptor of DeePMD-kit's serialised model."""

from __future__ import annotations

from typing import Any

from tenon.md import descriptors
from tenon.md.config import DescriptorConfig
from tenon.md.descriptors.base import DescriptorKind, ReadContext, WriteContext
from tenon.md.descriptors.hybrid.config import MAX_PARTS, HybridConfig
from tenon.md.descriptors.hybrid.module import Hybrid
from tenon.md.formats import common, nets
from tenon.md.formats.nets import ModelDict


def read(tree: ModelDict, context: ReadContext) -> HybridConfig:
    options = nets.open_section("descriptor", tree, 1, "type list type_map ntypes seed")
    parts: list[DescriptorConfig] = []
    for part in options["list"][: MAX_PARTS + 1]:
        if part.get("type", "").lower() == "hybrid":
            raise common.unsupported("a hybrid descriptor inside another")
        parts.append(descriptors.read(part, context))
    return HybridConfig(tuple(parts))


def write(config: HybridConfig, context: WriteContext) -> tuple[dict[str, Any], dict[str, Any]]:
    if config.hides_distant_neighbours:
        raise nets.cannot_store(
            "a TensorFlow hybrid whose se_atten part has a shorter cutoff than another part"
        )
    trees, settings = zip(*(descriptors.write(part, context) for part in config.parts), strict=True)
    tree = {**nets.header("Descriptor", 1), "type": "hybrid", "list": list(trees)}
    return tree, {"type": "hybrid", "list": list(settings)}


KIND = DescriptorKind(HybridConfig, Hybrid, read, write)
