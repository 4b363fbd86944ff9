"""DeePMD-kit's serialised models have no such descriptor, so it is written as se_e2_a."""

from __future__ import annotations

from typing import Any

from tenon.md.descriptors.base import DescriptorKind, ReadContext, WriteContext
from tenon.md.descriptors.se_a_ebd.config import SeAEbdConfig
from tenon.md.descriptors.se_a_ebd.module import SeAEbd
from tenon.md.descriptors.se_a_ebd.untied import untie
from tenon.md.descriptors.se_e2_a import kind as se_e2_a
from tenon.md.formats import common, nets


def read(tree: nets.ModelDict, context: ReadContext) -> SeAEbdConfig:
    raise common.unsupported("the descriptor se_a_ebd_v2 outside a frozen TensorFlow graph")


def write(config: SeAEbdConfig, context: WriteContext) -> tuple[dict[str, Any], dict[str, Any]]:
    if config.has_gate:
        raise nets.cannot_store("the descriptor se_a_ebd_v2")
    if not config.types_shift_bias or config.concat_output_tebd:
        raise nets.cannot_store("a type_embedding that passes through a skip connection")
    return se_e2_a.write(untie(config), context)


KIND = DescriptorKind(SeAEbdConfig, SeAEbd, read, write)
