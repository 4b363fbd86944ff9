"""Elementwise arithmetic and rounding."""

from __future__ import annotations

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS, INTEGERS, NUMBERS, compute_dtype, iinfo
from tenon.core.errors import ArgumentError, DivisionError, DTypeError
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Operand
from tenon.dispatch.primitive import PrimitiveOptions, fused, primitive
from tenon.dispatch.promotion import result_type
from tenon.dispatch.samples import (
    LARGE_SHAPE,
    Sample,
    binary_samples,
    data,
    positive,
    unary_samples,
)
from tenon.ops.comparison import _where
from tenon.ops.copying import _copy
from tenon.ops.layout_rules import elementwise, largest_operand, like_second

_BINARY: PrimitiveOptions = {"promotion": "arithmetic", "pointwise": True, "in_place": True}
_UNARY: PrimitiveOptions = {**_BINARY, "dtypes": NUMBERS, "samples": unary_samples()}
_SUM: PrimitiveOptions = {
    **_BINARY,
    "terms": largest_operand,
    "samples": [*binary_samples(), Sample(data(5), 1), Sample(data(5), data(5), alpha=1)],
}
_DIVISION_SAMPLES = [*binary_samples(right=(1, 4)), Sample(data(5), 2)]
_DIVISION: PrimitiveOptions = {**_BINARY, "dtypes": NUMBERS, "samples": _DIVISION_SAMPLES}
# These kernels divide one SIMD lane at a time, so a group would not make them faster.
_ROUNDED_DIVISION: PrimitiveOptions = {**_DIVISION, "groupable": False}


def _add_rule(a: Layout, b: Layout, alpha: float) -> Layout:
    if isinstance(alpha, float) and not a.dtype.is_floating_point:
        raise DTypeError(
            f"alpha must be an integer for {a.dtype.name} operands, got {alpha}. Pass an integer, "
            "or convert the operands with float()."
        )
    return elementwise(a, b)


def _scale_by(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


@primitive(_add_rule, **_SUM)
def add(a: Array, b: Array, alpha: float = 1) -> Array:
    """Return `a + alpha * b`, elementwise, with broadcasting and type promotion.

    >>> add(tensor([1, 2]), 0.5)
    tensor([1.5000, 2.5000])
    """
    return a + np.array(alpha).astype(b.dtype) * b


add.gradient(lambda grad: grad, lambda grad, alpha: _scale_by(grad, alpha))


@primitive(_add_rule, **_SUM | {"dtypes": NUMBERS, "aliases": ["subtract"]})
def sub(a: Array, b: Array, alpha: float = 1) -> Array:
    """Return `a - alpha * b`, elementwise, with broadcasting and type promotion."""
    return a - np.array(alpha).astype(b.dtype) * b


sub.gradient(lambda grad: grad, lambda grad, alpha: grad * -alpha)


@primitive(elementwise, **_BINARY | {"aliases": ["multiply"], "samples": _DIVISION_SAMPLES})
def mul(a: Array, b: Array) -> Array:
    """Return `a * b`, elementwise, with broadcasting and type promotion."""
    return a * b


mul.gradient(lambda grad, b: grad * b, lambda grad, a: grad * a)


@primitive(elementwise, **_DIVISION | {"promotion": "real", "dtypes": FLOATS})
def _div(a: Array, b: Array) -> Array:
    return a / b


_div.gradient(lambda grad, b: grad / b, lambda grad, a, b: -grad * (a / b / b))


def _check_divisor(b: Array) -> Array:
    """Return `b`, or raise if it holds integers and one of them is zero."""
    if b.dtype.kind != "f" and not b.all():
        raise DivisionError("an integer was divided by zero. Remove the zeros from the divisor.")
    return b


@primitive(elementwise, **_ROUNDED_DIVISION)
def floor_divide(a: Array, b: Array) -> Array:
    """Return `a / b` rounded toward negative infinity. Integer division by zero raises."""
    return a // _check_divisor(b)


@primitive(elementwise, **_ROUNDED_DIVISION | {"terms": largest_operand})
def remainder(a: Array, b: Array) -> Array:
    """Return the remainder of `a / b` with the sign of `b`, like Python's `%`."""
    return a % _check_divisor(b)


@primitive(elementwise, **_ROUNDED_DIVISION | {"terms": largest_operand})
def fmod(a: Array, b: Array) -> Array:
    """Return the remainder of `a / b` with the sign of `a`, like C's `fmod`."""
    return np.fmod(a, _check_divisor(b))


def _zero_gradient(grad: Tensor) -> Tensor:
    """The gradient rule of a piecewise constant function."""
    return grad.new_zeros(()).expand(grad.shape)


floor_divide.gradient(_zero_gradient, _zero_gradient)
remainder.gradient(lambda grad: grad, lambda grad, a, b: -grad * floor_divide(a, b))
fmod.gradient(lambda grad: grad, lambda grad, a, b: -grad * (a / b).trunc())


@composite(
    aliases=["divide", "true_divide"],
    in_place=True,
    dtypes=NUMBERS,
    samples=[
        *_DIVISION_SAMPLES,
        *(Sample(data(9), positive(9), rounding_mode=mode) for mode in ("floor", "trunc")),
    ],
)
def div(
    a: Operand, b: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None
) -> Tensor:
    """Return `a / b`, elementwise. Integer operands give a floating result by default.

    `rounding_mode` may be "floor" (toward negative infinity) or "trunc" (toward zero). With either
    mode, integer operands give an integer result.
    """
    if rounding_mode is None:
        return _div(a, b, out=out)
    if rounding_mode == "floor":
        return floor_divide(a, b, out=out)
    if rounding_mode != "trunc":
        raise ArgumentError(f"rounding_mode is {rounding_mode!r}. Use None, 'floor' or 'trunc'.")
    if result_type(a, b).is_floating_point:
        return trunc(_div(a, b), out=out)
    return floor_divide(sub(a, fmod(a, b)), b, out=out)


@primitive(
    elementwise,
    promotion="arithmetic",
    pointwise=True,
    in_place=True,
    dtypes=NUMBERS,
    samples=[
        *binary_samples((1, 3), (0, 3)),
        *(Sample(data(21), exponent) for exponent in (0, 2, 3)),
        Sample(positive(21), -0.5),
        Sample(2, data(21, low=0)),
    ],
)
def pow(a: Array, b: Array) -> Array:
    """Raise `a` to the power `b`. For integers, a negative power is rounded toward zero."""
    if a.dtype.kind == "f":
        return np.sqrt(a) if b.ndim == 0 and b == 0.5 else a**b
    # Only 1 and -1 have negative powers that do not round to zero.
    negative_power = (np.abs(a) == 1) * a ** (b % 2)
    return np.where(b < 0, negative_power, a ** np.maximum(b, 0)).astype(a.dtype)


pow.gradient(
    lambda grad, a, b: grad * (b * a ** _where(b == 0, 0, b - 1)),
    lambda grad, output, a, b: grad * (output * _where((a == 0) & (b >= 0), 1, a).log()),
)


@primitive(elementwise, **_UNARY | {"aliases": ["negative"]})
def neg(x: Array) -> Array:
    """Return `-x`, elementwise."""
    return -x


neg.gradient(lambda grad: -grad)


@primitive(elementwise, **_UNARY | {"aliases": ["absolute"]})
def abs(x: Array) -> Array:
    """Return the absolute value of each element."""
    return np.abs(x)


abs.gradient(lambda grad, x: grad * x.sign())


@primitive(elementwise, **_UNARY)
def sign(x: Array) -> Array:
    """Return the sign of each element as -1, 0 or 1. NaN stays NaN."""
    return np.sign(x)


@primitive(elementwise, **_UNARY)
def floor(x: Array) -> Array:
    """Round each element down to an integer value, keeping the dtype."""
    return np.floor(x)


@primitive(elementwise, **_UNARY)
def ceil(x: Array) -> Array:
    """Round each element up to an integer value, keeping the dtype."""
    return np.ceil(x)


@primitive(elementwise, **_UNARY)
def trunc(x: Array) -> Array:
    """Round each element toward zero, keeping the dtype."""
    return np.trunc(x)


@primitive(elementwise, **_UNARY)
def _round(x: Array) -> Array:
    return np.round(x)


for _op in (sign, floor, ceil, trunc, _round):
    _op.gradient(_zero_gradient)


@composite(in_place=True, dtypes=NUMBERS, samples=unary_samples())
def round(x: Tensor, *, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    """Round each element to `decimals` decimal places. Ties round to the even neighbour.

    >>> round(tensor([0.5, 1.5, 2.5]))
    tensor([0., 2., 2.])
    """
    if decimals == 0:
        return _round(x, out=out)
    if not x.is_floating_point():
        raise DTypeError(
            f"decimals={decimals} needs a floating dtype, got {x.dtype.name}. Convert the input "
            "with float()."
        )
    rounded = _round(x.to(compute_dtype(x.dtype)) * 10.0**decimals) / 10.0**decimals
    return _copy(rounded, x.dtype, out=out)


_MIN_MAX: PrimitiveOptions = {
    "promotion": "plain",
    "pointwise": True,
    "for_gradients": ["tie"],
    "samples": binary_samples(),
}


@primitive(elementwise, **_MIN_MAX)
def _maximum(a: Array, b: Array, tie: float = 0.5) -> Array:
    """The elementwise maximum. Where `a == b`, `a` gets the fraction `tie` of the gradient."""
    return np.maximum(a, b)


@primitive(elementwise, **_MIN_MAX)
def _minimum(a: Array, b: Array, tie: float = 0.5) -> Array:
    return np.minimum(a, b)


def _maximum_gradient(grad: Tensor, a: Tensor, b: Tensor, tie: float) -> Tensor:
    """Return the part of the gradient of `maximum(a, b)` that goes to `a`."""
    return _where(a < b, 0, grad if tie == 1 else _where(a == b, grad * tie, grad))


_maximum.gradient(_maximum_gradient, lambda grad, a, b, tie: _maximum_gradient(grad, b, a, 1 - tie))
_minimum.gradient(
    lambda grad, a, b, tie: _maximum_gradient(grad, b, a, tie),
    lambda grad, a, b, tie: _maximum_gradient(grad, a, b, 1 - tie),
)


@composite(in_place=True, samples=binary_samples())
def maximum(a: Operand, b: Operand, *, out: Tensor | None = None) -> Tensor:
    """Return the elementwise maximum of `a` and `b`, which is NaN where either is NaN."""
    return _maximum(a, b, out=out)


@composite(in_place=True, samples=binary_samples())
def minimum(a: Operand, b: Operand, *, out: Tensor | None = None) -> Tensor:
    """Return the elementwise minimum of `a` and `b`, which is NaN where either is NaN."""
    return _minimum(a, b, out=out)


@composite(
    aliases=["clip"],
    in_place=True,
    dtypes=NUMBERS,
    samples=[*unary_samples(min=1, max=2), Sample(data(9), max=1), Sample(data(2, 5), data(5))],
)
def clamp(
    x: Tensor, min: Operand | None = None, max: Operand | None = None, *, out: Tensor | None = None
) -> Tensor:
    """Clamp each element to [min, max]. One of the bounds may be None.

    NaN stays NaN. An element that equals a bound still receives its gradient.
    """
    if min is None and max is None:
        raise ArgumentError("min and max are both None. Pass at least one bound.")
    if x.dtype in INTEGERS:
        # Clamp the bounds to the dtype's range, or they would wrap around. The middle one of the
        # three sorted values is the clamped bound.
        limits = iinfo(x.dtype)
        min, max = (
            sorted([limits.min, n, limits.max])[1] if type(n) is int else n for n in (min, max)
        )
    if max is None:
        return _maximum(x, min, 1, out=out)
    return _minimum(x if min is None else _maximum(x, min, 1), max, 1, out=out)


@composite(in_place=True, dtypes=NUMBERS, samples=unary_samples(min=1))
def clamp_min(x: Tensor, min: Operand, *, out: Tensor | None = None) -> Tensor:
    """Clamp each element to at least `min`. This is `clamp(x, min=min)`."""
    return clamp(x, min, out=out)


@composite(in_place=True, dtypes=NUMBERS, samples=unary_samples(max=1))
def clamp_max(x: Tensor, max: Operand, *, out: Tensor | None = None) -> Tensor:
    """Clamp each element to at most `max`. This is `clamp(x, max=max)`."""
    return clamp(x, None, max, out=out)


@fused(elementwise, **_UNARY)
def square(x: Tensor) -> Tensor:
    """Return `x * x`, elementwise."""
    return x * x


@fused(
    like_second,
    dtypes=FLOATS,
    pointwise=True,
    samples=[Sample(data(*LARGE_SHAPE), data(*LARGE_SHAPE))],
)
def _square_backward(grad: Tensor, x: Tensor) -> Tensor:
    return 2 * grad * x


square.gradient(lambda grad, x: _square_backward(grad, x))


@composite(
    in_place=True,
    dtypes=NUMBERS,
    samples=[Sample(data(5), 2.0, 1.0), Sample(data(5), 3.0, 1.0, bias_after_scale=False)],
)
def scale(
    x: Tensor, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> Tensor:
    """Return `x * scale + bias`, or `(x + bias) * scale` if `bias_after_scale` is False.

    An integer tensor keeps its dtype if `scale` and `bias` both have integer values.
    """
    if not x.is_floating_point() and scale % 1 == 0 and bias % 1 == 0:
        scale, bias = int(scale), int(bias)
    return x * scale + bias if bias_after_scale else (x + bias) * scale


def _promote_pair(a: Tensor, b: Tensor, third: Operand) -> tuple[Tensor, Tensor]:
    """Convert `a` and `b` to the result dtype of all three operands.

    An intermediate result in a narrower dtype could be rounded or wrap around.
    """
    dtype = result_type(a, b, third)
    return a.to(dtype), b.to(dtype)


@composite(in_place=True, dtypes=FLOATS, samples=[Sample(data(5), data(2, 5), 0.25)])
def lerp(x: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """Interpolate linearly from `x` to `end`: return `x + weight * (end - x)`."""
    x, end = _promote_pair(x, end, third=weight)
    # Starting from the nearer endpoint makes the result exact at the weights 0 and 1.
    if isinstance(weight, int | float):
        return x + (end - x) * weight if -0.5 < weight < 0.5 else end + (end - x) * (weight - 1)
    if not isinstance(weight, Tensor):
        # A branch on a symbolic number would restrict the traced graph to one side of it.
        weight = x.new_ones((), dtype=compute_dtype(x.dtype)) * weight
    elif not weight.is_floating_point():
        weight = weight.to(x.dtype)
    is_near_x = weight.abs() < 0.5
    return _where(is_near_x, x, end) + (end - x) * _where(is_near_x, weight, weight - 1)


@composite(in_place=True, dtypes=NUMBERS, samples=[Sample(data(5), data(5), data(1), value=2)])
def addcmul(x: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """Return `x + value * tensor1 * tensor2`, elementwise."""
    return add(x, mul(*_promote_pair(tensor1, tensor2, third=x)), value)


@composite(in_place=True, dtypes=FLOATS, samples=[Sample(data(5), data(5), positive(5), value=2)])
def addcdiv(x: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """Return `x + value * tensor1 / tensor2`, elementwise."""
    return add(x, div(*_promote_pair(tensor1, tensor2, third=x)), value)
