"""The input file's keys for se_e3, and the descriptor that training starts from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tenon.md.descriptors.se_e3.config import MAX_SLOTS, SeE3Config, type_pairs
from tenon.md.training.descriptor_settings import (
    LocalSettings,
    SettingsContext,
    describe_environment,
)
from tenon.md.training.input_parser import InputSection
from tenon.md.training.nets import describe_net
from tenon.md.training.statistics import DataStatistics


@dataclass(frozen=True)
class SeE3Settings(LocalSettings):
    @classmethod
    def read(cls, section: InputSection, context: SettingsContext) -> SeE3Settings:
        return cls(**cls.read_shared_keys(section, "se_e3", context.precision))

    @staticmethod
    def describe(config: SeE3Config) -> dict[str, Any]:
        return {
            "type": "se_e3",
            **describe_environment(config),
            **describe_net(config.embeddings[0]),
        }

    @property
    def max_slots(self) -> int:
        return MAX_SLOTS

    def initialise(self, data: DataStatistics) -> SeE3Config:
        embeddings = self.new_embeddings(len(type_pairs(data.num_types)))
        return SeE3Config(**self.environment_fields(data), embeddings=embeddings)


SETTINGS = SeE3Settings
