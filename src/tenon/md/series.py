"""Approximates a function of one scalar by a piecewise power series, to rounding error.

An embedding net is such a function. Tables at run time and the series of a training step both come
from here. Nothing in this file depends on the descriptor.

On each piece the series interpolates the function at Chebyshev nodes. A trained net is steep over a
small part of its range, so the pieces are halved only where they need to be.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.tensor import Tensor

# The number of terms on a piece. It must equal `kTerms` in plugins/deepmd/embedding.h.
NUM_TERMS = 16
# For each precision, a size of the last terms at which a series' error is that of rounding.
TOLERANCES = {"float64": 1e-13, "float32": 1e-8}
# After this many halvings, a piece that has not converged holds a jump or a kink.
_MAX_HALVINGS = 40
_NODES = chebyshev.chebpts2(NUM_TERMS)
_VALUES_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, NUM_TERMS - 1))
_CHEBYSHEV_TO_POWERS = np.stack(
    [
        np.pad(chebyshev.cheb2poly(row), (0, NUM_TERMS - 1 - degree))
        for degree, row in enumerate(np.eye(NUM_TERMS))
    ],
    1,
)
# Gives the terms of degree 1 and up from the values of the derivative.
_SLOPES_TO_CHEBYSHEV = chebyshev.chebint(_VALUES_TO_CHEBYSHEV)[1:NUM_TERMS]

# Maps float64 inputs of shape (..., 1) to outputs of shape (..., width).
ScalarFunction = Callable[[Tensor], Tensor]


def _nodes(bounds: Tensor) -> Tensor:
    lower, upper = bounds[:, :1], bounds[:, 1:]
    return (lower + (upper - lower) * tn.tensor((1 + _NODES) / 2)).unsqueeze(-1)


def interpolate(function: ScalarFunction, bounds: Tensor) -> Tensor:
    """Returns the Chebyshev coefficients on each piece, of shape (pieces, terms, width).

    `bounds` has a row for each piece, with its lower and upper bound. The result is differentiable
    with respect to the function's weights.
    """
    return tn.tensor(_VALUES_TO_CHEBYSHEV) @ function(_nodes(bounds))


def interpolate_slopes(function: ScalarFunction, bounds: Tensor) -> Tensor:
    """Like `interpolate`, but integrates the series of the derivative, and is not differentiable.

    On a narrow piece, the derivative of an interpolant magnifies the rounding error of the values.
    Forces come from the derivative, so tables use this form.
    """
    values, slopes = values_and_slopes(function, _nodes(bounds))
    half_widths = (bounds[:, 1] - bounds[:, 0]).reshape(-1, 1, 1) / 2
    constants = tn.tensor(_VALUES_TO_CHEBYSHEV[:1]) @ values
    return tn.cat([constants, tn.tensor(_SLOPES_TO_CHEBYSHEV) @ slopes * half_widths], 1)


@tn.enable_grad()
def values_and_slopes(function: ScalarFunction, x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the function's outputs at `x`, and the derivative of each."""
    x = x.detach().requires_grad_()
    values = function(x)
    # The backward pass is linear in the incoming gradient, so differentiating it with respect to
    # that gradient gives the derivative of each output.
    grad_output = tn.zeros_like(values).requires_grad_()
    (grad_x,) = tn.grad(values, [x], [grad_output], create_graph=True)
    (slopes,) = tn.grad(grad_x.sum(), [grad_output])
    return values.detach(), slopes


def to_powers(coefficients: Tensor) -> Tensor:
    """Converts Chebyshev coefficients to those of the powers of u, which runs from -1 to 1.

    The conversion has factors of up to 1e5, so it is accurate only because the coefficients of a
    converged series fall faster than that. It must not be merged with the interpolation's matrix.
    """
    return tn.tensor(_CHEBYSHEV_TO_POWERS) @ coefficients


@tn.no_grad()
def find_pieces(
    function: ScalarFunction, lower: float, upper: float, tolerance: float, max_pieces: int
) -> Array:
    """Returns the bounds of adjacent pieces on which the series has converged, from `lower` up.

    A series has converged if its last two terms are below `tolerance`, relative to the function's
    values. The pieces stop short of `upper` if `max_pieces` are not enough, or at a point where the
    function is not smooth. The whole range is always halved at least once.
    """
    pending = np.array([[lower, upper]], np.float64)
    converged = pending[:0]
    largest = 0.0
    for _ in range(_MAX_HALVINGS):
        halves = pending.repeat(2, 0)
        halves[::2, 1] = halves[1::2, 0] = pending.mean(1)
        magnitudes = np.abs(interpolate(function, tn.tensor(halves)).numpy()).max(2)
        # Where the function is near zero, its rounding error is that of the terms that cancel.
        largest = max(largest, magnitudes.max())
        allowed = tolerance * np.maximum(magnitudes.max(1), min(largest, 1.0))
        # On a steep piece, the rounding of the input alone causes a larger error.
        slopes = 2 * magnitudes[:, 1] / (halves[:, 1] - halves[:, 0])
        allowed += np.finfo(np.float64).eps * slopes * np.abs(halves).max(1)
        has_converged = magnitudes[:, -2:].max(1) <= allowed
        converged = np.concatenate([converged, halves[has_converged]])
        pending = halves[~has_converged]
        starts = np.sort(np.concatenate([converged[:, 0], pending[:, 0], [upper]]))
        upper = starts[: max_pieces + 1][-1]
        converged, pending = (x[x[:, 0] < upper] for x in (converged, pending))
        if not len(pending):
            break
    converged = converged[converged[:, 0] < pending[:, 0].min(initial=upper)]
    return np.asarray(converged[np.argsort(converged[:, 0])])
