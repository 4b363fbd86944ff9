"""Elementwise functions that have no kernel, and are computed from those that do."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tenon.core.dtypes import FLOATS, compute_dtype, float64
from tenon.core.tensor import Tensor
from tenon.dispatch.op import Op, composite
from tenon.dispatch.parameters import Operand
from tenon.dispatch.promotion import result_type
from tenon.dispatch.samples import Sample, data, positive
from tenon.ops.comparison import _where
from tenon.ops.creation import full


def _real(*samples: Sample) -> Callable[[Callable[..., Tensor]], Op[Tensor]]:
    """Declare an op of one tensor, which computes in at least float32 and gives a float."""

    def declare(function: Callable[..., Tensor]) -> Op[Tensor]:
        @functools.wraps(function)
        def widened(x: Tensor, **options: Any) -> Tensor:
            dtype = result_type(x, 1.0)
            return function(x.to(compute_dtype(dtype)), **options).to(dtype)

        samples_or_default = samples or [Sample(data(2, 3))]
        return composite(in_place=True, dtypes=FLOATS, samples=samples_or_default)(widened)

    return declare


def _as_floating(a: Operand, b: Operand) -> list[Tensor]:
    dtype = result_type(a, b, 1.0)
    return [x.to(dtype) if isinstance(x, Tensor) else full((), x, dtype=dtype) for x in (a, b)]


@_real()
def exp2(x: Tensor) -> Tensor:
    """Return `2 ** x`, elementwise."""
    return 2**x


@_real()
def deg2rad(x: Tensor) -> Tensor:
    """Convert angles from degrees to radians."""
    return x * (math.pi / 180)


@_real()
def rad2deg(x: Tensor) -> Tensor:
    """Convert angles from radians to degrees."""
    return x * (180 / math.pi)


@_real()
def sinc(x: Tensor) -> Tensor:
    """Return `sin(pi * x) / (pi * x)`, elementwise, which is 1 at 0."""
    angle = _where(x == 0, 1, x) * math.pi
    # The Taylor polynomial gives the derivatives at 0.
    return _where(x == 0, 1 - (x * math.pi).square() / 6, angle.sin() / angle)


@_real(Sample(data(2, 3, low=0.05, high=0.95)), Sample(data(5, low=0, high=1), 0.25))
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    """Return `log(x / (1 - x))`, the inverse of `sigmoid`. `eps` clamps `x` to [eps, 1 - eps]."""
    x = x if eps is None else x.clamp(eps, 1 - eps)
    return (x / (1 - x)).log()


# The constant of Winitzki's approximation to the inverse error function, which is within 0.2%.
_WINITZKI = 0.147


@_real(Sample(data(2, 3, low=-0.99, high=0.99)))
def erfinv(x: Tensor) -> Tensor:
    """Return the inverse error function of each element. It is NaN outside [-1, 1]."""
    sign = _where(x < 0, -1, x.new_ones(()))
    is_end = x.abs() == 1
    magnitude = _where(is_end, 0, x * sign)
    constant = magnitude.detach()
    log_term = (-constant.square()).log1p()
    offset = 2 / (math.pi * _WINITZKI) + log_term / 2
    ratio = log_term / -_WINITZKI
    y = (ratio / ((offset.square() + ratio).sqrt() + offset)).sqrt()
    # Each step of Halley's method triples the correct digits, of the derivatives too.
    for _ in range(3 if x.dtype is float64 else 2):
        residual = _where(constant < 0.5, y.erf() - magnitude, (1 - magnitude) - y.erfc())
        y = y - residual / (2 / math.sqrt(math.pi) * (-y * y).exp() + y * residual)
    return _where(is_end, math.inf, y) * sign


# Stirling's series for `lgamma(z)`: the coefficients of 1/z, 1/z**3 and so on.
_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
# From this argument on, the series is accurate to float64's rounding error.
_STIRLING_START = 10


@_real(Sample(data(2, 3, low=-2.5, high=14)))
def lgamma(x: Tensor) -> Tensor:
    """Return the logarithm of the absolute value of the gamma function, elementwise."""
    x = x.double()
    is_reflected = x < 0
    z = _where(is_reflected, 1 - x, x)
    # A small argument moves up by the recurrence `gamma(z + 1) = z * gamma(z)`.
    is_small = z < _STIRLING_START
    small = _where(is_small, z, 1)
    factors = math.prod((small + step for step in range(1, _STIRLING_START)), start=small)
    z = _where(is_small, z + _STIRLING_START, z)
    series: Operand = 0
    for coefficient in reversed(_STIRLING_SERIES):
        series = series / z.square() + coefficient
    result = (z - 0.5) * z.log() - z + math.log(2 * math.pi) / 2 + series / z
    result = result - _where(is_small, factors.log(), 0)
    sine = (_where(is_reflected, x - x.round(), 0.5) * math.pi).sin().abs()
    result = _where(is_reflected, math.log(math.pi) - sine.log() - result, result)
    return _where(x.isinf(), math.inf, result)


@composite(in_place=True, dtypes=FLOATS, samples=[Sample(data(2, 3), positive(3))])
def xlogy(a: Operand, b: Operand) -> Tensor:
    """Return `a * log(b)`, elementwise, which is 0 where `a` is 0 unless `b` is NaN."""
    x, y = _as_floating(a, b)
    return x * _where((x == 0) & ((y <= 0) | y.isinf()), 1, y).log()


@composite(in_place=True, dtypes=FLOATS, samples=[Sample(data(2, 3), data(3))])
def copysign(a: Tensor, b: Operand) -> Tensor:
    """Return the magnitudes of `a` with the signs of `b`. A zero has a sign, and NaN has none."""
    x, y = _as_floating(a, b)
    return _where(_is_negative(x) != _is_negative(y), -x, x)


def _is_negative(x: Tensor) -> Tensor:
    return (x < 0) | (x.detach().reciprocal() < 0)
