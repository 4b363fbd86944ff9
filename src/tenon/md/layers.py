"""The modules of the dense nets that descriptors and fitting nets are made of."""

from __future__ import annotations

from typing import Any

import numpy as np

import tenon as tn
from tenon import nn
from tenon.core.arrays import Array
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor
from tenon.md import references
from tenon.md.config import MLP, DenseLayer

_NON_SMOOTH_ACTIVATIONS = ("relu", "relu6")


def to_numpy(x: Tensor) -> Array:
    return x.detach().numpy().astype(np.float64)


class DenseModule(nn.Module):
    def __init__(self, layer: DenseLayer, dtype: DType, bias_dtype: DType | None = None) -> None:
        super().__init__()
        self.weight = nn.Parameter(tn.tensor(layer.weight, dtype).contiguous())
        self.bias = nn.Parameter(tn.tensor(layer.bias, bias_dtype or dtype))
        timestep = layer.timestep
        self.timestep = None if timestep is None else nn.Parameter(tn.tensor(timestep, dtype))
        self.skip = layer.skip

    def to_config(self) -> DenseLayer:
        timestep = None if self.timestep is None else to_numpy(self.timestep)
        return DenseLayer(to_numpy(self.weight), to_numpy(self.bias), timestep, self.skip)

    def forward(self, x: Tensor, activation: str = "none") -> Tensor:
        return references.dense_layer(
            x, self.weight, self.bias, self.timestep, self.skip, activation
        )


class MLPModule(nn.Module):
    """An embedding or fitting net. `last_bias_dtype` is the dtype of the last layer's bias."""

    def __init__(self, net: MLP, dtype: DType, last_bias_dtype: DType | None = None) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(
            DenseModule(layer, dtype, last_bias_dtype if layer is net.layers[-1] else dtype)
            for layer in net.layers
        )
        self.activation = net.activation

    @property
    def is_smooth(self) -> bool:
        return self.activation not in _NON_SMOOTH_ACTIVATIONS

    def to_config(self) -> MLP:
        return MLP(tuple(layer.to_config() for layer in self.layers), self.activation)

    def flat_weights(self) -> Tensor:
        """Returns the weights as `embed` takes them: each layer's matrix, bias and timestep."""
        parts = []
        for layer in self.layers:
            timestep = tn.ones_like(layer.bias) if layer.timestep is None else layer.timestep
            parts += [layer.weight.flatten(), layer.bias, timestep]
        return tn.cat(parts)

    def embed_in_float64(self, x: Tensor) -> Tensor:
        """Evaluates an embedding net in plain ops and in float64, as series need it."""
        for layer in self.layers:
            timestep = None if layer.timestep is None else layer.timestep.double()
            weights = layer.weight.double(), layer.bias.double(), timestep
            x = references.dense_layer(x, *weights, layer.skip, self.activation)
        return x

    def forward(self, x: Tensor) -> Tensor:
        """Evaluates an embedding net in plain ops, in the dtype of its weights."""
        for layer in self.layers:
            x = layer(x, self.activation)
        return x
