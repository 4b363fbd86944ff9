"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math

import numpy as np
from numpy.polynomial.hermite import hermval

from tenon import ops
from tenon.core import dtypes
from tenon.core.conversion import tensor
from tenon.core.tensor import Tensor
from tenon.graph.ir import Node
from tenon.onnx.exporter.translation import ARITHMETIC_DTYPES, Translator, decomposition, rule

_SAME_NAME = """
    abs acos asin atan atanh cos cosh div exp log neg pow reciprocal sigmoid sign sin sinh sqrt
    tan tanh mul
"""
_ONNX_OPS = {name: name.title() for name in _SAME_NAME.split()} | {
    "maximum": "Max",
    "minimum": "Min",
}
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "gt": "Greater",
    "le": "LessOrEqual",
    "ge": "GreaterOrEqual",
}
_ERF_POINTS_PER_UNIT = 32
_ERF_LAST_POINT = 6
_ERF_DEGREE = 8
_WIDEN_NUMBERS = {old: new for old, new in ARITHMETIC_DTYPES.items() if old is not dtypes.bool_}


@rule(*_ONNX_OPS)
def _same_op(graph: Translator, node: Node, *inputs: str) -> str:
    return graph.emit(_ONNX_OPS[node.op.name], *inputs)


@rule("add", "sub")
def _add(graph: Translator, node: Node, a: str, b: str) -> str:
    if (alpha := node.attributes["alpha"]) != 1:
        b = graph.emit("Mul", b, graph.scalar(alpha, node.output.dtype))
    return graph.emit(node.op.name.title(), a, b)


@rule(*_COMPARISONS, "ne", widen=_WIDEN_NUMBERS)
def _compare(graph: Translator, node: Node, a: str, b: str) -> str:
    if node.inputs[0].dtype is dtypes.bool_:
        a, b = (graph.cast(x, dtypes.int32) for x in (a, b))
    if node.op.name == "ne":
        return graph.emit("Not", graph.emit("Equal", a, b))
    op_type = _COMPARISONS[node.op.name]
    if graph.has(op_type):
        return graph.emit(op_type, a, b)
    strict = graph.emit(op_type.removesuffix("OrEqual"), a, b)
    return graph.emit("Or", strict, graph.emit("Equal", a, b))


@rule("where")
def _where(graph: Translator, node: Node, *inputs: str) -> str:
    return graph.emit("Where", *inputs)


@rule("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", widen=_WIDEN_NUMBERS)
def _bitwise(graph: Translator, node: Node, *inputs: str) -> str:
    op_type = node.op.name.removeprefix("bitwise_").title()
    is_logical = node.output.dtype is dtypes.bool_
    return graph.emit(op_type if is_logical else f"Bitwise{op_type}", *inputs)


def _power_of_two(exponent: Tensor, max_exponent: int, beyond: int) -> Tensor:
    """2 to the power of each element, or `beyond` for one that is outside [0, max_exponent]."""
    powers = [(1 << n) - (1 << 64) * (n == 63) for n in range(max_exponent + 1)]
    is_valid = (exponent >= 0) & (exponent <= max_exponent)
    return tensor([*powers, beyond])[exponent.long().where(is_valid, max_exponent + 1)]


# ONNX's BitShift takes only unsigned integers.
@decomposition("bitwise_left_shift")
def _shift_left(a: Tensor, b: Tensor) -> Tensor:
    return (a.long() * _power_of_two(b, 63, 0)).to(a.dtype)


@decomposition("bitwise_right_shift")
def _shift_right(a: Tensor, b: Tensor) -> Tensor:
    divisor = _power_of_two(b, 62, 0)
    return (a.long() // divisor.clamp(min=1)).where(divisor != 0, -(a < 0).long()).to(a.dtype)


@rule("floor", "ceil", "round", "trunc")
def _round(graph: Translator, node: Node, x: str) -> str:
    if not node.output.dtype.is_floating_point:
        return x
    if node.op.name != "trunc":
        return graph.emit(node.op.name.title(), x)
    is_negative = graph.emit("Less", x, graph.scalar(0, node.output.dtype))
    return graph.emit("Where", is_negative, graph.emit("Ceil", x), graph.emit("Floor", x))


@rule("fmod")
def _fmod(graph: Translator, node: Node, a: str, b: str) -> str:
    if node.output.dtype.is_floating_point:
        return graph.emit("Mod", a, b, fmod=1)
    # With fmod=1, ONNX Runtime rounds integers to float64.
    return graph.emit("Sub", a, graph.emit("Mul", graph.emit("Div", a, b), b))


def _has_wrong_sign(remainder: Tensor, divisor: Tensor) -> Tensor:
    return (remainder != 0) & ((remainder < 0) ^ (divisor < 0))


def _float_remainder(a: Tensor, b: Tensor) -> Tensor:
    remainder = a.fmod(b)
    return (remainder + b).where(_has_wrong_sign(remainder, b), remainder)


def _float_floor_divide(a: Tensor, b: Tensor) -> Tensor:
    remainder = a.fmod(b)
    quotient = ((a - remainder) / b).round() - _has_wrong_sign(remainder, b).to(a.dtype)
    return quotient.where(b != 0, a / b)


@rule("remainder")
def _remainder(graph: Translator, node: Node, a: str, b: str) -> str | list[str]:
    if node.output.dtype.is_floating_point:
        return graph.decompose(_float_remainder, node)
    return graph.emit("Mod", a, b)


@rule("floor_divide")
def _floor_divide(graph: Translator, node: Node, a: str, b: str) -> str | list[str]:
    if node.output.dtype.is_floating_point:
        return graph.decompose(_float_floor_divide, node)
    return graph.floor_divide(a, b)


@rule("rsqrt")
def _rsqrt(graph: Translator, node: Node, x: str) -> str:
    return graph.emit("Reciprocal", graph.emit("Sqrt", x))


@decomposition("expm1")
def _expm1(x: Tensor) -> Tensor:
    """Unlike `exp(x) - 1`, this identity is accurate near zero."""
    return (x / 2).tanh() * (x.exp() + 1)


@decomposition("log1p")
def _log1p(x: Tensor) -> Tensor:
    """Correct `log(1 + x)` for the rounding of the sum, which loses the digits of a small `x`."""
    total = 1 + x
    correction = ((x - (total - 1)) / total).where(x.abs() < 0.5, 0)
    return total.log() + correction


def _float64_erf(x: Tensor) -> Tensor:
    """Sum the Taylor series around the nearest tabulated point. Beyond the last, erf is 1."""
    points = np.arange(_ERF_LAST_POINT * _ERF_POINTS_PER_UNIT + 1) / _ERF_POINTS_PER_UNIT
    slopes = 2 / math.sqrt(math.pi) * np.exp(-points * points)
    # The higher derivatives of erf are the first one times Hermite polynomials.
    coefficients = [np.array(list(map(math.erf, points)))] + [
        slopes * hermval(-points, [0] * n + [1]) / math.factorial(n + 1) for n in range(_ERF_DEGREE)
    ]
    distance = x.abs().where(x.abs() < _ERF_LAST_POINT, _ERF_LAST_POINT)
    nearest = (distance * _ERF_POINTS_PER_UNIT).round()
    offset, index = distance - nearest / _ERF_POINTS_PER_UNIT, nearest.long()
    result, *lower = (tensor(table)[index] for table in reversed(coefficients))
    for coefficient in lower:
        result = result * offset + coefficient
    return (result * x.sign()).where(x == x, x)


@rule("erf")
def _erf(graph: Translator, node: Node, x: str) -> str | list[str]:
    # ONNX Runtime has no Erf in float64.
    if node.output.dtype is dtypes.float64:
        return graph.decompose(_float64_erf, node)
    return graph.emit("Erf", x)


@decomposition("erfc")
def _erfc(x: Tensor) -> Tensor:
    return 1 - x.erf()


@decomposition("atan2")
def _atan2(a: Tensor, b: Tensor) -> Tensor:
    def has_sign_bit(x: Tensor) -> Tensor:
        return (x < 0) | (x.reciprocal() < 0)

    # The quotient of two zeros, or of two infinities, is NaN.
    is_diagonal = a.abs() == b.abs()
    angle = (a.sign() * b.sign()).where(is_diagonal, a / b).atan()
    turned = ops.where(has_sign_bit(a), angle - math.pi, angle + math.pi)
    return turned.where(has_sign_bit(b), angle)


@rule("relu")
def _relu(graph: Translator, node: Node, x: str) -> str:
    if node.output.dtype.is_floating_point:
        return graph.emit("Relu", x)
    return graph.emit("Max", x, graph.scalar(0, node.output.dtype))


@rule("relu6")
def _relu6(graph: Translator, node: Node, x: str) -> str:
    bounds = {"min": 0.0, "max": float(node.attributes["threshold"])}
    if graph.model.opset < 11:
        return graph.emit("Clip", x, **bounds)
    return graph.emit("Clip", x, *(graph.scalar(n, node.output.dtype) for n in bounds.values()))


@rule("gelu")
def _gelu(graph: Translator, node: Node, x: str) -> str | list[str] | None:
    approximate = node.attributes["approximate"]
    # The constants in ONNX's definition of Gelu have the precision of float32.
    if graph.has("Gelu") and node.output.dtype is not dtypes.float64:
        return graph.emit("Gelu", x, approximate=approximate)
    if approximate == "tanh":
        return None
    # Runtimes recognise this spelling, and fuse it.
    return graph.trace(lambda x: x * ((x / math.sqrt(2)).erf() + 1) * 0.5, *node.inputs)
