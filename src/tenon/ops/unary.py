"""Roots, exponentials, logarithms and trigonometry. Integer inputs give the default float dtype."""

from __future__ import annotations

import math

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.primitive import PrimitiveOptions, primitive
from tenon.dispatch.promotion import result_type
from tenon.dispatch.samples import binary_samples, unary_samples
from tenon.ops.layout_rules import elementwise


def float_unary_options(low: float = -3.0, high: float = 3.0, *aliases: str) -> PrimitiveOptions:
    """Return the declaration options of a floating unary op, tested on [low, high]."""
    return {
        "promotion": "real",
        "pointwise": True,
        "in_place": True,
        "dtypes": FLOATS,
        "aliases": aliases,
        "samples": unary_samples(low, high),
    }


_POSITIVE = (0.25, 9.0)


@primitive(elementwise, **float_unary_options(*_POSITIVE))
def sqrt(x: Array) -> Array:
    """Return the square root of each element. A negative element gives NaN."""
    return np.sqrt(x)


sqrt.gradient(lambda grad, output: grad / (2 * output))


@primitive(elementwise, **float_unary_options(*_POSITIVE))
def rsqrt(x: Array) -> Array:
    """Return `1 / sqrt(x)`, elementwise."""
    return 1 / np.sqrt(x)


rsqrt.gradient(lambda grad, output: -0.5 * grad * output**3)


@primitive(elementwise, **float_unary_options(*_POSITIVE))
def reciprocal(x: Array) -> Array:
    """Return `1 / x`, elementwise."""
    return 1 / x


reciprocal.gradient(lambda grad, output: -grad * (output * output))


@primitive(elementwise, **float_unary_options())
def exp(x: Array) -> Array:
    """Return e raised to the power of each element."""
    return np.exp(x)


exp.gradient(lambda grad, output: grad * output)


@primitive(elementwise, **float_unary_options())
def expm1(x: Array) -> Array:
    """Return `exp(x) - 1`, computed accurately for `x` near zero."""
    return np.expm1(x)


expm1.gradient(lambda grad, output: grad * (output + 1))


@primitive(elementwise, **float_unary_options(*_POSITIVE))
def log(x: Array) -> Array:
    """Return the natural logarithm of each element. Zero gives -inf, and a negative gives NaN."""
    return np.log(x)


log.gradient(lambda grad, x: grad / x)


@primitive(elementwise, **float_unary_options(-0.5, 9))
def log1p(x: Array) -> Array:
    """Return `log(1 + x)`, computed accurately for `x` near zero."""
    return np.log1p(x)


log1p.gradient(lambda grad, x: grad / (x + 1))


def _logarithm(x: Tensor, base: float) -> Tensor:
    # Computing in float64 and rounding once gives exact integers for the powers of the base.
    return (log(x.double()) / math.log(base)).to(result_type(x, 1.0))


@composite(in_place=True, dtypes=FLOATS, samples=unary_samples(*_POSITIVE))
def log2(x: Tensor) -> Tensor:
    """Return the base-2 logarithm of each element."""
    return _logarithm(x, 2)


@composite(in_place=True, dtypes=FLOATS, samples=unary_samples(*_POSITIVE))
def log10(x: Tensor) -> Tensor:
    """Return the base-10 logarithm of each element."""
    return _logarithm(x, 10)


@composite(dtypes=FLOATS, samples=binary_samples()[:4])
def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    """Return `log(exp(a) + exp(b))`, computed so that large inputs do not overflow."""
    a_is_larger = a >= b
    high, low = a.where(a_is_larger, b), b.where(a_is_larger, a)
    # The difference of two equal infinities would be NaN.
    difference = (low - high).masked_fill(high.isinf() & (a == b), 0)
    return high + log1p(exp(difference))


@primitive(elementwise, **float_unary_options())
def sin(x: Array) -> Array:
    """Return the sine of each element, which is in radians."""
    return np.sin(x)


@primitive(elementwise, **float_unary_options())
def cos(x: Array) -> Array:
    """Return the cosine of each element, which is in radians."""
    return np.cos(x)


sin.gradient(lambda grad, x: grad * cos(x))
cos.gradient(lambda grad, x: -grad * sin(x))


@primitive(elementwise, **float_unary_options(-1.3, 1.3))
def tan(x: Array) -> Array:
    """Return the tangent of each element, which is in radians."""
    return np.tan(x)


tan.gradient(lambda grad, output: grad * (1 + output * output))


@primitive(elementwise, **float_unary_options(-0.9, 0.9, "arcsin"))
def asin(x: Array) -> Array:
    """Return the inverse sine of each element, in radians. Outside [-1, 1] it is NaN."""
    return np.arcsin(x)


@primitive(elementwise, **float_unary_options(-0.9, 0.9, "arccos"))
def acos(x: Array) -> Array:
    """Return the inverse cosine of each element, in radians. Outside [-1, 1] it is NaN."""
    return np.arccos(x)


asin.gradient(lambda grad, x: grad * rsqrt(1 - x * x))
acos.gradient(lambda grad, x: -grad * rsqrt(1 - x * x))


@primitive(elementwise, **float_unary_options(-3, 3, "arctan"))
def atan(x: Array) -> Array:
    """Return the inverse tangent of each element, in radians."""
    return np.arctan(x)


atan.gradient(lambda grad, x: grad / (1 + x * x))


@primitive(
    elementwise,
    **float_unary_options() | {"samples": binary_samples(left=(0.5, 3)), "aliases": ["arctan2"]},
)
def atan2(a: Array, b: Array) -> Array:
    """Return the inverse tangent of `a / b`, in the quadrant of the point (x=b, y=a)."""
    return np.arctan2(a, b)


def _squared_radius(a: Tensor, b: Tensor) -> Tensor:
    """`a * a + b * b`, but infinite at the origin, where the gradient of `atan2` is taken as 0."""
    square = a * a + b * b
    return square.masked_fill(square == 0, math.inf)


atan2.gradient(
    lambda grad, a, b: grad * b / _squared_radius(a, b),
    lambda grad, a, b: -grad * a / _squared_radius(a, b),
)


@primitive(elementwise, **float_unary_options())
def sinh(x: Array) -> Array:
    """Return the hyperbolic sine of each element."""
    return np.sinh(x)


@primitive(elementwise, **float_unary_options())
def cosh(x: Array) -> Array:
    """Return the hyperbolic cosine of each element."""
    return np.cosh(x)


sinh.gradient(lambda grad, x: grad * cosh(x))
cosh.gradient(lambda grad, x: grad * sinh(x))


@primitive(elementwise, **float_unary_options(-0.9, 0.9, "arctanh"))
def atanh(x: Array) -> Array:
    """Return the inverse hyperbolic tangent of each element."""
    return np.arctanh(x)


atanh.gradient(lambda grad, x: grad / (1 - x * x))


@primitive(elementwise, **float_unary_options())
def erf(x: Array) -> Array:
    """Return the error function of each element."""
    return np.vectorize(math.erf, "d")(x)


@primitive(elementwise, **float_unary_options())
def erfc(x: Array) -> Array:
    """Return the complementary error function `1 - erf(x)`, computed accurately for large `x`."""
    return np.vectorize(math.erfc, "d")(x)


erf.gradient(lambda grad, x: grad * exp(-x * x) * (2 / math.sqrt(math.pi)))
erfc.gradient(lambda grad, x: grad * exp(-x * x) * (-2 / math.sqrt(math.pi)))
