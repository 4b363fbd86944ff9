"""Compresses embedding nets into polynomial tables, which need a tenth of the arithmetic."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from numpy.polynomial import polynomial

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError
from tenon.md import references
from tenon.md.config import MLP, EmbeddingTable, PotentialConfig

# A table covers neighbours down to this distance, in Å. The shortest bond, that of H2, is 0.74 Å.
_MIN_DISTANCE = 0.65
# The error allowed in a table's derivative, relative to the net's largest output.
_TOLERANCES = {"float64": 3e-9, "float32": 1e-5}
_MAX_STEP = 0.5
_MAX_INTERVALS = 8192
# Six Chebyshev points on [0, 1]. They include both ends, which makes the table continuous.
_NODES = (1 - np.cos(np.pi * np.arange(6) / 5)) / 2
# A table's width is a multiple of this. The SIMD kernels would gain nothing from a finer choice.
_RANK_STEP = 8


def _evaluate_net(net: MLP, points: Array) -> Array:
    x = tn.tensor(points[..., None])
    for layer in net.layers:
        weight, bias = tn.tensor(layer.weight), tn.tensor(layer.bias)
        timestep = None if layer.timestep is None else tn.tensor(layer.timestep)
        x = references.dense_layer(x, weight, bias, timestep, layer.skip, net.activation)
    return x.numpy()


def _fit_table(net: MLP, lower: float, upper: float, tolerance: float) -> EmbeddingTable:
    """Interpolates the net on equal intervals, whose number grows until it meets the tolerance."""
    midpoints = (_NODES[1:] + _NODES[:-1]) / 2
    powers = np.arange(6)[:, None]
    intervals = math.ceil((upper - lower) / _MAX_STEP)
    while intervals <= _MAX_INTERVALS:
        step = (upper - lower) / intervals
        starts = lower + step * np.arange(intervals)[:, None]
        values = _evaluate_net(net, starts + step * _NODES)
        # Subtracting each interval's first value avoids cancellation in the solve.
        coefficients = np.linalg.solve(polynomial.polyvander(_NODES, 5), values - values[:, :1])
        coefficients[:, 0] = values[:, 0]
        interpolated = polynomial.polyvander(midpoints, 5) @ coefficients
        errors = interpolated - _evaluate_net(net, starts + step * midpoints)
        # The error is zero at the nodes, so its derivative is at most 20 times its size per step.
        if 20 * np.abs(errors).max() / step <= tolerance * np.abs(values).max():
            # The table has one fine interval, and coarse intervals of the same width. The step is
            # rounded so that `(upper - lower) / fine` comes to exactly 1.
            step = (lower + step) - lower
            return EmbeddingTable(
                lower, lower + step, upper, step, step, coefficients / step**powers
            )
        intervals = math.ceil(intervals * math.sqrt(2))
    raise ArgumentError(
        f"an embedding net with the activation {net.activation} is not smooth enough to tabulate: "
        f"{_MAX_INTERVALS} intervals do not match it to within {tolerance:g}. Run it without "
        "tabulating."
    )


def _fit_tables(config: PotentialConfig) -> list[EmbeddingTable]:
    """Fits a table to each embedding net, over all the inputs that the net can get."""
    nets = config.embeddings
    tables = []
    means, stds = (x[..., 0].reshape(-1, len(nets)) for x in (config.env_mean, config.env_std))
    for net, mean, std in zip(nets, means.T, stds.T, strict=True):
        # The input is 0 for an excluded neighbour, and otherwise lies between the values for an
        # empty slot and for the minimum distance. The margin of 1e-3 allows for rounding.
        ends = np.concatenate([[0], -mean / std, (1 / _MIN_DISTANCE - mean) / std])
        tolerance = _TOLERANCES[config.precision]
        tables.append(_fit_table(net, ends.min() - 1e-3, ends.max() + 1e-3, tolerance))
    return tables


def _factorize(rows: Array, axis_neuron: int, tolerance: float) -> tuple[Array, Array, int]:
    """Factorises `rows` as `left @ right`, and finds a rank that is enough for the tolerance.

    Truncating both factors to `rank` changes no element by more than `tolerance`. `left` is
    orthonormal, which avoids cancellation. Its first `axis_neuron` columns span the same columns of
    `rows`, as the descriptor requires.
    """
    width = rows.shape[1]
    left, right = np.linalg.qr(np.pad(rows, ((0, max(width - len(rows), 0)), (0, 0))))
    u, singular_values, vt = np.linalg.svd(right[axis_neuron:, axis_neuron:])
    left[:, axis_neuron:] = left[:, axis_neuron:] @ u
    right[axis_neuron:, axis_neuron:] = singular_values[:, None] * vt
    ranks = range(math.ceil(axis_neuron / _RANK_STEP) * _RANK_STEP, width, _RANK_STEP)
    for rank in ranks:
        if np.abs(left[:, rank:] @ right[rank:]).max() <= tolerance:
            return left[: len(rows)], right, rank
    return left[: len(rows)], right, width


def _sensitivity(table: EmbeddingTable) -> Array:
    """Returns how much each coefficient affects a value or a derivative, relative to the values."""
    powers = np.arange(6)[:, None]
    largest = np.abs(table.coefficients[:, 0]).max() or 1
    return np.asarray(table.fine**powers * np.maximum(1, powers / table.fine) / largest)


def _fold_basis(fitting: MLP, right: Array, axis_neuron: int) -> MLP:
    """Folds `right` into a fitting net's first layer, so that the net takes low-rank embeddings."""
    first = fitting.layers[0]
    inputs = right.shape[1] * axis_neuron
    weight = right @ first.weight[:inputs].reshape(right.shape[1], -1)
    weight = right[:axis_neuron, :axis_neuron] @ weight.reshape(len(right), axis_neuron, -1)
    weight = np.concatenate([weight.reshape(-1, len(first.bias)), first.weight[inputs:]])
    return dataclasses.replace(
        fitting, layers=(dataclasses.replace(first, weight=weight), *fitting.layers[1:])
    )


def compress(config: PotentialConfig) -> PotentialConfig:
    """Returns a potential with tables instead of embedding nets, valid in the tables' range.

    The outputs of an embedding net are nearly linearly dependent, so the tables store a low-rank
    basis of them (56 of 100 columns for water). The fitting nets' first layers shrink accordingly.
    """
    tables = _fit_tables(config)
    num_types = len(config.sel)
    axis_neuron = config.axis_neuron
    # A first layer with a skip connection needs the descriptor at its full width.
    if any(net.layers[0].skip for net in config.fittings):
        return dataclasses.replace(config, embeddings=(), tables=tuple(tables))
    # The tables of one centre type are summed, so they must share a basis.
    groups = [tables[first : first + num_types] for first in range(0, len(tables), num_types)]
    tolerance = _TOLERANCES[config.precision]
    lefts = []
    rights = []
    ranks = []
    for group in groups:
        rows = np.concatenate([x.coefficients * _sensitivity(x) for x in group])
        left, right, rank = _factorize(rows.reshape(-1, config.width), axis_neuron, tolerance)
        ends = np.cumsum([6 * len(table.coefficients) for table in group])
        lefts += np.split(left, ends[:-1])
        rights.append(right)
        ranks.append(rank)
    rank = max(ranks)
    low_rank_tables = (
        dataclasses.replace(x, coefficients=left[:, :rank].reshape(-1, 6, rank) / _sensitivity(x))
        for x, left in zip(tables, lefts, strict=True)
    )
    fittings = (
        _fold_basis(net, rights[atom_type % len(rights)][:rank], axis_neuron)
        for atom_type, net in enumerate(config.fittings)
    )
    return dataclasses.replace(
        config, embeddings=(), tables=tuple(low_rank_tables), fittings=tuple(fittings)
    )


def pack_tables(config: PotentialConfig) -> Iterator[tuple[Array, Array]]:
    """Yields the `table` and `bounds` inputs of `embed_table`.

    There is one pair for all centre types, or one for each.
    """
    tables = config.tables
    num_types = len(config.sel)
    for first in range(0, len(tables), num_types):
        group = tables[first : first + num_types]
        intervals = max(len(table.coefficients) for table in group)
        width = config.width
        coefficients = np.zeros((num_types, intervals, 6, config.padded_width))
        bounds = np.zeros((num_types, 6))
        for atom_type, table in enumerate(group):
            count = len(table.coefficients)
            coefficients[atom_type, :count, :, :width] = table.coefficients
            bounds[atom_type] = (
                table.lower,
                table.upper,
                table.limit,
                table.fine,
                table.coarse,
                count,
            )
        yield coefficients, bounds


def unpack_tables(coefficients: Array, bounds: Array, width: int) -> Iterator[EmbeddingTable]:
    """Converts one pair from `pack_tables` back to tables."""
    for padded, (*ends, count) in zip(coefficients, bounds.tolist(), strict=True):
        if count:
            yield EmbeddingTable(*ends, coefficients=padded[: int(count), :, :width])  # type: ignore[misc]
