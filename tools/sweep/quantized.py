"""Quantised layers as functions of float operands, in Tenon and in PyTorch's float64.

The sweep draws only floats, so each function first rounds some of its operands to integers.
"""

import torch

import tenon as tn
from tenon.ops.quantization import _dequantize
from tenon.ops.quantized_linear import _linear_4bit, _quantized_linear


def _integers(lib, x, dtype: str, high: int = 255):
    """Spread values of variance 1 over the integers from 0 to `high`, shifted for int8."""
    integers = ((x * 128).floor() % (high + 1)) - (128 if dtype == "int8" else 0)
    return integers.to(getattr(tn, dtype)) if lib is tn else integers


def linear_8bit(lib, x, w, x_zero, w_zero, x_scale, w_scale, b, dtypes: tuple[str, str]):
    x, x_zero = (_integers(lib, tensor, dtypes[0]) for tensor in (x, x_zero))
    w, w_zero = (_integers(lib, tensor, dtypes[1]) for tensor in (w, w_zero))
    if lib is tn:
        return _quantized_linear(x, w, x_zero, w_zero, x_scale, w_scale, b)
    rows = (x - x_zero[..., None]) * x_scale[..., None]
    return rows @ ((w - w_zero[..., None]) * w_scale[..., None]).T + b


def conv_8bit(lib, x, w, x_zero, w_zero, w_scale, b, dtypes: tuple[str, str], *options):
    """A float convolution of dequantised operands, which compiles to an 8-bit one."""

    def dequantize(values, scale, zero_point, dtype):
        integers, zero_point = _integers(lib, values, dtype), _integers(lib, zero_point, dtype)
        if lib is tn:
            return _dequantize(integers, scale, zero_point)
        return (integers - zero_point) * scale

    x = dequantize(x, lib.full((), 1 / 64), x_zero, dtypes[0])
    w = dequantize(w, w_scale, w_zero, dtypes[1])
    return getattr(lib.nn.functional, f"conv{x.ndim - 2}d")(x, w, b, *options)


def linear_4bit(lib, x, w, scale, zero, b, quantize_input: bool):
    w, zero = _integers(lib, w, "uint8"), _integers(lib, zero, "uint8", 15)
    if lib is tn:
        return _linear_4bit(x, w, scale, zero, b, quantize_input=quantize_input)
    nibbles = torch.stack([w % 16, w // 16], -1).flatten(2)
    matrix = ((nibbles - zero[..., None]) * scale[..., None]).flatten(1)
    x = torch.nn.functional.pad(x, (0, matrix.shape[1] - x.shape[1]))
    if quantize_input:
        blocks = x.float().unflatten(1, nibbles.shape[1:])
        step = blocks.abs().amax(2, keepdim=True) / 127
        x = ((blocks / step).round().double() * step).flatten(1)
    return x @ matrix.T + b
