"""Random tensors, and dropout. All are made from uniform numbers."""

from __future__ import annotations

import math

from tenon.core.dtypes import DType, float64, get_default_dtype, int64, widened
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.shapes import Shape, as_integers, broadcast_shapes
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Ints, Operand
from tenon.dispatch.promotion import result_type
from tenon.ops.creation import _storable
from tenon.ops.generator import Generator, draw
from tenon.ops.rules import named_for_rank
from tenon.ops.sorting import searchsorted


@composite(home="function", creates=True)
def rand(*size: Ints, generator: Generator | None = None, dtype: DType | None = None) -> Tensor:
    """Numbers that are uniform in [0, 1)."""
    return draw(size, dtype or get_default_dtype(), generator)


@composite(home="function", creates=True)
def randn(*size: Ints, generator: Generator | None = None, dtype: DType | None = None) -> Tensor:
    """Numbers from the standard normal distribution."""
    dtype = dtype or get_default_dtype()
    radius = (1 - draw(size, widened(dtype), generator)).log_().mul_(-2).sqrt_()
    return radius.mul_(draw(size, widened(dtype), generator).mul_(2 * math.pi).cos_()).to(dtype)


@composite(home="function", creates=True)
def rand_like(x: Tensor, *, dtype: DType | None = None) -> Tensor:
    """`rand` in the shape of `x`."""
    return rand(x.shape, dtype=dtype or x.dtype)


@composite(home="function", creates=True)
def randn_like(x: Tensor, *, dtype: DType | None = None) -> Tensor:
    """`randn` in the shape of `x`."""
    return randn(x.shape, dtype=dtype or x.dtype)


@composite(home="function", creates=True)
def randint(
    low: int = 0,
    high: int | Shape | None = None,
    size: Ints | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """Integers that are uniform in [low, high). `randint(high, size)` starts at 0."""
    if high is None or size is None:
        low, high, size = 0, low, size if high is None else as_integers(high)
    if size is None or not isinstance(high, int) or not 0 < high - low < 2**63:
        raise ArgumentError("needs a range that is not empty, and a size. Give (low, high, size).")
    for bound in (low, high - 1):
        _storable(bound, dtype or int64)
    if high - low <= 2**32:
        offsets = (draw(size, float64, generator) * (high - low)).long()
    else:
        upper, lower = (randint(2**bits, size, generator=generator) for bits in (31, 32))
        offsets = (upper << 32 | lower) % (high - low)
    return (offsets + low).to(dtype)


@composite(home="function", creates=True)
def randint_like(
    x: Tensor, low: int = 0, high: int | None = None, *, dtype: DType | None = None
) -> Tensor:
    """`randint` in the shape of `x`."""
    bounds = (0, low) if high is None else (low, high)
    return randint(*bounds, x.shape, dtype=dtype or x.dtype)


@composite(home="function", creates=True)
def randperm(n: int, *, generator: Generator | None = None, dtype: DType | None = None) -> Tensor:
    """The integers below `n`, in a random order."""
    return draw((n,), float64, generator).argsort().to(dtype)


@composite(home="function")
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Ints | None = None,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Numbers from normal distributions. The shape is `size`, or that of `mean` and `std`."""
    if (std < 0).any() if isinstance(std, Tensor) else not std >= 0:
        raise ArgumentError("std is negative. Use 0 or more.")
    shape = broadcast_shapes(size or (), *(x.shape for x in (mean, std) if isinstance(x, Tensor)))
    return randn(shape, generator=generator, dtype=result_type(mean, std, 1.0)) * std + mean


def _check_probability(p: Operand) -> None:
    if not (((p >= 0) & (p <= 1)).all() if isinstance(p, Tensor) else 0 <= p <= 1):
        raise ArgumentError("a probability is outside [0, 1]. Keep it within.")


@composite()
def bernoulli(x: Tensor, *, generator: Generator | None = None) -> Tensor:
    """1 with the probabilities `x`, and otherwise 0."""
    _check_probability(x)
    return (draw(x.shape, widened(x.dtype), generator) < x).to(x.dtype)


@composite()
def multinomial(
    x: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Places along the last axis, drawn in proportion to the weights `x`."""
    if x.ndim not in (1, 2):
        raise ShapeError(
            f"the weights have shape {x.shape}. Give a vector, or a row for each case."
        )
    weights, needed = x.detach().double(), 1 if replacement else num_samples
    if (
        not (weights.isfinite() & (weights >= 0)).all()
        or (weights.count_nonzero(-1) < needed).any()
    ):
        raise ArgumentError(
            f"the weights must be finite and not negative, with {needed} above zero."
        )
    if not replacement:
        # Each place runs an exponential clock at its own rate, and the first to ring are drawn.
        times = -(1 - draw(x.shape, float64, generator)).log() / weights
        return times.topk(num_samples, largest=False).indices
    totals = weights.cumsum(-1)
    points = draw((*x.shape[:-1], num_samples), float64, generator) * totals[..., -1:]
    return searchsorted(totals, points, right=True)


def _floating(x: Tensor) -> DType:
    if not x.is_floating_point():
        raise DTypeError(f"the tensor is {x.dtype.name}. Use a floating one, or randint().")
    return widened(x.dtype)


@composite()
def uniform_(
    x: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers that are uniform between `a` and `b`."""
    if not a <= b:
        raise ArgumentError(f"the range from {a} to {b} is empty. Give the lower bound first.")
    return x.copy_(draw(x.shape, _floating(x), generator).mul_(b - a).add_(a))


@composite()
def normal_(
    x: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers from a normal distribution."""
    if not std >= 0:
        raise ArgumentError(f"std is {std}. Use 0 or more.")
    return x.copy_(randn(x.shape, generator=generator, dtype=_floating(x)).mul_(std).add_(mean))


@composite()
def exponential_(x: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with numbers from the exponential distribution of the rate `lambd`."""
    if not lambd > 0:
        raise ArgumentError(f"lambd is {lambd}. Use a positive number.")
    _floating(x)
    # In float32 one draw in 2^24 would be zero, and callers take logarithms of these.
    return x.copy_(draw(x.shape, float64, generator).neg_().log1p_().div_(-lambd))


@composite()
def bernoulli_(x: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with 1 at the probability `p`, and otherwise with 0."""
    _check_probability(p)
    return x.copy_(rand(x.shape, generator=generator) < p)


def _dropped(x: Tensor, shape: Shape, p: float, training: bool) -> Tensor:
    _check_probability(p)
    if not training or p == 0:
        return x
    kept = draw(shape, _floating(x), None) >= p
    return x * (kept.to(x.dtype) * (1 / (1 - p) if p < 1 else 0.0))


@composite(home="functional", takes_inplace=True)
def dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """In `training`, zero each element with the probability `p`, and scale the rest to make up."""
    return _dropped(x, x.shape, p, training)


def _declare_dropout(rank: int) -> None:
    @composite(home="functional", takes_inplace=True)
    @named_for_rank(rank)
    def dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
        """`dropout` of whole channels."""
        if x.ndim not in (rank + 1, rank + 2):
            raise ShapeError(f"the input has shape {x.shape}. Give channels and {rank} more axes.")
        return _dropped(x, (*x.shape[:-rank], *[1] * rank), p, training)


for _rank in (1, 2, 3):
    _declare_dropout(_rank)
