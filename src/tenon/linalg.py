"""Norms, solvers and the cross product, with the signatures of `torch.linalg`."""

import math
from collections.abc import Sequence

from tenon import ops
from tenon.core.dtypes import DType
from tenon.core.errors import ArgumentError
from tenon.core.shapes import as_integers, normalize_axes
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.parameters import accepts_numpy_keywords
from tenon.ops.solvers import as_square_matrices, substitute

__all__ = [
    "cholesky",
    "cross",
    "det",
    "inv",
    "norm",
    "slogdet",
    "solve",
    "solve_triangular",
    "vector_norm",
]

det = ops.det
inv = ops.inverse
slogdet = ops.slogdet
solve = ops.solve
solve_triangular = ops.solve_triangular


def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` with `L @ L.mT == input`, or with `upper` its transpose.

    `input` must be symmetric and positive definite. If it is not positive definite, this raises an
    error, but gives NaN in a compiled graph.
    """
    matrices = as_square_matrices(input)
    matrices = matrices.mT if upper else matrices
    if matrices.requires_grad:
        # This leaves the values as they are, and makes the gradient symmetric.
        change = matrices - matrices.detach()
        matrices = matrices.detach() + (change + change.mT) / 2
    factor = _cholesky_factor(matrices)
    if not current.tracer and not (factor.diagonal(0, -2, -1) > 0).all():
        raise ArgumentError(
            "linalg.cholesky: the matrix is not positive definite. Add a small multiple of the "
            "identity to regularise it."
        )
    return (factor.mT if upper else factor).to(input.dtype)


def _cholesky_factor(a: Tensor) -> Tensor:
    half = int(a.shape[-1]) // 2
    if not half:
        return a.sqrt()
    top = _cholesky_factor(a[..., :half, :half])
    below = substitute(top, a[..., half:, :half].mT, upper=False).mT
    rest = _cholesky_factor(a[..., half:, half:] - below @ below.mT)
    return ops.cat([ops.pad(top, (0, rest.shape[-1])), ops.cat([below, rest], -1)], -2)


@accepts_numpy_keywords
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of the vectors along `dim`."""
    return ops.cross(input, other, dim)


@accepts_numpy_keywords
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The vector norm over the dimensions `dim`, by default over all elements."""
    return ops.norm(x, ord, dim, keepdim, dtype=dtype)


@accepts_numpy_keywords
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
) -> Tensor:
    """The vector norm along one dimension, or the matrix norm along two.

    By default it is the 2-norm of all elements.
    """
    axes = normalize_axes(range(input.ndim) if dim is None else as_integers(dim), input.ndim)
    if ord is None or (ord == "fro" and len(axes) == 2):
        return ops.norm(input, 2, dim, keepdim)
    if len(axes) == 1 and not isinstance(ord, str):
        return ops.norm(input, ord, dim, keepdim)
    if len(axes) != 2 or isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise ArgumentError(
            f"linalg.norm: Tenon has no norm {ord!r} over {len(axes)} axes. Use a number for "
            "vectors, and 'fro', 1, -1, inf or -inf for matrices."
        )
    # The 1-norms compare the sums of the columns, and the infinity norms those of the rows.
    summed_axis, compared_axis = axes if abs(ord) == 1 else axes[::-1]
    sums = ops.norm(input, 1, summed_axis, keepdim=True)
    extremum = ops.amax if ord > 0 else ops.amin
    result = extremum(sums, compared_axis, keepdim=True)
    return result if keepdim else result.squeeze(axes)
