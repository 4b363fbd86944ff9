"""Softmax and its logarithm."""

from __future__ import annotations

from collections.abc import Callable

from tenon.core.dtypes import FLOATS, DType, float64
from tenon.core.shapes import wrap_axis
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.primitive import fused
from tenon.dispatch.samples import LARGE, Sample, data
from tenon.ops.rules import (
    largest_operand,
    largest_product,
    like_first_nominally_contiguous,
    like_second,
)

_FORWARD = [Sample(data(*LARGE, low=-20, high=20), dim) for dim in (1, 3)]
_BACKWARD = [Sample(data(*LARGE), data(*LARGE, high=0), dim) for dim in (1, 3)]
_SAMPLES = [
    Sample(data(3, 40), -1),
    Sample(data(2, 3, 4, 5), 1),
    Sample(data(), 0),
    Sample(data(2, 0), 1),
    Sample(data(4), 0, dtype=float64),
]


def _shifted(x: Tensor, dim: int) -> Tensor:
    return x - x.amax(dim, keepdim=True)


@fused(like_first_nominally_contiguous, dtypes=FLOATS, samples=_FORWARD)
def _softmax(x: Tensor, dim: int) -> Tensor:
    powers = _shifted(x, dim).exp()
    return powers / powers.sum(dim, keepdim=True)


@fused(like_second, dtypes=FLOATS, terms=largest_product, samples=_BACKWARD)
def _softmax_backward(grad: Tensor, y: Tensor, dim: int) -> Tensor:
    return y * (grad - (grad * y).sum(dim, keepdim=True))


_softmax.gradient(lambda grad, output, dim: _softmax_backward(grad, output, dim))


@fused(like_first_nominally_contiguous, dtypes=FLOATS, terms=lambda x, dim: 1.0, samples=_FORWARD)
def _log_softmax(x: Tensor, dim: int) -> Tensor:
    shifted = _shifted(x, dim)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


@fused(
    like_second, dtypes=FLOATS, terms=lambda grad, y, dim: largest_operand(grad), samples=_BACKWARD
)
def _log_softmax_backward(grad: Tensor, y: Tensor, dim: int) -> Tensor:
    return grad - y.exp() * grad.sum(dim, keepdim=True)


_log_softmax.gradient(lambda grad, output, dim: _log_softmax_backward(grad, output, dim))


def _along(kernel: Callable[..., Tensor], x: Tensor, dim: int) -> Tensor:
    dim = wrap_axis(dim, x.ndim)
    return kernel(x, dim) if x.ndim else kernel(x.flatten(), 0).reshape(())


@composite(dtypes=FLOATS, samples=_SAMPLES)
def softmax(x: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """`exp(x)`, scaled to a sum of 1 along an axis."""
    return _along(_softmax, x.to(dtype), dim)


@composite(dtypes=FLOATS, samples=_SAMPLES)
def log_softmax(x: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, which does not underflow."""
    return _along(_log_softmax, x.to(dtype), dim)
