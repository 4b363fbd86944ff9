"""Norms and the cross product, with the signatures of `torch.linalg`. There are no solvers."""

import math
from collections.abc import Sequence

from tenon import ops
from tenon.core.errors import ArgumentError
from tenon.core.shapes import as_integers, normalize_axes
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import accepts_numpy_keywords

__all__ = ["cross", "norm", "vector_norm"]


@accepts_numpy_keywords
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of the vectors along `dim`."""
    return ops.cross(input, other, dim)


@accepts_numpy_keywords
def vector_norm(
    x: Tensor, ord: float = 2, dim: int | Sequence[int] | None = None, keepdim: bool = False
) -> Tensor:
    """The vector norm over the dimensions `dim`, by default over all elements."""
    return ops.norm(x, ord, dim, keepdim)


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
