"""The table of the kinds of descriptor. Each kind is a folder whose `kind.py` defines `KIND`."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any

from tenon.md.config import DescriptorConfig
from tenon.md.descriptors.base import Descriptor, DescriptorKind, ReadContext, WriteContext

# Maps each folder to the values of `type` that it implements, in lower case. The folders are
# imported on demand, since a hybrid descriptor needs this table for its parts.
FOLDERS = {
    "se_e2_a": ("se_e2_a", "se_a"),
    "se_a_ebd": ("se_a_ebd_v2", "se_a_tpe_v2"),
    "se_e2_r": ("se_e2_r", "se_r"),
    "se_e3": ("se_e3", "se_at", "se_a_3be", "se_t"),
    "hybrid": ("hybrid",),
    "se_atten": ("se_atten", "se_atten_v2", "dpa1"),
}
TYPE_NAMES = {name: folder for folder, names in FOLDERS.items() for name in names}


def load_kind(folder: str) -> DescriptorKind:
    kind: DescriptorKind = importlib.import_module(f"{__name__}.{folder}.kind").KIND
    return kind


def folder_of(config: DescriptorConfig) -> str:
    return next(folder for folder in FOLDERS if type(config) is load_kind(folder).config)


def _kind_of(config: DescriptorConfig) -> DescriptorKind:
    return load_kind(folder_of(config))


def build(config: DescriptorConfig, precision: str) -> Descriptor:
    return _kind_of(config).module(config, precision)


def read(tree: Mapping[str, Any], context: ReadContext) -> DescriptorConfig:
    """Reads a descriptor of DeePMD-kit's serialised model. Its `type` must be in the table."""
    return load_kind(TYPE_NAMES[tree.get("type", "se_e2_a").lower()]).read(tree, context)


def write(config: DescriptorConfig, context: WriteContext) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the serialised descriptor, and its section of a training input."""
    return _kind_of(config).write(config, context)
