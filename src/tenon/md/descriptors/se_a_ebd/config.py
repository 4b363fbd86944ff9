"""The definition of se_e2_a with the model's `type_embedding`, and of se_a_ebd_v2.

The slots and the environment matrix `R` are those of se_e2_a, but all pairs of types share one
embedding net. For an atom of type `c` and a slot for neighbours of type `n`:

    E = type_embedding(type_features)              one row for each type
    pair = (E[n], E[c])                            only E[n] if type_one_side
    G = embedding(R[0], pair)                      without a gate
    G = embedding(R[0]) * (1 + gate(pair))         with a gate (se_a_ebd_v2)
    T = sum over slots of outer(R, G) / sum(sel)                                  (4, width)
    D = T.T @ T[:, :axis_neuron]                   followed by E[c] if concat_output_tebd

For an empty slot the gate gets zeros instead of `E[n]`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import (
    MLP,
    EmbeddingTable,
    TypedDescriptorConfig,
    check,
    check_array,
    check_environment,
)
from tenon.md.descriptors.config_mixins import TypeEmbeddingMixin

# The nets or tables of each pair of types are made when the model loads.
MAX_TYPES = 32


@dataclass(frozen=True)
class SeAEbdConfig(TypeEmbeddingMixin, TypedDescriptorConfig):
    # These are as in `SeE2aConfig`.
    axis_neuron: int
    env_mean: Array
    env_std: Array
    excluded: Array
    # Shape (types, features): the identity matrix, or each element's electron configuration.
    type_features: Array
    type_embedding: MLP
    embedding: MLP | None
    gate: MLP | None = None
    type_one_side: bool = False
    concat_output_tebd: bool = True
    # A compressed model has these instead of `embedding` and `gate`. The shape of the gate's
    # outputs is (types, types + 1, width): centre type, then neighbour type, an empty slot last.
    table: EmbeddingTable | None = None
    gate_table: Array | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        num_types = self.num_types
        expected = f"at most {MAX_TYPES} types in se_e2_a with a type embedding"
        check(num_types <= MAX_TYPES, expected, num_types)
        check_environment(self.env_mean, self.env_std, self.excluded, num_types, num_types, 4)
        num_features = len(self.type_embedding.layers[0].weight)
        check_array("the types' features", self.type_features, num_types, num_features)
        self._check_nets()
        width = self.width
        check(0 < self.axis_neuron <= width, f"an axis_neuron of 1 to {width}", self.axis_neuron)

    def _check_nets(self) -> None:
        is_compressed = self.embedding is None
        check(
            (self.table is not None) == (self.gate_table is not None) == is_compressed
            and not (is_compressed and self.gate),
            "either an embedding net, or a table and the gate's outputs",
            "neither or a mixture",
        )
        if self.embedding is None:
            shape = self.num_types, self.num_types + 1, self.width
            check_array("the gate's outputs", self.gate_table, *shape)
            return
        pair_size = self.tebd_dim * (1 if self.type_one_side else 2)
        expected = 1 if self.gate else 1 + pair_size
        inputs = len(self.embedding.layers[0].weight)
        check(inputs == expected, f"{expected} inputs to the embedding net", inputs)
        if self.gate:
            sizes = len(self.gate.layers[0].weight), len(self.gate.layers[-1].bias)
            wanted = f"a gate with {pair_size} inputs and {self.width} outputs"
            check(sizes == (pair_size, self.width), wanted, sizes)

    @property
    def name(self) -> str:
        return "se_a_ebd_v2" if self.has_gate else "se_e2_a with type_embedding"

    @property
    def types_shift_bias(self) -> bool:
        """Whether the types only add to the first layer's bias, as if each pair had a net."""
        return self.embedding is not None and not (self.gate or self.embedding.layers[0].skip)

    @property
    def has_nets(self) -> bool:
        return self.embedding is not None

    def reorder_types(self, order: Sequence[int]) -> Self:
        pairs = np.ix_(order, order)
        gates = self.gate_table
        return dataclasses.replace(
            self,
            sel=tuple(self.sel[index] for index in order),
            env_mean=self.env_mean[pairs],
            env_std=self.env_std[pairs],
            excluded=self.excluded[pairs],
            type_features=self.type_features[list(order)],
            gate_table=None if gates is None else gates[np.ix_(order, [*order, len(order)])],
        )
