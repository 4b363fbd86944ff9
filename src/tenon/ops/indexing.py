"""`x[index]` and `x[index] = value`, with NumPy's meaning."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenon.core.conversion import tensor
from tenon.core.dtypes import bool_, int64, uint8
from tenon.core.errors import IndexingError
from tenon.core.shapes import Shape, as_integer, broadcast_shapes, replaced
from tenon.core.symbols import Symbol, least, most, same
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.op import composite
from tenon.ops.counting import flat_places
from tenon.ops.creation import _arange, full
from tenon.ops.gathering import _put, _take
from tenon.ops.views import _slice


@dataclass
class _Lookup:
    """An index that holds tensors, as one flat `index` into `count` adjacent axes of `view`."""

    view: Tensor
    axis: int
    count: int
    index: Tensor
    # The shape that the index tensors broadcast to.
    shape: Shape

    def merged(self) -> Tensor:
        if self.count == 1:
            return self.view
        return self.view.flatten(self.axis, self.axis + self.count - 1)


def _uint8_as_mask(index: Any) -> Any:
    """As in PyTorch, a uint8 tensor is a mask, not a list of indices."""
    return index.bool() if isinstance(index, Tensor) and index.dtype is uint8 else index


def _as_item(item: Any) -> Any:
    """None, an ellipsis, a slice, an integer, or a tensor of integers or booleans."""
    if item is None or item is ... or type(item) in (int, slice, Symbol):
        return item
    if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        item = tensor(item, None if np.size(item) or isinstance(item, np.ndarray) else int64)
    item = _uint8_as_mask(item)
    if isinstance(item, Tensor) and not item.is_floating_point():
        return item if item.ndim or item.dtype is bool_ or current.tracer else int(item)
    if isinstance(item, np.integer):
        return int(item)
    kind = f"a tensor of {item.dtype.name}" if isinstance(item, Tensor) else repr(item)
    raise IndexingError(
        f"{kind} is not an index. Use integers, slices, None, ..., or integer or boolean tensors."
    )


def _axes_used(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype is bool_:
        return item.ndim
    return int(item is not None and item is not ...)


def _sliced(x: Tensor, axis: int, item: slice) -> Tensor:
    size, step = x.shape[axis], 1 if item.step is None else int(as_integer(item.step))
    if step == 0:
        raise IndexingError("a slice has a step of 0. Use another step.")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def place(bound: Any, default: int) -> Any:
        if bound is None:
            return default
        bound = as_integer(bound)
        return most(bound + size, low) if bound < 0 else least(bound, high)

    start, stop = map(place, (item.start, item.stop), (low, high) if step > 0 else (high, low))
    count = most(-((start - stop) // step), 0)
    if step == 1 and same(count, size):
        return x
    return _slice(x, axis, start, count, 1 if same(count, 1) else step)


def _resolve(x: Tensor, index: Any) -> Tensor | _Lookup:
    """A view, if the index holds no tensor."""
    items = [_as_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    if x.is_cuda:
        items = [item.cuda() if isinstance(item, Tensor) else item for item in items]
    spare = x.ndim - sum(map(_axes_used, items))
    if spare < 0 or sum(item is ... for item in items) > 1:
        raise IndexingError(
            f"the index has too many parts for the shape {x.shape}. "
            "Give at most one for each axis, and one ellipsis."
        )
    # Each index tensor, with the axes of the view that it covers.
    tensors: list[tuple[Tensor, range]] = []
    axis = 0
    for item in items:
        if isinstance(item, int | Symbol):
            x = x.select(axis, as_integer(item))
            continue
        width = spare if item is ... else max(_axes_used(item), 1)
        if isinstance(item, slice):
            x = _sliced(x, axis, item)
        elif item is None or (item is not ... and item.ndim == 0 and item.dtype is bool_):
            x = x.unsqueeze(axis)
        if isinstance(item, Tensor):
            tensors.append((item, range(axis, axis + width)))
        axis += width
    if not tensors:
        return x
    # Beside a tensor, an integer counts as one. If they stand apart, their axes go to the front.
    places = [place for place, item in enumerate(items) if isinstance(item, Tensor | int | Symbol)]
    return _lookup(x, tensors, tensors[0][1][0] if places[-1] - places[0] < len(places) else 0)


def _lookup(x: Tensor, tensors: list[tuple[Tensor, range]], first: int) -> _Lookup:
    flat = []
    for index, axes in tensors:
        sizes = x.shape[axes.start : axes.stop]
        if index.dtype is bool_ and (index.shape or (1,)) != sizes:
            raise IndexingError(
                f"a mask of shape {index.shape} does not match the sizes {sizes} that it indexes. "
                "Give it those sizes."
            )
        flat.append((flat_places(index) if index.dtype is bool_ else index, math.prod(sizes)))
    shape = broadcast_shapes(*(index.shape for index, _ in flat))
    combined = flat[0][0]
    if len(flat) > 1:
        combined = combined.new_zeros((), dtype=int64)
        for index, size in flat:
            # Taking from a range checks each index against its own axis, and wraps negative ones.
            combined = combined * size + _arange(size).take(index.expand(shape))
    moved = [axis for _, axes in tensors for axis in axes]
    if moved != list(goal := range(first, first + len(moved))):
        x = x.movedim(moved, goal)
    return _Lookup(x, first, len(moved), combined if len(shape) == 1 else combined.flatten(), shape)


@composite()
def _getitem(x: Tensor, index: Any) -> Tensor:
    found = _resolve(x, index)
    if isinstance(found, Tensor):
        return x.reshape(x.shape) if found is x else found
    taken = _take(found.merged(), found.index, found.axis, wrap=True)
    return taken if len(found.shape) == 1 else taken.unflatten(found.axis, found.shape)


def _fitted(value: Any, target: Tensor, shape: Shape) -> Tensor:
    if isinstance(value, int | float | Symbol):
        value = full((), value, dtype=target.dtype)
    source = value if isinstance(value, Tensor) else tensor(value, target.dtype)
    extra = range(source.ndim - len(shape))
    source = source.squeeze(extra) if extra else source
    return (
        source.to(target.dtype) if source.shape == shape else source.to(target.dtype).expand(shape)
    )


@composite()
def _setitem(x: Tensor, index: Any, value: Any) -> None:
    index = _uint8_as_mask(index)
    is_mask = (
        isinstance(index, Tensor) and index.dtype is bool_ and index.shape == x.shape[: index.ndim]
    )
    if is_mask and (
        isinstance(value, int | float) or (isinstance(value, Tensor) and not value.ndim)
    ):
        # This needs no count of the places.
        x.masked_fill_(index.reshape(*index.shape, *[1] * (x.ndim - index.ndim)), value)
        return
    found = _resolve(x, index)
    if isinstance(found, Tensor):
        found.copy_(_fitted(value, x, found.shape))
        return
    merged, axis = found.merged(), found.axis
    source = _fitted(value, x, replaced(merged.shape, axis, *found.shape))
    source = source.reshape(replaced(merged.shape, axis, found.index.shape[0]))
    if merged._storage_id == x._storage_id:
        _put(merged, found.index, source, axis, wrap=True, out=merged)
    else:
        found.view.copy_(
            _put(merged, found.index, source, axis, wrap=True).reshape(found.view.shape)
        )
