"""The definition of the se_e2_a descriptor.

An atom of type `c` has `sel[n]` slots for neighbours of type `n`, which are filled with the nearest
atoms of that type within `rcut`. With `q = r + env_protection` and `s = switch(r) / q`, a filled
slot's row of the environment matrix is `(s, s x / q, s y / q, s z / q)`, and an empty slot's row is
zero. Then:

    R = (row - env_mean[c, n]) / env_std[c, n]     zero for a filled slot if excluded[c, n]
    T = sum over slots of outer(R, embedding(R[0])) / sum(sel)                    (4, width)
    D = T.T @ T[:, :axis_neuron]                   the descriptor:      (width, axis_neuron)
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import (
    MLP,
    EmbeddingTable,
    TypedDescriptorConfig,
    check,
    check_environment,
    check_protection,
)
from tenon.md.descriptors.config_mixins import ScalarEmbeddingsMixin

T = TypeVar("T")


def reorder_embeddings(embeddings: Sequence[T], order: Sequence[int]) -> tuple[T, ...]:
    """Reorders the types of nets or tables, which are for each type or for each pair of types."""
    if not embeddings:
        return ()
    by_pair = np.arange(len(embeddings)).reshape(-1, len(order))[:, order]
    indices = by_pair[list(order)] if len(by_pair) > 1 else by_pair
    return tuple(embeddings[index] for index in indices.ravel().tolist())


@dataclass(frozen=True)
class SeE2aConfig(ScalarEmbeddingsMixin, TypedDescriptorConfig):
    axis_neuron: int
    # These normalise the environment matrix (DeePMD-kit's `davg` and `dstd`). Their shape is
    # (types, types, 4), indexed by the centre atom's type and then the neighbour's.
    env_mean: Array
    env_std: Array
    # Shape (types, types), of bool: the pairs in `exclude_types`.
    excluded: Array
    # There is one embedding net for each neighbour type (`type_one_side`), or one for each pair of
    # types, at index `centre * types + neighbour`. A compressed model has `tables` instead of the
    # nets or beside them, in either of these two arrangements.
    embeddings: tuple[MLP, ...]
    tables: tuple[EmbeddingTable, ...] = ()
    env_protection: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_protection(self.env_protection)
        num_types = len(self.sel)
        check_environment(self.env_mean, self.env_std, self.excluded, num_types, num_types, 4)
        counts = {len(self.embeddings), len(self.tables)} - {0}
        check(
            counts and counts <= {num_types, num_types**2},
            f"an embedding for each type ({num_types}) or for each pair of types ({num_types**2})",
            f"{len(self.embeddings)} nets and {len(self.tables)} tables",
        )
        self._check_embedding_shapes()
        width = self.width
        check(0 < self.axis_neuron <= width, f"an axis_neuron of 1 to {width}", self.axis_neuron)

    @property
    def name(self) -> str:
        return "se_e2_a"

    @property
    def output_size(self) -> int:
        return self.width * self.axis_neuron

    def reorder_types(self, order: Sequence[int]) -> Self:
        pairs = np.ix_(order, order)
        return dataclasses.replace(
            self,
            sel=tuple(self.sel[index] for index in order),
            env_mean=self.env_mean[pairs],
            env_std=self.env_std[pairs],
            excluded=self.excluded[pairs],
            embeddings=reorder_embeddings(self.embeddings, order),
            tables=reorder_embeddings(self.tables, order),
        )
