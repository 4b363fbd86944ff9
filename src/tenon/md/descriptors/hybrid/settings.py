"""The input file's keys for a hybrid descriptor, and the descriptor that training starts from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tenon.md.descriptors.hybrid.config import MAX_PARTS, HybridConfig
from tenon.md.training.descriptor_settings import (
    DescriptorSettings,
    LocalSettings,
    SettingsContext,
    describe_descriptor,
    read_descriptor,
)
from tenon.md.training.input_parser import InputSection
from tenon.md.training.statistics import DataStatistics


@dataclass(frozen=True)
class HybridSettings(DescriptorSettings):
    list: tuple[LocalSettings, ...]

    @classmethod
    def read(cls, section: InputSection, context: SettingsContext) -> HybridSettings:
        parts: list[LocalSettings] = []
        for part_section in section.sections("list", MAX_PARTS):
            if str(part_section.peek("type")).lower() == "hybrid":
                raise part_section.error(
                    "type is hybrid, within a hybrid descriptor. Move its parts to the outer list."
                )
            parts += read_descriptor(part_section, context.precision, None).parts
        return cls(tuple(parts))

    @staticmethod
    def describe(config: HybridConfig) -> dict[str, Any]:
        return {"type": "hybrid", "list": [describe_descriptor(part) for part in config.parts]}

    @property
    def parts(self) -> Sequence[LocalSettings]:
        return self.list

    def architecture(self, num_types: int) -> dict[str, Any]:
        return {"type": "hybrid", "list": [part.architecture(num_types) for part in self.list]}

    def initialise(self, data: DataStatistics) -> HybridConfig:
        return HybridConfig(tuple(part.initialise(data) for part in self.list))

    def freeze(self, module: Any) -> None:
        for part, part_module in zip(self.list, module.parts, strict=True):
            part.freeze(part_module)


SETTINGS = HybridSettings
