"""Real spherical harmonics, for the moments of higher degree that `lmax` adds to DPA-1."""

from __future__ import annotations

import math

from numpy.polynomial import Legendre, Polynomial

import tenon as tn
from tenon.core.tensor import Tensor


def spherical_harmonics(directions: Tensor, degree: int) -> Tensor:
    """Maps unit vectors of shape (..., 3) to (..., 2 * degree + 1).

    The dot product of two results is the Legendre polynomial of the vectors' dot product.
    """
    x, y, z = directions.unbind(-1)
    legendre = Legendre.basis(degree).convert(kind=Polynomial)
    # These are the parts of (x + iy) ** order.
    real, imaginary = tn.ones_like(x), tn.zeros_like(x)
    harmonics = []
    for order in range(degree + 1):
        square_norm = math.factorial(degree - order) / math.factorial(degree + order)
        polar = tn.zeros_like(z)
        for coefficient in legendre.deriv(order).coef[::-1]:
            polar = polar * z + float(coefficient) * math.sqrt(square_norm * (2 if order else 1))
        harmonics += [polar * real, polar * imaginary] if order else [polar]
        real, imaginary = real * x - imaginary * y, real * y + imaginary * x
    return tn.stack(harmonics, -1)
