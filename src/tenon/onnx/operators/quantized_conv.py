"""Convolutions of 8-bit integers, with an int32 or a quantised result."""

from __future__ import annotations

from typing import Unpack

from tenon.core.tensor import Tensor
from tenon.importers.lowering.windows import WindowAttributes, conv_geometry
from tenon.onnx.op_table import operator
from tenon.onnx.operators.quantization import scalar_or_vector, zero_point_of
from tenon.ops.quantized_conv import _integer_conv, _requantized_conv


@operator("ConvInteger")
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    *,
    group: int = 1,
    **window: Unpack[WindowAttributes],
) -> Tensor:
    x_zero_point = zero_point_of(x, x_zero_point).reshape(())
    weight_zero_point = scalar_or_vector(zero_point_of(weight, weight_zero_point))
    x, geometry = conv_geometry(x, weight, None, group, window, x_zero_point)
    return _integer_conv(x, weight, x_zero_point, weight_zero_point, **geometry)


@operator("QLinearConv", "com.microsoft.QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    channels_last: int = 0,
    **window: Unpack[WindowAttributes],
) -> Tensor:
    x = x.movedim(-1, 1) if channels_last else x
    x_scale, x_zero_point = x_scale.reshape(()), x_zero_point.reshape(())
    weight_scale = scalar_or_vector(weight_scale)
    x, geometry = conv_geometry(x, weight, bias, group, window, x_zero_point)
    if bias is None:
        bias = x_scale.new_zeros(weight.shape[0])
    else:
        bias = bias.float() * (x_scale * weight_scale)
    y = _requantized_conv(
        *(x, weight, x_zero_point, scalar_or_vector(weight_zero_point)),
        *(x_scale, weight_scale, bias, y_scale.reshape(()), y_zero_point.reshape(())),
        **geometry,
    )
    return y.movedim(1, -1) if channels_last else y
