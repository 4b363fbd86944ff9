"""The descriptor as a module. It runs as se_e2_a, whose nets are views of the shared ones."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.dtypes import as_dtype
from tenon.core.tensor import Tensor
from tenon.md import references
from tenon.md.blocks import TypedBlock
from tenon.md.descriptors.base import Acceleration, Descriptor
from tenon.md.descriptors.embeddings import Embeddings, Pieces
from tenon.md.descriptors.se_a_ebd.config import SeAEbdConfig
from tenon.md.descriptors.se_a_ebd.untied import type_pairs, untie
from tenon.md.descriptors.se_e2_a.module import SeE2a
from tenon.md.layers import MLPModule


class _PairNet:
    """The embedding of one pair of types, with what `Embeddings` uses of an `MLPModule`."""

    def __init__(self, owner: SeAEbd, centre: int, neighbour: int) -> None:
        self._owner = owner
        self._pair = centre, neighbour
        self._net: MLPModule = owner.embedding
        self.layers = self._net.layers
        self.activation = self._net.activation
        self.is_smooth = self._net.is_smooth

    def flat_weights(self) -> Tensor:
        """Returns the weights with the types folded into the first bias."""
        first = self.layers[0]
        bias = first.bias + (self._owner.pair_features(*self._pair) @ first.weight[1:])[0]
        rest = self._net.flat_weights()[first.weight.numel() + len(bias) :]
        return tn.cat([first.weight[0], bias, rest])

    def embed_in_float64(self, x: Tensor) -> Tensor:
        if self._owner.gate is not None:
            return self._net.embed_in_float64(x) * (self._owner.gate_outputs(*self._pair) + 1)
        features = self._owner.pair_features(*self._pair)[0].double().expand(*x.shape[:-1], -1)
        return self._net.embed_in_float64(tn.cat([x, features], -1))


class _TiedEmbeddings(Embeddings):
    def __init__(self, owner: SeAEbd, config: SeAEbdConfig, precision: str) -> None:
        super().__init__(untie(config).embeddings, (), config.sel, precision)
        self._untied = super().to_config()
        self._is_fused = config.types_shift_bias
        del self.nets
        self.nets = [_PairNet(owner, *pair) for pair in type_pairs(config)]

    def to_config(self) -> Any:
        """Returns nets of the right shape, which tables of these embeddings never evaluate."""
        return self._untied

    def forward(self, atom_type: int, env: Tensor, counts: Tensor) -> Tensor:
        if self.series or self._is_fused:
            return super().forward(atom_type, env, counts)
        groups = self._groups()
        sections = zip(groups[atom_type % len(groups)], env.split(list(self.sel), 1), strict=True)
        embedded = [self.nets[net].embed_in_float64(x[..., :1].double()) for net, x in sections]
        return env.transpose(1, 2) @ tn.cat(embedded, 1).to(self.dtype) / sum(self.sel)


class SeAEbd(Descriptor):
    """se_e2_a with a type embedding. It runs on an se_e2_a module, which `untied` may supply."""

    def __init__(self, config: SeAEbdConfig, precision: str, untied: SeE2a | None = None) -> None:
        super().__init__()
        self._config = config
        self._precision = precision
        self.dtype = dtype = as_dtype(precision)
        self.type_embedding = MLPModule(config.type_embedding, dtype)
        self.embedding: Any = config.embedding and MLPModule(config.embedding, dtype)
        self.gate: Any = config.gate and MLPModule(config.gate, dtype)
        self._type_features = tn.tensor(config.type_features, dtype)
        if untied is None:
            tied = _TiedEmbeddings(self, config, precision) if config.has_nets else None
            untied = SeE2a(untie(config), precision, tied)
        self.untied = untied
        self.is_tabulated = untied.is_tabulated
        # Empty slots have rows of zeros, and so need no gate of their own, if the mean is zero.
        self._gates_empty_slots = config.has_gate and bool(config.env_mean.any())

    def to_config(self) -> SeAEbdConfig:
        return dataclasses.replace(
            self._config,
            type_embedding=self.type_embedding.to_config(),
            embedding=self.embedding and self.embedding.to_config(),
            gate=self.gate and self.gate.to_config(),
        )

    def _type_vector(self, atom_type: int) -> Tensor:
        """Returns a (1, tebd_dim) tensor. The type after the last one stands for an empty slot."""
        if atom_type == self._config.num_types:
            return tn.zeros(1, self._config.tebd_dim, dtype=self.dtype)
        vector: Tensor = self.type_embedding(self._type_features[atom_type : atom_type + 1])
        return vector

    def pair_features(self, centre: int, neighbour: int) -> Tensor:
        if self._config.type_one_side:
            return self._type_vector(neighbour)
        return tn.cat([self._type_vector(neighbour), self._type_vector(centre)], 1)

    def gate_outputs(self, centre: int, neighbour: int) -> Tensor:
        """Returns a float64 tensor of shape (width,)."""
        if self._config.gate_table is not None:
            return tn.tensor(self._config.gate_table[centre, neighbour])
        outputs: Tensor = self.gate(self.pair_features(centre, neighbour))
        return outputs[0].double()

    def _radial_embedding(self, x: Tensor) -> Tensor:
        table = self._config.table
        if table is None:
            return self.embedding.embed_in_float64(x)  # type: ignore[no-any-return]
        coefficients = tn.tensor(table.coefficients)
        return references.evaluate_table(x, coefficients, table.bounds)

    def _regate_empty_slots(self, block: TypedBlock) -> Tensor:
        """Returns what changes in T if empty slots get their own gate instead of their type's."""
        config, centre = self._config, block.atom_type
        rows = tn.tensor(-config.env_mean[centre] / config.env_std[centre])
        gates = tn.stack([self.gate_outputs(centre, n) for n in range(config.num_types + 1)])
        embedded = self._radial_embedding(rows[:, :1]) * (gates[-1] - gates[:-1])
        changes = (rows.unsqueeze(2) * embedded.unsqueeze(1)).flatten(1) / sum(config.sel)
        num_empty = (tn.tensor(config.sel, tn.float64) - block.counts.double()).clamp(min=0)
        return (num_empty @ changes).unflatten(1, (4, config.width)).to(self.dtype)

    def forward(self, block: TypedBlock) -> Tensor:
        config, untied = self._config, self.untied
        mean: Tensor = untied.embeddings(block.atom_type, untied.environment(block), block.counts)
        if self._gates_empty_slots:
            mean = mean + self._regate_empty_slots(block)
        descriptor = untied.assemble(mean)
        if not config.concat_output_tebd:
            return descriptor
        vector = self._type_vector(block.atom_type)
        return tn.cat([descriptor, vector.expand(descriptor.shape[0], -1)], 1)

    def accelerate(self, options: Acceleration) -> SeAEbd | None:
        may_narrow = options.may_narrow and not self._gates_empty_slots
        untied = self.untied.accelerate(options._replace(may_narrow=may_narrow))
        return None if untied is None else SeAEbd(self.to_config(), self._precision, untied)

    def uncovered_rows(self, block: TypedBlock) -> Tensor:
        return self.untied.uncovered_rows(block)

    def fold_weight(self, atom_type: int | None, weight: Array) -> Array:
        size = self._config.width * self._config.axis_neuron
        return np.concatenate([self.untied.fold_weight(atom_type, weight[:size]), weight[size:]])

    def plan_batch(self, blocks: Sequence[TypedBlock]) -> Pieces | None:
        return self.untied.plan_batch(blocks)

    def following_plan(self, plan: Pieces | None) -> contextlib.AbstractContextManager[None]:
        return self.untied.following_plan(plan)
