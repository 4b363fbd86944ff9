"""The input file's keys for se_e2_r, and the descriptor that training starts from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tenon.md.descriptors.se_e2_r.config import SeE2RConfig
from tenon.md.training.descriptor_settings import (
    LocalSettings,
    SettingsContext,
    describe_environment,
    describe_sides,
)
from tenon.md.training.input_parser import InputSection, boolean
from tenon.md.training.nets import describe_net
from tenon.md.training.statistics import DataStatistics


@dataclass(frozen=True)
class SeE2RSettings(LocalSettings):
    type_one_side: bool

    @classmethod
    def read(cls, section: InputSection, context: SettingsContext) -> SeE2RSettings:
        return cls(
            **cls.read_shared_keys(section, "se_e2_r", context.precision),
            type_one_side=section.take("type_one_side", boolean, False),
        )

    @staticmethod
    def describe(config: SeE2RConfig) -> dict[str, Any]:
        return {
            "type": "se_e2_r",
            **describe_environment(config),
            **describe_net(config.embeddings[0]),
            **describe_sides(config),
        }

    def initialise(self, data: DataStatistics) -> SeE2RConfig:
        fields = self.environment_fields(data)
        # The environment matrix has only the radial column.
        fields |= {name: fields[name][..., 0].copy() for name in ("env_mean", "env_std")}
        num_nets = data.num_types if self.type_one_side else data.num_types**2
        return SeE2RConfig(**fields, embeddings=self.new_embeddings(num_nets))


SETTINGS = SeE2RSettings
