"""Ops that read or write parts of a tensor, by slices or by indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from tenon import ops
from tenon.core.dtypes import DType, bool_
from tenon.core.shapes import normalize_axes, normalize_axis
from tenon.core.tensor import Tensor
from tenon.importers.lowering.indexing import flatten_indexed_axes, wrap_indices
from tenon.importers.lowering.shapes import slice_axis, slice_axis_by_data
from tenon.ops.creation import _arange
from tenon.ops.gather_scatter import _put, _take
from tenon.paddle.op_table import Int, Numbers, Tensors, operator
from tenon.paddle.operators.creation import TYPED_VALUES, assign_value

_STARTS = "StartsTensor|StartsTensorList|starts"
_ENDS = "EndsTensor|EndsTensorList|ends"
_STEPS = "StridesTensor|StridesTensorList|strides|StepsTensorList|steps"


def _to_scalar(number: Any) -> Tensor:
    return number.long() if isinstance(number, Tensor) else ops.full((), number)


def _slice(x: Tensor, axis: int, bounds: Sequence[Any], is_index: bool) -> Tensor:
    """Slice one axis by a start, an end and a step. An index gives one element, at the start."""
    start, end, step = bounds
    if is_index and isinstance(start, int):
        return x.select(axis, start).unsqueeze(axis)
    if is_index:
        return _take(x, _to_scalar(start).reshape(1), axis, wrap=True)
    if any(isinstance(bound, Tensor) for bound in bounds):
        return slice_axis_by_data(x, axis, *map(_to_scalar, bounds))
    return slice_axis(x, axis, start, end, int(step))


def _without_axes(shape: Sequence[Any], axes: Sequence[int]) -> list[Any]:
    return [size for axis, size in enumerate(shape) if axis not in axes]


@operator(f"slice strided_slice: Input {_STARTS} {_ENDS} {_STEPS}", moves_elements=True)
def slice_(
    x: Tensor,
    starts: Numbers,
    ends: Numbers,
    steps: Numbers | None = None,
    *,
    axes: list[int],
    decrease_axis: Sequence[int] = (),
) -> Tensor:
    """The axes in `decrease_axis` are indexed, and so leave the shape."""
    indexed = normalize_axes(decrease_axis, x.ndim) if decrease_axis else ()
    for axis, *bounds in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        axis = normalize_axis(axis, x.ndim)
        x = _slice(x, axis, bounds, axis in indexed)
    return x.reshape(_without_axes(x.shape, indexed)) if indexed else x


@operator("set_value_with_tensor =")
def set_value_with_tensor(
    x: Tensor,
    value: Tensor,
    starts: Numbers,
    ends: Numbers,
    steps: Numbers,
    *,
    axes: list[int],
    decrease_axes: Sequence[int] = (),
) -> Tensor:
    def write(target: Tensor, slices: Sequence[tuple[Any, ...]]) -> Tensor:
        if not slices:
            shape = _without_axes(target.shape, decrease_axes)
            source = value.reshape(value.shape[max(value.ndim - len(shape), 0) :])
            return source.to(x.dtype).expand(shape).reshape(target.shape)
        (axis, *bounds), *others = slices
        indices = _slice(_arange(target.shape[axis]), 0, bounds, axis in decrease_axes)
        return _put(target, indices, write(_take(target, indices, axis), others), axis)

    return write(x, list(zip(axes, starts, ends, steps, strict=True)))


@operator(f"set_value: Input {_STARTS} {_ENDS} {_STEPS} ValueTensor; {TYPED_VALUES}")
def set_value(
    x: Tensor,
    starts: Numbers,
    ends: Numbers,
    steps: Numbers | None = None,
    value: Tensor | None = None,
    *,
    axes: list[int],
    decrease_axes: Sequence[int] = (),
    shape: Sequence[int] = (),
    values: Sequence[Any] = (),
    dtype: DType | None = None,
) -> Tensor:
    if value is None:
        value = assign_value(shape=list(shape), dtype=x.dtype, values=values)
    steps = steps or [1] * len(axes)
    return set_value_with_tensor(
        x, value, starts, ends, steps, axes=axes, decrease_axes=decrease_axes
    )


@operator("gather: X Index Axis|axis", "index_select: X Index dim", moves_elements=True)
def gather(x: Tensor, index: Tensor, axis: Int = 0, *, overwrite: bool = False) -> Tensor:
    axis = normalize_axis(axis, x.ndim)
    taken = _take(x, index.flatten(), axis, wrap=True)
    return taken if index.ndim else taken.squeeze(axis)


@operator("gather_nd: X Index")
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    table, rows = flatten_indexed_axes(x, index)
    return _take(table, rows, 0).reshape([*index.shape[:-1], *table.shape[1:]])


@operator("scatter_nd_add: X Index Updates")
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor, accumulate: bool = True) -> Tensor:
    table, rows = flatten_indexed_axes(x, index)
    updates = updates.expand(*index.shape[:-1], *table.shape[1:])
    updates = updates.reshape(rows.shape[0], *table.shape[1:])
    return _put(table, rows, updates, 0, accumulate=accumulate).reshape(x.shape)


@operator("index_put: x indices value -> out")
def index_put(x: Tensor, indices: Tensors, value: Tensor, *, accumulate: bool = False) -> Tensor:
    columns: list[Tensor] = []
    for index in indices:
        columns += index.nonzero().unbind(1) if index.dtype is bool_ else [index.long()]
    return scatter_nd_add(x, ops.stack(ops.broadcast_tensors(*columns), -1), value, accumulate)


@operator("scatter: X Ids Updates")
def scatter(x: Tensor, index: Tensor, updates: Tensor, *, overwrite: bool = True) -> Tensor:
    return ops.scatter(x, index=index.flatten(), updates=updates, overwrite=overwrite)


@operator("take_along_axis: Input Index -> Result; axis=Axis", "index_sample: X Index")
def take_along_axis(x: Tensor, index: Tensor, *, axis: int = 1) -> Tensor:
    return x.gather(axis, wrap_indices(index, x.shape[axis]))


@operator(
    "put_along_axis: Input Index Value -> Result; axis=Axis reduce=Reduce include_self=Include_self"
)
def put_along_axis(
    x: Tensor,
    index: Tensor,
    value: Tensor,
    *,
    axis: int,
    reduce: Literal["assign", "add"] = "assign",
    include_self: Literal[True] = True,
) -> Tensor:
    write = ops.scatter_add if reduce == "add" else ops.scatter
    return write(x, axis, wrap_indices(index, x.shape[axis]), value)


@operator("nonzero = where_index: Condition")
def nonzero(x: Tensor) -> Tensor:
    indices: Tensor = x.nonzero()
    return indices


@operator("masked_select: X Mask -> Y")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    return x.masked_select(mask)
