"""The fitting nets as a module, which maps descriptors to atoms' energies."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

import tenon as tn
from tenon import nn
from tenon.core.dtypes import as_dtype
from tenon.core.tensor import Tensor
from tenon.md.blocks import Block, TypedBlock
from tenon.md.config import FittingConfig
from tenon.md.layers import MLPModule


def _run_without_last_bias(net: MLPModule, inputs: list[Tensor]) -> Tensor:
    x = tn.cat(inputs, 1) if len(inputs) > 1 else inputs[0]
    *hidden, last = net.layers
    for layer in hidden:
        x = layer(x, net.activation)
    weight: Tensor = last.weight
    return (x @ weight).squeeze(1).double()


class Fitting(nn.Module):
    """Computes what `FittingConfig` defines. Energies are float64, whatever the precision."""

    def __init__(self, config: FittingConfig, precision: str) -> None:
        super().__init__()
        self._config = config
        self.dtype = dtype = as_dtype(precision)
        # The last bias is float64, since at hundreds of eV float32 resolves only 1e-5 eV.
        self.nets: Any = nn.ModuleList(MLPModule(net, dtype, tn.float64) for net in config.nets)
        self._parameter_mean = tn.tensor(config.parameter_mean)
        self._parameter_scale = tn.tensor(config.parameter_scale)
        self._case_embedding = tn.tensor(config.case_embedding[None], dtype)
        self._energy_bias = tn.tensor(config.energy_bias)
        self._subtracts_vacuum = tn.tensor(np.array(config.subtracts_vacuum, bool))
        types = np.arange(len(config.energy_bias))
        self._is_excluded = tn.tensor(np.isin(types, config.excluded_types))

    def to_config(self) -> FittingConfig:
        return dataclasses.replace(self._config, nets=tuple(net.to_config() for net in self.nets))

    def forward(self, block: Block, descriptors: Tensor, parameters: Tensor | None) -> Tensor:
        config = self._config
        inputs = [descriptors]
        if parameters is not None:
            normalised = (parameters - self._parameter_mean) * self._parameter_scale
            inputs.append(normalised.to(self.dtype))
        if len(config.case_embedding):
            inputs.append(self._case_embedding.expand(descriptors.shape[0], -1))
        if isinstance(block, TypedBlock):
            return self._energies_of_type(block.atom_type, inputs)
        types = block.atom_types.long()
        if len(self.nets) == 1:
            return self._energies_of_mixed_types(types, inputs)
        energies = tn.zeros(descriptors.shape[0], dtype=tn.float64)
        for atom_type in range(len(self.nets)):
            rows = (types == atom_type).nonzero()[:, 0]
            of_type = self._energies_of_type(atom_type, [x.index_select(0, rows) for x in inputs])
            energies = energies.index_add(0, rows, of_type)
        return energies

    def _energies_of_type(self, atom_type: int, inputs: list[Tensor]) -> Tensor:
        config = self._config
        net = self.nets[atom_type % len(self.nets)]
        bias = float(config.energy_bias[atom_type])
        outputs = _run_without_last_bias(net, inputs)
        if atom_type in config.excluded_types:
            return outputs * 0 + bias
        if config.subtracts_vacuum[atom_type]:
            return outputs - self._vacuum_outputs(net, inputs) + bias
        last_bias: Tensor = net.layers[-1].bias
        return outputs + (last_bias + bias)

    def _energies_of_mixed_types(self, types: Tensor, inputs: list[Tensor]) -> Tensor:
        config = self._config
        net = self.nets[0]
        offset = net.layers[-1].bias
        if any(config.subtracts_vacuum):
            vacuum = self._vacuum_outputs(net, inputs)
            offset = tn.where(self._subtracts_vacuum[types], -vacuum, offset)
        outputs: Tensor = _run_without_last_bias(net, inputs) + offset
        if config.excluded_types:
            outputs = tn.where(self._is_excluded[types], 0.0, outputs)
        return outputs + self._energy_bias[types]

    def _vacuum_outputs(self, net: MLPModule, inputs: list[Tensor]) -> Tensor:
        """Returns the net's outputs for a zero descriptor. The last bias cancels against them."""
        descriptors, *others = inputs
        num_zeros = descriptors.shape[1] - self._config.num_kept_in_vacuum
        if self._config.num_kept_in_vacuum:
            others.insert(0, descriptors[:, num_zeros:])
        zeros = tn.zeros(descriptors.shape[0] if others else 1, num_zeros, dtype=self.dtype)
        return _run_without_last_bias(net, [zeros, *others])
