"""Matrix multiplication, and the ops that are built on it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS, NUMBERS
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.layout import Layout, dense_layout
from tenon.core.shapes import as_integers, broadcast_shapes
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.primitive import fused, primitive
from tenon.dispatch.samples import Sample, data
from tenon.ops.layout_rules import largest_product
from tenon.ops.reductions import _safe_root
from tenon.ops.views import _reshape


def _matmul_rule(a: Layout, b: Layout) -> Layout:
    return dense_layout(
        a.dtype, (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    )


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


def _flatten_to_matrix(x: Tensor) -> Tensor:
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
    """Multiply matrices in the last two dimensions, broadcasting the batch dimensions.

    A 1-D operand is treated as a row if it comes first, and as a column if it comes second. That
    added dimension is removed from the result.
    """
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
        return _matmul(_flatten_to_matrix(a), b).reshape(*a.shape[:-1], b.shape[-1])
    rank = max(a.ndim, b.ndim)
    return _matmul(*(x.reshape((1,) * (rank - x.ndim) + x.shape) for x in (a, b)))


def _require_rank(rank: int, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    if a.ndim != rank or b.ndim != rank:
        raise ShapeError(
            f"expected two {rank}-D tensors, got shapes {a.shape} and {b.shape}. Use matmul() for "
            "other ranks."
        )
    return a, b


@composite(dtypes=NUMBERS, samples=[Sample(data(3, 4), data(4, 2))])
def mm(a: Tensor, b: Tensor) -> Tensor:
    """Multiply two matrices. Use `matmul` for batches or broadcasting."""
    return matmul(*_require_rank(2, a, b))


@composite(dtypes=NUMBERS, samples=[Sample(data(2, 3, 4), data(2, 4, 5))])
def bmm(a: Tensor, b: Tensor) -> Tensor:
    """Multiply two batches of matrices, of shapes (B, N, K) and (B, K, M)."""
    return matmul(*_require_rank(3, a, b))


@composite(dtypes=NUMBERS, samples=[Sample(data(3, 4), data(4))])
def mv(a: Tensor, b: Tensor) -> Tensor:
    """Multiply the matrix `a` by the vector `b`."""
    if (a.ndim, b.ndim) != (2, 1):
        raise ShapeError(
            f"expected a matrix and a vector, got shapes {a.shape} and {b.shape}. Use matmul() for "
            "other ranks."
        )
    return matmul(a, b)


@composite(dtypes=NUMBERS, samples=[Sample(data(9), data(9))])
def dot(a: Tensor, b: Tensor) -> Tensor:
    """Return the dot product of two 1-D tensors."""
    return matmul(*_require_rank(1, a, b))


@composite(dtypes=NUMBERS, samples=[Sample(data(3), data(4))])
def outer(a: Tensor, b: Tensor) -> Tensor:
    """Return the outer product of two 1-D tensors."""
    a, b = _require_rank(1, a, b)
    return a.unsqueeze(1) * b


@composite(dtypes=NUMBERS, samples=[Sample(data(4, 3), data(1, 3), -1), Sample(data(3), data(3))])
def cross(a: Tensor, b: Tensor, dim: int | None = None) -> Tensor:
    """Return the cross product along `dim`, which defaults to the first dimension of size 3."""
    if dim is None:
        # In a trace these comparisons record a guard on a symbolic size, which `== 3` would not.
        dim = next((axis for axis, size in enumerate(a.shape) if 2 < size < 4), -1)
    if a.ndim != b.ndim or a.size(dim) != 3 or b.size(dim) != 3:
        raise ShapeError(
            f"expected two tensors of the same rank with size 3 in dimension {dim}, got shapes "
            f"{a.shape} and {b.shape}. Pass the dim that holds the vectors."
        )
    return a.roll(-1, dim) * b.roll(1, dim) - a.roll(1, dim) * b.roll(-1, dim)


@composite(
    home="function",
    dtypes=FLOATS,
    samples=[Sample(data(2, 3, 4), data(5, 4)), Sample(data(3, 4), data(2, 4), 1)],
)
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0) -> Tensor:
    """Return the `p`-norm distance between each row of `x1` and each row of `x2`."""
    if x1.ndim < 2 or x2.ndim < 2 or x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(
            f"expected shapes (..., N, D) and (..., M, D), got {x1.shape} and {x2.shape}. Pass "
            "rows of the same length."
        )
    if not p >= 0:
        raise ArgumentError(f"p is {p}. Use 0 or more.")
    if p != 2 or x1.shape[-2] * x2.shape[-2] < 1024 or not x1.is_floating_point():
        return (x1.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1)
    # Expanding the square into a matmul avoids storing each pair's difference. The expansion
    # suffers from cancellation, so it is computed in float64.
    a, b = x1.double(), x2.double().mT
    squares = a.square().sum(-1, True) + b.square().sum(-2, True) - 2 * matmul(a, b)
    return _safe_root(squares.relu(), 2).to(x1.dtype)


@composite(
    dtypes=NUMBERS,
    autocast="half",
    samples=[Sample(data(2), data(3, 4), data(4, 2), beta=2, alpha=3)],
)
def addmm(x: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * x + alpha * (mat1 @ mat2)`. If `beta` is 0, `x` is ignored, even its NaNs."""
    return mm(mat1, mat2) * alpha if beta == 0 else (x * beta).add(mm(mat1, mat2), alpha=alpha)


@composite(
    dtypes=NUMBERS,
    autocast="half",
    samples=[Sample(data(3, 1), data(2, 3, 4), data(2, 4, 2), beta=2, alpha=3)],
)
def baddbmm(
    x: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """Return `beta * x + alpha * bmm(batch1, batch2)`. If `beta` is 0, `x` is ignored."""
    product = bmm(batch1, batch2)
    return product * alpha if beta == 0 else (x * beta).add(product, alpha=alpha)


@composite(
    home="function",
    dtypes=NUMBERS,
    autocast="half",
    samples=[Sample(data(2, 3, 4), data(3, 4, 2)), Sample(data(2, 3), data(4, 2), ([0], [-1]))],
)
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """Sum the products of `a` and `b` over the last `dims` dimensions of `a` and the first of `b`.

    `dims` may instead be two lists, of the dimensions of `a` and of `b` to sum over.
    """
    listed = dims if isinstance(dims, Sequence) else (range(-dims, 0), range(dims))
    a_dims, b_dims = as_integers(listed[0]), as_integers(listed[1])
    sizes, b_sizes = [a.size(dim) for dim in a_dims], [b.size(dim) for dim in b_dims]
    if sizes != b_sizes:
        raise ShapeError(
            f"the dimensions to sum over have the sizes {sizes} and {b_sizes}. Pair dimensions of "
            "equal sizes."
        )
    count = len(sizes)
    a, b = a.movedim(a_dims, range(-count, 0)), b.movedim(b_dims, range(count))
    rows, columns = a.shape[: a.ndim - count], b.shape[count:]
    inner = math.prod(sizes)
    product = mm(a.reshape(math.prod(rows), inner), b.reshape(inner, math.prod(columns)))
    return product.reshape((*rows, *columns))


@fused(
    lambda x, weight, bias=None: dense_layout(x.dtype, (x.shape[0], weight.shape[0])),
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
    """Return `x @ weight.T + bias`, where `weight` is (out_features, in_features)."""
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ShapeError(
            f"an input of shape {x.shape} does not match a weight of shape {weight.shape}. Pass an "
            "input of shape (..., in_features) and a weight of shape (out_features, in_features)."
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ShapeError(
            f"expected a bias of shape {weight.shape[:1]}, got {bias.shape}. Pass one element per "
            "output feature."
        )
    if not x.is_floating_point():
        return matmul(x, weight.mT) if bias is None else matmul(x, weight.mT) + bias
    result = _linear(_flatten_to_matrix(x), weight, bias)
    return result if x.ndim == 2 else result.reshape(*x.shape[:-1], weight.shape[0])


@composite(
    home="functional",
    dtypes=FLOATS,
    autocast="half",
    samples=[Sample(data(2, 3), data(2, 4), data(5, 3, 4), data(5))],
)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input1 @ weight[i] @ input2 + bias[i]` for each output feature `i`."""
    features = input1.shape[-1:] + input2.shape[-1:]
    if weight.ndim != 3 or weight.shape[1:] != features or input1.shape[:-1] != input2.shape[:-1]:
        raise ShapeError(
            f"the inputs have shapes {input1.shape} and {input2.shape}, and the weight "
            f"{weight.shape}. Pass shapes (..., in1), (..., in2) and (out, in1, in2)."
        )
    products = input1.unsqueeze(-1) * input2.unsqueeze(-2)
    return linear(products.flatten(-2), weight.flatten(1), bias)
