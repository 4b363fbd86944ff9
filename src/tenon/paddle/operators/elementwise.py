"""Activations, arithmetic and comparisons."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

from tenon import ops
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor
from tenon.importers.shape_arithmetic import cast_rule, elementwise_rule, try_shape_rule
from tenon.importers.shape_tensors import ShapeTensor
from tenon.importers.values import EdgeValue, to_tensor
from tenon.paddle.op_table import Number, Tensors, operator

_SAME_NAMES = """
    abs acos asin atan ceil cos cosh erf exp expm1 floor log log10 log1p log2 logical_not
    bitwise_not logsigmoid reciprocal relu rsqrt sigmoid sign silu sin sinh sqrt tan tanh
"""
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: getattr(ops, name) for name in _SAME_NAMES.split()},
    "isnan = isnan_v2": ops.isnan,
    "isinf = isinf_v2": ops.isinf,
    "isfinite = isfinite_v2": ops.isfinite,
    "square": lambda x: x * x,
    "softsign": lambda x: x / (1 + x.abs()),
    "tanh_shrink": lambda x: x - x.tanh(),
}


def _divide(x: Tensor, y: Tensor) -> Tensor:
    return ops.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc")


# Each op with its function, and with the name of its rule for shapes if it has one.
_BINARY: dict[str, tuple[Callable[[Tensor, Tensor], Tensor], str]] = {
    "add = elementwise_add": (ops.add, "add"),
    "subtract = elementwise_sub": (ops.sub, "sub"),
    "multiply = elementwise_mul": (ops.mul, "mul"),
    "divide = elementwise_div": (_divide, "div"),
    "floor_divide = elementwise_floordiv": (ops.floor_divide, "floor_divide"),
    "remainder = elementwise_mod": (ops.remainder, "mod"),
    "maximum = elementwise_max": (ops.maximum, "max"),
    "minimum = elementwise_min": (ops.minimum, "min"),
    "elementwise_pow": (ops.pow, ""),
    "equal": (ops.eq, "eq"),
    "not_equal": (ops.ne, "ne"),
    "less_than": (ops.lt, "lt"),
    "less_equal": (ops.le, "le"),
    "greater_than": (ops.gt, "gt"),
    "greater_equal": (ops.ge, "ge"),
    "logical_and": (ops.logical_and, ""),
    "logical_or": (ops.logical_or, ""),
    "logical_xor": (ops.logical_xor, ""),
    "bitwise_and": (ops.bitwise_and, ""),
    "bitwise_or": (ops.bitwise_or, ""),
    "bitwise_xor": (ops.bitwise_xor, ""),
}


def _compute_on_shapes(rule: str, x: EdgeValue, y: EdgeValue) -> EdgeValue:
    """The symbolic result of arithmetic on shapes, or None if there is none."""
    has_shapes = isinstance(x, ShapeTensor) or isinstance(y, ShapeTensor)
    if not has_shapes or x.dtype.is_floating_point != y.dtype.is_floating_point:
        return None
    return (try_shape_rule(elementwise_rule(rule), [x, y], list) or [None])[0]


def _declare_unary(spelling: str, function: Callable[[Tensor], Tensor]) -> None:
    @operator(spelling)
    def unary(x: Tensor) -> Tensor:
        return function(x)


def _align(x: Tensor, rank: int, axis: int) -> Tensor:
    """Old files align the first axis of the smaller operand with `axis` of the larger one."""
    trailing = rank - axis - x.ndim
    return x.reshape(*x.shape, *[1] * trailing) if axis >= 0 and trailing > 0 else x


def _declare_binary(spelling: str, function: Callable[[Tensor, Tensor], Tensor], rule: str) -> None:
    @operator(f"{spelling}: X Y")
    def binary(x: EdgeValue, y: EdgeValue, *, axis: int = -1) -> EdgeValue:
        if axis < 0 and (result := _compute_on_shapes(rule, x, y)) is not None:
            return result
        rank = max(len(x.shape), len(y.shape))
        return function(_align(to_tensor(x), rank, axis), _align(to_tensor(y), rank, axis))


for _spelling, _function in _UNARY.items():
    _declare_unary(_spelling, _function)
for _spelling, (_binary_function, _rule) in _BINARY.items():
    _declare_binary(_spelling, _binary_function, _rule)


@operator("scale: X ScaleTensor|scale")
def scale(
    x: EdgeValue, scale: Number = 1.0, *, bias: float = 0.0, bias_after_scale: bool = True
) -> EdgeValue:
    steps = [("mul", scale, 1), ("add", bias, 0)]
    for name, operand, identity in steps if bias_after_scale else reversed(steps):
        if isinstance(operand, int | float) and operand == identity:
            continue
        if not x.dtype.is_floating_point:
            # Paddle converts the scale and the bias to the type of an integer tensor.
            operand = int(operand) if isinstance(operand, float) else operand
        if isinstance(x, ShapeTensor) and isinstance(operand, int | float):
            result = _compute_on_shapes(name, x, ops.full((), operand, dtype=x.dtype))
            if result is not None:
                x = result
                continue
        x = getattr(ops, name)(to_tensor(x), _cast_like(operand, x))
    return x


def _cast_like(operand: Any, x: EdgeValue) -> Any:
    """An option as an operand that leaves the dtype of `x` as it is."""
    if isinstance(operand, Tensor):
        return operand.to(x.dtype)
    if isinstance(operand, float) and not x.dtype.is_floating_point:
        limit = 2 ** (8 * x.dtype.itemsize - 1) - 1
        return int(max(-limit, min(operand, limit)))
    return operand


@operator("increment; value=step")
def increment(x: EdgeValue, *, value: float = 1.0) -> EdgeValue:
    return scale(x, bias=value)


@operator("cast; dtype=out_dtype")
def cast(x: EdgeValue, *, dtype: DType) -> EdgeValue:
    if isinstance(x, ShapeTensor) and (results := try_shape_rule(cast_rule(dtype), [x], list)):
        return results[0]
    return to_tensor(x).to(dtype)


@operator("clip: X Min|min Max|max")
def clip(x: Tensor, low: Number, high: Number) -> Tensor:
    return x.clamp(_cast_like(low, x), _cast_like(high, x))


@operator("pow: X FactorTensor|factor")
def power(x: Tensor, y: Number = 1.0) -> Tensor:
    return ops.pow(x, _cast_like(y, x))


@operator("round")
def round_(x: Tensor, *, decimals: Literal[0] = 0) -> Tensor:
    return x.round()


@operator("add_n = sum")
def add_n(tensors: Tensors) -> Tensor:
    return functools.reduce(ops.add, tensors)


@operator("where: Condition X Y")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return x.where(condition, y)


@operator("masked_fill: x mask value -> out")
def masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return value.to(x.dtype).where(mask, x)


@operator("relu6")
def relu6(x: Tensor, *, threshold: float = 6.0) -> Tensor:
    return ops.hardtanh(x, 0, threshold)


@operator("hardtanh = brelu")
def hardtanh(x: Tensor, *, t_min: float = 0.0, t_max: float = 24.0) -> Tensor:
    return ops.hardtanh(x, t_min, t_max)


@operator("hardswish = hard_swish")
def hardswish(
    x: Tensor, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0
) -> Tensor:
    if (threshold, scale, offset) == (6, 6, 3):
        return ops.hardswish(x)
    return x * (x + offset).clamp(0, threshold) / scale


@operator("hardsigmoid = hard_sigmoid")
def hardsigmoid(x: Tensor, *, slope: float = 0.2, offset: float = 0.5) -> Tensor:
    return (x * slope + offset).clamp(0, 1)


@operator("swish")
def swish(x: Tensor, *, beta: float = 1.0) -> Tensor:
    return ops.silu(x) if beta == 1 else x * (x * beta).sigmoid()


@operator("mish")
def mish(x: Tensor, *, threshold: float = 20.0) -> Tensor:
    return ops.mish(x) if threshold == 20 else x * ops.softplus(x, 1, threshold).tanh()


@operator("gelu")
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return ops.gelu(x, "tanh" if approximate else "none")


@operator("leaky_relu; negative_slope=alpha")
def leaky_relu(x: Tensor, *, negative_slope: float = 0.02) -> Tensor:
    return ops.leaky_relu(x, negative_slope)


@operator("elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.elu(x, alpha)


@operator("celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.celu(x, alpha)


@operator("selu")
def selu(
    x: Tensor, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772
) -> Tensor:
    return ops.elu(x, alpha) * scale


@operator("softplus")
def softplus(x: Tensor, *, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return ops.softplus(x, beta, threshold)


@operator("stanh")
def stanh(x: Tensor, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    return (x * scale_a).tanh() * scale_b


@operator("hardshrink = hard_shrink")
def hardshrink(x: Tensor, *, threshold: float = 0.5) -> Tensor:
    return x.where(x.abs() > threshold, 0)


@operator("softshrink; threshold=lambda")
def softshrink(x: Tensor, *, threshold: float = 0.5) -> Tensor:
    return x - x.clamp(-threshold, threshold)


@operator("thresholded_relu")
def thresholded_relu(x: Tensor, *, threshold: float = 1.0, value: float = 0.0) -> Tensor:
    return x.where(x > threshold, value)
