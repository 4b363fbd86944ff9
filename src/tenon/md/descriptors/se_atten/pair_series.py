"""Replaces the embedding net of a DPA-1 descriptor that has no attention with series.

An embedding is then a function of one scalar, which a series matches to rounding error. A gate
leaves one such function for the whole model. Otherwise each pair of types has one. Inference fits
the series once. Training fits them for each batch, and autograd differentiates through the fit.

`pieces` has a row for each piece: the index of its series, its lower bound and its upper bound.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.tensor import Tensor
from tenon.md import references, series
from tenon.md.blocks import MixedBlock
from tenon.md.config import EmbeddingTable, padded_width
from tenon.md.descriptors.se_atten import fused
from tenon.md.descriptors.se_atten.config import SeAttenConfig
from tenon.md.ops import GATED_SERIES_OPS, Embed
from tenon.nn import functional as F

if TYPE_CHECKING:
    from tenon.md.descriptors.se_atten.module import SeAttenModule

# A model without a gate gets series only if it has at most this many pairs of types, counting
# those with an empty slot. That is six types, or 41 with `type_one_side`.
MAX_SERIES = 42
# The difference allowed between a series and a stored table, in value and in slope.
_TABLE_TOLERANCES = {"float64": 1e-12, "float32": 1e-7}
# They are compared at these points of each interval: at its start, and where its polynomial is
# furthest from a smooth function in slope and in value.
_CHECKED_FRACTIONS = (0.0, 0.28, 0.5)

# The cost model of training. These count the passes, forward and backward, that one step makes
# through the net at each neighbour, through the net at each node, and through the coefficients of a
# piece for each atom.
_PASSES_PER_NEIGHBOUR = 14
_PASSES_PER_NODE = 8
_PASSES_PER_PIECE = 12
# The cost of the many small ops that choose the pieces of one series, counted in multiplications.
_OVERHEAD_PER_SERIES = 2e7


def num_series(config: SeAttenConfig) -> int:
    if config.has_gate:
        return 1
    return (config.num_types + 1) * (1 if config.type_one_side else config.num_types)


def _function(
    module: SeAttenModule, type_vectors: Tensor, indices: Tensor
) -> series.ScalarFunction:
    """Returns the net as a function of R[0], for pieces of the series with these indices.

    A compressed model that has no net gives its table.
    """
    net: Any = module.embedding
    if net is None:
        table: Any = module.config.table
        coefficients = tn.tensor(table.coefficients)
        return lambda x: references.evaluate_table(x, coefficients, table.bounds)
    if module.config.has_gate:
        return net.embed_in_float64  # type: ignore[no-any-return]
    features = F.embedding(indices, module.pair_features(type_vectors)).double().unsqueeze(1)
    return lambda x: net.embed_in_float64(tn.cat([x, features.expand(*x.shape[:2], -1)], -1))


@tn.no_grad()
def find_pieces(
    module: SeAttenModule, wanted: Array, needed: Array, max_pieces: int
) -> Array | None:
    """Returns pieces on which series match the net, with at most `max_pieces` for each series.

    `wanted` has a row for each centre type, with the range of R[0] that its series should cover.
    The result is None unless they reach at least the type's value in `needed`.
    """
    config = module.config
    net: Any = module.embedding
    if net is not None and not net.is_smooth:
        return None
    type_vectors = module.type_vectors()
    tolerance = series.TOLERANCES[module.dtype.name]
    is_shared = config.has_gate or config.type_one_side
    pieces = []
    for index in range(num_series(config)):
        centres = slice(None) if is_shared else index // (config.num_types + 1)
        function = _function(module, type_vectors, tn.tensor([index]))
        lower, upper = wanted[centres].min(), wanted[centres].max()
        bounds = series.find_pieces(function, lower, upper, tolerance, max_pieces)
        if not len(bounds) or bounds[-1, 1] < needed[centres].max():
            return None
        pieces.append(np.insert(bounds, 0, index, 1))
    return np.concatenate(pieces)


@tn.no_grad()
def match_table(module: SeAttenModule, table: EmbeddingTable, pieces: Array) -> float:
    """Returns up to which input the series of a module with only a table match it, also in slope.

    A series converges at its own nodes, which are too far apart to see every interval of the table,
    and its slope magnifies the small kinks between those intervals.
    """
    function = _function(module, module.type_vectors(), tn.tensor([0]))
    chebyshev = series.interpolate_slopes(function, tn.tensor(pieces[:, 1:])).numpy()
    index = np.add.outer(np.arange(len(table.coefficients)), _CHECKED_FRACTIONS).ravel()
    num_fine = int((table.upper - table.lower) / table.fine)
    coarse = table.upper + (index - num_fine) * table.coarse
    points = np.where(index < num_fine, table.lower + index * table.fine, coarse)
    for (_, lower, upper), coefficients in zip(pieces, chebyshev, strict=True):
        x = np.concatenate([[lower], points[(lower < points) & (points < upper)], [upper]])
        powers = np.polynomial.chebyshev.chebvander(
            2 * (x - lower) / (upper - lower) - 1, series.NUM_TERMS - 1
        )
        of_slope = np.polynomial.chebyshev.chebder(coefficients, scl=2 / (upper - lower))
        actual = powers @ coefficients, powers[:, :-1] @ of_slope
        expected = series.values_and_slopes(function, tn.tensor(x[:, None]))
        allowed = _TABLE_TOLERANCES[module.dtype.name] * max(np.abs(coefficients).max(), 1)
        errors = np.abs(np.stack(actual) - tn.stack(expected).detach().numpy()).max((0, 2))
        if not (errors <= allowed).all():
            # The interval of the first mismatch does not count.
            first = x[np.argmin(errors <= allowed)]
            return float(
                first - table.fine
                if first < table.upper
                else max(first - table.coarse, table.upper)
            )
    return float(pieces[-1, 2])


def choose_pieces(module: SeAttenModule, blocks: Sequence[MixedBlock]) -> Tensor | None:
    """Returns pieces that cover a training batch, or None if running the net is cheaper."""
    config = module.config
    count = num_series(config)
    if config.attention or config.lmax > 1 or config.embedding is None or count > MAX_SERIES:
        return None
    (block,) = blocks
    weights = sum(layer.weight.size for layer in config.embedding.layers)
    num_neighbours = np.count_nonzero(block.neighbour_types.numpy() >= 0)
    budget = _PASSES_PER_NEIGHBOUR * weights * num_neighbours / count - _OVERHEAD_PER_SERIES
    per_atom = _PASSES_PER_PIECE * 4 * config.width
    piece_cost = series.NUM_TERMS * (
        _PASSES_PER_NODE * weights + per_atom * len(block.atom_types) / count
    )
    max_pieces = int(budget / piece_cost)
    if max_pieces < 2:
        return None
    inputs = fused.environment(config, module.dtype, block).numpy()[..., 0]
    # The margin of 1e-3 allows for rounding.
    ranges = np.tile(
        [float(inputs.min()) - 1e-3, float(inputs.max()) + 1e-3], (config.num_types, 1)
    )
    pieces = find_pieces(module, ranges, ranges[:, 1], max_pieces)
    return None if pieces is None else tn.tensor(pieces)


def fit(
    module: SeAttenModule,
    type_vectors: Tensor,
    pieces: Tensor,
    interpolate: Callable[[series.ScalarFunction, Tensor], Tensor],
) -> Tensor:
    """Returns the coefficients of the powers, of shape (pieces * terms, width)."""
    chebyshev = interpolate(_function(module, type_vectors, pieces[:, 0].long()), pieces[:, 1:])
    return series.to_powers(chebyshev).to(module.dtype).flatten(0, 1)


def embed(
    module: SeAttenModule,
    block: MixedBlock,
    type_vectors: Tensor,
    pieces: Tensor,
    coefficients: Tensor,
) -> Tensor:
    """Returns T, of shape (rows, 4, width)."""
    config = module.config
    weights = (
        tn.cat([coefficients, module.gates(type_vectors)]) if config.has_gate else coefficients
    )
    weights = F.pad(weights, (0, padded_width(config.width, module.dtype.name) - config.width))
    attributes = fused.pair_attributes(config) | {"width": config.width}
    env = fused.environment(config, module.dtype, block)
    inputs = env, block.neighbour_types, weights, block.atom_types, pieces
    return Embed.apply(GATED_SERIES_OPS, attributes, *inputs)  # type: ignore[no-any-return]
