"""Linear layers on 8-bit and 4-bit weights. Their sums of integer products are exact.

An 8-bit layer takes `x` of shape (rows, inputs) and a weight of shape (outputs, inputs), each uint8
or int8. The scale and the zero point of each are a scalar, or have an element for each of its rows.
"""

from __future__ import annotations

import math
from typing import Any

from tenon.core.arrays import Array
from tenon.core.dtypes import DType, float32, int8, int32, uint8
from tenon.core.errors import ShapeError
from tenon.core.layout import Layout, dense_layout
from tenon.core.shapes import Shape
from tenon.core.tensor import Tensor
from tenon.dispatch.op import OP_TABLE
from tenon.dispatch.parameters import AnyTensor
from tenon.dispatch.primitive import fused
from tenon.dispatch.samples import RandomTensor, Sample, data, floats, full_range
from tenon.dispatch.verify import max_abs_finite
from tenon.ops.fusions import _ACTIVATIONS, _SAMPLE_AFFINES, _apply_epilogue
from tenon.ops.quantization import (
    BYTES,
    _quantize,
    check_dtype,
    check_operand,
    check_scalar_parameters,
    round_and_saturate,
    sample_scales,
    unpack_bits,
)

# A sum of this many products of two 9-bit differences fits int32.
MAX_INPUT_FEATURES = 32_768
BLOCK_SIZES = (16, 32, 64, 128, 256)

_CHOICES = {"activation": list(_ACTIVATIONS)}


def _check_addends(shape: Shape, bias: Layout, residual: Layout | None) -> None:
    check_operand("bias", bias, (float32,), shape[1:])
    if residual is not None:
        check_operand("residual", residual, (float32,), shape)


def _integer_rule(x: Layout, weight: Layout, x_zero: Layout, weight_zero: Layout) -> Layout:
    if x.rank != 2 or weight.rank != 2 or x.shape[1] != weight.shape[1]:
        raise ShapeError(
            f"expected the shapes (rows, inputs) and (outputs, inputs), got {x.shape} and "
            f"{weight.shape}. Flatten the leading axes, or transpose the weight."
        )
    if weight.shape[1] > MAX_INPUT_FEATURES:
        raise ShapeError(
            f"expected at most {MAX_INPUT_FEATURES} input features, got {weight.shape[1]}, whose "
            "sum may overflow int32. Keep this layer in float."
        )
    check_dtype("weight", weight, BYTES)
    check_operand("x_zero_point", x_zero, (x.dtype,), (), x.shape[:1])
    check_operand("weight_zero_point", weight_zero, (weight.dtype,), (), weight.shape[:1])
    return dense_layout(int32, (x.shape[0], weight.shape[0]))


def _integer_operands(rows: int, dtype: DType, per_row: bool) -> list[RandomTensor]:
    return [
        full_range(rows, 45),
        full_range(35, 45, dtype=dtype),
        full_range(*[rows] * per_row),
        full_range(*[35] * per_row, dtype=dtype),
    ]


@fused(
    _integer_rule,
    dtypes=BYTES,
    on_empty="zeros",
    samples=[
        Sample(*_integer_operands(1, int8, False)),
        Sample(*_integer_operands(17, uint8, True)),
    ],
)
def _integer_linear(
    x: Tensor, weight: AnyTensor, x_zero_point: AnyTensor, weight_zero_point: AnyTensor
) -> Tensor:
    """Return `(x - x_zero_point) @ (weight - weight_zero_point).T`, in int32."""
    rows = x.double() - x_zero_point.double().unsqueeze(-1)
    columns = weight.double() - weight_zero_point.double().unsqueeze(-1)
    return (rows @ columns.T).int()


def _quantized_rule(*inputs: Layout, **_: Any) -> Layout:
    shape = _integer_rule(*inputs[:4]).shape
    x_scale, weight_scale, bias, *residual = inputs[4:]
    check_operand("x_scale", x_scale, (float32,), (), shape[:1])
    check_operand("weight_scale", weight_scale, (float32,), (), shape[1:])
    _check_addends(shape, bias, residual[0] if residual else None)
    return dense_layout(float32, shape)


def _quantized_operands(rows: int, dtype: DType, per_row: bool) -> list[RandomTensor]:
    weight_scale = floats(*[35] * per_row, low=0.0005, high=0.002)
    scales = [sample_scales(*[rows] * per_row), weight_scale]
    return [*_integer_operands(rows, dtype, per_row), *scales, floats(35)]


def _largest_addend(*inputs: Array, scale: float, shift: float, **_: Any) -> float:
    """An activation keeps the rounding error of its argument, which the addends may dominate."""
    return max(max(map(max_abs_finite, inputs[6:])) * abs(scale), abs(shift))


@fused(
    _quantized_rule,
    dtypes=BYTES,
    terms=_largest_addend,
    choices=_CHOICES,
    samples=[
        Sample(
            *_quantized_operands(17 if index % 2 else 3, BYTES[index // 2 % 2], index % 3 == 0),
            floats(17, 35) if index % 2 else None,
            activation=name,
            threshold=threshold,
            **_SAMPLE_AFFINES.get(name, {}),
        )
        for index, (name, threshold) in enumerate(_ACTIVATIONS.items())
    ],
)
def _quantized_linear(
    x: Tensor,
    weight: AnyTensor,
    x_zero_point: AnyTensor,
    weight_zero_point: AnyTensor,
    x_scale: AnyTensor,
    weight_scale: AnyTensor,
    bias: AnyTensor,
    residual: AnyTensor | None = None,
    *,
    activation: str = "none",
    threshold: float = 0.0,
    scale: float = 1.0,
    shift: float = 0.0,
) -> Tensor:
    """An 8-bit linear layer with a float32 result, and the epilogue of `fused_linear`."""
    sums = _integer_linear(x, weight, x_zero_point, weight_zero_point)
    y = sums.to(bias.dtype) * (x_scale.unsqueeze(-1) * weight_scale) + bias
    return _apply_epilogue(y, residual, activation, threshold, scale, shift)


def _requantized_rule(*inputs: Layout, **_: Any) -> Layout:
    y_scale, y_zero_point = inputs[7:9]
    check_scalar_parameters("y", y_scale, y_zero_point, *BYTES)
    return dense_layout(y_zero_point.dtype, _quantized_rule(*inputs[:7], *inputs[9:]).shape)


@fused(
    _requantized_rule,
    dtypes=BYTES,
    requantizes=True,
    choices=_CHOICES,
    samples=[
        Sample(
            *_quantized_operands(rows, int8, False),
            *(sample_scales(), full_range(dtype=dtype), residual),
            activation=activation,
            scale=scale,
            shift=shift,
        )
        for rows, dtype, residual, activation, scale, shift in [
            (3, uint8, None, "relu", 1, 0),
            (7, int8, floats(7, 35), "gelu", 1, 0),
            (5, uint8, None, "relu", -0.5, 0.25),
        ]
    ],
)
def _requantized_linear(
    x: Tensor,
    weight: AnyTensor,
    x_zero_point: AnyTensor,
    weight_zero_point: AnyTensor,
    x_scale: AnyTensor,
    weight_scale: AnyTensor,
    bias: AnyTensor,
    y_scale: AnyTensor,
    y_zero_point: AnyTensor,
    residual: AnyTensor | None = None,
    *,
    activation: str = "none",
    threshold: float = 0.0,
    scale: float = 1.0,
    shift: float = 0.0,
) -> Tensor:
    """`quantized_linear` followed by `quantize`."""
    operands = (x, weight, x_zero_point, weight_zero_point, x_scale, weight_scale, bias, residual)
    y = _quantized_linear.function(
        *operands, activation=activation, threshold=threshold, scale=scale, shift=shift
    )
    return _quantize(y.float(), y_scale.float(), y_zero_point)


def _dequantize_4bit(weight: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """Expand blocks of shape (..., blocks, block_size / 2) to floats (..., blocks * block_size)."""
    centred = unpack_bits(weight, 4).to(scale.dtype) - zero_point.to(scale.dtype).unsqueeze(-1)
    return (centred * scale.unsqueeze(-1)).flatten(-2)


def _round_blocks_to_int8(x: Tensor, block_size: int) -> Tensor:
    """Round each block of each row to a multiple of its largest magnitude over 127."""
    blocks = x.float().unflatten(1, (x.shape[1] // block_size, block_size))
    scale = blocks.abs().amax(2, keepdim=True) / 127
    integers = round_and_saturate(blocks / scale, 0, int8)
    return (integers.to(x.dtype) * scale.to(x.dtype)).flatten(1)


def _linear_4bit_rule(
    x: Layout,
    weight: Layout,
    weight_scale: Layout,
    weight_zero: Layout,
    bias: Layout,
    residual: Layout | None = None,
    **_: Any,
) -> Layout:
    if x.rank != 2 or weight.rank != 3 or 2 * weight.shape[2] not in BLOCK_SIZES:
        raise ShapeError(
            f"expected the shapes (rows, inputs) and (outputs, blocks, block_size / 2), with a "
            f"block size in {BLOCK_SIZES}, got {x.shape} and {weight.shape}."
        )
    outputs, block_size = weight.shape[0], 2 * weight.shape[2]
    blocks = (x.shape[1] + block_size - 1) // block_size
    check_operand("weight", weight, (uint8,), (outputs, blocks, block_size // 2))
    check_operand("weight_scale", weight_scale, (float32,), (outputs, blocks))
    check_operand("weight_zero_point", weight_zero, (uint8, float32), (), (outputs, blocks))
    _check_addends((x.shape[0], outputs), bias, residual)
    return dense_layout(float32, (x.shape[0], outputs))


def _largest_4bit_term(*inputs: Array, scale: float, shift: float, **_: Any) -> float:
    x, _weight, weight_scale = inputs[:3]
    return max(15 * max_abs_finite(x) * max_abs_finite(weight_scale) * abs(scale), abs(shift))


def _linear_4bit_sample(
    rows: int, inputs: int, block_size: int, zero_dtype: DType | None, **attributes: Any
) -> Sample:
    blocks = (35, -(-inputs // block_size))
    return Sample(
        data(rows, inputs),
        full_range(*blocks, block_size // 2, dtype=uint8),
        floats(*blocks, low=-0.02, high=0.02),
        RandomTensor(blocks if zero_dtype else (), 0, 16, dtype=zero_dtype or uint8),
        floats(35),
        floats(rows, 35) if zero_dtype else None,
        **attributes,
        **_SAMPLE_AFFINES.get(attributes["activation"], {}),
    )


@fused(
    _linear_4bit_rule,
    dtypes=[float32],
    rowwise_inputs=("x", "residual"),
    terms=_largest_4bit_term,
    choices=_CHOICES,
    samples=[
        _linear_4bit_sample(
            *sizes, zero_dtype, quantize_input=quantize_input, activation=activation
        )
        for quantize_input in (False, True)
        for sizes, zero_dtype, activation in [
            ((1, 64, 32), None, "none"),
            ((3, 45, 16), uint8, "silu"),
            ((2, 40, 64), None, "hardswish"),
            ((17, 200, 128), float32, "relu"),
        ]
    ],
)
def _linear_4bit(
    x: Tensor,
    weight: AnyTensor,
    weight_scale: AnyTensor,
    weight_zero_point: AnyTensor,
    bias: AnyTensor,
    residual: AnyTensor | None = None,
    *,
    quantize_input: bool,
    activation: str = "none",
    threshold: float = 0.0,
    scale: float = 1.0,
    shift: float = 0.0,
) -> Tensor:
    """A linear layer whose weight is `_dequantize_4bit(weight, weight_scale, weight_zero_point)`.

    The last block of a row may be partly unused. With `quantize_input`, each block of each row of
    `x` is first rounded to int8 with a scale of its own, so that the kernel multiplies integers.
    An infinite scale or zero point counts as NaN, since the kernel applies it to a block's sum.
    """
    is_finite = weight_scale.isfinite() & weight_zero_point.float().isfinite()
    matrix = _dequantize_4bit(weight, weight_scale.where(is_finite, math.nan), weight_zero_point)
    x = OP_TABLE["pad"](x, (0, matrix.shape[1] - x.shape[1]))
    if quantize_input:
        x = _round_blocks_to_int8(x, 2 * weight.shape[2])
    return _apply_epilogue(x @ matrix.T + bias, residual, activation, threshold, scale, shift)
