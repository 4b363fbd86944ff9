"""Softmax and log-softmax."""

from __future__ import annotations

from collections.abc import Callable

from tenon.core.dtypes import FLOATS, DType, float64
from tenon.core.shapes import normalize_axis
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.primitive import fused
from tenon.dispatch.samples import LARGE_SHAPE, Sample, data
from tenon.ops.layout_rules import (
    largest_operand,
    largest_product,
    like_first_nominally_contiguous,
    like_second,
)

_FORWARD_SAMPLES = [Sample(data(*LARGE_SHAPE, low=-20, high=20), dim) for dim in (1, 3)]
_BACKWARD_SAMPLES = [Sample(data(*LARGE_SHAPE), data(*LARGE_SHAPE, high=0), dim) for dim in (1, 3)]
_SAMPLES = [
    Sample(data(3, 40), -1),
    Sample(data(2, 3, 4, 5), 1),
    Sample(data(), 0),
    Sample(data(2, 0), 1),
    Sample(data(4), 0, dtype=float64),
]


def _subtract_max(x: Tensor, dim: int) -> Tensor:
    return x - x.amax(dim, keepdim=True)


@fused(like_first_nominally_contiguous, dtypes=FLOATS, samples=_FORWARD_SAMPLES)
def _softmax(x: Tensor, dim: int) -> Tensor:
    exponentials = _subtract_max(x, dim).exp()
    return exponentials / exponentials.sum(dim, keepdim=True)


@fused(like_second, dtypes=FLOATS, terms=largest_product, samples=_BACKWARD_SAMPLES)
def _softmax_backward(grad: Tensor, y: Tensor, dim: int) -> Tensor:
    return y * (grad - (grad * y).sum(dim, keepdim=True))


_softmax.gradient(lambda grad, output, dim: _softmax_backward(grad, output, dim))


@fused(
    like_first_nominally_contiguous,
    dtypes=FLOATS,
    terms=lambda x, dim: 1.0,
    samples=_FORWARD_SAMPLES,
)
def _log_softmax(x: Tensor, dim: int) -> Tensor:
    shifted = _subtract_max(x, dim)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


@fused(
    like_second,
    dtypes=FLOATS,
    terms=lambda grad, y, dim: largest_operand(grad),
    samples=_BACKWARD_SAMPLES,
)
def _log_softmax_backward(grad: Tensor, y: Tensor, dim: int) -> Tensor:
    return grad - y.exp() * grad.sum(dim, keepdim=True)


_log_softmax.gradient(lambda grad, output, dim: _log_softmax_backward(grad, output, dim))


def _run_along_dim(kernel: Callable[..., Tensor], x: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        # PyTorch picks the channels, and takes an input of rank 1 or 3 to be unbatched.
        dim = 0 if x.ndim in (0, 1, 3) else 1
    dim = normalize_axis(dim, x.ndim)
    return kernel(x, dim) if x.ndim else kernel(x.flatten(), 0).reshape(())


@composite(dtypes=FLOATS, samples=_SAMPLES)
def softmax(x: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """Return `exp(x) / sum(exp(x))` along `dim`. If `dtype` is given, `x` is cast to it first.

    The default `dim` is 0 for a rank of 0, 1 or 3, and otherwise 1.
    """
    return _run_along_dim(_softmax, x.to(dtype), dim)


@composite(dtypes=FLOATS, samples=_SAMPLES)
def log_softmax(x: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """Return `log(softmax(x))` along `dim`, computed so that it does not underflow."""
    return _run_along_dim(_log_softmax, x.to(dtype), dim)
