"""Roots, exponentials, logarithms and trigonometry. Integers give the default float."""

from __future__ import annotations

import math

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.primitive import PrimitiveOptions, primitive
from tenon.dispatch.promotion import result_type
from tenon.dispatch.samples import binary, unary
from tenon.ops.rules import elementwise


def real(low: float = -3.0, high: float = 3.0, *aliases: str) -> PrimitiveOptions:
    """The options of a function of one real number, which is tested between `low` and `high`."""
    return {
        "promotion": "real",
        "pointwise": True,
        "in_place": True,
        "dtypes": FLOATS,
        "aliases": aliases,
        "samples": unary(low, high),
    }


_POSITIVE = (0.25, 9.0)


@primitive(elementwise, **real(*_POSITIVE))
def sqrt(x: Array) -> Array:
    """The square root."""
    return np.sqrt(x)


sqrt.gradient(lambda grad, output: grad / (2 * output))


@primitive(elementwise, **real(*_POSITIVE))
def rsqrt(x: Array) -> Array:
    """`1 / sqrt(x)`."""
    return 1 / np.sqrt(x)


rsqrt.gradient(lambda grad, output: -0.5 * grad * output**3)


@primitive(elementwise, **real(*_POSITIVE))
def reciprocal(x: Array) -> Array:
    """`1 / x`."""
    return 1 / x


reciprocal.gradient(lambda grad, output: -grad * (output * output))


@primitive(elementwise, **real())
def exp(x: Array) -> Array:
    """e to the power `x`."""
    return np.exp(x)


exp.gradient(lambda grad, output: grad * output)


@primitive(elementwise, **real())
def expm1(x: Array) -> Array:
    """`exp(x) - 1`, accurate near zero."""
    return np.expm1(x)


expm1.gradient(lambda grad, output: grad * (output + 1))


@primitive(elementwise, **real(*_POSITIVE))
def log(x: Array) -> Array:
    """The natural logarithm."""
    return np.log(x)


log.gradient(lambda grad, x: grad / x)


@primitive(elementwise, **real(-0.5, 9))
def log1p(x: Array) -> Array:
    """`log(1 + x)`, accurate near zero."""
    return np.log1p(x)


log1p.gradient(lambda grad, x: grad / (x + 1))


def _logarithm(x: Tensor, base: float) -> Tensor:
    # Rounding once, from float64, makes the logarithms of the base's powers whole.
    return (log(x.double()) / math.log(base)).to(result_type(x, 1.0))


@composite(in_place=True, dtypes=FLOATS, samples=unary(*_POSITIVE))
def log2(x: Tensor) -> Tensor:
    """The logarithm to base 2."""
    return _logarithm(x, 2)


@composite(in_place=True, dtypes=FLOATS, samples=unary(*_POSITIVE))
def log10(x: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return _logarithm(x, 10)


@composite(dtypes=FLOATS, samples=binary()[:4])
def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    """`log(exp(a) + exp(b))`, which does not overflow."""
    is_first = a >= b
    high, low = a.where(is_first, b), b.where(is_first, a)
    return high + log1p(exp((low - high).masked_fill(high.isinf() & (a == b), 0)))


@primitive(elementwise, **real())
def sin(x: Array) -> Array:
    """The sine."""
    return np.sin(x)


@primitive(elementwise, **real())
def cos(x: Array) -> Array:
    """The cosine."""
    return np.cos(x)


sin.gradient(lambda grad, x: grad * cos(x))
cos.gradient(lambda grad, x: -grad * sin(x))


@primitive(elementwise, **real(-1.3, 1.3))
def tan(x: Array) -> Array:
    """The tangent."""
    return np.tan(x)


tan.gradient(lambda grad, output: grad * (1 + output * output))


@primitive(elementwise, **real(-0.9, 0.9, "arcsin"))
def asin(x: Array) -> Array:
    """The inverse sine."""
    return np.arcsin(x)


@primitive(elementwise, **real(-0.9, 0.9, "arccos"))
def acos(x: Array) -> Array:
    """The inverse cosine."""
    return np.arccos(x)


asin.gradient(lambda grad, x: grad * rsqrt(1 - x * x))
acos.gradient(lambda grad, x: -grad * rsqrt(1 - x * x))


@primitive(elementwise, **real(-3, 3, "arctan"))
def atan(x: Array) -> Array:
    """The inverse tangent."""
    return np.arctan(x)


atan.gradient(lambda grad, x: grad / (1 + x * x))


@primitive(elementwise, **real() | {"samples": binary(left=(0.5, 3)), "aliases": ["arctan2"]})
def atan2(a: Array, b: Array) -> Array:
    """The angle of the point (b, a)."""
    return np.arctan2(a, b)


def _squared_radius(a: Tensor, b: Tensor) -> Tensor:
    """`a * a + b * b`, but infinite at the origin, where the gradient of `atan2` is taken as 0."""
    square = a * a + b * b
    return square.masked_fill(square == 0, math.inf)


atan2.gradient(
    lambda grad, a, b: grad * b / _squared_radius(a, b),
    lambda grad, a, b: -grad * a / _squared_radius(a, b),
)


@primitive(elementwise, **real())
def sinh(x: Array) -> Array:
    """The hyperbolic sine."""
    return np.sinh(x)


@primitive(elementwise, **real())
def cosh(x: Array) -> Array:
    """The hyperbolic cosine."""
    return np.cosh(x)


sinh.gradient(lambda grad, x: grad * cosh(x))
cosh.gradient(lambda grad, x: grad * sinh(x))


@primitive(elementwise, **real(-0.9, 0.9, "arctanh"))
def atanh(x: Array) -> Array:
    """The inverse hyperbolic tangent."""
    return np.arctanh(x)


atanh.gradient(lambda grad, x: grad / (1 - x * x))


@primitive(elementwise, **real())
def erf(x: Array) -> Array:
    """The error function."""
    return np.vectorize(math.erf, "d")(x)


@primitive(elementwise, **real())
def erfc(x: Array) -> Array:
    """`1 - erf(x)`, accurate for large `x`."""
    return np.vectorize(math.erfc, "d")(x)


erf.gradient(lambda grad, x: grad * exp(-x * x) * (2 / math.sqrt(math.pi)))
erfc.gradient(lambda grad, x: grad * exp(-x * x) * (-2 / math.sqrt(math.pi)))
