"""The input file's keys for se_e2_a with a type embedding, and the descriptor to start from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tenon.md.descriptors.se_a_ebd.config import MAX_TYPES, SeAEbdConfig
from tenon.md.training.descriptor_settings import (
    LocalSettings,
    SettingsContext,
    describe_environment,
    read_axis_neuron,
)
from tenon.md.training.input_parser import InputSection, boolean
from tenon.md.training.nets import describe_net
from tenon.md.training.statistics import DataStatistics
from tenon.md.training.type_embedding import TypeEmbeddingSettings

_GATED_TYPE = "se_a_ebd_v2"


@dataclass(frozen=True)
class SeAEbdSettings(LocalSettings):
    axis_neuron: int
    type_one_side: bool
    type_embedding: TypeEmbeddingSettings

    @classmethod
    def read(cls, section: InputSection, context: SettingsContext) -> SeAEbdSettings:
        if context.type_embedding is None:
            raise section.error(
                f"type is {context.type}, which Tenon trains only with model.type_embedding, and "
                "not in a hybrid descriptor. Add that section, or use se_e2_a or se_atten_v2."
            )
        section.refuse("env_protection", [0])
        name = _GATED_TYPE if context.type.endswith("_v2") else "se_e2_a"
        shared = cls.read_shared_keys(section, name, context.precision)
        return cls(
            **shared,
            axis_neuron=read_axis_neuron(section, shared["neuron"]),
            type_one_side=section.take("type_one_side", boolean, False),
            type_embedding=context.type_embedding,
        )

    @staticmethod
    def describe(config: SeAEbdConfig) -> dict[str, Any]:
        assert config.embedding is not None
        return {
            "type": "se_e2_a" if config.gate is None else _GATED_TYPE,
            **describe_environment(config),
            **describe_net(config.embedding),
            "axis_neuron": config.axis_neuron,
            "type_one_side": config.type_one_side,
            "type_embedding": describe_net(config.type_embedding),
        }

    @property
    def has_type_embedding(self) -> bool:
        return True

    @property
    def tebd_size(self) -> int:
        return self.type_embedding.width

    @property
    def is_trainable(self) -> bool:
        return bool(self.trainable or self.type_embedding.trainable)

    def architecture(self, num_types: int) -> dict[str, Any]:
        return super().architecture(num_types) | {"type_embedding": vars(self.type_embedding)}

    def check_types(self, type_map: Sequence[str]) -> None:
        super().check_types(type_map)
        if len(type_map) > MAX_TYPES:
            raise self.error(
                f"type is {self.type}, which takes at most {MAX_TYPES} types with a type "
                f"embedding, and the model has {len(type_map)}. Use se_atten_v2."
            )

    def initialise(self, data: DataStatistics) -> SeAEbdConfig:
        type_features, type_embedding = self.type_embedding.initialise(data.type_map)
        pair_size = self.type_embedding.width * (1 if self.type_one_side else 2)
        has_gate = self.type == _GATED_TYPE
        fields = self.environment_fields(data)
        del fields["env_protection"]
        return SeAEbdConfig(
            **fields,
            axis_neuron=self.axis_neuron,
            type_features=type_features,
            type_embedding=type_embedding,
            embedding=self.new_embeddings(1, 1 if has_gate else 1 + pair_size)[0],
            gate=self.new_embeddings(1, pair_size, first=1)[0] if has_gate else None,
            type_one_side=self.type_one_side,
        )

    def freeze(self, module: Any) -> None:
        self.freeze_layers(net for net in (module.embedding, module.gate) if net is not None)
        self.type_embedding.freeze_layers([module.type_embedding])


SETTINGS = SeAEbdSettings
