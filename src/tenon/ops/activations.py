"""Elementwise activation functions."""

from __future__ import annotations

import math

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS, NUMBERS, compute_dtype
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.dispatch.op import OpOptions, composite
from tenon.dispatch.primitive import PrimitiveOptions, fused, primitive
from tenon.dispatch.samples import LARGE_SHAPE, Sample, data, unary_samples
from tenon.ops.arithmetic import _maximum, _minimum
from tenon.ops.comparison import _where
from tenon.ops.layout_rules import elementwise, largest_operand, like_second
from tenon.ops.unary import erf, exp, expm1, float_unary_options, log1p

_RECTIFIER: PrimitiveOptions = {
    "pointwise": True,
    "in_place": True,
    "takes_inplace": True,
    "dtypes": NUMBERS,
    "samples": unary_samples(-3, 9),
}
_BACKWARD: PrimitiveOptions = {
    "pointwise": True,
    "dtypes": FLOATS,
    "terms": largest_operand,
    "samples": [Sample(data(*shape), data(*shape, high=9)) for shape in [(2, 5), LARGE_SHAPE]],
}
_ACTIVATION: OpOptions = {
    "home": "functional",
    "in_place": True,
    "takes_inplace": True,
    "dtypes": FLOATS,
    "samples": unary_samples(-5, 5),
}


@primitive(elementwise, **_RECTIFIER)
def relu(x: Array) -> Array:
    """Return `max(x, 0)`, elementwise. NaN stays NaN."""
    return np.maximum(x, 0)


@fused(like_second, **_BACKWARD)
def _relu_backward(grad: Tensor, y: Tensor) -> Tensor:
    return _where(y > 0, grad, 0)


relu.gradient(lambda grad, output: _relu_backward(grad, output))


def _relu6_rule(x: Layout, threshold: float) -> Layout:
    if not threshold >= 0 or type(threshold) is bool:
        raise ArgumentError(
            f"threshold is {threshold}, but must be a number of 0 or more. Pass inplace as a "
            "keyword argument if that is what you meant."
        )
    return x.dense_like()


@primitive(_relu6_rule, **_RECTIFIER)
def relu6(x: Array, threshold: float = 6.0) -> Array:
    """Clamp `x` to [0, threshold]. NaN stays NaN, and the gradient is 0 at both corners.

    >>> relu6(tensor([-1.0, 3.0, 7.0]))
    tensor([0., 3., 6.])
    """
    return np.where(x > threshold, np.array(threshold).astype(x.dtype), np.maximum(x, 0))


@fused(like_second, **_BACKWARD)
def _relu6_backward(grad: Tensor, y: Tensor, threshold: float = 6.0) -> Tensor:
    return _where((y > 0) & (y < threshold), grad, 0)


@relu6.gradient
def _(grad: Tensor, output: Tensor, threshold: float) -> Tensor:
    # A clamped output equals the threshold rounded to its dtype, so compare with that value.
    return _relu6_backward(grad, output, float(np.array(threshold).astype(output.dtype.numpy)))


@primitive(elementwise, **float_unary_options(-9, 9))
def sigmoid(x: Array) -> Array:
    """Return the logistic function `1 / (1 + exp(-x))`, elementwise."""
    return 1 / (1 + np.exp(-x))


@fused(like_second, **_BACKWARD)
def _sigmoid_backward(grad: Tensor, y: Tensor) -> Tensor:
    return grad * y * (1 - y)


sigmoid.gradient(lambda grad, output: _sigmoid_backward(grad, output))


@primitive(elementwise, **float_unary_options())
def tanh(x: Array) -> Array:
    """Return the hyperbolic tangent of each element."""
    return np.tanh(x)


@fused(like_second, **_BACKWARD)
def _tanh_backward(grad: Tensor, y: Tensor) -> Tensor:
    return grad * (1 - y * y)


tanh.gradient(lambda grad, output: _tanh_backward(grad, output))


@fused(elementwise, pointwise=True, **_ACTIVATION)
def silu(x: Tensor) -> Tensor:
    """Return `x * sigmoid(x)`, elementwise. This activation is also known as swish."""
    return x * sigmoid(x)


@silu.gradient
def _(grad: Tensor, x: Tensor) -> Tensor:
    gate = sigmoid(x)
    return grad * (gate + _sigmoid_backward(x, gate))


def _gelu_rule(x: Layout, approximate: str) -> Layout:
    if approximate not in ("none", "tanh"):
        raise ArgumentError(
            f"approximate is {approximate!r}, which is not supported. Use 'none' or 'tanh'."
        )
    return x.dense_like()


# The tanh approximation is computed as a sigmoid, since (1 + tanh(z)) / 2 == sigmoid(2 * z).
_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715


def _gelu_gate(x: Tensor, approximate: str) -> Tensor:
    if approximate == "tanh":
        return sigmoid(_GELU_SLOPE * x * (1 + _GELU_CUBIC * x * x))
    return 0.5 * (1 + erf(x * math.sqrt(0.5)))


@fused(
    _gelu_rule,
    home="functional",
    in_place=True,
    pointwise=True,
    dtypes=FLOATS,
    choices={"approximate": ("none", "tanh")},
    terms=largest_operand,
    samples=[*unary_samples(), *unary_samples(approximate="tanh")],
)
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """Return `x * Phi(x)`, where `Phi` is the CDF of the standard normal distribution.

    With `approximate="tanh"`, `Phi` is replaced by its tanh approximation.
    """
    return x * _gelu_gate(x, approximate)


@gelu.gradient
def _(grad: Tensor, x: Tensor, approximate: str) -> Tensor:
    x = x.to(compute_dtype(x.dtype))
    gate = _gelu_gate(x, approximate)
    if approximate == "tanh":
        slope = _sigmoid_backward(_GELU_SLOPE * (1 + 3 * _GELU_CUBIC * x * x), gate)
    else:
        slope = exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return grad * (gate + x * slope)


@composite(**_ACTIVATION)
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """Return `x` where it is positive, and `negative_slope * x` elsewhere."""
    return _where(x > 0, x, x * negative_slope)


@composite(
    home="functional", dtypes=FLOATS, samples=[Sample(data(2, 3, 4), data(n)) for n in (1, 3)]
)
def prelu(x: Tensor, weight: Tensor) -> Tensor:
    """Apply `leaky_relu` with the slopes in `weight`: a single slope, or one per channel."""
    if weight.ndim > 1 or weight.numel() not in (1, *x.shape[1:2]):
        raise ShapeError(
            "expected a weight with one element, or one per channel (dimension 1), got shape "
            f"{weight.shape} for an input of shape {x.shape}. Resize the weight."
        )
    slope_shape = [-1, *[1] * (x.ndim - 2)][: x.ndim]
    return _where(x > 0, x, x * weight.reshape(slope_shape))


@composite(**_ACTIVATION)
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """Return `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _where(x > 0, x, alpha * expm1(x.clamp(max=0)))


@composite(**_ACTIVATION)
def selu(x: Tensor) -> Tensor:
    """Apply the scaled `elu` whose constants preserve a mean of 0 and a variance of 1."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@composite(home="functional", dtypes=FLOATS, takes_inplace=True, samples=[Sample(data(2, 3), 0.5)])
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """Return `x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    if alpha == 0:
        raise ArgumentError("alpha is 0. Use a nonzero number.")
    return _where(x > 0, x, alpha * expm1(x.clamp(max=0) / alpha))


@composite(home="functional", dtypes=FLOATS, samples=[Sample(data(2, 3))])
def softsign(x: Tensor) -> Tensor:
    """Return `x / (1 + abs(x))`, elementwise."""
    return x / (1 + x.abs())


@composite(
    home="functional", dtypes=FLOATS, takes_inplace=True, samples=[Sample(data(2, 3), 0.5, -1)]
)
def threshold(x: Tensor, threshold: float, value: float) -> Tensor:
    """Return `value` where `x <= threshold`, and `x` elsewhere."""
    return _where(x <= threshold, value, x)


@composite(**_ACTIVATION | {"takes_inplace": False})
def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Return `log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x > threshold`."""
    return _where(x * beta > threshold, x, logsigmoid(x * -beta) / -beta)


@composite(**_ACTIVATION | {"takes_inplace": False})
def logsigmoid(x: Tensor) -> Tensor:
    """Return `log(sigmoid(x))`, computed so that large inputs do not overflow."""
    is_negative = x < 0
    return _where(is_negative, x, 0) - log1p(exp(_where(is_negative, x, -x)))


@composite(**_ACTIVATION)
def mish(x: Tensor) -> Tensor:
    """Return `x * tanh(softplus(x))`, elementwise."""
    return x * tanh(softplus(x))


@composite(**_ACTIVATION)
def hardtanh(x: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """Clamp `x` to [min_val, max_val]. The gradient is 0 at both bounds."""
    if min_val > max_val:
        raise ArgumentError(f"expected min_val <= max_val, got {min_val} and {max_val}. Swap them.")
    return _minimum(_maximum(x, min_val, 0), max_val, 0)


@composite(**_ACTIVATION)
def hardsigmoid(x: Tensor) -> Tensor:
    """Return `relu6(x + 3) / 6`, a piecewise linear approximation of the sigmoid."""
    return relu6(x + 3) / 6


@composite(**_ACTIVATION)
def hardswish(x: Tensor) -> Tensor:
    """Return `x * hardsigmoid(x)`, elementwise."""
    return x * hardsigmoid(x)


@composite(home="functional", dtypes=FLOATS, samples=[Sample(data(3, 4)), Sample(data(2, 3), 0)])
def glu(x: Tensor, dim: int = -1) -> Tensor:
    """Split `x` into halves `a` and `b` along `dim`, and return `a * sigmoid(b)`."""
    if x.size(dim) % 2:
        raise ShapeError(
            f"expected an even size in dimension {dim}, got shape {x.shape}. Choose a dimension "
            "that can be split in half."
        )
    value, gate = x.chunk(2, dim)
    return value * sigmoid(gate)
