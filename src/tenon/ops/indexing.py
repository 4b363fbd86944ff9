"""Indexing with `x[index]` and `x[index] = value`, which follows NumPy's rules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenon.core.conversion import tensor
from tenon.core.dtypes import bool_, int64, uint8
from tenon.core.errors import IndexingError
from tenon.core.shapes import Shape, as_integer, broadcast_shapes, replace_axis
from tenon.core.symbols import SymInt, statically_equal, sym_max, sym_min
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.op import composite
from tenon.dispatch.samples import Sample, data, indices
from tenon.ops.creation import _arange, full
from tenon.ops.data_dependent import flat_nonzero
from tenon.ops.gather_scatter import _put, _take
from tenon.ops.views import _slice


@dataclass
class _AdvancedIndex:
    """An index that contains tensors, reduced to one flat `index` into merged dimensions.

    The merged dimensions are the `count` dimensions of `view` that start at `axis`.
    """

    view: Tensor
    axis: int
    count: int
    index: Tensor
    # The shape that the index tensors broadcast to.
    shape: Shape

    def merged(self) -> Tensor:
        """Return `view` with the indexed dimensions flattened into one."""
        if self.count == 1:
            return self.view
        return self.view.flatten(self.axis, self.axis + self.count - 1)


def _uint8_as_mask(index: Any) -> Any:
    """As in PyTorch, a uint8 tensor is a mask, not a list of indices."""
    return index.bool() if isinstance(index, Tensor) and index.dtype is uint8 else index


def _normalize_item(item: Any) -> Any:
    """Convert an index item to None, `...`, a slice, an int, or an integer or bool tensor."""
    if item is None or item is ... or type(item) in (int, slice, SymInt):
        return item
    if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        # An empty list has no dtype of its own, and counts as a list of integers.
        item = tensor(item, None if np.size(item) or isinstance(item, np.ndarray) else int64)
    item = _uint8_as_mask(item)
    if isinstance(item, Tensor) and not item.is_floating_point():
        return item if item.ndim or item.dtype is bool_ or current.tracer else int(item)
    if isinstance(item, np.integer):
        return int(item)
    actual = f"a tensor of {item.dtype.name}" if isinstance(item, Tensor) else repr(item)
    raise IndexingError(
        f"{actual} is not an index. Use integers, slices, None, ..., or integer or boolean tensors."
    )


def _dims_consumed(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype is bool_:
        return item.ndim
    return int(item is not None and item is not ...)


def _apply_slice(x: Tensor, axis: int, item: slice) -> Tensor:
    size = x.shape[axis]
    step = 1 if item.step is None else int(as_integer(item.step))
    if step == 0:
        raise IndexingError("a slice has a step of 0. Use a positive or a negative step.")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamp_bound(bound: Any, default: int) -> Any:
        if bound is None:
            return default
        bound = as_integer(bound)
        return sym_max(bound + size, low) if bound < 0 else sym_min(bound, high)

    start = clamp_bound(item.start, low if step > 0 else high)
    stop = clamp_bound(item.stop, high if step > 0 else low)
    count = sym_max(-((start - stop) // step), 0)
    if step == 1 and statically_equal(count, size):
        return x
    return _slice(x, axis, start, count, 1 if statically_equal(count, 1) else step)


def _resolve_index(x: Tensor, index: Any) -> Tensor | _AdvancedIndex:
    """Apply the basic items of an index. The result is a view unless the index has tensors."""
    items = [_normalize_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    if x.is_cuda:
        items = [item.cuda() if isinstance(item, Tensor) else item for item in items]
    ellipsis_dims = x.ndim - sum(map(_dims_consumed, items))
    if ellipsis_dims < 0:
        raise IndexingError(
            f"too many indices for the shape {x.shape}: expected at most {x.ndim}, got "
            f"{x.ndim - ellipsis_dims}. Use at most one index for each dimension."
        )
    if sum(item is ... for item in items) > 1:
        raise IndexingError("the index has more than one ellipsis (...). Use at most one.")
    # Each index tensor, with the dimensions of the view that it covers.
    tensors: list[tuple[Tensor, range]] = []
    axis = 0
    for item in items:
        if isinstance(item, int | SymInt):
            x = x.select(axis, as_integer(item))
            continue
        width = ellipsis_dims if item is ... else max(_dims_consumed(item), 1)
        if isinstance(item, slice):
            x = _apply_slice(x, axis, item)
        elif item is None or (item is not ... and item.ndim == 0 and item.dtype is bool_):
            x = x.unsqueeze(axis)
        if isinstance(item, Tensor):
            tensors.append((item, range(axis, axis + width)))
        axis += width
    if not tensors:
        return x
    # As in NumPy, an integer next to a tensor index is an advanced index too. If the advanced
    # indices are not adjacent, their dimensions move to the front of the result.
    advanced = [i for i, item in enumerate(items) if isinstance(item, Tensor | int | SymInt)]
    are_adjacent = advanced[-1] - advanced[0] < len(advanced)
    _, first_axes = tensors[0]
    return _combine_indices(x, tensors, first_axes[0] if are_adjacent else 0)


def _combine_indices(x: Tensor, tensors: list[tuple[Tensor, range]], first: int) -> _AdvancedIndex:
    """Combine the index tensors into one flat index, and move their dimensions to `first`."""
    flat = []
    for index, axes in tensors:
        sizes = x.shape[axes.start : axes.stop]
        if index.dtype is bool_ and (index.shape or (1,)) != sizes:
            raise IndexingError(
                f"a mask of shape {index.shape} does not match the sizes {sizes} of the dimensions "
                f"that it indexes. Pass a mask of shape {sizes}."
            )
        flat.append((flat_nonzero(index) if index.dtype is bool_ else index, math.prod(sizes)))
    shape = broadcast_shapes(*(index.shape for index, _ in flat))
    combined = flat[0][0]
    if len(flat) > 1:
        combined = combined.new_zeros((), dtype=int64)
        for index, size in flat:
            # Taking from a range checks each index against its own dimension, and wraps negatives.
            combined = combined * size + _arange(size).take(index.expand(shape))
    moved = [axis for _, axes in tensors for axis in axes]
    destination = range(first, first + len(moved))
    if moved != list(destination):
        x = x.movedim(moved, destination)
    return _AdvancedIndex(
        x, first, len(moved), combined if len(shape) == 1 else combined.flatten(), shape
    )


@composite()
def _getitem(x: Tensor, index: Any) -> Tensor:
    resolved = _resolve_index(x, index)
    if isinstance(resolved, Tensor):
        return x.reshape(x.shape) if resolved is x else resolved
    taken = _take(resolved.merged(), resolved.index, resolved.axis, wrap=True)
    return taken if len(resolved.shape) == 1 else taken.unflatten(resolved.axis, resolved.shape)


def _broadcast_value(value: Any, target: Tensor, shape: Shape) -> Tensor:
    """Convert an assigned value to a tensor of `shape`, with the dtype of `target`."""
    if isinstance(value, int | float | SymInt):
        value = full((), value, dtype=target.dtype)
    source = value if isinstance(value, Tensor) else tensor(value, target.dtype)
    if source.ndim > len(shape):
        source = source.squeeze(range(source.ndim - len(shape)))
    source = source.to(target.dtype)
    return source if source.shape == shape else source.expand(shape)


@composite()
def _setitem(x: Tensor, index: Any, value: Any) -> None:
    index = _uint8_as_mask(index)
    is_mask = (
        isinstance(index, Tensor) and index.dtype is bool_ and index.shape == x.shape[: index.ndim]
    )
    is_scalar = isinstance(value, int | float) or (isinstance(value, Tensor) and not value.ndim)
    if is_mask and is_scalar:
        # `masked_fill_` avoids counting the True elements, which would be a data-dependent size.
        x.masked_fill_(index.reshape(*index.shape, *[1] * (x.ndim - index.ndim)), value)
        return
    _write(x, index, value, accumulate=False)


def _write(x: Tensor, index: Any, value: Any, accumulate: bool) -> None:
    resolved = _resolve_index(x, index)
    if isinstance(resolved, Tensor):
        source = _broadcast_value(value, x, resolved.shape)
        resolved.copy_(resolved + source if accumulate else source)
        return
    merged = resolved.merged()
    axis = resolved.axis
    source = _broadcast_value(value, x, replace_axis(merged.shape, axis, *resolved.shape))
    source = source.reshape(replace_axis(merged.shape, axis, resolved.index.shape[0]))
    if merged._storage_id == x._storage_id:
        _put(merged, resolved.index, source, axis, wrap=True, accumulate=accumulate, out=merged)
    else:
        # Merging the dimensions made a copy, so the result has to be copied back.
        updated = _put(merged, resolved.index, source, axis, wrap=True, accumulate=accumulate)
        resolved.view.copy_(updated.reshape(resolved.view.shape))


@composite(
    in_place=True,
    samples=[Sample(data(3, 4), (indices(5, below=3), indices(5, below=4)), data(5), True)],
)
def index_put(
    x: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """Return a copy of `x` after `x[indices] = values`. With `accumulate`, the values are added.

    Unlike `x[indices] += values`, that adds every value of an index that repeats.
    """
    result = x.clone()
    _write(result, tuple(indices), values, accumulate)
    return result
