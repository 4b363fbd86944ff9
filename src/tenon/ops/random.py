"""Random tensors and dropout. Every distribution is computed from uniform random numbers."""

from __future__ import annotations

import math

from tenon.core.device import MemoryFormat
from tenon.core.dtypes import (
    DType,
    bool_,
    compute_dtype,
    finfo,
    float64,
    get_default_dtype,
    iinfo,
    int64,
)
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.shapes import Shape, as_integers, broadcast_shapes
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Ints, Operand
from tenon.dispatch.promotion import result_type
from tenon.ops.copying import PRESERVE
from tenon.ops.creation import _check_representable
from tenon.ops.generator import Generator, current_generator, draw
from tenon.ops.layout_rules import named_for_rank
from tenon.ops.sorting import searchsorted


def _is_traced(x: Operand) -> bool:
    """Whether the values of `x` are unknown until a graph runs, and so cannot be checked."""
    return isinstance(x, Tensor) and bool(current.tracer and not current.tracer.is_literal(x))


@composite(home="function", creates=True)
def rand(*size: Ints, generator: Generator | None = None, dtype: DType | None = None) -> Tensor:
    """Return a tensor of random numbers that are uniform in [0, 1)."""
    return draw(size, dtype or get_default_dtype(), generator)


@composite(home="function", creates=True)
def randn(*size: Ints, generator: Generator | None = None, dtype: DType | None = None) -> Tensor:
    """Return a tensor of random numbers from the standard normal distribution."""
    dtype = dtype or get_default_dtype()
    # This is the Box-Muller transform.
    radius = (1 - draw(size, compute_dtype(dtype), generator)).log_().mul_(-2).sqrt_()
    angle = draw(size, compute_dtype(dtype), generator).mul_(2 * math.pi)
    return radius.mul_(angle.cos_()).to(dtype)


@composite(home="function", creates=True)
def rand_like(
    x: Tensor,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    memory_format: MemoryFormat = PRESERVE,
) -> Tensor:
    """Return uniform random numbers in [0, 1), with the shape and by default the dtype of `x`."""
    return rand(x.shape, generator=generator, dtype=dtype or x.dtype).contiguous(memory_format)


@composite(home="function", creates=True)
def randn_like(
    x: Tensor,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    memory_format: MemoryFormat = PRESERVE,
) -> Tensor:
    """Return standard normal random numbers, with the shape and by default the dtype of `x`."""
    return randn(x.shape, generator=generator, dtype=dtype or x.dtype).contiguous(memory_format)


@composite(home="function", creates=True)
def randint(
    low: int = 0,
    high: int | Shape | None = None,
    size: Ints | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """Return random integers that are uniform in [low, high). `randint(high, size)` starts at 0."""
    if high is None or size is None:
        # The call was `randint(high, size)`, so each argument arrived one position early.
        size = size if high is None else as_integers(high)
        low, high = 0, low
    if size is None or not isinstance(high, int) or not 0 < high - low < 2**63:
        raise ArgumentError(
            f"expected a size and integers with 0 < high - low < 2^63, got low={low}, high={high} "
            f"and size={size}. Call randint(low, high, size) or randint(high, size)."
        )
    for bound in (low, high - 1):
        _check_representable(bound, dtype or int64)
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
    """Return random integers in [low, high), with the shape and by default the dtype of `x`."""
    bounds = (0, low) if high is None else (low, high)
    return randint(*bounds, x.shape, dtype=dtype or x.dtype)


@composite(home="function", creates=True)
def randperm(n: int, *, generator: Generator | None = None, dtype: DType | None = None) -> Tensor:
    """Return a random permutation of the integers from 0 to `n - 1`."""
    return draw((n,), float64, generator).argsort().to(dtype)


@composite(home="function", creates=True)
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Ints | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """Return random numbers from normal distributions with the given means and deviations.

    The result's shape is that of `size`, `mean` and `std` broadcast together.
    """
    if not _is_traced(std) and ((std < 0).any() if isinstance(std, Tensor) else not std >= 0):
        smallest = std.min().item() if isinstance(std, Tensor) else std
        raise ArgumentError(f"std must not be negative, got {smallest}. Use 0 or more.")
    shape = broadcast_shapes(size or (), *(x.shape for x in (mean, std) if isinstance(x, Tensor)))
    noise = randn(shape, generator=generator, dtype=dtype or result_type(mean, std, 1.0))
    return (noise * std + mean).to(dtype)


def _check_probability(p: Operand) -> None:
    if _is_traced(p):
        return
    is_valid = ((p >= 0) & (p <= 1)).all() if isinstance(p, Tensor) else 0 <= p <= 1
    if not is_valid:
        actual = f"{p.min().item()} to {p.max().item()}" if isinstance(p, Tensor) else p
        raise ArgumentError(
            f"a probability must be in [0, 1], got {actual}. Pass values from 0 to 1."
        )


@composite()
def bernoulli(x: Tensor, *, generator: Generator | None = None) -> Tensor:
    """Return a tensor whose elements are 1 with the probabilities in `x`, and 0 otherwise."""
    _check_probability(x)
    return (draw(x.shape, compute_dtype(x.dtype), generator) < x).to(x.dtype)


@composite()
def multinomial(
    x: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Sample `num_samples` indices from each row of `x`, in proportion to its weights.

    `x` is 1-D or 2-D. Its weights must be finite and non-negative, but need not sum to 1.
    """
    if x.ndim not in (1, 2):
        raise ShapeError(
            f"expected 1-D or 2-D weights, got shape {x.shape}. Reshape them to one row per "
            "distribution."
        )
    weights = x.detach().double()
    if not (weights.isfinite() & (weights >= 0)).all():
        raise ArgumentError(
            "the weights must be finite and not negative, got values from "
            f"{weights.min().item()} to {weights.max().item()}. Apply softmax() to logits."
        )
    needed = 1 if replacement else num_samples
    positive_counts = weights.count_nonzero(-1)
    if (positive_counts < needed).any():
        remedy = "Pass a positive weight" if needed == 1 else "Draw fewer, or set replacement=True"
        raise ArgumentError(
            f"each row of weights needs {needed} above zero, but one has only "
            f"{positive_counts.min().item()}. {remedy}."
        )
    if not replacement:
        # Give each index an exponential waiting time with its weight as the rate. The indices with
        # the shortest times are a sample without replacement.
        times = -(1 - draw(x.shape, float64, generator)).log() / weights
        return times.topk(num_samples, largest=False).indices
    return sample_with_replacement(weights, num_samples, generator)


def sample_with_replacement(weights: Tensor, count: int, generator: Generator | None) -> Tensor:
    """Sample indices from each row of float64 weights, which are not checked."""
    totals = weights.cumsum(-1)
    points = draw((*weights.shape[:-1], count), float64, generator) * totals[..., -1:]
    return searchsorted(totals, points, right=True)


def _compute_dtype(x: Tensor) -> DType:
    """Return the dtype in which to draw numbers for `x`, which must be a floating tensor."""
    if not x.is_floating_point():
        raise DTypeError(
            f"expected a floating tensor, got {x.dtype.name}. Convert it with float(), or use "
            "randint() for random integers."
        )
    return compute_dtype(x.dtype)


@composite()
def uniform_(
    x: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill `x` in place with random numbers that are uniform between `a` and `b`."""
    if not a <= b:
        raise ArgumentError(f"expected a <= b, got a={a} and b={b}. Pass the lower bound first.")
    return x.copy_(draw(x.shape, _compute_dtype(x), generator).mul_(b - a).add_(a))


@composite()
def normal_(
    x: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill `x` in place with random numbers from a normal distribution."""
    if not std >= 0:
        raise ArgumentError(f"std is {std}. Use 0 or more.")
    return x.copy_(
        randn(x.shape, generator=generator, dtype=_compute_dtype(x)).mul_(std).add_(mean)
    )


@composite()
def exponential_(x: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill `x` in place with random numbers from the exponential distribution of rate `lambd`."""
    if not lambd > 0:
        raise ArgumentError(f"lambd is {lambd}. Use a positive number.")
    _compute_dtype(x)
    # In float32 one draw in 2^24 would be zero, and callers take logarithms of these.
    return x.copy_(draw(x.shape, float64, generator).neg_().log1p_().div_(-lambd))


@composite()
def random_(
    x: Tensor, low: int = 0, to: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Fill `x` in place with integers that are uniform in [low, to). `random_(to)` starts at 0.

    With no bound, they reach up to the largest integer that the dtype counts to without gaps.
    """
    if to is None and low:
        low, to = 0, low
    elif to is None and x.is_floating_point():
        to = round(2 / finfo(x.dtype).eps) + 1
    elif to is None:
        to = 2 if x.dtype is bool_ else min(iinfo(x.dtype).max + 1, 2**63 - 1)
    for bound in (low, to - 1):
        _check_representable(bound, x.dtype)
    return x.copy_(randint(low, to, x.shape, generator=generator))


@composite()
def bernoulli_(x: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill `x` in place with 1 with probability `p`, and with 0 otherwise."""
    _check_probability(p)
    return x.copy_(rand(x.shape, generator=generator) < p)


@composite(home="functional")
def gumbel_softmax(
    logits: Tensor, tau: float = 1.0, hard: bool = False, *, dim: int = -1
) -> Tensor:
    """Sample from the Gumbel-softmax distribution with the temperature `tau`.

    With `hard`, the result is one-hot, but has the gradient of the soft sample.
    """
    noise = -exponential_(logits.new_zeros(logits.shape, dtype=_compute_dtype(logits))).log()
    soft = ((logits + noise) / tau).softmax(dim).to(logits.dtype)
    if not hard:
        return soft
    one_hot = soft.new_zeros(soft.shape).scatter(dim, soft.argmax(dim, keepdim=True), 1)
    return one_hot + (soft - soft.detach())


def _apply_dropout(x: Tensor, shape: Shape, p: float, training: bool) -> Tensor:
    _check_probability(p)
    if not training or p == 0:
        return x
    # Naming the generator makes it state of the function, so export refuses a model that was left
    # in training mode.
    kept = draw(shape, _compute_dtype(x), current_generator()) >= p
    return x * (kept.to(x.dtype) * (1 / (1 - p) if p < 1 else 0.0))


@composite(home="functional", takes_inplace=True)
def dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Zero each element with probability `p`, and scale the others by `1 / (1 - p)`.

    If `training` is False or `p` is 0, `x` itself is returned.
    """
    return _apply_dropout(x, x.shape, p, training)


def _declare_dropout(rank: int) -> None:
    @composite(home="functional", takes_inplace=True)
    @named_for_rank(rank)
    def dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
        """Zero whole channels with probability `p`, and scale the others by `1 / (1 - p)`."""
        if x.ndim not in (rank + 1, rank + 2):
            raise ShapeError(
                f"expected an input with {rank + 1} or {rank + 2} dimensions, got shape {x.shape}. "
                "Pass (batch, channels, *spatial), with or without the batch."
            )
        # As in PyTorch, dropout2d reads three dimensions as (batch, channels, length).
        spatial = 1 if rank == 2 and x.ndim == 3 else rank
        return _apply_dropout(x, (*x.shape[:-spatial], *[1] * spatial), p, training)


for _rank in (1, 2, 3):
    _declare_dropout(_rank)
