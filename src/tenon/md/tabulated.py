"""Runs a potential on tables, falling back to its nets for atoms outside the tables' range."""

from __future__ import annotations

import dataclasses

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.tensor import Tensor
from tenon.md import low_rank, series
from tenon.md.config import PotentialConfig
from tenon.md.network import PotentialNetwork

# A table covers neighbours down to this distance, in Å. The shortest bond, that of H2, is 0.74 Å.
_MIN_DISTANCE = 0.65
# A table that stops short of this share of the cutoff would leave most atoms to the nets.
_MAX_UNCOVERED_SHARE = 0.5
# Steep trained nets need under 100 pieces. With 100 outputs, a piece takes 13 kB.
_MAX_PIECES = 512
# The error that the low-rank basis may add to a value or a derivative, relative to the outputs.
_RANK_TOLERANCES = {"float64": 1e-12, "float32": 1e-5}


class TabulatedNetwork:
    """Pairs a network with its compressed form.

    `ranges` has the lower and upper limit of each table's input, in the order of the nets.
    """

    def __init__(
        self, exact: PotentialNetwork, compressed: PotentialNetwork, ranges: Array
    ) -> None:
        self.exact = exact
        self.compressed = compressed.requires_grad_(False)
        # For each centre type (or for all at once): the lower and upper limit of each slot's table.
        sel = exact.sel
        by_slot = ranges.reshape(-1, len(sel), 2).repeat(sel, 1).transpose(0, 2, 1)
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


def with_stored_tables(exact: PotentialNetwork, config: PotentialConfig) -> TabulatedNetwork:
    """Pairs the nets of a compressed DeePMD-kit model with the tables that came with it."""
    compressed = PotentialNetwork(dataclasses.replace(config, embeddings=()))
    compressed.fittings = exact.fittings
    ranges = np.array([(table.lower, table.limit) for table in config.tables])
    return TabulatedNetwork(exact, compressed, ranges)


@tn.no_grad()
def with_new_tables(exact: PotentialNetwork, config: PotentialConfig) -> TabulatedNetwork | None:
    """Builds a table for each embedding net, or returns None if tables cannot match the nets."""
    pieces = _find_pieces(exact, config)
    if pieces is None:
        return None
    num_types = len(config.sel)
    # The tables of one centre type are summed, so they must share a basis.
    groups = [range(first, first + num_types) for first in range(0, len(pieces), num_types)]
    # A first layer with a skip connection needs the descriptor at its full width.
    is_full_width = any(net.layers[0].skip for net in config.fittings)
    tables = []
    bases = []
    for nets in groups:
        group = tn.cat([pieces[net] for net in nets])
        coefficients = tn.cat(
            [
                series.interpolate_slopes(
                    exact.embeddings[net].embed_in_float64, pieces[net][:, 1:]
                )
                for net in nets
            ]
        )
        if not is_full_width:
            bases.append(_find_basis(config, group.numpy(), coefficients.numpy()))
            coefficients = coefficients @ tn.tensor(bases[-1])
        tables.append(exact.make_series(group, coefficients))
    fittings = [
        low_rank.fold_basis(net, bases[atom_type % len(bases)], config.axis_neuron)
        for atom_type, net in enumerate(config.fittings if bases else ())
    ]
    compressed = PotentialNetwork(config, fittings)
    compressed.series = tables
    if is_full_width:
        compressed.fittings = exact.fittings
    ranges = np.array([(x[0, 1].item(), x[-1, 2].item()) for x in pieces])
    return TabulatedNetwork(exact, compressed, ranges)


def _find_pieces(network: PotentialNetwork, config: PotentialConfig) -> list[Tensor] | None:
    """Returns each net's pieces, or None if some net's pieces cover too little."""
    if not network.has_smooth_embeddings:
        return None
    has_neighbours = ~config.excluded & (np.array(config.sel) > 0)
    wanted = network.input_ranges(has_neighbours / _MIN_DISTANCE)
    min_distance = max(_MAX_UNCOVERED_SHARE * config.rcut, _MIN_DISTANCE)
    needed = network.input_ranges(has_neighbours / min_distance)[:, 1]
    pieces = []
    for net, (lower, upper) in enumerate(wanted):
        found = network.find_pieces(net, lower, upper, _MAX_PIECES)
        if not len(found) or found[-1, 2] < needed[net]:
            return None
        pieces.append(tn.tensor(found))
    return pieces


def _find_basis(config: PotentialConfig, pieces: Array, coefficients: Array) -> Array:
    """Returns a basis for Chebyshev series that keeps their values and their derivatives."""
    half_widths = (pieces[:, 2:] - pieces[:, 1:2]) / 2
    # Each term counts by the larger of its effects on the value and on the derivative.
    weights = np.maximum(np.arange(series.NUM_TERMS) / half_widths, 1)
    scales = np.abs(coefficients).max((1, 2))[:, None]
    weights /= np.maximum(scales, min(scales.max(), 1.0) or 1.0)
    rows = (coefficients * weights[..., None]).reshape(-1, config.width)
    return low_rank.find_basis(rows, config.axis_neuron, _RANK_TOLERANCES[config.precision])
