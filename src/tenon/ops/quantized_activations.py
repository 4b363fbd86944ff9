"""Ops from 8-bit tensors to an 8-bit tensor, which keep activations in 8 bits between layers.

Every scale and zero point is a scalar.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import DType, int8, uint8
from tenon.core.layout import Layout
from tenon.core.shapes import Shape
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import AnyTensor
from tenon.dispatch.primitive import fused, primitive
from tenon.dispatch.samples import LARGE_SHAPE, RandomTensor, Sample, full_range
from tenon.ops.fusions import _apply_epilogue
from tenon.ops.pool_windows import Windows
from tenon.ops.pooling import _avg_pool, _pool_rule
from tenon.ops.quantization import (
    BYTES,
    _dequantize,
    _quantize,
    check_dtype,
    check_operand,
    check_scalar_parameters,
    sample_scales,
)


def _sample_parameters(dtype: DType | None = None) -> tuple[RandomTensor, RandomTensor]:
    return sample_scales(), full_range(dtype=dtype)


def _add_rule(*inputs: Layout, **_: Any) -> Layout:
    a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale, y_zero_point = inputs
    check_operand("b", b, BYTES, a.shape)
    check_scalar_parameters("a", a_scale, a_zero_point, a.dtype)
    check_scalar_parameters("b", b_scale, b_zero_point, b.dtype)
    check_scalar_parameters("y", y_scale, y_zero_point, *BYTES)
    return a.dense_like(y_zero_point.dtype)


@fused(
    _add_rule,
    dtypes=BYTES,
    choices={"activation": ("none", "relu", "relu6")},
    requantizes=True,
    samples=[
        Sample(
            *(full_range(*shape), *_sample_parameters()),
            *(full_range(*shape, dtype=dtype), *_sample_parameters(dtype)),
            *_sample_parameters(dtype),
            activation=activation,
            threshold=threshold,
        )
        for shape, dtype, activation, threshold in [
            ((), uint8, "none", 0),
            ((5, 37), int8, "relu6", 1),
            (LARGE_SHAPE, uint8, "relu", 0),
        ]
    ],
)
def _quantized_add(
    a: Tensor,
    a_scale: AnyTensor,
    a_zero_point: AnyTensor,
    b: AnyTensor,
    b_scale: AnyTensor,
    b_zero_point: AnyTensor,
    y_scale: AnyTensor,
    y_zero_point: AnyTensor,
    *,
    activation: str = "none",
    threshold: float = 0.0,
) -> Tensor:
    """Dequantise two tensors of one shape, and quantise the activation of their sum."""
    left = _dequantize(a, a_scale.float(), a_zero_point)
    right = _dequantize(b, b_scale.float(), b_zero_point)
    y = _apply_epilogue(left, right, activation, threshold)
    return _quantize(y, y_scale.float(), y_zero_point)


def _avg_pool_rule(*inputs: Layout, size: Shape, **_: Any) -> Layout:
    x, x_scale, x_zero_point, y_scale, y_zero_point = inputs
    check_scalar_parameters("x", x_scale, x_zero_point, x.dtype)
    check_scalar_parameters("y", y_scale, y_zero_point, *BYTES)
    return _pool_rule(x, size, y_zero_point.dtype)


@fused(
    _avg_pool_rule,
    dtypes=BYTES,
    var_keywords=Windows,
    label="quantized_avg_pool{}d",
    requantizes=True,
    samples=[
        Sample(
            *(full_range(2, 37, 7, 9), *_sample_parameters(), *_sample_parameters(dtype)),
            size=size,
            **windows._asdict(),
        )
        for dtype, size, windows in [
            (uint8, (1, 1), Windows()),
            (int8, (4, 5), Windows((3, 3), (2, 2), (1, 1), (1, 1), True)),
        ]
    ],
)
def _quantized_avg_pool(
    x: Tensor,
    x_scale: AnyTensor,
    x_zero_point: AnyTensor,
    y_scale: AnyTensor,
    y_zero_point: AnyTensor,
    *,
    size: Shape,
    **windows: Any,
) -> Tensor:
    """Dequantise `x`, and quantise the average of each window."""
    means = _avg_pool(_dequantize(x, x_scale.float(), x_zero_point), size=size, **windows)
    return _quantize(means, y_scale.float(), y_zero_point)


def _lookup_rule(x: Layout, table: Layout) -> Layout:
    check_dtype("x", x, BYTES)
    check_operand("table", table, BYTES, (256,))
    return x.dense_like(table.dtype)


@primitive(
    _lookup_rule,
    dtypes=BYTES,
    samples=[
        Sample(full_range(5, 37), full_range(256, dtype=int8)),
        Sample(full_range(*LARGE_SHAPE), full_range(256, dtype=uint8)),
    ],
)
def _table_lookup(x: Array, table: AnyTensor) -> Array:
    """Replace each element by its entry in `table`, which starts at the dtype's lowest value."""
    return table.take(x.astype(np.int64) - np.iinfo(x.dtype).min)
