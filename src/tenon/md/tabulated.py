"""A network that runs on tables, and on its nets for the atoms that the tables do not cover."""

from __future__ import annotations

import dataclasses

import numpy as np

import tenon as tn
from tenon.core.tensor import Tensor
from tenon.md.config import PotentialConfig
from tenon.md.network import PotentialNetwork
from tenon.md.tables import compress


class TabulatedNetwork:
    """It takes the description's own tables if it has any, and else makes them."""

    def __init__(self, exact: PotentialNetwork, config: PotentialConfig) -> None:
        own = dataclasses.replace(config, embeddings=()) if config.tables else compress(config)
        tabled = PotentialNetwork(own).requires_grad_(False)
        if config.tables:
            tabled.fittings = exact.fittings
        self.parts = exact, tabled
        ends = np.array([(table.lower, table.limit) for table in own.tables])
        by_slot = ends.reshape(-1, len(own.sel), 2).repeat(own.sel, 1).transpose(0, 2, 1)
        self._ends = [[tn.tensor(end, exact.dtype).contiguous() for end in row] for row in by_slot]

    def pair_gradients(
        self, kind: int, vectors: Tensor, counts: Tensor, parameters: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """As `PotentialNetwork`'s. An atom's result does not depend on the other rows."""
        exact, tabled = self.parts
        energies, pairs = tabled.pair_gradients(kind, vectors, counts, parameters)
        x = tabled.environment(kind, vectors, counts)[..., 0]
        lower, limit = self._ends[kind % len(self._ends)]
        rows = ((x < lower) | (x > limit)).any(1).nonzero()[:, 0]
        rest = None if parameters is None else parameters[rows]
        own = exact.pair_gradients(kind, vectors[rows], counts[rows], rest)
        return energies.index_copy(0, rows, own[0]), pairs.index_copy(0, rows, own[1])
