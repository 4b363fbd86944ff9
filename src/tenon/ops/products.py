"""Matrix products."""

from __future__ import annotations

import math

from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS, NUMBERS
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.layout import Layout, dense
from tenon.core.shapes import broadcast_shapes
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.primitive import fused, primitive
from tenon.dispatch.samples import Sample, data
from tenon.ops.reductions import _root
from tenon.ops.rules import largest_product
from tenon.ops.views import _reshape


def _matmul_rule(a: Layout, b: Layout) -> Layout:
    return dense(a.dtype, (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


@primitive(
    _matmul_rule,
    dtypes=NUMBERS,
    on_empty="zeros",
    terms=largest_product,
    samples=[
        Sample(data(67, 301), data(301, 53)),
        Sample(data(1, 130), data(130, 70)),
        Sample(data(70, 130), data(130, 1)),
        Sample(data(3, 1, 17, 9), data(1, 4, 9, 35)),
    ],
)
def _matmul(a: Array, b: Array) -> Array:
    return a @ b


_matmul.gradient(lambda grad, b: _matmul(grad, b.mT), lambda grad, a: _matmul(a.mT, grad))


def _rows(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else _reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


_SHAPES = [
    ((3, 4), (4, 2)),
    ((4,), (4,)),
    ((2, 3, 4), (4,)),
    ((4,), (2, 4, 3)),
    ((2, 3, 4), (4, 5)),
    ((2, 1, 3, 4), (5, 4, 2)),
    ((2, 0), (0, 3)),
]


@composite(
    dtypes=NUMBERS, autocast="half", samples=[Sample(data(*a), data(*b)) for a, b in _SHAPES]
)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """The matrix product of the last two axes. The others broadcast, and a vector may be either."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ShapeError(
            f"shapes {a.shape} and {b.shape} cannot be multiplied. "
            "The first must have as many columns as the second has rows."
        )
    if b.ndim == 1:
        return matmul(a, b.unsqueeze(-1)).squeeze(-1)
    if a.ndim == 1:
        return matmul(a.unsqueeze(0), b).squeeze(-2)
    if a.ndim == b.ndim:
        return _matmul(a, b)
    if b.ndim == 2:
        return _matmul(_rows(a), b).reshape(*a.shape[:-1], b.shape[-1])
    rank = max(a.ndim, b.ndim)
    return _matmul(*(x.reshape((1,) * (rank - x.ndim) + x.shape) for x in (a, b)))


def _of_rank(rank: int, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    if a.ndim != rank or b.ndim != rank:
        raise ShapeError(f"shapes {a.shape} and {b.shape} are not of rank {rank}. Use matmul().")
    return a, b


@composite(dtypes=NUMBERS, samples=[Sample(data(3, 4), data(4, 2))])
def mm(a: Tensor, b: Tensor) -> Tensor:
    """The product of two matrices."""
    return matmul(*_of_rank(2, a, b))


@composite(dtypes=NUMBERS, samples=[Sample(data(2, 3, 4), data(2, 4, 5))])
def bmm(a: Tensor, b: Tensor) -> Tensor:
    """The products of two batches of matrices."""
    return matmul(*_of_rank(3, a, b))


@composite(dtypes=NUMBERS, samples=[Sample(data(3, 4), data(4))])
def mv(a: Tensor, b: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    if (a.ndim, b.ndim) != (2, 1):
        raise ShapeError(f"shapes {a.shape} and {b.shape} are no matrix and vector. Use matmul().")
    return matmul(a, b)


@composite(dtypes=NUMBERS, samples=[Sample(data(9), data(9))])
def dot(a: Tensor, b: Tensor) -> Tensor:
    """The inner product of two vectors."""
    return matmul(*_of_rank(1, a, b))


@composite(dtypes=NUMBERS, samples=[Sample(data(3), data(4))])
def outer(a: Tensor, b: Tensor) -> Tensor:
    """The outer product of two vectors."""
    a, b = _of_rank(1, a, b)
    return a.unsqueeze(1) * b


@composite(dtypes=NUMBERS, samples=[Sample(data(4, 3), data(1, 3), -1), Sample(data(3), data(3))])
def cross(a: Tensor, b: Tensor, dim: int | None = None) -> Tensor:
    """The cross product of the vectors along `dim`, by default the first axis of size 3."""
    if dim is None:
        # Unlike `==`, these comparisons guard a symbolic size.
        dim = next((axis for axis, size in enumerate(a.shape) if 2 < size < 4), -1)
    if a.ndim != b.ndim or a.size(dim) != 3 or b.size(dim) != 3:
        raise ShapeError(
            f"shapes {a.shape} and {b.shape} do not suit. "
            f"Give them as many axes, and a size of 3 on axis {dim}."
        )
    return a.roll(-1, dim) * b.roll(1, dim) - a.roll(1, dim) * b.roll(-1, dim)


@composite(
    home="function",
    dtypes=FLOATS,
    samples=[Sample(data(2, 3, 4), data(5, 4)), Sample(data(3, 4), data(2, 4), 1)],
)
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0) -> Tensor:
    """The distance, in the `p`-norm, from each row of `x1` to each row of `x2`."""
    if x1.ndim < 2 or x2.ndim < 2 or x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(f"shapes {x1.shape} and {x2.shape} do not suit. Give rows of one length.")
    if not p >= 0:
        raise ArgumentError(f"p is {p}. Use 0 or more.")
    if p != 2 or x1.shape[-2] * x2.shape[-2] < 1024 or not x1.is_floating_point():
        return (x1.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1)
    # A product needs no memory for each pair's difference. It cancels, and so is in float64.
    a, b = x1.double(), x2.double().mT
    squares = a.square().sum(-1, True) + b.square().sum(-2, True) - 2 * matmul(a, b)
    return _root(squares.relu(), 2).to(x1.dtype)


@composite(
    dtypes=NUMBERS,
    autocast="half",
    samples=[Sample(data(2), data(3, 4), data(4, 2), beta=2, alpha=3)],
)
def addmm(x: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * x + alpha * mat1 @ mat2`. With a `beta` of 0, `x` is not read."""
    return mm(mat1, mat2) * alpha if beta == 0 else (x * beta).add(mm(mat1, mat2), alpha=alpha)


@fused(
    lambda x, weight, bias=None: dense(x.dtype, (x.shape[0], weight.shape[0])),
    dtypes=FLOATS,
    rowwise_inputs=("x",),
    on_empty="bias",
    terms=largest_product,
    samples=[Sample(data(67, 301), data(53, 301), data(53)), Sample(data(1, 130), data(70, 130))],
)
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = _matmul(x, weight.mT)
    return product if bias is None else product + bias


_linear.gradient(
    lambda grad, weight: _matmul(grad, weight),
    lambda grad, x: _matmul(grad.mT, x),
    lambda grad: grad,
)


@composite(
    home="functional",
    dtypes=NUMBERS,
    autocast="half",
    samples=[
        Sample(data(2, 3, 4), data(5, 4), data(5)),
        Sample(data(4), data(5, 4)),
        Sample(data(0, 4), data(5, 4), data(5)),
    ],
)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`."""
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ShapeError(
            f"an input of shape {x.shape} does not suit a weight of shape {weight.shape}. "
            "The weight must be (outputs, inputs), and the input's last size must be inputs."
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ShapeError(f"the bias has shape {bias.shape}. Give it shape {weight.shape[:1]}.")
    if not x.is_floating_point():
        return matmul(x, weight.mT) if bias is None else matmul(x, weight.mT) + bias
    result = _linear(_rows(x), weight, bias)
    return result if x.ndim == 2 else result.reshape(*x.shape[:-1], weight.shape[0])
