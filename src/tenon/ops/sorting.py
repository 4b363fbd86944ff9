"""Sorting and searching. Sorts are stable, and NaN sorts as greater than every number."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import NUMBERS, int32, int64
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.layout import dense_layout
from tenon.core.shapes import normalize_axis, replace_axis
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Operand
from tenon.dispatch.primitive import primitive
from tenon.dispatch.promotion import result_type
from tenon.dispatch.samples import LARGE_SHAPE, Sample, ascending, data
from tenon.dispatch.tape import needs_grad
from tenon.ops.comparison import _where
from tenon.ops.creation import full
from tenon.ops.reductions import Selected, gather_selected

_SORTS = [
    Sample(data(3, 9), stable=True),
    Sample(data(7, 2), dim=0, descending=True, stable=True),
    Sample(data(), stable=True),
]


@primitive(
    lambda x, dim, descending, count: dense_layout(int64, replace_axis(x.shape, dim, count)),
    samples=[Sample(data(*LARGE_SHAPE), 3, False, 59), Sample(data(*LARGE_SHAPE), 2, True, 5)],
)
def _argsort(x: Array, dim: int, descending: bool, count: int) -> Array:
    if descending:
        order = x.shape[dim] - 1 - np.flip(np.argsort(np.flip(x, dim), dim, stable=True), dim)
    else:
        order = np.argsort(x, dim, stable=True)
    return order.take(np.arange(count), dim)


def _sorted_indices(x: Tensor, dim: int, descending: bool, count: int | None = None) -> Tensor:
    """Return the first `count` indices that sort `x` along `dim`, by default all of them."""
    dim = normalize_axis(dim, x.ndim)
    rows = x if x.ndim else x.flatten()
    if count is not None and not 0 <= count <= rows.shape[dim]:
        raise ShapeError(
            f"k is {count}, but dimension {dim} has size {rows.shape[dim]}. Use a k from 0 to "
            f"{rows.shape[dim]}."
        )
    indices = _argsort(rows, dim, descending, rows.shape[dim] if count is None else count)
    return indices if x.ndim else indices.reshape(())


@composite(samples=_SORTS)
def argsort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Return the indices that sort `x` along `dim`. The sort is always stable."""
    return _sorted_indices(x, dim, descending)


@composite(samples=_SORTS)
def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Selected:
    """Sort `x` along `dim`, and return (values, indices). The sort is always stable."""
    return gather_selected(x, dim, _sorted_indices(x, dim, descending), keepdim=True)


@composite(dtypes=NUMBERS, samples=[Sample(data(3, 9), 4), Sample(data(7, 2), 2, 0, largest=False)])
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Selected:
    """Return the `k` largest or smallest elements along `dim`, sorted, as (values, indices).

    >>> topk(tensor([3, 9, 4]), 2).indices
    tensor([1, 2])
    """
    return gather_selected(x, dim, _sorted_indices(x, dim, largest, k), keepdim=True)


@composite(dtypes=NUMBERS, samples=[Sample(data(3, 4)), Sample(data(5, 2), 0)])
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Return the median of all elements, or with `dim` the (values, indices) along it.

    Of two middle elements the lower is chosen. The result is NaN if any element is NaN.
    """
    if dim is None:
        value = median(x.flatten(), 0).values
        if not needs_grad([x]):
            return value
        # Elements that tie for the median share its gradient, as they do in `amax`.
        return _where((x == value) | x.isnan(), x, -math.inf).amax()
    if x.ndim and not x.size(dim):
        raise ShapeError(
            f"an empty dimension has no median, got dimension {dim} of the shape {x.shape}. Reduce "
            "over another dimension, or check numel() first."
        )
    order = argsort(x, dim)
    is_nan = x.isnan()
    middle = order.narrow(dim, (x.size(dim) - 1) // 2, 1) if x.ndim else order
    indices = _where(is_nan.any(dim, True), is_nan.byte().argmax(dim, True), middle)
    return gather_selected(x, dim, indices, keepdim)


@composite(
    home="function",
    dtypes=NUMBERS,
    samples=[Sample(ascending(9), data(2, 4)), Sample(ascending(2, 5), data(2, 3), right=True)],
)
def searchsorted(
    sorted_sequence: Tensor,
    values: Operand,
    *,
    right: bool = False,
    side: str | None = None,
    out_int32: bool = False,
) -> Tensor:
    """Return the indices at which to insert `values` to keep `sorted_sequence` ascending.

    The search runs along the last dimension. Among equal elements it gives the first valid index,
    or with `right` (or `side="right"`) the last.
    """
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ArgumentError(f"side is {side!r} and right is {right}. Pass 'left' or 'right' alone.")
    right = right or side == "right"
    if not isinstance(values, Tensor):
        values = sorted_sequence.new_full((), values, dtype=result_type(sorted_sequence, values))
    size = sorted_sequence.size(-1)
    if sorted_sequence.ndim > 1 and sorted_sequence.shape[:-1] != values.shape[:-1]:
        raise ShapeError(
            f"sorted_sequence has shape {sorted_sequence.shape} and values has shape "
            f"{values.shape}, which differ before the last dimension. Pass a 1-D sequence, or one "
            "for each row of values."
        )
    queries = values if sorted_sequence.ndim > 1 else values.flatten()
    indices = queries.new_zeros(queries.shape, dtype=int64)
    # This binary search decides one bit of each index per step, starting with the highest.
    for level in reversed(range(size.bit_length())):
        candidates = (indices + (1 << level)).clamp(max=size)
        previous = sorted_sequence.gather(-1, candidates - 1)
        indices = _where(previous > queries if right else previous >= queries, indices, candidates)
    return indices.reshape(values.shape).to(int32 if out_int32 else int64)


@composite(home="function", dtypes=NUMBERS, samples=[Sample(data(2, 3), ascending(4), right=True)])
def bucketize(
    x: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """Return the index of each element's bucket, for ascending 1-D `boundaries`.

    An element that equals a boundary belongs to the lower bucket, or with `right` to the upper.
    """
    if boundaries.ndim != 1:
        raise ShapeError(f"expected 1-D boundaries, got shape {boundaries.shape}. Use flatten().")
    return searchsorted(boundaries, x, right=right, out_int32=out_int32)


@composite(home="function", dtypes=NUMBERS, samples=[Sample(data(2, 3), data(4))])
def isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Return whether each of `elements` occurs in `test_elements`, or with `invert` does not.

    The result is right for repeated elements too, so `assume_unique` changes nothing.
    """
    dtype = result_type(elements, test_elements)
    queries, known = (
        x.to(dtype) if isinstance(x, Tensor) else full((), x, dtype=dtype)
        for x in (elements, test_elements)
    )
    if not known.numel():
        return full(queries.shape, invert)
    # NaN equals nothing, and would misdirect the search, so the largest number stands in for it.
    known = known.flatten().sort().values
    searchable = _where(known.isnan(), math.inf, known) if dtype.is_floating_point else known
    nearest = known.take(searchsorted(searchable, queries).clamp(max=known.shape[0] - 1))
    return nearest != queries if invert else nearest == queries
