"""Statistics that combine several reductions, or that need a sort."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenon.core.dtypes import FLOATS, float64, int64
from tenon.core.errors import ArgumentError, DTypeError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Ints, Operand
from tenon.dispatch.samples import Sample, data
from tenon.ops.comparison import _where
from tenon.ops.creation import full
from tenon.ops.reductions import mean, std, var

_MOMENT_SAMPLES = [Sample(data(3, 4), 1, correction=0, keepdim=True)]


@composite(home="function", dtypes=FLOATS, samples=_MOMENT_SAMPLES)
def var_mean(
    x: Tensor,
    dim: int | Sequence[int] | bool | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the variance and the mean. The arguments are those of `var`."""
    variance = var(x, dim, unbiased, keepdim, correction=correction)
    return variance, mean(x, None if isinstance(dim, bool) else dim, keepdim)


@composite(home="function", dtypes=FLOATS, samples=_MOMENT_SAMPLES)
def std_mean(
    x: Tensor,
    dim: int | Sequence[int] | bool | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the standard deviation and the mean. The arguments are those of `std`."""
    deviation = std(x, dim, unbiased, keepdim, correction=correction)
    return deviation, mean(x, None if isinstance(dim, bool) else dim, keepdim)


@composite(samples=[Sample(data(3, 4), 1)])
def nansum(x: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Return the sum over `dim` of the elements that are not NaN."""
    return x.masked_fill(x.isnan(), 0).sum(dim, keepdim)


@composite(dtypes=FLOATS, samples=[Sample(data(3, 4), 1)])
def nanmean(x: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Return the mean over `dim` of the elements that are not NaN."""
    return nansum(x, dim, keepdim) / (~x.isnan()).sum(dim, keepdim)


# How each kind of interpolation moves a fractional position in the sorted elements.
_QUANTILE_POSITIONS = {
    "linear": lambda position: position,
    "lower": lambda position: position.floor(),
    "higher": lambda position: position.ceil(),
    "nearest": lambda position: position.round(),
    "midpoint": lambda position: (position.floor() + position.ceil()) / 2,
}


@composite(dtypes=FLOATS, samples=[Sample(data(3, 4), 0.3), Sample(data(5, 2), 0.8, 0)])
def quantile(
    x: Tensor,
    q: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """Return the quantiles `q` along `dim`, by default of all elements. Any NaN gives NaN.

    A 1-D `q` adds a first dimension to the result. Between two elements, `interpolation` is
    "linear", "lower", "higher", "nearest" or "midpoint".
    """
    if not x.is_floating_point():
        raise DTypeError(f"does not take {x.dtype.name}. Convert the input with float().")
    if interpolation not in _QUANTILE_POSITIONS:
        raise ArgumentError(
            f"interpolation is {interpolation!r}. Use one of {(*_QUANTILE_POSITIONS,)}."
        )
    levels = q if isinstance(q, Tensor) else full((), q, dtype=float64)
    if levels.ndim > 1 or not (current.tracer or ((levels >= 0) & (levels <= 1)).all()):
        raise ArgumentError(f"q is {q}. Pass a number from 0 to 1, or a 1-D tensor of them.")
    rows = x.flatten() if dim is None or x.ndim == 0 else x.movedim(dim, -1)
    if not rows.shape[-1]:
        raise ArgumentError(f"an empty tensor has no quantile, got shape {x.shape}.")
    rows = rows.sort().values
    position = _QUANTILE_POSITIONS[interpolation](levels.flatten() * (rows.shape[-1] - 1))
    result = rows.index_select(-1, position.floor().long())
    if interpolation in ("linear", "midpoint"):
        upper = rows.index_select(-1, position.ceil().long())
        result = result.lerp(upper, (position - position.floor()).to(x.dtype))
    result = _where(rows[..., -1:].isnan(), math.nan, result).movedim(-1, 0)
    shape = x.detach().sum(dim, keepdim).shape
    return result.reshape((*levels.shape, *shape))


@composite(dtypes=FLOATS, samples=[Sample(data(3, 4), 5), Sample(data(9), 3, -1, 2)])
def histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Count the elements in each of `bins` equal intervals from `min` to `max`.

    If the two bounds are equal, the smallest and the largest finite element take their place.
    """
    if bins < 1 or not -math.inf < min <= max < math.inf:
        raise ArgumentError(
            f"got bins={bins}, min={min} and max={max}. Use at least one bin, and finite bounds "
            "in ascending order."
        )
    values = x.detach().flatten().double()
    low, high = values.new_full((), min), values.new_full((), max)
    if min == max and x.numel():
        low = _where(values.isfinite(), values, math.inf).amin()
        high = _where(values.isfinite(), values, -math.inf).amax()
    low, high = low - (low == high).double(), high + (low == high).double()
    is_counted = (values >= low) & (values <= high)
    index = _where(is_counted, (values - low) * bins / (high - low), 0).long().clamp(max=bins - 1)
    return values.new_zeros(bins, dtype=int64).index_add(0, index, is_counted.long()).to(x.dtype)
