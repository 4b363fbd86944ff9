"""Embedding nets as Chebyshev series, which match them to rounding and are fitted for each batch.

A net has one input, and a batch has tens of thousands of neighbours. So the net runs only at the
nodes of a few pieces of its input's range, and `moments` sums the polynomials over the neighbours.
The rest is a product, and autograd carries the loss through it to the weights.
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
from tenon.md.geometry import environment
from tenon.md.network import PotentialNetwork
from tenon.md.training.moments import TERMS, Moments

_NODES = chebyshev.chebpts2(TERMS)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, TERMS - 1))
# The most that a series' last terms may be, as a share of the net's largest value.
_TAILS = {"float64": 1e-12, "float32": 1e-8}
_KINKED = ("relu", "relu6")
# How often a step runs through a net at a neighbour, or at a node, and through the product.
_NEIGHBOUR_PASSES, _NODE_PASSES, _PRODUCT_PASSES = 11, 8, 6
# What the many small ops of a net's series cost, as a number of multiplications.
_OVERHEAD = 3e6

# For each net, a row for each piece: the neighbour's type, and the lower and the upper bound.
Pieces = Sequence[Tensor]


class SeriesNetwork(PotentialNetwork):
    """A network that takes its embeddings from series, if it is given their `pieces`."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._nodes, self._to_series = tn.tensor((1 + _NODES) / 2), tn.tensor(_TO_SERIES)
        self._series: list[tuple[Tensor, Tensor]] = []

    def predict(self, pieces: Pieces | None, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
        """`forward` of `inputs`."""
        types = len(self._config.sel)
        series = [self._series_of(net, own) for net, own in enumerate(pieces or ())]
        for first in range(0, len(series), types):
            factors = tn.cat(series[first : first + types]).flatten(0, 1).to(self.dtype)
            self._series.append((tn.cat((pieces or ())[first : first + types]), factors))
        try:
            return self.forward(*inputs)
        finally:
            self._series.clear()

    def _sums(self, kind: int, env: Tensor, counts: Tensor) -> Tensor:
        if not self._series:
            return super()._sums(kind, env, counts)
        pieces, factors = self._series[kind % len(self._series)]
        moments: Tensor = Moments.apply(env, pieces, self._config.sel)
        return moments.flatten(2) @ factors

    def _series_of(self, place: int, pieces: Tensor) -> Tensor:
        """(pieces, terms, width), in float64."""
        lower, upper, net = pieces[:, 1:2], pieces[:, 2:], self.embeddings[place]
        x = (lower + (upper - lower) * self._nodes).unsqueeze(-1)
        for each in net.layers:
            timestep = None if each.timestep is None else each.timestep.double()
            weights = each.weight.double(), each.bias.double(), timestep
            x = references.layer(x, *weights, each.skip, net.activation)
        return self._to_series @ x

    @tn.no_grad()
    def pieces(self, coord: Array, box: Array | None, types: Array) -> Pieces | None:
        """Those on which the series match the nets for these frames, unless the nets cost less."""
        config, nets = self._config, len(self.embeddings)
        if self.embeddings[0].activation in _KINKED:
            return None
        radial = environment(coord, box, types, config.rcut, config.rcut_smth, config.sel)[..., 0]
        weights = sum(layer.weight.size for layer in config.embeddings[0].layers)
        rows = len(coord) * len(types) * len(config.sel) / nets
        cost = TERMS * (_NODE_PASSES * weights + _PRODUCT_PASSES * 4 * rows * config.width)
        allowed = (_NEIGHBOUR_PASSES * weights * np.count_nonzero(radial) - nets * _OVERHEAD) / cost
        found: list[Tensor] = []
        for net, (lower, upper) in enumerate(self._ranges(radial, types)):
            own = self._bisected(net, lower, upper, allowed - 2 * (nets - net - 1))
            if own is None:
                return None
            found.append(tn.tensor(own))
            allowed -= len(own)
        return found

    def _ranges(self, radial: Array, types: Array) -> Array:
        """(nets, 2): the bounds of each one's input."""
        config, count = self._config, len(self._config.sel)
        most = np.zeros((count, count))
        for kind in range(count):
            by_slot = radial[:, types == kind].max((0, 1), initial=0)
            sections = np.split(by_slot, np.cumsum(config.sel[:-1], dtype=int))
            most[kind] = [section.max(initial=0) for section in sections]
        # An empty slot gives the first, and an excluded neighbour 0. The margin is for rounding.
        ends = (np.stack([0 * most, most]) - config.env_mean[..., 0]) / config.env_std[..., 0]
        ends = ends.reshape(-1, len(self.embeddings))
        return np.stack([ends.min(0, initial=0) - 1e-3, ends.max(0, initial=0) + 1e-3], 1)

    def _bisected(self, net: int, lower: float, upper: float, allowed: float) -> Array | None:
        """There are at least two pieces, since a graph would be traced again for one."""
        coarse = np.array([[net % len(self._config.sel), lower, upper]])
        fine, largest = coarse[:0], 0.0
        while len(coarse):
            if len(fine) + 2 * len(coarse) > allowed:
                return None
            halves = coarse.repeat(2, 0)
            halves[::2, 2] = halves[1::2, 1] = coarse[:, 1:].mean(1)
            sizes = np.abs(self._series_of(net, tn.tensor(halves)).numpy()).max(2)
            largest = max(largest, sizes.max())
            is_fine = sizes[:, -2:].max(1) <= _TAILS[self._config.precision] * largest
            fine, coarse = np.concatenate([fine, halves[is_fine]]), halves[~is_fine]
        return np.asarray(fine[np.argsort(fine[:, 1])])
