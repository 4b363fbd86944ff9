"""Ops whose output shapes depend on the values of their inputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import INTEGERS, NUMBERS, float32, float64, int64
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.layout import dense_layout
from tenon.core.shapes import broadcast_shapes
from tenon.core.symbols import sym_max
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Mask
from tenon.dispatch.primitive import primitive
from tenon.dispatch.samples import LARGE_SHAPE, Sample, data, indices, mask
from tenon.ops.comparison import _where
from tenon.ops.concat_split import cat, stack
from tenon.ops.control import size_from
from tenon.ops.creation import _arange
from tenon.ops.gather_scatter import _take


@primitive(lambda x, count: dense_layout(int64, (count,)), on_empty="index_error")
def _nonzero(x: Mask, count: int) -> Array:
    """Return the flat indices of the True elements of `x`, of which there are `count`."""
    return np.flatnonzero(x)


def flat_nonzero(x: Tensor) -> Tensor:
    """Return the indices of the nonzero elements in the flattened `x`."""
    return _nonzero(x.bool(), size_from(x.count_nonzero()))


@composite(samples=[Sample(mask(*LARGE_SHAPE)), Sample(data(4, 3), as_tuple=True), Sample(mask())])
def nonzero(x: Tensor, *, as_tuple: bool = False) -> Any:
    """Return the indices of the nonzero elements, as a tensor of shape (count, x.ndim).

    With `as_tuple`, return one 1-D tensor of indices for each dimension instead.
    """
    shape = x.shape or (1,)
    remaining = flat_nonzero(x)
    columns = []
    for size in reversed(shape[1:]):
        columns.append(remaining % sym_max(size, 1))
        remaining = remaining // sym_max(size, 1)
    indices = stack([remaining, *reversed(columns)], 1)
    return indices.unbind(1) if as_tuple else indices[:, : x.ndim]


@composite(samples=[Sample(mask(3, 4))])
def argwhere(x: Tensor) -> Tensor:
    """Return the indices of the nonzero elements, as `nonzero` does."""
    indices: Tensor = nonzero(x)
    return indices


@composite(samples=[Sample(data(3, 4), mask(4))])
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    """Return a 1-D tensor of the elements of `x` where `mask` is True. The two broadcast."""
    shape = broadcast_shapes(x.shape, mask.shape)
    elements = x.expand(shape).flatten()
    # `_where` rejects a mask that is not bool.
    return _take(elements, flat_nonzero(_where(mask, True, False).expand(shape)), 0)


@composite(
    dtypes=NUMBERS,
    samples=[Sample(data(3, 4), return_inverse=True, return_counts=True), Sample(data(0))],
)
def unique(
    x: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Return the distinct elements of `x` in ascending order, whatever `sorted` is.

    `return_inverse` adds the index of each element of `x` in that result, and `return_counts` adds
    the number of occurrences of each distinct element. With `dim`, whole slices along that
    dimension are compared.
    """
    if dim is None:
        order = x.flatten().argsort()
    else:
        # Stable sorts by each element of the slices, from the last, give the lexicographic order.
        order = _arange(x.size(dim))
        for column in reversed(_as_rows(x, dim).unbind(1)):
            order = order.take(column.take(order).argsort())
    return _merge_runs(x, dim, order, return_inverse, return_counts)


@composite(
    samples=[Sample(indices(9, below=2), True, True), Sample(data(2, 3), dim=1)],
)
def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Return one element of each run of equal elements. The options are those of `unique`."""
    order = _arange(x.numel() if dim is None else x.size(dim))
    return _merge_runs(x, dim, order, return_inverse, return_counts)


def _as_rows(x: Tensor, dim: int) -> Tensor:
    return x.movedim(dim, 0).unsqueeze(-1).flatten(1)


def _merge_runs(
    x: Tensor, dim: int | None, order: Tensor, return_inverse: bool, return_counts: bool
) -> Any:
    """Put the elements of `x`, or its slices along `dim`, in `order`, and merge equal runs."""
    items, axis = (x.flatten(), 0) if dim is None else (x, dim)
    items = items.index_select(axis, order)
    differs = items != items.roll(1, axis)
    if dim is not None:
        differs = _as_rows(differs, dim).any(1)
    is_first = differs | (_arange(order.shape[0]) == 0)
    first_indices = flat_nonzero(is_first)
    # For each ordered item, the index of its run.
    ranks = is_first.cumsum(0) - 1
    results = [items.index_select(axis, first_indices)]
    zeros = ranks.new_zeros(ranks.shape)
    if return_inverse:
        inverse = zeros.index_copy(0, order, ranks)
        results.append(inverse.reshape(x.shape) if dim is None else inverse)
    if return_counts:
        counts = zeros.index_add(0, ranks, ranks.new_ones(ranks.shape))
        results.append(counts.index_select(0, ranks.index_select(0, first_indices)))
    return tuple(results) if return_inverse or return_counts else results[0]


@composite(
    dtypes=(float32, float64),
    samples=[Sample(indices(9, below=5)), Sample(indices(6, below=3), data(6), minlength=4)],
)
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """Count the occurrences of each value in a 1-D tensor of non-negative integers.

    The result has at least `minlength` elements. With `weights`, each bin holds the sum of its
    elements' weights instead of their count.
    """
    if x.dtype not in INTEGERS:
        raise DTypeError(f"expected an integer tensor, got {x.dtype.name}. Convert it with long().")
    if x.ndim != 1:
        raise ShapeError(f"expected a 1-D tensor, got shape {x.shape}. Use flatten().")
    if weights is not None and weights.shape != x.shape:
        raise ShapeError(
            f"expected weights of shape {x.shape}, got {weights.shape}. Pass one per element."
        )
    if minlength < 0:
        raise ArgumentError(f"minlength is {minlength}. Use 0 or more.")
    length = size_from(cat([x.long() + 1, x.new_full((1,), minlength, dtype=int64)]).amax())
    if weights is None:
        weights = x.new_ones(x.shape, dtype=int64)
    elif weights.dtype is not float32:
        weights = weights.double()
    return weights.new_zeros(length).index_add(0, x, weights)
