"""The input file's keys for se_e2_a, and the descriptor that training starts from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tenon.md.descriptors.se_e2_a.config import SeE2aConfig
from tenon.md.training.descriptor_settings import (
    LocalSettings,
    SettingsContext,
    describe_environment,
    describe_sides,
    read_axis_neuron,
)
from tenon.md.training.input_parser import InputSection, boolean
from tenon.md.training.nets import describe_net
from tenon.md.training.statistics import DataStatistics


@dataclass(frozen=True)
class SeE2aSettings(LocalSettings):
    axis_neuron: int
    type_one_side: bool

    @classmethod
    def read(cls, section: InputSection, context: SettingsContext) -> SeE2aSettings:
        shared = cls.read_shared_keys(section, "se_e2_a", context.precision)
        return cls(
            **shared,
            axis_neuron=read_axis_neuron(section, shared["neuron"]),
            type_one_side=section.take("type_one_side", boolean, False),
        )

    @staticmethod
    def describe(config: SeE2aConfig) -> dict[str, Any]:
        return {
            "type": "se_e2_a",
            **describe_environment(config),
            **describe_net(config.embeddings[0]),
            **describe_sides(config),
            "axis_neuron": config.axis_neuron,
        }

    def initialise(self, data: DataStatistics) -> SeE2aConfig:
        num_nets = data.num_types if self.type_one_side else data.num_types**2
        return SeE2aConfig(
            **self.environment_fields(data),
            axis_neuron=self.axis_neuron,
            embeddings=self.new_embeddings(num_nets),
        )


SETTINGS = SeE2aSettings
