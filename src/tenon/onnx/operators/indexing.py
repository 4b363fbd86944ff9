"""Ops that gather or scatter elements by index, and ops that search for indices."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from tenon import ops
from tenon.core.errors import ShapeError
from tenon.core.shapes import normalize_axis, replace_axis
from tenon.core.symbols import SymInt
from tenon.core.tensor import Tensor
from tenon.importers.lowering.indexing import flatten_indexed_axes
from tenon.importers.lowering.shapes import align_to_axis
from tenon.importers.values import SizeInput, to_number
from tenon.onnx.op_table import operator
from tenon.ops import control
from tenon.ops.creation import _arange
from tenon.ops.gather_scatter import _put, _take

ScatterReduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]

# A tensor has at most 2**40 rows, so a scan that doubles its distance ends within this many steps.
_MAX_SCAN_STEPS = 40


def _wrap_negative(indices: Tensor, size: int) -> Tensor:
    indices = indices.long()
    return (indices + size).where(indices < 0, indices)


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = normalize_axis(axis, x.ndim)
    constant_index = to_number(indices)
    if constant_index is not None and not indices.ndim:
        return x.select(axis, int(constant_index))
    taken = _take(x, indices.flatten(), axis, wrap=True)
    return (
        taken if indices.ndim == 1 else taken.reshape(replace_axis(x.shape, axis, *indices.shape))
    )


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _wrap_negative(indices, x.shape[axis]))


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    rows, row_indices = flatten_indexed_axes(x, indices, batch_dims)
    return _take(rows, row_indices, 0).reshape(*indices.shape[:-1], *rows.shape[1:])


def _scatter_rows(rows: Tensor, indices: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Combine each update with the row at its index. An index may occur several times."""
    if reduction in ("none", "add"):
        return _put(rows, indices, updates, 0, accumulate=reduction == "add")
    if reduction == "mean":
        ones = ops.ones_like(indices)
        counts = _put(indices.new_ones(rows.shape[0]), indices, ones, 0, accumulate=True)
        sums = _put(rows.double(), indices, updates.double(), 0, accumulate=True)
        means = sums / align_to_axis(counts, 0, rows.ndim)
        return (means if rows.is_floating_point() else means.floor()).to(rows.dtype)

    # Sorting puts the updates of one row side by side. A segmented scan then leaves their combined
    # value in the last of them, and the last write to a row wins.
    combine = {"mul": ops.mul, "max": ops.maximum, "min": ops.minimum}[reduction]
    indices, order = indices.sort()
    positions = _arange(indices.shape[0])

    def scan_step(
        level: Tensor, state: tuple[Tensor, ...]
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        (partial,) = state
        partners = positions - (1 << level)
        clamped = partners.clamp(min=0)
        shares_row = (partners >= 0) & (indices.take(clamped) == indices)
        combined = combine(partial, _take(partial, clamped, 0))
        partial = combined.where(align_to_axis(shares_row, 0, rows.ndim), partial)
        return shares_row.sum() > 0, [partial], []

    sorted_updates = _take(updates, order, 0)
    (totals,), _ = control.loop(scan_step, [sorted_updates], _MAX_SCAN_STEPS, ops.full((), True))
    return _put(rows, indices, combine(totals, _take(rows, indices, 0)), 0)


@operator("ScatterND")
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: ScatterReduction = "none"
) -> Tensor:
    rows, row_indices = flatten_indexed_axes(x, indices)
    updates = updates.reshape(row_indices.shape[0], *rows.shape[1:])
    return _scatter_rows(rows, row_indices, updates, reduction).reshape(x.shape)


@operator("Scatter", "ScatterElements")
def scatter_elements(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: ScatterReduction = "none",
) -> Tensor:
    indices = _wrap_negative(indices, x.shape[axis])
    if reduction == "none":
        return ops.scatter(x, axis, indices, updates)
    if reduction == "add":
        return ops.scatter_add(x, axis, indices, updates)
    flat_indices = _arange(x.numel()).reshape(x.shape).gather(axis, indices).flatten()
    flat_updates = updates.reshape(flat_indices.shape)
    return _scatter_rows(x.flatten(), flat_indices, flat_updates, reduction).reshape(x.shape)


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    axis = normalize_axis(axis, cache.ndim)
    indices = align_to_axis(_arange(update.shape[axis]), axis, cache.ndim)
    if starts is not None:
        indices = indices + align_to_axis(starts, 0, cache.ndim)
    if mode == "circular":
        indices = indices % cache.shape[axis]
    return cache.scatter(axis, indices.expand(update.shape), update)


def _class_count(depth: Any) -> Any:
    """The depth of `OneHot` may be given as a float."""
    return depth if isinstance(depth, SymInt) else int(depth)


@operator("OneHot")
def one_hot_v9(indices: Tensor, depth: SizeInput, values: Tensor, *, axis: int = -1) -> Tensor:
    axis = normalize_axis(axis, indices.ndim + 1)
    classes = align_to_axis(_arange(_class_count(depth)), axis, indices.ndim + 1)
    return values[1].where(indices.long().unsqueeze(axis) == classes, values[0])


@operator("OneHot", since=11)
def one_hot(indices: Tensor, depth: SizeInput, values: Tensor, *, axis: int = -1) -> Tensor:
    return one_hot_v9(_wrap_negative(indices, _class_count(depth)), depth, values, axis=axis)


@operator("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    times = align_to_axis(_arange(x.shape[time_axis]), time_axis, x.ndim)
    lengths = align_to_axis(lengths.long(), batch_axis, x.ndim)
    source_times = (lengths - 1 - times).where(times < lengths, times)
    return x.gather(time_axis, source_times.expand(x.shape))


@operator("TopK", max_outputs=2)
def top_k(
    x: Tensor, k: SizeInput, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    return tuple(x.topk(k, axis, bool(largest)))


def _true_indices(mask: Tensor) -> Tensor:
    indices: Tensor = mask.flatten().nonzero()
    return indices.flatten()


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    indices: Tensor = x.nonzero()
    return indices.T


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if condition.ndim != 1:
        raise ShapeError(
            f"expected a vector as the condition, got the shape {condition.shape}. Flatten it."
        )
    source = x.flatten() if axis is None else x
    return source.index_select(axis or 0, _true_indices(condition))


@operator("Unique", max_outputs=4)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    """The distinct slices, their first indices, the inverse indices, and the counts."""
    if axis is None:
        x, axis = x.flatten(), 0
    rows = x.movedim(axis, 0).unsqueeze(-1).flatten(1)
    positions = _arange(rows.shape[0])
    # Stable sorts from the last column to the first give the lexicographic order.
    order = positions
    for column in reversed(rows.unbind(1)):
        order = order.take(column.take(order).argsort())
    rows = _take(rows, order, 0)
    previous_rows = _take(rows, (positions - 1).clamp(min=0), 0)
    starts_group = ((rows != previous_rows).sum(1) > 0) | (positions == 0)
    first_indices = order.take(_true_indices(starts_group))
    groups = starts_group.cumsum(0) - 1
    if not sorted:
        first_indices, group_order = first_indices.sort()
        groups = group_order.argsort().take(groups)
    counts = ops.zeros_like(first_indices).index_add(0, groups, ops.ones_like(groups))
    inverse = positions.index_copy(0, order, groups)
    return x.index_select(axis, first_indices), first_indices, inverse, counts
