"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Literal

from tenon import ops
from tenon.core import dtypes
from tenon.core.tensor import Tensor
from tenon.onnx import elements, values
from tenon.onnx.table import Node, operator
from tenon.onnx.values import Value

_UNARY = """
    Abs Acos Asin Atan Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish IsNaN Log Log1p Mish Neg
    Reciprocal Round Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh
"""
_RENAMED = {"Not": "logical_not", "BitwiseNot": "bitwise_not"}
_BINARY = {
    **{"Add": "add", "Sub": "sub", "Mul": "mul", "Equal": "eq", "Less": "lt", "Greater": "gt"},
    **{"LessOrEqual": "le", "GreaterOrEqual": "ge"},
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
}


def wide(x: Tensor) -> Tensor:
    """Half types in float32, so that an op of several steps rounds once."""
    return x.to(dtypes.widened(x.dtype))


def _declare_unary(name: str, function: Callable[[Tensor], Tensor]) -> None:
    @operator(name)
    def unary(x: Tensor) -> Tensor:
        return function(x) if name == "IsNaN" else function(x).to(x.dtype)


def _declare_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(name)
    def binary(a: Tensor, b: Tensor) -> Tensor:
        return function(a, b)


for _name in [*_UNARY.split(), *_RENAMED]:
    _declare_unary(_name, getattr(ops, _RENAMED.get(_name, _name.lower())))
for _name, _function in _BINARY.items():
    _declare_binary(_name, getattr(ops, _function))


def number(x: Tensor | float | None) -> float | None:
    """The value of a constant of one element, which no gradient needs."""
    if not isinstance(x, Tensor):
        return x
    return x.item() if values.is_known(x) and x.numel() == 1 and not x.requires_grad else None


@operator("Div")
def div(a: Tensor, b: Tensor) -> Tensor:
    return a.div(b, rounding_mode=None if a.is_floating_point() else "trunc")


@operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: Literal[0, 1] = 0) -> Tensor:
    return a.fmod(b) if fmod else a.remainder(b)


@operator("Pow")
def pow_(a: Tensor, b: Tensor) -> Tensor:
    if number(b) == 2 and b.ndim <= a.ndim:
        return a.square()
    if a.dtype is b.dtype:
        return a**b
    is_real = a.is_floating_point() or b.is_floating_point()
    if a.dtype is dtypes.float32 and number(b) is not None:
        return a ** b.float()
    return (a.double() ** b.double() if is_real else a.long() ** b.long()).to(a.dtype)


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
def bit_shift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"], node: Node) -> Tensor:
    element = (node.input_elements or [x.dtype.name])[0]
    low, high = elements.integer_limits(element)
    bits = (high - low).bit_length()
    fits = (y >= 0) & (y < bits)
    steps = y.where(fits, bits - 1)
    if direction == "LEFT":
        return elements.wrapped((x << steps).where(fits, 0), element)
    if low:
        return x >> steps
    # In its signed carrier, a uint64 would keep its top bit.
    shifted = ((x >> 1) & (high >> 1)) >> (steps.clamp(min=1) - 1)
    return shifted.where(steps > 0, x).where(fits, 0)


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ((x == math.inf) & bool(detect_positive)) | ((x == -math.inf) & bool(detect_negative))


@operator("Acosh")
def acosh(x: Tensor) -> Tensor:
    w = x.double()
    return (
        (w.log() + ((w - 1) / w * ((w + 1) / w)).sqrt().nan_to_num(1).log1p())
        .where(w >= 1, math.nan)
        .to(x.dtype)
    )


@operator("Asinh")
def asinh(x: Tensor) -> Tensor:
    sign = 1 - 2 * (x < 0).double()
    size = x * sign
    near = (size + size.square() / (1 + (1 + size.square()).sqrt())).log1p()
    return (sign * near.where(size < 1e100, size.clamp(min=1).log() + math.log(2))).to(x.dtype)


@operator("Atanh")
def atanh(x: Tensor) -> Tensor:
    return ((wide(x).log1p() - (-wide(x)).log1p()) / 2).to(x.dtype)


@operator("Clip")
def clip(x: Tensor, min: Value = None, max: Value = None) -> Tensor:
    low, high = (n if isinstance(n, float | None) else values.tensor(n) for n in (min, max))
    threshold = number(high)
    if x.is_floating_point() and number(low) == 0 and threshold is not None and threshold >= 0:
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
    return (ops.elu(wide(x), alpha) * gamma).to(x.dtype)


@operator("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x.where(x > 0, ((wide(x).clamp(max=0) / alpha).expm1() * alpha).to(x.dtype))


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (wide(x) * alpha + beta).clamp(0, 1).to(x.dtype)


@operator("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + x.abs())


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.silu(x) if alpha == 1 else x * (x * alpha).sigmoid()


@operator("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return ops.gelu(x, approximate)


def _cast(x: Tensor, target: str, saturate: int, node: Node) -> Tensor:
    return elements.cast(x, (node.input_elements or [""])[0], target, bool(saturate))


# Only a type that is refused has a `round_mode`.
@operator("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up", node: Node) -> Tensor:
    return _cast(x, elements.element_name(to), saturate, node)


@operator("CastLike")
def cast_like(
    x: Tensor, like: Value, *, saturate: int = 1, round_mode: str = "up", node: Node
) -> Tensor:
    target = (node.input_elements or ["undefined"])[-1]
    return _cast(x, like.dtype.name if target == "undefined" else target, saturate, node)
