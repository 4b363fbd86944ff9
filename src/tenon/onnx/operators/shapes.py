"""Ops that make tensors, or that change their shapes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tenon import ops
from tenon.core import dtypes
from tenon.core.arrays import Array
from tenon.core.errors import ShapeError
from tenon.core.shapes import broadcast_shapes, replaced, wrap_axes
from tenon.core.symbols import Symbol, data_symbols, least, most, same
from tenon.core.tensor import Tensor
from tenon.onnx import values
from tenon.onnx.elements import dtype_of
from tenon.onnx.table import Node, operator
from tenon.onnx.values import Formula, Ints, Sizes, Value, formula, size_of
from tenon.ops.creation import _arange
from tenon.ops.gathering import _take
from tenon.ops.views import _slice, _slice_scatter

# Exporters write a bound like this for "to the end".
_ENDLESS = 2**31 - 1


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    return vector.reshape(replaced([1] * rank, axis, vector.numel()))


def sizes_tensor(sizes: Any) -> Tensor:
    return values.tensor(formula(list(sizes), (len(sizes),), dtypes.int64))


@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("Shape")
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    sizes = x.shape[start:end]
    return formula(sizes, (len(sizes),), dtypes.int64)


@operator("Size")
def size(x: Value) -> Value:
    return formula([math.prod(x.shape)], (), dtypes.int64)


@operator("ConstantOfShape")
def constant_of_shape(shape: Sizes, *, value: Array = None) -> Tensor:
    value = np.zeros(1, np.float32) if value is None else value
    return ops.full(shape, value.item(), dtype=dtypes.as_dtype(value.dtype))


@operator("EyeLike")
def eye_like(x: Value, *, dtype: int = 0, k: int = 0) -> Tensor:
    rows, columns = x.shape
    ones = _arange(rows).unsqueeze(1) + k == _arange(columns)
    return ones.to(dtype_of(dtype) if dtype else x.dtype)


@operator("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Tensor:
    dtype = start.dtype
    known = [None if values.is_from_data(x) else values.items(x)[0] for x in (start, limit, delta)]
    whole: list[Any] = [int(n) if isinstance(n, float) and n.is_integer() else n for n in known]
    first, last, step = whole
    a, b, d = (values.tensor(x).reshape(()) for x in (start, limit, delta))
    if all(isinstance(n, int | Symbol) for n in (first, last, step)):
        count = most(-((first - last) // step), 0)
        if isinstance(first, int) and isinstance(step, int):
            return _arange(count, first, step).to(dtype)
    elif dtype.is_floating_point:
        count = size_of(((b.double() - a) / d).ceil().clamp(min=0))
    else:
        count = size_of((-((a.long() - b) // d)).clamp(min=0))
    steps = _arange(count, dtype=dtypes.float64 if dtype.is_floating_point else dtypes.int64)
    return (steps * d + a).to(dtype)


@operator("Reshape")
def reshape(x: Tensor, shape: Value, *, allowzero: int = 0) -> Tensor:
    if values.is_from_data(shape):
        old = sizes_tensor([*x.shape, *[0] * shape.shape[0]][: shape.shape[0]])
        new = shape if allowzero else old.where(shape == 0, shape)
        rest = x.numel() // new.where(new != -1, 1).prod().clamp(min=1)
        return x.reshape(values.sizes(new.where(new != -1, rest)))
    sizes = values.sizes(shape)
    sizes = [x.shape[axis] if same(n, 0) and not allowzero else n for axis, n in enumerate(sizes)]
    return x.reshape([_remaining(x.shape, sizes) if same(n, -1) else n for n in sizes])


def _remaining(old: Sequence[Any], new: Sequence[Any]) -> Any:
    """The size for a -1. Symbols cannot divide by a sum, so those on both sides cancel first."""
    above, below = list(old), -1
    for size in new:
        twins = [i for i, n in enumerate(above) if isinstance(n, Symbol) and same(n, size)]
        if twins:
            del above[twins[0]]
        else:
            below *= size
    return math.prod(above) // below if below > 0 else -1


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    if not axes:
        return x.squeeze()
    dropped = wrap_axes(axes, x.ndim)
    for axis in dropped:
        if data_symbols(x.shape[axis]):
            size: Any = x.shape[axis]
            # Its example need not be 1, as in a branch that runs only if it is. A run checks it.
            size.scope.assume(size - 1, "zero", f"{size} == 1")
            x = _slice(x, axis, 0, 1)
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ShapeError(f"the axes {axes} of the shape {x.shape} are not of size 1. Make them so.")
    return x.reshape([n for axis, n in enumerate(x.shape) if axis not in dropped])


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    rank, sizes = x.ndim + len(axes), iter(x.shape)
    added = wrap_axes(axes, rank)
    return x.reshape([1 if axis in added else next(sizes) for axis in range(rank)])


@operator("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.T if perm is None else x.permute(perm)


@operator("Expand")
def expand(x: Tensor, shape: Value) -> Tensor:
    if values.is_from_data(shape):
        rank = max(x.ndim, shape.shape[0])
        old, new = sizes_tensor([1] * (rank - x.ndim) + [*x.shape]), shape
        new = ops.pad(new, (rank - shape.shape[0], 0), value=1)
        return x.expand(values.sizes(old.where(new == 1, new)))
    return x.expand(broadcast_shapes(x.shape, values.sizes(shape)))


@operator("Tile")
def tile(x: Tensor, repeats: Sizes) -> Tensor:
    return x.repeat(repeats)


@operator("Concat")
def concat(*tensors: Tensor, axis: int) -> Tensor:
    return ops.cat(tensors, axis) if len(tensors) > 1 else tensors[0]


@operator("Split", results=None)
def split(
    x: Tensor, split: Sizes | None = None, *, axis: int = 0, num_outputs: int = 0, node: Node
) -> tuple[Tensor, ...]:
    total, count = x.size(axis), num_outputs or len(node.outputs)
    if not split:
        share = -(-total // count)
        starts = [*(least(share * place, total) for place in range(count)), total]
        split = [end - start for start, end in itertools.pairwise(starts)]
    return x.split(split, axis)


def _bound(bound: Any, size: Any, low: Any, high: Any) -> Any:
    if isinstance(bound, int) and abs(bound) >= _ENDLESS and isinstance(size, Symbol):
        return high if bound > 0 else low
    if data_symbols(bound) and not same(most(bound, 0), bound):
        # The sign is known only at run time, so it is computed instead of guarded.
        is_negative = least(most(-bound, 0), 1)
        return least(most(bound + is_negative * size, low), high)
    return most(bound + size, low) if bound < 0 else least(bound, high)


def _slice_by_data(x: Tensor, axis: int, start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    size, is_back = x.shape[axis], (step < 0).long()
    start, end = ((n + size).where(n < 0, n) for n in (start.long(), end.long()))
    start, end = start.clamp(0, size - is_back), end.clamp(-is_back, size - is_back)
    count = size_of((-((start - end) // step)).clamp(min=0))
    return _take(x, start + _arange(count) * step, axis)


@operator("Slice")
def slice_(
    x: Tensor, starts: Value, ends: Value, axes: Ints | None = None, steps: Value = None
) -> Tensor:
    if any(map(values.is_from_data, (starts, ends, steps))):
        starts, ends = values.tensor(starts), values.tensor(ends)
        steps = ops.ones_like(starts) if steps is None else values.tensor(steps)
        for place, axis in enumerate(wrap_axes(axes or range(len(starts)), x.ndim)):
            x = _slice_by_data(x, axis, starts[place], ends[place], steps[place])
        return x
    starts, ends = values.items(starts), values.items(ends)
    steps = [1] * len(starts) if steps is None else map(int, values.items(steps))
    every = wrap_axes(axes or range(len(starts)), x.ndim)
    for axis, start, end, step in zip(every, starts, ends, steps, strict=True):
        size, back = x.shape[axis], int(step < 0)
        start, end = _bound(start, size, 0, size - back), _bound(end, size, -back, size - back)
        if back:
            # On an empty axis, a start that is clamped up to 0 would still select an element.
            start = least(start, size - 1)
        count = end if same((start, step), (0, 1)) else most(-((start - end) // step), 0)
        if step != 1 or not same(count, size):
            x = _slice(
                x, axis, 0 if same(count, 0) else start, count, 1 if same(count, 1) else step
            )
    return x


def padded(x: Tensor, axis: int, before: Any, after: Any, value: Tensor | float = 0) -> Tensor:
    """With a constant. A negative padding crops."""
    first, size = most(before, 0), x.shape[axis]
    if not same(grown := first + size + most(after, 0), size):
        ground = value if isinstance(value, Tensor) else x.new_full((), value)
        x = _slice_scatter(ground.expand(replaced(x.shape, axis, grown)), x, axis, first)
    total = before + size + after
    return x if same(total, grown) else x.narrow(axis, most(-before, 0), total)


def _pad_by_index(x: Tensor, axis: int, before: Any, after: Any, mode: str, value: Any) -> Tensor:
    """The amounts may be sizes, or tensors."""
    total = before + x.shape[axis] + after
    before, after = (n if isinstance(n, Tensor) else ops.full((), n) for n in (before, after))
    # What is cropped is not repeated.
    crops = int(mode != "constant")
    cut = (-before).clamp(min=0) * crops
    size = x.shape[axis] - cut + after.clamp(max=0) * crops
    places = _arange(size_of(total) if isinstance(total, Tensor) else total) - before - cut
    if mode == "reflect":
        places = size - 1 - (size - 1 - places % (2 * size - 2).clamp(min=1)).abs()
    inside = places % size if mode == "wrap" else places.clamp(0, size - 1)
    taken = _take(x, inside + cut, axis)
    return (
        taken.where(along(inside == places, axis, x.ndim), value) if mode == "constant" else taken
    )


@operator("Pad")
def pad(
    x: Tensor,
    pads: Value,
    value: Value = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    every = wrap_axes(range(x.ndim) if axes is None else axes, x.ndim)
    if isinstance(value, Tensor | Formula) and all(value.shape):
        filler = values.tensor(value).reshape(())
    else:
        filler = x.new_full((), value if isinstance(value, float) else 0)
    amounts = pads.unbind() if values.is_from_data(pads) else values.items(pads)
    for axis, before, after in zip(
        every, amounts[: len(every)], amounts[len(every) :], strict=True
    ):
        if isinstance(before, Tensor) or (mode != "constant" and not same((before, after), (0, 0))):
            x = _pad_by_index(x, axis, before, after, mode, filler)
        else:
            x = padded(x, axis, before, after, filler)
    return x


@operator("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    offsets = _arange(x.shape[-1]) - _arange(x.shape[-2]).unsqueeze(1)
    diagonal = 0 if k is None else k.reshape(())
    return x.where(offsets >= diagonal if upper else offsets <= diagonal, False)


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return ops.pixel_shuffle(x, blocksize)


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    blocks = x.unflatten(3, (-1, blocksize)).unflatten(2, (-1, blocksize))
    order = (3, 5, 1) if mode == "DCR" else (1, 3, 5)
    return blocks.permute(0, *order, 2, 4).flatten(1, 3)
