"""The settings of a type embedding, which maps each type to a trained vector."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import MLP
from tenon.md.electron_configurations import are_elements, electron_configurations
from tenon.md.layers import MLPModule
from tenon.md.training.input_parser import InputSection, boolean
from tenon.md.training.nets import NetSettings, read_net

DEFAULT_WIDTH = 8


@dataclass(frozen=True)
class TypeEmbeddingSettings(NetSettings):
    use_econf_tebd: bool
    use_tebd_bias: bool

    @property
    def width(self) -> int:
        return self.neuron[-1]

    def initialise(self, type_map: Sequence[str]) -> tuple[Array, MLP]:
        """Returns the net's input for each type, and a new net."""
        if self.use_econf_tebd and not are_elements(type_map):
            raise self.error(
                f"use_econf_tebd needs chemical symbols, and the types are {', '.join(type_map)}. "
                "Name each type after its element in model.type_map."
            )
        features = (
            electron_configurations(type_map) if self.use_econf_tebd else np.eye(len(type_map))
        )
        (net,) = self.new_embeddings(1, features.shape[1])
        if self.use_tebd_bias:
            return features, net
        layers = (dataclasses.replace(x, bias=np.zeros_like(x.bias)) for x in net.layers)
        return features, dataclasses.replace(net, layers=tuple(layers))

    def freeze_layers(self, nets: Iterable[MLPModule]) -> None:
        for net in nets:
            super().freeze_layers([net])
            for layer in () if self.use_tebd_bias else net.layers:
                layer.bias.requires_grad_(False)


def read_type_embedding(section: InputSection, precision: str) -> TypeEmbeddingSettings:
    """Reads `model.type_embedding`."""
    return TypeEmbeddingSettings(
        **vars(read_net(section, (DEFAULT_WIDTH,), precision)),
        use_econf_tebd=section.take("use_econf_tebd", boolean, False),
        use_tebd_bias=section.take("use_tebd_bias", boolean, False),
    )
