"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Literal

from tenon import ops
from tenon.core import dtypes
from tenon.core.tensor import Tensor
from tenon.importers.op_table import ImportedNode
from tenon.importers.shape_tensors import ShapeTensor
from tenon.importers.values import EdgeValue, to_number, to_tensor
from tenon.onnx import element_types
from tenon.onnx.element_types import type_name
from tenon.onnx.op_table import operator

# For these ONNX ops, the Tenon op has the same name in lower case.
_SAME_NAME = """
    Abs Acos Asin Atan Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish IsNaN Log Log1p Mish Neg
    Reciprocal Round Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh
"""
_UNARY_OPS = {
    **{name: name.lower() for name in _SAME_NAME.split()},
    "Not": "logical_not",
    "BitwiseNot": "bitwise_not",
}
_BINARY_OPS = {
    "Add": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
}


def _declare_unary(name: str, function: Callable[[Tensor], Tensor]) -> None:
    @operator(name)
    def unary(x: Tensor) -> Tensor:
        return function(x) if name == "IsNaN" else function(x).to(x.dtype)


def _declare_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(name)
    def binary(a: Tensor, b: Tensor) -> Tensor:
        return function(a, b)


for _name, _function in _UNARY_OPS.items():
    _declare_unary(_name, getattr(ops, _function))
for _name, _function in _BINARY_OPS.items():
    _declare_binary(_name, getattr(ops, _function))


@operator("Div")
def div(a: Tensor, b: Tensor) -> Tensor:
    return a.div(b, rounding_mode=None if a.is_floating_point() else "trunc")


@operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: Literal[0, 1] = 0) -> Tensor:
    return a.fmod(b) if fmod else a.remainder(b)


@operator("Pow")
def pow_(a: Tensor, b: Tensor) -> Tensor:
    if to_number(b) == 2 and b.ndim <= a.ndim:
        return a.square()
    if a.dtype is b.dtype:
        return a**b
    has_float = a.is_floating_point() or b.is_floating_point()
    if a.dtype is dtypes.float32 and to_number(b) is not None:
        return a ** b.float()
    return (a.double() ** b.double() if has_float else a.long() ** b.long()).to(a.dtype)


@operator("Sum")
def sum_(*tensors: Tensor) -> Tensor:
    return functools.reduce(ops.add, tensors)


@operator("Mean")
def mean(*tensors: Tensor) -> Tensor:
    return sum_(*tensors) / len(tensors)


@operator("Max")
def max_(*tensors: Tensor) -> Tensor:
    return functools.reduce(ops.maximum, tensors)


@operator("Min")
def min_(*tensors: Tensor) -> Tensor:
    return functools.reduce(ops.minimum, tensors)


@operator("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return a.where(condition, b)


@operator("BitShift")
def bit_shift(
    x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"], node: ImportedNode
) -> Tensor:
    element_type = (node.input_types or [x.dtype.name])[0]
    low, high = element_types.integer_limits(element_type)
    bits = (high - low).bit_length()
    # A shift by the type's width or more moves every bit out.
    is_in_range = (y >= 0) & (y < bits)
    amounts = y.where(is_in_range, bits - 1)
    if direction == "LEFT":
        return element_types.wrap_around((x << amounts).where(is_in_range, 0), element_type)
    is_signed = low < 0
    if is_signed:
        return x >> amounts
    # A uint64 is stored as int64, whose shift would repeat the top bit. The mask clears that bit.
    shifted_once = (x >> 1) & (high >> 1)
    shifted = shifted_once >> (amounts.clamp(min=1) - 1)
    return shifted.where(amounts > 0, x).where(is_in_range, 0)


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ((x == math.inf) & bool(detect_positive)) | ((x == -math.inf) & bool(detect_negative))


@operator("Acosh")
def acosh(x: Tensor) -> Tensor:
    """`log(x) + log(1 + sqrt(1 - 1 / x**2))`, which does not overflow for a large `x`."""
    exact = x.double()
    # For an infinite x, inf / inf is NaN, but the limit of the root is 1.
    root = ((exact - 1) / exact * ((exact + 1) / exact)).sqrt().nan_to_num(1)
    return (exact.log() + root.log1p()).where(exact >= 1, math.nan).to(x.dtype)


@operator("Asinh")
def asinh(x: Tensor) -> Tensor:
    """One formula keeps the digits of a small `x`, and another avoids overflow."""
    sign = 1 - 2 * (x < 0).double()
    magnitude = x * sign
    square = magnitude.square()
    if_small = (magnitude + square / (1 + (1 + square).sqrt())).log1p()
    if_huge = magnitude.clamp(min=1).log() + math.log(2)
    return (sign * if_small.where(magnitude < 1e100, if_huge)).to(x.dtype)


@operator("Atanh")
def atanh(x: Tensor) -> Tensor:
    return (x.log1p() - (-x).log1p()) / 2


@operator("Clip")
def clip(x: Tensor, min: EdgeValue = None, max: EdgeValue = None) -> Tensor:
    # Before opset 11 the bounds are attributes, and so arrive as floats.
    low, high = (n if isinstance(n, float | None) else to_tensor(n) for n in (min, max))
    threshold = to_number(high)
    if x.is_floating_point() and to_number(low) == 0 and threshold is not None and threshold >= 0:
        # Tenon's relu6 takes any upper bound.
        return ops.relu6(x, float(threshold))
    return x if low is None and high is None else x.clamp(low, high)


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return x.relu() if x.is_floating_point() else x.clamp(min=0)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return ops.leaky_relu(x, alpha)


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return (x * slope).where(x < 0, x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x.where(x > alpha, 0)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.elu(x, alpha)


@operator("Selu")
def selu(
    x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> Tensor:
    return ops.elu(x, alpha) * gamma


@operator("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.celu(x, alpha)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (x * alpha + beta).clamp(0, 1)


@operator("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + x.abs())


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.silu(x) if alpha == 1 else x * (x * alpha).sigmoid()


@operator("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return ops.gelu(x, approximate)


def _cast(x: Tensor, target: str, saturate: int, node: ImportedNode) -> Tensor:
    source = node.input_types[0] if node.input_types else ""
    return element_types.cast(x, source, target, bool(saturate))


# `round_mode` applies only to float8e8m0, which is refused at load.
@operator("Cast")
def cast(
    x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up", node: ImportedNode
) -> Tensor:
    return _cast(x, type_name(to), saturate, node)


@operator("CastLike")
def cast_like(
    x: EdgeValue, like: EdgeValue, *, saturate: int = 1, round_mode: str = "up", node: ImportedNode
) -> EdgeValue:
    if isinstance(x, ShapeTensor) and x.dtype is like.dtype:
        return x
    target = node.input_types[-1] if node.input_types else "undefined"
    if target == "undefined":
        target = like.dtype.name
    return _cast(to_tensor(x), target, saturate, node)
