"""Indexing that several model formats share."""

import math

from tenon.core.tensor import Tensor
from tenon.ops.creation import _arange


def wrap_indices(indices: Tensor, size: int) -> Tensor:
    """Check each index, and count negative ones from the end. Taking from a range does both."""
    return _arange(size).take(indices.long())


def flatten_indexed_axes(x: Tensor, indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, Tensor]:
    """`x` with its batch axes and indexed axes merged into rows, and the row of each index."""
    batch_shape = x.shape[:batch_dims]
    index_depth = int(indices.shape[-1])
    unit_axes = [1] * (indices.ndim - 1 - batch_dims)
    row_indices = _arange(math.prod(batch_shape)).reshape(*batch_shape, *unit_axes)
    for axis in range(index_depth):
        size = x.shape[batch_dims + axis]
        row_indices = row_indices * size + wrap_indices(indices.select(-1, axis), size)
    merged = batch_dims + index_depth
    rows = x.reshape(math.prod(x.shape[:merged]), *x.shape[merged:])
    return rows, row_indices.expand(indices.shape[:-1]).flatten()
