"""The definition of the se_e2_r descriptor, as plain arrays.

An atom of type `c` has `sel[n]` slots for neighbours of type `n`. A filled slot has
`s = switch(r) / (r + env_protection)`, and an empty slot has `s = 0`. Then:

    x = (s - env_mean[c, n]) / env_std[c, n]       zero for a filled slot if excluded[c, n]
    D = sum over slots of embedding(x) / sum(sel) / 5                             (width,)

DeePMD-kit's TensorFlow backend leaves the slots of an excluded type out of the sum instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import (
    MLP,
    EmbeddingTable,
    TypedDescriptorConfig,
    check_array,
)
from tenon.md.descriptors.config_mixins import ScalarEmbeddingsMixin
from tenon.md.descriptors.se_e2_a.config import SeE2aConfig

SCALE = 1 / 5


@dataclass(frozen=True)
class SeE2RConfig(ScalarEmbeddingsMixin, TypedDescriptorConfig):
    """The fields are those of `SeE2aConfig`, with only the first column of the statistics."""

    # Shape (types, types), indexed by the centre atom's type and then the neighbour's.
    env_mean: Array
    env_std: Array
    excluded: Array
    embeddings: tuple[MLP, ...]
    tables: tuple[EmbeddingTable, ...] = ()
    env_protection: float = 0.0
    tensorflow_form: bool = False

    def __post_init__(self) -> None:
        shape = self.num_types, self.num_types
        check_array("the environment's mean", self.env_mean, *shape)
        check_array("the environment's standard deviation", self.env_std, *shape)
        # That config checks the other fields.
        self.to_se_e2_a()

    def to_se_e2_a(self) -> SeE2aConfig:
        """Returns an se_e2_a descriptor whose embedding nets get the same inputs."""
        padding = [(0, 0), (0, 0), (0, 3)]
        return SeE2aConfig(
            rcut=self.rcut,
            rcut_smth=self.rcut_smth,
            sel=self.sel,
            axis_neuron=1,
            env_mean=np.pad(self.env_mean[..., None], padding),
            env_std=np.pad(self.env_std[..., None], padding, constant_values=1),
            excluded=self.excluded,
            embeddings=self.embeddings,
            tables=self.tables,
            env_protection=self.env_protection,
        )

    @classmethod
    def from_se_e2_a(cls, config: SeE2aConfig, tensorflow_form: bool = False) -> Self:
        return cls(
            rcut=config.rcut,
            rcut_smth=config.rcut_smth,
            sel=config.sel,
            env_mean=config.env_mean[..., 0].copy(),
            env_std=config.env_std[..., 0].copy(),
            excluded=config.excluded,
            embeddings=config.embeddings,
            tables=config.tables,
            env_protection=config.env_protection,
            tensorflow_form=tensorflow_form,
        )

    @property
    def omits_excluded(self) -> bool:
        """Whether excluded slots add nothing. Only TensorFlow has a net for each pair of types."""
        return self.tensorflow_form or len(self.embeddings or self.tables) > self.num_types

    @property
    def name(self) -> str:
        return "se_e2_r"

    @property
    def output_size(self) -> int:
        return self.width

    def reorder_types(self, order: Sequence[int]) -> Self:
        return self.from_se_e2_a(self.to_se_e2_a().reorder_types(order), self.tensorflow_form)
