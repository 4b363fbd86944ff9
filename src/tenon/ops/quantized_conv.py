"""Convolutions on 8-bit images and weights. Their sums of integer products are exact.

`x` and the weight are each uint8 or int8. The scale and the zero point of `x` are scalars. Those of
the weight are scalars, or have an element for each output channel. The padding stands for zero, so
it holds the zero point of `x`.
"""

from __future__ import annotations

import math
from typing import Any, TypedDict

from tenon.core.arrays import Array
from tenon.core.dtypes import DType, float32, int8, int32, uint8
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.layout import Layout
from tenon.core.shapes import Shape
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import AnyTensor
from tenon.dispatch.primitive import fused
from tenon.dispatch.samples import RandomTensor, Sample, floats, full_range
from tenon.dispatch.verify import max_abs_finite
from tenon.ops.convolution import _conv, _conv_rule
from tenon.ops.fusions import _ACTIVATIONS, _SAMPLE_AFFINES, _apply_epilogue
from tenon.ops.quantization import (
    BYTES,
    _dequantize,
    _quantize,
    check_dtype,
    check_operand,
    check_scalar_parameters,
    sample_scales,
)
from tenon.ops.quantized_linear import MAX_INPUT_FEATURES


class QuantizedWindow(TypedDict):
    """The attributes that every 8-bit convolution takes as `**window`."""

    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int


def _integer_rule(
    x: Layout, weight: Layout, x_zero: Layout, weight_zero: Layout, *, size: Shape, **_: Any
) -> Layout:
    if (terms := math.prod(weight.shape[1:])) > MAX_INPUT_FEATURES:
        raise ShapeError(
            f"expected at most {MAX_INPUT_FEATURES} weights for each output channel, got {terms}, "
            "whose sum may overflow int32. Keep this layer in float."
        )
    check_dtype("weight", weight, BYTES)
    check_operand("x_zero_point", x_zero, (x.dtype,), ())
    check_operand("weight_zero_point", weight_zero, (weight.dtype,), (), weight.shape[:1])
    return _conv_rule(x.dense_like(int32), weight, size=size)


# The input channels, output channels, groups, kernel size and stride of the samples.
_SAMPLE_LAYERS = [
    (3, 19, 1, (3, 3), 2),
    (19, 19, 19, (3, 3), 1),
    (21, 35, 1, (1, 1), 1),
    (12, 8, 4, (3,), 1),
    (6, 4, 2, (2, 3, 3), 2),
]


def _sample(index: int, *operands: RandomTensor, **attributes: Any) -> Sample:
    """A sample of one of `_SAMPLE_LAYERS`. A `residual` keyword gives the residual's dtype."""
    inputs, outputs, groups, kernel, stride = _SAMPLE_LAYERS[index % len(_SAMPLE_LAYERS)]
    rank = len(kernel)
    image = (4, 7, 9)[-rank:]
    size = tuple((n - k % 2) // stride + 1 for n, k in zip(image, kernel, strict=True))
    weight_dtype = uint8 if index % 3 == 2 else int8
    per_channel = (outputs,) * (index % 2)
    arguments = [
        full_range(2, inputs, *image),
        full_range(outputs, inputs // groups, *kernel, dtype=weight_dtype),
        full_range(),
        full_range(*per_channel, dtype=weight_dtype),
    ]
    if "activation" in attributes:
        arguments += [sample_scales(), floats(*per_channel, low=0.0005, high=0.002)]
        arguments += [floats(outputs), *operands]
    residual: DType | None = attributes.pop("residual", None)
    if residual is float32:
        arguments.append(floats(2, outputs, *size))
    elif residual:
        arguments.append(full_range(2, outputs, *size, dtype=residual))
        arguments += [sample_scales(), full_range(dtype=residual)]
    window = {"stride": (stride,) * rank, "padding": tuple(k // 2 for k in kernel)}
    return Sample(
        *arguments, size=size, dilation=(1,) * rank, groups=groups, **window, **attributes
    )


@fused(
    _integer_rule,
    dtypes=BYTES,
    var_keywords=QuantizedWindow,
    on_empty="zeros",
    label="integer_conv{}d",
    samples=[_sample(index) for index in range(len(_SAMPLE_LAYERS))],
)
def _integer_conv(
    x: Tensor,
    weight: AnyTensor,
    x_zero_point: AnyTensor,
    weight_zero_point: AnyTensor,
    *,
    size: Shape,
    **window: Any,
) -> Tensor:
    """Convolve `x - x_zero_point` with `weight - weight_zero_point`, in int32."""
    image = x.double() - x_zero_point.double()
    filters = weight.double() - _per_channel(weight_zero_point.double(), weight.ndim - 1)
    return _conv(image, filters, size=size, training=False, **window).int()


def _per_channel(parameter: Tensor, trailing_axes: int) -> Tensor:
    return parameter.reshape(-1, *[1] * trailing_axes)


def _quantized_rule(*inputs: Layout, size: Shape, **_: Any) -> Layout:
    result = _integer_rule(*inputs[:4], size=size).dense_like(float32)
    x_scale, weight_scale, bias, *residual = inputs[4:]
    check_operand("x_scale", x_scale, (float32,), ())
    check_operand("weight_scale", weight_scale, (float32,), (), result.shape[1:2])
    check_operand("bias", bias, (float32,), result.shape[1:2])
    if len(residual) == 2:
        raise ArgumentError("got only one of a residual's scale and zero point. Pass both.")
    if residual:
        check_operand("residual", residual[0], BYTES if residual[1:] else (float32,), result.shape)
    if residual[1:]:
        check_scalar_parameters("residual", residual[1], residual[2], residual[0].dtype)
    return result


def _largest_addend(*inputs: Array, scale: float, shift: float, **_: Any) -> float:
    """An activation keeps the rounding error of its argument, which the addends may dominate."""
    bias, *residual = inputs[6:]
    step = max_abs_finite(residual[1]) if residual[1:] else 1
    addend = max(max_abs_finite(bias), max_abs_finite(residual[0]) * step if residual else 0)
    return max(addend * abs(scale), abs(shift))


_SAMPLE_RESIDUALS = [None, uint8, float32, int8]
_SAMPLE_EPILOGUES: list[dict[str, Any]] = [
    {"activation": "relu"},
    {"activation": "relu6", "threshold": 2},
    {"activation": "none"},
    {"activation": "relu"},
    {"activation": "silu"},
    {"activation": "none"},
    {"activation": "hardswish", "scale": -2, "shift": 1},
    {"activation": "relu6", "threshold": 1, "scale": 3, "shift": -1},
]


@fused(
    _quantized_rule,
    dtypes=BYTES,
    var_keywords=QuantizedWindow,
    choices={"activation": list(_ACTIVATIONS)},
    label="quantized_conv{}d",
    terms=_largest_addend,
    samples=[
        _sample(
            index,
            activation=name,
            threshold=threshold,
            residual=_SAMPLE_RESIDUALS[index % 4],
            **_SAMPLE_AFFINES.get(name, {}),
        )
        for index, (name, threshold) in enumerate(_ACTIVATIONS.items())
    ],
)
def _quantized_conv(
    x: Tensor,
    weight: AnyTensor,
    x_zero_point: AnyTensor,
    weight_zero_point: AnyTensor,
    x_scale: AnyTensor,
    weight_scale: AnyTensor,
    bias: AnyTensor,
    residual: AnyTensor | None = None,
    residual_scale: AnyTensor | None = None,
    residual_zero_point: AnyTensor | None = None,
    *,
    size: Shape,
    activation: str = "none",
    threshold: float = 0.0,
    scale: float = 1.0,
    shift: float = 0.0,
    **window: Any,
) -> Tensor:
    """An 8-bit convolution with a float32 result, and the epilogue of `fused_conv`.

    The residual is float32, or 8-bit if it comes with a scale and a zero point.
    """
    sums = _integer_conv(x, weight, x_zero_point, weight_zero_point, size=size, **window)
    sum_scale = _per_channel(x_scale * weight_scale, len(size))
    y = sums.to(bias.dtype) * sum_scale + _per_channel(bias, len(size))
    if residual_scale is not None:
        residual = _dequantize(residual, residual_scale.float(), residual_zero_point)
    return _apply_epilogue(y, residual, activation, threshold, scale, shift)


def _requantized_rule(*inputs: Layout, size: Shape, **_: Any) -> Layout:
    y_scale, y_zero_point = inputs[7:9]
    check_scalar_parameters("y", y_scale, y_zero_point, *BYTES)
    return _quantized_rule(*inputs[:7], *inputs[9:], size=size).dense_like(y_zero_point.dtype)


@fused(
    _requantized_rule,
    dtypes=BYTES,
    var_keywords=QuantizedWindow,
    choices={"activation": list(_ACTIVATIONS)},
    label="requantized_conv{}d",
    requantizes=True,
    samples=[
        _sample(
            *(index, sample_scales(), full_range(dtype=BYTES[index % 2])),
            residual=_SAMPLE_RESIDUALS[index % 4],
            **epilogue,
        )
        for index, epilogue in enumerate(_SAMPLE_EPILOGUES)
    ],
)
def _requantized_conv(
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
    residual_scale: AnyTensor | None = None,
    residual_zero_point: AnyTensor | None = None,
    *,
    size: Shape,
    activation: str = "none",
    threshold: float = 0.0,
    scale: float = 1.0,
    shift: float = 0.0,
    **window: Any,
) -> Tensor:
    """`quantized_conv` followed by `quantize`."""
    y = _quantized_conv.function(
        *(x, weight, x_zero_point, weight_zero_point, x_scale, weight_scale, bias),
        *(residual, residual_scale, residual_zero_point),
        size=size,
        activation=activation,
        threshold=threshold,
        scale=scale,
        shift=shift,
        **window,
    )
    return _quantize(y.float(), y_scale.float(), y_zero_point)
