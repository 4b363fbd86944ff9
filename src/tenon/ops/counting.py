"""Ops that count a tensor's elements, so that the sizes of their results depend on the data."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import INTEGERS, NUMBERS, float32, float64, int64
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.layout import dense
from tenon.core.shapes import broadcast_shapes
from tenon.core.symbols import most
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Mask
from tenon.dispatch.primitive import primitive
from tenon.dispatch.samples import LARGE, Sample, data, indices, mask
from tenon.ops.comparison import _where
from tenon.ops.control import size_from
from tenon.ops.creation import _arange
from tenon.ops.gathering import _take
from tenon.ops.joining import cat, stack


@primitive(lambda x, count: dense(int64, (count,)), on_empty="index_error")
def _nonzero(x: Mask, count: int) -> Array:
    """The flat places of the `count` elements of `x` that hold."""
    return np.flatnonzero(x)


def flat_places(x: Tensor) -> Tensor:
    return _nonzero(x.bool(), size_from(x.count_nonzero()))


@composite(samples=[Sample(mask(*LARGE)), Sample(data(4, 3), as_tuple=True), Sample(mask())])
def nonzero(x: Tensor, *, as_tuple: bool = False) -> Any:
    """The places of the nonzero elements: a row for each, or with `as_tuple` a vector per axis."""
    shape = x.shape or (1,)
    rest, columns = flat_places(x), []
    for size in reversed(shape[1:]):
        columns.append(rest % most(size, 1))
        rest = rest // most(size, 1)
    places = stack([rest, *reversed(columns)], 1)
    return places.unbind(1) if as_tuple else places[:, : x.ndim]


@composite(samples=[Sample(data(3, 4), mask(4))])
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` holds."""
    shape = broadcast_shapes(x.shape, mask.shape)
    return _take(x.expand(shape).flatten(), flat_places(_where(mask, True, False).expand(shape)), 0)


@composite(
    dtypes=NUMBERS,
    samples=[Sample(data(3, 4), return_inverse=True, return_counts=True), Sample(data(0))],
)
def unique(
    x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """The distinct elements in order; if asked, each element's place in them, and their counts."""
    values, order = x.flatten().sort()
    is_first = (values != values.roll(1)) | (_arange(values.shape[0]) == 0)
    firsts, ranks = flat_places(is_first), is_first.cumsum(0) - 1
    results, zeros = [values.index_select(0, firsts)], ranks.new_zeros(ranks.shape)
    if return_inverse:
        results.append(zeros.index_copy(0, order, ranks).reshape(x.shape))
    if return_counts:
        counts = zeros.index_add(0, ranks, ranks.new_ones(ranks.shape))
        results.append(counts.index_select(0, ranks.index_select(0, firsts)))
    return tuple(results) if return_inverse or return_counts else results[0]


@composite(
    dtypes=(float32, float64),
    samples=[Sample(indices(9, below=5)), Sample(indices(6, below=3), data(6), minlength=4)],
)
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """For each integer from 0, how often the vector `x` has it, or the sum of its `weights`."""
    if x.dtype not in INTEGERS:
        raise DTypeError(f"does not count {x.dtype.name}. Convert it with long().")
    if x.ndim != 1 or (weights is not None and weights.shape != x.shape):
        raise ShapeError(f"x has shape {x.shape}. Give a vector, and any weights in its shape.")
    if minlength < 0:
        raise ArgumentError(f"minlength is {minlength}. Use 0 or more.")
    length = size_from(cat([x.long() + 1, x.new_full((1,), minlength, dtype=int64)]).amax())
    if weights is None:
        weights = x.new_ones(x.shape, dtype=int64)
    elif weights.dtype is not float32:
        weights = weights.double()
    return weights.new_zeros(length).index_add(0, x, weights)
