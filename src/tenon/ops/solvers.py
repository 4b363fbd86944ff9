"""Linear solvers and determinants, from an LU factorisation with partial pivoting, in float64.

The algorithms split a matrix in halves, so most of their arithmetic is in matmuls, and autograd
differentiates them to any order. In a trace, the size of the matrices is fixed.
"""

from __future__ import annotations

from typing import NamedTuple

from tenon.core.dtypes import FLOATS, int64
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.shapes import broadcast_shapes
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.op import composite
from tenon.dispatch.samples import Sample, data, positive
from tenon.ops.comparison import _where
from tenon.ops.concat_split import cat
from tenon.ops.creation import _arange, eye


class SignAndLogDet(NamedTuple):
    """The sign of a determinant, and the logarithm of its absolute value."""

    sign: Tensor
    logabsdet: Tensor


class _LU(NamedTuple):
    # U on and above the diagonal, and below it L, whose diagonal of ones is not stored.
    factors: Tensor
    # For each row of the factors, the index of its row in the matrix. The shape is (..., rows, 1).
    rows: Tensor
    # The number of row exchanges, with the shape (..., 1, 1).
    exchanges: Tensor


def as_square_matrices(x: Tensor) -> Tensor:
    """Check that `x` holds square floating matrices, and return them in float64."""
    if not x.is_floating_point():
        raise DTypeError(f"does not take {x.dtype.name}. Convert the matrix with float().")
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ShapeError(f"expected square matrices, got shape {x.shape}. Pass (..., n, n).")
    return x.double()


def substitute(triangle: Tensor, b: Tensor, upper: bool, unit_diagonal: bool = False) -> Tensor:
    """Solve `triangle @ x = b`. Only the given half of `triangle` is read."""
    size = int(triangle.shape[-1])
    if size <= 1:
        return b if unit_diagonal or not size else b / triangle
    halves = [slice(size // 2), slice(size // 2, size)]
    first, second = reversed(halves) if upper else halves
    known = substitute(triangle[..., first, first], b[..., first, :], upper, unit_diagonal)
    remainder = b[..., second, :] - triangle[..., second, first] @ known
    rest = substitute(triangle[..., second, second], remainder, upper, unit_diagonal)
    return cat([rest, known] if upper else [known, rest], -2)


def _factorise(a: Tensor) -> _LU:
    """Factorise matrices that have at least as many rows as columns."""
    columns = int(a.shape[-1])
    if columns <= 1:
        return _factorise_column(a)
    half = columns // 2
    left = _factorise(a[..., :half])
    left_top, left_bottom = left.factors[..., :half, :], left.factors[..., half:, :]
    right = a[..., half:].take_along_dim(left.rows, -2)
    right_top = substitute(left_top, right[..., :half, :], upper=False, unit_diagonal=True)
    rest = _factorise(right[..., half:, :] - left_bottom @ right_top)
    top = cat([left_top, right_top], -1)
    bottom = cat([left_bottom.take_along_dim(rest.rows, -2), rest.factors], -1)
    rows = cat([left.rows[..., :half, :], left.rows[..., half:, :].gather(-2, rest.rows)], -2)
    return _LU(cat([top, bottom], -2), rows, left.exchanges + rest.exchanges)


def _factorise_column(a: Tensor) -> _LU:
    if not a.shape[-1]:
        no_exchanges = a.new_zeros(*a.shape[:-2], 1, 1, dtype=int64)
        return _LU(a, no_exchanges[..., :0, :], no_exchanges)
    pivot_row = a.detach().abs().argmax(-2, keepdim=True)
    positions = _arange(a.shape[-2]).unsqueeze(1)
    rows = _where(positions == 0, pivot_row, _where(positions == pivot_row, 0, positions))
    column = a.gather(-2, rows)
    pivot = column[..., :1, :]
    return _LU(
        column / _where((positions == 0) | (pivot == 0), 1, pivot), rows, (pivot_row != 0).long()
    )


def _signed_pivots(a: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sign of the row exchanges and the pivots, whose product is the determinant."""
    lu = _factorise(as_square_matrices(a))
    return 1 - 2 * (lu.exchanges[..., 0, 0] % 2), lu.factors.diagonal(0, -2, -1)


@composite(dtypes=FLOATS, autocast="full", samples=[Sample(data(2, 2, 2))])
def det(x: Tensor) -> Tensor:
    """Return the determinant of each square matrix in the last two dimensions."""
    sign, pivots = _signed_pivots(x)
    return (sign * pivots.prod(-1)).to(x.dtype)


@composite(dtypes=FLOATS, autocast="full", samples=[Sample(data(2, 1, 1))])
def slogdet(x: Tensor) -> SignAndLogDet:
    """Return the sign of each matrix's determinant, and the logarithm of its absolute value."""
    sign, pivots = _signed_pivots(x)
    sign = sign * pivots.detach().sign().prod(-1)
    return SignAndLogDet(sign.to(x.dtype), pivots.abs().log().sum(-1).to(x.dtype))


@composite(dtypes=FLOATS, autocast="full", samples=[Sample(positive(2, 1, 1))])
def logdet(x: Tensor) -> Tensor:
    """Return the logarithm of each matrix's determinant, or NaN if that is negative."""
    sign, logabsdet = slogdet(x)
    return logabsdet + sign.log()


def _as_right_hand_sides(a: Tensor, b: Tensor, left: bool) -> Tensor:
    """Check `b`, and return the columns to solve for, in float64 and with the batch of both."""
    if b.dtype is not a.dtype:
        raise DTypeError(f"A is {a.dtype.name} but B is {b.dtype.name}. Convert one with to().")
    if b.ndim < 2 or b.shape[-2 if left else -1] != a.shape[-1]:
        raise ShapeError(
            f"A has shape {a.shape} and B has shape {b.shape}. Pass a B with as many "
            f"{'rows' if left else 'columns'} as A."
        )
    b = b.double() if left else b.double().mT
    return b.expand(*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:])


@composite(
    home="linalg",
    dtypes=FLOATS,
    autocast="full",
    samples=[Sample(data(1, 2, 2), data(2, 3))],
)
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """Return `X` such that `A @ X = B`, or `X @ A = B` if `left` is False. `B` may hold vectors.

    A singular matrix raises an error, but gives infinities or NaN in a compiled graph.
    """
    matrices = as_square_matrices(A)
    # These comparisons record guards in a trace, which `==` on symbolic sizes would not.
    are_vectors = left and (
        B.ndim == 1
        or (
            B.ndim == A.ndim - 1
            and all(m <= n <= m for m, n in zip(A.shape, B.shape, strict=False))
        )
    )
    columns = _as_right_hand_sides(A, B.unsqueeze(-1) if are_vectors else B, left)
    lu = _factorise(matrices if left else matrices.mT)
    if not current.tracer and (lu.factors.diagonal(0, -2, -1) == 0).any():
        raise ArgumentError(
            "the matrix is singular. Add a small multiple of the identity to regularise it."
        )
    rows = lu.rows.expand(columns.shape)
    partial = substitute(lu.factors, columns.gather(-2, rows), upper=False, unit_diagonal=True)
    result = substitute(lu.factors, partial, upper=True).to(A.dtype)
    return result.squeeze(-1) if are_vectors else result if left else result.mT


@composite(dtypes=FLOATS, autocast="full", samples=[Sample(positive(2, 1, 1))])
def inverse(x: Tensor) -> Tensor:
    """Return the inverse of each square matrix. A singular matrix is treated as in `solve`."""
    size = as_square_matrices(x).shape[-1]
    return solve(x, eye(size, dtype=x.dtype).expand(x.shape))


@composite(
    home="linalg",
    dtypes=FLOATS,
    autocast="full",
    samples=[Sample(positive(2, 2), data(2, 1, 2), upper=True, left=False)],
)
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Solve `A @ X = B`, or `X @ A = B` if `left` is False, reading one triangle of `A`.

    With `unitriangular`, the diagonal of `A` is taken to be ones.
    """
    matrices = as_square_matrices(A)
    columns = _as_right_hand_sides(A, B, left)
    result = substitute(matrices if left else matrices.mT, columns, upper == left, unitriangular)
    return (result if left else result.mT).to(A.dtype, copy=True)
