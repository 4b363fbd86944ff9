"""Sorting and searching. Sorts are stable, and NaN counts as greater than every number."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import NUMBERS, int64
from tenon.core.errors import ShapeError
from tenon.core.layout import dense
from tenon.core.shapes import replaced, wrap_axis
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.primitive import primitive
from tenon.dispatch.samples import LARGE, Sample, ascending, data
from tenon.dispatch.tape import is_recording
from tenon.ops.comparison import _where
from tenon.ops.reductions import Selected, selected

_SORTS = [
    Sample(data(3, 9), stable=True),
    Sample(data(7, 2), dim=0, descending=True, stable=True),
    Sample(data(), stable=True),
]


@primitive(
    lambda x, dim, descending, count: dense(int64, replaced(x.shape, dim, count)),
    samples=[Sample(data(*LARGE), 3, False, 59), Sample(data(*LARGE), 2, True, 5)],
)
def _argsort(x: Array, dim: int, descending: bool, count: int) -> Array:
    if descending:
        order = x.shape[dim] - 1 - np.flip(np.argsort(np.flip(x, dim), dim, stable=True), dim)
    else:
        order = np.argsort(x, dim, stable=True)
    return order.take(np.arange(count), dim)


def _first_in_order(x: Tensor, dim: int, descending: bool, count: int | None = None) -> Tensor:
    dim, rows = wrap_axis(dim, x.ndim), x if x.ndim else x.flatten()
    if count is not None and not 0 <= count <= rows.shape[dim]:
        raise ShapeError(f"k is {count}. Use from 0 to {rows.shape[dim]}, the size of axis {dim}.")
    places = _argsort(rows, dim, descending, rows.shape[dim] if count is None else count)
    return places if x.ndim else places.reshape(())


@composite(samples=_SORTS)
def argsort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The places along an axis that put `x` in order."""
    return _first_in_order(x, dim, descending)


@composite(samples=_SORTS)
def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Selected:
    """`x` in order along an axis, as (values, indices)."""
    return selected(x, dim, _first_in_order(x, dim, descending), keepdim=True)


@composite(dtypes=NUMBERS, samples=[Sample(data(3, 9), 4), Sample(data(7, 2), 2, 0, largest=False)])
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Selected:
    """The `k` largest or smallest elements along an axis, in order, as (values, indices).

    >>> topk(tensor([3, 9, 4]), 2).indices
    tensor([1, 2])
    """
    return selected(x, dim, _first_in_order(x, dim, largest, k), keepdim=True)


@composite(dtypes=NUMBERS, samples=[Sample(data(3, 4)), Sample(data(5, 2), 0)])
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower median, or NaN if there is one; along `dim`, (values, indices)."""
    if dim is None:
        value = median(x.flatten(), 0).values
        if not is_recording([x]):
            return value
        # Elements that tie for the median share its gradient, as they do in `amax`.
        return _where((x == value) | x.isnan(), x, -math.inf).amax()
    if x.ndim and not x.size(dim):
        raise ShapeError(f"an empty axis of the shape {x.shape} has no median. Reduce another.")
    order, is_nan = argsort(x, dim), x.isnan()
    middle = order.narrow(dim, (x.size(dim) - 1) // 2, 1) if x.ndim else order
    places = _where(is_nan.any(dim, True), is_nan.byte().argmax(dim, True), middle)
    return selected(x, dim, places, keepdim)


@composite(
    home="function",
    dtypes=NUMBERS,
    samples=[Sample(ascending(9), data(2, 4)), Sample(ascending(2, 5), data(2, 3), right=True)],
)
def searchsorted(sorted_sequence: Tensor, values: Tensor, *, right: bool = False) -> Tensor:
    """For each value, the first place where it could go in the ascending last axis, or the last."""
    size = sorted_sequence.size(-1)
    if sorted_sequence.ndim > 1 and sorted_sequence.shape[:-1] != values.shape[:-1]:
        raise ShapeError(
            f"shapes {sorted_sequence.shape} and {values.shape} differ before their last axis. "
            "Give one sequence, or one for each row of values."
        )
    wanted = values if sorted_sequence.ndim > 1 else values.flatten()
    places = wanted.new_zeros(wanted.shape, dtype=int64)
    for level in reversed(range(size.bit_length())):
        further = (places + (1 << level)).clamp(max=size)
        passed = sorted_sequence.gather(-1, further - 1)
        places = _where(passed > wanted if right else passed >= wanted, places, further)
    return places.reshape(values.shape)
