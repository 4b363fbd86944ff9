"""Embedding nets as tables of polynomials, which take a tenth of the arithmetic."""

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

# The table covers neighbours down to this distance, in Å. The shortest bond, in H2, is 0.74.
_NEAREST = 0.65
# The error allowed in the derivative, as a share of the net's largest value.
_ERRORS = {"float64": 3e-9, "float32": 1e-5}
_WIDEST_STEP, _MAX_INTERVALS = 0.5, 1 << 13
# The Chebyshev points of [0, 1]. They include its ends, so that the table is continuous.
_NODES = (1 - np.cos(np.pi * np.arange(6) / 5)) / 2
# The kernels work on vectors, so they gain nothing from a finer choice of width.
_RANK_STEP = 8


def _values(net: MLP, points: Array) -> Array:
    x = tn.tensor(points[..., None])
    for layer in net.layers:
        weight, bias = tn.tensor(layer.weight), tn.tensor(layer.bias)
        timestep = None if layer.timestep is None else tn.tensor(layer.timestep)
        x = references.layer(x, weight, bias, timestep, layer.skip, net.activation)
    return x.numpy()


def _table(net: MLP, lower: float, upper: float, allowed: float) -> EmbeddingTable:
    """The one of the fewest intervals, to within a factor of the square root of 2."""
    between, powers = (_NODES[1:] + _NODES[:-1]) / 2, np.arange(6)[:, None]
    intervals = math.ceil((upper - lower) / _WIDEST_STEP)
    while intervals <= _MAX_INTERVALS:
        step = (upper - lower) / intervals
        starts = lower + step * np.arange(intervals)[:, None]
        values = _values(net, starts + step * _NODES)
        # Without its constant, an interval's values lose no digits in the solution.
        factors = np.linalg.solve(polynomial.polyvander(_NODES, 5), values - values[:, :1])
        factors[:, 0] = values[:, 0]
        errors = polynomial.polyvander(between, 5) @ factors - _values(net, starts + step * between)
        # The derivative of an error with roots at the nodes is up to 20 times its size.
        if 20 * np.abs(errors).max() / step <= allowed * np.abs(values).max():
            # All but the first count as coarse intervals, of the same width.
            step = (lower + step) - lower
            return EmbeddingTable(lower, lower + step, upper, step, step, factors / step**powers)
        intervals = math.ceil(intervals * math.sqrt(2))
    raise ArgumentError(
        f"an embedding net ({net.activation}) is not smooth enough for a table to match it. "
        "Run it without tabulating."
    )


def _tables(config: PotentialConfig) -> list[EmbeddingTable]:
    nets, tables = config.embeddings, []
    means, deviations = (
        x[..., 0].reshape(-1, len(nets)) for x in (config.env_mean, config.env_std)
    )
    for net, mean, deviation in zip(nets, means.T, deviations.T, strict=True):
        # An excluded neighbour gives 0. The margin is for rounding.
        ends = np.concatenate([[0], -mean / deviation, (1 / _NEAREST - mean) / deviation])
        allowed = _ERRORS[config.precision]
        tables.append(_table(net, ends.min() - 1e-3, ends.max() + 1e-3, allowed))
    return tables


def _factorized(rows: Array, axis: int, allowed: float) -> tuple[Array, Array, int]:
    """`left @ right` is `rows`, and is within `allowed` of it with only the first `rank` terms.

    `left` is orthonormal, so that nothing cancels. Its first `axis` columns give those of `rows`.
    """
    width = rows.shape[1]
    left, right = np.linalg.qr(np.pad(rows, ((0, max(width - len(rows), 0)), (0, 0))))
    turn, sizes, directions = np.linalg.svd(right[axis:, axis:])
    left[:, axis:], right[axis:, axis:] = left[:, axis:] @ turn, sizes[:, None] * directions
    ranks = range(math.ceil(axis / _RANK_STEP) * _RANK_STEP, width, _RANK_STEP)
    fitting = (rank for rank in ranks if np.abs(left[:, rank:] @ right[rank:]).max() <= allowed)
    return left[: len(rows)], right, next(fitting, width)


def _weights(table: EmbeddingTable) -> Array:
    """How far a change in each factor moves a value or a derivative, as a share of the values."""
    powers = np.arange(6)[:, None]
    largest = np.abs(table.coefficients[:, 0]).max() or 1
    return np.asarray(table.fine**powers * np.maximum(1, powers / table.fine) / largest)


def _folded(fitting: MLP, right: Array, axis: int) -> MLP:
    """The same fitting net for embeddings that `right` takes to the former ones."""
    first, inputs = fitting.layers[0], right.shape[1] * axis
    weight = right @ first.weight[:inputs].reshape(right.shape[1], -1)
    weight = right[:axis, :axis] @ weight.reshape(len(right), axis, -1)
    weight = np.concatenate([weight.reshape(-1, len(first.bias)), first.weight[inputs:]])
    return dataclasses.replace(
        fitting, layers=(dataclasses.replace(first, weight=weight), *fitting.layers[1:])
    )


def compress(config: PotentialConfig) -> PotentialConfig:
    """A potential with tables and no embedding nets, which equals this one within the tables.

    An embedding is a curve, which stays near a subspace of far fewer dimensions than its width. The
    tables hold it in that subspace, so the fitting nets' first layer shrinks with them.
    """
    tables, types, axis = _tables(config), len(config.sel), config.axis_neuron
    if any(net.layers[0].skip for net in config.fittings):
        return dataclasses.replace(config, embeddings=(), tables=tuple(tables))
    groups = [tables[first : first + types] for first in range(0, len(tables), types)]
    allowed, lefts, rights, ranks = _ERRORS[config.precision], [], [], []
    for group in groups:
        rows = np.concatenate([x.coefficients * _weights(x) for x in group])
        left, right, rank = _factorized(rows.reshape(-1, config.width), axis, allowed)
        ends = np.cumsum([6 * len(table.coefficients) for table in group])
        lefts += np.split(left, ends[:-1])
        rights.append(right)
        ranks.append(rank)
    rank = max(ranks)
    narrow = (
        dataclasses.replace(x, coefficients=left[:, :rank].reshape(-1, 6, rank) / _weights(x))
        for x, left in zip(tables, lefts, strict=True)
    )
    fittings = (
        _folded(net, rights[kind % len(rights)][:rank], axis)
        for kind, net in enumerate(config.fittings)
    )
    return dataclasses.replace(
        config, embeddings=(), tables=tuple(narrow), fittings=tuple(fittings)
    )


def pack_tables(config: PotentialConfig) -> Iterator[tuple[Array, Array]]:
    """The `table` and `bounds` of `embed_table`: one pair for all centres, or one for each."""
    tables, types = config.tables, len(config.sel)
    for first in range(0, len(tables), types):
        own = tables[first : first + types]
        intervals, width = max(len(table.coefficients) for table in own), config.width
        factors = np.zeros((types, intervals, 6, config.padded_width))
        bounds = np.zeros((types, 6))
        for kind, each in enumerate(own):
            count = len(each.coefficients)
            factors[kind, :count, :, :width] = each.coefficients
            bounds[kind] = each.lower, each.upper, each.limit, each.fine, each.coarse, count
        yield factors, bounds


def unpack_tables(factors: Array, bounds: Array, width: int) -> Iterator[EmbeddingTable]:
    for own, (*ends, count) in zip(factors, bounds.tolist(), strict=True):
        if count:
            yield EmbeddingTable(*ends, coefficients=own[: int(count), :, :width])  # type: ignore[misc]
