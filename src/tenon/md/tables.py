"""Embedding nets as tables of polynomials, which take a tenth of the arithmetic."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.polynomial import polynomial

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError
from tenon.md import references
from tenon.md.description import Description, Net, Table

# The table covers neighbours down to this distance, in Å. The net takes any that are nearer.
_NEAREST = 0.5
# The error allowed in the derivative, as a share of the net's largest value.
_ERRORS = {"float64": 1e-9, "float32": 1e-5}
_WIDEST_STEP, _MOST_INTERVALS = 0.5, 1 << 13
# The Chebyshev points of [0, 1]. They include its ends, so that the table is continuous.
_NODES = (1 - np.cos(np.pi * np.arange(6) / 5)) / 2
# `embed` reads a row of factors in vectors of up to this many.
_LANES = 16


def _values(net: Net, points: Array) -> Array:
    x = tn.tensor(points[..., None])
    for layer in net.layers:
        weight, bias = tn.tensor(layer.weight), tn.tensor(layer.bias)
        timestep = None if layer.timestep is None else tn.tensor(layer.timestep)
        x = references.layer(x, weight, bias, timestep, layer.skip, net.activation)
    return x.numpy()


def _table(net: Net, lower: float, upper: float, allowed: float) -> Table:
    """The one of the fewest intervals, to within a factor of the square root of 2."""
    between, powers = (_NODES[1:] + _NODES[:-1]) / 2, np.arange(6)[:, None]
    intervals = math.ceil((upper - lower) / _WIDEST_STEP)
    while intervals <= _MOST_INTERVALS:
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
            return Table(lower, lower + step, upper, step, step, factors / step**powers)
        intervals = math.ceil(intervals * math.sqrt(2))
    raise ArgumentError(
        f"an embedding net ({net.activation}) is not smooth enough for a table to match it. "
        "Run it without tabulating."
    )


def tabulated(description: Description) -> Description:
    """The same potential with tables, as fine as its precision needs. It keeps its nets."""
    nets, tables = description.embeddings, []
    means, deviations = (
        x[..., 0].reshape(-1, len(nets)) for x in (description.mean, description.deviation)
    )
    for net, mean, deviation in zip(nets, means.T, deviations.T, strict=True):
        # An excluded neighbour gives 0. The margin is for rounding.
        ends = np.concatenate([[0], -mean / deviation, (1 / _NEAREST - mean) / deviation])
        tables.append(_table(net, ends.min() - 1e-3, ends.max(), _ERRORS[description.precision]))
    return dataclasses.replace(description, tables=tuple(tables))


def stacked(tables: Sequence[Table], types: int, width: int) -> Iterator[tuple[Array, Array]]:
    """The `table` and `bounds` of `embed`: one pair for all centres, or one for each."""
    for first in range(0, len(tables) or 1, types):
        own = tables[first : first + types]
        intervals = max((len(table.coefficients) for table in own), default=0)
        factors = np.zeros((types, intervals, 6, math.ceil(width / _LANES) * _LANES))
        bounds = np.zeros((types, 6))
        for kind, each in enumerate(own):
            count = len(each.coefficients)
            factors[kind, :count, :, :width] = each.coefficients
            bounds[kind] = each.lower, each.upper, each.limit, each.fine, each.coarse, count
        yield factors, bounds


def unstacked(factors: Array, bounds: Array, width: int) -> Iterator[Table]:
    for own, (*ends, count) in zip(factors, bounds.tolist(), strict=True):
        if count:
            yield Table(*ends, coefficients=own[: int(count), :, :width])  # type: ignore[misc]
