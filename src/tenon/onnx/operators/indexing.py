"""Ops that read or write the elements at given places, and that search for places."""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias

from tenon import ops
from tenon.core.errors import ShapeError
from tenon.core.shapes import replaced, wrap_axis
from tenon.core.symbols import Symbol
from tenon.core.tensor import Tensor
from tenon.onnx.operators.elementwise import number
from tenon.onnx.operators.shapes import along
from tenon.onnx.table import operator
from tenon.onnx.values import Size
from tenon.ops import control
from tenon.ops.creation import _arange
from tenon.ops.gathering import _put, _take

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]


def _from_front(index: Tensor, size: int) -> Tensor:
    index = index.long()
    return (index + size).where(index < 0, index)


def _checked(index: Tensor, size: int) -> Tensor:
    """Taking from a range checks each place, and counts negative ones from the end."""
    return _arange(size).take(index)


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis, place = wrap_axis(axis, x.ndim), number(indices)
    if place is not None and not indices.ndim:
        return x.select(axis, int(place))
    taken = _take(x, indices.flatten(), axis, wrap=True)
    return taken if indices.ndim == 1 else taken.reshape(replaced(x.shape, axis, *indices.shape))


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _from_front(indices, x.shape[axis]))


def _rows(x: Tensor, indices: Tensor, batch_dims: int) -> tuple[Tensor, Tensor]:
    """`x` with the axes that the indices cover as one, and the place of each in that."""
    batch, depth = x.shape[:batch_dims], int(indices.shape[-1])
    places = _arange(math.prod(batch)).reshape(*batch, *[1] * (indices.ndim - 1 - batch_dims))
    for axis in range(depth):
        size = x.shape[batch_dims + axis]
        places = places * size + _checked(indices.select(-1, axis), size)
    covered = batch_dims + depth
    rows = x.reshape(math.prod(x.shape[:covered]), *x.shape[covered:])
    return rows, places.expand(indices.shape[:-1]).flatten()


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    rows, places = _rows(x, indices, batch_dims)
    return _take(rows, places, 0).reshape(*indices.shape[:-1], *rows.shape[1:])


def _reduced_into(rows: Tensor, places: Tensor, updates: Tensor, reduction: str) -> Tensor:
    if reduction in ("none", "add"):
        return _put(rows, places, updates, 0, accumulate=reduction == "add")
    if reduction == "mean":
        counts = _put(places.new_ones(rows.shape[0]), places, ops.ones_like(places), 0, False, True)
        sums = _put(rows.double(), places, updates.double(), 0, accumulate=True)
        means = sums / along(counts, 0, rows.ndim)
        return (means if rows.is_floating_point() else means.floor()).to(rows.dtype)
    combine = {"mul": ops.mul, "max": ops.maximum, "min": ops.minimum}[reduction]
    places, order = places.sort()
    turns = _arange(places.shape[0])

    # A scan by doubling leaves each place's result in its last update, and the last write wins.
    def double(
        level: Tensor, carried: tuple[Tensor, ...]
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        earlier = turns - (1 << level)
        joins = (earlier >= 0) & (places.take(earlier.clamp(min=0)) == places)
        combined = combine(carried[0], _take(carried[0], earlier.clamp(min=0), 0))
        return joins.sum() > 0, [combined.where(along(joins, 0, rows.ndim), carried[0])], []

    (totals,), _ = control.loop(double, [_take(updates, order, 0)], 40, ops.full((), True))
    return _put(rows, places, combine(totals, _take(rows, places, 0)), 0)


@operator("ScatterND")
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none"
) -> Tensor:
    rows, places = _rows(x, indices, 0)
    updates = updates.reshape(places.shape[0], *rows.shape[1:])
    return _reduced_into(rows, places, updates, reduction).reshape(x.shape)


@operator("Scatter", "ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    indices = _from_front(indices, x.shape[axis])
    if reduction in ("none", "add"):
        return (ops.scatter if reduction == "none" else ops.scatter_add)(x, axis, indices, updates)
    places = _arange(x.numel()).reshape(x.shape).gather(axis, indices).flatten()
    return _reduced_into(x.flatten(), places, updates.reshape(places.shape), reduction).reshape(
        x.shape
    )


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    axis = wrap_axis(axis, cache.ndim)
    places = along(_arange(update.shape[axis]), axis, cache.ndim)
    places = places if starts is None else places + along(starts, 0, cache.ndim)
    places = places % cache.shape[axis] if mode == "circular" else places
    return cache.scatter(axis, places.expand(update.shape), update)


def _whole(size: Any) -> Any:
    return size if isinstance(size, Symbol) else int(size)


@operator("OneHot")
def one_hot_9(indices: Tensor, depth: Size, values: Tensor, *, axis: int = -1) -> Tensor:
    axis = wrap_axis(axis, indices.ndim + 1)
    places = along(_arange(_whole(depth)), axis, indices.ndim + 1)
    return values[1].where(indices.long().unsqueeze(axis) == places, values[0])


@operator("OneHot", since=11)
def one_hot(indices: Tensor, depth: Size, values: Tensor, *, axis: int = -1) -> Tensor:
    return one_hot_9(_from_front(indices, _whole(depth)), depth, values, axis=axis)


@operator("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    times = along(_arange(x.shape[time_axis]), time_axis, x.ndim)
    lengths = along(lengths.long(), batch_axis, x.ndim)
    return x.gather(time_axis, (lengths - 1 - times).where(times < lengths, times).expand(x.shape))


@operator("TopK", results=2)
def top_k(
    x: Tensor, k: Size, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    return tuple(x.topk(k, axis, bool(largest)))


def places_of(mask: Tensor) -> Tensor:
    places: Tensor = mask.flatten().nonzero()
    return places.flatten()


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    places: Tensor = x.nonzero()
    return places.T


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if condition.ndim != 1:
        raise ShapeError(f"the condition has shape {condition.shape}. Give a vector.")
    return (x.flatten() if axis is None else x).index_select(axis or 0, places_of(condition))


@operator("Unique", results=4)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, axis = x.flatten() if axis is None else x, axis or 0
    rows = x.movedim(axis, 0).unsqueeze(-1).flatten(1)
    order = turns = _arange(rows.shape[0])
    for column in reversed(rows.unbind(1)):
        order = order.take(column.take(order).argsort())
    rows = _take(rows, order, 0)
    is_first = ((rows != _take(rows, (turns - 1).clamp(min=0), 0)).sum(1) > 0) | (turns == 0)
    firsts, groups = order.take(places_of(is_first)), is_first.cumsum(0) - 1
    if not sorted:
        firsts, moved = firsts.sort()
        groups = moved.argsort().take(groups)
    counts = ops.zeros_like(firsts).index_add(0, groups, ops.ones_like(groups))
    return x.index_select(axis, firsts), firsts, turns.index_copy(0, order, groups), counts
