"""Speeds up training by replacing the embedding nets with Chebyshev series, refitted each batch.

A net has one scalar input, and a batch has tens of thousands of neighbours. The input's range is
split into a few pieces, on each of which a series matches the net to rounding error. The net then
runs only at the pieces' Chebyshev nodes, and the `moments` op sums the polynomials over the
neighbours. A matmul combines the two, and autograd differentiates through it to the weights.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.tensor import Tensor
from tenon.md import references
from tenon.md.geometry import environment_matrix
from tenon.md.network import PotentialNetwork
from tenon.md.training.moments import NUM_TERMS, Moments

_NODES = chebyshev.chebpts2(NUM_TERMS)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, NUM_TERMS - 1))
# A series has converged if its last terms are below this, relative to the net's largest output.
_TOLERANCES = {"float64": 1e-12, "float32": 1e-8}
_NON_SMOOTH_ACTIVATIONS = ("relu", "relu6")
# The cost model. These count the passes, forward and backward, that one training step makes through
# a net at each neighbour, through a net at each node, and through the matmul.
_PASSES_PER_NEIGHBOUR = 11
_PASSES_PER_NODE = 8
_MATMUL_PASSES = 6
# The cost of the many small ops in one net's series, counted in multiplications.
_OVERHEAD_PER_NET = 3e6

# One tensor for each net, with a row for each piece: neighbour type, lower bound, upper bound.
Pieces = Sequence[Tensor]


class SeriesNetwork(PotentialNetwork):
    """A network that can compute its embeddings from Chebyshev series."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._nodes = tn.tensor((1 + _NODES) / 2)
        self._to_series = tn.tensor(_TO_SERIES)
        self._series: list[tuple[Tensor, Tensor]] = []

    def predict(self, pieces: Pieces | None, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Calls `forward` with series on `pieces`, or with the nets if `pieces` is None."""
        types = len(self._config.sel)
        series = [self._fit_series(net, net_pieces) for net, net_pieces in enumerate(pieces or ())]
        for first in range(0, len(series), types):
            coefficients = tn.cat(series[first : first + types]).flatten(0, 1).to(self.dtype)
            self._series.append((tn.cat((pieces or ())[first : first + types]), coefficients))
        try:
            return self.forward(*inputs)
        finally:
            self._series.clear()

    def _embedding_mean(self, atom_type: int, env: Tensor, counts: Tensor) -> Tensor:
        if not self._series:
            return super()._embedding_mean(atom_type, env, counts)
        pieces, coefficients = self._series[atom_type % len(self._series)]
        moments: Tensor = Moments.apply(env, pieces, self._config.sel)
        return moments.flatten(2) @ coefficients

    def _fit_series(self, net_index: int, pieces: Tensor) -> Tensor:
        """Returns the float64 coefficients of a net's series, of shape (pieces, terms, width)."""
        lower, upper = pieces[:, 1:2], pieces[:, 2:]
        net = self.embeddings[net_index]
        x = (lower + (upper - lower) * self._nodes).unsqueeze(-1)
        for layer in net.layers:
            timestep = None if layer.timestep is None else layer.timestep.double()
            weights = layer.weight.double(), layer.bias.double(), timestep
            x = references.dense_layer(x, *weights, layer.skip, net.activation)
        return self._to_series @ x

    @tn.no_grad()
    def choose_pieces(self, coord: Array, box: Array | None, types: Array) -> Pieces | None:
        """Chooses pieces on which the series match the nets for these frames.

        Returns None if the nets are not smooth, or if running them directly is cheaper.
        """
        config = self._config
        num_nets = len(self.embeddings)
        if self.embeddings[0].activation in _NON_SMOOTH_ACTIVATIONS:
            return None
        env = environment_matrix(coord, box, types, config.rcut, config.rcut_smth, config.sel)
        radial = env[..., 0]
        weights = sum(layer.weight.size for layer in config.embeddings[0].layers)
        rows = len(coord) * len(types) * len(config.sel) / num_nets
        piece_cost = NUM_TERMS * (
            _PASSES_PER_NODE * weights + _MATMUL_PASSES * 4 * rows * config.width
        )
        direct_cost = _PASSES_PER_NEIGHBOUR * weights * np.count_nonzero(radial)
        max_pieces = (direct_cost - num_nets * _OVERHEAD_PER_NET) / piece_cost
        pieces: list[Tensor] = []
        for net, (lower, upper) in enumerate(self._input_ranges(radial, types)):
            # Each remaining net needs at least two pieces.
            net_pieces = self._bisect(net, lower, upper, max_pieces - 2 * (num_nets - net - 1))
            if net_pieces is None:
                return None
            pieces.append(tn.tensor(net_pieces))
            max_pieces -= len(net_pieces)
        return pieces

    def _input_ranges(self, radial: Array, types: Array) -> Array:
        """Returns the lower and upper bound of each net's input, of shape (nets, 2)."""
        config = self._config
        count = len(config.sel)
        max_radial = np.zeros((count, count))
        for atom_type in range(count):
            by_slot = radial[:, types == atom_type].max((0, 1), initial=0)
            sections = np.split(by_slot, np.cumsum(config.sel[:-1], dtype=int))
            max_radial[atom_type] = [section.max(initial=0) for section in sections]
        # The input is 0 for an excluded neighbour, and otherwise lies between the values for an
        # empty slot and for the nearest neighbour. The margin of 1e-3 allows for rounding.
        ends = (np.stack([0 * max_radial, max_radial]) - config.env_mean[..., 0]) / config.env_std[
            ..., 0
        ]
        ends = ends.reshape(-1, len(self.embeddings))
        return np.stack([ends.min(0, initial=0) - 1e-3, ends.max(0, initial=0) + 1e-3], 1)

    def _bisect(self, net: int, lower: float, upper: float, max_pieces: float) -> Array | None:
        """Halves the range until every series converges, or returns None past `max_pieces`.

        There are always at least two pieces, since a dimension of size 1 would cause another trace.
        """
        pending = np.array([[net % len(self._config.sel), lower, upper]])
        converged = pending[:0]
        largest = 0.0
        while len(pending):
            if len(converged) + 2 * len(pending) > max_pieces:
                return None
            halves = pending.repeat(2, 0)
            halves[::2, 2] = halves[1::2, 1] = pending[:, 1:].mean(1)
            magnitudes = np.abs(self._fit_series(net, tn.tensor(halves)).numpy()).max(2)
            largest = max(largest, magnitudes.max())
            has_converged = (
                magnitudes[:, -2:].max(1) <= _TOLERANCES[self._config.precision] * largest
            )
            converged = np.concatenate([converged, halves[has_converged]])
            pending = halves[~has_converged]
        return np.asarray(converged[np.argsort(converged[:, 1])])
