"""The se_e2_a descriptor as a module. `references.py` has its fused ops in plain ops."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.dtypes import as_dtype
from tenon.core.tensor import Tensor
from tenon.md.blocks import TypedBlock
from tenon.md.descriptors import low_rank, symmetric
from tenon.md.descriptors.base import Acceleration, Descriptor
from tenon.md.descriptors.embeddings import MAX_UNCOVERED_SHARE, MIN_DISTANCE, Embeddings, Pieces
from tenon.md.descriptors.environment import typed_environment
from tenon.md.descriptors.se_e2_a.config import SeE2aConfig


class SeE2a(Descriptor):
    """The se_e2_a descriptor. If `embeddings` is given, it replaces the config's nets."""

    def __init__(
        self, config: SeE2aConfig, precision: str, embeddings: Embeddings | None = None
    ) -> None:
        super().__init__()
        self._config = config
        self.dtype = dtype = as_dtype(precision)
        if embeddings is None:
            embeddings = Embeddings(config.embeddings, config.tables, config.sel, precision)
        self.embeddings = embeddings
        self.is_tabulated = embeddings.is_tabulated
        self._env_statistics = tn.tensor(config.env_mean, dtype), tn.tensor(config.env_std, dtype)

    def to_config(self) -> SeE2aConfig:
        return dataclasses.replace(self._config, embeddings=self.embeddings.to_config())

    def environment(self, block: TypedBlock) -> Tensor:
        """Returns the normalised environment matrix."""
        return typed_environment(block, self._config, *self._env_statistics)

    def forward(self, block: TypedBlock) -> Tensor:
        return self.assemble(
            self.embeddings(block.atom_type, self.environment(block), block.counts)
        )

    def assemble(self, mean: Tensor) -> Tensor:
        """Returns the descriptors, given T, in the form that `fold_weight` expects."""
        if self.embeddings.bases:
            return symmetric.descriptor(mean, self._config.axis_neuron)
        return (mean.transpose(1, 2) @ mean[:, :, : self._config.axis_neuron]).flatten(1)

    def _input_ranges(self, *extremes: Array) -> Array:
        """Returns the lower and upper bound of each embedding net's input, of shape (nets, 2).

        The bounds include the `extremes`, each given for every centre type and neighbour type.
        """
        # They also include the inputs for an empty slot and for an excluded neighbour, which is 0.
        # The margin of 1e-3 allows for rounding.
        ends = np.stack([self._normalise(0.0), *extremes]).reshape(-1, len(self.embeddings.nets))
        return np.stack([ends.min(0, initial=0) - 1e-3, ends.max(0, initial=0) + 1e-3], 1)

    def _normalise(self, radial: Array | float) -> Array:
        return (radial - self._config.env_mean[..., 0]) / self._config.env_std[..., 0]

    def accelerate(self, options: Acceleration) -> SeE2a | None:
        config = self._config
        if not config.embeddings:
            return None
        has_neighbours = ~config.excluded & (np.array(config.sel) > 0)
        wanted, needed = (
            self._input_ranges(self._normalise(has_neighbours / distance))
            for distance in (MIN_DISTANCE, max(MAX_UNCOVERED_SHARE * config.rcut, MIN_DISTANCE))
        )
        tables = self.embeddings.accelerate(options, wanted, needed, config.axis_neuron)
        return None if tables is None else SeE2a(config, tables.precision, tables)

    def uncovered_rows(self, block: TypedBlock) -> Tensor:
        return self.embeddings.uncovered_rows(block.atom_type, self.environment(block)[..., 0])

    def fold_weight(self, atom_type: int | None, weight: Array) -> Array:
        bases = self.embeddings.bases
        if not bases:
            return weight
        basis = bases[(atom_type or 0) % len(bases)]
        axis_neuron = self._config.axis_neuron
        narrowed = low_rank.fold_basis(weight, basis, axis_neuron)
        return symmetric.fold_weight(narrowed, basis.shape[1], axis_neuron)

    def plan_batch(self, blocks: Sequence[TypedBlock]) -> Pieces | None:
        sel = self._config.sel
        lowest, highest = np.zeros((2, len(sel), len(sel)))
        num_atoms = num_neighbours = 0
        for block in blocks:
            inputs = self.environment(block).numpy()[..., 0]
            for neighbour, section in enumerate(
                np.split(inputs, np.cumsum(sel[:-1], dtype=int), 1)
            ):
                pair = block.atom_type, neighbour
                lowest[pair] = section.min(initial=lowest[pair])
                highest[pair] = section.max(initial=highest[pair])
            num_atoms += len(inputs)
            num_neighbours += int(np.minimum(block.counts.numpy(), sel).sum())
        ranges = self._input_ranges(lowest, highest)
        return self.embeddings.choose_pieces(ranges, num_atoms, num_neighbours)

    def following_plan(self, plan: Pieces | None) -> contextlib.AbstractContextManager[None]:
        return self.embeddings.on_series(plan)
