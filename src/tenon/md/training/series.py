"""Speeds up training by replacing the embedding nets with series, refitted for each batch.

A net has one scalar input, and a batch has tens of thousands of neighbours. With a series that
matches it to rounding error, the net runs only at the series' nodes. Autograd differentiates
through the coefficients to the weights.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.tensor import Tensor
from tenon.md.geometry import environment_matrix
from tenon.md.network import PotentialNetwork
from tenon.md.series import NUM_TERMS, interpolate

# The cost model. These count the passes, forward and backward, that one training step makes through
# a net at each neighbour, through a net at each node, and through the coefficients for each atom.
_PASSES_PER_NEIGHBOUR = 11
_PASSES_PER_NODE = 8
_MATMUL_PASSES = 6
# The cost of the many small ops in one net's series, counted in multiplications.
_OVERHEAD_PER_NET = 3e6

# One tensor for each net, with a row for each piece: neighbour type, lower bound, upper bound.
Pieces = Sequence[Tensor]


class SeriesNetwork(PotentialNetwork):
    """A network that can compute its embeddings from series of its current weights."""

    def predict(self, pieces: Pieces | None, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Calls `forward` with series on `pieces`, or with the nets if `pieces` is None."""
        pieces = pieces or ()
        types = len(self.sel)
        try:
            for first in range(0, len(pieces), types):
                nets = range(first, first + types)
                group = tn.cat([pieces[net] for net in nets])
                coefficients = tn.cat(
                    [
                        interpolate(self.embeddings[net].embed_in_float64, pieces[net][:, 1:])
                        for net in nets
                    ]
                )
                self.series.append(self.make_series(group, coefficients))
            return self.forward(*inputs)
        finally:
            self.series.clear()

    def choose_pieces(self, coord: Array, box: Array | None, types: Array) -> Pieces | None:
        """Chooses pieces on which the series match the nets for these frames.

        Returns None if the nets are not smooth, or if running them directly is cheaper. A net gets
        at least two pieces, since a dimension of size 1 would cause another trace.
        """
        config = self._config
        num_nets = len(self.embeddings)
        if not self.has_smooth_embeddings:
            return None
        env = environment_matrix(coord, box, types, config.rcut, config.rcut_smth, config.sel)
        radial = env[..., 0]
        weights = sum(layer.weight.size for layer in config.embeddings[0].layers)
        rows = len(coord) * len(types) * len(config.sel) / num_nets
        piece_cost = NUM_TERMS * (
            _PASSES_PER_NODE * weights + _MATMUL_PASSES * 4 * rows * config.width
        )
        direct_cost = _PASSES_PER_NEIGHBOUR * weights * np.count_nonzero(radial)
        remaining = int((direct_cost - num_nets * _OVERHEAD_PER_NET) / piece_cost)
        pieces: list[Tensor] = []
        for net, (lower, upper) in enumerate(self.input_ranges(self._max_radial(radial, types))):
            # Each later net needs at least two pieces.
            max_pieces = remaining - 2 * (num_nets - net - 1)
            if max_pieces < 2:
                return None
            found = self.find_pieces(net, lower, upper, max_pieces)
            if not len(found) or found[-1, 2] < upper:
                return None
            pieces.append(tn.tensor(found))
            remaining -= len(found)
        return pieces

    def _max_radial(self, radial: Array, types: Array) -> Array:
        """Returns the largest value of `radial` for each centre type and neighbour type."""
        count = len(self.sel)
        max_radial = np.zeros((count, count))
        for atom_type in range(count):
            by_slot = radial[:, types == atom_type].max((0, 1), initial=0)
            sections = np.split(by_slot, np.cumsum(self.sel[:-1], dtype=int))
            max_radial[atom_type] = [section.max(initial=0) for section in sections]
        return max_radial
