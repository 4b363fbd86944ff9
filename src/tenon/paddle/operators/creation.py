"""Ops that make tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon import ops
from tenon.core.arrays import copy_to_tensor
from tenon.core.dtypes import DType, float32, float64, int32, int64
from tenon.core.tensor import Tensor
from tenon.importers.example_run import size_from_tensor
from tenon.importers.lowering import shapes
from tenon.importers.shape_tensors import ShapeTensor, make_shape_tensor
from tenon.importers.values import EdgeValue, to_tensor
from tenon.ops.creation import _arange
from tenon.paddle.op_table import Number, Size, Sizes, Tensors, operator
from tenon.paddle.operators.elementwise import cast

# Old files have a list of values for each dtype, of which all but one are empty.
TYPED_VALUES = " ".join(
    f"values={name}_values" for name in ("bool", "fp32", "fp64", "int32", "int64")
)


def _fill(shape: Sequence[Any], value: Any, dtype: DType) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(dtype).expand(shape)
    if isinstance(value, float) and not dtype.is_floating_point:
        # The largest int64 is stored as a double, which rounds it up.
        value = min(int(value), 2**63 - 1)
    return ops.full(shape, value, dtype=dtype)


@operator("full = fill_constant: ShapeTensor|ShapeTensorList|shape ValueTensor|value")
def full(
    shape: Sizes = (), value: Number = 0.0, *, dtype: DType = float32, str_value: str = ""
) -> Tensor:
    """A `.pdmodel` has the value as a float32, and more precisely as text."""
    if str_value and isinstance(value, int | float):
        value = int(str_value) if str_value.lstrip("-").isdecimal() else float(str_value)
    return _fill(shape, value, dtype)


@operator("full_with_tensor =")
def full_with_tensor(value: EdgeValue, shape: Sizes, *, dtype: DType) -> EdgeValue:
    value = cast(value, dtype=dtype)
    if isinstance(value, ShapeTensor) and list(shape) in ([], [1]):
        return make_shape_tensor(value.elements, tuple(shape), dtype)
    return _fill(shape, to_tensor(value).reshape(()), dtype)


@operator("full_int_array =")
def full_int_array(*, value: list[int], dtype: DType = int64) -> Tensor:
    return copy_to_tensor(np.array(value, np.int64), dtype)


@operator("full_like = fill_any_like fill_zeros_like: X value")
def full_like(x: EdgeValue, value: Number = 0.0, *, dtype: DType | None = None) -> Tensor:
    return _fill(x.shape, value, dtype or x.dtype)


@operator("full_batch_size_like = fill_constant_batch_size_like: Input")
def full_batch_size_like(
    x: EdgeValue,
    *,
    shape: list[int],
    value: float = 0.0,
    str_value: str = "",
    dtype: DType = float32,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Tensor:
    sizes = list(shape)
    sizes[output_dim_idx] = x.shape[input_dim_idx]
    return full(sizes, value, dtype=dtype, str_value=str_value)


@operator("empty: ShapeTensor|ShapeTensorList|shape")
def empty(shape: Sizes, *, dtype: DType = float32) -> Tensor:
    return _fill(shape, 0, dtype)


@operator(f"assign_value; {TYPED_VALUES}")
def assign_value(
    target: EdgeValue = None, *, shape: list[int], dtype: DType, values: Sequence[Any] = ()
) -> Tensor:
    return copy_to_tensor(np.array(values).reshape(shape), dtype)


@operator("shape: Input")
def shape(x: EdgeValue) -> EdgeValue:
    return make_shape_tensor(x.shape, (len(x.shape),), int32)


@operator("shape64: Input")
def shape64(x: EdgeValue) -> EdgeValue:
    return make_shape_tensor(x.shape, (len(x.shape),), int64)


@operator("numel = size: Input")
def numel(x: EdgeValue) -> EdgeValue:
    return make_shape_tensor([math.prod(x.shape)], (), int64)


@operator("arange = range: Start End Step")
def arange(
    start: EdgeValue, end: EdgeValue, step: EdgeValue, *, dtype: DType | None = None
) -> Tensor:
    return shapes.arange(start, end, step).to(dtype or start.dtype)


@operator("linspace: Start Stop Num")
def linspace(start: Tensor, stop: Tensor, count: Size, *, dtype: DType = float32) -> Tensor:
    intervals = (ops.full((), count) - 1).clamp(min=1)
    step = (stop.double() - start) / intervals
    return (start + _arange(count, dtype=float64) * step).to(dtype)


@operator("eye: num_rows num_columns")
def eye(rows: Size, columns: Size = -1, *, dtype: DType = float32) -> Tensor:
    is_square = isinstance(columns, int) and columns < 0
    return (_arange(rows).unsqueeze(1) == _arange(rows if is_square else columns)).to(dtype)


@operator("meshgrid")
def meshgrid(tensors: Tensors) -> tuple[Tensor, ...]:
    return tuple(ops.meshgrid(*tensors))


@operator("one_hot = one_hot_v2: X depth_tensor|depth")
def one_hot(x: Tensor, depth: Size, *, dtype: DType = float32) -> Tensor:
    # Taking from a range checks each index.
    classes = _arange(depth)
    return (classes.take(x.long()).unsqueeze(-1) == classes).to(dtype)


@operator("sequence_mask: X MaxLenTensor|maxlen -> Y")
def sequence_mask(x: Tensor, max_len: Number = -1, *, out_dtype: DType = int64) -> Tensor:
    if isinstance(max_len, int | float) and max_len < 0:
        max_len = x.amax()
    count = size_from_tensor(max_len) if isinstance(max_len, Tensor) else max_len
    return (_arange(count) < x.unsqueeze(-1)).to(out_dtype)
