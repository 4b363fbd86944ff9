"""Ops that change a shape, where the sizes may be constants, symbols or data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from tenon import ops
from tenon.core import dtypes
from tenon.core.errors import ShapeError
from tenon.core.shapes import broadcast_shapes, normalize_axes, replace_axis
from tenon.core.symbols import SymInt, data_symbols, statically_equal, sym_max, sym_min
from tenon.core.tensor import Tensor
from tenon.importers.example_run import size_from_tensor
from tenon.importers.shape_tensors import ShapeTensor, make_shape_tensor
from tenon.importers.values import (
    EdgeValue,
    IntsInput,
    is_from_data,
    to_list,
    to_scalars,
    to_sizes,
    to_tensor,
)
from tenon.ops.creation import _arange
from tenon.ops.gather_scatter import _take
from tenon.ops.views import _slice, _slice_scatter

# Exporters write a slice bound of at least this magnitude for "to the end".
_UNBOUNDED = 2**31 - 1


def align_to_axis(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Reshape a vector so that it broadcasts along one axis of a tensor of that rank."""
    return vector.reshape(replace_axis([1] * rank, axis, vector.numel()))


def _sizes_to_tensor(sizes: Sequence[Any]) -> Tensor:
    return to_tensor(make_shape_tensor(list(sizes), (len(sizes),), dtypes.int64))


def arange(start: EdgeValue, limit: EdgeValue, delta: EdgeValue) -> Tensor:
    """The numbers from `start` in steps of `delta`, up to but not including `limit`."""

    def constant(x: EdgeValue) -> Any:
        number = None if is_from_data(x) else to_list(x)[0]
        return int(number) if isinstance(number, float) and number.is_integer() else number

    dtype = start.dtype
    first, last, step = map(constant, (start, limit, delta))
    start, limit, delta = (to_tensor(x).reshape(()) for x in (start, limit, delta))
    if all(isinstance(n, int | SymInt) for n in (first, last, step)):
        count = sym_max(-((first - last) // step), 0)
        if isinstance(first, int) and isinstance(step, int):
            return _arange(count, first, step).to(dtype)
    elif dtype.is_floating_point:
        count = size_from_tensor(((limit.double() - start) / delta).ceil().clamp(min=0))
    else:
        count = size_from_tensor((-((start.long() - limit) // delta)).clamp(min=0))
    indices = _arange(count, dtype=dtypes.float64 if dtype.is_floating_point else dtypes.int64)
    result: Tensor = indices * delta + start
    return result.to(dtype)


def reshape(x: Tensor, shape: EdgeValue, *, allowzero: int = 0) -> Tensor:
    """A size of -1 is inferred. A size of 0 keeps that of the input, unless `allowzero` is set."""
    if is_from_data(shape):
        rank = shape.shape[0]
        old = _sizes_to_tensor([*x.shape, *[0] * rank][:rank])
        new = shape if allowzero else old.where(shape == 0, shape)
        inferred = x.numel() // new.where(new != -1, 1).prod().clamp(min=1)
        return x.reshape(to_sizes(new.where(new != -1, inferred)))
    sizes = to_sizes(shape)
    if not allowzero:
        sizes = [
            x.shape[axis] if statically_equal(size, 0) else size for axis, size in enumerate(sizes)
        ]
    return x.reshape(
        [_infer_size(x.shape, sizes) if statically_equal(size, -1) else size for size in sizes]
    )


def _infer_size(old: Sequence[Any], new: Sequence[Any]) -> Any:
    """The size for the -1 in `new`.

    Symbolic division by a sum does not simplify, so the symbols on both sides cancel first.
    """
    remaining = list(old)
    # The -1 among the new sizes makes the divisor positive.
    divisor = -1
    for size in new:
        matches = [
            i
            for i, n in enumerate(remaining)
            if isinstance(n, SymInt) and statically_equal(n, size)
        ]
        if matches:
            del remaining[matches[0]]
        else:
            divisor *= size
    return math.prod(remaining) // divisor if divisor > 0 else -1


def flatten_to_matrix(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def squeeze(x: Tensor, axes: IntsInput | None = None) -> Tensor:
    """Drop `axes`, each of which must have size 1. Without them, drop every axis of size 1."""
    if not axes:
        return x.squeeze()
    dropped = normalize_axes(axes, x.ndim)
    for axis in dropped:
        size: Any = x.shape[axis]
        if data_symbols(size):
            # Its example need not be 1, as in a branch that runs only if it is. A run checks it.
            size.scope.assume(size - 1, "zero")
            x = _slice(x, axis, 0, 1)
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ShapeError(
            f"expected size 1 along the axes {axes}, got the shape {x.shape}. "
            "Check the shapes of the model's inputs."
        )
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


def unsqueeze(x: Tensor, axes: IntsInput) -> Tensor:
    rank = x.ndim + len(axes)
    added = normalize_axes(axes, rank)
    old_sizes = iter(x.shape)
    return x.reshape([1 if axis in added else next(old_sizes) for axis in range(rank)])


def broadcast_with_shape(x: Tensor, shape: EdgeValue) -> Tensor:
    """Broadcast both ways: a 1 in `shape` keeps the size of `x`."""
    if not is_from_data(shape):
        return x.expand(broadcast_shapes(x.shape, to_sizes(shape)))
    rank = max(x.ndim, shape.shape[0])
    old = _sizes_to_tensor([1] * (rank - x.ndim) + [*x.shape])
    new = ops.pad(shape, (rank - shape.shape[0], 0), value=1)
    return x.expand(to_sizes(old.where(new == 1, new)))


def _clamp_bound(bound: Any, size: Any, low: Any, high: Any) -> Any:
    """A slice's start or end, counted from the front and clamped to `low` and `high`."""
    if isinstance(bound, int) and abs(bound) >= _UNBOUNDED and isinstance(size, SymInt):
        return high if bound > 0 else low
    if data_symbols(bound) and not statically_equal(sym_max(bound, 0), bound):
        # The sign is known only at run time, so it is computed instead of guarded.
        is_negative = sym_min(sym_max(-bound, 0), 1)
        return sym_min(sym_max(bound + is_negative * size, low), high)
    return sym_max(bound + size, low) if bound < 0 else sym_min(bound, high)


def slice_axis(x: Tensor, axis: int, start: Any, end: Any, step: int) -> Tensor:
    size = x.shape[axis]
    if step < 0:
        # On an empty axis, a start that is clamped up to 0 would still select an element.
        start = sym_min(_clamp_bound(start, size, 0, size - 1), size - 1)
        end = _clamp_bound(end, size, -1, size - 1)
    else:
        start = _clamp_bound(start, size, 0, size)
        end = _clamp_bound(end, size, 0, size)
    count = end if statically_equal((start, step), (0, 1)) else sym_max(-((start - end) // step), 0)
    if step == 1 and statically_equal(count, size):
        return x
    return _slice(
        x,
        axis,
        0 if statically_equal(count, 0) else start,
        count,
        1 if statically_equal(count, 1) else step,
    )


def slice_axis_by_data(x: Tensor, axis: int, start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    size = x.shape[axis]
    is_reversed = (step < 0).long()
    start, end = ((bound + size).where(bound < 0, bound) for bound in (start.long(), end.long()))
    start = start.clamp(0, size - is_reversed)
    end = end.clamp(-is_reversed, size - is_reversed)
    count = size_from_tensor((-((start - end) // step)).clamp(min=0))
    return _take(x, start + _arange(count) * step, axis)


def slice_axes(
    x: Tensor,
    starts: EdgeValue,
    ends: EdgeValue,
    axes: IntsInput | None = None,
    steps: EdgeValue = None,
) -> Tensor:
    """Slice several axes. Negative bounds count from the end, and all bounds are clamped."""
    if any(map(is_from_data, (starts, ends, steps))):
        starts, ends = to_tensor(starts), to_tensor(ends)
        steps = ops.ones_like(starts) if steps is None else to_tensor(steps)
        for index, axis in enumerate(normalize_axes(axes or range(len(starts)), x.ndim)):
            x = slice_axis_by_data(x, axis, starts[index], ends[index], steps[index])
        return x
    starts, ends = to_list(starts), to_list(ends)
    steps = [1] * len(starts) if steps is None else map(int, to_list(steps))
    sliced_axes = normalize_axes(axes or range(len(starts)), x.ndim)
    for axis, start, end, step in zip(sliced_axes, starts, ends, steps, strict=True):
        x = slice_axis(x, axis, start, end, step)
    return x


def pad_constant(
    x: Tensor, axis: int, before: Any, after: Any, value: Tensor | float = 0
) -> Tensor:
    """Pad one axis with a constant. A negative amount crops."""
    size = x.shape[axis]
    offset = sym_max(before, 0)
    padded_size = offset + size + sym_max(after, 0)
    if not statically_equal(padded_size, size):
        fill = value if isinstance(value, Tensor) else x.new_full((), value)
        x = _slice_scatter(fill.expand(replace_axis(x.shape, axis, padded_size)), x, axis, offset)
    final_size = before + size + after
    return (
        x
        if statically_equal(final_size, padded_size)
        else x.narrow(axis, sym_max(-before, 0), final_size)
    )


def _pad_by_index(x: Tensor, axis: int, before: Any, after: Any, mode: str, fill: Any) -> Tensor:
    """Pad one axis in any mode, by gathering. The amounts may be sizes or tensors."""
    final_size = before + x.shape[axis] + after
    before, after = (n if isinstance(n, Tensor) else ops.full((), n) for n in (before, after))
    # The modes that repeat elements crop first, so that they repeat no cropped element.
    crops_first = int(mode != "constant")
    offset = (-before).clamp(min=0) * crops_first
    size = x.shape[axis] - offset + after.clamp(max=0) * crops_first
    if isinstance(final_size, Tensor):
        final_size = size_from_tensor(final_size)
    indices = _arange(final_size) - before - offset
    if mode == "reflect":
        period = (2 * size - 2).clamp(min=1)
        indices = size - 1 - (size - 1 - indices % period).abs()
    inside = indices % size if mode == "wrap" else indices.clamp(0, size - 1)
    gathered = _take(x, inside + offset, axis)
    if mode != "constant":
        return gathered
    return gathered.where(align_to_axis(inside == indices, axis, x.ndim), fill)


def pad_axes(
    x: Tensor,
    pads: EdgeValue,
    value: EdgeValue = None,
    axes: IntsInput | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    """`pads` holds the amounts before each axis, and then the amounts after each."""
    padded_axes = normalize_axes(range(x.ndim) if axes is None else axes, x.ndim)
    if isinstance(value, Tensor | ShapeTensor) and all(value.shape):
        fill = to_tensor(value).reshape(())
    else:
        fill = x.new_full((), value if isinstance(value, float) else 0)
    amounts = to_scalars(pads) if is_from_data(pads) else to_list(pads)
    befores, afters = amounts[: len(padded_axes)], amounts[len(padded_axes) :]
    for axis, before, after in zip(padded_axes, befores, afters, strict=True):
        if isinstance(before, Tensor) or (
            mode != "constant" and not statically_equal((before, after), (0, 0))
        ):
            x = _pad_by_index(x, axis, before, after, mode, fill)
        else:
            x = pad_constant(x, axis, before, after, fill)
    return x
