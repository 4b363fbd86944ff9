"""Runs a potential on tables, falling back to its nets for atoms outside the tables' range."""

from __future__ import annotations

import dataclasses

import numpy as np

import tenon as tn
from tenon.core.tensor import Tensor
from tenon.md.config import PotentialConfig
from tenon.md.network import PotentialNetwork
from tenon.md.tables import compress


class TabulatedNetwork:
    """Pairs a network with its compressed form.

    It uses the config's tables if there are any, and otherwise builds them.
    """

    def __init__(self, exact: PotentialNetwork, config: PotentialConfig) -> None:
        table_config = (
            dataclasses.replace(config, embeddings=()) if config.tables else compress(config)
        )
        compressed = PotentialNetwork(table_config).requires_grad_(False)
        if config.tables:
            compressed.fittings = exact.fittings
        self.exact = exact
        self.compressed = compressed
        # For each centre type (or for all at once): the lower and upper limit of each slot's table.
        ranges = np.array([(table.lower, table.limit) for table in table_config.tables])
        by_slot = (
            ranges.reshape(-1, len(table_config.sel), 2)
            .repeat(table_config.sel, 1)
            .transpose(0, 2, 1)
        )
        self._ranges = [
            [tn.tensor(bound, exact.dtype).contiguous() for bound in row] for row in by_slot
        ]

    def pair_gradients(
        self, atom_type: int, vectors: Tensor, counts: Tensor, parameters: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Like `PotentialNetwork.pair_gradients`.

        An atom's result is independent of the other rows.
        """
        energies, gradients = self.compressed.pair_gradients(atom_type, vectors, counts, parameters)
        radial = self.compressed.environment(atom_type, vectors, counts)[..., 0]
        lower, limit = self._ranges[atom_type % len(self._ranges)]
        outside = ((radial < lower) | (radial > limit)).any(1).nonzero()[:, 0]
        outside_parameters = None if parameters is None else parameters[outside]
        exact_energies, exact_gradients = self.exact.pair_gradients(
            atom_type, vectors[outside], counts[outside], outside_parameters
        )
        return (
            energies.index_copy(0, outside, exact_energies),
            gradients.index_copy(0, outside, exact_gradients),
        )
